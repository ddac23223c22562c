//! `batchvault restore`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use reqwest::{Body, Method, header};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{
    backup::{Keys, describe},
    client::{Place, Server},
    exit::Failure,
    output::{self, Format},
    verify::{check_complete, check_owner, reporting},
};
use crate::{
    backend::Backend,
    backup::{Archive, FoundBatch, Holdings, Source},
    http::urls,
    model::{Address, BatchId, RandomId, SnapshotName, Version},
    vault::Settings,
};

const OLDER: &str = "this copy cannot be used, but --name can choose an older backup";

#[derive(clap::Args)]
pub struct Restore {
    /// A repository of backups or a snapshot: its folder, or its s3:// location
    source: PathBuf,
    /// The backup to restore [default: the newest; with --batch, the newest that has the batch]
    #[arg(long)]
    name: Option<SnapshotName>,
    #[command(flatten)]
    keys: Keys,
    /// Restore only this batch, with its history, into the running server
    #[arg(long, value_name = "COLLECTION/BATCH")]
    batch: Option<Place>,
    /// Give the batch this id
    #[arg(long = "as", value_name = "BATCH", requires = "batch")]
    new_id: Option<BatchId>,
    #[command(flatten)]
    backend: Backend,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

impl Restore {
    pub async fn run(self) -> anyhow::Result<()> {
        let archive = Archive::open(&self.source, self.keys.read()?).await?;
        let (chosen, others) = archive.sources(self.name.as_ref()).await?;
        match &self.batch {
            Some(place) => {
                let address = Address::new(place.collection.clone(), place.batch()?.clone());
                let others = others.iter().filter(|_| self.name.is_none());
                self.restore_batch(&address, [&chosen].into_iter().chain(others)).await
            }
            None => self.restore_store(&archive, &chosen, &others).await,
        }
    }

    async fn restore_store(&self, archive: &Archive, source: &Source, others: &[Source]) -> anyhow::Result<()> {
        check_owner(&self.backend.data_dir)?;
        if let Some(format) = self.backend.older_format().await? {
            anyhow::bail!("the target already holds a store, of format {format}; restore into an empty one");
        }
        // So that the target stays untouched for another try.
        source.check_rows().await.context(OLDER)?;
        let store = self.backend.open(Settings::default()).await?;
        let owner = store.vault.as_owner();
        let restored = reporting(self.format, async |check| owner.restore(source, others, check).await).await;
        store.vault.close().await?;
        restored?;
        let Source { name, created_at, holdings, .. } = source;
        let Holdings { batch_count, file_count, size } = holdings;
        let store = store.vault.store();
        let report =
            json!({"store": store, "name": name, "batch_count": batch_count, "file_count": file_count, "size": size});
        let next = match archive {
            Archive::Snapshot(_) => "tokens and roles must be created again",
            Archive::Repository(_) => {
                "revoke again any token that was revoked since, and run batchvault backup adopt to go on with this repository"
            }
        };
        self.format.print(&report, format_args!("restored {} as of {created_at}; {next}", describe(holdings)))
    }

    async fn restore_batch(&self, address: &Address, sources: impl Iterator<Item = &Source>) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Restored {
            version: Version,
            warnings: Vec<String>,
        }
        let client = self.server.client()?;
        let found = find(address, sources).await.context(OLDER)?;
        let found = found.ok_or_else(|| {
            Failure::NotFound(format!(
                "{} does not have {address}, as far as the given keys open it",
                self.source.display()
            ))
        })?;
        let batch = self.new_id.as_ref().unwrap_or(&address.batch);
        let path = urls::batch(&address.collection, batch) + "/restore";
        let key = RandomId::generate().to_string();
        let send = async || {
            let (length, pieces) = found.body();
            let request = client.request(Method::POST, &path).header("idempotency-key", &key);
            let request = request.header(header::CONTENT_LENGTH, length).body(Body::wrap_stream(pieces));
            Ok(client.send(request).await?.json::<Box<RawValue>>().await?)
        };
        let json = client.retrying(send).await?;
        let Restored { version, warnings } = serde_json::from_str(json.get())?;
        let Source { name, created_at, .. } = found.source;
        let done = format!("restored {} from {}, as of {created_at}", batch.as_str(), name.as_str());
        self.format.print(&json, format_args!("{done}; it is at version {version}"))?;
        warnings.iter().for_each(|warning| output::warn(&anyhow!("{warning}")));
        if !found.lacking.is_empty() {
            output::warn(&anyhow!("an older backup may have the damaged files; restore it with --name and --as"));
        }
        check_complete("the restored batch", found.lacking.len() as u64, &found.lacking)
    }
}

async fn find<'a>(
    address: &Address,
    sources: impl Iterator<Item = &'a Source>,
) -> anyhow::Result<Option<FoundBatch<'a>>> {
    for source in sources {
        if let Some(found) = FoundBatch::in_source(source, address).await? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}
