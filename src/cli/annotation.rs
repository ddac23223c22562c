//! `batchvault annotation`.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::json;

use super::{
    client::{Place, Server, parameter},
    output::{self, Format},
};
use crate::{
    http::urls,
    model::{self, AnnotationKind, FileName, Version, json, limits},
};

#[derive(clap::Args)]
pub struct Annotation {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print one
    Get {
        #[command(flatten)]
        target: Target,
        /// That of the file in this version of the batch
        #[arg(long, value_name = "N")]
        version: Option<Version>,
    },
    /// Store a JSON object, in the place of any that there is
    Set {
        #[command(flatten)]
        target: Target,
        /// Read it from this file, and not from standard input
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// Delete one for good
    #[command(alias = "delete")]
    Rm(Target),
}

#[derive(clap::Args)]
struct Target {
    #[arg(value_name = "COLLECTION/BATCH")]
    place: Place,
    /// The file
    name: FileName,
    /// Such as ocr
    kind: AnnotationKind,
}

impl Target {
    fn url(&self) -> anyhow::Result<String> {
        Ok(urls::annotation(&self.place.collection, self.place.batch()?, &self.kind, &self.name))
    }

    fn report(&self, format: Format, done: &str) -> anyhow::Result<()> {
        let Self { name, kind, .. } = self;
        format.print(&json!({done: kind, "name": name}), format_args!("{done} the annotation {kind} of {name}"))
    }
}

/// Indentation and UTF-16 can make a file much longer than the annotation in it.
const FILE_BYTES: usize = 16 * limits::ANNOTATION_BYTES;

fn read(path: Option<PathBuf>) -> anyhow::Result<model::Annotation> {
    let input: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(&path).with_context(|| format!("cannot read {}", path.display()))?),
        None => Box::new(io::stdin()),
    };
    let mut bytes = Vec::new();
    input.take(FILE_BYTES as u64).read_to_end(&mut bytes).context("cannot read the annotation")?;
    ensure!(bytes.len() < FILE_BYTES, "the annotation is larger than 1 MiB");
    Ok(json::parse(&bytes, "the annotation")?)
}

impl Annotation {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        match self.action {
            Action::Get { target, version } => {
                let url = format!("{}?{}", target.url()?, parameter("version", version));
                output::line(client.get::<model::Annotation>(&url).await?.as_str())
            }
            Action::Set { target, file } => {
                client.write(Method::PUT, &target.url()?, Some(&read(file)?)).await?;
                target.report(self.format, "stored")
            }
            Action::Rm(target) => {
                client.delete(&target.url()?).await?;
                target.report(self.format, "deleted")
            }
        }
    }
}
