//! Applies each collection's `keep_versions`.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Round, Worker};
use crate::{
    batches::Remover,
    db::{Db, Entry},
    error::Result,
    model::{Address, BatchId, Clock, CollectionName},
    schema::{BATCHES_BY_GENERATIONS, BATCHES_BY_SURPLUS, COLLECTIONS, CollectionRow},
};

pub struct Prune {
    pub db: Db,
    pub clock: Clock,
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
        let row = row.value()?;
        let keep = row.keep_versions();
        let describe = |batch: &BatchId| Address::new(name.clone(), batch.clone()).to_string();
        let prune = |batch| async {
            let versions = self.remover.prune(&Address::new(name.clone(), batch), round.is_dry_run()).await?;
            round.count(|report| report.pruned_versions += versions);
            Ok(())
        };
        let grown = self.db.scan(BATCHES_BY_GENERATIONS.of(&name).all().after(&keep));
        round.for_each(grown, |(_, batch)| describe(batch), |(_, batch), _| prune(batch)).await?;

        let waiting = BATCHES_BY_SURPLUS.of(&name);
        for under_other_setting in [waiting.all().before(&keep), waiting.all().after(&keep)] {
            round
                .for_each(
                    self.db.scan(under_other_setting),
                    |(_, (_, batch))| describe(batch),
                    |(_, (_, batch)), _| prune(batch),
                )
                .await?;
        }
        for due in row.trash_delay().due(self.clock.now()) {
            let due = self.db.scan(waiting.under(&keep).all().within(&due));
            round.for_each(due, |(_, batch)| describe(batch), |(_, batch), _| prune(batch)).await?;
        }
        Ok(())
    }
}
