//! Steps through listings in a filter's order, with each batch's life.

use std::collections::VecDeque;

use itertools::Itertools;

use super::{
    ATTRIBUTE_BYTES_AT_ONCE, BatchFilter, Search,
    listing::{Listed, Listing, Position},
};
use crate::{
    batches::{At, Query, Selection},
    error::Result,
    model::{Address, Batch, CollectionName},
    schema::{HEADS, HeadRow, Life},
};

const LARGEST_CHUNK_ROWS: usize = 1000;
const FIRST_JUDGED: usize = 16;

pub struct Step {
    pub position: Position,
    /// It is `None` where the filter's prefix, times or hold leave the batch out, or it has gone.
    pub found: Option<Life>,
}

pub struct Walk<'a> {
    search: &'a Search,
    collection: &'a CollectionName,
    filter: &'a BatchFilter,
    /// They are read one after another.
    listings: VecDeque<Listing>,
    steps: VecDeque<Step>,
    chunk_rows: usize,
    /// The files of the next step of a search of annotations, whose sizes it learns as it goes.
    pub judged_at_once: usize,
}

impl<'a> Walk<'a> {
    /// `chunk_rows` is how many steps the caller expects to need.
    pub fn new(
        search: &'a Search,
        collection: &'a CollectionName,
        filter: &'a BatchFilter,
        listings: VecDeque<Listing>,
        chunk_rows: usize,
    ) -> Self {
        Self { search, collection, filter, listings, steps: VecDeque::new(), chunk_rows, judged_at_once: FIRST_JUDGED }
    }

    pub async fn next(&mut self) -> Result<Option<Step>> {
        if self.steps.is_empty() {
            self.load_chunk().await?;
        }
        Ok(self.steps.pop_front())
    }

    /// Returns the next step, and those after it that are loaded already and keep their sum within `max_weight`.
    pub async fn next_group(&mut self, weight: fn(&Life) -> u64, max_weight: u64) -> Result<Vec<Step>> {
        let weight = |step: &Step| step.found.as_ref().map_or(0, weight);
        let mut group = Vec::from_iter(self.next().await?);
        let mut sum: u64 = group.iter().map(weight).sum();
        while let Some(step) = self.steps.pop_front_if(|step| sum + weight(step) <= max_weight) {
            sum += weight(&step);
            group.push(step);
        }
        Ok(group)
    }

    /// Returns the next few steps with their batches. Only those with attributes too large for their heads are read.
    pub async fn next_batches(&mut self) -> Result<Option<Vec<(Position, Option<Batch>)>>> {
        let steps = self.next_group(|life| life.attributes.bytes, ATTRIBUTE_BYTES_AT_ONCE).await?;
        let large =
            steps.iter().filter(|step| step.found.as_ref().is_some_and(|life| life.copied_attributes.is_none()));
        let query = |step: &Step| Query {
            batch: step.position.batch.clone(),
            at: At::Current,
            files: Selection::Named(Vec::new()),
        };
        let queries = large.map(query).collect_vec();
        let mut readings = self.search.read_all(self.collection, &queries).await?.value.into_iter();
        let describe = |Step { position, found }| {
            let batch = found.and_then(|mut life| match life.copied_attributes.take() {
                Some(attributes) => Some(life.batch_of(self.collection, &position.batch, attributes)),
                None => Some(readings.next()??.batch),
            });
            (position, batch)
        };
        Ok(Some(steps.into_iter().map(describe).collect_vec()).filter(|batches| !batches.is_empty()))
    }

    async fn load_chunk(&mut self) -> Result<()> {
        let mut chunk = Vec::new();
        while chunk.is_empty()
            && let Some(listing) = self.listings.front_mut()
        {
            chunk = listing.take(self.chunk_rows).await?;
            self.listings.pop_front_if(|_| chunk.len() < self.chunk_rows);
        }
        self.chunk_rows = (self.chunk_rows * 4).min(LARGEST_CHUNK_ROWS);
        let is_covered = |position: &Position| self.filter.covers(&position.batch, position.created_at);
        let unlisted = |(position, life): &Listed| {
            let address = || Address::new(self.collection.clone(), position.batch.clone());
            (life.is_none() && is_covered(position)).then(|| HEADS.of(&address()).only())
        };
        let heads = self.search.db.get(chunk.iter().map(unlisted).collect_vec()).await?;
        let now = self.search.clock.now();
        for ((position, life), head) in chunk.into_iter().zip(heads) {
            let head = head.flatten().unwrap_or(HeadRow { life, ..HeadRow::default() });
            let is_wanted = head.visible(now).is_some_and(|life| {
                life.created_at == position.created_at
                    && self.filter.accepts_holds(life.holds.iter().map(|hold| &hold.name))
            });
            let found = head.life.filter(|_| is_wanted && is_covered(&position));
            self.steps.push_back(Step { position, found });
        }
        Ok(())
    }
}
