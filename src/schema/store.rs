//! The rows about the whole store.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{CollectionRowV1, StoredPolicy, UnownedPackRowV1};
use crate::{
    db::record,
    index::Key,
    model::{BatchId, CollectionName, Policy, RandomId, SnapshotName, StoreId, Time, TrashDelay},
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
    /// A snapshot or a backup is being loaded.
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
    /// Each longer `trash_seconds` that still protects something, after the time that it ended.
    pub longer_delays: Vec<(Time, u64)>,
    /// It moves before a redaction searches the log, so a read that began earlier cannot add a name behind it.
    pub name_redactions: u64,
    /// When `index_content` was switched, until the index has been built or removed.
    pub content_index_switched: Option<Time>,
}
record!(CollectionRow, version 2, after CollectionRowV1);

impl CollectionRow {
    /// As the keys of [`super::BATCHES_BY_SURPLUS`] have it.
    pub fn keep_versions(&self) -> u64 {
        self.policy.keep_versions.map_or(u64::MAX, Into::into)
    }
}

impl CollectionRow {
    pub fn new(created_at: Time) -> Self {
        Self {
            created_at,
            policy: Policy::default().into(),
            longer_delays: Vec::new(),
            name_redactions: 0,
            content_index_switched: None,
        }
    }

    pub fn has_content_index(&self) -> bool {
        self.policy.index_content && self.content_index_switched.is_none()
    }

    pub fn trash_delay(&self) -> TrashDelay {
        TrashDelay { seconds: self.policy.trash_seconds, longer: self.longer_delays.clone() }
    }
}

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

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BackupRow {
    /// The server that may write to the repository, and when it last said so.
    pub holder: Option<(RandomId, Time)>,
    /// The instant of the last backup.
    pub last_at: Option<Time>,
    /// That of the last which lacked nothing, or before that when backups were set up.
    pub good_at: Option<Time>,
    /// Of the last backup.
    pub lacking_count: u64,
    /// The places that have been its repository, each with the turn that it had and the one that it was to get.
    pub repositories: BTreeMap<String, [RandomId; 2]>,
    /// For the hashes in a manifest.
    pub salt: Option<RandomId>,
    pub restored_from: Option<StoreId>,
}
record!(BackupRow, version 1);
