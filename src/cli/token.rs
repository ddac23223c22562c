//! `batchvault token`.

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{client::Server, output::Format};
use crate::model::{Grant, Right, Scope, Time, TokenName};

#[derive(clap::Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token, and print its secret, which is not shown again
    Create {
        name: TokenName,
        /// Where it works; '*' is everywhere
        #[arg(long, alias = "collection", required = true, value_delimiter = ',', value_name = "NAME,…")]
        #[arg(value_parser = |text: &str| Scope::try_from(text.to_owned()))]
        collections: Vec<Scope>,
        /// What it may do there
        #[arg(long, alias = "right", required = true, value_delimiter = ',', value_name = "RIGHT,…")]
        rights: Vec<Right>,
        /// When it stops working
        #[arg(long, value_name = "TIME")]
        expires_at: Option<Time>,
    },
    /// List the tokens
    List,
    /// Revoke a token, with its links and sessions
    #[command(alias = "delete")]
    Revoke { name: TokenName },
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    collections: Vec<String>,
    rights: Vec<String>,
    expires_at: Option<Time>,
}

impl Token {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let format = self.format;
        match self.action {
            Action::Create { name, collections, rights, expires_at } => {
                let collections = collections.into_iter().collect();
                let rights = rights.into_iter().collect();
                let request =
                    client.request(Method::POST, "/v1/tokens").json(&Grant { name, collections, rights, expires_at });
                let created: Value = client.send(request).await?.json().await?;
                format.print(&created, created["token"].as_str().unwrap_or_default())
            }
            Action::List => {
                let print = |json: &_, Listed { name, collections, rights, expires_at }| {
                    let until = expires_at.map(|time| format!(" until {time}")).unwrap_or_default();
                    format.print(
                        &json,
                        format_args!("{name:<24} {} in {}{until}", rights.join(","), collections.join(",")),
                    )
                };
                client.each("/v1/tokens?", print).await
            }
            Action::Revoke { name } => {
                client.send(client.request(Method::DELETE, &format!("/v1/tokens/{}", name.as_str()))).await?;
                format.print(&json!({"revoked": name}), format_args!("revoked {}", name.as_str()))
            }
        }
    }
}
