//! A multipart body that is written as it is sent. Its manifest comes last, with the hash of every byte that went.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use indicatif::ProgressBar;
use tokio::sync::mpsc;

use super::local::LocalFile;
use crate::{
    disk::joined,
    http::urls,
    model::{Change, FileChange, RandomId},
};

const CHUNK_BYTES: usize = 256 << 10;

struct Chunks {
    buffer: Vec<u8>,
    sender: mpsc::Sender<io::Result<Bytes>>,
}

impl Chunks {
    /// `false` once the request has ended, and its answer says why.
    fn send(&mut self) -> bool {
        let chunk = std::mem::replace(&mut self.buffer, Vec::with_capacity(2 * CHUNK_BYTES));
        self.sender.blocking_send(Ok(chunk.into())).is_ok()
    }
}

/// The `Content-Type`, the body, and how reading the files went.
pub fn stream(
    files: Vec<LocalFile>,
    change: Change,
    progress: ProgressBar,
) -> (String, reqwest::Body, impl Future<Output = anyhow::Result<()>>) {
    let boundary = RandomId::generate();
    let (sender, mut receiver) = mpsc::channel(4);
    let writing = tokio::task::spawn_blocking(move || {
        let mut chunks = Chunks { buffer: Vec::new(), sender };
        let written = write(&mut chunks, boundary, files, change, &progress);
        written.inspect_err(|_| drop(chunks.sender.blocking_send(Err(io::Error::other("a file could not be read")))))
    });
    let body = reqwest::Body::wrap_stream(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)));
    (format!("multipart/form-data; boundary={boundary}"), body, joined(writing))
}

fn write(
    chunks: &mut Chunks,
    boundary: RandomId,
    files: Vec<LocalFile>,
    mut change: Change,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
    for LocalFile { name, path, size, modified_at } in files {
        // The ./ keeps a folder called C: from reading as a drive.
        write!(chunks.buffer, "{part}file; filename*=utf-8''./{}\r\n\r\n", urls::escape(name.as_str()))?;
        let unreadable = || format!("cannot read {path:?}");
        let mut hasher = blake3::Hasher::new();
        let file = File::open(&path).with_context(unreadable)?;
        loop {
            if chunks.buffer.len() >= CHUNK_BYTES && !chunks.send() {
                return Ok(());
            }
            let start = chunks.buffer.len();
            let read = (&file).take(CHUNK_BYTES as u64).read_to_end(&mut chunks.buffer).with_context(unreadable)?;
            hasher.update(&chunks.buffer[start..]);
            progress.inc(read as u64);
            if read < CHUNK_BYTES {
                break;
            }
        }
        ensure!(hasher.count() == size, "{path:?} changed while it was sent");
        chunks.buffer.extend_from_slice(b"\r\n");
        let modified_at = Some(modified_at);
        let blake3 = Some(hasher.finalize().into());
        change.files.insert(name, FileChange { modified_at, blake3, ..FileChange::default() });
    }
    write!(chunks.buffer, "{part}manifest\r\n\r\n{}\r\n--{boundary}--\r\n", serde_json::to_string(&change)?)?;
    chunks.send();
    Ok(())
}
