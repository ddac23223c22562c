//! `batchvault push`.

mod batch;
mod report;

use std::{
    cell::Cell,
    future::ready,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;

use super::{
    client::{self, Client, Place, Server},
    exit::Failure,
    output::{self, Format, count},
    send::{
        Sending, Uploads,
        local::{self, Listing, Undecodable},
    },
};
use crate::{
    http::urls,
    model::{Attributes, BatchId, Charset},
    threads::blocking,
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
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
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
            let pushed = pusher.push(self.place.batch()?, self.paths.clone()).await;
            pushed.map_err(|error| advise(error, "pass its encoding, such as --charset gbk"))
        }
    }
}

fn garbled(name: &dyn std::fmt::Display) -> anyhow::Error {
    let advice = "leave --charset out for this folder";
    Failure::Conflict(format!("{name} is stored already, and this charset would store it again garbled; {advice}"))
        .into()
}

fn advise(error: anyhow::Error, advice: &str) -> anyhow::Error {
    match error.downcast_ref::<Undecodable>() {
        Some(name) if name.is_utf8() => anyhow!("{error}; it is UTF-8, so leave --charset out for this folder"),
        Some(_) => anyhow!("{error}; {advice}"),
        None => error,
    }
}

impl Pusher<'_> {
    /// One folder's failure does not stop the others, unless it would be theirs too.
    async fn push_each_dir(&self) -> anyhow::Result<()> {
        let mut folders = Vec::new();
        let mut failures = Vec::new();
        for root in &self.options.paths {
            folders.extend(local::subfolders(root, |path| {
                output::warn(&anyhow!("{path:?} is in no folder, and is left out"))
            })?);
        }
        let total = folders.len() as u64;
        local::check_distinct(&folders)?;
        // After a refusal, the pushes under way run to their end, so that each terminates its own uploads.
        let is_refused = Cell::new(false);
        let mut refusal = None;
        let pushes = stream::iter(folders).take_while(|_| ready(!is_refused.get())).map(async |folder| {
            // For the whole tree, the option would garble the names of the other folders.
            let advice = "push this folder by itself, as push COLLECTION/BATCH FOLDER --charset gbk with its encoding";
            self.push_dir(&folder).await.map_err(|error| advise(error, advice)).with_context(|| format!("{folder:?}"))
        });
        let mut pushes = pushes.buffer_unordered(self.options.jobs.get()).enumerate();
        while let Some((done, outcome)) = pushes.next().await {
            self.progress.set_message(format!("{} of {}", done + 1, count(total, "batch")));
            match outcome {
                Err(error) if error.is::<reqwest::Error>() => return Err(error),
                Err(error) if client::refuses_all(&error) => {
                    is_refused.set(true);
                    refusal.get_or_insert(error);
                }
                Err(error) => {
                    self.progress.suspend(|| output::warn(&error));
                    failures.push(error);
                }
                Ok(()) => {}
            }
        }
        refusal.map_or(Ok(()), Err)?;
        let failed = failures.len();
        failures.pop().map_or(Ok(()), |last| {
            Err(last.context(format!("{failed} of {} failed, the last", count(total, "folder"))))
        })
    }

    async fn push_dir(&self, folder: &Path) -> anyhow::Result<()> {
        let prefix = self.options.place.batch.as_ref().map_or("", BatchId::as_str);
        let id_in = |charset| {
            let mut name = local::decode(folder.file_name().unwrap_or_default(), charset)?;
            if self.options.unescape {
                name = percent_encoding::percent_decode_str(&name).decode_utf8()?.into();
            }
            anyhow::Ok(format!("{prefix}{name}").parse::<BatchId>()?)
        };
        let batch = id_in(self.options.charset)?;
        if let Some(as_utf8) = id_in(Charset::UTF_8).ok().filter(|as_utf8| *as_utf8 != batch)
            && self.client.has(&(urls::batch(&self.options.place.collection, &as_utf8) + "?limit=1")).await?
        {
            return Err(garbled(&as_utf8));
        }
        self.push(&batch, vec![folder.into()]).await
    }

    async fn push(&self, batch: &BatchId, paths: Vec<PathBuf>) -> anyhow::Result<()> {
        let mut uploads = Uploads::load(&self.client, &self.options.place.collection, batch);
        let charset = self.options.charset;
        let listing = blocking(move || Listing::of(&paths, charset)).await;
        if !listing.as_ref().is_ok_and(|listing| !listing.files.is_empty()) {
            uploads.give_up(&[]).await;
        }
        let listing = listing?;
        if listing.files.is_empty() && self.options.each_dir {
            self.progress.suspend(|| output::warn(&anyhow!("the folder for {batch} has no files, and is left out")));
            return Ok(());
        }
        anyhow::ensure!(!listing.files.is_empty(), "there are no files to send");
        let outcome = self.client.retrying(async || self.attempt(batch, &listing, &mut uploads).await).await;
        if outcome.as_ref().is_err_and(client::is_final) {
            uploads.give_up(&listing.files).await;
        }
        let report = outcome?;
        self.progress.suspend(|| self.options.format.print(&report, &report))
    }
}
