//! `batchvault backup`.

use std::{num::NonZeroU64, path::PathBuf};

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use reqwest::Method;
use serde_json::json;

use super::{
    client::Server,
    exit::Failure,
    output::{self, Format, count, to_the_second},
    verify::{check_complete, reporting},
};
use crate::{
    backup::{
        Holdings, Taken,
        repository::{Identities, Repository, Summary},
    },
    model::SnapshotName,
    packs::Spool,
};

#[derive(clap::Args)]
pub struct Backup {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Have the server take a backup, after any that is running
    Now {
        /// Limit what is copied [default: the server's --backup-bytes-per-second]
        #[arg(long, value_name = "SIZE")]
        bytes_per_second: Option<ByteSize>,
    },
    /// List a repository's backups, oldest first; this needs no server and no key
    List(Place),
    /// Read every backup of a repository and check it; this needs no server
    Verify {
        #[command(flatten)]
        place: Place,
        /// Only this one
        #[arg(long)]
        name: Option<SnapshotName>,
    },
    /// Let a restored server write to the repository that it was restored from, or begin a lost one anew
    Adopt,
}

#[derive(clap::Args)]
struct Place {
    /// Its folder, or its s3:// location
    repository: PathBuf,
    #[command(flatten)]
    keys: Keys,
}

#[derive(clap::Args)]
pub struct Keys {
    /// A file of secret keys from age-keygen; repeat it for several
    #[arg(long, env = "BATCHVAULT_BACKUP_IDENTITY", value_name = "FILE")]
    identity: Vec<PathBuf>,
}

impl Keys {
    pub fn read(&self) -> Result<Identities, Failure> {
        Identities::read(&self.identity).map_err(|invalid| Failure::Usage(invalid.0))
    }
}

impl Place {
    async fn open(&self) -> anyhow::Result<Repository> {
        let repository = Repository::at(&self.repository, self.keys.read()?)?;
        repository.check_exists().await?;
        Ok(repository)
    }
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<()> {
        let format = self.format;
        match self.action {
            Action::Now { bytes_per_second } => {
                let client = self.server.client()?;
                let body = json!({"bytes_per_second": bytes_per_second.and_then(|rate| NonZeroU64::new(rate.0))});
                let taken: Taken =
                    client.send(client.request(Method::POST, "/v1/backups").json(&body)).await?.json().await?;
                let Summary { name, copied_bytes, holdings, lacking_count, .. } = &taken.summary;
                let holdings = describe(holdings);
                format
                    .print(&taken, format_args!("{}: {holdings}; copied {}", name.as_str(), ByteSize(*copied_bytes)))?;
                taken.warnings.iter().for_each(|warning| output::warn(&anyhow!("{warning}")));
                check_complete("the backup", *lacking_count, &taken.lacking)?;
                ensure!(taken.warnings.is_empty(), "the backup is complete, but has warnings");
                Ok(())
            }
            Action::List(place) => list(&place.open().await?, format).await,
            Action::Verify { place, name } => verify(&place.open().await?, name.as_ref(), format).await,
            Action::Adopt => {
                let client = self.server.client()?;
                client.send(client.request(Method::POST, "/v1/backups/adopt")).await?;
                format.print(&json!({"adopted": true}), "the repository is now this store's")
            }
        }
    }
}

pub fn describe(Holdings { batch_count, file_count, size }: &Holdings) -> String {
    format!("{} with {} ({})", count(*batch_count, "batch"), count(*file_count, "file"), ByteSize(*size))
}

async fn list(repository: &Repository, format: Format) -> anyhow::Result<()> {
    let (backups, unreadable) = repository.list().await?;
    for backup @ Summary { name, created_at, holdings, lacking_count, recipients, .. } in backups.iter().rev() {
        let holdings = describe(holdings);
        let plain = if recipients.is_empty() { ", not encrypted" } else { "" };
        let lacking =
            if *lacking_count > 0 { format!(", lacks {}", count(*lacking_count, "file")) } else { String::new() };
        format.print(
            backup,
            format_args!("{}  {}  {holdings}{plain}{lacking}", name.as_str(), to_the_second(*created_at)),
        )?;
    }
    ensure!(unreadable.is_empty(), Failure::Damage(unreadable.join("; ")));
    Ok(())
}

async fn verify(repository: &Repository, name: Option<&SnapshotName>, format: Format) -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let spool = Spool::open(scratch.path(), || 0)?;
    let mut checked = 0;
    let bytes = reporting(format, async |check| {
        let introduce = |name: &SnapshotName| drop(format.remark(format_args!("in the backup {}:", name.as_str())));
        let verified = repository.verify(name, &spool, check, introduce).await?;
        checked = verified.checked;
        if let Some(newest) = verified.skipped.first() {
            let skipped = count(verified.skipped.len() as u64, "backup");
            output::warn(&anyhow!("not checked, for want of an earlier key: {skipped}, up to {}", newest.as_str()));
        }
        Ok(())
    });
    let bytes = bytes.await?;
    format.remark(format_args!("no damage in {} with {bytes} of files", count(checked, "backup")))
}
