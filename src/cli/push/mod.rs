//! `batchvault push`. Every try starts from what the server has, so a repeat sends only what is still missing.

mod form;
mod local;
mod resumable;

use std::{
    collections::HashMap,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::Context;
use bytesize::ByteSize;
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use reqwest::{Method, header};
use serde::Serialize;

use self::local::{Listing, LocalFile};
use super::{
    client::{self, Client, Place, RemoteBatch, Server},
    exit::Failure,
    folder::hash_file,
    output::{self, Format, count},
};
use crate::{
    disk::blocking,
    http::urls,
    model::{Attributes, BatchId, Change, Charset, CollectionName, FileChange, Version},
};

#[derive(clap::Args)]
pub struct Push {
    /// With --each-dir, the part after the slash goes before each folder's name
    #[arg(value_name = "COLLECTION/BATCH")]
    place: Place,
    /// A file is stored under its own name, and a folder's contents under their names inside it
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Set an attribute of the batch; repeat it for several
    #[arg(long = "attribute", short, value_name = "KEY=VALUE")]
    attributes: Vec<String>,
    /// Remove the batch's other files, so that it has only these
    #[arg(long)]
    replace: bool,
    /// Send unchanged files too, which heals any that are damaged on the server
    #[arg(long)]
    resend: bool,
    /// Store each folder in PATH as a batch of its own; safe to run again after an interruption
    #[arg(long)]
    each_dir: bool,
    /// Read %2F and the like in a folder's name as the character, as salvage and scan --extract write ids
    #[arg(long, requires = "each_dir")]
    unescape: bool,
    /// How many batches to send at once
    #[arg(long, default_value = "4", value_name = "N", requires = "each_dir")]
    jobs: NonZeroUsize,
    /// The encoding of the local file names, such as gbk
    #[arg(long, default_value = "utf-8")]
    charset: Charset,
    /// Files from this size on resume where they broke off
    #[arg(long, default_value = "64MiB", value_name = "SIZE")]
    resumable_from: ByteSize,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(Serialize)]
struct Report<'a> {
    collection: &'a CollectionName,
    batch: &'a BatchId,
    version: Version,
    /// Whether this made the version.
    changed: bool,
    sent_files: u64,
    sent_bytes: u64,
    unchanged_files: u64,
    removed_files: u64,
    skipped: &'a [String],
}

struct Pusher<'a> {
    options: &'a Push,
    client: Client,
    attributes: Attributes,
    progress: ProgressBar,
}

impl Push {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut attributes = Attributes::default();
        for pair in &self.attributes {
            let (name, value) =
                pair.split_once('=').ok_or(Failure::Usage(format!("write --attribute {pair:?} as key=value")))?;
            attributes.add_text(name.parse()?, value)?;
        }
        let progress = output::progress((!self.each_dir).then_some(0));
        let pusher = Pusher { options: &self, client: self.server.client()?, attributes, progress };
        if self.each_dir {
            pusher.push_each_dir().await
        } else {
            pusher.push(self.place.batch()?, self.paths.clone()).await
        }
    }
}

