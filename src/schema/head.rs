//! A batch's head, and the lives that its id has had.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{PackRow, StoredActor, StoredHold, StoredTrashReason};
use crate::{
    db::record,
    model::{Attributes, ColumnName, File, FileName, Hold, Retention, Time, Totals, TrashDelay, TrashId, Version},
};

/// Counts the uses of one id, from 1.
pub type LifeNumber = u64;
pub const FIRST_LIFE: LifeNumber = 1;

/// What the quota takes a file's or a version's rows to cost, apart from names and attributes.
pub const ROW_BYTES: u64 = 128;
/// A batch's rows are free up to this size, so an ordinary batch counts as exactly its files.
const FREE_METADATA_BYTES: u64 = 4 << 10;
/// Attributes up to this size are copied into the head, which saves most reads a call.
const COPIED_ATTRIBUTE_BYTES: usize = 512;

/// The row that every change to a batch expects and rewrites. It stays after a delete, so no number is used twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeadRow {
    /// Counts its changes.
    pub revision: u64,
    pub last_version: Version,
    pub last_life: LifeNumber,
    /// Counts erased lives, purges, prunes and redactions. A pack that was written before one may hold what that erased.
    pub erasures: u64,
    /// Orders its events in the outbox, whatever the clocks of the servers say.
    pub last_event: Option<Time>,
    /// The batch that the id stands for now. It may have expired.
    pub life: Option<Life>,
}
record!(HeadRow, version 2);

/// One use of an id, from its first upload until it is erased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Life {
    pub number: LifeNumber,
    pub first_version: Version,
    /// The versions below this one are pruned.
    pub oldest_version: Version,
    pub version: Version,
    /// The first and the last of each run of versions that other lives took while it was in the trash.
    pub gaps: Vec<(Version, Version)>,
    /// The version that its last purge made, or 0.
    pub last_purge: Version,
    /// Rises with each version that overwrote or removed a file. `keep_versions` counts these.
    pub generation: u64,
    pub oldest_generation: u64,
    pub created_at: Time,
    pub updated_at: Time,
    pub contents: Contents,
    pub attributes: AttributesAt,
    pub copied_attributes: Option<Attributes>,
    pub expires_at: Option<Time>,
    pub retain_until: Option<Time>,
    /// In name order.
    pub holds: Vec<StoredHold>,
    /// When it last came free of all holds, or out of the trash. No delay counts from before then.
    pub freed_at: Option<Time>,
    pub surplus: Option<Surplus>,
    /// The redacted attributes that rows may still have, each with the last version whose rows lose it.
    pub redacted: BTreeMap<ColumnName, Version>,
    /// The size of the live blobs in its packs, of all versions.
    pub blob_bytes: u64,
    /// What its file, version and attribute rows cost, in all versions.
    pub metadata_bytes: u64,
    pub annotation_bytes: u64,
    /// The version that it was at when an annotation's row or a file's facts last changed. Without one it has no
    /// annotations.
    pub enriched_in: Option<Version>,
    /// It is set while the file rows after this version may have a wrong type or wrong facts.
    pub described_to: Option<Version>,
    pub damaged_packs: u64,
    /// How many of its packs are [worth merging](PackRow::is_small).
    pub small_packs: u64,
    pub to_erase: Option<Backlog>,
}

impl Life {
    pub fn new(number: LifeNumber, first_version: Version, now: Time) -> Self {
        Self {
            number,
            first_version,
            oldest_version: first_version,
            version: 0,
            gaps: Vec::new(),
            last_purge: 0,
            generation: 1,
            oldest_generation: 1,
            created_at: now,
            updated_at: Time::MIN,
            contents: Contents::default(),
            attributes: AttributesAt::default(),
            copied_attributes: Some(Attributes::default()),
            expires_at: None,
            retain_until: None,
            holds: Vec::new(),
            freed_at: None,
            surplus: None,
            redacted: BTreeMap::new(),
            blob_bytes: 0,
            metadata_bytes: 0,
            annotation_bytes: 0,
            enriched_in: None,
            described_to: None,
            damaged_packs: 0,
            small_packs: 0,
            to_erase: None,
        }
    }

    pub fn retention(&self) -> Retention {
        Retention { expires_at: self.expires_at, retain_until: self.retain_until, hold: !self.holds.is_empty() }
    }

    pub fn holds(&self) -> Vec<Hold> {
        self.holds.iter().cloned().map(Into::into).collect()
    }

    /// Returns when the delay began for something that was given up at this time.
    pub fn delayed(&self, given_up: Time) -> Time {
        given_up.max(self.freed_at.unwrap_or(given_up))
    }

    /// Starting the delay again never brings this forward, though the delay may be shorter by then.
    pub fn erase_at(&self, given_up: Time, delay: &TrashDelay) -> Time {
        delay.erase_at(given_up).max(delay.erase_at(self.delayed(given_up)))
    }

