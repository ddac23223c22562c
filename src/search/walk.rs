//! Steps through a listing in a filter's order, with each batch's life.

use std::collections::VecDeque;

use itertools::Itertools;

use super::{BatchFilter, Order, Search};
use crate::{
    db::{Db, Scan},
    error::Result,
    index::Direction,
    model::{Address, BatchId, CollectionName, Time},
    schema::{BATCHES_BY_ID, BATCHES_BY_TIME, Facet, HEADS, HeadRow, Life, ListingRow},
};

/// A filter that leaves at most this many batches in the other order's listing is answered from there, and sorted.
const NARROW_ROWS: usize = 5000;
const LARGEST_CHUNK_ROWS: usize = 1000;

/// A batch's place in either order.
pub type Position = (Time, BatchId);
/// It has the batch's life where the listing has a copy of that.
type Listed = (Position, Option<Life>);

pub struct Step {
    pub position: Position,
    /// It is `None` where the filter's prefix, times or hold leave the batch out, or it has gone.
    pub found: Option<(Address, Life)>,
}

pub struct Walk<'a> {
    search: &'a Search,
    collection: &'a CollectionName,
    filter: &'a BatchFilter,
    listing: Listing,
    steps: VecDeque<Step>,
    chunk_rows: usize,
}

enum Listing {
    ById(Scan<BatchId, ListingRow>),
    ByTime(Scan<Position, ()>),
    Sorted(VecDeque<Listed>),
}

impl Listing {
    fn new(
        db: &Db,
        order: Order,
        (collection, facet): (&CollectionName, Facet),
        filter: &BatchFilter,
        after: Option<&Position>,
    ) -> Self {
        match order {
            Order::Id => {
                let range = BATCHES_BY_ID.of(collection).under(&facet).starting_with(&filter.prefix);
                Self::ById(db.scan(range.past(after.map(|(_, id)| id), Direction::Forward)))
            }
            Order::Newest => {
                let range = BATCHES_BY_TIME
                    .of(collection)
                    .under(&facet)
                    .all()
                    .between(filter.since.as_ref(), filter.until.as_ref());
                Self::ByTime(db.scan(range.past(after, Direction::Backward)).backward())
            }
        }
    }

    async fn take(&mut self, rows: usize) -> Result<Vec<Listed>> {
        Ok(match self {
            Self::ById(scan) => {
                scan.take(rows).await?.into_iter().map(|(id, row)| ((row.created_at, id), row.life)).collect()
            }
            Self::ByTime(scan) => scan.take(rows).await?.into_iter().map(|(position, ())| (position, None)).collect(),
            Self::Sorted(listed) => listed.drain(..rows.min(listed.len())).collect(),
        })
    }
}

impl Search {
    /// `chunk_rows` is how many steps the caller expects to need.
    pub(super) async fn walk<'a>(
        &'a self,
        collection: &'a CollectionName,
        filter: &'a BatchFilter,
        facet: Facet,
        after: Option<Position>,
        chunk_rows: usize,
    ) -> Result<Walk<'a>> {
        let mut listing = Listing::new(&self.db, filter.order, (collection, facet), filter, after.as_ref());
        let other_order = match filter.order {
            Order::Id => filter.since.or(filter.until).map(|_| Order::Newest),
            Order::Newest => (!filter.prefix.is_empty()).then_some(Order::Id),
        };
        if let Some(order) = other_order {
            let mut listed =
                Listing::new(&self.db, order, (collection, facet), filter, None).take(NARROW_ROWS + 1).await?;
            if listed.len() <= NARROW_ROWS {
                let compare = |left: &Position, right: &Position| match filter.order {
                    Order::Id => left.1.cmp(&right.1),
                    Order::Newest => right.cmp(left),
                };
                listed.retain(|(position, _)| after.as_ref().is_none_or(|after| compare(position, after).is_gt()));
                listed.sort_by(|left, right| compare(&left.0, &right.0));
                listing = Listing::Sorted(listed.into());
            }
        }
        Ok(Walk { search: self, collection, filter, listing, steps: VecDeque::new(), chunk_rows })
    }
}

impl Walk<'_> {
    pub async fn next(&mut self) -> Result<Option<Step>> {
        if self.steps.is_empty() {
            self.load_chunk().await?;
        }
        Ok(self.steps.pop_front())
    }

    /// Returns the next step, and those after it that are loaded already and keep their sum within `max_weight`.
    pub async fn next_group(&mut self, weight: fn(&Life) -> u64, max_weight: u64) -> Result<Vec<Step>> {
        let weight = |step: &Step| step.found.as_ref().map_or(0, |(_, life)| weight(life));
        let mut group = Vec::from_iter(self.next().await?);
        let mut sum: u64 = group.iter().map(weight).sum();
        while let Some(step) = self.steps.pop_front_if(|step| sum + weight(step) <= max_weight) {
            sum += weight(&step);
            group.push(step);
        }
        Ok(group)
    }

    async fn load_chunk(&mut self) -> Result<()> {
        let chunk = self.listing.take(self.chunk_rows).await?;
        self.chunk_rows = (self.chunk_rows * 4).min(LARGEST_CHUNK_ROWS);
        let address = |((time, id), _): &Listed| {
            self.filter.covers(id, *time).then(|| Address::new(self.collection.clone(), id.clone()))
        };
        let addresses = chunk.iter().map(address).collect_vec();
        let unlisted =
            addresses.iter().zip(&chunk).map(|(address, (_, life))| address.as_ref().filter(|_| life.is_none()));
        let heads = self.search.db.get(unlisted.map(|address| Some(HEADS.of(address?).only())).collect_vec()).await?;
        let now = self.search.clock.now();
        for (((position, life), address), head) in chunk.into_iter().zip(addresses).zip(heads) {
            let head = head.flatten().unwrap_or(HeadRow { life, ..HeadRow::default() });
            let is_wanted = |life: &&Life| {
                life.created_at == position.0 && self.filter.accepts_holds(life.holds.iter().map(|hold| &hold.name))
            };
            let found = address.zip(head.visible(now).filter(is_wanted).cloned());
            self.steps.push_back(Step { position, found });
        }
        Ok(())
    }
}
