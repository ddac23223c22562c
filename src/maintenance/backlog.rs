//! How far erasure has fallen behind.

use super::collect::erased_at;
use crate::{
    db::{Db, Field, Range, Value},
    error::Result,
    model::{Address, CollectionName, Time},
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
        times.push(first_expiry(db, entry.key()?, now).await?);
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

async fn first_expiry(db: &Db, collection: CollectionName, now: Time) -> Result<Option<Time>> {
    let Some(entry) = db.scan(BATCHES_BY_EXPIRY.of(&collection).all().through(&now)).first().await? else {
        return Ok(None);
    };
    let (due, batch) = entry.key()?;
    // A head that cannot be read leaves its batch unexpired, which is what the metric is there to show.
    let head = db.get(HEADS.of(&Address::new(collection, batch)).only()).await;
    Ok(head.map_or(Some(due), |head| head?.life?.expired_at(now)))
}
