//! `batchvault verify`.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;

use super::{
    exit::Failure,
    output::{self, Format, count},
};
use crate::{
    backend::Backend,
    backup::{Finding, Verification, snapshot::Snapshot},
    error,
    throttle::Throttle,
    vault::Settings,
};

#[derive(clap::Args)]
pub struct Verify {
    /// Check this snapshot instead, by its folder or its s3:// location
    #[arg(long, value_name = "SNAPSHOT")]
    snapshot: Option<PathBuf>,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    format: Format,
}

impl Verify {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Some(location) = &self.snapshot {
            let snapshot = Snapshot::open(location).await?;
            let bytes = reporting(self.format, async |check| snapshot.verify(check).await).await?;
            return self.format.remark(format_args!("no damage in the snapshot's tables or {bytes} of files"));
        }
        self.backend.check_exists().await?;
        check_owner(&self.backend.data_dir)?;
        if let Some(format) = self.backend.older_format().await? {
            let advice = "verify it with the release that serves it, or upgrade it with batchvault serve";
            ensure!(self.backend.index.is_none(), "the store has format {format}, and may be in use; {advice}");
            output::warn(&anyhow!("the store has format {format}, and is being upgraded first"));
        }
        let store = self.backend.open(Settings::default()).await?;
        let verified = reporting(self.format, async |check| store.vault.as_owner().verify(check).await).await;
        store.vault.close().await?;
        let bytes = verified?;
        self.format.remark(format_args!("no damage in the journal, the rows or {bytes} of files"))
    }
}

/// Names what a snapshot, a backup or a store lacks, and fails if that is anything.
pub fn check_complete(what: &str, lacking_count: u64, first: &[Finding]) -> anyhow::Result<()> {
    first.iter().for_each(|finding| output::warn(&anyhow!("{finding}")));
    let advice = "docs/recovery.md has the way back";
    ensure!(lacking_count == 0, Failure::Damage(format!("{what} has {}; {advice}", count(lacking_count, "fault"))));
    Ok(())
}

/// Prints each finding, and fails if there was one. Returns the bytes that were read.
pub async fn reporting(
    format: Format,
    work: impl AsyncFnOnce(&Verification) -> error::Result<()>,
) -> anyhow::Result<ByteSize> {
    let bar = output::progress(None);
    let findings = AtomicU64::new(0);
    let report = |finding: Finding| {
        findings.fetch_add(1, Ordering::Relaxed);
        // The exit code still tells, even if nobody reads this.
        drop(bar.suspend(|| format.print(&finding, &finding)));
    };
    work(&Verification { throttle: Throttle::default(), report: &report, progress: &|bytes| bar.inc(bytes) }).await?;
    match findings.load(Ordering::Relaxed) {
        0 => Ok(ByteSize(bar.position())),
        found => {
            Err(Failure::Damage(format!("found {}; docs/recovery.md has the way back", count(found, "fault"))).into())
        }
    }
}

/// The server could not open the files that root would leave in its data directory.
pub(super) fn check_owner(data_dir: &Path) -> anyhow::Result<()> {
    let owner = data_dir.join("lock").metadata().or_else(|_| data_dir.metadata()).map_or(0, |found| found.uid());
    let advice = format!("{} belongs to another user; run this with sudo -u '#{owner}'", data_dir.display());
    anyhow::ensure!(owner == 0 || !rustix::process::geteuid().is_root(), Failure::Usage(advice));
    Ok(())
}
