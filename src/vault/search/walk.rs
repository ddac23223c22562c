//! Steps through a listing in a filter's order, with each batch's head.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{BatchFilter, Facet, Order};
use crate::{
    index::{Direction, KeyRange, Row},
    model::{BatchId, CollectionName, Time},
    vault::{
        Address, Batch, Result, Vault,
        head::Head,
        keys::{Kind, Path},
        rows::{Scan, decode},
    },
};

/// A filter that leaves at most this many batches in the other order's listing is answered from there, and sorted.
const NARROW_ROWS: usize = 5000;
const LARGEST_CHUNK_ROWS: usize = 1000;
const LISTED_ATTRIBUTE_BYTES: usize = 1024;

/// The value of a row in a listing by id.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    created_at: Time,
    /// Heads are spread by their hash. A copy here makes a page of all batches one run of rows, at any size of store.
    head: Option<Head>,
}

impl Listed {
    pub fn new(facet: Facet, head: &Head) -> Self {
        let is_copied = matches!(facet, Facet::All) && head.attributes.bytes() <= LISTED_ATTRIBUTE_BYTES;
        Self { created_at: head.created_at, head: is_copied.then(|| head.clone()) }
    }
}

/// A batch's place in either order.
pub type Position = (Time, BatchId);

pub struct Step {
    pub position: Position,
    /// `None` where the filter's prefix, times or hold leave it out, or it is gone.
    pub batch: Option<Batch>,
}

pub struct Walk<'a> {
    vault: &'a Vault,
    collection: &'a CollectionName,
    filter: &'a BatchFilter,
    listing: Listing,
    /// `None` where all positions are known already.
    scan: Option<Scan<'a>>,
    /// Each with its head, where the listing has that.
    positions: VecDeque<(Position, Option<Head>)>,
    steps: VecDeque<Step>,
    chunk_rows: usize,
    pub examined: usize,
}

struct Listing {
    order: Order,
    path: Path,
}

impl Listing {
    fn new(order: Order, facet: Facet, collection: &CollectionName) -> Self {
        Self { order, path: facet.path(if order == Order::Id { Kind::ById } else { Kind::ByTime }, collection) }
    }

    fn range(&self, filter: &BatchFilter) -> KeyRange {
        match self.order {
            Order::Id => self.path.clone().bytes(filter.prefix.as_bytes()).range(),
            Order::Newest => self.path.between(filter.since, filter.until),
        }
    }

    fn position(&self, (key, value): &Row) -> Result<(Position, Option<Head>)> {
        let mut fields = self.path.rest(key);
        let Listed { created_at, head } =
            if self.order == Order::Id { decode(value)? } else { Listed { created_at: fields.time()?, head: None } };
        Ok(((created_at, fields.batch()?), head))
    }
}

impl Vault {
    /// `chunk_rows` is how many steps the caller expects to need.
    pub(super) async fn walk<'a>(
        &'a self,
        collection: &'a CollectionName,
        filter: &'a BatchFilter,
        facet: Facet,
        after: Option<Position>,
        chunk_rows: usize,
    ) -> Result<Walk<'a>> {
        let listing = Listing::new(filter.order, facet, collection);
        let (range, path) = (listing.range(filter), listing.path.clone());
        let (other_order, other_is_filtered) = match filter.order {
            Order::Id => (Order::Newest, filter.since.or(filter.until).is_some()),
            Order::Newest => (Order::Id, !filter.prefix.is_empty()),
        };
        let (positions, steps) = Default::default();
        let mut walk =
            Walk { vault: self, collection, filter, listing, scan: None, positions, steps, chunk_rows, examined: 0 };
        if other_is_filtered {
            let other = Listing::new(other_order, facet, collection);
            let rows = self.index.scan(other.range(filter), Direction::Forward, NARROW_ROWS + 1).await?;
            if rows.len() <= NARROW_ROWS {
                let compare = |left: &Position, right: &Position| match filter.order {
                    Order::Id => left.1.cmp(&right.1),
                    Order::Newest => right.cmp(left),
                };
                let mut positions = rows.iter().map(|row| other.position(row)).collect::<Result<Vec<_>>>()?;
                positions.retain(|(position, _)| after.as_ref().is_none_or(|after| compare(position, after).is_gt()));
                positions.sort_by(|left, right| compare(&left.0, &right.0));
                return Ok(Walk { positions: positions.into(), ..walk });
            }
        }
        walk.scan = Some(match (filter.order, after) {
            (Order::Id, None) => self.scan(range),
            (Order::Id, Some((_, id))) => self.scan(range.past(&path.text(id.as_str()).0, Direction::Forward)),
            (Order::Newest, None) => self.scan(range).backward(),
            (Order::Newest, Some((time, id))) => {
                self.scan(range.before(path.time(time).text(id.as_str()).0)).backward()
            }
        });
        Ok(walk)
    }
}

impl Walk<'_> {
    pub async fn next(&mut self) -> Result<Option<Step>> {
        if self.steps.is_empty() {
            self.load_chunk().await?;
        }
        self.examined += 1;
        Ok(self.steps.pop_front())
    }

    /// The next step, if it is loaded already and `wanted`.
    pub fn next_if(&mut self, wanted: impl FnOnce(&Step) -> bool) -> Option<Step> {
        self.steps.pop_front_if(|step| wanted(step)).inspect(|_| self.examined += 1)
    }

    async fn load_chunk(&mut self) -> Result<()> {
        if let Some(scan) = self.scan.take() {
            let rows = self.scan.insert(scan.in_pages_of(self.chunk_rows)).next().await?;
            self.positions = rows.iter().flatten().map(|row| self.listing.position(row)).collect::<Result<_>>()?;
        }
        let chunk: Vec<_> = self.positions.drain(..self.chunk_rows.min(self.positions.len())).collect();
        self.chunk_rows = (self.chunk_rows * 4).min(LARGEST_CHUNK_ROWS);
        let address = |((time, id), _): &(Position, _)| {
            self.filter.covers(id, *time).then(|| Address::new(self.collection.clone(), id.clone()))
        };
        let addresses: Vec<Option<Address>> = chunk.iter().map(address).collect();
        let unlisted = addresses.iter().zip(&chunk).filter(|(_, (_, head))| head.is_none());
        let keys: Vec<_> = unlisted.filter_map(|(address, _)| Some(address.as_ref()?.head())).collect();
        let (mut heads, now) = (self.vault.fetch(keys).await?, self.vault.now());
        for ((position, listed), address) in chunk.into_iter().zip(addresses) {
            let mut batch = None;
            if let Some(address) = address
                && let Some(head) = if listed.is_some() { listed } else { heads.optional()? }
                && head.is_visible(now)
                && head.created_at == position.0
                && self.filter.hold.is_none_or(|hold| hold == head.retention.hold)
            {
                batch = Some(Batch::current(&address, &head));
            }
            self.steps.push_back(Step { position, batch });
        }
        Ok(())
    }
}
