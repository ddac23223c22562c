//! A response laid out before any blob is read: literal bytes, and blobs between them.

use std::ops::Range;

use bytes::Bytes;

use crate::model::{Blob, Location};

/// Literal parts stay below twice this. They are then always sent as copies, and a slow client keeps no layout alive.
const LITERAL_BYTES: usize = 16 << 10;

pub struct Content {
    pub(super) literal: Bytes,
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    /// Its place in the whole.
    pub range: Range<u64>,
    pub source: Source,
}

pub(super) enum Source {
    /// From this offset of the literal bytes.
    Literal(usize),
    Blob(Blob, Location),
}

impl Content {
    /// One file. An empty one has no location.
    pub fn of(blob: Blob, location: Option<Location>) -> Self {
        let mut builder = ContentBuilder::default();
        builder.blob(blob, location);
        builder.finish()
    }

    pub fn size(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.range.end)
    }

    /// Returns the memory that it takes.
    pub fn footprint(&self) -> u64 {
        (self.literal.len() + size_of_val(self.parts.as_slice())) as u64
    }
}

#[derive(Default)]
pub struct ContentBuilder {
    literal: Vec<u8>,
    parts: Vec<Part>,
}

impl ContentBuilder {
    pub fn size(&self) -> u64 {
        self.parts.last().map_or(0, |part| part.range.end)
    }

    pub fn literal(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(LITERAL_BYTES) {
            let size = piece.len() as u64;
            match self.parts.last_mut() {
                Some(Part { range, source: Source::Literal(_) }) if range.end - range.start < LITERAL_BYTES as u64 => {
                    range.end += size;
                }
                _ => self.push(size, Source::Literal(self.literal.len())),
            }
            self.literal.extend_from_slice(piece);
        }
    }

    pub fn blob(&mut self, blob: Blob, location: Option<Location>) {
        if let Some(location) = location {
            self.push(blob.size, Source::Blob(blob, location));
        }
    }

    pub fn finish(mut self) -> Content {
        self.parts.shrink_to_fit();
        Content { literal: self.literal.into_boxed_slice().into(), parts: self.parts }
    }

    fn push(&mut self, size: u64, source: Source) {
        if size > 0 {
            self.parts.push(Part { range: self.size()..self.size() + size, source });
        }
    }
}
