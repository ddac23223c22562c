//! The rows of a log. An event is stored as the JSON that is hashed, so it can gain fields without a new format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::OUTBOX;
use crate::{
    db::{Field, Owner, Write, record},
    index::Key,
    model::{BatchId, CollectionName, Digest, Epoch, Event, Seq, Time},
};

/// A log's entries are summed up in blocks of this many.
pub const LOG_BLOCK: u64 = 1024;

/// A collection's log, or the store's own, whose keys start as those of an empty name would.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogName(CollectionName);

impl LogName {
    pub fn store() -> Self {
        Self(CollectionName::stored(""))
    }

    pub fn collection(&self) -> Option<&CollectionName> {
        Some(&self.0).filter(|name| !name.as_str().is_empty())
    }
}

impl From<&CollectionName> for LogName {
    fn from(collection: &CollectionName) -> Self {
        Self(collection.clone())
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.collection() {
            Some(collection) => write!(formatter, "the log of {collection}"),
            None => formatter.write_str("the store's log"),
        }
    }
}

impl Owner for LogName {
    fn prefix(&self, tag: u8) -> Key {
        self.0.prefix(tag)
    }
}

impl Field for LogName {
    fn write(&self, key: &mut Key) {
        self.0.write(key);
    }

    fn read(rest: &mut &[u8]) -> Option<Self> {
        Field::read(rest).map(Self)
    }
}

/// An event that has no number yet.
#[derive(Serialize, Deserialize)]
pub struct OutboxRow {
    pub at: Time,
    pub batch: Option<BatchId>,
    pub is_change: bool,
    pub record: String,
    pub detail: String,
}
record!(OutboxRow, version 1, pages of 256);

impl From<Event> for OutboxRow {
    fn from(Event { record, detail }: Event) -> Self {
        let is_change = record.is_change();
        Self { record: json(&record), detail: json(&detail), is_change, at: record.at, batch: record.batch }
    }
}

fn json(part: &impl Serialize) -> String {
    serde_json::to_string(part).expect("an event is plain data")
}

/// Events that are in the outbox together are numbered in the order of their positions.
pub fn put_event(write: &mut Write, log: LogName, position: (Time, u64), event: Event) {
    write.put(OUTBOX.rows().at(&(log, position)), &event.into());
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EntryRow {
    pub record: String,
    /// It is `None` once redacted.
    pub detail: Option<String>,
    pub hash: Digest,
    /// What a redacted detail said apart from the redacted names, for listings. The redaction's entry is its proof.
    pub remains: Option<String>,
    pub is_change: bool,
}
record!(EntryRow, version 1, pages of 256);

impl EntryRow {
    pub fn bytes(&self) -> usize {
        self.record.len() + self.detail.as_ref().or(self.remains.as_ref()).map_or(0, String::len)
    }
}

/// The last entry. Whoever adds entries expects this row.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogHeadRow {
    pub seq: Seq,
    pub hash: Digest,
    pub block: BlockRow,
}
record!(LogHeadRow, version 1);

/// Lets a search by time, or the feed, pass over a block of entries.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct BlockRow {
    pub earliest: Time,
    pub latest: Time,
    /// The last change in this block or an earlier one, or 0.
    pub last_change: Seq,
}
record!(BlockRow, version 1);

#[derive(Serialize, Deserialize)]
pub struct EpochRow(pub Epoch);
record!(EpochRow, version 1);
