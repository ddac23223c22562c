//! `batchvault salvage`. It reads only the packs' trailers, and changes nothing in the store.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    exit::PartialFailures,
    extract::{Extraction, extract},
    folder::Target,
    output::{self, Format, count},
    scan::nested_name,
};
use crate::{
    backend,
    model::{BatchId, CollectionName, FileName, Location, PackId},
    packs::{PackLog, Packs, TrailerFile},
};

const READS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Salvage {
    /// Where to write COLLECTION/BATCH/NAME; a file's earlier contents go under COLLECTION@earlier/BATCH@TIME
    out: PathBuf,
    /// The folder that has packs/ in it
    #[arg(long, env = "BATCHVAULT_DATA_DIR", default_value = "batchvault-data", value_name = "DIR")]
    data_dir: PathBuf,
    /// The place in a bucket that has packs/ in it
    #[arg(long, env = "BATCHVAULT_PACKS", value_name = "s3://BUCKET/PREFIX")]
    packs: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Salvage {
    pub async fn run(self) -> anyhow::Result<()> {
        // A running server keeps its own packs whole.
        if self.packs.is_none()
            && PackLog::is_left_in(&self.data_dir)
            && let Ok(_lock) = backend::lock(&self.data_dir)
        {
            PackLog::open(&self.data_dir).context("cannot recover the last small packs from their log")?;
        }
        let packs = &Packs::at(self.packs.as_ref().unwrap_or(&self.data_dir))?;
        let bar = output::progress(None);
        let mut written = 0;
        let mut failures = PartialFailures::default();
        let mut fail = |error: anyhow::Error| bar.suspend(|| failures.add(error));
        let ids: Vec<PackId> = packs.list().try_collect().await?;
        ensure!(!ids.is_empty(), "there are no packs in {}", packs.storage.location("packs"));
        let mut trailers =
            stream::iter(ids).map(async |pack| (pack, packs.trailer(pack).await)).buffered(READS_AT_ONCE);
        let mut batches = BTreeMap::<(CollectionName, BatchId), Vec<PackId>>::new();
        while let Some((pack, trailer)) = trailers.next().await {
            match trailer {
                Ok(trailer) => trailer
                    .batch
                    .into_iter()
                    .for_each(|batch| batches.entry((trailer.collection.clone(), batch)).or_default().push(pack)),
                Err(error) => fail(error.into()),
            }
        }
        for ((collection, batch), ids) in &batches {
            let extractions = newest_first(packs, ids).await?.into_iter().map(|(pack, file, is_newest)| {
                let blob = file.blob();
                let TrailerFile { name, written_at, offset, size, .. } = file;
                let mut outer = collection.as_str().to_owned();
                let mut inner = batch.folder_name();
                if !is_newest {
                    outer += "@earlier";
                    inner += &format!("@{written_at}").replace(':', "-");
                }
                let target = Target::new(&self.out, &nested_name(&outer, &inner, &name));
                let location = (size > 0).then_some(Location { pack, offset });
                Extraction { target, blob, location, modified_at: written_at }
            });
            let outcomes = extract(packs, extractions.collect()).map_ok(|size| bar.inc(size));
            let outcomes: Vec<_> = outcomes.collect().await;
            outcomes.into_iter().for_each(|outcome| outcome.map_or_else(&mut fail, |()| written += 1));
        }
        bar.finish_and_clear();
        let report = json!({"file_count": written, "batch_count": batches.len(), "failures": failures.count});
        let batches = batches.len() as u64;
        self.format.print(&report, format_args!("wrote {} of {}", count(written, "file"), count(batches, "batch")))?;
        failures.finish("item", "salvaged")
    }
}

/// Each content of each name once, and whether no newer file or folder has its place.
async fn newest_first(packs: &Packs, ids: &[PackId]) -> anyhow::Result<Vec<(PackId, TrailerFile, bool)>> {
    let mut files = Vec::new();
    let mut trailers = stream::iter(ids).map(async |pack| (*pack, packs.trailer(*pack).await)).buffered(READS_AT_ONCE);
    while let Some((pack, trailer)) = trailers.next().await {
        files.extend(trailer?.files.into_iter().map(|file| (pack, file)));
    }
    files.sort_by_key(|(_, file)| std::cmp::Reverse(file.written_at));
    let mut contents = HashSet::new();
    let mut newest = BTreeSet::new();
    files.retain(|(_, file)| contents.insert((file.name.clone(), file.blake3)));
    let mut take_place = |name: &FileName| {
        let as_folder = format!("{}/", name.as_str());
        let is_folder =
            newest.range(as_folder.clone()..).next().is_some_and(|next: &String| next.starts_with(&as_folder));
        !is_folder && !name.folders().any(|folder| newest.contains(folder)) && newest.insert(name.as_str().to_owned())
    };
    let placed = files.into_iter().map(|(pack, file)| {
        let is_newest = take_place(&file.name);
        (pack, file, is_newest)
    });
    Ok(placed.collect())
}
