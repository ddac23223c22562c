//! The rows of one instant that a snapshot keeps, and what they mean.

use std::collections::BTreeSet;

use crate::{
    backup::batch_rows::BatchRows,
    db::read_field,
    error::Result,
    index::Row,
    log::LogName,
    model::{Address, Batch, CollectionName, ColumnName, CounterRow, File, FileEntry, PackId, Time},
    schema::{
        COLLECTIONS, COUNTERS, DAMAGED_BATCHES, Gatherer, OUTBOX, RECEIPTS_BY_EXPIRY, RowKey, SEGMENTS, TO_ERASE,
        TO_REPACK, UPLOADS_BY_EXPIRY,
    },
};

pub enum Item {
    /// A batch that a reader would see, with its current files.
    Batch(Box<Batch>, Vec<FileEntry>),
    /// Its rows and packs are kept, but it cannot be put in the tables.
    Unreadable(Address),
    Counter(CollectionName, CounterRow, ColumnName, i64),
    /// A pack that some row points into.
    Pack(PackId),
    Collection(CollectionName),
}

/// Takes an export's pages in order. Its work is blocking.
pub struct Export {
    at: Time,
    /// `None` stands for all.
    collections: Option<BTreeSet<CollectionName>>,
    gatherer: Gatherer<BatchRows>,
}

impl Export {
    pub fn new(at: Time, collections: Option<BTreeSet<CollectionName>>) -> Self {
        Self { at, collections, gatherer: Gatherer::default() }
    }

    /// Drops the rows that a snapshot leaves out, and returns what the others complete.
    pub fn sift(&mut self, page: &mut Vec<Row>) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for (key, value) in std::mem::take(page) {
            let parsed = RowKey::parse(&key)?;
            let is_chosen =
                |name: &CollectionName| self.collections.as_ref().is_none_or(|chosen| chosen.contains(name));
            let Some(collection) = collection_of(&parsed)?.filter(is_chosen) else { continue };
            for rows in self.gatherer.push(&parsed, &value) {
                self.describe(rows, &mut items);
            }
            match parsed {
                RowKey::Store { tag, .. } if tag == COLLECTIONS.tag => items.push(Item::Collection(collection)),
                RowKey::Collection { tag, rest, .. } if tag == COUNTERS.tag => {
                    let ((row, column), sum) = COUNTERS.decode(rest, &value)?;
                    items.push(Item::Counter(collection, row, column, sum.0));
                }
                RowKey::Collection { tag, rest, .. } if tag == SEGMENTS.tag => {
                    items.push(Item::Pack(SEGMENTS.decode(rest, &value)?.1.location.pack));
                }
                _ => {}
            }
            page.push((key, value));
        }
        Ok(items)
    }

    pub fn finish(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        self.gatherer.finish().into_iter().for_each(|rows| self.describe(rows, &mut items));
        items
    }

    fn describe(&self, rows: BatchRows, items: &mut Vec<Item>) {
        items.extend(rows.lives.values().flat_map(|life| life.packs.keys()).copied().map(Item::Pack));
        if !rows.has_undecodable_row && rows.head.as_ref().is_some_and(|head| head.visible(self.at).is_none()) {
            return;
        }
        let batch = rows.current().filter(|_| !rows.has_undecodable_row).and_then(|(life, found)| {
            let entries = found.current().map(|(name, version, file)| {
                let file = File { attributes: life.unredacted(version, file?.attributes.clone()), ..file?.clone() };
                Some(FileEntry { name: name.clone(), version, file })
            });
            Some(Item::Batch(life.batch(&rows.address, rows.attributes()).into(), entries.collect::<Option<_>>()?))
        });
        items.push(batch.unwrap_or(Item::Unreadable(rows.address)));
    }
}

/// Returns the collection that a row is about. Rows about the store itself have none, and stay out of snapshots:
/// analysts read those, and a token's row holds the key that signs its links.
fn collection_of(key: &RowKey) -> Result<Option<CollectionName>> {
    let by_time = [TO_ERASE.tag, TO_REPACK.tag, RECEIPTS_BY_EXPIRY.tag, UPLOADS_BY_EXPIRY.tag];
    Ok(match *key {
        RowKey::Batch { collection, .. } | RowKey::Collection { collection, .. } => {
            Some(CollectionName::stored(collection))
        }
        RowKey::Store { tag, mut rest } if [COLLECTIONS.tag, DAMAGED_BATCHES.tag].contains(&tag) => {
            Some(read_field(&mut rest)?)
        }
        RowKey::Store { tag, mut rest } if tag == OUTBOX.tag => read_field::<LogName>(&mut rest)?.collection().cloned(),
        RowKey::Store { tag, mut rest } if by_time.contains(&tag) => Some(read_field::<(Time, _)>(&mut rest)?.1),
        RowKey::Store { .. } => None,
    })
}
