//! Feeds multer one chunk at a time, and only when it has run dry.
//!
//! Left to itself, multer takes all the input that is ready on every call, and looks for the end of a part's
//! headers without limit.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use multer::{Field, Multipart};
use parking_lot::Mutex;

use super::Body;
use crate::{
    error::{Refusal, Result},
    model::{limits, quoted},
};

pub struct Feed {
    body: Body,
    /// The chunk that multer has yet to take.
    slot: Arc<Mutex<Option<Bytes>>>,
}

impl Feed {
    /// Skips the preamble, which multer cannot do where that comes in pieces.
    pub async fn start(mut body: Body, boundary: &str) -> Result<(Self, Multipart<'static>)> {
        let delimiter = format!("--{boundary}");
        let mut start = BytesMut::new();
        let mut searched = 0;
        let position = loop {
            if let Some(found) = memchr::memmem::find(&start[searched..], delimiter.as_bytes()) {
                break searched + found;
            }
            searched = start.len().saturating_sub(delimiter.len());
            match body.try_next().await?.filter(|_| start.len() < limits::PART_HEADER_BYTES) {
                Some(chunk) => start.extend_from_slice(&chunk),
                None => {
                    return Err(Refusal::Invalid
                        .because(format!("the body does not start with its boundary {}", quoted(boundary))));
                }
            }
        };
        start.advance(position);
        let slot = Arc::new(Mutex::new(Some(start.freeze())));
        let shared = slot.clone();
        let chunks =
            stream::poll_fn(move |_| shared.lock().take().map_or(Poll::Pending, |chunk| Poll::Ready(Some(chunk))));
        Ok((Self { body, slot }, Multipart::new(chunks.map(Ok::<_, Infallible>), boundary)))
    }

    pub async fn next_part(&mut self, parts: &mut Multipart<'static>) -> Result<Option<Field<'static>>> {
        self.drive(|context| parts.poll_next_field(context)).await
    }

    pub async fn next_chunk(&mut self, part: &mut Field<'static>) -> Result<Option<Bytes>> {
        self.drive(|context| part.poll_next_unpin(context).map(Option::transpose)).await
    }

    /// Reads to the end, so that a request which was cut short is never committed.
    pub async fn finish(mut self) -> Result<()> {
        let mut bytes = 0;
        while let Some(chunk) = self.body.try_next().await? {
            bytes += chunk.len();
            if bytes > limits::PART_HEADER_BYTES {
                return Err(Refusal::Invalid.because("the body goes on after its last boundary"));
            }
        }
        Ok(())
    }

    async fn drive<T>(&mut self, mut poll: impl FnMut(&mut Context) -> Poll<multer::Result<T>>) -> Result<T> {
        let mut fed_bytes = 0;
        loop {
            if let Poll::Ready(result) = poll(&mut Context::from_waker(Waker::noop())) {
                return result
                    .map_err(|error| Refusal::Invalid.because(format!("the multipart body is malformed: {error}")));
            }
            if fed_bytes > limits::PART_HEADER_BYTES {
                return Err(
                    Refusal::Invalid.because("a part's headers do not end within 64 KiB; lines must end with CRLF")
                );
            }
            let chunk = self.body.try_next().await?;
            let chunk = chunk.ok_or_else(|| {
                Refusal::Invalid.because(
                    "the body ends before its last boundary; it was cut short, or its lines do not end with CRLF",
                )
            })?;
            fed_bytes += chunk.len();
            *self.slot.lock() = Some(chunk);
        }
    }
}
