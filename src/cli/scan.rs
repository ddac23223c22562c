//! `batchvault scan`.

use std::{path::PathBuf, pin::pin};

use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::{
    exit::PartialFailures,
    extract::{self, Extraction},
    filters::{BatchOptions, FileOptions, warn_of},
    folder::Target,
    output,
};
use crate::{
    backup::snapshot::{Found, Search, Shard, Snapshot},
    http::views::{FoundView, select},
    model::{BatchId, CollectionName, Columns, Condition, FileEntry, FileName, as_built_in},
    search::{BatchFilter, FileFilter, FoundFile},
};

#[derive(clap::Args)]
pub struct Scan {
    /// A snapshot's folder, or its s3:// location
    snapshot: PathBuf,
    /// Print batches, and not files
    #[arg(long, conflicts_with_all = ["FileOptions", "extract"])]
    batches: bool,
    /// Only this collection
    #[arg(long, value_name = "NAME")]
    collection: Option<CollectionName>,
    /// Only batch ids from this one on
    #[arg(long, value_name = "ID")]
    from: Option<BatchId>,
    /// Only batch ids before this one
    #[arg(long, value_name = "ID")]
    to: Option<BatchId>,
    /// Print only these attributes
    #[arg(long, value_name = "NAME,…")]
    columns: Option<Columns>,
    /// Search one of n equal parts, from 1/n to n/n
    #[arg(long, value_name = "i/n")]
    shard: Option<Shard>,
    /// Also write the files, as DIR/COLLECTION/BATCH/NAME
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
    #[command(flatten)]
    batch_options: BatchOptions,
    #[command(flatten)]
    file_options: FileOptions,
}

#[derive(Serialize)]
struct Line<'a> {
    collection: &'a CollectionName,
    #[serde(flatten)]
    file: FoundView<'a>,
}

/// Where a stored file goes in a folder of many batches.
pub fn nested_name(collection: &str, batch: &str, name: &FileName) -> FileName {
    FileName::stored(&format!("{collection}/{batch}/{}", name.as_str()))
}

/// Refuses a condition on a built-in field, unless something has an attribute of that name.
async fn check_names(snapshot: &Snapshot, search: &Search) -> anyhow::Result<()> {
    for Condition { name, .. } in &search.batches.conditions {
        let Some(refusal) = as_built_in(name) else { continue };
        let batches = BatchFilter { conditions: vec![name.as_str().parse()?], ..BatchFilter::default() };
        let files = search.files.as_ref().map(|_| FileFilter::default());
        let having = Search { collection: search.collection.clone(), batches, files, ..Search::default() };
        let groups = snapshot.scan(having, |finds| !finds.is_empty()).await?;
        anyhow::ensure!(groups.try_any(std::future::ready).await?, refusal);
    }
    Ok(())
}

impl Scan {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { collection, from, to, shard, columns, extract, .. } = self;
        let batches = self.batch_options.filter()?;
        let files = (!self.batches).then(|| self.file_options.filter(&batches)).transpose()?;
        let search = Search {
            collection,
            from,
            to,
            batches,
            files,
            shard,
            columns: columns.clone(),
            passed_over: Default::default(),
        };
        let passed_over = search.passed_over.clone();
        let snapshot = Snapshot::open(&self.snapshot).await?;
        check_names(&snapshot, &search).await?;
        let keeps_files = extract.is_some();
        let render = move |finds: Vec<Found>| {
            let mut lines = Vec::new();
            let mut files = Vec::new();
            for found in finds {
                match found {
                    Found::Batch(batch) => serde_json::to_writer(&mut lines, &select(batch, columns.as_ref()))?,
                    Found::File(collection, found) => {
                        let file = FoundView::new(&found, columns.as_ref());
                        serde_json::to_writer(&mut lines, &Line { collection: &collection, file })?;
                        let FoundFile { batch, entry, .. } = found;
                        let name =
                            keeps_files.then(|| nested_name(collection.as_str(), &batch.folder_name(), &entry.name));
                        files.extend(name.map(|name| FileEntry { name, ..entry }));
                    }
                }
                lines.push(b'\n');
            }
            anyhow::Ok((lines, files))
        };
        let mut groups = pin!(snapshot.scan(search, render).await?);
        let mut failures = PartialFailures::default();
        while let Some((lines, files)) = groups.try_next().await?.transpose()? {
            output::bytes(&lines)?;
            let Some(folder) = &extract else {
                output::check_is_read()?;
                continue;
            };
            let extraction = |FileEntry { name, file, .. }| Extraction {
                target: Target::new(folder, &name),
                blob: file.blob,
                location: file.location,
                modified_at: file.modified_at,
            };
            let outcomes: Vec<_> =
                extract::extract(&snapshot.packs, files.into_iter().map(extraction).collect()).collect().await;
            outcomes.into_iter().filter_map(Result::err).for_each(|error| failures.add(error));
        }
        warn_of(&passed_over.lock());
        failures.finish("file", "written")
    }
}
