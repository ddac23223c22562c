//! A batch, what a version changed in it, and the totals of many.

use std::{collections::BTreeMap, ops};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Address, Attributes, BatchId, CollectionName, ColumnName, FileName, Hold, Retention, Time, Version};

/// One version of a batch, without its files. Retention is the batch's present one.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Batch {
    pub collection: CollectionName,
    pub batch: BatchId,
    #[schema(value_type = u64, example = 3)]
    pub version: Version,
    pub created_at: Time,
    pub updated_at: Time,
    pub attributes: Attributes,
    pub file_count: u64,
    /// The bytes of this version's files.
    pub size: u64,
    #[serde(flatten)]
    pub retention: Retention,
    pub holds: Vec<Hold>,
}

impl Batch {
    pub fn address(&self) -> Address {
        Address::new(self.collection.clone(), self.batch.clone())
    }
}

/// What a version changed. Each list of files holds the first 100, less any that were purged; `counts` has them all.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Summary {
    pub added: Vec<FileName>,
    pub changed: Vec<FileName>,
    pub removed: Vec<FileName>,
    pub renamed: BTreeMap<FileName, FileName>,
    pub counts: Counts,
    /// The batch attributes that were set or removed.
    pub attributes: Vec<ColumnName>,
    /// The version that was brought back.
    #[schema(value_type = Option<u64>)]
    pub restored: Option<Version>,
    /// Whether a file was erased from every version. Only the audit trail has its name.
    pub purged: bool,
    /// Whether the batch came back from the trash.
    pub undeleted: bool,
    /// Whether something was redacted.
    pub redacted: bool,
    /// The new retention, if it changed.
    pub retention: Option<Retention>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    pub renamed: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Totals {
    pub batch_count: i64,
    /// The files of the batches' current versions.
    pub file_count: i64,
    /// Their bytes.
    pub size: i64,
    /// What the quota counts: the files of all kept versions, a batch's attributes, names and versions beyond its
    /// first 4 KiB of them, and resumable uploads that are not yet attached.
    pub stored_bytes: i64,
}

impl Totals {
    pub fn columns(self) -> [i64; 4] {
        [self.batch_count, self.file_count, self.size, self.stored_bytes]
    }

    pub fn from_columns([batch_count, file_count, size, stored_bytes]: [i64; 4]) -> Self {
        Self { batch_count, file_count, size, stored_bytes }
    }

    pub fn of_stored_bytes(stored_bytes: i64) -> Self {
        Self { stored_bytes, ..Self::default() }
    }
}

impl ops::Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_columns(std::array::from_fn(|column| self.columns()[column] + other.columns()[column]))
    }
}

impl ops::Sub for Totals {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::from_columns(std::array::from_fn(|column| self.columns()[column] - other.columns()[column]))
    }
}
