//! The server's background work.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

use super::seconds;
use crate::{
    snapshot,
    throttle::Throttle,
    vault::{Sweep, SweepReport, Vault},
};

#[derive(clap::Args)]
pub struct Chores {
    /// The pause between sweeps; 0 leaves sweeping to POST /v1/sweep
    #[arg(long, env = "BATCHVAULT_SWEEP_SECONDS", default_value_t = 60, value_name = "N", value_parser = seconds(0))]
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

impl Chores {
    pub fn start(&self, vault: &Arc<Vault>, stop: &CancellationToken) {
        let throttle = |rate: ByteSize| Throttle::new(NonZeroU64::new(rate.0));
        if self.sweep_seconds > 0 {
            let sweep = Sweep { throttle: throttle(self.sweep_bytes_per_second), ..Sweep::default() };
            let sweeping = sweep_for_ever(vault.clone(), sweep, Duration::from_secs(self.sweep_seconds));
            tokio::spawn(stop.clone().run_until_cancelled_owned(sweeping));
        }
        if self.scrub_seconds > 0 {
            let scrubbing = vault
                .clone()
                .scrub_for_ever(throttle(self.scrub_bytes_per_second), Duration::from_secs(self.scrub_seconds));
            tokio::spawn(stop.clone().run_until_cancelled_owned(scrubbing));
        }
    }
}

async fn sweep_for_ever(vault: Arc<Vault>, sweep: Sweep, pause: Duration) {
    loop {
        tokio::time::sleep(pause).await;
        match snapshot::clean_up(&vault).await.and(vault.sweep(&sweep).await) {
            Ok(report) if (SweepReport { waiting_packs: 0, ..report.clone() }) == SweepReport::default() => {}
            Ok(report) => tracing::info!(?report, "swept"),
            Err(error) => tracing::error!(%error, "the sweep failed, and will be tried again"),
        }
    }
}
