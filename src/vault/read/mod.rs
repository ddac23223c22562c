//! Reading versions: the heads, then the names, then one multi-get of file rows.
//!
//! A commit only adds rows above the version being read, so no engine snapshot is needed. Erasure and pruning take
//! rows away, but move the head first; the last multi-get reads the head again, and starts over if it has moved.

mod files;
mod history;
mod names;

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

pub use self::{
    files::{Cache, Files, cache},
    history::{HistoryItem, VersionFilter},
};
use super::{
    Action, Address, Batch, Error, Event, Missing, Paging, Refusal, Result, Vault,
    collections::{CollectionRow, no_collection},
    cursor::cursor,
    head::Head,
    keys,
    rows::{NameRow, damaged},
    turns::{Retries, Turn},
};
use crate::{
    index::Key,
    model::{Actor, BatchId, CollectionName, FileEntry, FileName, Time, Version, limits},
    packs::{self, Content},
};

/// One scan covers a full batch with as many removed names again.
pub const WHOLE_BATCH_ROWS: usize = 2 * limits::FILES + 1;
const CONCURRENT_SCANS: usize = 8;
/// About what a file's rows take in memory, apart from its attributes.
const BYTES_PER_FILE: u64 = 512;

#[derive(Clone, Debug)]
pub struct Query {
    pub batch: BatchId,
    pub at: At,
    pub files: Selection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum At {
    Current,
    Version(Version),
    /// The version that was current then.
    Time(Time),
}

#[derive(Clone, Debug)]
pub enum Selection {
    All,
    /// In name order, each once.
    Named(Vec<FileName>),
    Page {
        after: Option<FileName>,
        limit: usize,
    },
}

impl Selection {
    /// No names means all files.
    pub fn of(names: Vec<FileName>) -> Self {
        if names.is_empty() { Self::All } else { Self::named(names) }
    }

    pub fn named(mut names: Vec<FileName>) -> Self {
        names.sort_unstable();
        names.dedup();
        Self::Named(names)
    }
}

impl Query {
    /// A cursor pins the version of the first page.
    pub fn page(batch: BatchId, at: At, paging: &Paging) -> Result<Self> {
        let position = paging.position::<(Version, FileName)>(batch.as_str())?;
        let at = position.as_ref().map_or(at, |(version, _)| At::Version(*version));
        Ok(Self { batch, at, files: Selection::Page { after: position.map(|(_, name)| name), limit: paging.limit } })
    }
}

#[derive(Clone)]
pub struct Reading {
    pub batch: Batch,
    /// In name order.
    pub files: Arc<Files>,
    /// The names that were asked for and are not in this version.
    pub missing: Vec<Missing>,
    /// Where the next page starts.
    pub(super) more_after: Option<FileName>,
    pub is_current: bool,
    /// Whether the id has ever stood for other content.
    pub has_other_versions: bool,
    _turn: Arc<Turn>,
}

impl Reading {
    pub fn next_cursor(&self) -> Option<String> {
        self.more_after.as_ref().map(|name| cursor(self.batch.batch.as_str(), &(self.batch.version, name)))
    }
}

pub struct Resolved {
    /// A query that cannot be answered leaves the others standing.
    pub readings: Vec<Result<Reading>>,
    audit_reads: bool,
}

/// One query on its way.
struct Lookup<'a> {
    query: &'a Query,
    address: Address,
    head: Head,
    version: Version,
    /// The name rows of a query by name, read with the head.
    name_rows: Vec<(FileName, NameRow)>,
    /// The file rows to get.
    wanted: Vec<(FileName, Version)>,
    more_after: Option<FileName>,
    cached: Option<Arc<Files>>,
}

