//! A server's backups: taking them, on a schedule or when asked, and pruning them.

mod copy;
mod lock;
mod prune;
mod take;

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::TryFutureExt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::lock::Lock;
use super::{
    Erasers, Finding,
    repository::{Recipients, Repository, Summary},
};
use crate::{
    batches::Damage,
    blobs::Leases,
    db::Db,
    error::{Error, Refusal, Result},
    log::{Log, LogName},
    maintenance::{Round, Worker},
    memory::Memory,
    model::{Action, Actor, Clock, Event, StoreId, Time},
    packs::{self, Packs, Spool},
    throttle::Throttle,
};

#[derive(Clone)]
pub struct BackupSettings {
    pub repository: Repository,
    pub recipients: Recipients,
    /// From the instant of one backup to the start of the next.
    pub interval: Duration,
    pub keep: Duration,
    pub bytes_per_second: Option<NonZeroU64>,
}

impl BackupSettings {
    /// Returns the repository, unless the server has no key to read it with.
    pub fn to_heal_from(&self) -> Option<Repository> {
        let is_readable = self.recipients.names().is_empty() || !self.repository.identities.is_empty();
        is_readable.then(|| self.repository.clone())
    }
}

pub struct Backups {
    pub db: Db,
    pub clock: Clock,
    pub packs: Packs,
    pub spool: Spool,
    pub memory: Memory,
    pub store: StoreId,
    pub log: Log,
    pub leases: Leases,
    pub damage: Arc<Damage>,
    pub erasers: Erasers,
    pub settings: BackupSettings,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = BackupTaken)]
pub struct Taken {
    #[serde(flatten)]
    pub summary: Summary,
    /// The first 100 things that it lacks.
    pub lacking: Vec<Finding>,
    /// Erasures that could not be finished first, and why old backups could not be pruned.
    pub warnings: Vec<String>,
}

pub struct BackupStatus {
    /// The age of the last backup that lacked nothing. Before the first, it counts from when backups were set up.
    pub age: Duration,
    pub last_at: Option<Time>,
    /// What the last one lacks.
    pub lacking_count: u64,
}

impl Backups {
    /// Notes from when there should have been backups.
    pub async fn begin(&self) -> Result<()> {
        self.change_row(|row, now| row.good_at.is_none().then(|| row.good_at = Some(now))).await.map(drop)
    }

    pub async fn status(&self) -> Result<BackupStatus> {
        let row = self.row().await?;
        let age = row.good_at.map_or(Duration::ZERO, |at| self.clock.now().since(at));
        Ok(BackupStatus { age, last_at: row.last_at, lacking_count: row.lacking_count })
    }

    /// Returns the backups, newest first.
    pub async fn list(&self) -> Result<Vec<Summary>> {
        Ok(self.settings.repository.list().await.map_err(|error| self.explained(error))?.0)
    }

    /// Waits for any that is running, on any server, and then takes one.
    pub async fn take(&self, actor: &Actor, bytes_per_second: Option<NonZeroU64>) -> Result<Taken> {
        self.take_under(self.lock().await?, actor, bytes_per_second).await
    }

    pub async fn adopt(&self, actor: &Actor) -> Result<()> {
        let lock = self.lock().await?;
        self.holding(lock, self.take_over(lock)).await.map_err(|error| self.explained(error))?;
        self.record(Action::AdoptBackups, actor, self.settings.repository.location()).await
    }

    async fn take_under(&self, lock: Lock, actor: &Actor, bytes_per_second: Option<NonZeroU64>) -> Result<Taken> {
        let throttle = &Throttle::new(bytes_per_second.or(self.settings.bytes_per_second));
        let work = Box::pin(async {
            self.enter().await?;
            let owner = self.confirm(lock).await?;
            let take = self.take_turn(lock, owner).and_then(|()| self.take_one(lock, throttle));
            let mut taken = match take.await {
                Ok(taken) => taken,
                Err(error) => {
                    // A repository that is full must still lose its old backups.
                    drop(self.prune_after_failure(lock).await);
                    return Err(error);
                }
            };
            self.record(Action::Backup, actor, taken.summary.name.as_str().into()).await?;
            let pruned = self.prune(lock, None).await;
            taken.warnings.extend(pruned.err().map(|error| format!("old backups were not pruned: {error}")));
            Ok(taken)
        });
        self.holding(lock, work).await.map_err(|error| self.explained(error))
    }

    async fn record(&self, action: Action, actor: &Actor, note: String) -> Result<()> {
        self.log.append(LogName::store(), [Event::new(action, actor, self.clock.now()).saying(note)]).await
    }

    /// Only an operator gets these errors, and needs their cause.
    fn explained(&self, error: Error) -> Error {
        let (refusal, cause) = match error {
            Error::Packs(packs::Error::Full) => (Refusal::BackupFull, "its disk is full, or this server's".into()),
            Error::Packs(packs::Error::Unavailable(cause)) => (Refusal::BackupFailed, cause),
            Error::Packs(other) => (Refusal::BackupFailed, other.to_string()),
            other => return other,
        };
        refusal.because(format!("cannot back up to {}: {cause}", self.settings.repository.location()))
    }
}

/// Takes a backup when one is due, unless another server is taking it.
pub struct TakeBackups(pub Arc<Backups>);

#[async_trait]
impl Worker for TakeBackups {
    fn name(&self) -> &'static str {
        "backup"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let backups = &self.0;
        let lock =
            backups.try_lock(|row, now| row.last_at.is_none_or(|at| at.has_lasted(backups.settings.interval, now)));
        let Some(lock) = lock.await? else { return Ok(()) };
        let Taken { summary, warnings, .. } = backups.take_under(lock, &Actor::server(), None).await?;
        let Summary { name, copied_bytes, lacking_count, .. } = summary;
        tracing::info!(%name, copied_bytes, "took a backup");
        if lacking_count > 0 {
            round.fail(format!("the backup {name} lacks {lacking_count} files; the damage events name them"));
        }
        warnings.into_iter().for_each(|warning| round.fail(warning));
        Ok(())
    }
}
