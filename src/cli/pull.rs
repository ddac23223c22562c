//! `batchvault pull`. Small files come many to a request, and a large one resumes where it broke off.

use std::path::PathBuf;

use anyhow::ensure;
use bytes::{Buf, Bytes};
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use itertools::Itertools;
use reqwest::{Method, StatusCode, header};
use serde_json::json;
use tokio::task::block_in_place;

use super::{
    client::{Client, Place, RemoteBatch, RemoteFile, Server},
    exit::Failure,
    folder::{Existing, Target},
    output::{self, Format, count},
};
use crate::{
    disk::blocking,
    http::urls,
    model::{BatchId, CollectionName, Digest, FileName, Version},
    search::FileFilter,
};

/// A file of this size comes alone. Smaller ones come in groups of about this size.
const GROUP_BYTES: u64 = 8 << 20;
const GROUP_FILES: usize = 500;
const REQUESTS_AT_ONCE: usize = 4;

#[derive(clap::Args)]
pub struct Pull {
    #[arg(value_name = "COLLECTION/BATCH")]
    place: Place,
    /// [default: a folder named after the batch]
    dir: Option<PathBuf>,
    /// [default: the current one]
    #[arg(long, value_name = "N")]
    version: Option<Version>,
    /// Only this file, or those that match a pattern with * and ?; repeat it for several
    #[arg(long = "name", value_name = "NAME")]
    names: Vec<FileName>,
    /// Only content types that start with this, such as image/
    #[arg(long = "type", value_name = "TYPE")]
    content_type: Option<String>,
    /// Replace local files that differ
    #[arg(long, alias = "force")]
    overwrite: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

struct Download<'a> {
    client: Client,
    collection: &'a CollectionName,
    batch: &'a BatchId,
    version: Version,
    folder: PathBuf,
    overwrite: bool,
    progress: ProgressBar,
}

impl Pull {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let collection = &self.place.collection;
        let batch = self.place.batch()?;
        let has_pattern = self.names.iter().any(|name| name.as_str().contains(['*', '?']));
        let names =
            self.names.iter().filter(|_| !has_pattern).map(|name| format!("&name={}", urls::escape(name.as_str())));
        let query = names.chain(self.version.map(|version| format!("&version={version}"))).join("");
        let RemoteBatch { version, files } =
            client.get(&format!("{}?columns={query}", urls::batch(collection, batch))).await?;
        let files = self.chosen(files)?;
        let folder = self.dir.clone().unwrap_or_else(|| batch.folder_name().into());
        let total = files.len() as u64;
        let mut wanted = Vec::new();
        let mut differing = Vec::new();
        for file in files {
            match Target::new(&folder, &file.name).existing(file.size, file.blake3)? {
                Existing::Same => {}
                Existing::Different if !self.overwrite => differing.push(file.name),
                _ => wanted.push(file),
            }
        }
        if !differing.is_empty() {
            let files = count(differing.len() as u64, "local file");
            let shown = differing.iter().take(10).join(", ");
            return Err(Failure::Conflict(format!(
                "{files} would be overwritten ({shown}); pass --overwrite to do that"
            ))
            .into());
        }
        let fetched = wanted.len() as u64;
        let bytes = wanted.iter().map(|file| file.size).sum();
        let overwrite = self.overwrite;
        let progress = output::progress(Some(bytes));
        let download = Download { client, collection, batch, version, folder: folder.clone(), overwrite, progress };
        stream::iter(groups(wanted))
            .map(|group| download.fetch(group))
            .buffer_unordered(REQUESTS_AT_ONCE)
            .try_collect::<()>()
            .await?;
        drop(download);
        let report = json!({
            "collection": collection, "batch": batch, "version": version, "dir": folder.to_string_lossy(),
            "downloaded_files": fetched, "downloaded_bytes": bytes, "unchanged_files": total - fetched,
        });
        let files = count(fetched, "file");
        let size = ByteSize(bytes);
        let unchanged = total - fetched;
        let summary = format!("version {version}, {files} downloaded ({size}), {unchanged} unchanged");
        self.format.print(&report, format_args!("{}: {summary}", folder.display()))
    }

    /// A choice that finds nothing is most likely mistyped.
    fn chosen(&self, mut files: Vec<RemoteFile>) -> anyhow::Result<Vec<RemoteFile>> {
        let none = |choice: String| Failure::NotFound(format!("the batch has no file that matches {choice}"));
        let patterns: Vec<_> =
            self.names.iter().map(|name| FileFilter::new(None, Some(name.as_str()))).try_collect()?;
        for (name, pattern) in self.names.iter().zip(&patterns) {
            ensure!(files.iter().any(|file| pattern.accepts_name(file.name.as_str())), none(name.to_string()));
        }
        let of_type = FileFilter::new(self.content_type.as_deref(), None)?;
        let is_named = |name: &str| patterns.is_empty() || patterns.iter().any(|pattern| pattern.accepts_name(name));
        files.retain(|file| of_type.accepts_type(&file.content_type) && is_named(file.name.as_str()));
        ensure!(self.content_type.is_none() || !files.is_empty(), none("that type".into()));
        Ok(files)
    }
}

