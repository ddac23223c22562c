//! Every key and every stored type, and the upgrade from older formats. `docs/format.md` follows this file.

mod access;
mod annotation;
mod batch;
mod collection;
mod derived;
mod gather;
mod head;
mod hook;
mod keys;
mod log;
mod open;
mod previous;
mod store;
mod twins;
mod upgrade;

pub use self::{
    access::*,
    annotation::*,
    batch::*,
    collection::*,
    derived::{Listings, content_rows, derived_rows, ended_rows, file_attribute_rows, pack_rows},
    gather::{BatchScan, Gather, Gatherer, collections_in_keys, keys_of_batch},
    head::*,
    hook::*,
    keys::{Facet, RowKey, Store},
    log::*,
    open::{check_upgradable, identify, set_stage, store_row},
    previous::*,
    store::*,
    twins::*,
    upgrade::upgrade,
};
use crate::{
    db::{Sum, Table},
    model::{
        Address, AnnotationKind, BatchId, CollectionName, ColumnName, CounterRow, Digest, FileName, GroupName,
        HoldName, HookName, PackId, Seq, SortKey, Time, TokenName, TrashId, UploadId, Version,
    },
};

// A batch's keys are `collection b hash tag batch …`. Tags 2 to 7 were format 1's.

pub const HEADS: Table<Address, (), HeadRow> = Table::new(0);
/// Each file as one version wrote it.
pub const FILES: Table<Address, (Version, FileName), FileRow> = Table::new(1);
pub const TURNS: Table<Address, (), TurnRow> = Table::new(8);
pub const ENDED_LIVES: Table<Address, LifeNumber, EndedLifeRow> = Table::new(9);
pub const PACKS: Table<Address, PackId, PackRow> = Table::new(10);
/// The version of each current file's row.
pub const NAMES: Table<Address, (LifeNumber, FileName), Version> = Table::new(11);
pub const VERSIONS: Table<Address, (LifeNumber, Version), VersionRow> = Table::new(12);
/// All of a batch's attributes, from each version that changed any.
pub const ATTRIBUTES: Table<Address, (LifeNumber, Version), AttributesRow> = Table::new(13);
/// The version that was made at each time.
pub const TIMES: Table<Address, (LifeNumber, Time), Version> = Table::new(14);
/// Each file row that is no longer current, by its name and version, with the version that replaced it.
pub const HISTORY: Table<Address, (LifeNumber, (FileName, Version)), Version> = Table::new(15);
/// The same rows by the version that replaced them and their name, with their own version.
pub const REPLACED: Table<Address, (LifeNumber, (Version, FileName)), Version> = Table::new(16);
/// Each name of a lineage that has had several.
pub const ALIASES: Table<Address, (LifeNumber, (u64, FileName)), ()> = Table::new(17);
/// What each purge took out of the totals of earlier versions.
pub const PURGES: Table<Address, (LifeNumber, Version), PurgeRow> = Table::new(18);
/// The contents that [`BATCHES_BY_CONTENT`] lists this id under.
pub const CONTENTS: Table<Address, Digest, ()> = Table::new(19);
/// By the hash of the content that they are about.
pub const ANNOTATIONS: Table<Address, (LifeNumber, AnnotationKey), AnnotationRow> = Table::new(20);
/// Their texts, in numbered parts.
pub const ANNOTATION_PARTS: Table<Address, (LifeNumber, (AnnotationKey, u8)), AnnotationPart> = Table::new(21);

pub type AnnotationKey = (Digest, AnnotationKind);

// A collection's keys are `collection tag …`. Tags e and f were format 1's.

pub type LifeOfBatch = (BatchId, LifeNumber);
/// When a life went to the trash.
type Deletion = (Time, LifeNumber);