impl Lookup<'_> {
    fn file_count(&self) -> u64 {
        match &self.query.files {
            Selection::All => self.head.file_count,
            Selection::Named(names) => names.len() as u64,
            Selection::Page { limit, .. } => self.head.file_count.min(*limit as u64),
        }
    }

    /// In files of the usual size.
    fn weight(&self) -> u64 {
        let attribute_bytes =
            self.head.file_attribute_bytes.min(self.file_count() * limits::FILE_ATTRIBUTE_BYTES as u64);
        self.file_count() + (attribute_bytes + self.head.attributes.bytes() as u64) / BYTES_PER_FILE
    }

    fn cache_key(&self) -> Option<(Address, Version, u64)> {
        matches!(self.query.files, Selection::All).then(|| (self.address.clone(), self.version, self.head.revision))
    }

    fn needs_rows(&self) -> bool {
        self.cached.is_none() || self.version != self.head.version
    }
}

impl Vault {
    /// One batch. A named file that is not there is an error.
    pub async fn read(&self, actor: &Actor, collection: &CollectionName, query: Query) -> Result<Reading> {
        let reading = self.read_many(actor, collection, &[query]).await?.remove(0)?;
        if reading.missing.is_empty() { Ok(reading) } else { Err(Error::Missing(reading.missing)) }
    }

    pub async fn read_many(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        queries: &[Query],
    ) -> Result<Vec<Result<Reading>>> {
        let Resolved { readings, audit_reads } = self.resolve(collection, queries).await?;
        if audit_reads {
            let mut ops = Vec::new();
            for (query, reading) in queries.iter().zip(&readings) {
                let Ok(Reading { batch, files, .. }) = reading else { continue };
                let named = files.entries.iter().filter(|_| matches!(query.files, Selection::Named(_)));
                let event = Event::new(Action::Read, actor, self.now()).naming(named.map(|entry| &entry.name));
                ops.extend(
                    Event { batch: Some(batch.batch.clone()), version: Some(batch.version), ..event }.rows(collection),
                );
            }
            self.write(ops).await?;
        }
        Ok(readings)
    }

