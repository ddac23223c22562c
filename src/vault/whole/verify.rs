//! Checks the rows against each other, every blob against its BLAKE3, and every pack against the rows.
//!
//! It runs beside writers. What looks wrong in a batch that changed meanwhile is left for the next run.

use std::{collections::HashSet, fmt};

use futures_util::{TryStreamExt, future::try_join_all};
use itertools::Itertools;
use serde::Serialize;

use super::gather::BatchRows;
use crate::{
    index::{self, Key},
    model::{BatchId, CollectionName, FileName, PackId, Version},
    packs::{self, Packs, Trailer},
    throttle::Throttle,
    vault::{Address, Result, Totals, Vault, head::Head, loose, mutation::derived_rows, sweep::AT_ONCE, uploads},
};

#[derive(Debug, Serialize)]
#[serde(tag = "finding", rename_all = "snake_case")]
pub enum Finding {
    DamagedFile {
        collection: CollectionName,
        batch: BatchId,
        name: FileName,
        version: Version,
        cause: String,
    },
    DamagedRows {
        collection: CollectionName,
        batch: Option<BatchId>,
        cause: String,
    },
    DamagedJournal {
        cause: String,
    },
    /// Its files may be sound, but a salvage could not name them.
    DamagedTrailer {
        cause: String,
    },
    /// No row mentions it. It is never deleted.
    UnknownPack {
        location: String,
        collection: CollectionName,
        batch: Option<BatchId>,
    },
}

impl fmt::Display for Finding {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |collection, batch: Option<&BatchId>| match batch {
            Some(batch) => format!("the batch {batch} in {collection}"),
            None => format!("the collection {collection}"),
        };
        match self {
            Self::DamagedFile { collection, batch, name, version, cause } => {
                write!(
                    output,
                    "damaged file: {name} (version {version}) of {}: {cause}",
                    place(collection, Some(batch))
                )
            }
            Self::DamagedRows { collection, batch, cause } => {
                write!(output, "damaged rows: {}: {cause}", place(collection, batch.as_ref()))
            }
            Self::DamagedJournal { cause } => write!(output, "damaged journal: {cause}"),
            Self::DamagedTrailer { cause } => write!(output, "damaged pack: {cause}"),
            Self::UnknownPack { location, collection, batch } => {
                write!(output, "unknown pack: {location}, written for {}", place(collection, batch.as_ref()))
            }
        }
    }
}

pub struct Verification<'a> {
    pub throttle: Throttle,
    pub report: &'a (dyn Fn(Finding) + Sync),
    /// Gets the bytes of blobs as they are read.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

impl Vault {
    /// Marks damaged batches, so that an upload heals them, and unmarks those that read back again.
    pub async fn verify(&self, check: &Verification<'_>) -> Result<()> {
        for collection in self.collections_in_keys().await? {
            let (before, mut sum) = (self.tally(&collection).await?, Totals::default());
            let mut batches = self.whole_batches(&collection, Key::new());
            while let Some(page) = batches.next().await? {
                sum = page.iter().flat_map(|rows| &rows.head).fold(sum, |sum, head| sum.plus(head.totals()));
                self.verify_batches(&page, check).await?;
            }
            let recorded = Totals { stored_bytes: sum.stored_bytes, ..before.with_expired };
            if recorded != sum && self.tally(&collection).await?.unchanged == before.unchanged {
                let cause = format!("its totals say {} batches of {} bytes", recorded.batch_count, recorded.size);
                let cause = format!("{cause}, and it has {} of {}", sum.batch_count, sum.size);
                (check.report)(Finding::DamagedRows { collection, batch: None, cause });
            }
        }
        self.verify_packs_and_journal(check).await
    }

    pub(super) async fn verify_batches(&self, page: &[BatchRows], check: &Verification<'_>) -> Result<()> {
        for few in page.chunks(AT_ONCE / 4) {
            try_join_all(few.iter().map(|rows| self.verify_batch(rows, check))).await?;
        }
        Ok(())
    }

