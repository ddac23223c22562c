//! Copies packs into the repository, and checks each on the way.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use futures_util::TryStreamExt;

use super::Backups;
use crate::{
    backup::{
        inventory::{PackLimiter, UsedPack},
        repository::PackList,
    },
    error::Result,
    model::{Address, PackId, RandomId},
    packs::{self, Condition, IfDamaged, Inspection, Packs},
    schema::PACKS,
    throttle::Throttle,
};

pub struct Copier<'a> {
    pub backups: &'a Backups,
    pub target: Packs,
    pub throttle: &'a Throttle,
    pub packs: AtomicU64,
    pub bytes: AtomicU64,
}

impl Copier<'_> {
    /// Copies the sound packs that batches own and the repository lacks, and returns what it then has. This needs no
    /// lease: a pack that goes meanwhile is passed over.
    pub async fn copy_ahead(&self) -> Result<PackList> {
        let Backups { packs, spool, .. } = self.backups;
        let present = PackList::collect(spool, self.target.list()).await?;
        let new = PackList::collect(spool, packs.list()).await?.without(spool, &present).await?;
        let before = self.packs.load(Relaxed);
        let limiter = &PackLimiter::default();
        let copy = |pack| async move {
            let Some(size) = packs.storage.size(&Packs::path(pack)).await? else { return Ok(()) };
            match limiter.admit(size, self.copy_if_owned(pack)).await {
                Err(crate::error::Error::Packs(packs::Error::Unreadable(_) | packs::Error::Archived(_))) => Ok(()),
                other => other,
            }
        };
        new.stream().try_for_each_concurrent(PackLimiter::MOST, copy).await?;
        if self.packs.load(Relaxed) == before {
            Ok(present)
        } else {
            PackList::collect(spool, self.target.list()).await
        }
    }

    async fn copy_if_owned(&self, pack: PackId) -> Result<()> {
        let Backups { db, packs, .. } = self.backups;
        let Some(mut inspection) = packs.inspect(pack, &BTreeMap::new(), self.throttle).await? else { return Ok(()) };
        let Some(trailer) = inspection.trailer.take() else { return Ok(()) };
        let Some(batch) = trailer.batch else { return Ok(()) };
        let row = db.get(PACKS.of(&Address::new(trailer.collection, batch)).at(&pack)).await?;
        let blobs: BTreeMap<_, _> =
            trailer.files.iter().filter(|file| file.size > 0).map(|file| (file.offset, file.size)).collect();
        // One with erased bytes may be replaced before the rows are read.
        if row.is_some_and(|row| !row.is_damaged && row.repack.is_none() && row.bytes == blobs.values().sum::<u64>()) {
            self.write(pack, &mut inspection, IfDamaged::Fail).await?;
        }
        Ok(())
    }

    /// Makes sure that the repository has a pack, as well as it can be had. It returns the state of that copy, and its id.
    pub async fn copy(&self, pack: &UsedPack, present: &PackList) -> Result<(Condition, PackId)> {
        if present.contains(pack.id)? {
            return Ok((Condition::Sound, pack.id));
        }
        let packs = &self.backups.packs;
        let mut condition = Condition::Sound;
        if pack.is_marked_damaged {
            condition = packs.condition(pack.id, &pack.blobs, self.throttle).await?;
        }
        if condition == Condition::Sound {
            condition = self.copy_as(pack.id, pack, IfDamaged::Fail).await?;
        }
        let Condition::Damaged(offsets) = &condition else { return Ok((condition, pack.id)) };

        // It is copied for the sake of its other files, under an id of its own, so it never takes a good copy's place.
        let id = id_of_damaged_copy(pack.id, offsets);
        if !present.contains(id)? {
            let copied = self.copy_as(id, pack, IfDamaged::GoOn).await?;
            if copied == Condition::Missing || pack.blobs.keys().any(|at| copied.lacks(*at) && !condition.lacks(*at)) {
                self.target.delete(id).await?;
                return Err(packs::Error::Unavailable(format!("the pack {} reads worse each time", pack.id)).into());
            }
        }
        Ok((condition, id))
    }

    async fn copy_as(&self, id: PackId, pack: &UsedPack, if_damaged: IfDamaged) -> Result<Condition> {
        let Some(mut inspection) = self.backups.packs.inspect(pack.id, &pack.blobs, self.throttle).await? else {
            return Ok(Condition::Missing);
        };
        match self.write(id, &mut inspection, if_damaged).await {
            Err(packs::Error::Unreadable(_)) if if_damaged == IfDamaged::Fail && inspection.has_found_damage() => {}
            written => written?,
        }
        Ok(inspection.finish().await?)
    }

    async fn write(&self, id: PackId, inspection: &mut Inspection<'_>, if_damaged: IfDamaged) -> packs::Result<()> {
        let size = inspection.size;
        self.target.storage.write(&Packs::path(id), size, inspection.pieces(if_damaged)).await?;
        self.packs.fetch_add(1, Relaxed);
        self.bytes.fetch_add(size, Relaxed);
        Ok(())
    }
}

/// Two copies with the same damaged blobs are as good as each other.
fn id_of_damaged_copy(pack: PackId, damaged_offsets: &[u64]) -> PackId {
    let offsets = damaged_offsets.iter().flat_map(|offset| offset.to_le_bytes());
    RandomId::derived_from(&pack.0.into_iter().chain(offsets).collect::<Vec<_>>())
}
