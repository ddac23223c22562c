//! The rows about the whole store.

use serde::{Deserialize, Serialize};

use super::{StoredPolicy, StoredRight};
use crate::{
    db::record,
    index::Key,
    model::{BatchId, CollectionName, Digest, RandomId, SnapshotName, StoreId, Time, TokenName},
};

/// It never changes shape, so that every release can read the format from it.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoreRow {
    pub format: u32,
    pub store: StoreId,
    pub stage: Stage,
}
record!(StoreRow, version 1);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The packs may not have their stamp yet.
    New,
    Ready,
    /// A snapshot is being loaded.
    Restoring,
    /// The journal was repaired, and the rows may not agree yet.
    Repairing,
}

/// Each write of an upgrade expects this row and changes it, so only one server gets on with it.
#[derive(Clone, Serialize, Deserialize)]
pub struct UpgradeRow {
    pub step: RandomId,
}
record!(UpgradeRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct CollectionRow {
    pub created_at: Time,
    pub policy: StoredPolicy,
}
record!(CollectionRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct TokenRow {
    pub name: TokenName,
    /// Each is a collection's name, or `*`.
    pub collections: Vec<String>,
    pub rights: Vec<StoredRight>,
    pub expires_at: Option<Time>,
    pub created_at: Time,
    /// Of the secret.
    pub hash: Digest,
    pub signing_key: [u8; 32],
}
record!(TokenRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct SessionRow {
    pub token: TokenName,
    /// Tells the token from a later one of the same name.
    pub token_hash: Digest,
    pub on_behalf_of: Option<String>,
    pub created_at: Time,
}
record!(SessionRow, version 1);

/// A pack on its way in or on its way out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum UnownedPackRow {
    /// No write has adopted it yet. `erasures` is the batch's count from before the pack's contents were chosen.
    Pending { since: Time, collection: CollectionName, batch: Option<BatchId>, erasures: u64 },
    /// No row points into it.
    Garbage(Garbage),
    /// It is being deleted.
    Claimed { erased_at: Option<Time> },
}
record!(UnownedPackRow, version 2, after UnownedPackRowV1);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Garbage {
    pub since: Time,
    /// Downloads that began earlier may read it for this long.
    pub grace_seconds: u64,
    /// When the oldest thing in it was erased, if anything was.
    pub erased_at: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub enum UnownedPackRowV1 {
    Pending { since: Time, collection: CollectionName, batch: Option<BatchId> },
    Garbage { due: Time },
    Claimed,
}
record!(UnownedPackRowV1, version 1);

impl From<UnownedPackRowV1> for UnownedPackRow {
    fn from(row: UnownedPackRowV1) -> Self {
        match row {
            UnownedPackRowV1::Pending { since, collection, batch } => {
                Self::Pending { since, collection, batch, erasures: 0 }
            }
            UnownedPackRowV1::Garbage { due } => {
                Self::Garbage(Garbage { since: due, grace_seconds: 0, erased_at: Some(due) })
            }
            UnownedPackRowV1::Claimed => Self::Claimed { erased_at: None },
        }
    }
}

/// No pack is claimed for deletion while one of these lasts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LeasesRow(pub Vec<StoredLease>);
record!(LeasesRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredLease {
    pub name: SnapshotName,
    pub holder: RandomId,
    pub until: Time,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScrubRow {
    pub finished_at: Option<Time>,
    /// Of the last finished pass.
    pub findings: u64,
    /// The pass under way: a key of the last batch that it checked, and how much it has found.
    pub running: Option<(Key, u64)>,
}
record!(ScrubRow, version 1);
