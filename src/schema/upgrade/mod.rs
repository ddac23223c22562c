//! The upgrade from format 1.
//!
//! It finds its work in the rows themselves, and a second run changes nothing, so it can be killed at any point.
//! File rows, receipts and the store's own rows stay as they are, since each type reads its older versions.

mod batch;
mod format1;
mod output;

use std::time::{Duration, Instant};

use bytesize::ByteSize;

use self::{batch::OldBatch, output::Output};
use super::{
    BatchScan, RECEIPT_SUMS, RECEIPTS, RECEIPTS_BY_BATCH, RECEIPTS_BY_EXPIRY, SEGMENTS, TO_COMPACT, UPGRADE, UPLOADS,
    collections_in_keys, put_event,
};
use crate::{
    db::{Db, Field, Rows, Value},
    error::{Error, Refusal, Result},
    index,
    model::{Clock, CollectionName, FORMAT_VERSION, StoreId, Time},
    packs::{Packs, Spool},
};

/// A server whose upgrade makes no write for this long is taken for dead.
const SILENCE: Duration = Duration::from_secs(10);
const REPORT_EVERY: Duration = Duration::from_secs(5);

/// Returns once the store has the present format, whichever server did the work.
pub async fn upgrade(db: &Db, packs: &Packs, spool: &Spool, clock: &Clock, store: StoreId) -> Result<()> {
    check_room(spool)?;
    // A server that starts takes over at once, so a restart after a kill does not wait.
    loop {
        let work = async {
            let mut output = Output::take_over(db).await?;
            convert(db, &mut output, clock.now()).await?;
            packs.write_stamp(store).await?;
            output.finish().await
        };
        match work.await {
            Err(error) if error.refusal() == Some(Refusal::Conflict) => {}
            outcome => return outcome,
        }
        tracing::info!("another server is upgrading the store; waiting for it");
        if let Other::Finished = wait_for_other(db).await? {
            return Ok(());
        }
    }
}

pub(super) fn check_room(spool: &Spool) -> Result<()> {
    if spool.has_room(0)? {
        return Ok(());
    }
    let needed = ByteSize(spool.reserve_bytes());
    let free = ByteSize(spool.free_bytes()?);
    let finding = format!("the upgrade to format {FORMAT_VERSION} needs {needed} of free disk, and there is {free}");
    Err(index::Error::Unavailable(finding).into())
}

enum Other {
    Finished,
    Silent,
}

async fn wait_for_other(db: &Db) -> Result<Other> {
    let mut last_step = None;
    let mut last_change = Instant::now();
    while let Some(row) = db.get(UPGRADE.rows().only()).await? {
        if last_step.replace(row.step) != Some(row.step) {
            last_change = Instant::now();
        } else if last_change.elapsed() > SILENCE {
            return Ok(Other::Silent);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(Other::Finished)
}

async fn convert(db: &Db, output: &mut Output, now: Time) -> Result<()> {
    tracing::warn!("upgrading the store to format {FORMAT_VERSION}");
    let collections = collections_in_keys(db).await?;
    for (position, collection) in collections.iter().enumerate() {
        let place = format!("{collection}, collection {} of {}", position + 1, collections.len());
        convert_batches(db, output, collection, &place, now).await?;
        for listing in format1::LISTINGS {
            delete_all(db, output, listing.of(collection).under(&format1::ATTRIBUTE_FACET)).await?;
        }
        split_table(db, output, RECEIPTS.of(collection), RECEIPT_SUMS.of(collection)).await?;
        split_table(db, output, UPLOADS.of(collection), SEGMENTS.of(collection)).await?;
        output.flush().await?;
        list_receipts(db, output, collection).await?;
        convert_events(db, output, collection).await?;
    }

    let mut timers = db.scan(format1::RECEIPT_TIMERS.rows().all());
    while let Some(entry) = timers.next().await? {
        let (expires_at, (collection, (_, receipt))) = entry.key()?;
        output.write.put(RECEIPTS_BY_EXPIRY.rows().at(&(expires_at, (collection, receipt))), &());
        output.write.delete(entry.slot());
        output.flush_if_due().await?;
    }
    let mut untidy = db.scan(format1::UNTIDY.rows().all());
    while let Some(entry) = untidy.next().await? {
        output.write.delete(entry.slot());
        output.flush_if_due().await?;
    }
    // The old rows have the names of purged files.
    output.write.put(TO_COMPACT.rows().at(&(now, fastrand::u64(..))), &());
    output.flush().await?;
    tracing::warn!("the store has format {FORMAT_VERSION}");
    Ok(())
}

async fn convert_batches(
    db: &Db,
    output: &mut Output,
    collection: &CollectionName,
    place: &str,
    now: Time,
) -> Result<()> {
    let mut batches = BatchScan::<OldBatch>::new(db, collection, None);
    let mut reported_at = Instant::now();
    while let Some(page) = batches.next().await? {
        for batch in page {
            if reported_at.elapsed() > REPORT_EVERY {
                // Batches come in the order of their hash, which is even.
                let percent = u64::from_be_bytes(batch.address.hash()) / (u64::MAX / 100);
                tracing::warn!("upgrading {place}: {percent}%");
                reported_at = Instant::now();
            }
            batch.convert(db, output, now).await?;
        }
        output.flush_if_due().await?;
    }
    output.flush().await
}

async fn list_receipts(db: &Db, output: &mut Output, collection: &CollectionName) -> Result<()> {
    let mut receipts = db.scan(RECEIPTS.of(collection).all());
    while let Some(entry) = receipts.next().await? {
        if let Ok((key, row)) = entry.decode()
            && let Some(batch) = row.answer.batch()
        {
            output.write.put(RECEIPTS_BY_BATCH.of(collection).under(batch).at(&key), &());
        }
        output.flush_if_due().await?;
    }
    Ok(())
}

/// They go to the outbox, from where they are numbered in the order of their times.
async fn convert_events(db: &Db, output: &mut Output, collection: &CollectionName) -> Result<()> {
    let mut events = db.scan(format1::EVENTS.of(collection).all());
    while let Some(entry) = events.next().await? {
        match entry.decode() {
            Ok((position, event)) => put_event(&mut output.write, collection.into(), position, event.into()),
            Err(error) => tracing::error!(%error, "an event of {collection} is lost"),
        }
        output.write.delete(entry.slot());
        output.flush_if_due().await?;
    }
    delete_all(db, output, format1::EVENTS_BY_BATCH.of(collection)).await
}

async fn delete_all<K: Field, V: Value>(db: &Db, output: &mut Output, rows: Rows<K, V>) -> Result<()> {
    let mut scan = db.scan(rows.all());
    while let Some(entry) = scan.next().await? {
        output.write.delete(entry.slot());
        output.flush_if_due().await?;
    }
    Ok(())
}

/// Format 1 kept rows with a number after their key among the rows that they belong to. They get a table of their own.
async fn split_table<K: Field, V: Value, W: Value>(
    db: &Db,
    output: &mut Output,
    mixed: Rows<K, V>,
    numbered: Rows<(K, u64), W>,
) -> Result<()> {
    let mut scan = db.scan(mixed.all());
    while let Some(entry) = scan.next().await? {
        let owner = entry.key()?;
        let (key, value) = entry.raw();
        let mut rest = &key[mixed.at(&owner).key().len()..];
        if !rest.is_empty() {
            let number = u64::read(&mut rest).ok_or_else(|| Error::damaged_index("a key is cut short"))?;
            output.write.put(numbered.at(&(owner, number)), &W::decode(value)?);
            output.write.delete(entry.slot());
        }
        output.flush_if_due().await?;
    }
    Ok(())
}