    async fn verify_batch(&self, rows: &BatchRows, check: &Verification<'_>) -> Result<()> {
        let (address @ Address { collection, batch, .. }, head) =
            (&rows.address, rows.head.clone().unwrap_or_default());
        let listings = derived_rows(address, &head);
        let keys: Vec<Key> = std::iter::once(address.head()).chain(listings.keys().cloned()).collect();
        let mut fetched = self.fetch(keys).await?;
        if fetched.optional::<Head>()? == rows.head {
            let is_listed = listings.into_values().all(|value| fetched.raw() == Some(value));
            if let Some(cause) = rows.contradiction().or((!is_listed).then(|| "a listing row is lost".into())) {
                let (collection, batch) = (collection.clone(), Some(batch.clone()));
                (check.report)(Finding::DamagedRows { collection, batch, cause });
            }
        }
        let stored = rows.live(&head).filter_map(|(key, file)| Some((file.location?, (key, file.blob))));
        let stored = stored.into_group_map();
        let blobs: Vec<_> = stored.iter().map(|(location, files)| (*location, files[0].1)).collect();
        let mut sound: HashSet<PackId> = head.damaged_packs.iter().copied().collect();
        for (location, error) in self.packs.check(blobs, &check.throttle, check.progress).await? {
            sound.remove(&location.pack);
            for ((name, version), _) in &stored[&location] {
                if self.mark_damaged(address, name, location, &error).await? {
                    let (collection, batch, name, cause) =
                        (collection.clone(), batch.clone(), name.clone(), error.to_string());
                    (check.report)(Finding::DamagedFile { collection, batch, name, version: *version, cause });
                }
            }
        }
        if !sound.is_empty() {
            let mut mutation = self.begin(address).await?;
            mutation.head.damaged_packs.retain(|pack| !sound.contains(pack));
            self.apply(mutation).await?;
        }
        Ok(())
    }

    pub(super) async fn verify_packs_and_journal(&self, check: &Verification<'_>) -> Result<()> {
        /// About what reading a trailer costs a disk, in bytes of sequential reading.
        const SEEK_BYTES: u64 = 64 << 10;
        let verify = |pack| async move {
            check.throttle.pass(SEEK_BYTES).await;
            self.verify_pack(pack).await.map(|finding| finding.into_iter().for_each(check.report))
        };
        self.packs.list().err_into().try_for_each_concurrent(AT_ONCE / 4, verify).await?;
        let read_journal = async {
            let mut pages = self.index.0.export().await?;
            while let Some(page) = pages.try_next().await? {
                check.throttle.pass(page.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum()).await;
            }
            Ok(())
        };
        match read_journal.await {
            Err(index::Error::Damaged(cause)) => (check.report)(Finding::DamagedJournal { cause }),
            other => other?,
        }
        Ok(())
    }

    async fn verify_pack(&self, pack: PackId) -> Result<Option<Finding>> {
        let finding = match self.packs.trailer(pack).await {
            Ok(Trailer { collection, batch, files, .. }) => {
                let owner = match &batch {
                    Some(batch) => Some(Address::new(collection.clone(), batch.clone()).pack(pack)),
                    None => files.first().and_then(|file| uploads::segment_key(&collection, &file.name)),
                };
                // One call sees whole writes, so a pack that is changing hands is found on one side.
                let rows = self.index.multi_get(owner.into_iter().chain([loose::key(pack)]).collect()).await?;
                if rows.iter().any(Option::is_some) {
                    return Ok(None);
                }
                Finding::UnknownPack { location: self.packs.storage.location(&Packs::path(pack)), collection, batch }
            }
            Err(packs::Error::Unreadable(cause)) => Finding::DamagedTrailer { cause },
            Err(error) => return Err(error.into()),
        };
        // The sweeper may have deleted it since it was listed.
        Ok(self.packs.storage.size(&Packs::path(pack)).await?.map(|_| finding))
    }
}
