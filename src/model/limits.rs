//! Every limit that a client can meet.

use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub const COLLECTION_NAME_BYTES: usize = 64;
/// Batch ids, counter rows and columns, attribute names.
pub const ID_BYTES: usize = 200;
pub const FILE_NAME_BYTES: usize = 1024;
/// `On-Behalf-Of` and `Idempotency-Key`.
pub const HEADER_TEXT_BYTES: usize = 255;

/// Files in a batch, an upload or a multiget.
pub const FILES: usize = 100_000;
pub const DEFAULT_UPLOAD_BYTES: u64 = 256 << 30;
/// An archive is refused once it has unpacked to more than both of these: this size, and this many times its own.
pub const UNPACKED_FREE_BYTES: u64 = 1 << 30;
pub const UNPACKED_RATIO: u64 = 200;
/// An archive's entries of all kinds: a file can come with a folder and with a Mac's shadow of each.
pub const ARCHIVE_ENTRIES: u64 = 4 * FILES as u64;

pub const BATCH_ATTRIBUTE_BYTES: usize = 64 * KIB;
pub const FILE_ATTRIBUTE_BYTES: usize = 8 * KIB;
pub const ALL_FILE_ATTRIBUTE_BYTES: usize = 64 * MIB;
pub const ATTRIBUTE_DEPTH: usize = 16;

pub const ANNOTATION_BYTES: usize = MIB;
pub const ANNOTATION_DEPTH: usize = 64;
/// Kinds of annotation on one file, in one read and in one redaction.
pub const ANNOTATION_KINDS: usize = 32;
/// The annotations that one answer holds, or one change takes from other batches.
pub const ALL_ANNOTATION_BYTES: usize = ANNOTATION_KINDS * ANNOTATION_BYTES;

/// A change document or a multiget request.
pub const DOCUMENT_BYTES: usize = 32 * MIB;
/// Any other JSON body.
pub const SMALL_DOCUMENT_BYTES: usize = 64 * KIB;
/// A multipart preamble, or the headers of one part.
pub const PART_HEADER_BYTES: usize = 64 * KIB;

pub const PAGE_ITEMS: usize = 1000;
pub const DEFAULT_PAGE_ITEMS: usize = 100;
/// Rows that one page of a search may examine before it returns a cursor.
pub const PAGE_ROWS: usize = 10_000;
/// Names and attributes after which a page of a list ends.
pub const PAGE_BYTES: usize = MIB;
pub const AGGREGATE_PAGE_ROWS: usize = 100_000;
/// File names that a version's summary or an event lists. Counts cover the rest.
pub const LISTED_NAMES: usize = 100;
pub const CONDITIONS: usize = 32;
/// Values of another kind that a page counts, for each attribute.
pub const INCOMPARABLE: usize = 1000;
/// Attributes that a policy gives types to.
pub const DECLARED_ATTRIBUTES: usize = 100;
/// The exponent of a number that can be added up.
pub const MEASURED_EXPONENT: u32 = 1000;
/// Attributes that a multiget can pick.
pub const COLUMNS: usize = 10_000;
pub const COUNTER_COLUMNS: usize = 100;
/// The most that a caller who may not read a counter can add to it or take from it at once.
pub const BLIND_DELTA: u64 = 1 << 40;
/// How long the feed holds an empty answer.
pub const LONGEST_FEED_WAIT: Duration = Duration::from_secs(30);
pub const THUMBNAIL_SIDES: std::ops::RangeInclusive<u32> = 16..=4096;

pub const LONGEST_RETENTION: Duration = Duration::from_hours(36_525 * 24);
/// Holds on one batch.
pub const HOLDS: usize = 32;
pub const REASON_BYTES: usize = 1000;
/// Batches that one call holds or releases.
pub const BATCHES_HELD_AT_ONCE: usize = 10_000;
/// Attributes, and file names, in one redaction.
pub const REDACTED_NAMES: usize = 100;
/// Batches that one change document takes files from.
pub const SOURCE_BATCHES: usize = 1000;
/// How long a token's old secret may go on working.
pub const LONGEST_OVERLAP: Duration = Duration::from_hours(90 * 24);
