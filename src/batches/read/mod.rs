//! Reading versions: the heads, then the names, then one multi-get of file rows.
//!
//! The index gives no snapshot across calls. A commit leaves a history row for all that it replaces, so a reader can
//! always work out the version that it began with. Erasure takes rows away, but moves the head first; the last
//! multi-get reads the head again, and the reader starts over if that has happened.

mod files;
mod names;
mod query;
mod target;

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use self::{
    files::Cache,
    names::Listing,
    target::{Target, check_size},
};
pub use self::{
    files::Files,
    names::replaced_since,
    query::{At, Query, Selection, Wanted},
    target::Purges,
};
use super::{Heads, attribute_slot, heads::lost_row};
use crate::{
    db::{Db, Lookup, Plan, Seen, Slot, cursor},
    error::{Error, Missing, Result},
    log::Log,
    memory::{Memory, Reservation, Reserved},
    model::{Actor, Batch, Clock, CollectionName, Event, FileEntry, FileName, ReadKind, Version},
    schema::{AttributesRow, CollectionRow, FILES, FileRow, HEADS, HeadRow, LifeNumber},
};

const CONCURRENT_SCANS: usize = 8;

pub struct Reader {
    db: Db,
    clock: Clock,
    memory: Memory,
    heads: Arc<Heads>,
    log: Log,
    cache: Cache,
}

#[derive(Clone)]
pub struct Reading {
    /// Its attributes are left out where only content was wanted.
    pub batch: Batch,
    pub files: Arc<Files>,
    /// The names that were asked for and are not in this version.
    pub missing: Vec<Missing>,
    /// Where the next page starts.
    pub more_after: Option<FileName>,
    pub life: LifeNumber,
    /// The head's count.
    pub erasures: u64,
    /// The version that the life was at when its annotations or its files' facts last changed, if they have.
    pub enriched_in: Option<Version>,
    pub is_current: bool,
    /// The id has stood for other content at some time.
    pub has_other_versions: bool,
    /// A later purge may have taken files out of this version.
    pub may_have_shrunk: bool,
}

impl Reading {
    pub fn next_cursor(&self) -> Option<String> {
        self.more_after.as_ref().map(|name| cursor(self.batch.batch.as_str(), &(self.batch.version, name)))
    }
}

pub struct Resolved {
    /// A query that cannot be answered leaves the others standing. Where metadata is wanted and there is much of it,
    /// only the first queries are answered, and the caller asks for the rest afterwards.
    pub readings: Vec<Result<Reading>>,
    collection: Seen<CollectionRow>,
}

/// A query whose names are known.
struct Listed {
    target: Target,
    files: Source,
}

enum Source {
    Cached(Arc<Files>),
    Rows(Listing),
}

type LastLookup = (Option<Slot<HeadRow>>, Option<Slot<AttributesRow>>, Vec<Slot<FileRow>>);
type LastRows = <LastLookup as Lookup>::Found;

impl Reader {
    pub fn new(db: Db, clock: Clock, memory: Memory, heads: Arc<Heads>, log: Log) -> Self {
        Self { db, clock, cache: files::cache(memory.version_cache_bytes()), memory, heads, log }
    }

    /// Reads one batch, and audits that. A named file that is not there is an error.
    pub async fn read(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        query: &Query,
        kind: ReadKind,
    ) -> Result<Reserved<Reading>> {
        let events = |resolved: &Resolved| {
            let is_whole = resolved.readings.iter().flatten().all(|reading| reading.missing.is_empty());
            if is_whole { self.events_of(actor, std::slice::from_ref(query), kind, resolved) } else { Vec::new() }
        };
        only(self.recorded(collection, std::slice::from_ref(query), kind.into(), events).await?)
    }

    /// Does the same as [`Self::read`], but records only what `event` says of the reading, whatever the policy.
    pub async fn look_up(
        &self,
        collection: &CollectionName,
        query: &Query,
        event: impl Fn(&Reading) -> Option<Event>,
    ) -> Result<Reserved<Reading>> {
        let events = |resolved: &Resolved| {
            resolved.readings.iter().flatten().filter(|reading| reading.missing.is_empty()).filter_map(&event).collect()
        };
        only(self.recorded(collection, std::slice::from_ref(query), Wanted::Content, events).await?)
    }

    /// Does the same as [`Self::resolve`], and audits the reads.
    pub async fn read_many(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        queries: &[Query],
        kind: ReadKind,
    ) -> Result<Reserved<Vec<Result<Reading>>>> {
        self.recorded(collection, queries, kind.into(), |resolved| self.events_of(actor, queries, kind, resolved)).await
    }

    fn events_of(&self, actor: &Actor, queries: &[Query], kind: ReadKind, resolved: &Resolved) -> Vec<Event> {
        let audits_reads = resolved.collection.value.as_ref().is_some_and(|row| row.policy.audit_reads);
        let audited = queries.iter().zip(&resolved.readings).filter(|_| audits_reads || actor.link().is_some());
        let events = audited.filter_map(|(query, reading)| {
            let Reading { batch, files, .. } = reading.as_ref().ok()?;
            let named = files.entries.iter().filter(|_| matches!(query.files, Selection::Named(_)));
            let event = Event::read(kind, actor, self.clock.now()).about(&batch.batch, Some(batch.version));
            Some(event.naming(named.map(|entry| &entry.name)))
        });
        events.collect()
    }

