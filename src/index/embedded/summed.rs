//! A sled tree with a running checksum of its entries, which does not depend on what sled has put on the disk.

use std::sync::atomic::{AtomicU64, Ordering};

use sled::{IVec, Tree};

use crate::index::Result;

pub struct SummedTree {
    /// Only for reading. Changes go through the methods.
    pub tree: Tree,
    checksum: AtomicU64,
}

impl SummedTree {
    /// Reads every entry.
    pub fn new(tree: Tree) -> Result<Self> {
        let mut checksum = 0u64;
        for entry in &tree {
            let (key, value) = entry?;
            checksum = checksum.wrapping_add(entry_checksum(&key, &value));
        }
        Ok(Self { tree, checksum: checksum.into() })
    }

    pub fn checksum(&self) -> u64 {
        self.checksum.load(Ordering::Relaxed)
    }

    pub fn insert(&self, key: &[u8], value: Vec<u8>) -> Result<()> {
        self.checksum.fetch_add(entry_checksum(key, &value), Ordering::Relaxed);
        self.subtract(key, self.tree.insert(key, value)?);
        Ok(())
    }

    pub fn remove(&self, key: &[u8]) -> Result<()> {
        self.subtract(key, self.tree.remove(key)?);
        Ok(())
    }

    fn subtract(&self, key: &[u8], old_value: Option<IVec>) {
        if let Some(value) = old_value {
            self.checksum.fetch_sub(entry_checksum(key, &value), Ordering::Relaxed);
        }
    }
}

fn entry_checksum(key: &[u8], value: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().into()
}
