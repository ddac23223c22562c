//! The index keeps old values until it is compacted. A marker stands for each erasure that it may still hold.

use std::time::Duration;

use async_trait::async_trait;

use super::{LONGEST_STAY, Round, Urgency, Worker};
use crate::{
    db::{Db, Write},
    error::Result,
    index::Compaction,
    model::{Clock, Time},
    schema::TO_COMPACT,
};

pub struct Compact {
    pub db: Db,
    pub clock: Clock,
    /// How long erased rows may wait, so that one compaction serves many erasures.
    pub gather_for: Duration,
}

#[async_trait]
impl Worker for Compact {
    fn name(&self) -> &'static str {
        "compact"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let compacted = match (self.is_due(round.urgency).await?, round.is_dry_run()) {
            (is_due, true) => is_due,
            (true, false) => self.erase().await?,
            (false, false) => self.db.index().compact(Compaction::IfWorthwhile).await?,
        };
        round.count(|report| report.compacted = compacted);
        Ok(())
    }
}

impl Compact {
    async fn is_due(&self, urgency: Urgency) -> Result<bool> {
        let oldest = self.db.scan(TO_COMPACT.rows().all()).take(1).await?;
        let has_waited = |since: Time| since.has_lasted(self.gather_for.min(LONGEST_STAY), self.clock.now());
        Ok(oldest.first().is_some_and(|((since, _), ())| urgency != Urgency::Background || has_waited(*since)))
    }

    async fn erase(&self) -> Result<bool> {
        // Only the markers that were there before the compaction are covered by it.
        let covered = self.db.scan(TO_COMPACT.rows().all()).all().await?;
        let compacted = self.db.index().compact(Compaction::Erase).await?;
        let mut write = Write::default();
        for (marker, ()) in covered {
            write.delete(TO_COMPACT.rows().at(&marker));
            self.db.write_if_large(&mut write).await?;
        }
        self.db.write(write).await.map(|()| compacted)
    }
}
