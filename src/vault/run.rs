//! What an operator may do with the whole store, and how it is doing.

use std::{sync::Arc, time::Duration};

use super::parts::Parts;
use crate::{
    access::Tokens,
    backup::{
        ScrubStatus, Verification,
        snapshot::{Listed, Request, Snapshot},
    },
    error::Result,
    hooks::{HookStatus, Hooks, Replay},
    log::LogName,
    maintenance::{Round, Supervised, SweepReport, Urgency, oldest_erasure},
    model::{Action, Actor, Event, HookName, SnapshotName},
    packs,
    schema::STORE,
    throttle::Throttle,
};

pub struct AsOperator<'a> {
    pub(super) parts: &'a Parts,
    pub(super) actor: Actor,
}

pub struct AsMonitor<'a>(pub(super) &'a Parts);

/// Each is `None` where it could not be read. Metrics matter most during an outage.
pub struct Gauges {
    pub damaged_batches: Option<usize>,
    pub scrub: Option<ScrubStatus>,
    /// The age of the oldest erasure that has not reached the disk, which is zero where there is none.
    pub oldest_erasure: Option<Duration>,
    pub free_bytes: Option<u64>,
    pub hooks: Option<Vec<HookStatus>>,
    /// In memory, and on the disk.
    pub preview_bytes: (u64, u64),
    pub reserved_bytes: u64,
}

impl<'a> AsOperator<'a> {
    pub fn tokens(&self) -> &'a Tokens {
        &self.parts.tokens
    }

    /// Says what has thumbnails on this server.
    pub fn viewable(&self) -> String {
        self.parts.previews.maker.programs.summary()
    }

    pub fn hooks(&self) -> &'a Arc<Hooks> {
        &self.parts.hooks
    }

    pub async fn replay_hook(&self, name: &HookName, replay: Replay) -> Result<HookStatus> {
        self.parts.hooks.replay(&self.actor, name, replay).await
    }

    pub async fn snapshots(&self, after: Option<&SnapshotName>, limit: usize) -> Result<Vec<Listed>> {
        self.parts.snapshots.list(after, limit).await
    }

    pub async fn take_snapshot(&self, request: Request) -> Result<Listed> {
        let taken = self.parts.snapshots.take(request).await?;
        self.record(Action::Snapshot, &taken.manifest.name).await.map(|()| taken)
    }

    pub async fn delete_snapshot(&self, name: &SnapshotName) -> Result<()> {
        self.parts.snapshots.delete(name).await?;
        self.record(Action::DeleteSnapshot, name).await
    }

    async fn record(&self, action: Action, snapshot: &SnapshotName) -> Result<()> {
        let event = Event::new(action, &self.actor, self.parts.settings.clock.now()).saying(snapshot.as_str());
        self.parts.log.append(LogName::store(), [event]).await
    }

    pub fn sweepers(&self) -> &'a [Arc<Supervised>] {
        &self.parts.sweepers
    }

    pub fn scrub(&self) -> &'a Arc<Supervised> {
        &self.parts.scrub
    }

    /// Runs one step of every sweeper, in order. It fails only if the index is away.
    pub async fn sweep(&self, urgency: Urgency) -> Result<SweepReport> {
        self.parts.db.get(STORE.rows().only()).await?;
        let round = Round::new(urgency, Throttle::default());
        for worker in self.sweepers() {
            worker.step(&round).await;
        }
        Ok(round.report())
    }

    pub async fn verify(&self, check: &Verification<'_>) -> Result<()> {
        self.parts.verifier.verify(check).await
    }

    pub async fn restore(&self, snapshot: &Snapshot, check: &Verification<'_>) -> Result<()> {
        self.parts.restorer.restore(snapshot, check).await
    }
}

impl AsMonitor<'_> {
    pub fn workers(&self) -> impl Iterator<Item = &Arc<Supervised>> {
        self.0.sweepers.iter().chain([&self.0.scrub])
    }

    pub async fn gauges(&self) -> Gauges {
        let Parts { db, damage, settings, spool, previews, memory, hooks, .. } = self.0;
        let now = settings.clock.now();
        let (damaged, scrub, erasure, hooks) =
            tokio::join!(damage.count(), ScrubStatus::read(db), oldest_erasure(db, now), hooks.statuses());
        Gauges {
            damaged_batches: damaged.ok(),
            scrub: scrub.ok(),
            oldest_erasure: erasure.ok().map(|since| since.map_or(Duration::ZERO, |since| now.since(since))),
            free_bytes: spool.free_bytes().ok(),
            hooks: hooks.ok(),
            preview_bytes: (previews.cached_bytes(), previews.disk.bytes()),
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
