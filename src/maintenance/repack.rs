//! Gets erased bytes and names off the disk, by copying the rest of their packs and retiring those.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::{Copier, LONGEST_STAY, Round, Urgency, Worker, copier::in_groups};
use crate::{
    batches::Heads,
    blobs::Blobs,
    db::Db,
    error::{Error, Result},
    model::{Address, Clock, PackId, Time},
    packs::{IfUnreadable, Packs},
    schema::{self, Life, PACKS, Pace, PackRow, TO_REPACK},
};

const BATCHES_AT_ONCE: usize = 4;
/// This much of the day is left for the copy itself.
const TIME_TO_COPY: Duration = Duration::from_hours(3);
const LONGEST_WAIT: Duration = LONGEST_STAY.saturating_sub(TIME_TO_COPY);

pub struct Repack {
    pub db: Db,
    pub clock: Clock,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
    pub copier: Arc<Copier>,
    /// How long pruned bytes may wait for others of their pack to die.
    pub gather_for: Duration,
}

#[async_trait]
impl Worker for Repack {
    fn name(&self) -> &'static str {
        "repack"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let mut queue = self.db.scan(TO_REPACK.rows().all());
        while !queue.is_finished() {
            let queued = queue.page().await?.iter().filter_map(|entry| entry.decode().ok()).collect_vec();
            let is_due = self.due_test(round)?;
            let due =
                queued.into_iter().filter(|((since, _), pace)| is_due(schema::Repack { since: *since, pace: *pace }));
            let due = due.map(|((_, (address, _)), _)| address).collect_vec();
            if round.is_dry_run() {
                round.count(|report| report.repacked_packs += due.len() as u64);
                continue;
            }
            for few in due.into_iter().unique().collect_vec().chunks(BATCHES_AT_ONCE) {
                try_join_all(
                    few.iter().map(|address| round.isolate(address, self.repack(round, address))).collect_vec(),
                )
                .await?;
            }
        }
        Ok(())
    }
}

impl Repack {
    fn due_test(&self, round: &Round) -> Result<impl Fn(schema::Repack) -> bool + use<>> {
        let is_urgent = round.urgency != Urgency::Background || self.blobs.spool.is_short()?;
        let wait = self.gather_for.min(LONGEST_WAIT);
        let is_dry_run = round.is_dry_run();
        let now = self.clock.now();
        Ok(move |schema::Repack { since, pace }| match pace {
            Pace::WhenFound => !is_dry_run,
            Pace::Gathered => is_urgent || since.has_lasted(wait, now),
            Pace::Prompt => true,
        })
    }

    async fn repack(&self, round: &Round, address: &Address) -> Result<()> {
        let packs = self.db.scan(PACKS.of(address).all()).all().await?;
        let marked = packs.into_iter().filter(|(_, row)| row.repack.is_some());
        let mut outcome = Ok(());
        for (number, packs) in marked.into_group_map_by(|(_, row)| row.life) {
            if let Some((_, life)) = self.heads.life(address, number).await? {
                outcome = outcome.and(self.repack_life(round, address, &life, packs).await);
            }
        }
        outcome
    }

    async fn repack_life(
        &self,
        round: &Round,
        address: &Address,
        life: &Life,
        packs: Vec<(PackId, PackRow)>,
    ) -> Result<()> {
        let is_due = self.due_test(round)?;
        let mut due = Vec::new();
        let mut erased_at = HashMap::new();
        for (pack, row) in packs {
            let Some(repack) = row.repack.filter(|repack| is_due(*repack)) else { continue };
            let since = if repack.pace == Pace::WhenFound {
                self.look_for(address, life, pack).await?
            } else {
                Some(repack.since)
            };
            erased_at.extend(since.map(|since| (pack, since)));
            due.extend(since.map(|_| (pack, row)));
        }
        let erased_at = &erased_at;
        in_groups(due, |group| async move {
            let if_unreadable = self.if_unreadable(group.iter().map(|pack| erased_at[pack]));
            match (
                self.copier.copy((address, life.number), &group, if_unreadable, &round.throttle).await,
                group.as_slice(),
            ) {
                (Err(Error::Packs(_)), &[pack]) if self.is_missing(pack).await => {
                    self.wait_for(address, life, pack).await
                }
                (copied, _) => copied.map(|packs| round.count(|report| report.repacked_packs += packs)),
            }
        })
        .await
    }

    /// Bytes that cannot be read may come back, so they are given up only when erasure can wait no longer.
    fn if_unreadable(&self, mut erased_at: impl Iterator<Item = Time>) -> IfUnreadable {
        let now = self.clock.now();
        let can_wait = erased_at.any(|since| !since.has_lasted(LONGEST_WAIT, now));
        if can_wait { IfUnreadable::Fail } else { IfUnreadable::WriteZeros }
    }

    async fn is_missing(&self, pack: PackId) -> bool {
        matches!(self.blobs.packs.storage.size(&Packs::path(pack)).await, Ok(None))
    }

    /// A missing pack has nothing on the disk to erase. Its rows stay as they are, in case it is put back.
    async fn wait_for(&self, address: &Address, life: &Life, pack: PackId) -> Result<()> {
        self.copier.mark_missing(address, life, pack).await?;
        let waiting = |repack| schema::Repack { pace: Pace::WhenFound, ..repack };
        self.heads
            .update_pack((address, life.number), pack, |row| PackRow { repack: row.repack.map(waiting), ..row })
            .await
    }

    /// Returns the present time if a pack has been put back, since its erased bytes are on the disk again from now.
    async fn look_for(&self, address: &Address, life: &Life, pack: PackId) -> Result<Option<Time>> {
        if self.is_missing(pack).await {
            return Ok(None);
        }
        let since = self.clock.now();
        let repack = Some(schema::Repack { since, pace: Pace::Prompt });
        self.heads
            .update_pack((address, life.number), pack, |row| PackRow { repack, ..row })
            .await
            .map(|()| Some(since))
    }
}
