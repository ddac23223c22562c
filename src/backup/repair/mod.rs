//! Makes the rows agree again after a journal repair has dropped some writes. No server runs meanwhile.

mod batch;

use std::collections::HashMap;

use futures_util::TryStreamExt;

use super::{batch_rows::BatchRows, verify::all_logs};
use crate::{
    blobs::list_if_unknown,
    collections::add_totals,
    db::{Db, RowSet, Write},
    error::Result,
    log::Log,
    model::{Address, BatchId, Clock, CollectionName, Epoch, FORMAT_VERSION, PackId, StoreId, Totals},
    packs::{self, Packs, Spool, Stamp},
    schema::{
        BATCHES_BY_CONTENT, BATCHES_BY_EXPIRY, BATCHES_BY_GENERATIONS, BATCHES_BY_ID, BATCHES_BY_SURPLUS,
        BATCHES_BY_TEXT, BATCHES_BY_TIME, BATCHES_BY_VALUE, BatchScan, COLLECTIONS, CollectionRow, DAMAGED_BATCHES,
        EPOCH, EpochRow, HOLDS, HOOK_POSITIONS, PositionRow, STORE, Stage, TO_DESCRIBE, TO_ERASE, TO_MERGE, TO_REPACK,
        TOTALS, TRASH_BY_BATCH, TRASH_BY_ID, TRASH_BY_TIME, TRASH_BY_WAIT, UNOWNED_PACKS, UPGRADE, UPLOADS,
        UnownedPackRow, collections_in_keys, content_rows, file_attribute_rows, pack_rows, set_stage, upgrade,
    },
    throttle::Throttle,
};

/// Holds, under `packs/`, a copy of every pack that has bytes which a repair left without rows.
pub const LOST_AND_FOUND: &str = "lost+found";
const TRAILERS_AT_ONCE: usize = 8;

pub struct Repairer {
    pub db: Db,
    pub clock: Clock,
    pub packs: Packs,
    pub spool: Spool,
    /// This run has rebuilt the journal, and has lost no write.
    pub has_all_writes: bool,
}

/// A batch that lost something, or without a batch, a log that did.
pub struct Loss {
    pub collection: Option<CollectionName>,
    pub batch: Option<BatchId>,
    pub what: String,
}

impl Loss {
    fn of(Address { collection, batch, .. }: &Address, what: String) -> Self {
        Self { collection: Some(collection.clone()), batch: Some(batch.clone()), what }
    }
}

impl Repairer {
    pub async fn repair(&self, Stamp { store, format }: Stamp) -> Result<Vec<Loss>> {
        let db = &self.db;
        let has_new_journal = db.get(STORE.rows().only()).await?.is_none_or(|row| row.stage == Stage::Repairing);
        set_stage(db, store, Stage::Repairing).await?;
        if format < FORMAT_VERSION || db.get(UPGRADE.rows().only()).await?.is_some() {
            upgrade(db, &self.packs, &self.spool, &self.clock, store).await?;
        }
        let collections = collections_in_keys(db).await?;
        let mut losses = Vec::new();
        for collection in &collections {
            let mut batches = BatchScan::<BatchRows>::new(db, collection, None);
            while let Some(page) = batches.next().await? {
                for rows in page {
                    losses.extend(self.repair_batch(rows).await?);
                }
            }
        }

        let mut write = Write::default();
        db.delete_range(&mut write, DAMAGED_BATCHES.rows().all()).await?;
        db.delete_range(&mut write, TO_DESCRIBE.rows().all()).await?;
        db.delete_range(&mut write, TO_ERASE.rows().all()).await?;
        db.delete_range(&mut write, TO_MERGE.rows().all()).await?;
        db.delete_range(&mut write, TO_REPACK.rows().all()).await?;
        db.write(write).await?;
        for collection in &collections {
            self.derive_again(collection).await?;
        }
        self.list_unknown_packs(store).await?;
        losses.extend(self.set_pending_aside().await?);
        let logs = Log::new(db.clone(), self.clock.clone());
        for log in all_logs(db).await? {
            losses.extend(logs.mend(&log).await?.map(|what| Loss {
                collection: log.collection().cloned(),
                batch: None,
                what,
            }));
        }
        if has_new_journal && !self.has_all_writes {
            self.begin_epoch(&logs).await?;
        }
        set_stage(db, store, Stage::Ready).await.map(|()| losses)
    }

