//! How the store is doing, for a person.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AsMonitor, Gauges};
use crate::model::Time;

/// A figure is null where it cannot be read.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(example = json!({
    "has_repository": true, "backup_age_seconds": 5400, "last_backup_at": "2026-03-02T06:30:00Z", "backup_lacking_files": 0,
    "scrub_finished_at": "2026-03-01T09:30:00Z", "scrub_findings": 0, "damaged_batches": 0, "oldest_erasure_seconds": 0,
    "disk_free_bytes": 812_000_000_000_u64, "disk_is_short": false, "hook_behind": 0, "hook_failed": 0,
    "workers": [{"name": "erase", "last_success_at": "2026-03-02T08:00:00Z", "failing_steps": 0}]
}))]
pub struct Status {
    /// The server takes backups.
    pub has_repository: bool,
    /// Of the last backup that lacked nothing. Before the first, it counts from when backups were set up.
    pub backup_age_seconds: Option<u64>,
    /// It is null too before the first backup.
    pub last_backup_at: Option<Time>,
    pub backup_lacking_files: Option<u64>,
    /// It is null too before the first full scrub.
    pub scrub_finished_at: Option<Time>,
    pub scrub_findings: Option<u64>,
    pub damaged_batches: Option<u64>,
    /// The age of the oldest erasure that has not reached the disk, or 0.
    pub oldest_erasure_seconds: Option<u64>,
    /// Of this server's data directory.
    pub disk_free_bytes: Option<u64>,
    /// Uploads are being refused, or soon will be.
    pub disk_is_short: Option<bool>,
    /// Summed over all hooks.
    pub hook_behind: Option<u64>,
    pub hook_failed: Option<u64>,
    /// Those of this server.
    pub workers: Vec<WorkerState>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WorkerState {
    pub name: String,
    pub last_success_at: Option<Time>,
    /// Its runs with a failure since then. The server's log has the causes.
    pub failing_steps: u32,
}

impl AsMonitor<'_> {
    pub async fn status(&self) -> Status {
        let Gauges { damaged_batches, scrub, backup, oldest_erasure, free_bytes, hooks, .. } = self.gauges().await;
        let workers = self.workers().map(|worker| {
            let status = worker.status();
            WorkerState {
                name: worker.name().into(),
                last_success_at: status.last_success,
                failing_steps: status.failing_steps,
            }
        });
        Status {
            has_repository: self.0.backups.is_some(),
            backup_age_seconds: backup.as_ref().map(|backup| backup.age.as_secs()),
            last_backup_at: backup.as_ref().and_then(|backup| backup.last_at),
            backup_lacking_files: backup.map(|backup| backup.lacking_count),
            scrub_finished_at: scrub.as_ref().and_then(|scrub| scrub.finished_at),
            scrub_findings: scrub.map(|scrub| scrub.findings),
            damaged_batches: damaged_batches.map(|count| count as u64),
            oldest_erasure_seconds: oldest_erasure.map(|age| age.as_secs_f64().ceil() as u64),
            disk_free_bytes: free_bytes,
            disk_is_short: self.0.spool.is_short().ok(),
            hook_behind: hooks.as_ref().map(|hooks| hooks.iter().map(|hook| hook.behind).sum()),
            hook_failed: hooks.map(|hooks| hooks.iter().map(|hook| hook.failed).sum()),
            workers: workers.collect(),
        }
    }
}
