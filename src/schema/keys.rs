//! How keys begin.

use super::LifeNumber;
use crate::{
    db::{Field, Owner, Rows, Table, Value},
    error::{Error, Result},
    index::Key,
    model::{Address, CollectionName, HoldName, RandomId, SortKey},
};

/// The tag under which a collection has the rows of all its batches.
pub const BATCH_TAG: u8 = b'b';

/// Owns the rows that are about the whole store. Its keys start as those of a collection with an empty name would.
pub struct Store;

impl Owner for Store {
    fn prefix(&self, tag: u8) -> Key {
        vec![0, tag]
    }
}

impl Owner for CollectionName {
    fn prefix(&self, tag: u8) -> Key {
        [self.as_str().as_bytes(), &[0, tag]].concat()
    }
}

impl Owner for Address {
    fn prefix(&self, tag: u8) -> Key {
        let collection = self.collection.as_str().as_bytes();
        [collection, &[0, BATCH_TAG], &self.hash(), &[tag], self.batch.as_str().as_bytes(), &[0]].concat()
    }
}

impl<K: Field, V: Value> Table<Store, K, V> {
    pub fn rows(&self) -> Rows<K, V> {
        self.of(&Store)
    }
}

impl<K: Field, V: Value> Table<Address, (LifeNumber, K), V> {
    pub fn of_life(&self, address: &Address, life: LifeNumber) -> Rows<K, V> {
        self.of(address).under(&life)
    }
}

/// Any key, split into its owner, its table's tag and the rest.
pub enum RowKey<'a> {
    Store { tag: u8, rest: &'a [u8] },
    Collection { collection: &'a str, tag: u8, rest: &'a [u8] },
    Batch { collection: &'a str, hash: [u8; 8], batch: &'a str, tag: u8, rest: &'a [u8] },
}

impl<'a> RowKey<'a> {
    pub fn parse(key: &'a [u8]) -> Result<Self> {
        Self::split(key).ok_or_else(|| Error::damaged_index("a key cannot be decoded"))
    }

    fn split(key: &'a [u8]) -> Option<Self> {
        let (collection, rest) = text(key)?;
        let (&tag, rest) = rest.split_first()?;
        if collection.is_empty() {
            return Some(Self::Store { tag, rest });
        } else if tag != BATCH_TAG {
            return Some(Self::Collection { collection, tag, rest });
        }
        let (&hash, rest) = rest.split_first_chunk()?;
        let (&tag, rest) = rest.split_first()?;
        let (batch, rest) = text(rest)?;
        Some(Self::Batch { collection, hash, batch, tag, rest })
    }
}

fn text(key: &[u8]) -> Option<(&str, &[u8])> {
    let end = memchr::memchr(0, key)?;
    Some((str::from_utf8(&key[..end]).ok()?, &key[end + 1..]))
}

/// A set of batches that is listed by id and by time.
#[derive(Clone, Copy, PartialEq)]
pub enum Facet {
    All,
    Held,
    /// The batches with one value of one attribute, by a hash of the two. These are listed by time only.
    Attribute([u8; 16]),
    /// Those under one hold, by the hash of its name.
    HeldBy([u8; 16]),
}

fn short_hash(bytes: &[u8]) -> [u8; 16] {
    RandomId::derived_from(bytes).0
}

impl Facet {
    pub fn attribute(name: &str, value: &SortKey) -> Self {
        Self::Attribute(short_hash(&[name.as_bytes(), &[0], value.as_str().as_bytes()].concat()))
    }

    pub fn held_by(name: &HoldName) -> Self {
        Self::HeldBy(short_hash(name.as_str().as_bytes()))
    }
}

impl Field for Facet {
    fn write(&self, key: &mut Key) {
        match self {
            Self::All => key.push(0),
            Self::Held => key.push(1),
            Self::Attribute(hash) => (4u8, *hash).write(key),
            Self::HeldBy(hash) => (3u8, *hash).write(key),
        }
    }

    fn read(rest: &mut &[u8]) -> Option<Self> {
        match u8::read(rest)? {
            0 => Some(Self::All),
            1 => Some(Self::Held),
            3 => Field::read(rest).map(Self::HeldBy),
            4 => Field::read(rest).map(Self::Attribute),
            _ => None,
        }
    }
}
