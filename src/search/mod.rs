//! Scans of batches and files. A page examines a bounded number of rows, so a wide scan cannot starve downloads.

mod aggregate;
mod files;
mod filter;
mod walk;

use std::sync::Arc;

use self::walk::{Position, Step};
pub use self::{
    aggregate::{Group, GroupBy},
    files::FoundFile,
    filter::{BatchFilter, FileFilter, Order},
};
use crate::{
    batches::{At, Query, Reader, Reading, Selection, Wanted},
    collections::Collections,
    db::{Db, Page, PageBudget, Paging, cursor},
    error::Result,
    log::Log,
    memory::{Memory, Reserved},
    model::{Actor, Batch, Clock, CollectionName, Event, Hold, ReadKind},
};

/// Batches are read together up to this many bytes of attributes.
const ATTRIBUTE_BYTES_AT_ONCE: u64 = 512 << 10;
/// Reading this much of a batch's attributes counts as examining a row.
const BYTES_PER_ROW: usize = 1024;

pub struct Search {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub collections: Arc<Collections>,
    pub reader: Arc<Reader>,
    pub log: Log,
}

impl Search {
    pub async fn batches(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filter: &BatchFilter,
        paging: &Paging,
    ) -> Result<Page<Batch>> {
        self.begin(actor, collection, "batches").await?;
        let list = filter.list_name("batches");
        let mut last = paging.position::<Position>(&list)?;
        let mut walk = self.walk(collection, filter, filter.facet(), last.clone(), paging.limit + 1).await?;
        let mut budget = PageBudget::new(paging);
        let mut items = Vec::new();
        loop {
            let steps = walk.next_group(|life| life.attributes.bytes, ATTRIBUTE_BYTES_AT_ONCE).await?;
            if steps.is_empty() {
                return Ok(Page::last(items));
            }
            for (position, batch) in self.describe(collection, steps).await? {
                if budget.is_spent() {
                    return Ok(Page { items, next_cursor: last.map(|position| cursor(&list, &position)) });
                }
                let bytes = batch.as_ref().map_or(0, |batch| batch.attributes.bytes());
                budget.examine(1 + bytes / BYTES_PER_ROW);
                if let Some(batch) = batch.filter(|batch| filter.accepts(&batch.attributes, None)) {
                    budget.add(bytes + batch.holds.iter().map(Hold::bytes).sum::<usize>());
                    items.push(batch);
                }
                last = Some(position);
            }
        }
    }

    /// Only the batches whose attributes are too large to be in their heads are read.
    async fn describe(&self, collection: &CollectionName, steps: Vec<Step>) -> Result<Vec<(Position, Option<Batch>)>> {
        let large =
            steps.iter().filter_map(|step| step.found.as_ref()).filter(|(_, life)| life.copied_attributes.is_none());
        let queries = large.map(|(address, _)| Query {
            batch: address.batch.clone(),
            at: At::Current,
            files: Selection::Named(Vec::new()),
        });
        let mut readings = self.read_all(collection, &queries.collect::<Vec<_>>()).await?.value.into_iter();
        let describe = |Step { position, found }| {
            let batch = found.and_then(|(address, life)| match life.copied_attributes.clone() {
                Some(attributes) => Some(life.batch(&address, attributes)),
                None => Some(readings.next()??.batch),
            });
            (position, batch)
        };
        Ok(steps.into_iter().map(describe).collect())
    }

    /// A batch that has gone since it was listed comes out as `None`.
    async fn read_all(&self, collection: &CollectionName, queries: &[Query]) -> Result<Reserved<Vec<Option<Reading>>>> {
        let mut readings = self.memory.for_work().holding(Vec::new());
        while readings.len() < queries.len() {
            // Waiting for memory while holding some could wait for ever.
            readings.reservation.shrink_to(0);
            let Reserved { value, reservation } =
                self.reader.resolve(collection, &queries[readings.len()..], Wanted::Metadata).await?;
            readings.extend(value.readings.into_iter().map(Result::ok));
            readings.reservation = reservation;
        }
        Ok(readings)
    }

    /// The event says what was searched, but not for what: a condition holds an attribute's value.
    async fn begin(&self, actor: &Actor, collection: &CollectionName, what: &str) -> Result<()> {
        if self.collections.policy(collection).await?.audit_reads {
            let event = Event::read(ReadKind::Search, actor, self.clock.now()).saying(format!("search of {what}"));
            self.log.append(collection, [event]).await?;
        }
        Ok(())
    }
}
