//! A version's files with their archive layouts, and the cache of them.

use std::sync::{Arc, OnceLock};

use quick_cache::Weighter;

use crate::{
    bundle::{Bundle, Format, Names},
    model::{Address, FileEntry, FileName, Version},
};

/// What an entry takes beside its name and attributes.
const BYTES_PER_ENTRY: usize = size_of::<FileEntry>() + 96;
/// The entries and both of their layouts take up to this many times what the entries do.
const LAYOUT_FACTOR: u64 = 4;

pub struct Files {
    /// In name order.
    pub entries: Vec<FileEntry>,
    /// The memory that the entries take.
    pub footprint: u64,
    zip: OnceLock<Bundle>,
    tar: OnceLock<Bundle>,
}

impl Files {
    pub fn new(entries: Vec<FileEntry>) -> Self {
        let bytes = |entry: &FileEntry| BYTES_PER_ENTRY + entry.name.as_str().len() + entry.file.attributes.bytes();
        let footprint = (BYTES_PER_ENTRY + entries.iter().map(bytes).sum::<usize>()) as u64;
        Self { entries, footprint, zip: OnceLock::new(), tar: OnceLock::new() }
    }

    pub fn get(&self, name: &FileName) -> Option<&FileEntry> {
        self.entries.binary_search_by(|entry| entry.name.cmp(name)).ok().map(|position| &self.entries[position])
    }

    pub fn bundle(&self, format: Format, names: Names) -> Bundle {
        let entries = self.entries.iter().map(|entry| (entry.name.as_str().into(), &entry.file));
        let lay_out = || Bundle::new(format, names, entries);
        match (format, names) {
            (Format::Zip, Names::Exact) => self.zip.get_or_init(lay_out).clone(),
            (Format::Tar, Names::Exact) => self.tar.get_or_init(lay_out).clone(),
            (_, Names::Portable) => lay_out(),
        }
    }
}

/// A batch, a version and the head's revision. Any mutation raises that, so an entry never goes stale.
pub type CacheKey = (Address, Version, u64);
pub type Cache = quick_cache::sync::Cache<CacheKey, Arc<Files>, Footprint>;

#[derive(Clone)]
pub struct Footprint;

impl Weighter<CacheKey, Arc<Files>> for Footprint {
    fn weight(&self, _: &CacheKey, files: &Arc<Files>) -> u64 {
        LAYOUT_FACTOR * files.footprint
    }
}

/// It has one shard, since an entry must fit in its shard and a large batch gains the most.
pub fn cache(bytes: u64) -> Cache {
    let options =
        quick_cache::OptionsBuilder::new().shards(1).estimated_items_capacity(4096).weight_capacity(bytes).build();
    Cache::with_options(options.expect("the options are complete"), Footprint, Default::default(), Default::default())
}
