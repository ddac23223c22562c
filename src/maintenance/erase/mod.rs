//! Removes the rows that an erased life or a prune has left dead, rewrites those with redacted attributes, and finds
//! the packs that hold dead bytes.

mod annotations;
mod census;
mod ended;
mod pruned;
mod redacted;

use std::sync::Arc;

use async_trait::async_trait;

use super::{IndexContent, Round, Worker};
use crate::{
    batches::{Annotations, Heads, Mutation},
    blobs::Blobs,
    db::{Db, Entry, Slot, Write},
    error::Result,
    memory::Memory,
    model::{Address, Clock, Time},
    schema::{Backlog, ENDED_LIVES, EndedLifeRow, Life, LifeNumber, TO_ERASE},
};

pub struct Erase {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
    pub annotations: Annotations,
    pub contents: IndexContent,
}

#[async_trait]
impl Worker for Erase {
    fn name(&self) -> &'static str {
        "erase"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let erase = |(_, (address, life)), entry: Entry<_, ()>| async move {
            if !round.is_dry_run() {
                self.erase(&address, life, entry.slot()).await?;
            }
            round.count(|report| report.tidied_batches += 1);
            Ok(())
        };
        round.for_each(self.db.scan(TO_ERASE.rows().all()), |(_, (address, _))| address.to_string(), erase).await
    }
}

impl Erase {
    async fn erase(&self, address: &Address, number: LifeNumber, queued: Slot<()>) -> Result<()> {
        let now = self.clock.now();
        // A life only goes from kept to erased to gone, so they are looked for in that order.
        if let Some((_, life)) = self.heads.life(address, number).await? {
            // Where there is no backlog, another server has done it since the queue was read.
            let Some(backlog) = life.to_erase else { return Ok(()) };
            return self.erase_within(address, &life, backlog, now).await;
        }
        match self.db.get(ENDED_LIVES.of(address).at(&number)).await? {
            Some(EndedLifeRow::Erased { first_version, last_version, since }) => {
                self.erase_ended(address, number, first_version..=last_version, since).await
            }
            _ => {
                let mut write = Write::default();
                write.delete(queued);
                self.db.write(write).await
            }
        }
    }

    /// Does the backlog of a life that is kept. What is erased after `read_at` stays in it.
    async fn erase_within(&self, address: &Address, life: &Life, backlog: Backlog, read_at: Time) -> Result<()> {
        self.delete_pruned_rows(address, life, backlog.since).await?;
        self.rewrite_redacted_rows(address, life, backlog.since).await?;
        let cost = self.take_census(address, life, backlog).await?;
        self.contents.forget_erased(address, backlog.since).await?;
        let finish = |mut mutation: Mutation, ()| async move {
            let Life { to_erase, surplus, .. } = mutation.life_mut();
            let is_newer = |newer: &Backlog| newer.revision != backlog.revision;
            *to_erase = to_erase.filter(is_newer).map(|newer| Backlog { since: read_at, ..newer });
            surplus.iter_mut().for_each(|surplus| surplus.cost = cost);
            Ok(mutation.finish(()))
        };
        self.heads.mutate_life((address, life.number), || (), finish).await.map(drop)
    }
}
