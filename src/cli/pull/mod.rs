//! `batchvault pull`. It gets every file that it can, and names the rest.

mod fetch;
mod place;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use serde_json::json;

use self::{
    fetch::{Download, groups},
    place::{Placer, Wanted},
};
use super::{
    client::{Place, RemoteBatch, RemoteFile, Server},
    exit::Failure,
    folder::{Existing, Target},
    output::{self, Format, count},
};
use crate::{
    http::urls,
    model::{FileName, Version, portable_names},
    search::FileFilter,
};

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
    /// Change the names that Windows or macOS cannot have, and list the changes
    #[arg(long)]
    portable: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

impl Pull {
    pub async fn run(self) -> anyhow::Result<()> {
        let client = self.server.client()?;
        let collection = &self.place.collection;
        let batch = self.place.batch()?;
        // A portable name depends on the others.
        let needs_all = self.portable || self.names.iter().any(|name| name.as_str().contains(['*', '?']));
        let names =
            self.names.iter().filter(|_| !needs_all).map(|name| format!("&name={}", urls::escape(name.as_str())));
        let query = names.chain(self.version.map(|version| format!("&version={version}"))).join("");
        let RemoteBatch { version, files } =
            client.get(&format!("{}?columns={query}", urls::batch(collection, batch))).await?;
        let mut local_names = self.local_names(&files);
        let files = self.chosen(files)?;
        let folder = self.dir.clone().unwrap_or_else(|| batch.folder_name().into());
        let renamed: BTreeMap<_, _> = files.iter().filter_map(|file| local_names.remove_entry(&file.name)).collect();
        let total = files.len() as u64;
        let placer = Arc::new(Placer::new(self.overwrite));
        let wanted = self.missing(files, (&folder, &renamed), &placer)?;
        let progress = output::progress(Some(wanted.iter().map(|wanted| wanted.file.size).sum()));
        let download = Download { client, collection, batch, version, placer: placer.clone(), progress };
        let fetching =
            stream::iter(groups(wanted)).map(|group| download.fetch(group)).buffer_unordered(REQUESTS_AT_ONCE);
        fetching.try_collect::<()>().await?;
        drop(download);

        renamed.iter().for_each(|(name, local)| output::warn(&anyhow!("{name} is saved as {local}")));
        let (fetched, bytes) = *placer.placed.lock();
        let failures = std::mem::take(&mut *placer.failures.lock());
        let unchanged = total - fetched - failures.count;
        let report = json!({
            "collection": collection, "batch": batch, "version": version, "dir": folder.to_string_lossy(),
            "downloaded_files": fetched, "downloaded_bytes": bytes, "unchanged_files": unchanged, "renamed": renamed,
        });
        let summary = format!(
            "version {version}, {} downloaded ({}), {unchanged} unchanged",
            count(fetched, "file"),
            ByteSize(bytes)
        );
        self.format.print(&report, format_args!("{}: {summary}", folder.display()))?;
        failures.finish("file", "pulled")
    }

    /// Returns those that differ from the stored ones.
    fn local_names(&self, files: &[RemoteFile]) -> BTreeMap<FileName, FileName> {
        let names = files.iter().map(|file| &file.name).filter(|_| self.portable);
        let pairs = names.clone().zip(portable_names(names.map(FileName::as_str)));
        pairs
            .filter(|(name, local)| name.as_str() != local)
            .map(|(name, local)| (name.clone(), FileName::stored(&local)))
            .collect()
    }

    /// Returns the files that are not there yet. It refuses them all if one would replace a local file.
    fn missing(
        &self,
        files: Vec<RemoteFile>,
        (folder, renamed): (&Path, &BTreeMap<FileName, FileName>),
        placer: &Placer,
    ) -> anyhow::Result<Vec<Wanted>> {
        let mut missing = Vec::new();
        for file in files {
            let wanted = Wanted { target: Target::new(folder, renamed.get(&file.name).unwrap_or(&file.name)), file };
            match wanted.target.existing(wanted.file.size, wanted.file.blake3) {
                Ok(Existing::Same) => placer.keep(&wanted),
                Ok(existing) => missing.push((wanted, existing)),
                Err(error) => placer.note(&wanted.file, Err(error)),
            }
        }
        missing.retain(|(wanted, _)| {
            placer.check_free(&wanted.target).map_err(|error| placer.note(&wanted.file, Err(error))).is_ok()
        });
        let differing = missing.iter().filter(|(_, existing)| *existing == Existing::Different && !self.overwrite);
        let differing = differing.map(|(wanted, _)| &wanted.file.name).collect_vec();
        let files = count(differing.len() as u64, "local file");
        let shown = differing.iter().take(10).join(", ");
        ensure!(
            differing.is_empty(),
            Failure::Conflict(format!("{files} would be overwritten ({shown}); pass --overwrite to do that"))
        );
        Ok(missing.into_iter().map(|(wanted, _)| wanted).collect())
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
