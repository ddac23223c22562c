//! The flags for backups, and their schedule.

use std::{num::NonZeroU64, path::PathBuf, time::Duration};

use bytesize::ByteSize;
use tokio_util::sync::CancellationToken;

use super::seconds;
use crate::{
    backup::{
        BackupSettings,
        repository::{Identities, Recipient, Recipients, Repository},
    },
    cli::exit::Failure,
    model::Invalid,
    throttle::Throttle,
    vault::Vault,
};

const LONGEST_POLL: Duration = Duration::from_mins(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Backups")]
pub struct Backups {
    /// The repository to back up to
    #[arg(long, env = "BATCHVAULT_BACKUP_TO", value_name = "DIR or s3://…")]
    backup_to: Option<PathBuf>,
    /// How often to back up; 0 leaves that to batchvault backup now
    #[arg(long, env = "BATCHVAULT_BACKUP_SECONDS", default_value_t = 3600, value_name = "N", value_parser = seconds(0))]
    backup_seconds: u64,
    /// How long to keep backups: all for a day, then one a day
    #[arg(long, env = "BATCHVAULT_BACKUP_KEEP_DAYS", default_value_t = 30, value_name = "N")]
    backup_keep_days: u16,
    /// How fast a backup may copy; 0 for no limit
    #[arg(long, env = "BATCHVAULT_BACKUP_BYTES_PER_SECOND", default_value = "0", value_name = "SIZE")]
    backup_bytes_per_second: ByteSize,
    /// A public key to encrypt backups to; repeat it for several
    #[arg(
        long,
        env = "BATCHVAULT_BACKUP_RECIPIENT",
        value_name = "age1…",
        value_delimiter = ',',
        requires = "backup_to"
    )]
    backup_recipient: Vec<String>,
    /// Do not encrypt backups
    #[arg(long, env = "BATCHVAULT_BACKUP_PLAIN", requires = "backup_to", conflicts_with = "backup_recipient", value_parser = clap::builder::BoolishValueParser::new())]
    backup_plain: bool,
    /// A file of secret keys, which lets the server heal damaged files from its backups; repeat it for several
    #[arg(long, env = "BATCHVAULT_BACKUP_IDENTITY", value_name = "FILE", requires = "backup_to")]
    backup_identity: Vec<PathBuf>,
}

impl Backups {
    pub fn settings(&self) -> anyhow::Result<Option<BackupSettings>> {
        let Some(location) = &self.backup_to else { return Ok(None) };
        let usage = |Invalid(detail)| Failure::Usage(detail);
        if self.backup_recipient.is_empty() && !self.backup_plain {
            let advice = "pass --backup-recipient with a public key from age-keygen, or --backup-plain";
            return Err(Failure::Usage(format!("a backup has every file and token; {advice}")).into());
        }
        // These are not parsed as flags, since that error would print a secret key that was given by mistake.
        let recipients: Result<Vec<Recipient>, _> = self.backup_recipient.iter().map(|text| text.parse()).collect();
        let recipients = recipients.and_then(Recipients::new).map_err(usage)?;
        let identities = Identities::read(&self.backup_identity).map_err(usage)?;
        if !identities.is_empty() && !identities.can_open(&recipients.names()) {
            tracing::warn!("--backup-identity has no key of a --backup-recipient, so new backups cannot heal anything");
        }
        Ok(Some(BackupSettings {
            repository: Repository::at(location, identities)?,
            recipients,
            interval: Duration::from_secs(self.backup_seconds),
            keep: Duration::from_hours(24 * u64::from(self.backup_keep_days)),
            bytes_per_second: NonZeroU64::new(self.backup_bytes_per_second.0),
        }))
    }

    pub fn start(&self, vault: &Vault, stop: &CancellationToken) {
        if let Some(worker) = vault.as_owner().backup().filter(|_| self.backup_seconds > 0) {
            let poll = (Duration::from_secs(self.backup_seconds) / 4).min(LONGEST_POLL);
            tokio::spawn(stop.clone().run_until_cancelled_owned(worker.clone().run(poll, Throttle::default())));
        }
    }
}
