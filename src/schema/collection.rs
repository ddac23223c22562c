//! The rows of a collection, apart from those of its batches.

use serde::{Deserialize, Serialize};

use super::{CollectionRow, Life, ReceiptRowV1, StoredBlob, StoredHold, StoredLocation, StoredRetention, TotalsRow};
use crate::{
    db::record,
    model::{Address, BatchId, ColumnName, Digest, Incomparable, Time, Version},
};

/// A collection's totals are spread over this many rows a column, so that commits do not queue on one.
pub const STRIPES: u8 = 16;
/// Takes all growth under a quota and nothing else, so one ceiling on it enforces the quota exactly.
pub const QUOTA_STRIPE: u8 = 0;
/// The first columns are in the order of [`TotalsRow`]'s fields.
pub const STORED_BYTES_COLUMN: u8 = 3;
pub const TRASH_COUNT_COLUMN: u8 = 4;
pub const TRASH_BYTES_COLUMN: u8 = 5;
pub const COLUMNS: u8 = 6;
/// The columns of a hold's count.
pub const LIVE_COLUMN: u8 = 0;
pub const TRASHED_COLUMN: u8 = 1;

/// Picks any stripe but the quota's.
pub fn stripe(spread: u8) -> u8 {
    QUOTA_STRIPE + 1 + spread % (STRIPES - 1)
}

impl Address {
    pub fn stripe(&self) -> u8 {
        stripe(self.hash()[0])
    }
}

record!(TotalsRow, version 1);

#[derive(Clone, Serialize, Deserialize)]
pub struct ListingRow {
    pub created_at: Time,
    /// Heads are spread by their hash. A copy in the facet of all batches makes a page of it one run of rows.
    pub life: Option<Life>,
}
record!(ListingRow, version 2);

/// It points at a version and holds no content, so erasure has nothing to find in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReceiptRow {
    /// The hash of all that makes the request differ from another, unless a redaction has taken it.
    pub request: Option<Digest>,
    pub expires_at: Time,
    pub answer: Answer,
}
record!(ReceiptRow, version 2, after ReceiptRowV1);

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Version(VersionAnswer),
    Collection {
        row: CollectionRow,
        totals: TotalsRow,
        trash_count: i64,
        trash_bytes: i64,
        created: bool,
    },
    /// The sums have rows of their own.
    Counted,
    Redacted {
        version: Option<Version>,
        blanked: u64,
        unknown_attributes: Vec<ColumnName>,
    },
    Held {
        count: u64,
        missing: Vec<BatchId>,
        full: Vec<BatchId>,
        incomparable: Incomparable,
        next_cursor: Option<String>,
    },
    Annotated(BatchId),
}

impl Answer {
    /// Returns the batch whose content the request may have held.
    pub fn batch(&self) -> Option<&BatchId> {
        match self {
            Self::Version(VersionAnswer { batch, .. }) | Self::Annotated(batch) => Some(batch),
            _ => None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct VersionAnswer {
    pub batch: BatchId,
    pub version: Version,
    pub changed: bool,
    pub created_at: Time,
    pub retention: StoredRetention,
    pub holds: Vec<StoredHold>,
    /// How many of the files that the request named are in the version.
    pub files: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UploadRow {
    /// The identity of the token or the person that began it.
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
