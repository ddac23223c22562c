//! Sends a file or an archive: its conditions, its range, and the headers that keep it from running as a page.

use std::borrow::Cow;

use axum::{
    body::Body,
    http::{HeaderMap, Method, StatusCode, header},
    response::Response,
};
use bytes::Bytes;
use prometheus_client::metrics::counter::Counter;

use super::{
    App, Problem, Result,
    answer::{self, Source, Window},
    conditional, urls,
};
use crate::{
    batches::{Download, OpenDownload},
    error, media,
    memory::Reserved,
    packs::ReadShape,
};

/// In UTF-16 units. No common file system takes more.
const LONGEST_SAVED_NAME: usize = 255;
const KEPT_END_BYTES: usize = 32;

/// How a download is presented.
pub struct Attachment<'a> {
    pub content_type: &'a str,
    /// What to save it as.
    pub file_name: &'a str,
    /// The URL that gives these bytes or none.
    pub pinned_url: Option<String>,
}

impl Attachment<'_> {
    pub async fn send(
        self,
        app: &App,
        (mut download, open): (Download, Reserved<OpenDownload>),
        method: &Method,
        request: &HeaderMap,
    ) -> Result<Response> {
        let tag = download.digest.to_string();
        let size = download.size;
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
        if let Some(part) = if method == Method::GET { conditional::range(request, &tag, size)? } else { None } {
            let content_range = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, content_range);
            download.range = part;
        }
        let length = download.range.end - download.range.start;
        let showing = if media::is_safe_inline(self.content_type) { Showing::Inline } else { Showing::Attachment };
        if showing == Showing::Attachment {
            response = response.header(header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'");
        }
        response = response
            .header(header::CONTENT_TYPE, self.content_type)
            .header(header::CONTENT_LENGTH, length)
            .header(header::CONTENT_DISPOSITION, disposition(showing, self.file_name))
            .header(header::ACCEPT_RANGES, "bytes");
        if method == Method::HEAD {
            return finish(response, Body::empty());
        }

        let memory = app.vault.memory();
        let window = Window::open(memory, Some(length), download.shape.footprint());
        let mut span_bytes = 0;
        if let Window::Narrow(_) = window {
            download.shape = ReadShape::FRUGAL;
            span_bytes = download.shape.footprint().min(size);
        }
        let source = Sending { download, span_bytes, sent_bytes: app.metrics.sent_bytes.clone() };
        let open = source.with_room_for_spans(open).await?;
        finish(response, answer::body(memory, window, Some(length), source, open).await?)
    }
}

struct Sending {
    download: Download,
    /// What its reads take, where the window does not cover that.
    span_bytes: u64,
    sent_bytes: Counter,
}

impl Sending {
    fn with_room_for_spans(
        &self,
        mut open: Reserved<OpenDownload>,
    ) -> impl Future<Output = error::Result<Reserved<OpenDownload>>> + use<> {
        let bytes = open.reservation.bytes() + self.span_bytes;
        async move { open.reservation.grow_to(bytes).await.map(|()| open) }
    }
}

impl Source for Sending {
    type State = OpenDownload;

    async fn reopen(&mut self) -> error::Result<Reserved<OpenDownload>> {
        self.with_room_for_spans(self.download.reopen().await?).await
    }

    async fn next(&mut self, open: &mut Reserved<OpenDownload>, max_bytes: usize) -> error::Result<Option<Bytes>> {
        let piece = self.download.next(open, max_bytes).await?;
        self.sent_bytes.inc_by(piece.as_ref().map_or(0, |piece| piece.len() as u64));
        Ok(piece)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Showing {
    Inline,
    Attachment,
}

/// RFC 6266: a plain name for old clients, and the exact one, if a file system could have that.
pub fn disposition(showing: Showing, name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii() && !matches!(letter, '"' | '\\' | '/' | '%' | ';');
    let name = shortened(name);
    let plain: String = name.chars().map(|letter| if is_plain(letter) { letter } else { '_' }).collect();
    let kind = if showing == Showing::Inline { "inline" } else { "attachment" };
    format!("{kind}; filename=\"{plain}\"; filename*=UTF-8''{}", urls::escape(&name))
}

/// It keeps the end, where the extension is.
fn shortened(name: &str) -> Cow<'_, str> {
    if name.encode_utf16().count() <= LONGEST_SAVED_NAME {
        return name.into();
    }
    let (front, end) = name.split_at(name.floor_char_boundary(name.len() - KEPT_END_BYTES));
    let mut units = end.encode_utf16().count();
    let fits = |letter: &char| {
        units += letter.len_utf16();
        units <= LONGEST_SAVED_NAME
    };
    front.chars().take_while(fits).chain(end.chars()).collect()
}
