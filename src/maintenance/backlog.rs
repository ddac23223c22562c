//! How far erasure has fallen behind.

use super::collect::erased_at;
use crate::{
    batches::due_in_trash,
    db::{Db, Field, Range, Value},
    error::Result,
    model::{Address, CollectionName, Time, TrashDelay},
    schema::{BATCHES_BY_EXPIRY, COLLECTIONS, HEADS, Pace, TO_COMPACT, TO_ERASE, TO_REPACK, UNOWNED_PACKS},
};

/// Returns when the oldest thing was erased that may still be on the disk, at whichever stage it waits.
pub async fn oldest_erasure(db: &Db, now: Time) -> Result<Option<Time>> {
    let mut times = vec![
        first_time(db, TO_ERASE.rows().all()).await?,
        first_repack(db).await?,
        first_time(db, TO_COMPACT.rows().all()).await?,
    ];
    let mut collections = db.scan(COLLECTIONS.rows().all());
    while let Some(entry) = collections.next().await? {
        let (collection, row) = entry.decode()?;
        let delay = row.trash_delay();
        for due in due_in_trash(&collection, &delay, now) {
            times.push(first_time(db, due).await?.map(|since| delay.erase_at(since)));
        }
        times.push(first_expiry(db, collection, &delay, now).await?);
    }
    let mut oldest = times.into_iter().flatten().min();
    let mut packs = db.scan(UNOWNED_PACKS.rows().all());
    while let Some(entry) = packs.next().await? {
        oldest = oldest.into_iter().chain(entry.value().ok().as_ref().and_then(erased_at)).min();
    }
    Ok(oldest)
}

async fn first_time<K: Field, V: Value>(db: &Db, range: Range<(Time, K), V>) -> Result<Option<Time>> {
    db.scan(range).first().await?.map(|entry| Ok(entry.key()?.0)).transpose()
}

/// A pack that is missing has nothing on the disk.
async fn first_repack(db: &Db) -> Result<Option<Time>> {
    let mut queue = db.scan(TO_REPACK.rows().all()).in_pages_of(16);
    while let Some(entry) = queue.next().await? {
        if entry.value().ok() != Some(Pace::WhenFound) {
            return Ok(Some(entry.key()?.0));
        }
    }
    Ok(None)
}

/// Returns when a batch that has expired, and is not swept yet, should have left the trash.
async fn first_expiry(db: &Db, collection: CollectionName, delay: &TrashDelay, now: Time) -> Result<Option<Time>> {
    let Some(entry) = db.scan(BATCHES_BY_EXPIRY.of(&collection).all().through(&now)).first().await? else {
        return Ok(None);
    };
    let (due, batch) = entry.key()?;
    // A head that cannot be read leaves its batch unexpired, which is what the metric is there to show.
    let head = db.get(HEADS.of(&Address::new(collection, batch)).only()).await;
    let expired_at = head.map_or(Some(due), |head| head?.life?.expired_at(now));
    Ok(expired_at.map(|expired_at| delay.erase_at(expired_at)).filter(|erase_at| *erase_at <= now))
}
