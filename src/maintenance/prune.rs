//! Applies each collection's `keep_versions`.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Round, Worker};
use crate::{
    batches::Remover,
    db::{Db, Entry},
    error::Result,
    model::{Address, CollectionName},
    schema::{BATCHES_BY_GENERATIONS, COLLECTIONS, CollectionRow},
};

pub struct Prune {
    pub db: Db,
    pub remover: Arc<Remover>,
}

#[async_trait]
impl Worker for Prune {
    fn name(&self) -> &'static str {
        "prune"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let collections = self.db.scan(COLLECTIONS.rows().all());
        round
            .for_each(
                collections,
                |name| format!("the collection {name}"),
                |name, row| self.collection(round, name, row),
            )
            .await
    }
}

impl Prune {
    async fn collection(
        &self,
        round: &Round,
        name: CollectionName,
        row: Entry<CollectionName, CollectionRow>,
    ) -> Result<()> {
        let Some(keep) = row.value()?.policy.keep_versions else { return Ok(()) };
        let over_limit = self.db.scan(BATCHES_BY_GENERATIONS.of(&name).all().after(&keep.get()));
        let address = |batch| Address::new(name.clone(), batch);
        let prune = |(_, batch), _| async {
            let versions = self.remover.prune(&address(batch), round.is_dry_run()).await?;
            round.count(|report| report.pruned_versions += versions);
            Ok(())
        };
        round.for_each(over_limit, |(_, batch)| address(batch.clone()).to_string(), prune).await
    }
}
