//! One round of work, and its report.

use std::{fmt::Display, panic::AssertUnwindSafe};

use futures_util::{FutureExt, future::try_join_all};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    db::{Entry, Field, Scan, Value},
    error::{Error, Result},
    index,
    throttle::Throttle,
};

const LISTED_FAILURES: usize = 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Urgency {
    /// Work that gains by being gathered waits until it is due.
    #[default]
    Background,
    /// All that waits is done now.
    Now,
    /// What `Now` would begin with is only counted.
    DryRun,
}

#[derive(Default)]
pub struct Round {
    pub urgency: Urgency,
    /// Limits the copying of packs.
    pub throttle: Throttle,
    report: Mutex<SweepReport>,
    /// The failures of the step that is running.
    failures: Mutex<Vec<String>>,
}

/// A dry run counts what is due now. It cannot count the work that doing this would then make due.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct SweepReport {
    pub dry_run: bool,
    /// Batches that went to the trash.
    pub expired_batches: u64,
    /// Entries of the trash whose time was up.
    pub erased_batches: u64,
    pub expired_uploads: u64,
    pub pruned_versions: u64,
    /// Batches whose erased rows were cleared out.
    pub tidied_batches: u64,
    /// Packs that were copied without their erased blobs.
    pub repacked_packs: u64,
    /// Small packs that were copied into one with others of their batch.
    pub merged_packs: u64,
    pub deleted_packs: u64,
    pub freed_bytes: u64,
    /// Packs that wait out the grace period, or for a snapshot.
    pub waiting_packs: u64,
    /// Batches, packs and uploads that could not be dealt with, and will be tried again.
    pub failed_batches: u64,
    pub compacted: bool,
    /// The first 20 things that went wrong. None of them stopped the rest.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Failure {
    #[schema(example = "repack")]
    pub worker: &'static str,
    pub error: String,
}

impl Round {
    pub fn new(urgency: Urgency, throttle: Throttle) -> Self {
        let report = SweepReport { dry_run: urgency == Urgency::DryRun, ..SweepReport::default() };
        Self { urgency, throttle, report: report.into(), failures: Mutex::default() }
    }

    pub fn is_dry_run(&self) -> bool {
        self.urgency == Urgency::DryRun
    }

    pub fn count(&self, add: impl FnOnce(&mut SweepReport)) {
        add(&mut self.report.lock());
    }

    pub fn report(&self) -> SweepReport {
        self.report.lock().clone()
    }

    /// Does one item of a worker's step. Its failure is noted and passed over, unless every item would fail so.
    pub async fn isolate(&self, item: impl Display, work: impl Future<Output = Result<()>>) -> Result<()> {
        let cause = match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(outage @ Error::Index(index::Error::Unavailable(_)))) => return Err(outage),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it panicked".into(),
        };
        self.count(|report| report.failed_batches += 1);
        self.fail(format!("{item}: {cause}"));
        Ok(())
    }

    /// Works on the rows of a scan, a few side by side and each in isolation.
    pub async fn for_each<K: Field, V: Value, F: Future<Output = Result<()>>>(
        &self,
        scan: Scan<K, V>,
        describe: impl Fn(&K) -> String,
        work: impl Fn(K, Entry<K, V>) -> F,
    ) -> Result<()> {
        let mut scan = scan.in_pages_of(super::AT_ONCE);
        while !scan.is_finished() {
            let mut items = Vec::new();
            for entry in scan.page().await? {
                match entry.key() {
                    Ok(key) => items.push(self.isolate(describe(&key), work(key, entry))),
                    Err(error) => self.fail(error.to_string()),
                }
            }
            try_join_all(items).await?;
        }
        Ok(())
    }

    /// Notes something that went wrong in a step which did its other work.
    pub fn fail(&self, error: String) {
        let mut failures = self.failures.lock();
        if failures.len() < LISTED_FAILURES {
            failures.push(error);
        }
    }

    /// Moves the failures of a worker's step into the report, and returns them.
    pub(super) fn end_step(&self, worker: &'static str) -> Vec<String> {
        let errors = std::mem::take(&mut *self.failures.lock());
        self.count(|report| {
            report.failures.extend(errors.iter().map(|error| Failure { worker, error: error.clone() }));
            report.failures.truncate(LISTED_FAILURES);
        });
        errors
    }
}
