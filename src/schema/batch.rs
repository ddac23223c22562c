//! The rows of a batch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{StoredActor, StoredBlob, StoredCounts, StoredLocation, StoredMedia, StoredRetention};
use crate::{
    db::record,
    model::{Attributes, ColumnName, File, FileName, RandomId, Retention, Summary, Time, Totals, Version},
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
const SMALL_PACK_BYTES: u64 = 1 << 20;
const SMALL_PACK_BLOBS: u64 = 1000;

/// The row that every change to a batch expects and rewrites. It stays after a delete, so no number is used twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeadRow {
    /// Counts its changes.
    pub revision: u64,
    pub last_version: Version,
    pub last_life: LifeNumber,
    /// Counts deletes, expiries, purges and prunes. A pack that was written before one may hold what that erased.
    pub erasures: u64,
    /// The batch that the id stands for now. It may have expired.
    pub life: Option<Life>,
}
record!(HeadRow, version 2);

/// One use of an id, from its first upload to its deletion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Life {
    pub number: LifeNumber,
    pub first_version: Version,
    /// The versions below this one are pruned.
    pub oldest_version: Version,
    pub version: Version,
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
    pub retention: StoredRetention,
    /// The size of the live blobs in its packs, of all versions.
    pub blob_bytes: u64,
    /// What its file, version and attribute rows cost, in all versions.
    pub metadata_bytes: u64,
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
            last_purge: 0,
            generation: 1,
            oldest_generation: 1,
            created_at: now,
            updated_at: Time::MIN,
            contents: Contents::default(),
            attributes: AttributesAt::default(),
            copied_attributes: Some(Attributes::default()),
            retention: Retention::default().into(),
            blob_bytes: 0,
            metadata_bytes: 0,
            damaged_packs: 0,
            small_packs: 0,
            to_erase: None,
        }
    }

    pub fn retention(&self) -> Retention {
        self.retention.into()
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
        let stored_bytes = life.blob_bytes + life.metadata_bytes.saturating_sub(FREE_METADATA_BYTES);
        Totals::from_columns([1, life.contents.file_count, life.contents.size, stored_bytes].map(u64::cast_signed))
    }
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum EndedLifeRow {
    /// Nothing reads or writes its rows any more, so they can be removed.
    Erased { first_version: Version, last_version: Version },
}
record!(EndedLifeRow, version 1);

/// Asks other servers to let a writer that keeps losing go first. Nothing but fairness rests on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnRow {
    /// Of two claims, the one that has waited longer stands.
    pub waiting_since: Time,
    pub writer: RandomId,
    pub attempt: u64,
    /// How long others wait for one attempt before they take its writer for dead.
    pub patience_millis: u64,
}
record!(TurnRow, version 1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRow {
    pub life: LifeNumber,
    file: FileRowV1,
}
record!(FileRow, version 2, after FileRowV1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRowV1 {
    blob: StoredBlob,
    location: Option<StoredLocation>,
    content_type: String,
    modified_at: Time,
    attributes: Attributes,
    media: Option<StoredMedia>,
    lineage: u64,
}
record!(FileRowV1, version 1);

/// The upgrade removes the files of deleted batches, and makes what is left the first life.
impl From<FileRowV1> for FileRow {
    fn from(file: FileRowV1) -> Self {
        Self { life: FIRST_LIFE, file }
    }
}

impl FileRow {
    pub fn new(life: LifeNumber, file: File) -> Self {
        let File { blob, location, content_type, modified_at, attributes, media, lineage } = file;
        let blob = blob.into();
        let location = location.map(Into::into);
        let media = media.map(Into::into);
        Self { life, file: FileRowV1 { blob, location, content_type, modified_at, attributes, media, lineage } }
    }

    /// Returns what the quota takes this file's rows to cost.
    pub fn metadata_bytes(name: &FileName, file: &File) -> u64 {
        ROW_BYTES + (name.as_str().len() + file.attributes.bytes()) as u64
    }
}

impl From<FileRow> for File {
    fn from(row: FileRow) -> Self {
        let FileRowV1 { blob, location, content_type, modified_at, attributes, media, lineage } = row.file;
        let blob = blob.into();
        let location = location.map(Into::into);
        let media = media.map(Into::into);
        Self { blob, location, content_type, modified_at, attributes, media, lineage }
    }
}

/// A pack that a life owns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackRow {
    pub life: LifeNumber,
    /// How many blobs it was written with.
    pub blobs: u64,
    /// The size of its blobs.
    pub bytes: u64,
    /// The size of those that rows pointed at when it was last counted.
    pub live_bytes: u64,
    pub is_damaged: bool,
    /// It is set while the pack holds bytes or names that are erased.
    pub repack: Option<Repack>,
}
record!(PackRow, version 2);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repack {
    /// The time of the oldest erasure in the pack.
    pub since: Time,
    pub pace: Pace,
}

/// How soon a pack is copied. Of two paces the later one counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Pace {
    /// The pack is not on the disk, so there is nothing to erase unless someone puts it back.
    WhenFound,
    /// It waits for more to die.
    Gathered,
    Prompt,
}
record!(Pace, version 1);

impl PackRow {
    pub fn new(life: LifeNumber, blobs: u64, bytes: u64) -> Self {
        Self { life, blobs, bytes, live_bytes: bytes, is_damaged: false, repack: None }
    }

    /// Tells whether reading it costs little more than asking for it.
    pub fn is_small(&self) -> bool {
        self.bytes < SMALL_PACK_BYTES && self.blobs < SMALL_PACK_BLOBS && !self.is_damaged
    }

    /// Notes that something in the pack has been erased.
    pub fn needing_repack(self, since: Time, pace: Pace) -> Self {
        let earlier = self.repack.unwrap_or(Repack { since, pace });
        Self { repack: Some(Repack { since: since.min(earlier.since), pace: pace.max(earlier.pace) }), ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VersionRow {
    /// Later than that of every earlier version of its life, whatever the clock said.
    pub at: Time,
    pub actor: StoredActor,
    /// As they were when it was made. Later purges are in [`PurgeRow`]s.
    pub contents: Contents,
    pub attributes: AttributesAt,
    pub generation: u64,
    pub summary: StoredSummary,
}
record!(VersionRow, version 2, pages of 128);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredSummary {
    pub added: Vec<FileName>,
    pub changed: Vec<FileName>,
    pub removed: Vec<FileName>,
    pub renamed: BTreeMap<FileName, FileName>,
    pub counts: StoredCounts,
    pub attributes: Vec<ColumnName>,
    pub restored: Option<Version>,
    pub purged: bool,
    pub retention: Option<StoredRetention>,
}

impl From<Summary> for StoredSummary {
    fn from(summary: Summary) -> Self {
        let Summary { added, changed, removed, renamed, counts, attributes, restored, purged, retention } = summary;
        let retention = retention.map(Into::into);
        Self { added, changed, removed, renamed, counts: counts.into(), attributes, restored, purged, retention }
    }
}

impl From<StoredSummary> for Summary {
    fn from(row: StoredSummary) -> Self {
        let StoredSummary { added, changed, removed, renamed, counts, attributes, restored, purged, retention } = row;
        let retention = retention.map(Into::into);
        Self { added, changed, removed, renamed, counts: counts.into(), attributes, restored, purged, retention }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttributesRow(pub Attributes);
record!(AttributesRow, version 1, pages of 64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PurgeRow(pub Vec<PurgedFile>);
record!(PurgeRow, version 1);

/// A file that the versions from `since` up to, and without, `until` no longer have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PurgedFile {
    pub since: Version,
    pub until: Version,
    pub size: u64,
}
