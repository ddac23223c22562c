//! Packs whose listing the index has lost. A small pack is published while it is listed, so a crash can come between.

use itertools::Itertools;

use super::Blobs;
use crate::{
    db::{Db, Slot, Write},
    error::Result,
    model::{Address, CollectionName, FileName, PackId, Time},
    packs::Trailer,
    schema::{PACKS, SEGMENTS, SegmentRow, UNOWNED_PACKS, UnownedPackRow},
};

impl Blobs {
    /// Lists the packs that a crash has left in their log, so that erasure can reach them.
    pub async fn list_recovered(&self) -> Result<()> {
        let Some(log) = self.packs.storage.log() else { return Ok(()) };
        for pack in log.recovered().into_iter().unique() {
            list_if_unknown(&self.db, pack, self.packs.trailer(pack).await?, self.clock.now()).await?;
        }
        Ok(log.forget_recovered().await?)
    }
}

/// Makes a pack pending, unless the index has it. No writer may be running.
pub async fn list_if_unknown(db: &Db, pack: PackId, trailer: Trailer, now: Time) -> Result<()> {
    let mut write = Write::default();
    if !is_known(db, pack, &trailer).await? {
        let Trailer { collection, batch, .. } = trailer;
        write.put(
            UNOWNED_PACKS.rows().at(&pack),
            &UnownedPackRow::Pending { since: now, collection, batch, erasures: 0 },
        );
    }
    db.write(write).await
}

/// Tells whether the index has a pack: as a batch's, as a piece of a resumable upload, or as pending or garbage.
pub async fn is_known(db: &Db, pack: PackId, Trailer { collection, batch, files, .. }: &Trailer) -> Result<bool> {
    let owned = batch.clone().map(|batch| PACKS.of(&Address::new(collection.clone(), batch)).at(&pack));
    let segment = files.first().filter(|_| batch.is_none()).and_then(|file| segment_named(collection, &file.name));
    // One call sees whole writes, so a pack that is changing hands is found on one side.
    let places = (owned.map(Slot::presence), segment.map(Slot::presence), UNOWNED_PACKS.rows().at(&pack).presence());
    let (owned, segment, unowned) = db.get(places).await?;
    Ok(owned.flatten().or(segment.flatten()).or(unowned).is_some())
}

/// Returns the row of the segment that a pack's trailer calls `id/offset`.
fn segment_named(collection: &CollectionName, name: &FileName) -> Option<Slot<SegmentRow>> {
    let (id, offset) = name.as_str().split_once('/')?;
    Some(SEGMENTS.of(collection).at(&(id.parse().ok()?, offset.parse().ok()?)))
}
