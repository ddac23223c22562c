//! The server's background work.

use std::{num::NonZeroU64, time::Duration};

use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

use super::seconds;
use crate::{throttle::Throttle, vault::Vault};

/// How often a server looks whether a scrub is due.
const SCRUB_POLL: Duration = Duration::from_mins(10);
const USUAL_PAUSE_SECONDS: u64 = 60;

#[derive(clap::Args)]
pub struct Workers {
    /// The pause between sweeps; 0 leaves sweeping to POST /v1/sweep
    #[arg(long, env = "BATCHVAULT_SWEEP_SECONDS", default_value_t = USUAL_PAUSE_SECONDS, value_name = "N", value_parser = seconds(0))]
    sweep_seconds: u64,
    /// How fast a background sweep may copy packs; 0 for no limit
    #[arg(long, env = "BATCHVAULT_SWEEP_BYTES_PER_SECOND", default_value = "64MiB", value_name = "SIZE")]
    sweep_bytes_per_second: ByteSize,
    /// The pause between scrubs, which check every stored byte; 0 turns them off
    #[arg(long, env = "BATCHVAULT_SCRUB_SECONDS", default_value_t = 2_592_000, value_name = "N", value_parser = seconds(0))]
    scrub_seconds: u64,
    /// How fast a scrub may read; 0 for no limit
    #[arg(long, env = "BATCHVAULT_SCRUB_BYTES_PER_SECOND", default_value = "16MiB", value_name = "SIZE")]
    scrub_bytes_per_second: ByteSize,
}

impl Workers {
    pub fn scrub_pause(&self) -> Duration {
        Duration::from_secs(self.scrub_seconds)
    }

    /// Each worker gets a task of its own, so none waits for another.
    pub fn start(&self, vault: &Vault, stop: &CancellationToken) {
        let owner = vault.as_owner();
        let sweepers = owner.sweepers().iter().map(|worker| {
            let seconds =
                if self.sweep_seconds == 0 && worker.is_local() { USUAL_PAUSE_SECONDS } else { self.sweep_seconds };
            (worker, Duration::from_secs(seconds), self.sweep_bytes_per_second)
        });
        let scrub = (owner.scrub(), self.scrub_pause().min(SCRUB_POLL), self.scrub_bytes_per_second);
        for (worker, pause, rate) in sweepers.chain([scrub]).filter(|(_, pause, _)| !pause.is_zero()) {
            let running = worker.clone().run(pause, Throttle::new(NonZeroU64::new(rate.0)));
            tokio::spawn(stop.clone().run_until_cancelled_owned(running));
        }
    }
}
