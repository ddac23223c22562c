//! Large files by tus. An upload counts against the quota until it is attached or terminated.

use std::{io::Write, sync::Arc};

use anyhow::Context;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, Response, header};

use super::{
    body,
    local::LocalFile,
    notes::{Note, Notes},
    source::Source,
};
use crate::{
    cli::client::{self, Client},
    http::urls,
    model::{BatchId, CollectionName, Digest, FileChange, UploadId},
    threads::blocking,
};

/// The resumable uploads for one batch, those of earlier runs included.
pub struct Uploads<'a> {
    client: &'a Client,
    path: String,
    notes: Notes,
}

impl<'a> Uploads<'a> {
    pub fn load(client: &'a Client, collection: &CollectionName, batch: &BatchId) -> Self {
        let notes = Notes::load(&format!("{}{}", client.url, urls::batch(collection, batch)));
        Self { client, path: format!("{}/uploads", urls::collection(collection)), notes }
    }

    /// Sends what the server lacks of a file, and returns the entry that attaches it.
    ///
    /// The file is hashed in one reading and sent in another, so the server refuses the entry unless the two agree.
    pub async fn send(&mut self, file: &LocalFile, progress: &ProgressBar) -> anyhow::Result<FileChange> {
        let source = Arc::new(Mutex::new(Source::open(file)?));
        let hashed = source.clone();
        let blake3 = blocking(move || hashed.lock().hash()).await?;
        self.terminate(|note| note.name == file.name && note.blake3 != blake3).await;
        let mut known = self.notes.ids(|note| note.name == file.name && note.blake3 == blake3).pop();
        loop {
            let id = match known {
                Some(id) => id,
                None => self.create(file, blake3).await?,
            };
            match self.client.retrying(async || self.send_the_rest(id, &source, progress).await).await {
                Ok(()) => {
                    let modified_at = Some(file.modified_at);
                    return Ok(FileChange {
                        upload: Some(id),
                        modified_at,
                        blake3: Some(blake3),
                        ..FileChange::default()
                    });
                }
                Err(error) if client::status(&error) == Some(404) && known.is_some() => {
                    self.notes.remove(id);
                    known = None;
                }
                // The server was still storing the end of a broken request when it gave its offset.
                Err(error) if client::status(&error) == Some(409) => known = Some(id),
                Err(error) => return Err(error),
            }
        }
    }

    /// Drops the note of an upload that has been attached.
    pub fn forget(&mut self, id: UploadId) {
        self.notes.remove(id);
    }

    /// Gives back the quota of the chosen uploads. One that cannot be terminated keeps its note for the next run.
    pub async fn terminate(&mut self, is_chosen: impl Fn(&Note) -> bool) {
        for id in self.notes.ids(is_chosen) {
            match self.client.send(self.request(Method::DELETE, id)).await {
                Err(error) if error.is::<reqwest::Error>() => return,
                Err(error) if client::status(&error) != Some(404) => {}
                _ => self.notes.remove(id),
            }
        }
    }

    async fn create(&mut self, file: &LocalFile, blake3: Digest) -> anyhow::Result<UploadId> {
        let request = tus(self.client.request(Method::POST, &self.path)).header("upload-length", file.size);
        let created = self.client.send(request).await?;
        let id = text(&created, "location")?.rsplit('/').next().unwrap_or_default().parse()?;
        self.notes.add(Note::new(id, file, blake3));
        Ok(id)
    }

    async fn send_the_rest(
        &self,
        id: UploadId,
        source: &Arc<Mutex<Source>>,
        progress: &ProgressBar,
    ) -> anyhow::Result<()> {
        let state = self.client.send(self.request(Method::HEAD, id)).await?;
        let offset: u64 = text(&state, "upload-offset")?.parse()?;
        let position_before = progress.position();
        progress.inc(offset);
        let source = source.clone();
        let bar = progress.clone();
        let (body, writing) = body::stream(move |body| {
            source.lock().read(offset, |chunk| {
                bar.inc(chunk.len() as u64);
                body.write_all(chunk)
            })
        });
        let request = self.request(Method::PATCH, id).header("upload-offset", offset);
        let request = request.header(header::CONTENT_TYPE, "application/offset+octet-stream").body(body);
        let answer = self.client.send(request).await;
        writing.await?;
        answer.map(drop).inspect_err(|_| progress.set_position(position_before))
    }

    fn request(&self, method: Method, id: UploadId) -> RequestBuilder {
        tus(self.client.request(method, &format!("{}/{id}", self.path)))
    }
}

fn tus(request: RequestBuilder) -> RequestBuilder {
    request.header("tus-resumable", "1.0.0")
}

fn text<'a>(response: &'a Response, name: &str) -> anyhow::Result<&'a str> {
    Ok(response.headers().get(name).with_context(|| format!("the server's answer has no {name}"))?.to_str()?)
}
