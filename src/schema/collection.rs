//! The rows of a collection, apart from those of its batches.

use serde::{Deserialize, Serialize};

use super::{CollectionRow, Life, StoredAction, StoredActor, StoredBlob, StoredLocation, StoredRetention, TotalsRow};
use crate::{
    db::record,
    model::{BatchId, Digest, Event, FileName, Time, Version},
};

/// A collection's totals are spread over this many rows a column, so that commits do not queue on one.
pub const STRIPES: u8 = 16;
/// Takes all growth under a quota and nothing else, so one ceiling on it enforces the quota exactly.
pub const QUOTA_STRIPE: u8 = 0;
/// The columns are in the order of [`TotalsRow`]'s fields.
pub const STORED_BYTES_COLUMN: u8 = 3;

record!(TotalsRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct ListingRow {
    pub created_at: Time,
    /// Heads are spread by their hash. A copy in the facet of all batches makes a page of it one run of rows.
    pub life: Option<Life>,
}
record!(ListingRow, version 2);

#[derive(Clone, Serialize, Deserialize)]
pub struct EventRow {
    at: Time,
    action: StoredAction,
    actor: StoredActor,
    batch: Option<BatchId>,
    version: Option<Version>,
    names: Vec<FileName>,
    detail: Option<String>,
}
record!(EventRow, version 1, pages of 128);

impl From<Event> for EventRow {
    fn from(Event { at, action, actor, batch, version, names, detail }: Event) -> Self {
        Self { at, action: action.into(), actor: actor.into(), batch, version, names, detail }
    }
}

impl From<EventRow> for Event {
    fn from(EventRow { at, action, actor, batch, version, names, detail }: EventRow) -> Self {
        Self { at, action: action.into(), actor: actor.into(), batch, version, names, detail }
    }
}

/// It points at a version and holds no content, so erasure has nothing to find in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReceiptRow {
    /// The hash of all that makes the request differ from another.
    pub request: Digest,
    pub expires_at: Time,
    pub answer: Answer,
}
record!(ReceiptRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Version(VersionAnswer),
    Collection {
        row: CollectionRow,
        totals: TotalsRow,
        created: bool,
    },
    /// The sums have rows of their own.
    Counted,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct VersionAnswer {
    pub batch: BatchId,
    pub version: Version,
    pub changed: bool,
    pub created_at: Time,
    pub retention: StoredRetention,
    /// How many of the files that the request named are in the version.
    pub files: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UploadRow {
    /// The name of the token that began it.
    pub owner: String,
    pub length: u64,
    pub offset: u64,
    /// The client's own description, kept as it was sent.
    pub metadata: Option<String>,
    pub expires_at: Time,
}
record!(UploadRow, version 1);

/// A piece of a resumable upload, which has a pack to itself.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentRow {
    pub blob: StoredBlob,
    pub location: StoredLocation,
}
record!(SegmentRow, version 1);
