//! Numbers the events that no reader has asked for yet, so that the outbox stays short.

use std::time::Duration;

use async_trait::async_trait;

use super::{Round, Worker};
use crate::{error::Result, log::Log, model::Clock};

pub struct Sequence {
    pub clock: Clock,
    pub log: Log,
}

#[async_trait]
impl Worker for Sequence {
    fn name(&self) -> &'static str {
        "log"
    }

    fn longest_pause(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn step(&self, round: &Round) -> Result<()> {
        if round.is_dry_run() {
            return Ok(());
        }
        self.log.record_repeats(self.clock.now()).await?;
        for log in self.log.behind().await? {
            round.isolate(&log, self.log.catch_up(&log)).await?;
        }
        Ok(())
    }
}
