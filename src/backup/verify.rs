//! Checks the rows against each other, every blob against its BLAKE3, and every pack against the rows.
//!
//! It runs beside writers. What looks wrong in a batch that changed meanwhile is left for the next run.

use std::{collections::HashSet, sync::Arc};

use futures_util::{TryStreamExt, future::try_join_all};
use itertools::Itertools;

use super::{
    Finding, Verification,
    batch_rows::{BatchRows, LifeRows},
};
use crate::{
    batches::{Damage, Heads, Mutation, Ownership},
    blobs::is_known,
    collections::Collections,
    db::{Db, Plan},
    error::Result,
    index,
    model::{Address, PackId, Totals},
    packs::{self, Packs, Trailer},
    schema::{BatchScan, Cause, Life, Listings, PackRow, collections_in_keys, derived_rows},
};

const AT_ONCE: usize = 4;
/// About what reading a trailer costs a disk, in bytes of sequential reading.
const SEEK_BYTES: u64 = 64 << 10;

pub struct Verifier {
    pub db: Db,
    pub packs: Packs,
    pub heads: Arc<Heads>,
    pub collections: Arc<Collections>,
    pub damage: Arc<Damage>,
}

impl Verifier {
    /// Marks damaged packs, so that an upload heals them, and unmarks those that read back again.
    pub async fn verify(&self, check: &Verification<'_>) -> Result<()> {
        for collection in collections_in_keys(&self.db).await? {
            let stripes = self.collections.stripes(&collection).await?;
            let mut sum = Totals::default();
            let mut batches = BatchScan::<BatchRows>::new(&self.db, &collection, None);
            while let Some(page) = batches.next().await? {
                sum = page.iter().flat_map(|rows| &rows.head).fold(sum, |sum, head| sum + head.totals());
                self.verify_batches(&page, check).await?;
            }
            // Stored bytes also count resumable uploads.
            let recorded = Totals { stored_bytes: sum.stored_bytes, ..stripes.sum() };
            if recorded != sum && self.collections.stripes(&collection).await?.is_same_as(&stripes) {
                let cause = format!("its totals say {} batches of {} bytes", recorded.batch_count, recorded.size);
                let cause = format!("{cause}, and it has {} of {}", sum.batch_count, sum.size);
                (check.report)(Finding::DamagedRows { collection, batch: None, cause });
            }
        }
        self.verify_packs_and_journal(check).await
    }

    pub(super) async fn verify_batches(&self, page: &[BatchRows], check: &Verification<'_>) -> Result<()> {
        for few in page.chunks(AT_ONCE) {
            try_join_all(few.iter().map(|rows| self.verify_batch(rows, check))).await?;
        }
        Ok(())
    }

    async fn verify_batch(&self, rows: &BatchRows, check: &Verification<'_>) -> Result<()> {
        let address @ Address { collection, batch, .. } = &rows.address;
        let head = rows.head.clone().unwrap_or_default();
        let is_listed = self.db.has_all(derived_rows(address, &head, Listings::All(&rows.attributes()))).await?;
        let contradiction = rows.contradiction().or((!is_listed).then(|| "a listing row is lost".into()));
        let forgotten = rows.current().and_then(|(life, rows)| rows.forgotten_pack(life));
        let is_suspect = contradiction.is_some() || forgotten.is_some();
        if is_suspect && (rows.has_undecodable_row || self.heads.get(address).await? == head) {
            let collection = collection.clone();
            let batch = batch.clone();
            if let Some(cause) = contradiction {
                (check.report)(Finding::DamagedRows { collection, batch: Some(batch), cause });
            } else if let Some(pack) = forgotten {
                self.schedule_erasure(address).await?;
                let location = self.packs.storage.location(&Packs::path(pack));
                (check.report)(Finding::UnusedPack { location, collection, batch });
            }
        }
        match rows.current() {
            Some((life, rows)) => self.verify_blobs(address, life, rows, check).await,
            None => Ok(()),
        }
    }

    async fn verify_blobs(
        &self,
        address: &Address,
        life: &Life,
        rows: &LifeRows,
        check: &Verification<'_>,
    ) -> Result<()> {
        let stored =
            rows.live(life).filter_map(|(key, file)| Some((file.location?, (key, file.blob)))).into_group_map();
        let blobs = stored.iter().map(|(location, files)| (*location, files[0].1)).collect();
        let mut damaged = HashSet::new();
        for (location, error) in self.packs.check(blobs, &check.throttle, check.progress).await? {
            damaged.insert(location.pack);
            for ((name, version), _) in &stored[&location] {
                // A pack that the batch should own and does not is reported with the rows.
                if self.damage.mark(address, name, location.pack, &error).await? == Ownership::Owned {
                    let Address { collection, batch, .. } = address.clone();
                    let cause = error.to_string();
                    (check.report)(Finding::DamagedFile {
                        collection,
                        batch,
                        name: name.clone(),
                        version: *version,
                        cause,
                    });
                }
            }
        }
        for (pack, row) in &rows.packs {
            if row.is_damaged && !damaged.contains(pack) {
                self.heads.update_pack(address, *pack, |row| PackRow { is_damaged: false, ..row }).await?;
            }
        }
        Ok(())
    }

    async fn schedule_erasure(&self, address: &Address) -> Result<()> {
        let plan = |mut mutation: Mutation| async move {
            if mutation.head.life.is_none() {
                return Ok(Plan::Done(()));
            }
            mutation.schedule_erasure(Cause::Purge, mutation.now);
            Ok(mutation.finish(()))
        };
        self.heads.mutate(address, plan).await
    }

    pub(super) async fn verify_packs_and_journal(&self, check: &Verification<'_>) -> Result<()> {
        let verify = |pack| async move {
            check.throttle.pass(SEEK_BYTES).await;
            self.verify_pack(pack).await.map(|finding| finding.into_iter().for_each(check.report))
        };
        self.packs.list().err_into().try_for_each_concurrent(AT_ONCE, verify).await?;
        match self.db.index().check(&check.throttle).await {
            Err(index::Error::Damaged(cause)) => (check.report)(Finding::DamagedJournal { cause }),
            other => other?,
        }
        Ok(())
    }

    async fn verify_pack(&self, pack: PackId) -> Result<Option<Finding>> {
        // It may be half written, and not listed yet.
        if self.packs.storage.log().is_some_and(|log| log.has(pack)) {
            return Ok(None);
        }
        let finding = match self.packs.trailer(pack).await {
            Ok(trailer) if is_known(&self.db, pack, &trailer).await? => return Ok(None),
            Ok(Trailer { collection, batch, .. }) => {
                Finding::UnknownPack { location: self.packs.storage.location(&Packs::path(pack)), collection, batch }
            }
            Err(packs::Error::Unreadable(cause)) => Finding::DamagedTrailer { cause },
            Err(error) => return Err(error.into()),
        };
        // The collector may have deleted it since it was listed.
        Ok(self.packs.storage.size(&Packs::path(pack)).await?.map(|_| finding))
    }
}
