//! `batchvault hooks`.

use reqwest::Method;

use super::{
    client::Server,
    output::{Format, to_the_second},
};
use crate::{
    hooks::{HookStatus, Replay},
    model::{CollectionName, HookName, Seq},
};

#[derive(clap::Args)]
pub struct Hooks {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show how far each has come, and its last error
    #[command(alias = "ls")]
    List,
    /// Run a webhook or a processor again, or let it skip ahead
    Replay {
        name: HookName,
        collection: CollectionName,
        /// The entry of the log to go on after; 0 is its start
        #[arg(long, value_name = "SEQ")]
        after: Seq,
    },
}

fn line(
    HookStatus { name, kind, collection, last_seq, behind, failed, last_error, last_error_at }: &HookStatus,
) -> String {
    let kind = format!("{kind:?}").to_lowercase();
    let place =
        collection.as_ref().zip(*last_seq).map(|(name, seq)| format!("{} at {seq}, {behind} behind, ", name.as_str()));
    let error =
        last_error_at.zip(last_error.as_ref()).map(|(at, error)| format!("; at {}: {error}", to_the_second(at)));
    format!(
        "{:<20} {kind:<9}  {}{failed} failed{}",
        name.as_str(),
        place.unwrap_or_default(),
        error.unwrap_or_default()
    )
}

impl Hooks {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        match self.action {
            Action::List => client.each("/v1/hooks?", |json, status| self.format.print(&json, line(&status))).await,
            Action::Replay { name, collection, after } => {
                let url = format!("/v1/hooks/{}/replay", name.as_str());
                let status =
                    client.write(Method::POST, &url, Some(&Replay { collection, after })).await?.json().await?;
                self.format.print(&status, line(&status))
            }
        }
    }
}