impl Pusher<'_> {
    /// One folder's failure does not stop the others, unless it would be theirs too.
    async fn push_each_dir(&self) -> anyhow::Result<()> {
        let mut folders = Vec::new();
        let mut failures = Vec::new();
        for root in &self.options.paths {
            folders.extend(local::subfolders(root, |path| {
                eprintln!("batchvault: {path:?} is in no folder, and is left out")
            })?);
        }
        let total = folders.len() as u64;
        local::check_distinct(&folders)?;
        let pushes = stream::iter(folders)
            .map(async |folder| self.push_dir(&folder).await.with_context(|| format!("{folder:?}")));
        let mut pushes = pushes.buffer_unordered(self.options.jobs.get()).enumerate();
        while let Some((done, outcome)) = pushes.next().await {
            self.progress.set_message(format!("{} of {}", done + 1, count(total, "batch")));
            match outcome {
                Err(error)
                    if error.is::<reqwest::Error>() || matches!(client::status(&error), Some(401 | 403 | 507)) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    self.progress.suspend(|| output::warn(&error));
                    failures.push(error);
                }
                Ok(()) => {}
            }
        }
        let failed = failures.len();
        failures.pop().map_or(Ok(()), |last| {
            Err(last.context(format!("{failed} of {} failed, the last", count(total, "folder"))))
        })
    }

    async fn push_dir(&self, folder: &Path) -> anyhow::Result<()> {
        let prefix = self.options.place.batch.as_ref().map_or("", BatchId::as_str);
        let mut name = local::decode(folder.file_name().unwrap_or_default(), self.options.charset)?;
        if self.options.unescape {
            name = percent_encoding::percent_decode_str(&name).decode_utf8()?.into();
        }
        self.push(&format!("{prefix}{name}").parse()?, vec![folder.into()]).await
    }

    async fn push(&self, batch: &BatchId, paths: Vec<PathBuf>) -> anyhow::Result<()> {
        let collection = &self.options.place.collection;
        let charset = self.options.charset;
        let listing = blocking(move || Listing::of(&paths, charset)).await?;
        if listing.files.is_empty() && self.options.each_dir {
            self.progress.suspend(|| eprintln!("batchvault: the folder for {batch} has no files, and is left out"));
            return Ok(());
        }
        anyhow::ensure!(!listing.files.is_empty(), "there are no files to send");
        let report = self.client.retrying(async || self.attempt(batch, &listing).await).await?;
        let Report { version, unchanged_files, removed_files, .. } = report;
        let sent = count(report.sent_files, "file");
        let size = ByteSize(report.sent_bytes);
        let mut text = format!("{}/{}: version {version}, ", collection.as_str(), batch.as_str());
        text += &if report.changed {
            format!("{sent} sent ({size}), {unchanged_files} unchanged")
        } else {
            "up to date".into()
        };
        text.extend((removed_files > 0).then(|| format!(", {removed_files} removed")));
        text.extend(listing.skipped.iter().map(|path| format!("\n  left out {path:?}")));
        self.progress.suspend(|| self.options.format.print(&report, text))
    }

    async fn attempt<'a>(&'a self, batch: &'a BatchId, listing: &'a Listing) -> anyhow::Result<Report<'a>> {
        let client = &self.client;
        let collection = &self.options.place.collection;
        let path = urls::batch(collection, batch);
        let remote: RemoteBatch = match client.send(client.request(Method::GET, &format!("{path}?columns="))).await {
            Ok(response) => response.json().await?,
            // A token that may only write sends everything, and the server leaves out what it has.
            Err(error)
                if client::status(&error) == Some(404)
                    || client::status(&error) == Some(403) && !self.options.replace =>
            {
                RemoteBatch { version: 0, files: Vec::new() }
            }
            Err(error) => return Err(error),
        };
        let mut stored: HashMap<_, _> = remote.files.into_iter().map(|file| (file.name.clone(), file)).collect();
        let pairs: Vec<_> = listing
            .files
            .iter()
            .map(|file| (file.clone(), stored.remove(&file.name).filter(|_| !self.options.resend)))
            .collect();
        let differing = blocking(move || {
            let mut differing = Vec::new();
            for (file, stored) in pairs {
                let stored = stored.filter(|stored| stored.size == file.size).map(|stored| stored.blake3);
                if stored.is_none()
                    || stored != Some(hash_file(&file.path).with_context(|| format!("cannot read {:?}", file.path))?)
                {
                    differing.push(file);
                }
            }
            anyhow::Ok(differing)
        });
        let differing: Vec<LocalFile> = differing.await?;
        let sent_files = differing.len() as u64;
        let sent_bytes = differing.iter().map(|file| file.size).sum();
        if !self.options.each_dir {
            self.progress.set_length(sent_bytes);
            self.progress.set_position(0);
        }

        let mut change = Change { attributes: self.attributes.clone(), ..Change::default() };
        change.remove.extend(stored.into_keys().filter(|_| self.options.replace));
        let unchanged_files = listing.files.len() as u64 - sent_files;
        let removed_files = change.remove.len() as u64;
        let (large, small): (Vec<_>, Vec<_>) =
            differing.into_iter().partition(|file| file.size >= self.options.resumable_from.0);
        let mut uploads = Vec::new();
        for file in large {
            let upload = resumable::upload(client, &path, collection, &file, &self.progress).await?;
            let modified_at = Some(file.modified_at);
            let blake3 = Some(upload.blake3);
            change.files.insert(
                file.name,
                FileChange { upload: Some(upload.id), modified_at, blake3, ..FileChange::default() },
            );
            uploads.push(upload);
        }
        let (content_type, body, writing) = form::stream(small, change, self.progress.clone());
        let mut request = client.request(Method::POST, &path).header(header::CONTENT_TYPE, content_type).body(body);
        // What was left out or removed was judged against this version.
        if remote.version > 0 && unchanged_files + removed_files > 0 {
            request = request.header(header::IF_MATCH, format!("\"{}\"", remote.version));
        }
        let answer = client.send(request).await;
        writing.await?;
        if answer.as_ref().err().is_none_or(|error| client::status(error) == Some(400)) {
            uploads.iter().for_each(resumable::Finished::forget);
        }
        let answer = answer?;
        let changed = answer.status() == reqwest::StatusCode::CREATED;
        #[derive(serde::Deserialize)]
        struct Written {
            version: Version,
        }
        let Written { version } = answer.json().await?;
        let skipped = &listing.skipped;
        Ok(Report {
            collection,
            batch,
            version,
            changed,
            sent_files,
            sent_bytes,
            unchanged_files,
            removed_files,
            skipped,
        })
    }
}
