//! The values of rows, and the index calls that all modules share.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{Error, Result, Vault};
use crate::{
    index::{self, Direction, Durability, Key, KeyRange, Op, Outcome, Row, Value},
    model::{Actor, Attributes, ColumnName, FileName, Retention, Time, Version},
};

/// The first byte of every encoded value. The rest is postcard.
const ENCODING: u8 = 1;
/// Short enough that a writer never waits long behind one call.
const SCAN_PAGE_ROWS: usize = 2000;

pub fn encode(value: &impl Serialize) -> Value {
    postcard::to_extend(value, vec![ENCODING]).expect("rows are plain data").into()
}

pub fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    match value.split_first() {
        Some((&ENCODING, rest)) => postcard::from_bytes(rest).map_err(|_| damaged("a row cannot be decoded")),
        _ => Err(damaged("a row has an unknown encoding")),
    }
}

pub fn put(key: Key, value: &impl Serialize) -> Op {
    Op::Put(key, encode(value))
}

/// A row whose key says everything.
pub fn mark(key: Key) -> Op {
    Op::Put(key, Bytes::new())
}

pub fn damaged(finding: &str) -> Error {
    index::Error::Damaged(format!("the index is damaged: {finding}; run batchvault verify")).into()
}

/// A row as it was read, so that a write can expect it to be the same.
#[derive(Clone)]
pub struct Stored<T> {
    pub key: Key,
    raw: Option<Value>,
    pub value: Option<T>,
}

impl<T: DeserializeOwned> Stored<T> {
    pub fn new(key: Key, raw: Option<Value>) -> Result<Self> {
        Ok(Self { key, value: raw.as_deref().map(decode).transpose()?, raw })
    }

    pub fn unchanged(&self) -> Op {
        Op::Expect(self.key.clone(), self.raw.clone())
    }
}

/// The answer of a multi-get, taken apart in the order of its keys.
pub struct Fetched(std::vec::IntoIter<Option<Value>>);

impl Fetched {
    pub fn raw(&mut self) -> Option<Value> {
        self.0.next().expect("a value for every key")
    }

    pub fn optional<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.raw().as_deref().map(decode).transpose()
    }

    pub fn stored<T: DeserializeOwned>(&mut self, key: Key) -> Result<Stored<T>> {
        Stored::new(key, self.raw())
    }
}

/// A range, read a page at a time.
pub struct Scan<'a> {
    vault: &'a Vault,
    rest: KeyRange,
    direction: Direction,
    page_rows: usize,
}

impl Scan<'_> {
    pub fn backward(self) -> Self {
        Self { direction: Direction::Backward, ..self }
    }

    pub fn in_pages_of(self, page_rows: usize) -> Self {
        Self { page_rows, ..self }
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    /// Never an empty page.
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        if self.is_finished() {
            return Ok(None);
        }
        let rows = self.vault.index.scan(self.rest.clone(), self.direction, self.page_rows).await?;
        match rows.last().filter(|_| rows.len() == self.page_rows) {
            Some((key, _)) => self.rest = self.rest.clone().past(key, self.direction),
            None => self.rest.end.clear(),
        }
        Ok((!rows.is_empty()).then_some(rows))
    }

    pub async fn first(self) -> Result<Option<Row>> {
        Ok(self.in_pages_of(1).next().await?.and_then(|mut rows| rows.pop()))
    }

    pub async fn all(mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        while let Some(page) = self.next().await? {
            rows.extend(page);
        }
        Ok(rows)
    }
}

impl Vault {
    pub(super) fn scan(&self, range: KeyRange) -> Scan<'_> {
        Scan { vault: self, rest: range, direction: Direction::Forward, page_rows: SCAN_PAGE_ROWS }
    }

    pub(super) async fn fetch(&self, keys: impl IntoIterator<Item = Key>) -> Result<Fetched> {
        Ok(Fetched(self.index.multi_get(keys.into_iter().collect()).await?.into_iter()))
    }

    pub(super) async fn fetch_one<T: DeserializeOwned>(&self, key: Key) -> Result<Stored<T>> {
        self.fetch([key.clone()]).await?.stored(key)
    }

    /// A synced write. `false` means that an expectation did not hold.
    pub(super) async fn write(&self, ops: Vec<Op>) -> Result<bool> {
        Ok(ops.is_empty() || matches!(self.index.write(ops, Durability::Synced).await?, Outcome::Applied(_)))
    }
}

/// The last thing that happened to a name.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NameRow {
    pub version: Version,
    /// `false` where that version removed it.
    pub present: bool,
}

impl NameRow {
    /// Rows from before the head's first version are a deleted batch's, and wait for the sweeper.
    pub fn is_present_since(&self, first_version: Version) -> bool {
        self.present && self.version >= first_version
    }
}

/// A pack that belongs to a batch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PackRow {
    /// The size of its blobs.
    pub bytes: u64,
    /// Tells a re-created batch's packs from the deleted one's.
    pub version: Version,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VersionRow {
    /// Later than every earlier version of the batch, whatever the clock says.
    pub at: Time,
    pub actor: Actor,
    pub attributes: Attributes,
    pub file_count: u64,
    pub size: u64,
    pub generation: u64,
    pub summary: Summary,
}

/// What a version changed. Each list of files holds the first 100; `counts` has them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    pub added: Vec<FileName>,
    pub changed: Vec<FileName>,
    pub removed: Vec<FileName>,
    pub renamed: BTreeMap<FileName, FileName>,
    pub counts: Counts,
    /// The batch attributes that were set or removed.
    pub attributes: Vec<ColumnName>,
    /// The version that was brought back.
    #[schema(value_type = Option<u64>)]
    pub restored: Option<Version>,
    /// The file that was erased from every version.
    pub purged: Option<FileName>,
    /// The new retention, if it changed.
    pub retention: Option<Retention>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    pub renamed: u64,
}
