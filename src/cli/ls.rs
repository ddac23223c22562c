//! `batchvault ls`.

use bytesize::ByteSize;
use serde::Deserialize;

use super::{
    client::{Place, RemoteFile, Server, parameter},
    exit::Failure,
    filters::{BatchOptions, FileOptions},
    output::{Format, count, to_the_second},
};
use crate::{
    http::urls,
    model::{AnnotationCondition, BatchId, FileName, HoldName, Time, Version},
    search::{AttributeInUse, Order},
};

#[derive(clap::Args)]
pub struct Ls {
    /// Without it, the collections are listed
    #[arg(value_name = "COLLECTION[/BATCH]")]
    place: Option<Place>,
    /// The collection's files, and not its batches; any choice of files implies it
    #[arg(long)]
    files: bool,
    /// The names of the attributes that the collection's batches have
    #[arg(long, conflicts_with_all = ["files", "BatchOptions", "FileOptions", "order", "held_by", "annotation"])]
    attributes: bool,
    /// id, newest, attribute:NAME, or attribute:-NAME to descend
    #[arg(long)]
    order: Option<Order>,
    /// Only batches under this hold
    #[arg(long, value_name = "NAME")]
    held_by: Option<HoldName>,
    /// With --json, only these attributes
    #[arg(long, value_name = "NAME,…")]
    columns: Option<String>,
    /// The files of this version
    #[arg(long, value_name = "N")]
    version: Option<Version>,
    /// The batch's versions, and not its files
    #[arg(long, conflicts_with = "version")]
    versions: bool,
    /// Only files with such an annotation, as 'ocr' or 'ocr.text~=invoice'; repeat it for several
    #[arg(long, value_name = "CONDITION")]
    annotation: Vec<AnnotationCondition>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    batches: BatchOptions,
    #[command(flatten)]
    file_options: FileOptions,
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

#[derive(Deserialize)]
struct FoundFile {
    batch: BatchId,
    name: FileName,
    size: u64,
    modified_at: Time,
}

fn columns(time: Time, size: u64) -> String {
    format!("{}  {:>10}", to_the_second(time), ByteSize(size).to_string())
}

impl Ls {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let format = self.format;
        let names_batch = self.place.as_ref().map(|place| place.batch.is_some());
        let of_files = self.file_options.query() + &parameter("annotation", &self.annotation);
        let of_batches = self.batches.query()
            + &parameter("order", &self.order)
            + &parameter("held_by", self.held_by.as_ref().map(HoldName::as_str));
        let chosen = parameter("columns", &self.columns);
        if (self.files || self.attributes || !of_files.is_empty() || !of_batches.is_empty())
            && names_batch != Some(false)
        {
            return Err(Failure::Usage(
                "the options that search, such as --prefix and --where, go with a collection".into(),
            )
            .into());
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
            Some(Place { collection, batch: None }) if self.attributes => {
                let print = |json: &_, AttributeInUse { name, kinds }| {
                    let kinds = format!("{kinds:?}").to_lowercase();
                    format.print(&json, format_args!("{:<24} {}", name.as_str(), kinds.trim_matches(['[', ']'])))
                };
                client.each(&format!("{}/attributes?", urls::collection(collection)), print).await
            }
            Some(Place { collection, batch: None }) if self.files || !of_files.is_empty() => {
                let print = |json: &_, FoundFile { batch, name, size, modified_at }| {
                    format.print(
                        &json,
                        format_args!("{}  {}  {}", columns(modified_at, size), batch.as_str(), name.as_str()),
                    )
                };
                client
                    .each(&format!("{}/files?{of_batches}{of_files}{chosen}", urls::collection(collection)), print)
                    .await
            }
            Some(Place { collection, batch: None }) => {
                client
                    .each(&format!("{}/batches?{of_batches}{chosen}", urls::collection(collection)), print_state)
                    .await
            }
            Some(Place { collection, batch: Some(batch) }) if self.versions => {
                client.each(&format!("{}/versions?{chosen}", urls::batch(collection, batch)), print_state).await
            }
            Some(Place { collection, batch: Some(batch) }) => {
                let query = parameter("version", self.version) + &chosen;
                let print = |json: &_, file: RemoteFile| {
                    format
                        .print(&json, format_args!("{}  {}", columns(file.modified_at, file.size), file.name.as_str()))
                };
                client.each(&format!("{}?{query}", urls::batch(collection, batch)), print).await
            }
        }
    }
}
