//! A sled tree that knows whether it is right: it holds a checksum of its entries, and the place in the journal that
//! they stand for. Neither depends on what sled has put on the disk.

use std::{
    ops::Bound,
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use sled::{Batch, Tree};

use super::journal::Position;
use crate::index::Result;

/// No row has this key.
const STAMP_KEY: &[u8] = b"";

#[derive(Serialize, Deserialize)]
struct Stamp {
    checksum: u64,
    position: Position,
}

pub struct SummedTree {
    tree: Tree,
    checksum: AtomicU64,
}

/// Entries to remove and to insert, in that order for each key.
#[derive(Default)]
pub struct Edits {
    entries: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    checksum_change: u64,
}

impl Edits {
    /// The key has no entry, or that has been removed.
    pub fn insert(&mut self, key: &[u8], value: Vec<u8>) {
        self.checksum_change = self.checksum_change.wrapping_add(entry_checksum(key, &value));
        self.entries.push((key.into(), Some(value)));
    }

    pub fn remove(&mut self, key: &[u8], old_value: &[u8]) {
        self.checksum_change = self.checksum_change.wrapping_sub(entry_checksum(key, old_value));
        self.entries.push((key.into(), None));
    }
}

impl SummedTree {
    /// Reads every entry.
    pub fn new(tree: Tree) -> Result<Self> {
        let summed = Self { tree, checksum: 0.into() };
        for entry in summed.range(&[], Bound::Unbounded) {
            let (key, value) = entry?;
            summed.checksum.fetch_add(entry_checksum(&key, &value), Ordering::Relaxed);
        }
        Ok(summed)
    }

    pub fn range(&self, start: &[u8], end: Bound<&[u8]>) -> sled::Iter {
        let start = if start == STAMP_KEY { Bound::Excluded(start) } else { Bound::Included(start) };
        self.tree.range::<&[u8], _>((start, end))
    }

    pub fn checksum(&self) -> u64 {
        self.checksum.load(Ordering::Relaxed)
    }

    /// Returns the place in the journal that it stands for, if its entries are those that it had there.
    pub fn position(&self) -> Result<Option<Position>> {
        let stamp = self.tree.get(STAMP_KEY)?.and_then(|bytes| postcard::from_bytes::<Stamp>(&bytes).ok());
        Ok(stamp.filter(|stamp| stamp.checksum == self.checksum()).map(|stamp| stamp.position))
    }

    /// Applies edits with the place that they bring it to. After a crash, sled has all of that or none.
    pub fn advance(&self, edits: Edits, position: Position) -> Result<()> {
        self.checksum.fetch_add(edits.checksum_change, Ordering::Relaxed);
        let mut batch = Batch::default();
        for (key, value) in edits.entries {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        let stamp = postcard::to_stdvec(&Stamp { checksum: self.checksum(), position }).expect("a stamp is plain data");
        batch.insert(STAMP_KEY, stamp);
        Ok(self.tree.apply_batch(batch)?)
    }

    /// Applies edits one by one, in key order. A batch would stop the readers of every sled in the process.
    pub fn load(&self, edits: Edits) -> Result<()> {
        self.checksum.fetch_add(edits.checksum_change, Ordering::Relaxed);
        for (key, value) in edits.entries {
            match value {
                Some(value) => self.tree.insert(key, value)?,
                None => self.tree.remove(key)?,
            };
        }
        Ok(())
    }
}

fn entry_checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}
