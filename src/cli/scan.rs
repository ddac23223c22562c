//! `batchvault scan`.

use std::{path::PathBuf, pin::pin};

use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::{
    exit::Setbacks,
    extract::{self, Extraction},
    folder::Target,
    output,
};
use crate::{
    backup::snapshot::{Found, Search, Shard, Snapshot},
    http::views::{FileView, select},
    model::{BatchId, CollectionName, Columns, Condition, FileEntry, FileName, Time},
    search::{BatchFilter, FileFilter},
};

#[derive(clap::Args)]
pub struct Scan {
    /// A snapshot's folder, or its s3:// location
    snapshot: PathBuf,
    /// Print batches, and not files
    #[arg(long, conflicts_with_all = ["content_type", "name", "min_size", "max_size", "extract"])]
    batches: bool,
    /// Only this collection
    #[arg(long, value_name = "NAME")]
    collection: Option<CollectionName>,
    /// Only batch ids that start with this
    #[arg(long, default_value = "", hide_default_value = true)]
    prefix: String,
    /// Only batch ids from this one on
    #[arg(long, value_name = "ID")]
    from: Option<BatchId>,
    /// Only batch ids before this one
    #[arg(long, value_name = "ID")]
    to: Option<BatchId>,
    /// Only batches created at or after this time
    #[arg(long, value_name = "TIME")]
    since: Option<Time>,
    /// Only batches created before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Time>,
    /// Only batches that are, or are not, on hold
    #[arg(long)]
    hold: Option<bool>,
    /// Only where the attributes match, such as 'amount>=100'; repeat it for several
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// Only content types that start with this, such as image/
    #[arg(long = "type", value_name = "TYPE")]
    content_type: Option<String>,
    /// Only names that match this pattern, with * and ?
    #[arg(long, value_name = "GLOB")]
    name: Option<String>,
    /// Only files of at least this size
    #[arg(long, value_name = "BYTES")]
    min_size: Option<u64>,
    /// Only files of at most this size
    #[arg(long, value_name = "BYTES")]
    max_size: Option<u64>,
    /// Print only these attributes
    #[arg(long, value_name = "NAME,…")]
    columns: Option<Columns>,
    /// Search one of n equal parts, from 1/n to n/n
    #[arg(long, value_name = "i/n")]
    shard: Option<Shard>,
    /// Also write the files, as DIR/COLLECTION/BATCH/NAME
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,
}

#[derive(Serialize)]
struct Line<'a> {
    collection: &'a CollectionName,
    batch: &'a BatchId,
    #[serde(flatten)]
    file: FileView<'a>,
}

/// Where a stored file goes in a folder of many batches.
pub fn nested_name(collection: &str, batch: &str, name: &FileName) -> FileName {
    FileName::stored(&format!("{collection}/{batch}/{}", name.as_str()))
}

impl Scan {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { collection, from, to, since, until, hold, shard, columns, extract, .. } = self;
        let batches = BatchFilter { since, until, hold, ..BatchFilter::new(&self.prefix, self.conditions)? };
        let files = FileFilter::new(self.content_type, self.name.as_deref(), self.min_size, self.max_size)?;
        let search = Search { collection, from, to, batches, files: (!self.batches).then_some(files), shard };
        let snapshot = Snapshot::open(&self.snapshot).await?;
        let keeps_files = extract.is_some();
        let render = move |finds: Vec<Found>| {
            let mut lines = Vec::new();
            let mut files = Vec::new();
            for found in finds {
                match found {
                    Found::Batch(batch) => serde_json::to_writer(&mut lines, &select(batch, columns.as_ref()))?,
                    Found::File(collection, batch, entry) => {
                        let file = FileView::new(&entry, columns.as_ref());
                        serde_json::to_writer(&mut lines, &Line { collection: &collection, batch: &batch, file })?;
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
        let mut setbacks = Setbacks::default();
        while let Some((lines, files)) = groups.try_next().await?.transpose()? {
            output::bytes(&lines)?;
            let Some(folder) = &extract else { continue };
            let extraction = |FileEntry { name, file, .. }| Extraction {
                target: Target::new(folder, &name),
                blob: file.blob,
                location: file.location,
                modified_at: file.modified_at,
            };
            let outcomes: Vec<_> =
                extract::extract(&snapshot.packs, files.into_iter().map(extraction).collect()).collect().await;
            outcomes.into_iter().filter_map(Result::err).for_each(|error| setbacks.add(error));
        }
        setbacks.finish("file", "written")
    }
}