    async fn recorded(
        &self,
        collection: &CollectionName,
        queries: &[Query],
        wanted: Wanted,
        events: impl Fn(&Resolved) -> Vec<Event>,
    ) -> Result<Reserved<Vec<Result<Reading>>>> {
        let plan = || async {
            let Plan::Done(Reserved { value, reservation }) = self.try_resolve(collection, queries, wanted).await?
            else {
                return Ok(Plan::Again);
            };
            let events = events(&value);
            let readings = reservation.holding(value.readings);
            if events.is_empty() {
                return Ok(Plan::Done(readings));
            }
            Box::pin(self.log.append_found((collection, &value.collection), events, readings)).await
        };
        self.db.transact(plan).await
    }

    pub async fn resolve(
        &self,
        collection: &CollectionName,
        queries: &[Query],
        wanted: Wanted,
    ) -> Result<Reserved<Resolved>> {
        self.db.transact(|| self.try_resolve(collection, queries, wanted)).await
    }

    async fn try_resolve(
        &self,
        collection: &CollectionName,
        queries: &[Query],
        wanted: Wanted,
    ) -> Result<Plan<Reserved<Resolved>>> {
        let mut reservation = self.memory.reserve(Query::lookup_bytes(queries)?).await?;
        let Some((row, mut targets)) = self.find_targets(collection, queries).await? else { return Ok(Plan::Again) };
        check_size(&mut targets, wanted)?;
        grow_for(&mut reservation, &targets, wanted).await?;

        let listings = targets.into_iter().zip(queries).map(|(target, query)| self.list(target, query)).collect_vec();
        let listed: Vec<Result<Listed>> = stream::iter(listings).buffered(CONCURRENT_SCANS).try_collect().await?;
        let lookups = listed.iter().map(|listed| listed.as_ref().ok().map(|listed| listed.last_lookup(wanted)));
        let rows = self.db.get(lookups.collect_vec()).await?;

        let mut readings = Vec::with_capacity(listed.len());
        for ((listed, rows), query) in listed.into_iter().zip(rows).zip(queries) {
            readings.push(match listed {
                Ok(listed) => match self.finish(listed, rows.unwrap_or_default(), query, wanted)? {
                    Some(reading) => Ok(reading),
                    None => return Ok(Plan::Again),
                },
                Err(refusal) => Err(refusal),
            });
        }
        Ok(Plan::Done(reservation.holding(Resolved { readings, collection: row })))
    }

    /// The outer result is a fault, and the inner one the refusal of this query alone.
    async fn list(&self, target: Result<Target>, query: &Query) -> Result<Result<Listed>> {
        let mut target = match target {
            Ok(target) => target,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let files = match target.cache_key(query).and_then(|key| self.cache.get(&key)) {
            Some(files) => Source::Cached(files),
            None => Source::Rows(names::list(&self.db, &mut target, &query.files).await?),
        };
        Ok(Ok(Listed { target, files }))
    }

    /// Returns `None` if an erasure has overtaken the read.
    fn finish(
        &self,
        listed: Listed,
        (head, attributes, rows): LastRows,
        query: &Query,
        wanted: Wanted,
    ) -> Result<Option<Reading>> {
        let Listed { target, files } = listed;
        let Target { address, life, version, .. } = &target;
        if head.is_some_and(|head| !head.unwrap_or_default().still_has(life, *version)) {
            return Ok(None);
        }
        let attributes = match wanted {
            Wanted::Metadata => life.attributes_from(target.attributes, attributes).ok_or_else(|| lost_row(address))?,
            Wanted::Content => Default::default(),
        };
        let (files, more_after) = match files {
            Source::Cached(files) => (files, None),
            Source::Rows(Listing { names, more_after }) => {
                let entry = |((name, version), row): (_, Option<FileRow>)| {
                    Some(FileEntry { name, version, file: life.file(version, row?) })
                };
                let entries: Option<Vec<_>> = names.into_iter().zip(rows).map(entry).collect();
                let files = Arc::new(Files::new(entries.ok_or_else(|| lost_row(address))?));
                if let Some(key) = target.cache_key(query) {
                    if files.entries.len() as u64 != target.contents.file_count {
                        return Err(lost_row(address));
                    }
                    self.cache.insert(key, files.clone());
                }
                (files, more_after)
            }
        };
        let absent = query.files.names().iter().filter(|name| files.get(name).is_none());
        Ok(Some(Reading {
            missing: absent.map(|name| Missing::file(&address.batch, name)).collect(),
            batch: target.batch(attributes),
            files,
            more_after,
            life: life.number,
            erasures: target.erasures,
            enriched_in: life.enriched_in,
            is_current: *version == life.version,
            has_other_versions: target.last_version > 1,
            may_have_shrunk: life.last_purge > *version,
        }))
    }
}

fn only(Reserved { mut value, reservation }: Reserved<Vec<Result<Reading>>>) -> Result<Reserved<Reading>> {
    let reading = value.remove(0)?;
    if reading.missing.is_empty() { Ok(reservation.holding(reading)) } else { Err(Error::Missing(reading.missing)) }
}

async fn grow_for(reservation: &mut Reservation, targets: &[Result<Target>], wanted: Wanted) -> Result<()> {
    let rows: u64 = targets.iter().flatten().map(|target| target.footprint(wanted)).sum();
    reservation.grow_to(reservation.bytes().max(rows)).await
}

impl Listed {
    fn last_lookup(&self, wanted: Wanted) -> LastLookup {
        let Target { address, life, attributes, .. } = &self.target;
        let attributes = attribute_slot(address, life, *attributes).filter(|_| wanted == Wanted::Metadata);
        let table = FILES.of(address);
        let files = match &self.files {
            Source::Cached(_) => None,
            Source::Rows(listing) => {
                Some(listing.names.iter().map(|(name, version)| table.at(&(*version, name.clone()))))
            }
        };
        let head = (files.is_some() || attributes.is_some()).then(|| HEADS.of(address).only());
        (head, attributes, files.into_iter().flatten().collect())
    }
}
