//! The sorted key-value store of rows. It knows bytes, not batches.

mod embedded;
mod metered;
mod postgres;

use std::ops::Bound;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use itertools::{Either, EitherOrBoth, Itertools};

use crate::throttle::Throttle;
pub use embedded::{EmbeddedIndex, JournalRepair};
pub use metered::{Calls, Metered};
pub use postgres::PostgresIndex;

pub type Key = Vec<u8>;
pub type Value = Bytes;
pub type Row = (Key, Value);

/// PostgreSQL refuses index entries of about 2,700 incompressible bytes.
const MAX_KEY_BYTES: usize = 2000;
/// A page of an export takes no further row once it has this many rows or bytes.
const EXPORT_PAGE_ROWS: usize = 1000;
const EXPORT_PAGE_BYTES: usize = 1 << 20;

/// Each call sees each write whole or not at all, and sees every write that was acknowledged before the call.
/// Two calls share no snapshot. There is no single `get`, so nobody can call one in a loop.
#[async_trait]
pub trait Index: Send + Sync {
    /// One value or `None` per key, in the order of the keys, repeats included.
    async fn multi_get(&self, keys: Vec<Key>) -> Result<Vec<Option<Value>>>;

    /// The first `limit` rows of the range, or the last ones, last first.
    async fn scan(&self, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>>;

    /// Applies all of the operations or none. A key is changed by at most one of them, and expectations are
    /// checked against the state before the write.
    async fn write(&self, ops: Vec<Op>, durability: Durability) -> Result<Outcome>;

    /// Every row of one instant, in key order, a page at a time. A page has at most 1 MiB and one more row.
    /// A slow reader holds up neither writers nor the removal of dead rows.
    async fn export(&self) -> Result<BoxStream<'static, Result<Vec<Row>>>>;

    /// Gives back the space of overwritten and deleted rows, and tells whether it did anything.
    async fn compact(&self, urgency: Compaction) -> Result<bool>;

    /// Reads the index's own files against their checksums, and fails with [`Error::Damaged`] where they do not match.
    async fn check(&self, throttle: &Throttle) -> Result<()>;

    /// Says why the index cannot serve, if it has not been able to mend itself. This never waits. It is `None` during
    /// a first attempt at mending, and during an outage of something else that a restart would not end.
    fn failure(&self) -> Option<String>;

    /// The free local disk that the index needs for deletes, compaction and recovery.
    fn reserve_bytes(&self) -> u64;

    /// Finishes outstanding writes. Later calls may fail.
    async fn close(&self) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// Refuses the write unless the key has this value, or is absent.
    Expect(Key, Option<Value>),
    Put(Key, Value),
    Delete(Key),
    Add(Addition),
}

/// Adds to a big-endian `i64`, where an absent row is 0. An overflow refuses the write.
#[derive(Clone, Debug, PartialEq)]
pub struct Addition {
    pub key: Key,
    pub delta: i64,
    /// A sum above this refuses the write too.
    pub ceiling: i64,
    /// Also stores the sum under this key, for a caller who must be able to repeat its answer.
    pub copy_to: Option<Key>,
}

impl Addition {
    pub fn new(key: Key, delta: i64) -> Self {
        Self { key, delta, ceiling: i64::MAX, copy_to: None }
    }

    fn applied_to(&self, value: Option<&[u8]>) -> Option<i64> {
        number(value).checked_add(self.delta).filter(|sum| *sum <= self.ceiling)
    }
}

/// Reads a row that additions wrote.
pub fn number(value: Option<&[u8]>) -> i64 {
    value.and_then(|bytes| bytes.try_into().ok()).map_or(0, i64::from_be_bytes)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// With the sum of each addition, in order.
    Applied(Vec<i64>),
    /// An expectation did not hold. Nothing changed.
    Refused,
    /// The addition to this key went out of range. Nothing changed.
    OutOfRange(Key),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Durability {
    /// The write survives a power cut once it is acknowledged.
    #[default]
    Synced,
    /// The write is visible at once, and durable a moment later.
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compaction {
    /// Only if dead rows have grown out of proportion to live ones.
    IfWorthwhile,
    /// Now, leaving no trace of a dead row on the disk.
    Erase,
}

/// From `start` up to, and without, `end`.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyRange {
    pub start: Key,
    pub end: Key,
}

impl KeyRange {
    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: Key) -> Self {
        let end = match prefix.iter().rposition(|byte| *byte < u8::MAX) {
            Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
            None => vec![u8::MAX; MAX_KEY_BYTES + 1],
        };
        Self { start: prefix, end }
    }

    pub fn from(self, key: Key) -> Self {
        Self { start: self.start.max(key), end: self.end }
    }

    pub fn before(self, key: Key) -> Self {
        Self { start: self.start, end: self.end.min(key) }
    }

    /// What is left for a scan that has come as far as `key`.
    pub fn past(self, key: &[u8], direction: Direction) -> Self {
        match direction {
            Direction::Forward => self.from([key, &[0]].concat()),
            Direction::Backward => self.before(key.to_vec()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.start >= self.end
    }

    pub fn bounds(&self) -> (Bound<&[u8]>, Bound<&[u8]>) {
        (Bound::Included(&self.start), Bound::Excluded(&self.end))
    }
}

/// Returns what a scan would give after some changes, which come in key order. The scan that gave `stored` must have
/// asked for one more row for each delete among them.
pub fn overlay(
    stored: Vec<Row>,
    changes: impl DoubleEndedIterator<Item = (Key, Option<Value>)>,
    direction: Direction,
    limit: usize,
) -> Vec<Row> {
    let is_forward = direction == Direction::Forward;
    let changes = if is_forward { Either::Left(changes) } else { Either::Right(changes.rev()) };
    let order = |row: &Row, change: &(Key, _)| if is_forward { row.0.cmp(&change.0) } else { change.0.cmp(&row.0) };
    let rows = stored.into_iter().merge_join_by(changes, order).filter_map(|pair| match pair {
        EitherOrBoth::Left(row) => Some(row),
        EitherOrBoth::Right((key, value)) | EitherOrBoth::Both(_, (key, value)) => Some((key, value?)),
    });
    rows.take(limit).collect()
}

/// Named for what the caller does next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Nothing changed. Try again later.
    #[error("the index is unavailable: {0}")]
    Unavailable(String),
    /// Nothing changed. Free some space.
    #[error("the index's disk is full")]
    Full,
    /// The write may have been applied. Neither clean up after it nor repeat it blindly.
    #[error("the index did not confirm the write: {0}")]
    Unknown(String),
    /// An operator must act.
    #[error("{0}")]
    Damaged(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        if crate::disk::is_full(&error) { Self::Full } else { Self::Unavailable(error.to_string()) }
    }
}

fn check_key_lengths(ops: &[Op]) {
    for op in ops {
        let (Op::Expect(key, _) | Op::Put(key, _) | Op::Delete(key) | Op::Add(Addition { key, .. })) = op;
        assert!((1..=MAX_KEY_BYTES).contains(&key.len()), "the limits on names keep every key short");
    }
}
