//! `batchvault ls`.

use bytesize::ByteSize;
use itertools::Itertools;
use serde::Deserialize;

use super::{
    client::{Place, RemoteFile, Server},
    exit::Failure,
    output::{Format, count, to_the_second},
};
use crate::{
    http::urls,
    model::{Time, Version},
};

#[derive(clap::Args)]
pub struct Ls {
    /// Without it, the collections are listed
    #[arg(value_name = "COLLECTION[/BATCH]")]
    place: Option<Place>,
    /// Only batches whose id starts with this
    #[arg(long)]
    prefix: Option<String>,
    /// Only batches whose attributes match, such as 'amount>=100'; repeat it for several
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// The files of this version
    #[arg(long, value_name = "N")]
    version: Option<Version>,
    /// The batch's versions, and not its files
    #[arg(long, conflicts_with = "version")]
    versions: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(Deserialize)]
struct Collection {
    collection: String,
    batch_count: u64,
    file_count: u64,
    size: u64,
}

/// A batch or a version.
#[derive(Deserialize)]
struct State {
    #[serde(alias = "actor")]
    batch: String,
    #[serde(alias = "at")]
    updated_at: Time,
    version: Version,
    file_count: u64,
    size: u64,
}

fn columns(time: Time, size: u64) -> String {
    format!("{}  {:>10}", to_the_second(time), ByteSize(size).to_string())
}

impl Ls {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let format = self.format;
        let names_batch = self.place.as_ref().map(|place| place.batch.is_some());
        if (self.prefix.is_some() || !self.conditions.is_empty()) && names_batch != Some(false) {
            return Err(Failure::Usage("--prefix and --where go with a collection".into()).into());
        } else if (self.versions || self.version.is_some()) && names_batch != Some(true) {
            return Err(Failure::Usage("--version and --versions go with COLLECTION/BATCH".into()).into());
        }
        let print_state = |json: &_, State { batch, updated_at, version, file_count, size }| {
            let version = format!("v{version}");
            let files = count(file_count, "file");
            format.print(&json, format_args!("{}  {version:>5}  {files:>12}  {batch}", columns(updated_at, size)))
        };
        match &self.place {
            None => {
                let print = |json: &_, Collection { collection, batch_count, file_count, size }| {
                    let size = ByteSize(size).to_string();
                    let batches = count(batch_count, "batch");
                    let files = count(file_count, "file");
                    format.print(&json, format_args!("{size:>10}  {batches:>15}  {files:>15}  {collection}"))
                };
                client.each("/v1/collections?", print).await
            }
            Some(Place { collection, batch: None }) => {
                let pairs = self
                    .prefix
                    .iter()
                    .map(|text| ("prefix", text))
                    .chain(self.conditions.iter().map(|text| ("where", text)));
                let query = pairs.map(|(key, text)| format!("{key}={}&", urls::escape(text))).join("");
                client.each(&format!("{}/batches?{query}", urls::collection(collection)), print_state).await
            }
            Some(Place { collection, batch: Some(batch) }) if self.versions => {
                client.each(&format!("{}/versions?", urls::batch(collection, batch)), print_state).await
            }
            Some(Place { collection, batch: Some(batch) }) => {
                let query = self.version.map(|version| format!("version={version}&")).unwrap_or_default();
                let print = |json: &_, file: RemoteFile| {
                    format
                        .print(&json, format_args!("{}  {}", columns(file.modified_at, file.size), file.name.as_str()))
                };
                client.each(&format!("{}?{query}", urls::batch(collection, batch)), print).await
            }
        }
    }
}
