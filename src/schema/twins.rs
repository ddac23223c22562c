//! The stored twins of the model's types. A field that is added to the model, and so to the API, stops the build here
//! and does not change the format in silence.

use std::{num::NonZeroU64, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::{
    Actor, Blob, Charset, Counts, Declared, Digest, Hold, HoldName, Location, Media, PackId, Policy, Reason, Retention,
    Right, Time, Totals, TrashReason,
};

macro_rules! twin {
    ($row:ident for $model:ident { $($field:ident: $type:ty),* $(,)? } $(, $copy:ident)?) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize $(, $copy)?)]
        pub struct $row {
            $(pub $field: $type),*
        }

        impl From<$model> for $row {
            fn from($model { $($field),* }: $model) -> Self {
                Self { $($field),* }
            }
        }

        impl From<$row> for $model {
            fn from($row { $($field),* }: $row) -> Self {
                Self { $($field),* }
            }
        }
    };
    ($row:ident for $model:ident [$($variant:ident),* $(,)?]) => {
        /// It is stored as its variant's position, so new ones go last.
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub enum $row {
            $($variant),*
        }

        impl From<$model> for $row {
            fn from(model: $model) -> Self {
                match model {
                    $($model::$variant => Self::$variant),*
                }
            }
        }

        impl From<$row> for $model {
            fn from(row: $row) -> Self {
                match row {
                    $($row::$variant => Self::$variant),*
                }
            }
        }
    };
}

twin!(StoredBlob for Blob { size: u64, blake3: Digest, crc32: u32 }, Copy);
twin!(StoredCounts for Counts { added: u64, changed: u64, removed: u64, renamed: u64 }, Copy);
twin!(StoredLocation for Location { pack: PackId, offset: u64 }, Copy);
twin!(StoredMedia for Media {
    dimensions: Option<(u32, u32)>,
    pages: Option<u32>,
    captured_at: Option<String>,
    duration_millis: Option<u64>,
});
twin!(StoredPolicy for Policy {
    ttl_seconds: Option<NonZeroU64>,
    keep_versions: Option<NonZeroU64>,
    quota_bytes: Option<u64>,
    charset: Option<Charset>,
    audit_reads: bool,
    trash_seconds: u64,
    retain_seconds: Option<NonZeroU64>,
    attributes: Declared,
    index_content: bool,
});
twin!(StoredRetention for Retention { expires_at: Option<Time>, retain_until: Option<Time>, hold: bool }, Copy);
twin!(TotalsRow for Totals { batch_count: i64, file_count: i64, size: i64, stored_bytes: i64 }, Copy);
twin!(StoredRight for Right [Read, Write, Delete, Admin, Append, Annotate, Retain, Audit, Metrics]);
twin!(StoredTrashReason for TrashReason [Deleted, Expired]);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredActor {
    pub name: Arc<str>,
    pub on_behalf_of: Option<String>,
}

impl From<Actor> for StoredActor {
    fn from(Actor { name, on_behalf_of, request: _ }: Actor) -> Self {
        Self { name, on_behalf_of }
    }
}

impl From<StoredActor> for Actor {
    fn from(StoredActor { name, on_behalf_of }: StoredActor) -> Self {
        Self { name, on_behalf_of, request: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredHold {
    pub name: HoldName,
    pub reason: Option<Reason>,
    pub actor: StoredActor,
    pub at: Time,
}

impl From<Hold> for StoredHold {
    fn from(Hold { name, reason, actor, at }: Hold) -> Self {
        Self { name, reason, actor: actor.into(), at }
    }
}

impl From<StoredHold> for Hold {
    fn from(StoredHold { name, reason, actor, at }: StoredHold) -> Self {
        Self { name, reason, actor: actor.into(), at }
    }
}