    /// The logs may have lost their ends, which readers and hooks have been past.
    async fn begin_epoch(&self, logs: &Log) -> Result<()> {
        let mut write = Write::default();
        write.put(EPOCH.rows().only(), &EpochRow(Epoch::generate()));
        let ends: HashMap<_, _> = logs.heads().await?.into_iter().map(|(log, head)| (log, head.seq)).collect();
        for (key, position) in self.db.scan(HOOK_POSITIONS.rows().all()).all().await? {
            let last_seq = position.last_seq.min(ends.get(&(&key.1).into()).copied().unwrap_or(0));
            write.put(HOOK_POSITIONS.rows().at(&key), &PositionRow { last_seq, ..position });
        }
        self.db.write(write).await
    }

    /// Writes the listings, queues and totals anew from the heads.
    async fn derive_again(&self, collection: &CollectionName) -> Result<()> {
        let db = &self.db;
        let mut write = Write::default();
        db.delete_range(&mut write, BATCHES_BY_ID.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_TIME.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_VALUE.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_TEXT.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_CONTENT.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_EXPIRY.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_GENERATIONS.of(collection).all()).await?;
        db.delete_range(&mut write, BATCHES_BY_SURPLUS.of(collection).all()).await?;
        db.delete_range(&mut write, TRASH_BY_BATCH.of(collection).all()).await?;
        db.delete_range(&mut write, TRASH_BY_TIME.of(collection).all()).await?;
        db.delete_range(&mut write, TRASH_BY_WAIT.of(collection).all()).await?;
        db.delete_range(&mut write, TRASH_BY_ID.of(collection).all()).await?;
        db.delete_range(&mut write, HOLDS.of(collection).all()).await?;
        db.delete_range(&mut write, TOTALS.of(collection).all()).await?;
        db.write(std::mem::take(&mut write)).await?;

        let mut keeps_any = false;
        let mut marks = RowSet::default();
        let mut totals = Totals::default();
        let mut batches = BatchScan::<BatchRows>::new(db, collection, None);
        while let Some(page) = batches.next().await? {
            for rows @ BatchRows { address, head, lives, .. } in &page {
                totals = head.iter().fold(totals, |totals, head| totals + head.totals());
                keeps_any |= rows.kept().next().is_some();
                write.update(RowSet::default(), rows.derived());
                write.update(RowSet::default(), content_rows(address, rows.listed_contents.iter().copied()));
                marks.extend(file_attribute_rows(address, lives.values().flat_map(|life| life.files.values())));
                for (pack, row) in lives.values().flat_map(|life| &life.packs) {
                    write.update(RowSet::default(), pack_rows(address, *pack, Some(row)));
                    write.delete(UNOWNED_PACKS.rows().at(pack));
                }
            }
            db.write_if_large(&mut write).await?;
        }
        let uploads = db.scan(UPLOADS.of(collection).all()).all().await?;
        totals.stored_bytes += uploads.iter().map(|(_, upload)| upload.length.cast_signed()).sum::<i64>();
        add_totals(&mut write, collection, totals, 0, None);
        let slot = COLLECTIONS.rows().at(collection);
        let now = self.clock.now();
        if let Some(row) = db.get(slot.clone()).await?.or(keeps_any.then(|| CollectionRow::new(now))) {
            write.put(slot, &CollectionRow { content_index_switched: Some(now), ..row });
        }
        write.update(RowSet::default(), marks);
        db.write(write).await
    }

    /// A pack's listing can have been lost along with its commit.
    async fn list_unknown_packs(&self, store: StoreId) -> Result<()> {
        let list = |pack| async move {
            match self.packs.trailer(pack).await {
                Ok(trailer) if trailer.store == store => {
                    list_if_unknown(&self.db, pack, trailer, self.clock.now()).await
                }
                // `verify` reports these.
                Ok(_) | Err(packs::Error::Unreadable(_)) => Ok(()),
                Err(error) => Err(error.into()),
            }
        };
        self.packs.list().err_into().try_for_each_concurrent(TRAILERS_AT_ONCE, list).await
    }

    /// A pack that is still pending may be one whose commit was lost.
    async fn set_pending_aside(&self) -> Result<Vec<Loss>> {
        let mut losses = Vec::new();
        for (pack, row) in self.db.scan(UNOWNED_PACKS.rows().all()).all().await? {
            if let UnownedPackRow::Pending { since, collection, batch: Some(batch), .. } = row {
                self.set_aside(vec![pack]).await?;
                losses.push(Loss::of(&Address::new(collection, batch), format!("the upload of {since} has no commit")));
            }
        }
        Ok(losses)
    }

    async fn set_aside(&self, packs: Vec<PackId>) -> Result<()> {
        let pairs = packs.into_iter().map(Packs::path).map(|path| (path.clone(), format!("{LOST_AND_FOUND}/{path}")));
        Ok(self.packs.storage.copy(pairs.collect(), &Throttle::default()).await.map(drop)?)
    }
}
