//! Verification in the background. Its place is kept in a row, so a restart or another server carries on from there.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;

use super::{Finding, Verification, Verifier, batch_rows::BatchRows};
use crate::{
    db::{Attempt, Db, Write},
    error::Result,
    maintenance::{Round, Worker},
    model::{Clock, Time},
    schema::{BatchScan, HEADS, RowKey, SCRUB, ScrubRow, collections_in_keys},
};

const SAVE_EVERY: Duration = Duration::from_secs(60);

pub struct Scrub {
    pub db: Db,
    pub clock: Clock,
    pub verifier: Arc<Verifier>,
    /// From the end of one pass to the start of the next.
    pub pause: Duration,
}

/// Of the last finished pass.
pub struct ScrubStatus {
    pub finished_at: Option<Time>,
    pub findings: u64,
}

impl ScrubStatus {
    pub async fn read(db: &Db) -> Result<Self> {
        let ScrubRow { finished_at, findings, .. } = db.get(SCRUB.rows().only()).await?.unwrap_or_default();
        Ok(Self { finished_at, findings })
    }
}

#[async_trait]
impl Worker for Scrub {
    fn name(&self) -> &'static str {
        "scrub"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let mut seen = self.db.get(SCRUB.rows().only().watched()).await?;
        let last = seen.value.clone().unwrap_or_default();
        if last.finished_at.is_some_and(|end| !end.has_lasted(self.pause, self.clock.now())) {
            return Ok(());
        }
        let (place, found) = last.running.clone().unwrap_or_default();
        let (last_collection, last_hash) = match RowKey::parse(&place) {
            Ok(RowKey::Batch { collection, hash, .. }) => (collection, Some(hash)),
            _ => ("", None),
        };
        let found = AtomicU64::new(found);
        let report = |finding: Finding| {
            found.fetch_add(1, Relaxed);
            // A damaged file is logged where it is marked, without its name.
            if !matches!(finding, Finding::DamagedFile { .. }) {
                tracing::error!(%finding, "the scrub found a fault");
            }
        };
        let check = Verification { throttle: round.throttle.clone(), report: &report, progress: &drop };

        let mut saved_at = Instant::now();
        for collection in collections_in_keys(&self.db).await?.iter().filter(|name| name.as_str() >= last_collection) {
            let after = last_hash.filter(|_| collection.as_str() == last_collection);
            let mut batches = BatchScan::<BatchRows>::new(&self.db, collection, after);
            while let Some(page) = batches.next().await? {
                round
                    .isolate(format!("the collection {collection}"), self.verifier.verify_batches(&page, &check))
                    .await?;
                let Some(rows) = page.last().filter(|_| saved_at.elapsed() > SAVE_EVERY) else { continue };
                let running = Some((HEADS.of(&rows.address).only().key().into(), found.load(Relaxed)));
                let mut write = Write::default();
                seen = write.replace(&seen, ScrubRow { running, ..last.clone() });
                // A server that finds the place moved leaves the pass to the one that moved it.
                if self.db.attempt(write).await? == Attempt::Lost {
                    return Ok(());
                }
                saved_at = Instant::now();
            }
        }
        self.verifier.verify_the_rest(&check).await?;

        let findings = found.load(Relaxed);
        tracing::info!(findings, "scrubbed the whole store");
        let mut write = Write::default();
        write.put(seen.slot, &ScrubRow { finished_at: Some(self.clock.now()), findings, running: None });
        self.db.write(write).await
    }
}
