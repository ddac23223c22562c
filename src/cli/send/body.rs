//! A request's body that blocking code writes as it is sent.

use std::io::{self, Write};

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::threads::joined;

const CHUNK_BYTES: usize = 256 << 10;

pub struct BodyWriter {
    buffer: Vec<u8>,
    sender: mpsc::Sender<io::Result<Bytes>>,
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let chunk = std::mem::take(&mut self.buffer);
        self.sender.blocking_send(Ok(chunk.into())).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Returns the body, and how writing it went. A failure of `write` breaks the request off.
pub fn stream(
    write: impl FnOnce(&mut BodyWriter) -> anyhow::Result<()> + Send + 'static,
) -> (reqwest::Body, impl Future<Output = anyhow::Result<()>>) {
    let (sender, mut receiver) = mpsc::channel(4);
    let writing = tokio::task::spawn_blocking(move || {
        let mut body = BodyWriter { buffer: Vec::new(), sender };
        let Err(error) = write(&mut body).and_then(|()| Ok(body.flush()?)) else { return Ok(()) };
        // If the request has ended already, its answer says why.
        body.sender.blocking_send(Err(io::Error::other("a file could not be read"))).map_or(Ok(()), |()| Err(error))
    });
    let body = reqwest::Body::wrap_stream(futures_util::stream::poll_fn(move |context| receiver.poll_recv(context)));
    (body, joined(writing))
}
