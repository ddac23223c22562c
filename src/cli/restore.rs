//! `batchvault restore`.

use std::path::PathBuf;

use bytesize::ByteSize;
use serde_json::json;

use super::{
    output::{Format, count},
    verify::reporting,
};
use crate::{
    backend::Backend,
    backup::snapshot::{Manifest, Snapshot},
    vault::Settings,
};

#[derive(clap::Args)]
pub struct Restore {
    /// A snapshot's folder, or its s3:// location
    snapshot: PathBuf,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    format: Format,
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let snapshot = Snapshot::open(&self.snapshot).await?;
        if let Some(format) = self.backend.older_format().await? {
            anyhow::bail!("the target already holds a store, of format {format}; restore into an empty one");
        }
        let store = self.backend.open(Settings::default()).await?;
        let restored =
            reporting(self.format, async |check| store.vault.as_owner().restore(&snapshot, check).await).await;
        store.vault.close().await?;
        restored?;
        let Manifest { batch_count, file_count, size, created_at, .. } = snapshot.manifest;
        let report =
            json!({"store": store.vault.store(), "batch_count": batch_count, "file_count": file_count, "size": size});
        let contents =
            format!("{} with {} ({})", count(batch_count, "batch"), count(file_count, "file"), ByteSize(size));
        self.format.print(&report, format_args!("restored {contents} as of {created_at}; tokens must be created again"))
    }
}
