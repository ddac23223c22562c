//! Erasing one file from every version. Its rows go in the purge's own write, and its bytes are left to the workers.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Committed, Mutation, Reader, Remover, Span, commit::check_file_tag};
use crate::{
    db::{Db, Plan},
    error::{Error, Missing, Refusal, Result},
    model::{Action, Address, Digest, File, FileEntry, FileName, Origin, Precondition, Summary, Version},
    schema::{
        ALIASES, Cause, FILES, FileRow, HISTORY, Life, NAMES, PURGES, PurgeRow, PurgedFile, REPLACED, StoredSummary,
        VERSIONS,
    },
};

/// What a file row takes in memory on its way out, with the rows around it.
const BYTES_PER_ROW: u64 = 2048;
const VERSIONS_AT_ONCE: usize = 128;

struct FileSpan {
    name: FileName,
    span: Span,
    file: File,
}

/// What a purge of a file would erase.
#[derive(Serialize, ToSchema)]
#[schema(example = json!({"names": ["id.jpg", "scan-7.jpg"], "content_count": 2, "size": 96_426, "blake3": null}))]
pub struct PurgePreview {
    /// Its name, and those that it had before.
    names: BTreeSet<FileName>,
    /// The different contents that it has had. Another file with one of them keeps that.
    content_count: u64,
    /// The bytes of those contents.
    size: u64,
    /// Its present content, for `If-Match`. It is null where the current version lacks the file.
    blake3: Option<Digest>,
}

impl Remover {
    pub async fn preview_purge(&self, address: &Address, name: &FileName) -> Result<PurgePreview> {
        let plan = || async {
            let head = self.heads.get(address).await?;
            let spans = self.spans_to_purge(address, head.check_visible(address, self.clock.now())?, name).await;
            let is_steady = self.heads.get(address).await?.revision == head.revision;
            if is_steady { spans.map(Plan::Done) } else { Ok(Plan::Again) }
        };
        let spans = self.db.transact(plan).await?;
        let sizes: BTreeMap<_, _> = spans.iter().map(|found| (found.file.blob.blake3, found.file.blob.size)).collect();
        Ok(PurgePreview {
            content_count: sizes.len() as u64,
            size: sizes.values().sum(),
            blake3: spans.iter().find(|found| found.span.until.is_none()).map(|found| found.file.blob.blake3),
            names: spans.into_iter().map(|found| found.name).chain([name.clone()]).collect(),
        })
    }

    /// Erases a file from every version, under its earlier names too. That makes a new version.
    pub async fn purge(
        &self,
        reader: &Reader,
        origin: &Origin,
        (address, name): (&Address, &FileName),
        precondition: &Precondition,
    ) -> Result<Committed> {
        let receipt = &self.receipts.of(origin, &address.collection, || ("purge", &address.batch, name, precondition));
        // It is kept between attempts, since a later one holds up the other writers of the batch.
        let memory = &tokio::sync::Mutex::new(self.memory.for_work());
        let purging = self.heads.mutate(address, |mut mutation| async move {
            receipt.check_unused().await?;
            let life = mutation.visible()?;
            let spans = self.spans_to_purge(address, life, name).await;
            if self.heads.get(address).await?.revision != mutation.before.revision {
                return Ok(Plan::Again);
            }
            let spans = spans?;
            let current = spans.iter().find(|found| found.span.until.is_none());
            check_file_tag(precondition, name, current.map(|found| &found.file))?;
            life.check_erasable(address, mutation.now)?;

            memory.lock().await.grow_to(spans.len() as u64 * BYTES_PER_ROW).await?;
            let names: BTreeSet<&FileName> = spans.iter().map(|found| &found.name).chain([name]).collect();
            let ends = spans.iter().flat_map(|found| [Some(found.span.since), found.span.until]).flatten().collect();
            remove_from_summaries(&self.db, &mut mutation, ends, |name| names.contains(name)).await?;
            self.remove_annotations(&mut mutation, &spans).await?;
            remove_rows(&mut mutation, &spans);
            mutation.add_version(&origin.actor, Summary { purged: true, ..Summary::default() });
            mutation.record(mutation.event(Action::Purge, &origin.actor).naming(names));
            let committed = Committed::new(mutation.batch(), Vec::new(), true);
            receipt.record(&mut mutation.write, committed.answer());
            Ok(mutation.finish(committed))
        });
        Committed::first_or_repeated(reader, &address.collection, receipt.once(purging).await?).await
    }

    /// The erase worker would come too late for the same content that is uploaded again. A twin keeps them.
    async fn remove_annotations(&self, mutation: &mut Mutation, spans: &[FileSpan]) -> Result<()> {
        let life = mutation.life();
        let contents =
            spans.iter().map(|found| found.file.blob.blake3).filter(|_| life.enriched_in.is_some()).collect();
        let mut rows = self.annotations.rows_of(&mutation.address, life.number, &contents).await?;
        let purged: HashSet<_> = spans.iter().map(|found| (found.span.since, &found.name)).collect();
        let mut files = self.heads.files_after(&mutation.address, life.number, 0);
        while !rows.is_empty()
            && let Some(FileEntry { name, version, file }) = files.next().await?
        {
            if contents.contains(&file.blob.blake3) && !purged.contains(&(version, &name)) {
                rows.retain(|(digest, _), _| *digest != file.blob.blake3);
            }
        }
        rows.iter().for_each(|(key, row)| mutation.erase_annotation(key, row, mutation.now));
        Ok(())
    }

