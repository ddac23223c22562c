//! How far erasure has fallen behind.

use super::collect::erased_at;
use crate::{
    db::{Db, Field, Range, Value},
    error::Result,
    model::Time,
    schema::{BATCHES_BY_EXPIRY, COLLECTIONS, TO_COMPACT, TO_ERASE, TO_REPACK, UNOWNED_PACKS},
};

/// Returns when the oldest thing was erased that may still be on the disk, at whichever stage it waits.
pub async fn oldest_erasure(db: &Db, now: Time) -> Result<Option<Time>> {
    let mut times = vec![
        first_time(db, TO_ERASE.rows().all()).await?,
        first_time(db, TO_REPACK.rows().all()).await?,
        first_time(db, TO_COMPACT.rows().all()).await?,
    ];
    let mut collections = db.scan(COLLECTIONS.rows().all());
    while let Some(entry) = collections.next().await? {
        times.push(first_time(db, BATCHES_BY_EXPIRY.of(&entry.key()?).all().through(&now)).await?);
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
