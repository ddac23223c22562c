//! `batchvault salvage`. It reads only the packs' trailers, and changes nothing in the store.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    exit::Failure,
    folder::Target,
    output::{self, Format, count},
    scan::nested_name,
};
use crate::{
    model::{BatchId, Blob, CollectionName, Location, PackId},
    packs::{Packs, TrailerFile},
};

const READS_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Salvage {
    /// Where to write COLLECTION/BATCH/NAME; a file's earlier contents go under BATCH@TIME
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
        let packs = &Packs::at(self.packs.as_ref().unwrap_or(&self.data_dir))?;
        let (bar, mut written, mut failures) = (output::progress(None), 0, 0);
        let mut fail = |error: anyhow::Error| {
            bar.suspend(|| output::warn(&error));
            failures += 1;
        };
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
            let extractions = stream::iter(newest_first(packs, ids).await?).map(async |(pack, file, is_newest)| {
                let TrailerFile { name, written_at, offset, size, blake3, crc32 } = file;
                let folder = batch.folder_name()
                    + &if is_newest { String::new() } else { format!("@{written_at}").replace(':', "-") };
                let (target, location) =
                    (Target::new(&self.out, &nested_name(collection, &folder, &name)), Location { pack, offset });
                target
                    .extract(packs, Blob { size, blake3, crc32 }, (size > 0).then_some(location), written_at)
                    .await
                    .map(|()| bar.inc(size))
            });
            let outcomes: Vec<_> = extractions.buffered(READS_AT_ONCE).collect().await;
            outcomes.into_iter().for_each(|outcome| outcome.map_or_else(&mut fail, |()| written += 1));
        }
        bar.finish_and_clear();
        let (report, batches) =
            (json!({"file_count": written, "batch_count": batches.len(), "failures": failures}), batches.len() as u64);
        self.format.print(&report, format_args!("wrote {} of {}", count(written, "file"), count(batches, "batch")))?;
        ensure!(failures == 0, Failure::Damage(format!("{} could not be salvaged", count(failures, "item"))));
        Ok(())
    }
}

/// Each content of each name once, and whether it is that name's newest.
async fn newest_first(packs: &Packs, ids: &[PackId]) -> anyhow::Result<Vec<(PackId, TrailerFile, bool)>> {
    let mut files = Vec::new();
    for pack in ids {
        files.extend(packs.trailer(*pack).await?.files.into_iter().map(|file| (*pack, file)));
    }
    files.sort_by_key(|(_, file)| std::cmp::Reverse(file.written_at));
    let (mut contents, mut names) = (HashSet::new(), HashSet::new());
    files.retain(|(_, file)| contents.insert((file.name.clone(), file.blake3)));
    Ok(files
        .into_iter()
        .map(|(pack, file)| (names.insert(file.name.clone()), pack, file))
        .map(|(newest, pack, file)| (pack, file, newest))
        .collect())
}
