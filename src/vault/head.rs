//! A batch's head row: its present state, and the bounds of what may be read.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Address, Error, Refusal, Result, Totals, VersionRow};
use crate::model::{Attributes, BatchId, CollectionName, File, PackId, Retention, Time, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    /// Raised by every mutation.
    pub revision: u64,
    pub version: Version,
    /// Rows below this belong to a deleted batch of the same id. Past `version`, it makes the head a tombstone.
    pub first_version: Version,
    /// Versions below this are pruned.
    pub oldest_version: Version,
    /// Raised by each version that overwrote or removed a file. `keep_versions` counts these.
    pub generation: u64,
    pub oldest_generation: u64,
    pub created_at: Time,
    pub updated_at: Time,
    pub file_count: u64,
    pub size: u64,
    pub file_attribute_bytes: u64,
    /// The blobs in its packs, of all versions.
    pub stored_bytes: u64,
    pub retention: Retention,
    /// The last delete or purge. A reader that sees this change starts again.
    pub erased_at: Option<Time>,
    pub untidy: Option<Untidy>,
    pub damaged_packs: Vec<PackId>,
    pub attributes: Attributes,
}

/// Dead rows or bytes wait for the sweeper.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Untidy {
    pub since: Time,
    /// The last mutation that left some, so the sweeper can tell whether it has seen them all.
    pub revision: u64,
}

/// An id that has never been used.
impl Default for Head {
    fn default() -> Self {
        Self {
            revision: 0,
            version: 0,
            first_version: 1,
            oldest_version: 1,
            generation: 1,
            oldest_generation: 1,
            created_at: Time::MIN,
            updated_at: Time::MIN,
            file_count: 0,
            size: 0,
            file_attribute_bytes: 0,
            stored_bytes: 0,
            retention: Retention::default(),
            erased_at: None,
            untidy: None,
            damaged_packs: Vec::new(),
            attributes: Attributes::default(),
        }
    }
}

impl Head {
    /// It may still have expired.
    pub fn exists(&self) -> bool {
        self.version >= self.first_version
    }

    pub fn is_visible(&self, now: Time) -> bool {
        self.exists() && !self.retention.has_expired(now)
    }

    pub fn check_visible(&self, address: &Address, now: Time) -> Result<()> {
        if self.is_visible(now) { Ok(()) } else { Err(no_batch(address)) }
    }

    pub fn check_readable(&self, address: &Address, version: Version) -> Result<()> {
        let (batch, oldest, newest) = (&address.batch, self.oldest_version, self.version);
        if !(self.first_version..=newest).contains(&version) {
            let detail = format!("the batch {batch} has no version {version}; it has {oldest} to {newest}");
            Err(Refusal::NoVersion.because(detail))
        } else if version < oldest {
            Err(Refusal::Gone.because(format!("version {version} of {batch} was pruned; the oldest is {oldest}")))
        } else {
            Ok(())
        }
    }

    pub fn check_erasable(&self, address: &Address, now: Time) -> Result<()> {
        match self.retention.obstacle(now) {
            Some(obstacle) => Err(Refusal::Retained.because(format!("the batch {} is {obstacle}", address.batch))),
            None => Ok(()),
        }
    }

    /// Whether rows that were read for `version` under this head may have gone since.
    pub fn is_overtaken_by(&self, later: &Self, version: Version) -> bool {
        later.oldest_version > version || later.erased_at != self.erased_at
    }

    /// A time for its next mutation. It never runs backwards, so `?at=` finds one version.
    pub fn next_time(&self, now: Time) -> Time {
        now.max(self.updated_at.plus(Duration::from_micros(1)))
    }

    pub fn count_in(&mut self, file: &File) {
        self.file_count += 1;
        self.size += file.blob.size;
        self.file_attribute_bytes += file.attributes.bytes() as u64;
    }

    pub fn count_out(&mut self, file: &File) {
        self.file_count -= 1;
        self.size -= file.blob.size;
        self.file_attribute_bytes -= file.attributes.bytes() as u64;
    }

    pub fn totals(&self) -> Totals {
        let [file_count, size, stored_bytes] = [self.file_count, self.size, self.stored_bytes].map(u64::cast_signed);
        Totals { batch_count: self.exists().into(), file_count, size, stored_bytes }
    }
}

pub fn no_batch(Address { collection, batch, .. }: &Address) -> Error {
    Refusal::NoBatch.because(format!("there is no batch {batch} in the collection {collection}"))
}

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
}

impl Batch {
    pub(super) fn current(address: &Address, head: &Head) -> Self {
        let Head { version, created_at, updated_at, file_count, size, retention, .. } = *head;
        let (collection, batch, attributes) =
            (address.collection.clone(), address.batch.clone(), head.attributes.clone());
        Self { collection, batch, version, created_at, updated_at, attributes, file_count, size, retention }
    }

    pub(super) fn at(self, version: Version, row: VersionRow) -> Self {
        let VersionRow { at: updated_at, attributes, file_count, size, .. } = row;
        Self { version, updated_at, attributes, file_count, size, ..self }
    }
}
