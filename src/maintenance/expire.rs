//! Ends the batches, uploads and receipts whose time is up.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Round, Worker};
use crate::{
    batches::Remover,
    db::Db,
    error::Result,
    model::{Address, Clock, CollectionName},
    receipts::Receipts,
    schema::{BATCHES_BY_EXPIRY, COLLECTIONS, UPLOADS_BY_EXPIRY},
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
            .for_each(collections, |name| format!("the collection {name}"), |name, _| self.batches(round, name))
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
    async fn batches(&self, round: &Round, collection: CollectionName) -> Result<()> {
        let due = self.db.scan(BATCHES_BY_EXPIRY.of(&collection).all().through(&self.clock.now()));
        let address = |batch| Address::new(collection.clone(), batch);
        let expire = |(_, batch), _| async {
            let has_expired = round.is_dry_run() || self.remover.expire(&address(batch)).await?;
            round.count(|report| report.expired_batches += u64::from(has_expired));
            Ok(())
        };
        round.for_each(due, |(_, batch)| address(batch.clone()).to_string(), expire).await
    }
}
