//! Every row's key. `docs/format.md` lists them.
//!
//! Text ends with a NUL and numbers are fixed-width big-endian, so no key covers another and all sort as they read.

use super::{Result, rows::damaged};
use crate::{
    index::{Key, KeyRange},
    model::{BatchId, CollectionName, Digest, FileName, PackId, Time, Version},
};

/// The rows of the whole store. Their collection is the empty name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Global {
    Token = b'A',
    Collection = b'C',
    Damaged = b'D',
    Erasure = b'E',
    Store = b'F',
    LoosePack = b'P',
    ReceiptTimer = b'R',
    Fence = b'S',
    Untidy = b'T',
    UploadTimer = b'U',
    Scrub = b'V',
}

/// The rows of a collection.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Kind {
    Batch = b'b',
    Counter = b'c',
    Event = b'e',
    EventByBatch = b'f',
    ByGenerations = b'g',
    ById = b'i',
    Serial = b'n',
    Receipt = b'r',
    Total = b's',
    ByTime = b't',
    Upload = b'u',
    ByExpiry = b'x',
}

/// The rows of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Tag {
    Head = 0,
    File = 1,
    Name = 2,
    Version = 3,
    History = 4,
    Time = 5,
    Pack = 6,
    Alias = 7,
}

/// A key, or the start of some.
#[derive(Clone)]
pub struct Path(pub Key);

impl Global {
    pub fn path(self) -> Path {
        Path(vec![0, self as u8])
    }
}

impl Kind {
    pub fn of(self, collection: &CollectionName) -> Path {
        Path(Vec::with_capacity(96)).text(collection.as_str()).bytes(&[self as u8])
    }
}

impl Path {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes()).bytes(&[0])
    }

    pub fn number(self, number: u64) -> Self {
        self.bytes(&number.to_be_bytes())
    }

    /// The sign bit is flipped, so times before 1970 sort first.
    pub fn time(self, time: Time) -> Self {
        self.number(time.micros().cast_unsigned() ^ 1 << 63)
    }

    pub fn address(self, address: &Address) -> Self {
        self.text(address.collection.as_str()).text(address.batch.as_str())
    }

    pub fn range(&self) -> KeyRange {
        KeyRange::prefix(self.0.clone())
    }

    /// The keys that go on with a time from `since` up to, and without, `until`.
    pub fn between(&self, since: Option<Time>, until: Option<Time>) -> KeyRange {
        let range = since.into_iter().fold(self.range(), |range, since| range.from(self.clone().time(since).0));
        until.into_iter().fold(range, |range, until| range.before(self.clone().time(until).0))
    }

    /// The keys that go on with a time at or before `time`.
    pub fn up_to(&self, time: Time) -> KeyRange {
        self.range().before(self.clone().time(time).range().end)
    }

    /// What follows this path in one of its keys.
    pub fn rest<'a>(&self, key: &'a [u8]) -> Fields<'a> {
        Fields(key.get(self.0.len()..).unwrap_or_default())
    }
}

/// Reads back what a [`Path`] wrote.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(|| damaged("a key is cut short"))?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        let end = self.0.iter().position(|byte| *byte == 0).ok_or_else(|| damaged("a key is cut short"))?;
        let text = &self.0[..end];
        self.0 = &self.0[end + 1..];
        str::from_utf8(text).map_err(|_| damaged("a key is not UTF-8"))
    }

    pub fn number(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn time(&mut self) -> Result<Time> {
        Ok(Time::from_micros((self.number()? ^ 1 << 63).cast_signed()))
    }

    pub fn name(&mut self) -> Result<FileName> {
        self.text().map(FileName::stored)
    }

    pub fn batch(&mut self) -> Result<BatchId> {
        self.text().map(BatchId::stored)
    }

    pub fn address(&mut self) -> Result<Address> {
        Ok(Address::new(CollectionName::stored(self.text()?), self.batch()?))
    }
}

/// A batch in its collection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub collection: CollectionName,
    pub batch: BatchId,
    /// Spreads sequential batch numbers over a range-partitioned engine.
    pub(super) hash: [u8; 8],
}

impl Address {
    pub fn new(collection: CollectionName, batch: BatchId) -> Self {
        let hash = *Digest::of(batch.as_str().as_bytes()).0.first_chunk().expect("a digest has 32 bytes");
        Self { collection, batch, hash }
    }

    pub(super) fn rows(&self, tag: Tag) -> Path {
        Kind::Batch.of(&self.collection).bytes(&self.hash).bytes(&[tag as u8]).text(self.batch.as_str())
    }

    pub(super) fn head(&self) -> Key {
        self.rows(Tag::Head).0
    }

    pub(super) fn file(&self, version: Version, name: &FileName) -> Key {
        self.rows(Tag::File).number(version).text(name.as_str()).0
    }

    pub(super) fn name(&self, name: &FileName) -> Key {
        self.rows(Tag::Name).text(name.as_str()).0
    }

    pub(super) fn version(&self, version: Version) -> Key {
        self.rows(Tag::Version).number(version).0
    }

    pub(super) fn history(&self, name: &FileName) -> Path {
        self.rows(Tag::History).text(name.as_str())
    }

    pub(super) fn pack(&self, pack: PackId) -> Key {
        self.rows(Tag::Pack).bytes(&pack.0).0
    }

    pub(super) fn aliases(&self, lineage: u64) -> Path {
        self.rows(Tag::Alias).number(lineage)
    }
}

pub fn collection(name: &CollectionName) -> Key {
    Global::Collection.path().text(name.as_str()).0
}
