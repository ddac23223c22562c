//! The push of one batch. Every try starts from what the server has, so a repeat sends only what is still missing.

use std::collections::HashMap;

use reqwest::{Method, StatusCode, header};
use serde::Deserialize;

use super::{
    Pusher, form,
    local::{self, Listing, LocalFile},
    report::Report,
    resumable::Uploads,
    source::Source,
};
use crate::{
    cli::client::{self, RemoteBatch, RemoteFile},
    disk::blocking,
    http::urls,
    model::{BatchId, Change, Version},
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
        let (large, small): (Vec<_>, Vec<_>) =
            differing.into_iter().partition(|file| file.size >= self.options.resumable_from.0);
        // An earlier run's upload is kept if this one may go on with it, or if it is for files of another command.
        uploads
            .terminate(|note| match local::find(&large, &note.name) {
                Some(file) => file.size != note.size,
                None => local::find(&listing.files, &note.name).is_some() || !note.has_its_file(),
            })
            .await;
        let mut attached = Vec::new();
        for file in large {
            let entry = uploads.send(&file, &self.progress).await?;
            attached.extend(entry.upload);
            change.files.insert(file.name, entry);
        }

        let (content_type, body, writing) = form::stream(small, change, self.progress.clone());
        let mut request =
            self.client.request(Method::POST, &path).header(header::CONTENT_TYPE, content_type).body(body);
        // What was left out or removed was judged against this version.
        if remote.version > 0 && unchanged_files + removed_files > 0 {
            request = request.header(header::IF_MATCH, format!("\"{}\"", remote.version));
        }
        let answer = self.client.send(request).await;
        writing.await?;
        let answer = answer?;
        attached.into_iter().for_each(|id| uploads.forget(id));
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
