//! A batch that was built a file at a time has a pack for each, and a download a read for each. Once it is idle, they
//! become one.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Copier, Round, Urgency, Worker, copier::in_groups};
use crate::{
    batches::Heads,
    db::Db,
    error::Result,
    model::{Address, Clock},
    packs::{IfUnreadable, Spool},
    schema::{PACKS, TO_MERGE},
};

const IDLE_AFTER: Duration = Duration::from_mins(10);

pub struct Merge {
    pub db: Db,
    pub clock: Clock,
    pub spool: Spool,
    pub heads: Arc<Heads>,
    pub copier: Arc<Copier>,
}

#[async_trait]
impl Worker for Merge {
    fn name(&self) -> &'static str {
        "merge"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let mut queue = self.db.scan(TO_MERGE.rows().all());
        // Both copies are on the disk until the grace is over.
        while let Some(entry) = queue.next().await?
            && !self.spool.is_short()?
        {
            let address = entry.key()?;
            round.isolate(&address, self.merge(round, &address)).await?;
        }
        Ok(())
    }
}

impl Merge {
    async fn merge(&self, round: &Round, address: &Address) -> Result<()> {
        let head = self.heads.get(address).await?;
        let now = self.clock.now();
        let Some(life) = head.visible(now) else { return Ok(()) };
        if round.urgency == Urgency::Background && !life.updated_at.has_lasted(IDLE_AFTER, now) {
            return Ok(());
        }
        let mut packs = self.db.scan(PACKS.of(address).all()).all().await?;
        packs.retain(|(_, row)| row.life == life.number && row.is_small());
        in_groups(packs, |group| async move {
            let merged = match round.urgency {
                Urgency::DryRun => group.len() as u64,
                _ => self.copier.copy((address, life.number), &group, IfUnreadable::Fail, &round.throttle).await?,
            };
            round.count(|report| report.merged_packs += merged);
            Ok(())
        })
        .await
    }
}