fn groups(files: Vec<RemoteFile>) -> Vec<Vec<RemoteFile>> {
    let mut groups = Vec::<Vec<RemoteFile>>::new();
    let mut bytes = 0;
    for file in files {
        bytes += file.size;
        match groups.last_mut().filter(|group| group.len() < GROUP_FILES && bytes <= GROUP_BYTES) {
            Some(group) => group.push(file),
            None => {
                bytes = file.size;
                groups.push(vec![file]);
            }
        }
    }
    groups
}

fn check(file: &RemoteFile, found: Digest) -> anyhow::Result<()> {
    ensure!(found == file.blake3, Failure::Damage(format!("{} arrived with the wrong BLAKE3", file.name)));
    Ok(())
}

impl Download<'_> {
    async fn fetch(&self, group: Vec<RemoteFile>) -> anyhow::Result<()> {
        if let [large] = &group[..]
            && large.size > GROUP_BYTES
        {
            return self.client.retrying(async || self.fetch_large(large).await).await;
        }
        let names: Vec<&FileName> = group.iter().map(|file| &file.name).collect();
        let body = json!({"items": [{"batch": self.batch, "version": self.version, "names": names}], "format": "tar"});
        let path = format!("{}/multiget", urls::collection(self.collection));
        let get =
            async || Ok(self.client.send(self.client.request(Method::POST, &path).json(&body)).await?.bytes().await?);
        let archive: Bytes = self.client.retrying(get).await?;
        let folder = self.folder.clone();
        let overwrite = self.overwrite;
        let progress = self.progress.clone();
        blocking(move || {
            let mut reader = tar::Archive::new(std::io::Cursor::new(archive.chunk()));
            let mut entries = reader.entries_with_seek()?;
            // Entries come in name order, like the listing. Their own paths are never used.
            for file in &group {
                let start = entries.next().transpose()?.map_or(0, |entry| entry.raw_file_position() as usize);
                let content = archive.get(start..start + file.size as usize).unwrap_or_default();
                check(file, Digest::of(content))?;
                let mut partial = Target::new(&folder, &file.name).open_partial(file.blake3)?;
                partial.write(content).inspect_err(|_| partial.discard())?;
                partial.finish(file.modified_at, overwrite)?;
                progress.inc(file.size);
            }
            Ok(())
        })
        .await
    }

    async fn fetch_large(&self, file: &RemoteFile) -> anyhow::Result<()> {
        let target = Target::new(&self.folder, &file.name);
        let mut hasher = blake3::Hasher::new();
        let mut partial = target.open_partial(file.blake3)?;
        block_in_place(|| partial.hash_so_far(&mut hasher))?;
        self.progress.inc(hasher.count());
        let received = async {
            if hasher.count() < file.size {
                let url = format!("{}?version={}", urls::file(self.collection, self.batch, &file.name), self.version);
                let request =
                    self.client.request(Method::GET, &url).header(header::RANGE, format!("bytes={}-", hasher.count()));
                let mut response = self.client.send(request).await?;
                if response.status() != StatusCode::PARTIAL_CONTENT {
                    self.progress.dec(hasher.count());
                    partial.clear()?;
                    hasher.reset();
                }
                while let Some(chunk) = response.chunk().await? {
                    block_in_place(|| partial.write(&chunk))?;
                    hasher.update(&chunk);
                    self.progress.inc(chunk.len() as u64);
                }
            }
            anyhow::Ok(())
        };
        received.await.inspect_err(|_| self.progress.dec(hasher.count()))?;
        check(file, hasher.finalize().into()).inspect_err(|_| partial.discard())?;
        partial.finish(file.modified_at, self.overwrite)
    }
}
