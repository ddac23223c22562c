//! The rows that follow from a head or a pack's row, and so are written with it.

use super::{
    BATCHES_BY_EXPIRY, BATCHES_BY_GENERATIONS, BATCHES_BY_ID, BATCHES_BY_TIME, DAMAGED_BATCHES, Facet, HeadRow,
    ListingRow, PACKS, PackRow, TO_ERASE, TO_MERGE, TO_REPACK,
};
use crate::{
    db::RowSet,
    model::{Address, Attributes, PackId},
};

/// A download reads this many small packs side by side, so they are left as they are.
const FEW_PACKS: u64 = 4;

/// Which of the listings to include.
#[derive(Clone, Copy)]
pub enum Listings<'a> {
    /// Those by these attributes too.
    All(&'a Attributes),
    /// Those by attribute are left out, since they are known to be right.
    WithoutAttributes,
}

pub fn derived_rows(address: &Address, head: &HeadRow, listings: Listings) -> RowSet {
    let mut rows = RowSet::default();
    let Some(life) = &head.life else { return rows };
    let Address { collection, batch, .. } = address;
    let retention = life.retention();

    let mut facets = vec![Facet::All];
    facets.extend(retention.hold.then_some(Facet::Held));
    if let Listings::All(attributes) = listings {
        facets.extend(attributes.texts().map(|(name, value)| Facet::attribute(name, &value)));
    }
    for facet in facets {
        let listing = ListingRow { created_at: life.created_at, life: (facet == Facet::All).then(|| life.clone()) };
        rows.insert(BATCHES_BY_ID.of(collection).at(&(facet, batch.clone())), &listing);
        rows.insert(BATCHES_BY_TIME.of(collection).at(&(facet, (life.created_at, batch.clone()))), &());
    }

    if let Some(due) = retention.due_at() {
        rows.insert(BATCHES_BY_EXPIRY.of(collection).at(&(due, batch.clone())), &head.totals().into());
    }
    if life.generation > life.oldest_generation && !retention.hold {
        let generations = life.generation - life.oldest_generation + 1;
        rows.insert(BATCHES_BY_GENERATIONS.of(collection).at(&(generations, batch.clone())), &());
    }
    if life.damaged_packs > 0 {
        rows.insert(DAMAGED_BATCHES.rows().at(address), &());
    }
    if life.small_packs > FEW_PACKS {
        rows.insert(TO_MERGE.rows().at(address), &());
    }
    if let Some(backlog) = life.to_erase {
        rows.insert(TO_ERASE.rows().at(&(backlog.since, (address.clone(), life.number))), &());
    }
    rows
}

/// Returns a pack's row, if it has one, and its place in the queue for repacking.
pub fn pack_rows(address: &Address, pack: PackId, row: Option<&PackRow>) -> RowSet {
    let mut rows = RowSet::default();
    let Some(row) = row else { return rows };
    rows.insert(PACKS.of(address).at(&pack), row);
    if let Some(repack) = row.repack {
        rows.insert(TO_REPACK.rows().at(&(repack.since, (address.clone(), pack))), &repack.pace);
    }
    rows
}
