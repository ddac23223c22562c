//! The rows of one instant that a snapshot keeps, and what they mean.

use std::collections::BTreeSet;

use futures_util::stream::BoxStream;

use super::gather::{BatchRows, Gatherer};
use crate::{
    index::{self, Row, number},
    model::{CollectionName, ColumnName, CounterRow, FileEntry, PackId, Time},
    vault::{
        Batch, Result, Vault,
        keys::{Fields, Global, Kind},
        rows::{damaged, decode},
        uploads::Segment,
    },
};

pub enum Item {
    /// A batch that a reader would see, with its current files.
    Batch(Box<Batch>, Vec<FileEntry>),
    Counter(CollectionName, CounterRow, ColumnName, i64),
    /// A pack that some row points into.
    Pack(PackId),
    Collection(CollectionName),
}

/// Takes an export's pages in order. Its work is blocking.
pub struct Export {
    pub at: Time,
    /// `None` for all.
    collections: Option<BTreeSet<CollectionName>>,
    gatherer: Gatherer,
}

impl Vault {
    /// The caller holds a lease, so every pack that these rows name stays where it is.
    pub async fn export(
        &self,
        collections: Option<BTreeSet<CollectionName>>,
    ) -> Result<(Export, BoxStream<'static, index::Result<Vec<Row>>>)> {
        for name in collections.iter().flatten() {
            self.collection_row(name).await?;
        }
        let export = Export { at: self.now(), collections, gatherer: Gatherer::default() };
        Ok((export, self.index.0.export().await?))
    }
}

impl Export {
    /// Drops the rows that a snapshot leaves out, and returns what the others complete.
    pub fn sift(&mut self, page: &mut Vec<Row>) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for (key, value) in std::mem::take(page) {
            let Some(collection) = owner(&key)?.map(CollectionName::stored) else { continue };
            if self.collections.as_ref().is_some_and(|chosen| !chosen.contains(&collection)) {
                continue;
            }
            let mut fields = Fields(&key);
            match (fields.text()?.is_empty(), fields.array()?) {
                (true, [kind]) if kind == Global::Collection as u8 => items.push(Item::Collection(collection)),
                (false, [kind]) if kind == Kind::Batch as u8 => {
                    let finished = self.gatherer.push(&key, &value)?;
                    finished.into_iter().try_for_each(|rows| self.describe(rows, &mut items))?;
                }
                (false, [kind]) if kind == Kind::Counter as u8 => {
                    let (row, column) = (CounterRow::stored(fields.text()?), ColumnName::stored(fields.text()?));
                    items.push(Item::Counter(collection, row, column, number(Some(&value))));
                }
                (false, [kind]) if kind == Kind::Upload as u8 && fields.0.len() > size_of::<PackId>() => {
                    items.push(Item::Pack(decode::<Segment>(&value)?.1.pack));
                }
                _ => {}
            }
            page.push((key, value));
        }
        Ok(items)
    }

    pub fn finish(&mut self) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        self.gatherer.finish().into_iter().try_for_each(|rows| self.describe(rows, &mut items))?;
        Ok(items)
    }

    fn describe(&self, rows: BatchRows, items: &mut Vec<Item>) -> Result<()> {
        items.extend(rows.packs.keys().copied().map(Item::Pack));
        let Some(head) = rows.head.as_ref().filter(|head| head.is_visible(self.at)) else { return Ok(()) };
        let entries = rows.current(head).map(|(name, version, file)| {
            let file = file.ok_or_else(|| damaged(&format!("a row of the batch {} is missing", rows.address.batch)))?;
            Ok(FileEntry { name: name.clone(), version, file: file.clone() })
        });
        items.push(Item::Batch(Box::new(Batch::current(&rows.address, head)), entries.collect::<Result<_>>()?));
        Ok(())
    }
}

/// The collection that a row is about. Rows about the store itself have none, and stay out of snapshots: analysts
/// read those, and a token's row holds the key that signs its links.
fn owner(key: &[u8]) -> Result<Option<&str>> {
    let mut fields = Fields(key);
    let (collection, [kind]) = (fields.text()?, fields.array()?);
    let is_any_of = |kinds: &[Global]| kinds.iter().any(|global| *global as u8 == kind);
    if !collection.is_empty() {
        return Ok(Some(collection));
    } else if is_any_of(&[Global::ReceiptTimer, Global::UploadTimer]) {
        fields.time()?;
    } else if !is_any_of(&[Global::Collection, Global::Damaged, Global::Untidy]) {
        return Ok(None);
    }
    fields.text().map(Some)
}
