//! The push of one batch. Every try starts from what the server has, so a repeat sends only what is still missing.

use std::collections::HashMap;

use reqwest::{Method, StatusCode, header};
use serde::Deserialize;

use super::{Pusher, garbled, report::Report};
use crate::{
    cli::{
        client::{self, RemoteBatch, RemoteFile},
        send::{
            Parcel, Source, Uploads,
            local::{Listing, LocalFile},
        },
    },
    http::urls,
    model::{BatchId, Change, Charset, Version},
    threads::blocking,
};

#[derive(Deserialize)]
struct Written {
    version: Version,
    #[serde(default)]
    healed: Vec<String>,
}

impl Pusher<'_> {
    pub(super) async fn attempt<'a>(
        &'a self,
        batch: &'a BatchId,
        listing: &'a Listing,
        uploads: &mut Uploads<'_>,
    ) -> anyhow::Result<Report<'a>> {
        let collection = &self.options.place.collection;
        let path = urls::batch(collection, batch);
        let remote = self.remote_batch(&path).await?;
        let mut stored: HashMap<_, _> = remote.files.into_iter().map(|file| (file.name.clone(), file)).collect();
        for file in listing.files.iter().filter(|_| self.options.charset != Charset::UTF_8) {
            match file.name_as_utf8() {
                Some(name) if stored.contains_key(&name) => return Err(garbled(&name)),
                // A legacy name can be valid UTF-8 by chance.
                Some(name) => self
                    .progress
                    .suspend(|| crate::cli::output::warn(&anyhow::anyhow!("{} would be {name} in UTF-8", file.name))),
                None => {}
            }
        }
        let pair = |file: &LocalFile| (file.clone(), stored.remove(&file.name).filter(|_| !self.options.resend));
        let pairs = listing.files.iter().map(pair).collect();
        let differing = blocking(move || differing(pairs)).await?;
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
        let mut request = self.client.request(Method::POST, &path);
        // What was left out or removed was judged against this version.
        if remote.version > 0 && unchanged_files + removed_files > 0 {
            request = request.header(header::IF_MATCH, format!("\"{}\"", remote.version));
        }
        let parcel = Parcel { listed: &listing.files, files: differing, change };
        let answer = self.options.sending.send((&self.client, request), parcel, uploads, &self.progress).await?;
        let changed = answer.status() == StatusCode::CREATED;
        let Written { version, healed } = answer.json().await?;
        Ok(Report {
            collection,
            batch,
            version,
            changed,
            sent_files,
            sent_bytes,
            unchanged_files,
            removed_files,
            healed_files: healed.len() as u64,
            skipped: &listing.skipped,
        })
    }

    async fn remote_batch(&self, path: &str) -> anyhow::Result<RemoteBatch> {
        let empty = RemoteBatch { version: 0, files: Vec::new() };
        match self.client.send(self.client.request(Method::GET, &format!("{path}?columns="))).await {
            Ok(response) => Ok(response.json().await?),
            Err(error) if client::status(&error) == Some(404) => Ok(empty),
            // A token that may only write sends everything, and the server leaves out what it has.
            Err(error) if client::status(&error) == Some(403) && !self.options.replace => Ok(empty),
            Err(error) => Err(error),
        }
    }
}

/// Keeps the local files whose content is not that of the stored file beside them.
fn differing(pairs: Vec<(LocalFile, Option<RemoteFile>)>) -> anyhow::Result<Vec<LocalFile>> {
    let mut differing = Vec::new();
    for (file, stored) in pairs {
        match stored {
            Some(stored) if stored.size == file.size && stored.blake3 == Source::open(&file)?.hash()? => {}
            _ => differing.push(file),
        }
    }
    Ok(differing)
}
