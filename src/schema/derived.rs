//! The rows that follow from a head, an ended life or a pack's row, and so are written with it.

use super::{
    BATCHES_BY_CONTENT, BATCHES_BY_EXPIRY, BATCHES_BY_GENERATIONS, BATCHES_BY_ID, BATCHES_BY_SURPLUS, BATCHES_BY_TEXT,
    BATCHES_BY_TIME, BATCHES_BY_VALUE, CONTENTS, DAMAGED_BATCHES, ENDED_LIVES, EndedLifeRow, FILE_ATTRIBUTE_NAMES,
    Facet, HOLDS, HeadRow, LIVE_COLUMN, Life, LifeNumber, ListingRow, PACKS, PackRow, TO_DESCRIBE, TO_ERASE, TO_MERGE,
    TO_REPACK, TOTALS, TRASH_BY_BATCH, TRASH_BY_ID, TRASH_BY_TIME, TRASH_BY_WAIT, TRASH_BYTES_COLUMN,
    TRASH_COUNT_COLUMN, TRASHED_COLUMN, Trashed,
};
use crate::{
    db::RowSet,
    model::{Address, Attributes, ColumnName, Digest, File, PackId, SortKey, is_built_in},
};

/// A download reads this many small packs side by side, so they are left as they are.
const FEW_PACKS: u64 = 4;

/// Which of the listings to include.
#[derive(Clone, Copy)]
pub enum Listings<'a> {
    /// Those by these attributes, and by the text of the id, too.
    All(&'a Attributes),
    /// Those by attribute are left out, since they are known to be right.
    WithoutAttributes,
}

pub fn derived_rows(address: &Address, head: &HeadRow, listings: Listings) -> RowSet {
    let mut rows = RowSet::default();
    let Some(life) = &head.life else { return rows };
    let Address { collection, batch, .. } = address;
    let retention = life.retention();

    if let Listings::All(attributes) = listings {
        add_values(&mut rows, address, life, attributes);
    }
    for facet in facets(life) {
        let listing = ListingRow { created_at: life.created_at, life: (facet == Facet::All).then(|| life.clone()) };
        rows.insert(BATCHES_BY_ID.of(collection).at(&(facet, batch.clone())), &listing);
        rows.insert(BATCHES_BY_TIME.of(collection).at(&(facet, (life.created_at, batch.clone()))), &());
    }

    if let Some(due) = retention.due_at() {
        rows.insert(BATCHES_BY_EXPIRY.of(collection).at(&(life.delayed(due), batch.clone())), &head.totals().into());
    }
    let kept_generation = life.surplus.map_or(life.oldest_generation, |surplus| surplus.kept_generation);
    if life.generation > kept_generation && !retention.hold {
        let generations = life.generation - kept_generation + 1;
        rows.insert(BATCHES_BY_GENERATIONS.of(collection).at(&(generations, batch.clone())), &());
    }
    if let Some(surplus) = life.surplus {
        let place = (surplus.keep_versions, (life.delayed(surplus.since), batch.clone()));
        if !retention.hold {
            rows.insert(BATCHES_BY_SURPLUS.of(collection).at(&place), &());
        }
        add_to_totals(&mut rows, address, TRASH_BYTES_COLUMN, life.stored_bytes() - life.quota_bytes());
    }
    if life.described_to.is_some() {
        rows.insert(TO_DESCRIBE.rows().at(address), &());
    }
    if life.small_packs > FEW_PACKS {
        rows.insert(TO_MERGE.rows().at(address), &());
    }
    add_kept_life(&mut rows, address, life, LIVE_COLUMN);
    rows
}

fn add_values(rows: &mut RowSet, Address { collection, batch, .. }: &Address, life: &Life, attributes: &Attributes) {
    let listing = ListingRow { created_at: life.created_at, life: None };
    let by_text = BATCHES_BY_TEXT.of(collection);
    rows.insert(by_text.at(&(SortKey::of_text(batch.as_str()), batch.clone())), &listing);
    for (name, text) in attributes.texts() {
        let key = SortKey::of(&text);
        let facet = Facet::attribute(name, &key);
        rows.insert(BATCHES_BY_TIME.of(collection).at(&(facet, (life.created_at, batch.clone()))), &());
        rows.insert(BATCHES_BY_VALUE.of(collection).at(&(ColumnName::stored(name), (key, batch.clone()))), &listing);
        rows.insert(by_text.at(&(SortKey::of_text(&text), batch.clone())), &listing);
    }
}

