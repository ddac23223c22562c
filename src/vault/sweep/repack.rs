//! Gets erased blobs off the disk, by copying the rest of their packs and retiring those.

use std::collections::{HashMap, HashSet};

use futures_util::TryStreamExt;
use itertools::Itertools;

use crate::{
    model::{File, FileEntry, Location, PackId, RandomId, Time},
    packs::{self, ContentBuilder, Draft},
    throttle::Throttle,
    vault::{
        Address, Refusal, Result, Vault, VersionRow,
        head::Head,
        keys::Tag,
        loose::{Packed, Published},
        rows::{PackRow, decode},
    },
};

/// Packs are copied together into one, up to about this size.
const GROUP_BYTES: u64 = 1 << 30;

/// What to do with a batch's packs.
#[derive(Default)]
struct Plan {
    /// Nothing in these is alive.
    retire: HashSet<PackId>,
    /// Each group becomes one pack.
    copy: Vec<HashSet<PackId>>,
}

impl Vault {
    /// Returns how many packs were copied. A damaged pack fails it, but only after the others are done.
    pub(super) async fn repack(&self, address: &Address, head: &Head, throttle: &Throttle) -> Result<u64> {
        let Plan { retire, copy } = self.plan_repack(address, head).await?;
        let switch = async |old: &HashSet<PackId>, new: Option<Published>| {
            let _place = self.turns.race(address).await;
            self.switch_packs(address, head.first_version, (old, new), |mutation, in_use| {
                if !in_use.is_empty() {
                    mutation.leave_untidy();
                }
            })
            .await
        };
        if !retire.is_empty() {
            switch(&retire, None).await?;
        }
        let mut outcome = Ok(0);
        for old in copy {
            match self.copy_live_blobs(address, &old, throttle).await {
                Ok(new) => match switch(&old, Some(new)).await? {
                    true => outcome = outcome.map(|count| count + old.len() as u64),
                    false => return Err(Refusal::Busy.because("the batch changed while it was repacked")),
                },
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn plan_repack(&self, address: &Address, head: &Head) -> Result<Plan> {
        // Packs are listed first, or one committed in between would seem to have no rows.
        let path = address.rows(Tag::Pack);
        let packs = self.scan(path.range()).all().await?;
        let (mut seen, mut live_bytes) = (HashSet::<Location>::new(), HashMap::<PackId, u64>::new());
        let mut files = self.scan(address.rows(Tag::File).range());
        while let Some(rows) = files.next().await? {
            for (_, value) in rows {
                let File { blob, location, .. } = decode(&value)?;
                if let Some(location) = location.filter(|location| seen.insert(*location)) {
                    *live_bytes.entry(location.pack).or_default() += blob.size;
                }
            }
        }
        let (mut plan, mut group, mut group_bytes) = (Plan::default(), HashSet::new(), 0);
        for (key, value) in packs {
            let (pack, PackRow { bytes, .. }) = (RandomId(path.rest(&key).array()?), decode(&value)?);
            match live_bytes.get(&pack) {
                None => drop(plan.retire.insert(pack)),
                Some(live) if *live == bytes => {}
                Some(_) if head.damaged_packs.contains(&pack) => plan.copy.push(HashSet::from([pack])),
                Some(live) => {
                    group.insert(pack);
                    group_bytes += live;
                    if group_bytes >= GROUP_BYTES {
                        plan.copy.push(std::mem::take(&mut group));
                        group_bytes = 0;
                    }
                }
            }
        }
        plan.copy.extend((!group.is_empty()).then_some(group));
        Ok(plan)
    }

    /// Every blob is checked against its BLAKE3 on the way, and read back from the new pack before any row moves.
    async fn copy_live_blobs(
        &self,
        address: &Address,
        old: &HashSet<PackId>,
        throttle: &Throttle,
    ) -> Result<Published> {
        let mut entries = self.rows_in(address, old).await?;
        entries.sort_by(|left, right| left.name.cmp(&right.name));
        let distinct: Vec<&FileEntry> = entries.iter().unique_by(|entry| entry.file.blob.blake3).collect();
        let mut draft = Draft::new(self.spool.clone());
        for FileEntry { name, file, .. } in &distinct {
            let copied = copy_blob(self, file, &mut draft, throttle).await;
            if let Err(cause @ packs::Error::Damaged { location, .. }) = &copied {
                self.mark_damaged(address, name, *location, cause).await?;
            }
            copied?;
        }
        let files = self.trailer_files(address, &entries).await?;
        let pack = self.publish((&address.collection, Some(&address.batch)), &mut draft, files).await?;
        let mut content = ContentBuilder::default();
        distinct.iter().for_each(|entry| content.blob(entry.file.blob, pack.location(&entry.file.blob)));
        let size = content.size();
        let read_back = self.packs.read(content.finish().into(), 0..size).try_for_each(async |_| Ok(())).await;
        if let Err(error) = read_back {
            self.release(Some(pack)).await;
            return Err(error.into());
        }
        Ok(pack)
    }

    /// Moved files keep the time of their version, so a salvage can still tell which is the newest.
    pub(in crate::vault) async fn trailer_files(
        &self,
        address: &Address,
        entries: &[FileEntry],
    ) -> Result<Vec<Packed>> {
        let versions: Vec<_> = entries.iter().map(|entry| entry.version).unique().collect();
        let keys: Vec<_> = versions.iter().map(|version| address.version(*version)).collect();
        let (mut fetched, mut times) = (self.fetch(keys).await?, HashMap::new());
        for version in versions {
            times.extend(fetched.optional::<VersionRow>()?.map(|row| (version, row.at)));
        }
        let written_at = |entry: &FileEntry| times.get(&entry.version).copied().unwrap_or(Time::MIN);
        Ok(entries.iter().map(|entry| (entry.name.clone(), entry.file.blob, written_at(entry))).collect())
    }
}

async fn copy_blob(vault: &Vault, file: &File, draft: &mut Draft, throttle: &Throttle) -> packs::Result<()> {
    let mut pieces = vault.packs.read_blob(file.blob, file.location);
    while let Some(piece) = pieces.try_next().await? {
        throttle.pass(piece.len() as u64).await;
        draft.write(&piece).await?;
    }
    match file.location.filter(|_| draft.end_blob() != file.blob) {
        Some(location) => Err(packs::Error::Damaged { location, cause: "does not match its BLAKE3".into() }),
        None => Ok(()),
    }
}