pub const BATCHES_BY_ID: Table<CollectionName, (Facet, BatchId), ListingRow> = Table::new(b'i');
pub const BATCHES_BY_TIME: Table<CollectionName, (Facet, (Time, BatchId)), ()> = Table::new(b't');
/// By each attribute, in the order of its values.
pub const BATCHES_BY_VALUE: Table<CollectionName, (ColumnName, (SortKey, BatchId)), ListingRow> = Table::new(b'o');
/// By the id and by each attribute's value, all as texts.
pub const BATCHES_BY_TEXT: Table<CollectionName, (SortKey, BatchId), ListingRow> = Table::new(b'T');
/// Under `index_content`, by the hash of each file in a kept version.
pub const BATCHES_BY_CONTENT: Table<CollectionName, (Digest, BatchId), ()> = Table::new(b'H');
/// The names of built-in fields that a file has had as an attribute, by stripe.
pub const FILE_ATTRIBUTE_NAMES: Table<CollectionName, (ColumnName, u8), ()> = Table::new(b'N');
pub const BATCHES_BY_EXPIRY: Table<CollectionName, (Time, BatchId), TotalsRow> = Table::new(b'x');
/// By how many generations they keep, for `keep_versions`.
pub const BATCHES_BY_GENERATIONS: Table<CollectionName, (u64, BatchId), ()> = Table::new(b'g');
/// Those with versions that wait to be pruned, by the `keep_versions` that they are beyond and when their wait began.
pub const BATCHES_BY_SURPLUS: Table<CollectionName, (u64, (Time, BatchId)), ()> = Table::new(b'y');
/// Each batch's entries of the trash are in the order of their deletion.
pub const TRASH_BY_BATCH: Table<CollectionName, (Facet, (BatchId, Deletion)), ()> = Table::new(b'd');
pub const TRASH_BY_TIME: Table<CollectionName, (Time, LifeOfBatch), ()> = Table::new(b'k');
/// Those that are not held, by when their wait began.
pub const TRASH_BY_WAIT: Table<CollectionName, (Time, LifeOfBatch), ()> = Table::new(b'w');
pub const TRASH_BY_ID: Table<CollectionName, (TrashId, LifeOfBatch), ()> = Table::new(b'z');
/// How many batches each hold is on, by stripe and column.
pub const HOLDS: Table<CollectionName, (HoldName, (u8, u8)), Sum> = Table::new(b'h');
/// By stripe and column.
pub const TOTALS: Table<CollectionName, (u8, u8), Sum> = Table::new(b's');
pub const COUNTERS: Table<CollectionName, (CounterRow, ColumnName), Sum> = Table::new(b'c');
pub const LAST_SERIAL: Table<CollectionName, (), Sum> = Table::new(b'n');
/// By the hash of the caller's identity and the idempotency key.
pub const RECEIPTS: Table<CollectionName, Digest, ReceiptRow> = Table::new(b'r');
/// The receipts that still have the hash of a request to a batch.
pub const RECEIPTS_BY_BATCH: Table<CollectionName, (BatchId, Digest), ()> = Table::new(b'p');
/// The sums that a counter call answered with, by their position.
pub const RECEIPT_SUMS: Table<CollectionName, (Digest, u64), Sum> = Table::new(b'q');
pub const UPLOADS: Table<CollectionName, UploadId, UploadRow> = Table::new(b'u');
/// By their offset in the upload.
pub const SEGMENTS: Table<CollectionName, (UploadId, u64), SegmentRow> = Table::new(b'v');

// A log's keys are those of its collection, or of the store.

pub const LOG: Table<LogName, Seq, EntryRow> = Table::new(b'l');
pub const LOG_BY_BATCH: Table<LogName, (BatchId, Seq), ()> = Table::new(b'j');
/// By the number of the block.
pub const LOG_BLOCKS: Table<LogName, u64, BlockRow> = Table::new(b'm');

// The store's own keys are `NUL tag …`.

pub const STORE: Table<Store, (), StoreRow> = Table::new(b'F');
pub const UPGRADE: Table<Store, (), UpgradeRow> = Table::new(b'M');
pub const COLLECTIONS: Table<Store, CollectionName, CollectionRow> = Table::new(b'C');
pub const TOKENS: Table<Store, TokenName, TokenRow> = Table::new(b'A');
/// By the hash of the cookie.
pub const SESSIONS: Table<Store, Digest, SessionRow> = Table::new(b'W');
pub const ROLES: Table<Store, GroupName, RoleRow> = Table::new(b'K');
/// By the hash of `issuer#subject`.
pub const PEOPLE: Table<Store, Digest, PersonRow> = Table::new(b'N');
pub const UNOWNED_PACKS: Table<Store, PackId, UnownedPackRow> = Table::new(b'P');
pub const OUTBOX: Table<Store, (LogName, (Time, u64)), OutboxRow> = Table::new(b'O');
/// They stand together, so that one scan tells which logs have grown.
pub const LOG_HEADS: Table<Store, LogName, LogHeadRow> = Table::new(b'L');
/// Without this row, the epoch is the store's id.
pub const EPOCH: Table<Store, (), EpochRow> = Table::new(b'R');
/// How far each webhook and processor has come in each log.
pub const HOOK_POSITIONS: Table<Store, (HookKey, CollectionName), PositionRow> = Table::new(b'H');
/// The webhooks for all collections. Any log that they have no position in has begun since they did.
pub const WEBHOOKS_OF_ALL: Table<Store, HookName, ()> = Table::new(b'I');
pub const DAMAGED_BATCHES: Table<Store, (Address, LifeNumber), ()> = Table::new(b'D');
/// The lives that have dead rows, by when the first of those died.
pub const TO_ERASE: Table<Store, (Time, (Address, LifeNumber)), ()> = Table::new(b'X');
/// The packs that hold dead bytes or names, in the same order.
pub const TO_REPACK: Table<Store, (Time, (Address, PackId)), Pace> = Table::new(b'Y');
/// The batches that have many small packs.
pub const TO_MERGE: Table<Store, Address, ()> = Table::new(b'G');
/// The batches with files whose type and facts are to be read again.
pub const TO_DESCRIBE: Table<Store, Address, ()> = Table::new(b'J');
/// The erasures whose rows the index may still have on its disk, by their time and a random number.
pub const TO_COMPACT: Table<Store, (Time, u64), ()> = Table::new(b'E');
pub const RECEIPTS_BY_EXPIRY: Table<Store, (Time, (CollectionName, Digest)), ()> = Table::new(b'Q');
pub const UPLOADS_BY_EXPIRY: Table<Store, (Time, (CollectionName, UploadId)), ()> = Table::new(b'U');
pub const LEASES: Table<Store, (), LeasesRow> = Table::new(b'S');
pub const SCRUB: Table<Store, (), ScrubRow> = Table::new(b'V');
pub const BACKUP: Table<Store, (), BackupRow> = Table::new(b'B');
