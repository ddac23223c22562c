//! Gets erased bytes and names off the disk, by copying the rest of their packs and retiring those.

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::{LONGEST_STAY, Round, Urgency, Worker};
use crate::{
    batches::{Damage, Heads, Move, Relocator},
    blobs::{Blobs, Destination},
    db::Db,
    error::{Error, Result},
    memory::Memory,
    model::{Address, Blob, Clock, FileEntry, Location, PackId, Time},
    packs::{self, Draft, IfUnreadable, Packs},
    schema::{self, Life, PACKS, Pace, PackRow, TO_REPACK},
};

/// Packs are copied together into one, up to about this size and this many.
const GROUP_BYTES: u64 = 1 << 30;
const GROUP_PACKS: usize = 1000;
const BATCHES_AT_ONCE: usize = 4;
/// What a file row takes in memory while its blob is moved.
const BYTES_PER_ROW: u64 = 1024;
/// This much of the day is left for the copy itself.
const TIME_TO_COPY: Duration = Duration::from_hours(3);
const LONGEST_WAIT: Duration = LONGEST_STAY.saturating_sub(TIME_TO_COPY);

pub struct Repack {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
    pub relocator: Arc<Relocator>,
    pub damage: Arc<Damage>,
    /// How long pruned bytes may wait for others of their pack to die.
    pub gather_for: Duration,
}

/// A pack to copy, and the time of the oldest erasure in it.
#[derive(Clone, Copy)]
struct Due {
    pack: PackId,
    since: Time,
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

    /// A pack that fails stops no other.
    async fn repack(&self, round: &Round, address: &Address) -> Result<()> {
        let mut outcome = Ok(());
        let mut groups = self.plan(round, address).await?;
        while let Some(group) = groups.pop() {
            match self.copy(round, address, &group).await {
                Err(Error::Packs(_)) if group.len() > 1 => {
                    let (left, right) = group.split_at(group.len() / 2);
                    groups.extend([left.to_vec(), right.to_vec()]);
                }
                copied => outcome = outcome.and(copied),
            }
        }
        outcome
    }