/// Returns the rows that list an id under these contents.
pub fn content_rows(address: &Address, contents: impl IntoIterator<Item = Digest>) -> RowSet {
    let mut rows = RowSet::default();
    for digest in contents {
        rows.insert(CONTENTS.of(address).at(&digest), &());
        rows.insert(BATCHES_BY_CONTENT.of(&address.collection).at(&(digest, address.batch.clone())), &());
    }
    rows
}

/// Returns the rows that let a search of files name a built-in field, since these files have such an attribute.
pub fn file_attribute_rows<'a>(address: &Address, files: impl IntoIterator<Item = &'a File>) -> RowSet {
    let mut rows = RowSet::default();
    for (name, _) in files.into_iter().flat_map(|file| file.attributes.entries()).filter(|(name, _)| is_built_in(name))
    {
        rows.insert(
            FILE_ATTRIBUTE_NAMES.of(&address.collection).at(&(ColumnName::stored(name), address.stripe())),
            &(),
        );
    }
    rows
}

/// Returns the row of an ended life, and those that follow from it.
pub fn ended_rows(address: &Address, number: LifeNumber, row: &EndedLifeRow) -> RowSet {
    let mut rows = RowSet::default();
    rows.insert(ENDED_LIVES.of(address).at(&number), row);
    match row {
        EndedLifeRow::Erased { since, .. } => {
            rows.insert(TO_ERASE.rows().at(&(*since, (address.clone(), number))), &())
        }
        EndedLifeRow::Trashed(trashed) => add_trashed(&mut rows, address, trashed),
    }
    rows
}

fn add_trashed(rows: &mut RowSet, address: &Address, trashed: &Trashed) {
    let Address { collection, batch, .. } = address;
    let Trashed { id, deleted_at, life, .. } = trashed;
    let entry = || (batch.clone(), life.number);
    for facet in facets(life) {
        rows.insert(TRASH_BY_BATCH.of(collection).at(&(facet, (batch.clone(), (*deleted_at, life.number)))), &());
    }
    rows.insert(TRASH_BY_TIME.of(collection).at(&(*deleted_at, entry())), &());
    rows.insert(TRASH_BY_ID.of(collection).at(&(*id, entry())), &());
    if let Some(since) = trashed.waiting_since() {
        rows.insert(TRASH_BY_WAIT.of(collection).at(&(since, entry())), &());
    }
    add_to_totals(rows, address, TRASH_COUNT_COLUMN, 1);
    add_to_totals(rows, address, TRASH_BYTES_COLUMN, life.stored_bytes());
    add_kept_life(rows, address, life, TRASHED_COLUMN);
}

/// Adds what a life has both in the trash and out of it.
fn add_kept_life(rows: &mut RowSet, address: &Address, life: &Life, hold_column: u8) {
    for hold in &life.holds {
        rows.add(HOLDS.of(&address.collection).under(&hold.name).at(&(address.stripe(), hold_column)), 1);
    }
    if life.damaged_packs > 0 {
        rows.insert(DAMAGED_BATCHES.rows().at(&(address.clone(), life.number)), &());
    }
    if let Some(backlog) = life.to_erase {
        rows.insert(TO_ERASE.rows().at(&(backlog.since, (address.clone(), life.number))), &());
    }
}

fn facets(life: &Life) -> Vec<Facet> {
    let held_by = life.holds.iter().map(|hold| Facet::held_by(&hold.name));
    [Facet::All].into_iter().chain(life.retention().hold.then_some(Facet::Held)).chain(held_by).collect()
}

fn add_to_totals(rows: &mut RowSet, address: &Address, column: u8, amount: u64) {
    rows.add(TOTALS.of(&address.collection).at(&(address.stripe(), column)), amount.cast_signed());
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
