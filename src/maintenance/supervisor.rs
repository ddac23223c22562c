//! Runs each worker by itself, with its own backoff and its own record.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Round, SweepReport, Urgency};
use crate::{
    error::Result,
    model::{Clock, Time},
    throttle::Throttle,
};

const LONGEST_BACKOFF: Duration = Duration::from_mins(15);

#[async_trait]
pub trait Worker: Send + Sync {
    fn name(&self) -> &'static str;

    /// For a worker that must step more often than the others.
    fn longest_pause(&self) -> Duration {
        Duration::MAX
    }

    /// Whether its work is on this server alone, so that no other can do it.
    fn is_local(&self) -> bool {
        false
    }

    /// Does the work that is due. It fails only where it can do none; a single item's failure goes to the round.
    async fn step(&self, round: &Round) -> Result<()>;
}

#[derive(Clone, Default)]
pub struct WorkerStatus {
    /// When a step last ended without any failure.
    pub last_success: Option<Time>,
    pub last_error: Option<String>,
    /// The steps that have had a failure since the last that had none.
    pub failing_steps: u32,
    /// How many of the latest of those could do no work at all.
    outages: u32,
}

pub struct Supervised {
    worker: Box<dyn Worker>,
    clock: Clock,
    /// A server runs one step of a worker at a time.
    running: tokio::sync::Mutex<()>,
    status: Mutex<WorkerStatus>,
}

impl Supervised {
    pub fn new(worker: impl Worker + 'static, clock: &Clock) -> Arc<Self> {
        Arc::new(Self {
            worker: Box::new(worker),
            clock: clock.clone(),
            running: Default::default(),
            status: Mutex::default(),
        })
    }

    pub fn name(&self) -> &'static str {
        self.worker.name()
    }

    pub fn is_local(&self) -> bool {
        self.worker.is_local()
    }

    pub fn status(&self) -> WorkerStatus {
        self.status.lock().clone()
    }

    /// Runs one step. Whatever goes wrong ends up in the round's report, the log and the status.
    pub async fn step(&self, round: &Round) {
        let _running = self.running.lock().await;
        let outcome = AssertUnwindSafe(self.worker.step(round)).catch_unwind().await;
        let outage = outcome.map_or(Some("it panicked".into()), |step| step.err().map(|error| error.to_string()));
        outage.iter().for_each(|error| round.fail(error.clone()));
        let mut errors = round.end_step(self.name());
        errors
            .iter()
            .for_each(|error| tracing::error!(worker = self.name(), error, "work failed, and will be tried again"));
        if round.is_dry_run() {
            return;
        }
        let mut status = self.status.lock();
        status.outages = if outage.is_some() { status.outages + 1 } else { 0 };
        status.failing_steps = if errors.is_empty() { 0 } else { status.failing_steps + 1 };
        match errors.pop() {
            Some(error) => status.last_error = Some(error),
            None => status.last_success = Some(self.clock.now()),
        }
    }

    /// Steps for ever, with a pause before each step that doubles while the worker can do nothing.
    pub async fn run(self: Arc<Self>, pause: Duration, throttle: Throttle) {
        let pause = pause.min(self.worker.longest_pause());
        loop {
            let backoff = pause.saturating_mul(1 << self.status().outages.min(5)).min(LONGEST_BACKOFF).max(pause);
            // A random part keeps servers that started together from working together.
            tokio::time::sleep(backoff.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
            let round = Round::new(Urgency::Background, throttle.clone());
            self.step(&round).await;
            let report = SweepReport { waiting_packs: 0, failures: Vec::new(), ..round.report() };
            if report != SweepReport::default() {
                tracing::info!(worker = self.name(), ?report, "worked");
            }
        }
    }
}
