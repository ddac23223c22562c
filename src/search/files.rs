//! Scans over the current files of many batches.

use super::{
    ATTRIBUTE_BYTES_AT_ONCE, BYTES_PER_ROW, BatchFilter, FileFilter, Found, Search, annotations::Judged,
    check_plain_order, files_subject, listing::Position, walk::Walk,
};
use crate::{
    batches::{At, Query, Reading, Selection},
    db::{PageBudget, Paging, cursor},
    error::Result,
    memory::Reserved,
    model::{
        Actor, Attributes, BatchId, CollectionName, ColumnName, Columns, File, FileEntry, FileName, Incomparable,
        Verdict, limits,
    },
    schema::Life,
};

/// Small batches are read together, up to this many files.
const FILES_AT_ONCE: usize = 1000;
/// A page may be full long before the end of what was judged for it, so each step aims at this much text.
const JUDGED_BYTES: usize = 2 << 20;

pub struct FoundFile {
    pub batch: BatchId,
    pub entry: FileEntry,
    /// Those that were asked for.
    pub batch_attributes: Option<Attributes>,
}

/// A part of a batch. `reading` is `None` for a batch that is left out.
pub struct Stretch {
    pub position: Position,
    pub reading: Option<Reading>,
    pub judged: Judged,
}

impl Stretch {
    /// Returns the files that all filters but the conditions on attributes and annotations let through.
    pub fn candidates<'a>(
        &'a self,
        (batches, files): (&BatchFilter, &FileFilter),
    ) -> impl Iterator<Item = &'a FileEntry> {
        let has_text = |Reading { batch, .. }: &&Reading| batches.has_text(batch.batch.as_str(), &batch.attributes);
        self.reading
            .iter()
            .filter(has_text)
            .flat_map(|reading| &reading.files.entries)
            .filter(|entry| files.accepts(entry))
    }

    pub fn attribute_verdicts<'a>(
        &self,
        filter: &'a BatchFilter,
        file: &File,
    ) -> impl Iterator<Item = (&'a ColumnName, Verdict)> {
        self.reading.iter().flat_map(move |reading| filter.verdicts(&reading.batch.attributes, Some(&file.attributes)))
    }

    /// Counts what it passes over only as far as it is read.
    pub fn matching<'a>(
        &'a self,
        filters @ (batches, files): (&BatchFilter, &FileFilter),
        passed_over: &mut Incomparable,
    ) -> impl Iterator<Item = &'a FileEntry> {
        self.candidates(filters).filter(move |FileEntry { file, .. }| {
            let of_annotations = self.judged.verdicts(&files.annotations, file.blob.blake3, &batches.zone);
            passed_over.sift(self.attribute_verdicts(batches, file).chain(of_annotations))
        })
    }

    /// Returns how many rows reading it counts as.
    pub fn rows(&self) -> usize {
        1 + self.reading.as_ref().map_or(0, |reading| reading.files.entries.len()) + self.judged.bytes / BYTES_PER_ROW
    }
}

impl Search {
    /// Lists files by batch in the filter's order, and then by name.
    pub async fn files(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filters @ (batches, files): (&BatchFilter, &FileFilter),
        columns: Option<&Columns>,
        paging: &Paging,
    ) -> Result<Found<FoundFile>> {
        check_plain_order(batches)?;
        let subject = files_subject(files, &self.begin(actor, collection, "files").await?);
        let list = batches.list_name("files");
        let (after, name) = paging.position::<(Position, Option<FileName>)>(&list)?.unzip();
        let mut unfinished = after.clone().zip(name.flatten());
        let mut walk = self.walk(collection, batches, subject, after.as_ref(), limits::DEFAULT_PAGE_ITEMS).await?;
        let mut budget = PageBudget::new(paging);
        let mut found = Found::default();
        let last = 'page: loop {
            let stretches = self.next_stretches(collection, filters, &mut walk, &mut unfinished).await?;
            let Some(last) = stretches.last() else { return Ok(found) };
            for stretch @ Stretch { position, reading, .. } in stretches.iter() {
                budget.examine(stretch.rows());
                let Some(reading) = reading else { continue };
                let of_batch = columns.map(|_| reading.batch.attributes.select(columns));
                let batch_bytes = of_batch.as_ref().map_or(0, Attributes::bytes);
                for entry in stretch.matching(filters, &mut found.incomparable) {
                    let batch = position.batch.clone();
                    found.items.push(FoundFile { batch, entry: entry.clone(), batch_attributes: of_batch.clone() });
                    budget.add(entry.name.as_str().len() + entry.file.attributes.bytes() + batch_bytes);
                    if budget.is_full() {
                        break 'page (position.clone(), Some(entry.name.clone()));
                    }
                }
            }
            if budget.is_spent() {
                break (last.position.clone(), unfinished.map(|(_, name)| name));
            }
        };
        Ok(Found { next_cursor: Some(cursor(&list, &last)), ..found })
    }

    /// Returns the next few small batches, or the next part of a large one, which `unfinished` then remembers.
    pub(super) async fn next_stretches(
        &self,
        collection: &CollectionName,
        filters: (&BatchFilter, &FileFilter),
        walk: &mut Walk<'_>,
        unfinished: &mut Option<(Position, FileName)>,
    ) -> Result<Reserved<Vec<Stretch>>> {
        let is_judging = !filters.1.annotations.is_empty();
        let at_once = if is_judging { walk.judged_at_once } else { FILES_AT_ONCE };
        let (places, after): (Vec<(Position, bool)>, _) = match unfinished.take() {
            Some((position, name)) => (vec![(position, true)], Some(name)),
            None => {
                let steps = walk.next_group(weight, at_once as u64).await?;
                (steps.into_iter().map(|step| (step.position, step.found.is_some())).collect(), None)
            }
        };
        // Batches that are read together are read whole, even if one has grown since it was listed.
        let files = Selection::Page { after, limit: if places.len() == 1 { at_once } else { limits::FILES } };
        let wanted = places.iter().filter(|(_, is_wanted)| *is_wanted);
        let queries: Vec<_> = wanted
            .map(|(position, _)| Query { batch: position.batch.clone(), at: At::Current, files: files.clone() })
            .collect();
        let mut stretches = self.read_all(collection, &queries).await?.map(|readings| {
            let mut readings = readings.into_iter();
            let stretch = |(position, is_wanted): (Position, bool)| {
                let reading = is_wanted.then(|| readings.next()?).flatten();
                *unfinished =
                    reading.as_ref().and_then(|reading| Some((position.clone(), reading.more_after.clone()?)));
                Stretch { position, reading, judged: Judged::default() }
            };
            places.into_iter().map(stretch).collect::<Vec<_>>()
        });
        if is_judging {
            Box::pin(self.judge_annotations(filters, &mut stretches)).await?;
            let bytes: usize = stretches.iter().map(|stretch| stretch.judged.bytes).sum();
            walk.judged_at_once = (at_once * JUDGED_BYTES / bytes.max(1)).clamp(1, FILES_AT_ONCE.min(4 * at_once));
        }
        Ok(stretches)
    }
}

/// Returns a batch's files, with its attributes counted as more of them.
fn weight(life: &Life) -> u64 {
    let attribute_bytes = life.attributes.bytes + life.contents.attribute_bytes;
    life.contents.file_count + attribute_bytes * FILES_AT_ONCE as u64 / ATTRIBUTE_BYTES_AT_ONCE
}