    /// The checked bytes of something laid out from these readings. Damage ends the stream, and is recorded.
    pub fn stream(
        self: &Arc<Self>,
        readings: Vec<Reading>,
        content: Arc<Content>,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes>> {
        let (vault, readings) = (self.clone(), Arc::new(readings));
        let report = move |error: packs::Error| {
            let (vault, readings) = (vault.clone(), readings.clone());
            async move { Err(Box::pin(vault.blame(&readings, error)).await) }
        };
        self.packs.read(content, range).or_else(report).boxed()
    }

    pub(super) async fn resolve(&self, collection: &CollectionName, queries: &[Query]) -> Result<Resolved> {
        let mut retries = Retries::default();
        loop {
            if let Some(resolved) = self.try_resolve(collection, queries).await? {
                return Ok(resolved);
            }
            retries.lost().await?;
        }
    }

    async fn try_resolve(&self, collection: &CollectionName, queries: &[Query]) -> Result<Option<Resolved>> {
        let named = |query: &Query| if let Selection::Named(names) = &query.files { names.len() as u64 } else { 0 };
        check_file_count(queries.iter().map(named).sum())?;
        let (mut lookups, audit_reads) = self.look_up_heads(collection, queries).await?;
        if lookups.len() > 1 {
            check_file_count(lookups.iter().flatten().map(Lookup::file_count).sum())?;
        }
        let turn = Arc::new(self.turns.for_files(lookups.iter().flatten().map(Lookup::weight).sum()).await?);
        let unlisted = lookups.iter_mut().flatten().filter(|lookup| lookup.cached.is_none());
        let listings: Vec<_> = unlisted.map(|lookup| self.list_names(lookup)).collect();
        stream::iter(listings).buffer_unordered(CONCURRENT_SCANS).try_collect::<()>().await?;
        if lookups.len() > 1 {
            check_file_count(lookups.iter().flatten().map(|lookup| lookup.wanted.len() as u64).sum())?;
        }

        let mut keys = Vec::<Key>::new();
        for Lookup { address, head, version, wanted, .. } in
            lookups.iter().flatten().filter(|lookup| lookup.needs_rows())
        {
            keys.push(address.head());
            keys.extend((*version != head.version).then(|| address.version(*version)));
            keys.extend(wanted.iter().map(|(name, version)| address.file(*version, name)));
        }
        let (mut fetched, mut readings) = (self.fetch(keys).await?, Vec::new());
        for lookup in lookups {
            let lookup = match lookup {
                Ok(lookup) => lookup,
                Err(refusal) => {
                    readings.push(Err(refusal));
                    continue;
                }
            };
            let (needs_rows, cache_key) = (lookup.needs_rows(), lookup.cache_key());
            let Lookup { query, address, head, version, wanted, more_after, cached, .. } = lookup;
            if needs_rows && head.is_overtaken_by(&fetched.optional()?.unwrap_or_default(), version) {
                return Ok(None);
            }
            let lost = || damaged(&format!("a row of the batch {} is missing", address.batch));
            let mut batch = Batch::current(&address, &head);
            if version != head.version {
                batch = batch.at(version, fetched.optional()?.ok_or_else(lost)?);
            }
            let mut entries = Vec::with_capacity(wanted.len());
            for (name, version) in wanted {
                entries.push(FileEntry { name, version, file: fetched.optional()?.ok_or_else(lost)? });
            }
            let is_new = cached.is_none();
            let files = cached.unwrap_or_else(|| Arc::new(Files::new(entries)));
            if let Some(key) = cache_key.filter(|_| is_new) {
                if files.entries.len() as u64 != batch.file_count {
                    return Err(lost());
                }
                self.cache.insert(key, files.clone());
            }
            let asked = if let Selection::Named(names) = &query.files { names.as_slice() } else { &[] };
            let absent = asked.iter().filter(|name| files.get(name).is_none());
            let missing = absent.map(|name| Missing::file(&address.batch, name)).collect();
            let (is_current, has_other_versions) = (version == head.version, head.version > 1);
            readings.push(Ok(Reading {
                batch,
                files,
                missing,
                more_after,
                is_current,
                has_other_versions,
                _turn: turn.clone(),
            }));
        }
        Ok(Some(Resolved { readings, audit_reads }))
    }

    async fn look_up_heads<'a>(
        &self,
        collection: &CollectionName,
        queries: &'a [Query],
    ) -> Result<(Vec<Result<Lookup<'a>>>, bool)> {
        let named = |query: &'a Query| if let Selection::Named(names) = &query.files { names.as_slice() } else { &[] };
        let addresses: Vec<_> =
            queries.iter().map(|query| Address::new(collection.clone(), query.batch.clone())).collect();
        let mut keys = vec![keys::collection(collection)];
        for (query, address) in queries.iter().zip(&addresses) {
            keys.push(address.head());
            keys.extend(named(query).iter().map(|name| address.name(name)));
        }
        let (mut fetched, now, mut lookups) = (self.fetch(keys).await?, self.now(), Vec::new());
        let CollectionRow { policy, .. } = fetched.optional()?.ok_or_else(|| no_collection(collection))?;
        for (query, address) in queries.iter().zip(addresses) {
            let (head, mut name_rows) = (fetched.optional::<Head>()?.unwrap_or_default(), Vec::new());
            for name in named(query) {
                name_rows.extend(fetched.optional()?.map(|row| (name.clone(), row)));
            }
            lookups.push(match self.pick_version(&address, &head, query.at, now).await {
                Ok(version) => {
                    let (wanted, more_after, cached) = Default::default();
                    let lookup = Lookup { query, address, head, version, name_rows, wanted, more_after, cached };
                    Ok(Lookup { cached: lookup.cache_key().and_then(|key| self.cache.get(&key)), ..lookup })
                }
                Err(refusal @ Error::Refused(..)) => Err(refusal),
                Err(fault) => return Err(fault),
            });
        }
        Ok((lookups, policy.audit_reads))
    }
}

fn check_file_count(files: u64) -> Result<()> {
    if files > limits::FILES as u64 {
        return Err(Refusal::TooLarge.because(format!("a multiget may cover at most {} files", limits::FILES)));
    }
    Ok(())
}
