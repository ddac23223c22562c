//! Long answers, sent at the client's pace and within the memory budget.
//!
//! What the connection has been handed cannot be taken back, so it is kept small unless the budget has buffers to
//! spare. Everything else is parked between two pieces.

mod json;

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::json::{Rest, json, pace_if_long, texts};
use crate::{
    error::Result,
    memory::{Memory, Parked, Reservation, Reserved},
};

/// hyper stops asking for more once it holds about this much.
const CONNECTION_BYTES: u64 = 512 << 10;
const NARROW_PIECE_BYTES: usize = 32 << 10;
const NARROW_PIECES: usize = 2;

/// Gives the pieces of an answer from a state that can be taken away between them.
pub trait Source: Send + 'static {
    type State: Send + 'static;

    /// Gets the state back after the budget has taken it.
    fn reopen(&mut self) -> impl Future<Output = Result<Reserved<Self::State>>> + Send;

    fn next(
        &mut self,
        state: &mut Reserved<Self::State>,
        max_bytes: usize,
    ) -> impl Future<Output = Result<Option<Bytes>>> + Send;
}

/// How much of an answer its connection may hold.
pub enum Window {
    /// The answer is too short to count.
    Negligible,
    /// Pieces go as they come, and keep the reservation alive until they are sent.
    Wide(Arc<Reservation>),
    /// A few small copies go at a time.
    Narrow(Arc<Semaphore>),
}

/// Bytes that hold on to something until the connection has sent them.
struct Piece<T>(Bytes, T);

impl<T> AsRef<[u8]> for Piece<T> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Window {
    /// `source_bytes` is how much of its memory a piece of the source can keep alive.
    pub fn open(memory: &Memory, length: Option<u64>, source_bytes: u64) -> Self {
        match length.unwrap_or(u64::MAX).min(CONNECTION_BYTES + source_bytes) {
            bytes if bytes <= NARROW_PIECE_BYTES as u64 => Self::Negligible,
            bytes => match memory.try_buffers(bytes) {
                Some(reservation) => Self::Wide(reservation.into()),
                None => Self::Narrow(Semaphore::new(NARROW_PIECES).into()),
            },
        }
    }

    /// Waits until the connection may have another piece.
    async fn room(&self) -> Option<OwnedSemaphorePermit> {
        if let Self::Narrow(pieces) = self { pieces.clone().acquire_owned().await.ok() } else { None }
    }

    async fn piece<S: Source>(
        &self,
        room: Option<OwnedSemaphorePermit>,
        source: &mut S,
        state: &mut Reserved<S::State>,
    ) -> Result<Option<Bytes>> {
        let max_bytes = if room.is_some() { NARROW_PIECE_BYTES } else { usize::MAX };
        Ok(source.next(state, max_bytes).await?.map(|bytes| match self {
            Self::Negligible => bytes,
            Self::Wide(reservation) => Bytes::from_owner(Piece(bytes, reservation.clone())),
            Self::Narrow(_) => Bytes::from_owner(Piece(Bytes::copy_from_slice(&bytes), room)),
        }))
    }
}

/// The first piece is read before this returns, so an early failure gets an error and not a broken answer.
pub async fn body<S: Source>(
    memory: &Memory,
    window: Window,
    length: Option<u64>,
    mut source: S,
    mut state: Reserved<S::State>,
) -> Result<Body> {
    let first = window.piece(window.room().await, &mut source, &mut state).await?.unwrap_or_default();
    if length == Some(first.len() as u64) {
        return Ok(first.into());
    }
    let parked = Parked::new(memory);
    parked.put(state);
    let rest = stream::try_unfold((window, source, parked), |(window, mut source, parked)| async move {
        let room = window.room().await;
        let mut state = match parked.take() {
            Some(state) => state,
            None => source.reopen().await?,
        };
        let piece = window.piece(room, &mut source, &mut state).await?;
        parked.put(state);
        Result::Ok(piece.map(|piece| (piece, (window, source, parked))))
    });
    Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
}
