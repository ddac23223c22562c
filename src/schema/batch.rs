//! The rows of a batch, apart from its head.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    AttributesAt, Contents, FIRST_LIFE, LifeNumber, ROW_BYTES, StoredActor, StoredBlob, StoredCounts, StoredLocation,
    StoredMedia, StoredRetention,
};
use crate::{
    db::record,
    model::{Attributes, ColumnName, File, FileName, RandomId, Summary, Time, Version},
};

const SMALL_PACK_BYTES: u64 = 1 << 20;
const SMALL_PACK_BLOBS: u64 = 1000;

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

    pub fn attributes(&self) -> &Attributes {
        &self.file.attributes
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
    /// What the clock said, where `at` is far ahead of that.
    pub clock: Option<Time>,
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
    pub undeleted: bool,
    pub redacted: bool,
    pub retention: Option<StoredRetention>,
}

impl From<Summary> for StoredSummary {
    fn from(summary: Summary) -> Self {
        let Summary {
            added,
            changed,
            removed,
            renamed,
            counts,
            attributes,
            restored,
            purged,
            undeleted,
            redacted,
            retention,
        } = summary;
        let retention = retention.map(Into::into);
        Self {
            added,
            changed,
            removed,
            renamed,
            counts: counts.into(),
            attributes,
            restored,
            purged,
            undeleted,
            redacted,
            retention,
        }
    }
}

impl From<StoredSummary> for Summary {
    fn from(row: StoredSummary) -> Self {
        let StoredSummary {
            added,
            changed,
            removed,
            renamed,
            counts,
            attributes,
            restored,
            purged,
            undeleted,
            redacted,
            retention,
        } = row;
        let retention = retention.map(Into::into);
        Self {
            added,
            changed,
            removed,
            renamed,
            counts: counts.into(),
            attributes,
            restored,
            purged,
            undeleted,
            redacted,
            retention,
        }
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
