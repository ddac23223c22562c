//! Copies the live blobs of some packs of a batch into one new pack. Repacking and merging both do this.

use std::{collections::HashMap, sync::Arc};

use itertools::Itertools;

use crate::{
    batches::{Damage, Heads, Move, Relocator},
    blobs::{Blobs, Destination},
    error::{Error, Result},
    memory::Memory,
    model::{Address, Blob, FileEntry, Location, PackId},
    packs::{self, Draft, IfUnreadable},
    schema::{Life, LifeNumber, PackRow},
    throttle::Throttle,
};

/// Packs are copied together into one, up to about this size and this many.
const GROUP_BYTES: u64 = 1 << 30;
const GROUP_PACKS: usize = 1000;
const GROUP_BLOBS: u64 = 10_000;
/// What a file row takes in memory while its blob is moved.
const BYTES_PER_ROW: u64 = 1024;

pub struct Copier {
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
    pub relocator: Arc<Relocator>,
    pub damage: Arc<Damage>,
}

/// Does `copy` on groups of the packs. A group that fails is halved, so one bad pack stops no other.
pub async fn in_groups<F>(packs: Vec<(PackId, PackRow)>, copy: impl Fn(Vec<PackId>) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    let mut groups: Vec<Vec<PackId>> = Vec::new();
    let mut bytes = 0;
    let mut blobs = 0;
    for (pack, row) in packs {
        match groups.last_mut().filter(|group| group.len() < GROUP_PACKS && bytes < GROUP_BYTES && blobs < GROUP_BLOBS)
        {
            Some(group) => group.push(pack),
            None => {
                groups.push(vec![pack]);
                bytes = 0;
                blobs = 0;
            }
        }
        bytes += row.live_bytes;
        blobs += row.blobs;
    }
    let mut outcome = Ok(());
    while let Some(mut group) = groups.pop() {
        match copy(group.clone()).await {
            Err(Error::Packs(_)) if group.len() > 1 => groups.extend([group.split_off(group.len() / 2), group]),
            copied => outcome = outcome.and(copied),
        }
    }
    outcome
}

impl Copier {
    /// Marks as damaged a pack that is not there.
    pub(super) async fn mark_missing(&self, address: &Address, life: &Life, pack: PackId) -> Result<()> {
        let entries = self.relocator.entries_in(address, life, 0, &[pack].into()).await?;
        let cause = packs::Error::Unreadable(format!("the pack {pack} is missing"));
        self.mark(address, &entries, entries.first().and_then(|entry| entry.file.location), &cause).await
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

    /// Every blob is read back from the new pack, against its BLAKE3, before any row moves. It returns how many
    /// packs have been replaced.
    pub(super) async fn copy(
        &self,
        (address, life): (&Address, LifeNumber),
        packs: &[PackId],
        if_unreadable: IfUnreadable,
        throttle: &Throttle,
    ) -> Result<u64> {
        let old_packs = &packs.iter().copied().collect();
        let Some((head, life)) = &self.heads.life(address, life).await? else { return Ok(0) };
        let mut entries = self.relocator.entries_in(address, life, 0, old_packs).await?;
        entries.extend(self.relocator.empty_beside(address, life, &entries).await?);
        let _memory = self.memory.charge_background(entries.len() as u64 * BYTES_PER_ROW);
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        let stored = entries.iter().filter_map(|entry| Some((entry.file.location?, entry.file.blob)));
        let blobs: Vec<(Location, Blob)> = stored.unique_by(|(location, _)| *location).collect();
        // Where nothing is left to copy, the erase worker has that in its backlog, and retires the packs.
        if blobs.is_empty() {
            return Ok(0);
        }

        let mut draft = Draft::new(self.blobs.spool.clone());
        let offsets = self.blobs.packs.copy(&blobs, &mut draft, if_unreadable, throttle).await;
        if let Err(cause @ packs::Error::Damaged { location, .. }) = &offsets {
            self.mark(address, &entries, Some(*location), cause).await?;
        }
        let offsets = blobs.iter().map(|(location, _)| *location).zip(offsets?).collect();
        let mut copy =
            Move { address, life, old_packs, entries: &entries, offsets, is_damaged: false, healed_by: None };
        let files = self.relocator.trailer(&copy).await?;
        let pack = self.blobs.publish(Destination::batch(address, head.erasures), &mut draft, files).await?;
        match self.check(&copy, &blobs, pack.id).await {
            Ok(is_damaged) => copy.is_damaged = is_damaged,
            Err(error) => return self.blobs.settle(Some(pack), Err(error)).await,
        }
        Ok(if self.relocator.switch(&copy, pack).await? { packs.len() as u64 } else { 0 })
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
