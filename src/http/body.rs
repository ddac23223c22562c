//! Request bodies: as a stream that notices a stall, or as one JSON document.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, Request},
    http::{HeaderMap, header},
};
use bytes::BytesMut;
use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Body as _;
use serde::de::DeserializeOwned;

use super::{App, Problem, Result};
use crate::{
    disk::blocking,
    intake,
    model::{json, limits},
    vault::Refusal,
};

/// Nothing is read until a handler asks, so a refused `Expect: 100-continue` sends no bytes.
pub struct Body {
    pub headers: HeaderMap,
    /// Where the client has stated it.
    pub length: Option<u64>,
    pub chunks: intake::Body,
}

impl FromRequest<Arc<App>> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (parts, body) = request.into_parts();
        if parts.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err(Problem::unsupported("a body cannot have a Content-Encoding; a tar.gz needs none"));
        }
        let (length, patience, received) =
            (body.size_hint().exact(), app.options.stall_timeout, app.metrics.received_bytes.clone());
        let chunks = stream::try_unfold(body.into_data_stream(), move |mut chunks| async move {
            match tokio::time::timeout(patience, chunks.try_next()).await {
                Ok(Ok(chunk)) => Ok(chunk.map(|chunk| (chunk, chunks))),
                Ok(Err(_)) => Err(Refusal::Invalid.because("the body was cut short")),
                Err(_) => Err(Refusal::Stalled.because(format!("no byte of the body came for {patience:?}"))),
            }
        });
        let chunks = chunks.inspect_ok(move |chunk| _ = received.inc_by(chunk.len() as u64));
        Ok(Self { headers: parts.headers, length, chunks: chunks.fuse().boxed() })
    }
}

impl Body {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whatever its `Content-Type` says: curl calls every body a form.
    pub async fn json<T: DeserializeOwned + Send + 'static>(self, what: &'static str, max_bytes: usize) -> Result<T> {
        let document = self.optional_json(what, max_bytes).await?;
        document.ok_or_else(|| Problem::invalid(format!("the request has no body; send {what} as JSON")))
    }

    pub async fn optional_json<T: DeserializeOwned + Send + 'static>(
        mut self,
        what: &'static str,
        max_bytes: usize,
    ) -> Result<Option<T>> {
        let check = |bytes: u64| match bytes > max_bytes as u64 {
            true => Err(Refusal::TooLarge.because(format!("{what} may take at most {}", ByteSize(max_bytes as u64)))),
            false => Ok(()),
        };
        check(self.length.unwrap_or(0))?;
        let mut text = BytesMut::new();
        while let Some(chunk) = self.chunks.try_next().await? {
            check((text.len() + chunk.len()) as u64)?;
            text.extend_from_slice(&chunk);
        }
        Ok(match text.len() {
            0 => None,
            1..=limits::SMALL_DOCUMENT_BYTES => Some(json::parse(&text, what)?),
            _ => Some(blocking(move || json::parse(&text, what)).await?),
        })
    }
}
