//! Request bodies: as a stream that notices a stall, or as one JSON document.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, Request},
    http::{HeaderMap, header},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::body::Body as _;
use serde::de::DeserializeOwned;

use super::{App, Problem, Result};
use crate::{
    error::Refusal,
    intake::{self, Document},
    memory::Reservation,
    model::limits,
};

/// Nothing is read until a handler asks, so a refused `Expect: 100-continue` sends no bytes.
pub struct Body {
    pub headers: HeaderMap,
    /// Where the client has stated it.
    pub length: Option<u64>,
    pub chunks: intake::Body,
    app: Arc<App>,
}

impl FromRequest<Arc<App>> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (parts, body) = request.into_parts();
        if parts.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err(Problem::unsupported("a body cannot have a Content-Encoding; a tar.gz needs none"));
        }
        let length = body.size_hint().exact();
        let patience = app.options.stall_timeout;
        let received = app.metrics.received_bytes.clone();
        let chunks = stream::try_unfold(body.into_data_stream(), move |mut chunks| async move {
            match tokio::time::timeout(patience, chunks.try_next()).await {
                Ok(Ok(chunk)) => Ok(chunk.map(|chunk| (chunk, chunks))),
                Ok(Err(_)) => Err(Refusal::Invalid.because("the body was cut short")),
                Err(_) => Err(Refusal::Stalled.because(format!("no byte of the body came for {patience:?}"))),
            }
        });
        let chunks = chunks.inspect_ok(move |chunk| _ = received.inc_by(chunk.len() as u64));
        Ok(Self { headers: parts.headers, length, chunks: chunks.fuse().boxed(), app: app.clone() })
    }
}

impl Body {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn is_form(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.to_ascii_lowercase().starts_with("multipart/form-data"))
    }

    /// Parses a document of any length, whatever its `Content-Type` says: curl calls every body a form.
    pub async fn document<T: DeserializeOwned + Send + 'static>(
        self,
        what: &'static str,
        max_bytes: usize,
        memory: &mut Reservation,
    ) -> Result<T> {
        let document = self.collect(what, max_bytes).await?;
        if document.is_blank() {
            return Err(Problem::invalid(format!("the request has no body; send {what} as JSON")));
        }
        Ok(document.parse(memory).await?)
    }

    /// Parses a document that is too small to count for long.
    pub async fn json<T: DeserializeOwned + Send + 'static>(self, what: &'static str) -> Result<T> {
        let mut memory = self.app.vault.memory().for_work();
        self.document(what, limits::SMALL_DOCUMENT_BYTES, &mut memory).await
    }

    pub async fn json_or_default<T: DeserializeOwned + Default + Send + 'static>(
        self,
        what: &'static str,
    ) -> Result<T> {
        let mut memory = self.app.vault.memory().for_work();
        let document = self.collect(what, limits::SMALL_DOCUMENT_BYTES).await?;
        Ok(if document.is_blank() { T::default() } else { document.parse(&mut memory).await? })
    }

    async fn collect(mut self, what: &'static str, max_bytes: usize) -> Result<Document> {
        let mut document = Document::new(self.app.vault.spool(), what, max_bytes);
        document.check_length(self.length.unwrap_or(0))?;
        while let Some(chunk) = self.chunks.try_next().await? {
            document.push(&chunk).await?;
        }
        Ok(document)
    }
}
