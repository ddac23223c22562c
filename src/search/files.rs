//! Scans over the current files of many batches.

use super::{
    ATTRIBUTE_BYTES_AT_ONCE, BatchFilter, FileFilter, Search,
    walk::{Position, Walk},
};
use crate::{
    batches::{At, Query, Reading, Selection},
    db::{Page, PageBudget, Paging, cursor},
    error::Result,
    memory::Reserved,
    model::{Actor, BatchId, CollectionName, FileEntry, FileName, limits},
    schema::Life,
};

/// Small batches are read together, up to this many files.
const FILES_AT_ONCE: usize = 1000;

pub struct FoundFile {
    pub batch: BatchId,
    pub entry: FileEntry,
}

/// A part of a batch. `reading` is `None` for a batch that is left out.
pub struct Stretch {
    pub position: Position,
    pub reading: Option<Reading>,
}

pub fn matching<'a>(
    (batches, files): (&'a BatchFilter, &'a FileFilter),
    reading: &'a Reading,
) -> impl Iterator<Item = &'a FileEntry> {
    let is_match = move |entry: &&FileEntry| {
        files.accepts(entry) && batches.accepts(&reading.batch.attributes, Some(&entry.file.attributes))
    };
    reading.files.entries.iter().filter(is_match)
}

impl Search {
    /// Lists files by batch in the filter's order, and then by name.
    pub async fn files(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filters @ (batches, _): (&BatchFilter, &FileFilter),
        paging: &Paging,
    ) -> Result<Page<FoundFile>> {
        self.begin(actor, collection, "files").await?;
        let list = batches.list_name("files");
        let (after, name) = paging.position::<(Position, Option<FileName>)>(&list)?.unzip();
        let mut unfinished = after.clone().zip(name.flatten());
        let mut walk =
            self.walk(collection, batches, batches.facet_for_files(), after, limits::DEFAULT_PAGE_ITEMS).await?;
        let mut budget = PageBudget::new(paging);
        let mut items = Vec::new();
        loop {
            let stretches = self.next_stretches(collection, &mut walk, &mut unfinished).await?;
            let Some(last) = stretches.last() else { return Ok(Page::last(items)) };
            for Stretch { position, reading } in stretches.iter() {
                budget.examine(1 + reading.as_ref().map_or(0, |reading| reading.files.entries.len()));
                for entry in reading.iter().flat_map(|reading| matching(filters, reading)) {
                    items.push(FoundFile { batch: position.1.clone(), entry: entry.clone() });
                    budget.add(entry.name.as_str().len() + entry.file.attributes.bytes());
                    if budget.is_full() {
                        return Ok(Page { items, next_cursor: Some(cursor(&list, &(position, Some(&entry.name)))) });
                    }
                }
            }
            if budget.is_spent() {
                let name = unfinished.map(|(_, name)| name);
                return Ok(Page { items, next_cursor: Some(cursor(&list, &(&last.position, name))) });
            }
        }
    }

    /// Returns the next few small batches, or the next part of a large one, which `unfinished` then remembers.
    pub(super) async fn next_stretches(
        &self,
        collection: &CollectionName,
        walk: &mut Walk<'_>,
        unfinished: &mut Option<(Position, FileName)>,
    ) -> Result<Reserved<Vec<Stretch>>> {
        let (places, after): (Vec<(Position, bool)>, _) = match unfinished.take() {
            Some((position, name)) => (vec![(position, true)], Some(name)),
            None => {
                let steps = walk.next_group(weight, FILES_AT_ONCE as u64).await?;
                (steps.into_iter().map(|step| (step.position, step.found.is_some())).collect(), None)
            }
        };
        // Batches that are read together are read whole, even if one has grown since it was listed.
        let files = Selection::Page { after, limit: if places.len() == 1 { FILES_AT_ONCE } else { limits::FILES } };
        let wanted = places.iter().filter(|(_, is_wanted)| *is_wanted);
        let queries: Vec<_> =
            wanted.map(|((_, id), _)| Query { batch: id.clone(), at: At::Current, files: files.clone() }).collect();
        Ok(self.read_all(collection, &queries).await?.map(|readings| {
            let mut readings = readings.into_iter();
            let stretch = |(position, is_wanted): (Position, bool)| {
                let reading = is_wanted.then(|| readings.next()?).flatten();
                *unfinished =
                    reading.as_ref().and_then(|reading| Some((position.clone(), reading.more_after.clone()?)));
                Stretch { position, reading }
            };
            places.into_iter().map(stretch).collect()
        }))
    }
}

/// Returns a batch's files, with its attributes counted as more of them.
fn weight(life: &Life) -> u64 {
    let attribute_bytes = life.attributes.bytes + life.contents.attribute_bytes;
    life.contents.file_count + attribute_bytes * FILES_AT_ONCE as u64 / ATTRIBUTE_BYTES_AT_ONCE
}
