//! Removes the rows that a delete, an expiry or a prune has left dead, and finds the packs that hold dead bytes.

mod census;
mod ended;
mod pruned;

use std::sync::Arc;

use async_trait::async_trait;

use super::{Round, Worker};
use crate::{
    batches::Heads,
    blobs::Blobs,
    db::{Db, Entry, Plan, Slot, Write},
    error::Result,
    memory::Memory,
    model::{Address, Clock, Time},
    schema::{Backlog, ENDED_LIVES, HEADS, Life, LifeNumber, TO_ERASE},
};

pub struct Erase {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
}

#[async_trait]
impl Worker for Erase {
    fn name(&self) -> &'static str {
        "erase"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let erase = |(since, (address, life)), entry: Entry<_, ()>| async move {
            if !round.is_dry_run() {
                self.erase(&address, life, since, entry.slot()).await?;
            }
            round.count(|report| report.tidied_batches += 1);
            Ok(())
        };
        round.for_each(self.db.scan(TO_ERASE.rows().all()), |(_, (address, _))| address.to_string(), erase).await
    }
}

impl Erase {
    async fn erase(&self, address: &Address, number: LifeNumber, since: Time, queued: Slot<()>) -> Result<()> {
        let now = self.clock.now();
        let (head, ended) = self.db.get((HEADS.of(address).only(), ENDED_LIVES.of(address).at(&number))).await?;
        let life = head.and_then(|head| head.life).filter(|life| life.number == number);
        match (ended, life) {
            (Some(ended), _) => self.erase_ended(address, number, &ended, (since, queued)).await,
            (None, Some(life @ Life { to_erase: Some(backlog), .. })) => {
                self.erase_within(address, &life, backlog, now).await
            }
            // Another server has done it since the queue was read.
            (None, Some(_)) => Ok(()),
            // The life is gone for good. Whoever erased it may have found it under an earlier time.
            (None, None) => {
                let mut write = Write::default();
                write.delete(queued);
                self.db.write(write).await
            }
        }
    }

    /// Does the backlog of a life that goes on. What is erased after `read_at` stays in it.
    async fn erase_within(&self, address: &Address, life: &Life, backlog: Backlog, read_at: Time) -> Result<()> {
        self.delete_pruned_rows(address, life, backlog.since).await?;
        self.take_census(address, life, backlog).await?;
        self.heads
            .mutate(address, |mut mutation| async move {
                if !mutation.is_in_life(life.number) {
                    return Ok(Plan::Done(()));
                }
                let waiting = &mut mutation.life_mut().to_erase;
                let is_newer = |newer: &Backlog| newer.revision != backlog.revision;
                *waiting = waiting.filter(is_newer).map(|newer| Backlog { since: read_at, ..newer });
                Ok(mutation.finish(()))
            })
            .await
    }
}
