//! Long answers in JSON or CSV. A text waits for its client in memory if the budget has buffers to spare, and else in the spool.

use std::{fs::File, io::Write, ops::Range, os::unix::fs::FileExt, sync::Arc};

use axum::{
    body::{Body, HttpBody},
    http::header,
    response::{IntoResponse, Response},
};
use bytes::Bytes;

use super::{NARROW_PIECE_BYTES, Piece, Source, Window};
use crate::{
    error::Result,
    http::Problem,
    memory::{Reservation, Reserved},
    threads::blocking,
    vault::Vault,
};

const SPOOLED_PIECE_BYTES: usize = 256 << 10;

/// Renders the texts of an answer that come after its first.
pub trait Rest: Send + 'static {
    fn has_more(&self) -> bool;

    /// It is only called while there is another text.
    fn advance(&mut self) -> impl Future<Output = Result<Reserved<Vec<u8>>>> + Send;
}

impl Rest for () {
    fn has_more(&self) -> bool {
        false
    }

    async fn advance(&mut self) -> Result<Reserved<Vec<u8>>> {
        unreachable!("there is only one text")
    }
}

/// What is left to send of one text.
enum Text {
    Held(Bytes),
    Spooled(Arc<File>, Range<u64>),
}

impl Text {
    /// The rows that the text was rendered from have gone, and their reservation goes once it has a place.
    async fn keep(vault: &Vault, Reserved { value: text, reservation: _rows }: Reserved<Vec<u8>>) -> Self {
        if text.len() <= NARROW_PIECE_BYTES {
            return Self::Held(text.into());
        }
        let text = Bytes::from(text.into_boxed_slice());
        let length = text.len() as u64;
        let held = |reservation: Reservation| Self::Held(Bytes::from_owner(Piece(text.clone(), reservation)));
        if let Some(reservation) = vault.memory().try_buffers(length) {
            return held(reservation);
        }
        let spool = vault.spool().clone();
        let copy = text.clone();
        let write = move || {
            spool.check_room(length)?;
            let mut file = spool.create()?.into_file();
            file.write_all(&copy)?;
            Result::Ok(Self::Spooled(file.into(), 0..length))
        };
        // A full disk must not stop reads. Later requests then wait for this one.
        blocking(write).await.unwrap_or_else(|_| held(vault.memory().charge_work(length)))
    }

    async fn next(&mut self, max_bytes: usize) -> Result<Bytes> {
        match self {
            Self::Held(text) => Ok(text.split_to(text.len().min(max_bytes))),
            Self::Spooled(file, rest) => {
                let mut piece =
                    vec![0; (rest.end - rest.start).min(max_bytes.min(SPOOLED_PIECE_BYTES) as u64) as usize];
                let file = file.clone();
                let offset = rest.start;
                rest.start += piece.len() as u64;
                Ok(blocking(move || file.read_exact_at(&mut piece, offset).map(|()| piece)).await?.into())
            }
        }
    }
}

struct Texts<R> {
    vault: Arc<Vault>,
    text: Text,
    rest: R,
}

impl<R: Rest> Source for Texts<R> {
    type State = ();

    async fn reopen(&mut self) -> Result<Reserved<()>> {
        Ok(self.vault.memory().for_work().holding(()))
    }

    async fn next(&mut self, _: &mut Reserved<()>, max_bytes: usize) -> Result<Option<Bytes>> {
        loop {
            let piece = self.text.next(max_bytes).await?;
            if !piece.is_empty() || !self.rest.has_more() {
                return Ok(Some(piece).filter(|piece| !piece.is_empty()));
            }
            self.text = Text::Held(Bytes::new());
            self.text = Text::keep(&self.vault, self.rest.advance().await?).await;
        }
    }
}

/// Marks a response that is sent within the budget already.
#[derive(Clone)]
struct Paced;

/// Answers with `first`, and then with whatever `rest` has.
pub async fn json(vault: &Arc<Vault>, first: Reserved<Vec<u8>>, rest: impl Rest) -> Result<Response> {
    texts(vault, "application/json", first, rest).await
}

pub async fn texts(
    vault: &Arc<Vault>,
    content_type: &'static str,
    first: Reserved<Vec<u8>>,
    rest: impl Rest,
) -> Result<Response> {
    let memory = vault.memory();
    let length = (!rest.has_more()).then_some(first.len() as u64);
    let texts = Texts { vault: vault.clone(), text: Text::keep(vault, first).await, rest };
    let window = Window::open(memory, length, SPOOLED_PIECE_BYTES as u64);
    let body = super::body(memory, window, length, texts, memory.for_work().holding(())).await?;
    let mut response = ([(header::CONTENT_TYPE, content_type)], axum::Extension(Paced), body).into_response();
    response.headers_mut().extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
    Ok(response)
}

/// Brings any other long JSON answer under the budget. That it exists already is bounded by what its handler reserved.
pub async fn pace_if_long(vault: &Arc<Vault>, response: Response) -> Response {
    let is_long = response.body().size_hint().exact().is_some_and(|length| length > NARROW_PIECE_BYTES as u64);
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().ends_with(b"json"));
    if !is_long || !is_json || response.extensions().get::<Paced>().is_some() {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let Ok(text) = axum::body::to_bytes(body, usize::MAX).await else { return Problem::internal().into_response() };
    parts.headers.insert(header::CONTENT_LENGTH, text.len().into());
    let paced = json(vault, vault.memory().charge_work(text.len() as u64).holding(text.into()), ()).await;
    Response::from_parts(parts, paced.map_or_else(|_| Body::empty(), Response::into_body))
}
