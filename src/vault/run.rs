//! What an operator may do with the whole store, and how it is doing.

use std::{sync::Arc, time::Duration};

use super::parts::Parts;
use crate::{
    access::Tokens,
    backup::{
        ScrubStatus, Verification,
        snapshot::{Snapshot, Snapshots},
    },
    error::Result,
    maintenance::{Round, Supervised, SweepReport, Urgency, oldest_erasure},
    packs,
    schema::STORE,
    throttle::Throttle,
};

pub struct AsOperator<'a>(pub(super) &'a Parts);

/// Each is `None` where it could not be read. Metrics matter most during an outage.
pub struct Gauges {
    pub damaged_batches: Option<usize>,
    pub scrub: Option<ScrubStatus>,
    /// The age of the oldest erasure that has not reached the disk, which is zero where there is none.
    pub oldest_erasure: Option<Duration>,
    pub free_bytes: Option<u64>,
    pub preview_bytes: u64,
    pub reserved_bytes: u64,
}

impl<'a> AsOperator<'a> {
    pub fn tokens(&self) -> &'a Tokens {
        &self.0.tokens
    }

    pub fn snapshots(&self) -> &'a Arc<Snapshots> {
        &self.0.snapshots
    }

    pub fn sweepers(&self) -> &'a [Arc<Supervised>] {
        &self.0.sweepers
    }

    pub fn scrub(&self) -> &'a Arc<Supervised> {
        &self.0.scrub
    }

    /// Runs one step of every sweeper, in order. It fails only if the index is away.
    pub async fn sweep(&self, urgency: Urgency) -> Result<SweepReport> {
        self.0.db.get(STORE.rows().only()).await?;
        let round = Round::new(urgency, Throttle::default());
        for worker in self.sweepers() {
            worker.step(&round).await;
        }
        Ok(round.report())
    }

    pub async fn verify(&self, check: &Verification<'_>) -> Result<()> {
        self.0.verifier.verify(check).await
    }

    pub async fn restore(&self, snapshot: &Snapshot, check: &Verification<'_>) -> Result<()> {
        self.0.restorer.restore(snapshot, check).await
    }

    pub async fn gauges(&self) -> Gauges {
        let Parts { db, damage, settings, spool, previews, memory, .. } = self.0;
        let now = settings.clock.now();
        let (damaged, scrub, erasure) = tokio::join!(damage.count(), ScrubStatus::read(db), oldest_erasure(db, now));
        Gauges {
            damaged_batches: damaged.ok(),
            scrub: scrub.ok(),
            oldest_erasure: erasure.ok().map(|since| since.map_or(Duration::ZERO, |since| now.since(since))),
            free_bytes: spool.free_bytes().ok(),
            preview_bytes: previews.cached_bytes(),
            reserved_bytes: memory.reserved_bytes(),
        }
    }
}

/// Whether each thing that a request needs is there.
pub struct Readiness {
    pub index: Result<()>,
    pub packs: Result<()>,
    pub disk: Result<()>,
}

impl Readiness {
    pub(super) async fn of(Parts { db, packs, spool, .. }: &Parts) -> Self {
        let (index, stamp) = tokio::join!(db.get(STORE.rows().only()), packs.stamp());
        let disk = match spool.is_full() {
            Ok(is_full) => (!is_full).then_some(()).ok_or(packs::Error::Full.into()),
            Err(error) => Err(error.into()),
        };
        Self { index: index.map(drop), packs: stamp.map(drop).map_err(Into::into), disk }
    }
}
