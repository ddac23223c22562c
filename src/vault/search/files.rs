//! Scans over the current files of many batches.

use unicode_normalization::UnicodeNormalization;
use wildmatch::WildMatch;

use super::{
    BatchFilter,
    walk::{Position, Step, Walk},
};
use crate::{
    model::{Actor, BatchId, CollectionName, FileEntry, FileName, Invalid, limits},
    vault::{At, Page, Paging, Query, Reading, Result, Selection, Vault, cursor::cursor},
};

/// Small batches are read together, up to this many files.
const FILES_AT_ONCE: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct FileFilter {
    /// The start of the content type.
    pub content_type: Option<String>,
    pub name: Option<WildMatch>,
    pub min_size: Option<u64>,
    pub max_size: Option<u64>,
}

impl FileFilter {
    pub fn new(
        content_type: Option<String>,
        name: Option<&str>,
        min_size: Option<u64>,
        max_size: Option<u64>,
    ) -> std::result::Result<Self, Invalid> {
        if name.is_some_and(|pattern| pattern.len() > limits::FILE_NAME_BYTES) {
            return Err(Invalid(format!("a name pattern is at most {} bytes", limits::FILE_NAME_BYTES)));
        }
        let name = name.map(|pattern| WildMatch::new(&pattern.nfc().collect::<String>()));
        let content_type = content_type.map(|start| start.trim_end_matches('*').to_ascii_lowercase());
        Ok(Self { content_type, name, min_size, max_size })
    }

    pub fn accepts_type(&self, content_type: &str) -> bool {
        self.content_type.as_ref().is_none_or(|start| content_type.starts_with(start))
    }

    pub fn accepts_size(&self, size: u64) -> bool {
        (self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX)).contains(&size)
    }

    pub fn accepts_name(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|glob| glob.matches(name))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.content_type.is_none() && self.name.is_none() && self.min_size.or(self.max_size).is_none()
    }
}

pub struct FoundFile {
    pub batch: BatchId,
    pub entry: FileEntry,
}

/// A part of a batch. `reading` is `None` for a batch that is left out.
pub struct Stretch {
    pub position: Position,
    pub reading: Option<Reading>,
}

pub fn matches(
    batches: &BatchFilter,
    files: &FileFilter,
    reading: &Reading,
    FileEntry { name, file, .. }: &FileEntry,
) -> bool {
    files.accepts_type(&file.content_type)
        && files.accepts_size(file.blob.size)
        && files.accepts_name(name.as_str())
        && batches.accepts(&reading.batch.attributes, Some(&file.attributes))
}

impl Vault {
    /// By batch in the filter's order, then by name.
    pub async fn files(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        (batches, files): (&BatchFilter, &FileFilter),
        paging: &Paging,
    ) -> Result<Page<FoundFile>> {
        self.begin_search(actor, collection, "files").await?;
        let list = batches.list_name("files");
        let (after, name) = paging.position::<(Position, Option<FileName>)>(&list)?.unzip();
        let mut unfinished = after.clone().zip(name.flatten());
        let mut walk =
            self.walk(collection, batches, batches.facet_for_files(), after, limits::DEFAULT_PAGE_ITEMS).await?;
        let (mut items, mut examined) = (Vec::new(), 0);
        loop {
            let stretches = self.next_stretches(collection, &mut walk, &mut unfinished).await?;
            let Some(last) = stretches.last().map(|stretch| stretch.position.clone()) else {
                return Ok(Page { items, next_cursor: None });
            };
            for Stretch { position, reading } in &stretches {
                let Some(reading) = reading else { continue };
                examined += reading.files.entries.len();
                for entry in reading.files.entries.iter().filter(|entry| matches(batches, files, reading, entry)) {
                    items.push(FoundFile { batch: position.1.clone(), entry: entry.clone() });
                    if items.len() == paging.limit {
                        return Ok(Page { items, next_cursor: Some(cursor(&list, &(position, Some(&entry.name)))) });
                    }
                }
            }
            if examined + walk.examined >= limits::PAGE_ROWS {
                let name = unfinished.map(|(_, name)| name);
                return Ok(Page { items, next_cursor: Some(cursor(&list, &(last, name))) });
            }
        }
    }

    /// The next few small batches, or the next part of a large one, which `unfinished` then remembers.
    pub(super) async fn next_stretches(
        &self,
        collection: &CollectionName,
        walk: &mut Walk<'_>,
        unfinished: &mut Option<(Position, FileName)>,
    ) -> Result<Vec<Stretch>> {
        let file_count = |step: &Step| step.batch.as_ref().map_or(0, |batch| batch.file_count as usize);
        let (mut places, mut after) = (Vec::<(Position, bool)>::new(), None);
        if let Some((position, name)) = unfinished.take() {
            places.push((position, true));
            after = Some(name);
        } else if let Some(first) = walk.next().await? {
            let mut total = file_count(&first);
            places.push((first.position, first.batch.is_some()));
            while let Some(step) = walk.next_if(|step| total + file_count(step) <= FILES_AT_ONCE) {
                total += file_count(&step);
                places.push((step.position, step.batch.is_some()));
            }
        }
        // Batches that are read together are read whole, even if one has grown since it was listed.
        let limit = if places.len() == 1 { FILES_AT_ONCE } else { limits::FILES };
        let files = Selection::Page { after, limit };
        let query =
            |((_, id), _): &(Position, bool)| Query { batch: id.clone(), at: At::Current, files: files.clone() };
        let queries: Vec<Query> = places.iter().filter(|(_, wanted)| *wanted).map(query).collect();
        let mut readings = self.resolve(collection, &queries).await?.readings.into_iter();
        let mut stretches = Vec::new();
        for (position, wanted) in places {
            let reading = wanted.then(|| readings.next()?.ok()).flatten();
            *unfinished = reading.as_ref().and_then(|reading| Some((position.clone(), reading.more_after.clone()?)));
            stretches.push(Stretch { position, reading });
        }
        Ok(stretches)
    }
}
