//! `batchvault hold`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use itertools::Itertools;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    client::{Client, Place, Server, parameter},
    exit::Failure,
    filters::warn_of,
    output::{Format, count},
};
use crate::{
    batches::HoldInForce,
    http::urls,
    model::{BatchId, CollectionName, HoldName, Incomparable, Reason, limits},
};

#[derive(clap::Args)]
pub struct Hold {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Hold one batch, or many of a collection, those in its trash included
    Set(Set),
    /// Release a hold from one id, or from all of a collection, its trash included
    Release {
        #[arg(value_name = "COLLECTION[/BATCH]", value_parser = place_to_release)]
        place: Place,
        name: HoldName,
    },
    /// List the holds in force
    #[command(alias = "ls")]
    List { collection: CollectionName },
}

#[derive(clap::Args)]
struct Set {
    #[arg(value_name = "COLLECTION[/BATCH]")]
    place: Place,
    name: HoldName,
    #[arg(long, value_name = "TEXT")]
    reason: Option<Reason>,
    /// The batches whose id starts with this; '' is all of them
    #[arg(long)]
    prefix: Option<String>,
    /// The batches whose attributes match, such as 'policy=P-1881'; repeat it for several
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<String>,
    /// The batches that this file lists, one id a line
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prefix", "conditions"])]
    ids_from: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
struct Answer {
    #[serde(alias = "released")]
    held: u64,
    #[serde(default)]
    missing: Vec<BatchId>,
    #[serde(default)]
    full: Vec<BatchId>,
    #[serde(default)]
    incomparable: Incomparable,
    next_cursor: Option<String>,
}

fn url(collection: &CollectionName, name: &HoldName) -> String {
    format!("{}/holds/{}?", urls::collection(collection), urls::escape(name.as_str()))
}

/// Makes each call until it has no cursor, and adds up the answers.
async fn call_all(client: &Client, method: Method, url: &str, bodies: Vec<Option<Value>>) -> anyhow::Result<Answer> {
    let mut total = Answer::default();
    for body in bodies {
        let mut cursor = Some(String::new());
        while let Some(position) = cursor {
            let answer: Answer =
                client.write(method.clone(), &format!("{url}cursor={position}"), body.as_ref()).await?.json().await?;
            total.held += answer.held;
            total.missing.extend(answer.missing);
            total.full.extend(answer.full);
            total.incomparable.add_all(&answer.incomparable);
            cursor = answer.next_cursor;
        }
    }
    warn_of(&total.incomparable);
    Ok(total)
}

impl Set {
    fn requests(&self) -> anyhow::Result<Vec<Option<Value>>> {
        let Self { place, reason, prefix, conditions, ids_from, .. } = self;
        let is_search = prefix.is_some() || !conditions.is_empty();
        let ids = match (&place.batch, ids_from) {
            (None, None) if is_search => {
                return Ok(vec![Some(json!({"reason": reason, "prefix": prefix, "where": conditions}))]);
            }
            (Some(batch), None) if !is_search => vec![batch.clone()],
            (None, Some(path)) => {
                let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
                ensure!(!is_malformed, "{} is not UTF-8 text; save it as UTF-8", path.display());
                text.split(['\r', '\n'])
                    .map(str::trim)
                    .filter(|line| !line.is_empty())
                    .unique()
                    .map(str::parse)
                    .try_collect()?
            }
            _ => {
                return Err(Failure::Usage(
                    "name COLLECTION/BATCH, or a collection with --prefix, --where or --ids-from".into(),
                )
                .into());
            }
        };
        ensure!(!ids.is_empty(), Failure::Usage("the file lists no batch".into()));
        Ok(ids
            .chunks(limits::BATCHES_HELD_AT_ONCE)
            .map(|batches| Some(json!({"reason": reason, "batches": batches})))
            .collect())
    }
}

/// An empty variable in `claims/$ID` must not release the whole collection.
fn place_to_release(text: &str) -> anyhow::Result<Place> {
    let place: Place = text.parse()?;
    ensure!(place.batch.is_some() || !text.contains('/'), "name a batch after the slash, or leave the slash out");
    Ok(place)
}

impl Hold {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let format = self.format;
        match self.action {
            Action::Set(set) => {
                let url = url(&set.place.collection, &set.name);
                let Answer { held, missing, full, .. } = call_all(&client, Method::POST, &url, set.requests()?).await?;
                let answer = json!({"held": held, "missing": missing, "full": full});
                format.print(&answer, format_args!("held {}", count(held, "batch")))?;
                let [full, missing] = [full, missing].map(|batches| batches.iter().join(", "));
                ensure!(full.is_empty(), Failure::Conflict(format!("there is no room for another hold on {full}")));
                ensure!(missing.is_empty(), Failure::NotFound(format!("there is no batch {missing}")));
                ensure!(held > 0, Failure::NotFound("no batch matches".into()));
                Ok(())
            }
            Action::Release { place: Place { collection, batch }, name } => {
                let url = url(&collection, &name) + &parameter("batch", batch.as_ref().map(BatchId::as_str));
                let released = call_all(&client, Method::DELETE, &url, vec![None]).await?.held;
                let place = batch.map_or(collection.to_string(), |batch| batch.to_string());
                ensure!(released > 0, Failure::NotFound(format!("{place} has no hold {name}")));
                format.print(&json!({"released": released}), format_args!("released {}", count(released, "batch")))
            }
            Action::List { collection } => {
                let print = |json: &_, HoldInForce { name, batch_count, trash_count }| {
                    let batches = count(batch_count.cast_unsigned(), "batch");
                    format.print(&json, format_args!("{:<24} {batches}, and {trash_count} in the trash", name.as_str()))
                };
                client.each(&format!("{}/holds?", urls::collection(&collection)), print).await
            }
        }
    }
}
