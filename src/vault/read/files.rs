//! A version's files with their archive layouts, and the cache of them.

use std::sync::{Arc, OnceLock};

use quick_cache::Weighter;

use crate::{
    bundle::{Bundle, Format},
    model::{FileEntry, FileName, Version},
    vault::Address,
};

const CACHE_BYTES: u64 = 96 << 20;
/// An entry, and its share of both layouts.
const BYTES_PER_FILE: usize = 1400;

pub struct Files {
    /// In name order.
    pub entries: Vec<FileEntry>,
    zip: OnceLock<Bundle>,
    tar: OnceLock<Bundle>,
}

impl Files {
    pub(super) fn new(entries: Vec<FileEntry>) -> Self {
        Self { entries, zip: OnceLock::new(), tar: OnceLock::new() }
    }

    pub fn get(&self, name: &FileName) -> Option<&FileEntry> {
        self.entries.binary_search_by(|entry| entry.name.cmp(name)).ok().map(|position| &self.entries[position])
    }

    pub fn bundle(&self, format: Format) -> Bundle {
        let entries = self.entries.iter().map(|entry| (entry.name.as_str().into(), &entry.file));
        let layout = if format == Format::Zip { &self.zip } else { &self.tar };
        layout.get_or_init(|| Bundle::new(format, entries)).clone()
    }
}

/// A batch, a version and the head's revision. Any mutation raises that, so an entry never goes stale.
type Key = (Address, Version, u64);
pub type Cache = quick_cache::sync::Cache<Key, Arc<Files>, Footprint>;

#[derive(Clone)]
pub struct Footprint;

impl Weighter<Key, Arc<Files>> for Footprint {
    fn weight(&self, _: &Key, files: &Arc<Files>) -> u64 {
        let bytes =
            |entry: &FileEntry| BYTES_PER_FILE + 4 * (entry.name.as_str().len() + entry.file.attributes.bytes());
        (BYTES_PER_FILE + files.entries.iter().map(bytes).sum::<usize>()) as u64
    }
}

/// It has one shard, since an entry must fit in its shard and a large batch gains the most.
pub fn cache() -> Cache {
    let options = quick_cache::OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(4096)
        .weight_capacity(CACHE_BYTES)
        .build();
    Cache::with_options(options.expect("the options are complete"), Footprint, Default::default(), Default::default())
}
