//! Gets erased bytes and names off the disk, by copying the rest of their packs and retiring those.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::try_join_all;
use itertools::Itertools;

use super::{LONGEST_STAY, Round, Urgency, Worker};
use crate::{
    batches::{Damage, Heads, Move, Mutation, Relocator},
    blobs::{Blobs, Destination},
    db::{Db, Plan},
    error::Result,
    memory::Memory,
    model::{Address, Blob, Clock, FileEntry, Location, PackId},
    packs::{self, Draft, Packs},
    schema::{self, PACKS, Pace, PackRow, TO_REPACK},
};

/// Packs are copied together into one, up to about this size and this many.
const GROUP_BYTES: u64 = 1 << 30;
const GROUP_PACKS: usize = 1000;
const BATCHES_AT_ONCE: usize = 4;
/// What a file row takes in memory while its blob is moved.
const BYTES_PER_ROW: u64 = 1024;
/// This much of the day is left for the copy itself.
const TIME_TO_COPY: Duration = Duration::from_hours(3);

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
        let wait = self.gather_for.min(LONGEST_STAY - TIME_TO_COPY);
        let now = self.clock.now();
        Ok(move |schema::Repack { since, pace }| match pace {
            Pace::WhenFound => false,
            Pace::Gathered => is_urgent || since.has_lasted(wait, now),
            Pace::Prompt => true,
        })
    }

    /// A group that fails stops no other.
    async fn repack(&self, round: &Round, address: &Address) -> Result<()> {
        let mut outcome = Ok(());
        for group in self.plan(round, address).await? {
            outcome = outcome.and(self.copy(round, address, &group).await);
        }
        outcome
    }

    /// Returns the groups of packs that each become one.
    async fn plan(&self, round: &Round, address: &Address) -> Result<Vec<HashSet<PackId>>> {
        let Some(life) = self.heads.get(address).await?.life else { return Ok(Vec::new()) };
        let is_due = self.due_test(round)?;
        let mut groups = Vec::new();
        let mut group = HashSet::new();
        let mut group_bytes = 0;
        for (pack, row) in self.db.scan(PACKS.of(address).all()).all().await? {
            if row.life != life.number || !row.repack.is_some_and(&is_due) {
                continue;
            } else if self.blobs.packs.storage.size(&Packs::path(pack)).await?.is_none() {
                self.wait_until_found(address, pack).await?;
                continue;
            }
            group.insert(pack);
            group_bytes += row.live_bytes;
            if group_bytes >= GROUP_BYTES || group.len() == GROUP_PACKS {
                groups.push(std::mem::take(&mut group));
                group_bytes = 0;
            }
        }
        groups.extend((!group.is_empty()).then_some(group));
        Ok(groups)
    }

    /// A missing pack has nothing on the disk to erase. Its rows stay as they are, in case it is put back.
    async fn wait_until_found(&self, address: &Address, pack: PackId) -> Result<()> {
        let Some(life) = self.heads.get(address).await?.life else { return Ok(()) };
        let cause = packs::Error::Unreadable(format!("the pack {pack} is missing"));
        if let Some(entry) = self.relocator.entries_in(address, &life, 0, &[pack].into()).await?.first() {
            self.damage.mark(address, &entry.name, pack, &cause).await?;
        }
        let plan = |mut mutation: Mutation, row: Option<PackRow>| async move {
            let Some(row) = row.filter(|row| mutation.is_in_life(row.life)) else { return Ok(Plan::Done(())) };
            let repack = row.repack.map(|repack| schema::Repack { pace: Pace::WhenFound, ..repack });
            mutation.set_pack(pack, Some(&row), Some(&PackRow { repack, ..row }));
            Ok(mutation.finish(()))
        };
        self.heads.mutate_with(address, |_| PACKS.of(address).at(&pack), plan).await
    }

    /// Every blob is read back from the new pack, against its BLAKE3, before any row moves.
    async fn copy(&self, round: &Round, address: &Address, old_packs: &HashSet<PackId>) -> Result<()> {
        let head = self.heads.get(address).await?;
        let Some(life) = &head.life else { return Ok(()) };
        let mut entries = self.relocator.entries_in(address, life, 0, old_packs).await?;
        let _memory = self.memory.charge(entries.len() as u64 * BYTES_PER_ROW);
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        let stored = entries.iter().filter_map(|entry| Some((entry.file.location?, entry.file.blob)));
        let blobs: Vec<(Location, Blob)> = stored.unique_by(|(location, _)| *location).collect();
        // Where nothing is left to copy, the erase worker has that in its backlog, and retires the packs.
        if blobs.is_empty() {
            return Ok(());
        }

        let mut draft = Draft::new(self.blobs.spool.clone());
        let offsets = self.blobs.packs.copy(&blobs, &mut draft, &round.throttle).await?;
        let offsets = blobs.iter().map(|(location, _)| *location).zip(offsets).collect();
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
            if let Some(FileEntry { name, .. }) =
                copy.entries.iter().find(|entry| entry.file.location == Some(*location))
            {
                self.damage.mark(copy.address, name, location.pack, cause).await?;
            }
        }
        Ok(!bad_copies.is_empty())
    }
}
