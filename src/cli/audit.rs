//! `batchvault audit`.

use std::{
    io::{BufRead, BufReader, Read},
    path::PathBuf,
};

use anyhow::Context;
use clap::ValueEnum;
use futures_util::TryStreamExt;
use itertools::Itertools;
use reqwest::{Method, Response};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    client::{Client, Place, Server, parameter},
    exit::Failure,
    output::{self, Format, count, to_the_second},
};
use crate::{
    http::urls,
    log::{Chain, Checkpoint, Entry},
    model::{self, BatchId, CollectionName, Seq, limits},
    threads::blocking,
};

/// No line of an export is near this long.
const LINE_BYTES: u64 = 16 * limits::MIB as u64;

#[derive(clap::Args)]
#[command(after_help = "Without a collection, each of these is about the store's own log.")]
pub struct Audit {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List events, newest first
    #[command(alias = "ls")]
    List(List),
    /// Print the log with its proof, oldest first
    Export {
        collection: Option<CollectionName>,
        /// Only the entries after this one
        #[arg(long, default_value_t = 0, value_name = "SEQ")]
        after: Seq,
    },
    /// Print the last entry's number and hash, to be kept somewhere else
    Checkpoint { collection: Option<CollectionName> },
    /// Check that no entry was changed, dropped or reordered
    Verify {
        collection: Option<CollectionName>,
        /// Check this export, and ask no server
        #[arg(long, value_name = "EXPORT")]
        file: Option<PathBuf>,
        /// An entry that the log must have; repeat it for several
        #[arg(long = "checkpoint", value_name = "SEQ:HASH")]
        checkpoints: Vec<Checkpoint>,
        /// Check only what follows this entry, which is taken on trust
        #[arg(long, value_name = "SEQ:HASH")]
        after: Option<Checkpoint>,
    },
}

#[derive(clap::Args)]
struct List {
    #[arg(value_name = "COLLECTION[/BATCH]")]
    place: Option<Place>,
    /// Only events about this file
    #[arg(long)]
    name: Option<String>,
    /// A token's name, or whom it acted for
    #[arg(long)]
    actor: Option<String>,
    /// Any part of the name of a token or a person, ignoring case and width
    #[arg(long, value_name = "TEXT")]
    who: Option<String>,
    #[arg(long)]
    action: Option<model::Action>,
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Exclusive
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print CSV for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn url(collection: Option<&CollectionName>) -> String {
    collection.map_or("/v1".into(), urls::collection) + "/events"
}

fn word(action: model::Action) -> String {
    action.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

async fn open(client: &Client, url: &str) -> anyhow::Result<Response> {
    client.retrying(async || client.send(client.request(Method::GET, url)).await).await
}

async fn print_body(mut answer: Response) -> anyhow::Result<()> {
    while let Some(chunk) = answer.chunk().await? {
        output::bytes(&chunk)?;
        output::check_is_read()?;
    }
    Ok(())
}

impl List {
    async fn run(self, client: &Client, format: Format) -> anyhow::Result<()> {
        let query = [
            parameter("batch", self.place.as_ref().and_then(|place| place.batch.as_ref()).map(BatchId::as_str)),
            parameter("name", self.name),
            parameter("actor", self.actor),
            parameter("who", self.who),
            parameter("action", self.action.map(word)),
            parameter("since", self.since),
            parameter("until", self.until),
        ]
        .concat();
        let url = format!("{}?{query}", url(self.place.as_ref().map(|place| &place.collection)));
        if self.csv {
            return print_body(open(client, &(url + "format=csv")).await?).await;
        }
        client.each(&url, |json, entry| format.print(&json, sentence(entry))).await
    }
}

fn sentence(Entry { seq, record, written, detail, redacted }: Entry) -> String {
    const SHOWN_NAMES: usize = 3;
    let more = written.names.len().saturating_sub(SHOWN_NAMES);
    let over = if record.facts.has_more_names { "over " } else { "" };
    let counted = match record.action {
        model::Action::EndSessions => "session",
        model::Action::FailedSignIns => "failure",
        _ => "repeat",
    };
    let parts = [
        Some(format!("{seq:>6}  {}  {:<10}  {}", to_the_second(record.at), word(record.action), record.actor)),
        record.on_behalf_of.map(|person| format!("for {person:?}")),
        record.batch.map(|batch| format!(" {}", batch.as_str())),
        record.version.map(|version| format!("v{version}")),
        Some(written.names.iter().take(SHOWN_NAMES).join(" ")).filter(|names| !names.is_empty()),
        (more > 0).then(|| format!("and {over}{more} more")),
        record.facts.hold.map(|hold| hold.to_string()),
        record.facts.hook.map(|hook| format!("(hook {})", hook.as_str())),
        written.reason.map(|reason| format!("because {reason}")),
        detail,
        record.facts.count.map(|number| format!("({})", count(number, counted))),
        redacted.then(|| "(redacted)".into()),
    ];
    parts.into_iter().flatten().join(" ")
}

/// Reads an export as a shell or an editor may have saved it.
fn verify(export: impl Read, mut chain: Chain) -> anyhow::Result<Checkpoint> {
    let broken = |fault: &dyn std::fmt::Display| Failure::Damage(format!("the log is broken: {fault}"));
    let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(export);
    let mut text = BufReader::with_capacity(256 << 10, text);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if text.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            break;
        } else if !line.trim_ascii().is_empty() {
            let entry = serde_json::from_slice(&line)
                .map_err(|_| broken(&format_args!("line {number} is no entry of an export")))?;
            chain.follow(&entry).map_err(|fault| broken(&fault))?;
        }
    }
    Ok(chain.finish().map_err(|fault| broken(&fault))?)
}

impl Audit {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { action, format, server } = self;
        match action {
            Action::List(list) => list.run(&server.client()?, format).await,
            Action::Export { collection, after } => {
                print_body(
                    open(&server.client()?, &format!("{}/export?after={after}", url(collection.as_ref()))).await?,
                )
                .await
            }
            Action::Checkpoint { collection } => {
                let checkpoint: Checkpoint = server.client()?.get(&(url(collection.as_ref()) + "/checkpoint")).await?;
                format.print(&checkpoint, checkpoint)
            }
            Action::Verify { collection, file, mut checkpoints, after } => {
                let start = after.unwrap_or(Checkpoint::START);
                let is_early = checkpoints.iter().any(|checkpoint| checkpoint.seq < start.seq);
                anyhow::ensure!(!is_early, Failure::Usage("a checkpoint lies before the entry of --after".into()));
                let export: Box<dyn Read + Send> = if let Some(path) = file {
                    Box::new(std::fs::File::open(&path).with_context(|| format!("cannot read {}", path.display()))?)
                } else {
                    let client = server.client()?;
                    let url = url(collection.as_ref());
                    checkpoints.push(client.get(&format!("{url}/checkpoint")).await?);
                    let body = open(&client, &format!("{url}/export?after={}", start.seq))
                        .await?
                        .bytes_stream()
                        .map_err(std::io::Error::other);
                    Box::new(SyncIoBridge::new(StreamReader::new(body)))
                };
                let last = blocking(move || verify(export, Chain::new(collection, checkpoints).after(start))).await?;
                anyhow::ensure!(last.seq > 0, Failure::Damage("the export is empty".into()));
                let from = after.map(|start| format!(" from entry {}", start.seq)).unwrap_or_default();
                format.print(&last, format_args!("the log is whole{from} up to {last}"))
            }
        }
    }
}
