//! The rows of one instant that a snapshot keeps, and what they mean.

use std::collections::{BTreeSet, HashSet};

use bytes::Bytes;

use crate::{
    backup::batch_rows::BatchRows,
    db::read_field,
    error::Result,
    index::Row,
    log::LogName,
    model::{Address, Batch, CollectionName, ColumnName, CounterRow, Digest, File, FileEntry, PackId, Time},
    schema::{
        ANNOTATION_PARTS, AnnotationKey, COLLECTIONS, COUNTERS, DAMAGED_BATCHES, Gatherer, LOG_HEADS, OUTBOX,
        RECEIPTS_BY_EXPIRY, RowKey, SEGMENTS, TO_DESCRIBE, TO_ERASE, TO_MERGE, TO_REPACK, UPLOADS_BY_EXPIRY,
    },
};

pub enum Item {
    /// A batch that a reader would see, with its current files.
    Batch(Box<Batch>, Vec<FileEntry>),
    /// Its rows and packs are kept, but it cannot be put in the tables.
    Unreadable(Address),
    Annotation(Box<Annotated>),
    Counter(CollectionName, CounterRow, ColumnName, i64),
    /// A pack that some row points into.
    Pack(PackId),
    Collection(CollectionName),
}

/// An annotation of a content that a reader would see.
pub struct Annotated {
    pub address: Address,
    pub key: AnnotationKey,
    pub at: Time,
    pub text: Bytes,
}

/// Takes an export's pages in order. Its work is blocking.
pub struct Export {
    at: Time,
    /// `None` stands for all.
    collections: Option<BTreeSet<CollectionName>>,
    gatherer: Gatherer<BatchRows>,
    /// The parts that have come of an annotation's text.
    text: Vec<u8>,
    /// The current contents of the batch whose annotations are coming.
    contents: Option<(Address, HashSet<Digest>)>,
}

impl Export {
    pub fn new(at: Time, collections: Option<BTreeSet<CollectionName>>) -> Self {
        Self { at, collections, gatherer: Gatherer::default(), text: Vec::new(), contents: None }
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
                RowKey::Batch { batch, tag, rest, .. } if tag == ANNOTATION_PARTS.tag => {
                    items.extend(self.add_part(batch, rest, &value).map(|whole| Item::Annotation(whole.into())));
                }
                _ => {}
            }
            page.push((key, value));
        }
        Ok(items)
    }

    /// The parts come after all other rows of their batch. It returns the annotation that this one completes.
    fn add_part(&mut self, batch: &str, rest_of_key: &[u8], value: &[u8]) -> Option<Annotated> {
        let ((life, (key, number)), part) = ANNOTATION_PARTS.decode(rest_of_key, value).ok()?;
        let rows = self.gatherer.unfinished(batch)?;
        rows.head.as_ref()?.visible(self.at).filter(|visible| visible.number == life)?;
        let (_, found) = rows.current()?;
        let row = found.annotations.get(&key)?;
        if number == 0 {
            self.text.clear();
        }
        self.text.extend_from_slice(&part.0);
        row.bytes().filter(|bytes| *bytes == self.text.len() as u64)?;
        self.contents.take_if(|(address, _)| *address != rows.address);
        let (address, contents) = self.contents.get_or_insert_with(|| {
            (rows.address.clone(), found.current().filter_map(|(_, _, file)| Some(file?.blob.blake3)).collect())
        });
        contents.get(&key.0)?;
        Some(Annotated { address: address.clone(), key, at: row.at, text: std::mem::take(&mut self.text).into() })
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
    let by_name = [COLLECTIONS.tag, DAMAGED_BATCHES.tag, TO_DESCRIBE.tag, TO_MERGE.tag];
    let by_time = [TO_ERASE.tag, TO_REPACK.tag, RECEIPTS_BY_EXPIRY.tag, UPLOADS_BY_EXPIRY.tag];
    Ok(match *key {
        RowKey::Batch { collection, .. } | RowKey::Collection { collection, .. } => {
            Some(CollectionName::stored(collection))
        }
        RowKey::Store { tag, mut rest } if by_name.contains(&tag) => Some(read_field(&mut rest)?),
        RowKey::Store { tag, mut rest } if [OUTBOX.tag, LOG_HEADS.tag].contains(&tag) => {
            read_field::<LogName>(&mut rest)?.collection().cloned()
        }
        RowKey::Store { tag, mut rest } if by_time.contains(&tag) => Some(read_field::<(Time, _)>(&mut rest)?.1),
        RowKey::Store { .. } => None,
    })
}
