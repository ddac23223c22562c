//! Long JSON answers.

use axum::{
    body::{Body, HttpBody},
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;

use super::{NARROW_PIECE_BYTES, Source, Window};
use crate::{
    error::{Refusal, Result},
    http::Problem,
    memory::{Loss, Memory, Reserved},
};

/// A longer text is sent as copies, so that a slow client does not keep all of it alive.
const PIECE_BYTES: usize = 256 << 10;

/// Renders an answer as one or more texts.
pub trait Render: Send + 'static {
    const LOSS: Loss = Loss::Redo;

    /// Renders the last text again.
    fn again(&mut self) -> impl Future<Output = Result<Reserved<Vec<u8>>>> + Send;

    fn has_more(&self) -> bool {
        false
    }

    /// Renders the next text. It is only called while there is one.
    fn advance(&mut self) -> impl Future<Output = Result<Reserved<Vec<u8>>>> + Send {
        self.again()
    }
}

struct Texts<R> {
    render: R,
    memory: Memory,
    /// The length and the checksum of the present text, which tell whether it has come out the same again.
    identity: (usize, u32),
    sent: usize,
}

impl<R: Render> Texts<R> {
    /// The rows that a text was rendered from have gone, so only the text is counted from here on.
    fn counted(&self, text: Reserved<Vec<u8>>) -> (Reserved<Bytes>, (usize, u32)) {
        let bytes = Bytes::from(text.value.into_boxed_slice());
        let identity = (bytes.len(), crc32fast::hash(&bytes));
        (self.memory.charge(bytes.len() as u64).holding(bytes), identity)
    }
}

impl<R: Render> Source for Texts<R> {
    type State = Bytes;
    const LOSS: Loss = R::LOSS;

    async fn reopen(&mut self) -> Result<Reserved<Bytes>> {
        if self.sent == self.identity.0 {
            return Ok(self.memory.for_work().holding(Bytes::new()));
        }
        let text = self.render.again().await?;
        let (text, identity) = self.counted(text);
        if identity == self.identity {
            Ok(text)
        } else {
            Err(Refusal::Gone.because("the batch has changed since this answer began"))
        }
    }

    async fn next(&mut self, text: &mut Reserved<Bytes>, max_bytes: usize) -> Result<Option<Bytes>> {
        while self.sent == self.identity.0 {
            *text = self.memory.for_work().holding(Bytes::new());
            if !self.render.has_more() {
                return Ok(None);
            }
            let next = self.render.advance().await?;
            (*text, self.identity) = self.counted(next);
            self.sent = 0;
        }
        let range = self.sent..text.len().min(self.sent + max_bytes.min(PIECE_BYTES));
        self.sent = range.end;
        Ok(Some(if text.len() <= PIECE_BYTES { text.slice(range) } else { Bytes::copy_from_slice(&text[range]) }))
    }
}

/// Marks a response that is sent within the budget already.
#[derive(Clone)]
struct Paced;

/// Answers with `first`, and then with whatever else `render` has.
pub async fn json<R: Render>(memory: &Memory, first: Reserved<Vec<u8>>, render: R) -> Result<Response> {
    let length = (!render.has_more()).then_some(first.len() as u64);
    let mut texts = Texts { render, memory: memory.clone(), identity: (0, 0), sent: 0 };
    let (first, identity) = texts.counted(first);
    texts.identity = identity;
    let window = Window::open(memory, length, PIECE_BYTES as u64);
    let body = super::body(memory, window, length, texts, first).await?;
    let mut response = ([(header::CONTENT_TYPE, "application/json")], axum::Extension(Paced), body).into_response();
    response.headers_mut().extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
    Ok(response)
}

/// An answer that cannot be worked out again.
struct Once;

impl Render for Once {
    const LOSS: Loss = Loss::Fatal;

    async fn again(&mut self) -> Result<Reserved<Vec<u8>>> {
        Err(Refusal::Busy.because("the client stalled while the server was short of memory"))
    }
}

/// Brings any other long JSON answer under the budget. That it exists already is bounded by what its handler reserved.
pub async fn pace_if_long(memory: &Memory, response: Response) -> Response {
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().ends_with(b"json"));
    let is_long = response.body().size_hint().exact().is_some_and(|length| length > NARROW_PIECE_BYTES as u64);
    if !is_long || !is_json || response.extensions().get::<Paced>().is_some() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let Ok(text) = axum::body::to_bytes(body, usize::MAX).await else { return Problem::internal().into_response() };
    parts.headers.insert(header::CONTENT_LENGTH, text.len().into());
    let paced = json(memory, memory.for_work().holding(text.into()), Once).await;
    Response::from_parts(parts, paced.map_or_else(|_| Body::empty(), Response::into_body))
}