    /// Returns every row of this name, and every row of a file whose last name it is.
    async fn spans_to_purge(&self, address: &Address, life: &Life, name: &FileName) -> Result<Vec<FileSpan>> {
        let mut spans = self.spans_named(address, life, name).await?;
        if spans.is_empty() && self.is_removed_by_oldest(address, life, name).await? {
            return Ok(spans);
        }
        let lineages: BTreeSet<u64> = spans.iter().map(|found| found.file.lineage).collect();
        let mut aliases = BTreeSet::new();
        for lineage in &lineages {
            let names = self.db.scan(ALIASES.of_life(address, life.number).under(lineage).all()).all().await?;
            aliases.extend(names.into_iter().map(|(alias, ())| alias).filter(|alias| alias != name));
        }
        for alias in &aliases {
            spans.extend(self.spans_named(address, life, alias).await?);
        }
        spans.retain(|found| lineages.contains(&found.file.lineage));
        spans.sort_by_key(|found| found.span.since);

        let last_names: BTreeMap<_, _> = spans.iter().map(|found| (found.file.lineage, found.name.clone())).collect();
        if !last_names.values().contains(name) {
            return Err(match last_names.values().next_back() {
                Some(last) => Refusal::Conflict.discreetly(
                    format!("{name} was renamed; purge it under its last name"),
                    format!("{name} was renamed to {last}; purge it under that name"),
                ),
                None => Error::Missing(vec![Missing::file(&address.batch, name)]),
            });
        }
        spans.retain(|found| found.name == *name || last_names[&found.file.lineage] == *name);
        Ok(spans)
    }

    /// Tells whether the oldest version removed this name. Its rows are pruned, but that version still lists it.
    async fn is_removed_by_oldest(&self, address: &Address, life: &Life, name: &FileName) -> Result<bool> {
        let oldest = self.db.get(VERSIONS.of_life(address, life.number).at(&life.oldest_version)).await?;
        Ok(oldest.is_some_and(|row| row.summary.removed.contains(name)))
    }

    /// Returns the live rows of one name.
    async fn spans_named(&self, address: &Address, life: &Life, name: &FileName) -> Result<Vec<FileSpan>> {
        let current = self.db.get(NAMES.of_life(address, life.number).at(name)).await?;
        let history = self.db.scan(HISTORY.of_life(address, life.number).under(name).all()).all().await?;
        let ended = history.into_iter().map(|(since, until)| Span::ended(since, until));
        let spans = ended.filter(|span| life.keeps(*span)).chain(current.map(Span::current)).collect_vec();
        let files = FILES.of(address);
        let rows = self.db.get(spans.iter().map(|span| files.under(&span.since).at(name)).collect_vec()).await?;
        let found =
            |(span, row): (Span, Option<FileRow>)| Some(FileSpan { name: name.clone(), span, file: row?.into() });
        Ok(spans.into_iter().zip(rows).filter_map(found).collect())
    }
}

/// A version lists a name only where a row of it begins or ends, and `ends` has those versions. The oldest can also
/// list one whose row is pruned.
pub(super) async fn remove_from_summaries(
    db: &Db,
    mutation: &mut Mutation,
    ends: Vec<Version>,
    is_erased: impl Fn(&FileName) -> bool,
) -> Result<()> {
    let life = mutation.life();
    let table = VERSIONS.of_life(&mutation.address, life.number);
    let versions = ends.into_iter().chain([life.oldest_version]).filter(|version| life.keeps_version(*version));
    for few in versions.unique().collect_vec().chunks(VERSIONS_AT_ONCE) {
        let rows = db.get(few.iter().map(|version| table.at(version)).collect_vec()).await?;
        for (version, row) in few.iter().zip(rows) {
            let Some(mut row) = row else { continue };
            let StoredSummary { added, changed, removed, renamed, .. } = &mut row.summary;
            [added, changed, removed].into_iter().for_each(|list| list.retain(|name| !is_erased(name)));
            renamed.retain(|from, to| !is_erased(from) && !is_erased(to));
            mutation.write.put(table.at(version), &row);
        }
    }
    Ok(())
}

fn remove_rows(mutation: &mut Mutation, spans: &[FileSpan]) {
    let address = mutation.address.clone();
    let number = mutation.life().number;
    let purge = mutation.next_version();
    let mut purged = Vec::new();
    for FileSpan { name, span: Span { since, until }, file } in spans {
        mutation.write.delete(FILES.of(&address).under(since).at(name));
        match until {
            Some(until) => {
                mutation.write.delete(HISTORY.of_life(&address, number).under(name).at(since));
                mutation.write.delete(REPLACED.of_life(&address, number).under(until).at(name));
            }
            None => {
                mutation.write.delete(NAMES.of_life(&address, number).at(name));
                mutation.life_mut().contents.remove(name, file);
            }
        }
        let life = mutation.life_mut();
        life.metadata_bytes = life.metadata_bytes.saturating_sub(FileRow::metadata_bytes(name, file));
        purged.push(PurgedFile { since: *since, until: until.unwrap_or(purge), size: file.blob.size });
    }
    // Rewriting the totals of every version that had the file would cost as much as the batch's history is long.
    mutation.write.put(PURGES.of_life(&address, number).at(&purge), &PurgeRow(purged));
    mutation.life_mut().last_purge = purge;
    mutation.head.erasures += 1;
    mutation.schedule_erasure(Cause::Purge, mutation.now);
    mutation.schedule_compaction(mutation.now);
}
