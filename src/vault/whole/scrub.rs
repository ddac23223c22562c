//! Verification in the background. Its place is kept in a row, so a restart or another server carries on from there.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Finding, Verification};
use crate::{
    index::Key,
    model::Time,
    throttle::Throttle,
    vault::{
        Result, Vault,
        keys::{Global, Kind},
        rows::put,
    },
};

const SAVE_EVERY: Duration = Duration::from_secs(60);
const LONGEST_NAP: Duration = Duration::from_secs(600);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScrubStatus {
    pub finished_at: Option<Time>,
    /// Of the last finished pass.
    pub findings: u64,
    /// The pass under way: where it goes on, and what it has found.
    running: Option<(Key, u64)>,
}

impl Vault {
    pub async fn scrub_status(&self) -> Result<ScrubStatus> {
        Ok(self.fetch_one(Global::Scrub.path().0).await?.value.unwrap_or_default())
    }

    pub async fn scrub_for_ever(self: Arc<Self>, throttle: Throttle, pause: Duration) {
        loop {
            // A random nap keeps servers that started together from scrubbing together.
            tokio::time::sleep(pause.min(LONGEST_NAP).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            if let Err(error) = self.scrub_if_due(&throttle, pause).await {
                tracing::error!(%error, "the scrub failed, and will be tried again");
            }
        }
    }

    async fn scrub_if_due(&self, throttle: &Throttle, pause: Duration) -> Result<()> {
        let mut stored = self.fetch_one::<ScrubStatus>(Global::Scrub.path().0).await?;
        let last = stored.value.clone().unwrap_or_default();
        if last.finished_at.is_some_and(|end| end.plus(pause) > self.now()) {
            return Ok(());
        }
        let (from, found) = last.running.clone().unwrap_or_default();
        let found = AtomicU64::new(found);
        let report = |finding: Finding| {
            found.fetch_add(1, Ordering::Relaxed);
            tracing::error!(%finding, "the scrub found a fault");
        };
        let (check, mut saved_at) =
            (Verification { throttle: throttle.clone(), report: &report, progress: &drop }, Instant::now());
        for collection in self.collections_in_keys().await? {
            let mut batches = self.whole_batches(&collection, from.clone());
            while let Some(page) = batches.next().await? {
                self.verify_batches(&page, &check).await?;
                let Some(rows) = page.last().filter(|_| saved_at.elapsed() > SAVE_EVERY) else { continue };
                let next = Kind::Batch.of(&collection).bytes(&rows.address.hash).range().end;
                let status = ScrubStatus { running: Some((next, found.load(Ordering::Relaxed))), ..last.clone() };
                // A server that finds the place moved leaves the pass to the one that moved it.
                if !self.write(vec![stored.unchanged(), put(stored.key.clone(), &status)]).await? {
                    return Ok(());
                }
                (stored, saved_at) = (self.fetch_one(stored.key).await?, Instant::now());
            }
        }
        self.verify_packs_and_journal(&check).await?;
        let status = ScrubStatus { finished_at: Some(self.now()), findings: found.into_inner(), running: None };
        tracing::info!(findings = status.findings, "scrubbed the whole store");
        self.write(vec![put(stored.key, &status)]).await.map(drop)
    }
}
