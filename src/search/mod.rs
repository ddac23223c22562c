//! Scans of batches and files. A page examines a bounded number of rows, so a wide scan cannot starve downloads.

mod aggregate;
mod annotations;
mod files;
mod filter;
mod listing;
mod measure;
mod names;
mod plan;
mod walk;

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

pub use self::{
    aggregate::{Aggregation, Group, GroupBy, Of},
    files::FoundFile,
    filter::{BatchFilter, FileFilter, Order},
    measure::Measure,
    names::AttributeInUse,
};
use self::{
    listing::Position,
    plan::{Planner, Subject},
    walk::Walk,
};
use crate::{
    batches::{Annotations, Query, Reader, Reading, Wanted},
    collections::no_collection,
    db::{Db, PageBudget, Paging, cursor},
    error::{Refusal, Result},
    log::Log,
    memory::{Memory, Reserved},
    model::{Actor, Batch, Clock, CollectionName, Event, Hold, Incomparable, ReadKind},
    schema::{COLLECTIONS, CollectionRow},
};

/// Batches are read together up to this many bytes of attributes.
const ATTRIBUTE_BYTES_AT_ONCE: u64 = 512 << 10;
/// Reading this much of a batch's attributes counts as examining a row.
const BYTES_PER_ROW: usize = 1024;

pub struct Search {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub reader: Arc<Reader>,
    pub annotations: Annotations,
    pub log: Log,
}

/// A page can be short, or empty, and still have a cursor. The list ends where `next_cursor` is null.
#[derive(Serialize, ToSchema)]
#[schema(as = SearchPage)]
pub struct Found<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
    #[serde(skip_serializing_if = "Incomparable::is_empty")]
    #[schema(required = false)]
    pub incomparable: Incomparable,
}

impl<T> Default for Found<T> {
    fn default() -> Self {
        Self { items: Vec::new(), next_cursor: None, incomparable: Incomparable::default() }
    }
}

impl<T> Found<T> {
    pub fn map<'a, U>(&'a self, convert: impl FnMut(&'a T) -> U) -> Found<U> {
        let items = self.items.iter().map(convert).collect();
        Found { items, next_cursor: self.next_cursor.clone(), incomparable: self.incomparable.clone() }
    }
}

impl Search {
    pub async fn batches(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filter: &BatchFilter,
        paging: &Paging,
    ) -> Result<Found<Batch>> {
        self.begin(actor, collection, "batches").await?;
        let list = filter.list_name("batches");
        let mut last = paging.position::<Position>(&list)?;
        let mut walk = self.walk(collection, filter, Subject::Batches, last.as_ref(), paging.limit + 1).await?;
        let mut budget = PageBudget::new(paging);
        let mut found = Found::default();
        while let Some(batches) = walk.next_batches().await? {
            for (position, batch) in batches {
                if budget.is_spent() {
                    return Ok(Found { next_cursor: last.map(|position| cursor(&list, &position)), ..found });
                }
                let bytes = batch.as_ref().map_or(0, |batch| batch.attributes.bytes());
                budget.examine(1 + bytes / BYTES_PER_ROW);
                let is_in_place = |batch: &Batch| filter.sort_key(&batch.attributes) == position.key;
                if let Some(batch) =
                    batch.filter(|batch| is_in_place(batch) && filter.finds(batch, &mut found.incomparable))
                {
                    budget.add(bytes + batch.holds.iter().map(Hold::bytes).sum::<usize>());
                    found.items.push(batch);
                }
                last = Some(position);
            }
        }
        Ok(found)
    }

    /// `chunk_rows` is how many steps the caller expects to need.
    async fn walk<'a>(
        &'a self,
        collection: &'a CollectionName,
        filter: &'a BatchFilter,
        subject: Subject,
        after: Option<&Position>,
        chunk_rows: usize,
    ) -> Result<Walk<'a>> {
        let sorted_by = if let Order::Attribute { name, .. } = &filter.order { Some(name) } else { None };
        let names = filter.conditions.iter().map(|condition| &condition.name).chain(sorted_by).collect();
        self.check_names(collection, names, subject).await?;
        let listings = Box::pin(Planner { search: self, collection, filter, subject }.listings(after)).await?;
        Ok(Walk::new(self, collection, filter, listings, chunk_rows))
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
    async fn begin(&self, actor: &Actor, collection: &CollectionName, what: &str) -> Result<CollectionRow> {
        let row = self.db.get(COLLECTIONS.rows().at(collection)).await?.ok_or_else(|| no_collection(collection))?;
        if row.policy.audit_reads {
            let event = Event::read(ReadKind::Search, actor, self.clock.now()).saying(format!("search of {what}"));
            self.log.append(collection, [event]).await?;
        }
        Ok(row)
    }
}

fn check_plain_order(filter: &BatchFilter) -> Result<()> {
    match filter.order {
        Order::Attribute { .. } => {
            Err(Refusal::Invalid.because("only a list of batches can be in an attribute's order"))
        }
        _ => Ok(()),
    }
}

fn files_subject(files: &FileFilter, collection: &CollectionRow) -> Subject {
    Subject::Files { indexed_content: files.blake3.filter(|_| collection.has_content_index()) }
}
