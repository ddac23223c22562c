//! Where a batch is.

use std::fmt;

use super::{BatchId, CollectionName, Digest};

/// A batch in its collection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub collection: CollectionName,
    pub batch: BatchId,
    hash: [u8; 8],
}

impl Address {
    pub fn new(collection: CollectionName, batch: BatchId) -> Self {
        let hash = *Digest::of(batch.as_str().as_bytes()).0.first_chunk().expect("a digest has 32 bytes");
        Self { collection, batch, hash }
    }

    /// Spreads sequential ids evenly over the index.
    pub fn hash(&self) -> [u8; 8] {
        self.hash
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the batch {} in {}", self.batch, self.collection)
    }
}
