//! The sweeper: expire, prune, tidy, delete garbage, compact.
//!
//! Each step finds its work in rows and ends it with a conditional write, so a sweep can be killed at any point, and
//! several servers can sweep at once.

mod garbage;
mod prune;
mod repack;
mod tidy;

use serde::Serialize;
use utoipa::ToSchema;

use super::{Result, Vault, collections::CollectionRow, keys::Global, rows::decode};
use crate::{
    index::{Compaction, Op},
    model::{CollectionName, Time},
    throttle::Throttle,
};

/// How many batches are worked on together, so that their writes share syncs.
pub const AT_ONCE: usize = 16;

#[derive(Clone, Default)]
pub struct Sweep {
    /// Only report what is due.
    pub dry_run: bool,
    /// Compact the index now if it holds erased rows, rather than when that is due.
    pub erase_now: bool,
    /// Limits the copying of packs.
    pub throttle: Throttle,
}

/// A dry run counts what is due now. It cannot count the work that doing this would then make due.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct SweepReport {
    pub dry_run: bool,
    pub expired_batches: u64,
    pub expired_uploads: u64,
    pub pruned_versions: u64,
    /// Batches whose erased rows and bytes were cleared out.
    pub tidied_batches: u64,
    /// Packs that were copied without their erased blobs.
    pub repacked_packs: u64,
    pub deleted_packs: u64,
    pub freed_bytes: u64,
    /// Packs that wait out the grace period, or for a snapshot.
    pub waiting_packs: u64,
    /// Batches that could not be tidied. The log has each cause.
    pub failed_batches: u64,
    pub compacted: bool,
}

impl Vault {
    pub async fn sweep(&self, sweep: &Sweep) -> Result<SweepReport> {
        let _one_at_a_time = self.turns.sweeping.lock().await;
        self.thumbnails.forget_old();
        let mut report = SweepReport { dry_run: sweep.dry_run, ..SweepReport::default() };
        let path = Global::Collection.path();
        let mut collections = self.scan(path.range());
        while let Some(rows) = collections.next().await? {
            for (key, value) in rows {
                let (name, row) = (CollectionName::stored(path.rest(&key).text()?), decode::<CollectionRow>(&value)?);
                report.expired_batches += self.expire_due(&name, sweep.dry_run).await?;
                if let Some(keep) = row.policy.keep_versions {
                    report.pruned_versions += self.prune_collection(&name, keep.get(), sweep.dry_run).await?;
                }
            }
        }
        report.expired_uploads = self.expire_uploads(sweep.dry_run).await?;
        self.tidy_all(sweep, &mut report).await?;
        self.delete_garbage(sweep.dry_run, &mut report).await?;
        if !sweep.dry_run {
            self.forget_old_receipts().await?;
        }
        report.compacted = self.compact(sweep).await?;
        Ok(report)
    }

    /// The index keeps old values until it is compacted. A marker stands for each erasure that it may still hold.
    async fn compact(&self, sweep: &Sweep) -> Result<bool> {
        let (markers, now) = (Global::Erasure.path(), self.now());
        let oldest: Option<Time> = match self.scan(markers.range()).first().await? {
            Some((key, _)) => Some(markers.rest(&key).time()?),
            None => None,
        };
        let is_due = oldest.is_some_and(|since| sweep.erase_now || since.plus(self.settings.compact_after) <= now);
        if sweep.dry_run || !is_due {
            return Ok(if sweep.dry_run { is_due } else { self.index.0.compact(Compaction::IfWorthwhile).await? });
        }
        // Only markers that were there before the compaction are covered by it.
        let covered = self.scan(markers.range()).all().await?;
        let compacted = self.index.0.compact(Compaction::Erase).await?;
        self.write(covered.into_iter().map(|(key, _)| Op::Delete(key)).collect()).await?;
        Ok(compacted)
    }
}
