//! A large file by tus. The upload's id is kept in the user's cache folder, so another run can go on with it.

use std::{fs, io::SeekFrom, path::PathBuf};

use anyhow::Context;
use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use reqwest::{Method, Response, header};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio_util::io::ReaderStream;

use super::local::LocalFile;
use crate::{
    cli::{
        client::{self, Client},
        folder::hash_file,
    },
    disk::{self, blocking},
    http::urls,
    model::{CollectionName, Digest, UploadId},
};

pub struct Finished {
    pub id: UploadId,
    pub blake3: Digest,
    note: PathBuf,
}

impl Finished {
    /// Once it is attached, or has been found wrong.
    pub fn forget(&self) {
        let _ = fs::remove_file(&self.note);
    }
}

fn notes_folder() -> PathBuf {
    let cache =
        std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(std::env::home_dir().map(|home| home.join(".cache")));
    cache.unwrap_or_else(std::env::temp_dir).join("batchvault/uploads")
}

fn text<'a>(response: &'a Response, name: &str) -> anyhow::Result<&'a str> {
    Ok(response.headers().get(name).with_context(|| format!("the server's answer has no {name}"))?.to_str()?)
}

pub async fn upload(
    client: &Client,
    batch_path: &str,
    collection: &CollectionName,
    file: &LocalFile,
    progress: &ProgressBar,
) -> anyhow::Result<Finished> {
    let path = file.path.clone();
    let uploads = format!("{}/uploads", urls::collection(collection));
    let blake3 = blocking(move || hash_file(&path)).await.with_context(|| format!("cannot read {:?}", file.path))?;
    let note = notes_folder()
        .join(Digest::of(format!("{}{batch_path} {} {blake3}", client.url, file.name).as_bytes()).to_string());
    let tus = |method, path: &str| client.request(method, path).header("tus-resumable", "1.0.0");
    let mut known = fs::read_to_string(&note).ok().and_then(|id| id.parse::<UploadId>().ok());
    loop {
        let id = match known {
            Some(id) => id,
            None => {
                let created = client.send(tus(Method::POST, &uploads).header("upload-length", file.size)).await?;
                let id: UploadId = text(&created, "location")?.rsplit('/').next().unwrap_or_default().parse()?;
                // Without the note a later run starts over, which is slower but still right.
                let _ = disk::create_directory(disk::parent(&note)).and_then(|()| fs::write(&note, id.to_string()));
                id
            }
        };
        let path = format!("{uploads}/{id}");
        let send_the_rest = async || {
            let offset: u64 = text(&client.send(tus(Method::HEAD, &path)).await?, "upload-offset")?.parse()?;
            let mut source = tokio::fs::File::open(&file.path).await?;
            source.seek(SeekFrom::Start(offset)).await?;
            let bar = progress.clone();
            let before = progress.position();
            bar.inc(offset);
            let rest = ReaderStream::with_capacity(source.take(file.size.saturating_sub(offset)), 1 << 20);
            let request = tus(Method::PATCH, &path).header("upload-offset", offset);
            let request = request.header(header::CONTENT_TYPE, "application/offset+octet-stream");
            let body = reqwest::Body::wrap_stream(rest.inspect_ok(move |chunk| bar.inc(chunk.len() as u64)));
            client.send(request.body(body)).await.inspect_err(|_| progress.set_position(before))
        };
        match client.retrying(send_the_rest).await {
            Ok(_) => return Ok(Finished { id, blake3, note }),
            Err(error) if client::status(&error) == Some(404) && known.is_some() => known = None,
            // The server was still storing the end of a broken request when it gave its offset.
            Err(error) if client::status(&error) == Some(409) => known = Some(id),
            Err(error) => return Err(error),
        }
    }
}