    /// Returns what all of it costs.
    pub fn stored_bytes(&self) -> u64 {
        self.blob_bytes + self.annotation_bytes + self.metadata_bytes.saturating_sub(FREE_METADATA_BYTES)
    }

    /// Returns the part of that which is not for its surplus.
    pub fn quota_bytes(&self) -> u64 {
        let Cost { blob_bytes, metadata_bytes } = self.surplus.map(|surplus| surplus.cost).unwrap_or_default();
        (self.blob_bytes + self.annotation_bytes).saturating_sub(blob_bytes)
            + self.metadata_bytes.saturating_sub(metadata_bytes + FREE_METADATA_BYTES)
    }

    pub fn add_pack(&mut self, row: &PackRow) {
        self.blob_bytes += row.live_bytes;
        self.damaged_packs += u64::from(row.is_damaged);
        self.small_packs += u64::from(row.is_small());
    }

    pub fn remove_pack(&mut self, row: &PackRow) {
        self.blob_bytes = self.blob_bytes.saturating_sub(row.live_bytes);
        self.damaged_packs = self.damaged_packs.saturating_sub(row.is_damaged.into());
        self.small_packs = self.small_packs.saturating_sub(row.is_small().into());
    }

    /// Points it at the attribute row that `version` writes.
    pub fn set_attributes(&mut self, version: Version, attributes: &Attributes) {
        self.attributes = AttributesAt::of(version, attributes);
        self.copied_attributes = (attributes.bytes() <= COPIED_ATTRIBUTE_BYTES).then(|| attributes.clone());
    }
}

impl HeadRow {
    pub fn totals(&self) -> Totals {
        let Some(life) = &self.life else { return Totals::default() };
        Totals::from_columns(
            [1, life.contents.file_count, life.contents.size, life.quota_bytes()].map(u64::cast_signed),
        )
    }
}

/// The oldest versions of a life, which are beyond `keep_versions` and wait out the trash's delay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Surplus {
    /// The setting that they are beyond.
    pub keep_versions: u64,
    /// The first version that is not among them, and its generation.
    pub kept_version: Version,
    pub kept_generation: u64,
    /// When the oldest of them was superseded.
    pub since: Time,
    /// What only they need, as the erase worker last counted it.
    pub cost: Cost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// It includes their annotations.
    pub blob_bytes: u64,
    pub metadata_bytes: u64,
}

/// The files of one version, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    pub file_count: u64,
    pub size: u64,
    pub name_bytes: u64,
    pub attribute_bytes: u64,
}

impl Contents {
    pub fn add(&mut self, name: &FileName, file: &File) {
        self.file_count += 1;
        self.size += file.blob.size;
        self.name_bytes += name.as_str().len() as u64;
        self.attribute_bytes += file.attributes.bytes() as u64;
    }

    pub fn remove(&mut self, name: &FileName, file: &File) {
        self.file_count = self.file_count.saturating_sub(1);
        self.size = self.size.saturating_sub(file.blob.size);
        self.name_bytes = self.name_bytes.saturating_sub(name.as_str().len() as u64);
        self.attribute_bytes = self.attribute_bytes.saturating_sub(file.attributes.bytes() as u64);
    }
}

/// Which attribute row a version has, and its size. There is no row where the size is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AttributesAt {
    pub version: Version,
    pub bytes: u64,
}

impl AttributesAt {
    pub fn of(version: Version, attributes: &Attributes) -> Self {
        Self { version, bytes: attributes.bytes() as u64 }
    }
}

/// The dead rows and bytes that a life leaves for the erase worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    /// The time of the oldest erasure in it, by the wall clock.
    pub since: Time,
    /// The head's revision when it last grew, so that a worker can tell whether it has done it all.
    pub revision: u64,
    pub cause: Cause,
}

/// Why something is dead. Of two causes the later one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// Its bytes may wait, so that one copy of a pack serves many prunes.
    Prune,
    /// Its bytes go at once, and so do its names.
    Purge,
}

/// A life that is no longer the head's. It changes only in a write that expects the head and moves it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EndedLifeRow {
    /// Nothing reads or writes its rows any more, so they can be removed.
    Erased {
        first_version: Version,
        last_version: Version,
        since: Time,
    },
    Trashed(Box<Trashed>),
}
record!(EndedLifeRow, version 1, pages of 256);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trashed {
    pub id: TrashId,
    pub reason: StoredTrashReason,
    pub actor: StoredActor,
    pub deleted_at: Time,
    pub life: Life,
}

impl EndedLifeRow {
    pub fn trashed(&self) -> Option<&Trashed> {
        if let Self::Trashed(trashed) = self { Some(trashed) } else { None }
    }
}

impl Trashed {
    /// Returns when the trash's delay began, unless a hold has stopped it.
    pub fn waiting_since(&self) -> Option<Time> {
        self.life.holds.is_empty().then(|| self.life.delayed(self.deleted_at))
    }

    pub fn erase_at(&self, delay: &TrashDelay) -> Option<Time> {
        self.life.holds.is_empty().then(|| self.life.erase_at(self.deleted_at, delay))
    }
}
