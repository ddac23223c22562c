//! What an operator may do with the whole store, and how it is doing.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use futures_util::future::OptionFuture;

use super::parts::Parts;
use crate::{
    access::{Roles, Sessions, Tokens},
    backup::{
        BackupStatus, Backups, Scope, ScrubReport, ScrubStatus, Source, Taken, Verification,
        repository::Summary,
        snapshot::{Listed, Request},
    },
    error::{Refusal, Result},
    hooks::{HookStatus, Hooks, Replay},
    log::LogName,
    maintenance::{Round, Supervised, SweepReport, Urgency, oldest_erasure},
    model::{Action, Actor, Event, HookName, SnapshotName},
    packs,
    schema::STORE,
    throttle::Throttle,
};

const READINESS_TIME: Duration = Duration::from_secs(5);

pub struct AsOperator<'a> {
    pub(super) parts: &'a Parts,
    pub(super) actor: Actor,
}

pub struct AsMonitor<'a>(pub(super) &'a Parts);

/// Each is `None` where it could not be read. Metrics matter most during an outage.
pub struct Gauges {
    pub damaged_batches: Option<usize>,
    pub scrub: Option<ScrubStatus>,
    /// It is `None` too where the server has no repository.
    pub backup: Option<BackupStatus>,
    /// The age of the oldest erasure that has not reached the disk, which is zero where there is none.
    pub oldest_erasure: Option<Duration>,
    pub free_bytes: Option<u64>,
    pub hooks: Option<Vec<HookStatus>>,
    pub thumbnail_cache_bytes: u64,
    pub thumbnail_disk_bytes: u64,
    pub reserved_bytes: u64,
}

impl<'a> AsOperator<'a> {
    pub fn tokens(&self) -> &'a Tokens {
        &self.parts.credentials.tokens
    }

    pub fn roles(&self) -> &'a Roles {
        &self.parts.roles
    }

    pub fn sessions(&self) -> &'a Sessions {
        &self.parts.credentials.sessions
    }

    /// Says what has thumbnails on this server.
    pub fn thumbnail_support(&self) -> String {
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

    pub async fn backups(&self) -> Result<Vec<Summary>> {
        self.with_repository()?.list().await
    }

    pub async fn take_backup(&self, bytes_per_second: Option<NonZeroU64>) -> Result<Taken> {
        self.with_repository()?.take(&self.actor, bytes_per_second).await
    }

    pub async fn adopt_repository(&self) -> Result<()> {
        self.with_repository()?.adopt(&self.actor).await
    }

    fn with_repository(&self) -> Result<&Backups> {
        let none = || Refusal::NoRepository.because("the server has no repository; start it with --backup-to");
        self.parts.backups.as_deref().ok_or_else(none)
    }

    pub fn backup(&self) -> Option<&'a Arc<Supervised>> {
        self.parts.backup.as_ref()
    }

    pub async fn scrub_now(&self, scope: Scope) -> Result<ScrubReport> {
        self.parts.scrubber.now(scope).await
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

    pub async fn restore(&self, source: &Source, others: &[Source], check: &Verification<'_>) -> Result<()> {
        self.parts.restorer.restore(source, others, check).await
    }
}

impl AsMonitor<'_> {
    pub fn workers(&self) -> impl Iterator<Item = &Arc<Supervised>> {
        self.0.sweepers.iter().chain([&self.0.scrub]).chain(&self.0.backup)
    }

    pub async fn gauges(&self) -> Gauges {
        let Parts { db, damage, settings, spool, previews, memory, hooks, backups, .. } = self.0;
        let now = settings.clock.now();
        let backup = OptionFuture::from(backups.as_ref().map(|backups| backups.status()));
        let (damaged, scrub, backup, erasure, hooks) =
            tokio::join!(damage.count(), ScrubStatus::read(db), backup, oldest_erasure(db, now), hooks.statuses());
        Gauges {
            damaged_batches: damaged.ok(),
            scrub: scrub.ok(),
            backup: backup.and_then(Result::ok),
            oldest_erasure: erasure.ok().map(|since| since.map_or(Duration::ZERO, |since| now.since(since))),
            free_bytes: spool.free_bytes().ok(),
            hooks: hooks.ok(),
            thumbnail_cache_bytes: previews.cached_bytes(),
            thumbnail_disk_bytes: previews.disk.bytes(),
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
        // A request waits out an S3 that is busy, for longer than a load balancer waits for this.
        let stamp = tokio::time::timeout(READINESS_TIME, packs.stamp());
        let (index, stamp) = tokio::join!(db.get(STORE.rows().only()), stamp);
        let stamp = stamp.unwrap_or_else(|_| Err(packs::Error::Unavailable("it did not answer in time".into())));
        let disk = match spool.is_full() {
            Ok(is_full) => (!is_full).then_some(()).ok_or(packs::Error::Full.into()),
            Err(error) => Err(error.into()),
        };
        Self { index: index.map(drop), packs: stamp.map(drop).map_err(Into::into), disk }
    }
}
