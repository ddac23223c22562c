//! Sends a file or an archive: its conditions, its range, and the headers that keep it from running as a page.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{HeaderMap, Method, StatusCode, header},
    response::Response,
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{App, Problem, Result, conditional, urls};
use crate::{media, model::Digest, packs::Content, vault::Reading};

pub struct Download<'a> {
    pub readings: Vec<Reading>,
    pub content: Arc<Content>,
    pub digest: Digest,
    pub content_type: &'a str,
    /// What to save it as.
    pub file_name: &'a str,
    /// The URL that always gives these bytes.
    pub pinned_url: Option<String>,
}

impl Download<'_> {
    pub async fn send(self, app: &App, method: &Method, request: &HeaderMap) -> Result<Response> {
        let (tag, size) = (self.digest.to_string(), self.content.size());
        let (name, value) = conditional::etag(&tag);
        let mut response = Response::builder().header(name, value);
        if let Some(url) = self.pinned_url {
            response = response.header(header::CONTENT_LOCATION, url);
        }
        let finish =
            |response: axum::http::response::Builder, body| response.body(body).map_err(|_| Problem::internal());
        if conditional::is_unmodified(request, &tag)? {
            return finish(response.status(StatusCode::NOT_MODIFIED), Body::empty());
        }
        let part = if method == Method::GET { conditional::range(request, &tag, size)? } else { None };
        if let Some(part) = &part {
            let content_range = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, content_range);
        }
        let (range, is_inline) = (part.unwrap_or(0..size), media::is_safe_inline(self.content_type));
        if !is_inline {
            response = response.header(header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'");
        }
        response = response
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::CONTENT_LENGTH, range.end - range.start)
            .header(header::CONTENT_DISPOSITION, disposition(is_inline, self.file_name))
            .header(header::ACCEPT_RANGES, "bytes");
        if method == Method::HEAD {
            return finish(response, Body::empty());
        }
        // The first read comes before the headers, so damage there gets an error and not a broken download.
        let (length, mut pieces) = (range.end - range.start, app.vault.stream(self.readings, self.content, range));
        let first = pieces.try_next().await?.unwrap_or_default();
        let sent = app.metrics.sent_bytes.clone();
        sent.inc_by(first.len() as u64);
        if first.len() as u64 == length {
            return finish(response, first.into());
        }
        let rest = pieces.inspect_ok(move |piece| _ = sent.inc_by(piece.len() as u64));
        finish(response, Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
    }
}

/// RFC 6266: a plain name for old clients, and the exact one.
fn disposition(is_inline: bool, name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii() && !matches!(letter, '"' | '\\' | '/' | '%' | ';');
    let plain: String = name.chars().map(|letter| if is_plain(letter) { letter } else { '_' }).collect();
    let kind = if is_inline { "inline" } else { "attachment" };
    format!("{kind}; filename=\"{plain}\"; filename*=UTF-8''{}", urls::escape(name))
}