    /// Returns the groups of packs that each become one.
    async fn plan(&self, round: &Round, address: &Address) -> Result<Vec<Vec<Due>>> {
        let Some(life) = self.heads.get(address).await?.life else { return Ok(Vec::new()) };
        let is_due = self.due_test(round)?;
        let mut groups = Vec::new();
        let mut group = Vec::new();
        let mut group_bytes = 0;
        for (pack, row) in self.db.scan(PACKS.of(address).all()).all().await? {
            let Some(repack) = row.repack.filter(|repack| row.life == life.number && is_due(*repack)) else { continue };
            let Some(since) = self.look_for(address, &life, pack, repack).await? else { continue };
            group.push(Due { pack, since });
            group_bytes += row.live_bytes;
            if group_bytes >= GROUP_BYTES || group.len() == GROUP_PACKS {
                groups.push(std::mem::take(&mut group));
                group_bytes = 0;
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
        Ok(groups)
    }

    /// Returns since when the pack has had erased bytes on the disk, or `None` while it is missing. The rows of a
    /// missing pack stay as they are, in case it is put back.
    async fn look_for(
        &self,
        address: &Address,
        life: &Life,
        pack: PackId,
        repack: schema::Repack,
    ) -> Result<Option<Time>> {
        let is_missing = matches!(self.blobs.packs.storage.size(&Packs::path(pack)).await, Ok(None));
        let found = match (repack.pace, is_missing) {
            (Pace::WhenFound, true) => return Ok(None),
            (Pace::WhenFound, false) => schema::Repack { since: self.clock.now(), pace: Pace::Prompt },
            (_, false) => return Ok(Some(repack.since)),
            (_, true) => {
                let entries = self.relocator.entries_in(address, life, 0, &[pack].into()).await?;
                let cause = packs::Error::Unreadable(format!("the pack {pack} is missing"));
                self.mark(address, &entries, entries.first().and_then(|entry| entry.file.location), &cause).await?;
                schema::Repack { pace: Pace::WhenFound, ..repack }
            }
        };
        self.heads.update_pack(address, pack, |row| PackRow { repack: Some(found), ..row }).await?;
        Ok((!is_missing).then_some(found.since))
    }

    async fn mark(
        &self,
        address: &Address,
        entries: &[FileEntry],
        at: Option<Location>,
        cause: &packs::Error,
    ) -> Result<()> {
        match entries.iter().find(|entry| entry.file.location == at).zip(at) {
            Some((entry, location)) => self.damage.mark(address, &entry.name, location.pack, cause).await.map(drop),
            None => Ok(()),
        }
    }

    /// Bytes that cannot be read may come back, so they are given up only when erasure can wait no longer.
    fn if_unreadable(&self, round: &Round, group: &[Due]) -> IfUnreadable {
        let now = self.clock.now();
        let can_wait =
            round.urgency != Urgency::Now && group.iter().any(|due| !due.since.has_lasted(LONGEST_WAIT, now));
        if can_wait { IfUnreadable::Fail } else { IfUnreadable::WriteZeros }
    }

    /// Every blob is read back from the new pack, against its BLAKE3, before any row moves.
    async fn copy(&self, round: &Round, address: &Address, group: &[Due]) -> Result<()> {
        let old_packs = &group.iter().map(|due| due.pack).collect();
        let head = self.heads.get(address).await?;
        let Some(life) = &head.life else { return Ok(()) };
        let mut entries = self.relocator.entries_in(address, life, 0, old_packs).await?;
        let _memory = self.memory.charge_background(entries.len() as u64 * BYTES_PER_ROW);
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        let stored = entries.iter().filter_map(|entry| Some((entry.file.location?, entry.file.blob)));
        let blobs: Vec<(Location, Blob)> = stored.unique_by(|(location, _)| *location).collect();
        // Where nothing is left to copy, the erase worker has that in its backlog, and retires the packs.
        if blobs.is_empty() {
            return Ok(());
        }

        let mut draft = Draft::new(self.blobs.spool.clone());
        let offsets =
            self.blobs.packs.copy(&blobs, &mut draft, self.if_unreadable(round, group), &round.throttle).await;
        if let Err(cause @ packs::Error::Damaged { location, .. }) = &offsets {
            self.mark(address, &entries, Some(*location), cause).await?;
        }
        let offsets = blobs.iter().map(|(location, _)| *location).zip(offsets?).collect();
        let mut copy = Move { address, life, old_packs, entries: &entries, offsets, is_damaged: false, event: None };
        let files = self.relocator.trailer(&copy).await?;
        let pack = self.blobs.publish(Destination::batch(address, head.erasures), &mut draft, files).await?;
        match self.check(&copy, &blobs, pack.id).await {
            Ok(is_damaged) => copy.is_damaged = is_damaged,
            Err(error) => return self.blobs.settle(Some(pack), Err(error)).await,
        }
        if self.relocator.switch(&copy, pack).await? {
            round.count(|report| report.repacked_packs += old_packs.len() as u64);
        }
        Ok(())
    }

    /// Tells whether the copy has damaged blobs. It may, where the originals are damaged too: erasure cannot wait for
    /// a neighbour to be healed.
    async fn check(&self, copy: &Move<'_>, blobs: &[(Location, Blob)], pack: PackId) -> Result<bool> {
        let originals: HashMap<Location, (Location, Blob)> =
            blobs.iter().map(|original| (Location { pack, offset: copy.offsets[&original.0] }, *original)).collect();
        let bad_copies = self.damage.check(originals.iter().map(|(new, (_, blob))| (*new, *blob)).collect()).await?;
        let bad_originals = self.damage.check(bad_copies.iter().map(|(new, _)| originals[new]).collect()).await?;
        if bad_originals.len() < bad_copies.len() {
            return Err(
                packs::Error::Unavailable("a new pack did not read back as written; check the disk".into()).into()
            );
        }
        for (location, cause) in bad_originals.iter().unique_by(|(location, _)| location.pack).collect_vec() {
            self.mark(copy.address, copy.entries, Some(*location), cause).await?;
        }
        Ok(!bad_copies.is_empty())
    }
}
