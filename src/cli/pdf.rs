//! `batchvault pdf`.

use std::{
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::task::block_in_place;

use super::{
    client::{Client, Place, Server, parameter},
    exit::Failure,
    output::{self, Format},
};
use crate::{
    disk,
    model::{FileName, Version},
};

#[derive(clap::Args)]
pub struct Pdf {
    #[arg(value_name = "COLLECTION/BATCH")]
    place: Place,
    /// The file to write. One that is there is replaced once the new one is whole
    output: PathBuf,
    /// Only this file; repeat it for several
    #[arg(long, value_name = "NAME")]
    name: Vec<FileName>,
    /// The version, if not the current one
    #[arg(long, value_name = "N")]
    version: Option<Version>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

impl Pdf {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let url = format!(
            "{}/pdf?{}{}",
            self.place.batch_url()?,
            parameter("version", self.version),
            parameter("name", self.name.iter().map(FileName::as_str))
        );
        let shown = self.output.display();
        let cannot_write = || format!("cannot write {shown}");
        let is_replaceable = self.output.symlink_metadata().map_or(true, |found| found.is_file());
        ensure!(
            is_replaceable && self.output != Path::new("-"),
            Failure::Usage(format!("{shown} is not a plain file"))
        );
        let file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o666))
            .tempfile_in(disk::parent(&self.output))
            .with_context(cannot_write)?;
        let size = client.retrying(async || download(&client, &url, &file).await).await?;
        file.as_file().sync_all().with_context(cannot_write)?;
        file.persist(&self.output).with_context(cannot_write)?;
        self.format.print(
            &json!({"file": shown.to_string(), "size": size}),
            format_args!("wrote {shown}, {}", bytesize::ByteSize(size)),
        )
    }
}

async fn download(client: &Client, url: &str, file: &NamedTempFile) -> anyhow::Result<u64> {
    let mut answer = client.send(client.request(Method::GET, url)).await?;
    let mut file = file.reopen()?;
    file.set_len(0)?;
    let progress = output::progress(None);
    while let Some(piece) = answer.chunk().await? {
        block_in_place(|| file.write_all(&piece))?;
        progress.inc(piece.len() as u64);
    }
    progress.finish_and_clear();
    Ok(file.metadata()?.len())
}
