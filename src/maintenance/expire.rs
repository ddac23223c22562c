//! Ends the batches, entries of the trash, uploads and receipts whose time is up.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Round, Worker};
use crate::{
    batches::{Remover, due_in_trash},
    db::{Db, Entry},
    error::Result,
    model::{Address, Clock, CollectionName},
    receipts::Receipts,
    schema::{BATCHES_BY_EXPIRY, COLLECTIONS, CollectionRow, UPLOADS_BY_EXPIRY},
    uploads::Uploads,
};

pub struct Expire {
    pub db: Db,
    pub clock: Clock,
    pub remover: Arc<Remover>,
    pub uploads: Arc<Uploads>,
    pub receipts: Receipts,
}

#[async_trait]
impl Worker for Expire {
    fn name(&self) -> &'static str {
        "expire"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let collections = self.db.scan(COLLECTIONS.rows().all());
        round
            .for_each(collections, |name| format!("the collection {name}"), |name, row| self.batches(round, name, row))
            .await?;

        let uploads = self.db.scan(UPLOADS_BY_EXPIRY.rows().all().through(&self.clock.now()));
        let expire = |(_, (collection, id)), _| async move {
            let has_expired = round.is_dry_run() || self.uploads.expire(&collection, id).await?;
            round.count(|report| report.expired_uploads += u64::from(has_expired));
            Ok(())
        };
        round.for_each(uploads, |(_, (_, id))| format!("the upload {id}"), expire).await?;
        if round.is_dry_run() { Ok(()) } else { round.isolate("the receipts", self.receipts.forget_old()).await }
    }
}

impl Expire {
    async fn batches(
        &self,
        round: &Round,
        collection: CollectionName,
        row: Entry<CollectionName, CollectionRow>,
    ) -> Result<()> {
        let due = self.db.scan(BATCHES_BY_EXPIRY.of(&collection).all().through(&self.clock.now()));
        let address = |batch| Address::new(collection.clone(), batch);
        let expire = |(_, batch), _| async {
            let has_expired = round.is_dry_run() || self.remover.expire(&address(batch)).await?;
            round.count(|report| report.expired_batches += u64::from(has_expired));
            Ok(())
        };
        round.for_each(due, |(_, batch)| address(batch.clone()).to_string(), expire).await?;

        for due in due_in_trash(&collection, &row.value()?.trash_delay(), self.clock.now()) {
            let erase = |(_, (batch, life)), _| async move {
                let is_erased = round.is_dry_run() || self.remover.erase_if_due(&address(batch), life).await?;
                round.count(|report| report.erased_batches += u64::from(is_erased));
                Ok(())
            };
            round.for_each(self.db.scan(due), |(_, (batch, _))| address(batch.clone()).to_string(), erase).await?;
        }
        Ok(())
    }
}
