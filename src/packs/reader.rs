//! Streams a range of a [`Content`]. Neighbouring blobs share one read, and every byte is checked before it is
//! handed on.

use std::{ops::Range, sync::Arc};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use tokio::sync::OnceCell;

use super::{
    Content, Error, Packs, ReadShape, Result,
    content::Source,
    format::{CHUNK_BYTES, TABLE_ENTRY_BYTES, mask},
};
use crate::model::{Blob, Location};

/// Smaller pieces are copied together, since the socket takes only so many in one call.
const JOIN_BELOW_BYTES: u64 = 32 << 10;
const CONCURRENT_READS: usize = 8;

/// About one span of the output.
enum Step {
    /// Whole parts.
    Parts(Range<usize>),
    /// Whole chunks of one large blob, by their offsets in it.
    Chunks(Arc<LargeBlob>, Range<u64>),
}

struct LargeBlob {
    blob: Blob,
    location: Location,
    /// Where it starts in the output.
    position: u64,
    /// The entries of its table that the wanted range needs, and their bytes once read.
    entries: Range<u64>,
    table: OnceCell<Bytes>,
}

impl Packs {
    pub fn read(&self, content: Arc<Content>, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        self.read_in(self.storage.read_shape(), content, range)
    }

    pub fn read_in(
        &self,
        shape: ReadShape,
        content: Arc<Content>,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes>> {
        let packs = self.clone();
        let spans = stream::iter(plan(content.clone(), range.clone(), shape)).map(move |step| {
            let packs = packs.clone();
            let content = content.clone();
            let range = range.clone();
            async move {
                let (start, pieces) = match step {
                    Step::Parts(parts) => {
                        (content.parts[parts.start].range.start, packs.read_parts(shape, &content, parts).await?)
                    }
                    Step::Chunks(large, chunks) => {
                        (large.position + chunks.start, vec![packs.read_chunks(&large, chunks).await?])
                    }
                };
                Result::Ok(stream::iter(trim(pieces, start, range).map(Ok)))
            }
        });
        spans.buffered(shape.spans_ahead).try_flatten().boxed()
    }

    pub fn read_blob(&self, blob: Blob, location: Option<Location>) -> BoxStream<'static, Result<Bytes>> {
        self.read(Arc::new(Content::of(blob, location)), 0..blob.size)
    }

    async fn read_parts(&self, shape: ReadShape, content: &Content, parts: Range<usize>) -> Result<Vec<Bytes>> {
        let parts = &content.parts[parts];
        let blobs = parts.iter().filter_map(|part| match &part.source {
            Source::Blob(blob, location) => Some((*location, blob.size)),
            Source::Literal(_) => None,
        });
        let spans = merge(blobs.collect(), shape);
        let reads = stream::iter(spans.clone()).map(|(location, size)| self.read_at(location, 0..size));
        let buffers: Vec<Bytes> = reads.buffered(CONCURRENT_READS).try_collect().await?;

        let sizes = parts.iter().map(|part| part.range.end - part.range.start);
        let mut joined = BytesMut::with_capacity(sizes.filter(|size| *size < JOIN_BELOW_BYTES).sum::<u64>() as usize);
        let mut pieces = Vec::new();
        for part in parts {
            let size = (part.range.end - part.range.start) as usize;
            let (buffer, start) = match &part.source {
                Source::Literal(start) => (&content.literal, *start),
                Source::Blob(blob, location) => {
                    let span = spans.partition_point(|(start, _)| start <= location) - 1;
                    let start = (location.offset - spans[span].0.offset) as usize;
                    if crc32fast::hash(&buffers[span][start..start + size]) != blob.crc32 {
                        return Err(mismatch(*location));
                    }
                    (&buffers[span], start)
                }
            };
            if size < JOIN_BELOW_BYTES as usize {
                joined.extend_from_slice(&buffer[start..start + size]);
            } else {
                pieces.extend([joined.split().freeze(), buffer.slice(start..start + size)]);
            }
        }
        pieces.push(joined.freeze());
        Ok(pieces)
    }

    async fn read_chunks(&self, large: &LargeBlob, range: Range<u64>) -> Result<Bytes> {
        let LargeBlob { blob, location, entries, .. } = large;
        let table_range = blob.size + entries.start * TABLE_ENTRY_BYTES..blob.size + entries.end * TABLE_ENTRY_BYTES;
        let table = large.table.get_or_try_init(|| self.read_at(*location, table_range));
        let (table, bytes) = tokio::try_join!(table, self.read_at(*location, range.clone()))?;
        let crc_after =
            |chunk: u64| mask(blob, (&table[((chunk - entries.start) * TABLE_ENTRY_BYTES) as usize..]).get_u32_le());
        for (piece, chunk) in bytes.chunks(CHUNK_BYTES as usize).zip(range.start / CHUNK_BYTES..) {
            let mut crc32 = crc32fast::Hasher::new_with_initial(chunk.checked_sub(1).map_or(0, crc_after));
            crc32.update(piece);
            if crc32.finalize() != crc_after(chunk) {
                return Err(mismatch(*location));
            }
        }
        Ok(bytes)
    }

    async fn read_at(&self, location: Location, range: Range<u64>) -> Result<Bytes> {
        let range = location.offset + range.start..location.offset + range.end;
        self.storage.read(&Self::path(location.pack), range).await.map_err(|error| match error {
            Error::Unreadable(cause) => Error::Damaged { location, cause: format!("is lost: {cause}") },
            other => other,
        })
    }
}

fn mismatch(location: Location) -> Error {
    Error::Damaged { location, cause: "does not match its checksum".into() }
}

/// Covers the range with whole parts and whole chunks, since only those can be checked.
fn plan(content: Arc<Content>, wanted: Range<u64>, shape: ReadShape) -> impl Iterator<Item = Step> + Send {
    let mut next = content.parts.partition_point(|part| part.range.end <= wanted.start);
    let mut unfinished: Option<(Arc<LargeBlob>, Range<u64>)> = None;
    std::iter::from_fn(move || {
        let first = next;
        let mut bytes = 0;
        while unfinished.is_none()
            && let Some(part) = content.parts.get(next).filter(|part| part.range.start < wanted.end)
        {
            let size = part.range.end - part.range.start;
            if next > first && bytes + size > shape.span_bytes {
                break;
            }
            let inside = wanted.start.saturating_sub(part.range.start)..size.min(wanted.end - part.range.start);
            if let Source::Blob(blob, location) = part.source
                && (size > shape.span_bytes || size > CHUNK_BYTES && inside != (0..size))
            {
                if next > first {
                    break;
                }
                let chunks = inside.start / CHUNK_BYTES..inside.end.div_ceil(CHUNK_BYTES);
                let position = part.range.start;
                let entries = chunks.start.saturating_sub(1)..chunks.end;
                let large = LargeBlob { blob, location, position, entries, table: OnceCell::new() };
                unfinished = Some((Arc::new(large), chunks.start * CHUNK_BYTES..size.min(chunks.end * CHUNK_BYTES)));
            }
            next += 1;
            bytes += size;
        }
        let Some((large, rest)) = unfinished.take() else { return (next > first).then_some(Step::Parts(first..next)) };
        let end = rest.end.min(rest.start + shape.span_bytes);
        unfinished = (end < rest.end).then(|| (large.clone(), end..rest.end));
        Some(Step::Chunks(large, rest.start..end))
    })
}

/// Joins blobs that lie close together into spans, in order. The gaps add up to one more span at most.
fn merge(mut blobs: Vec<(Location, u64)>, shape: ReadShape) -> Vec<(Location, u64)> {
    blobs.sort_unstable();
    let mut spans = Vec::<(Location, u64)>::new();
    let mut spare_bytes = shape.span_bytes;
    for (location, size) in blobs {
        if let Some((start, length)) = spans.last_mut().filter(|(start, _)| start.pack == location.pack)
            && let gap = location.offset.saturating_sub(start.offset + *length)
            && gap <= shape.gap_bytes.min(spare_bytes)
        {
            *length = (location.offset + size - start.offset).max(*length);
            spare_bytes -= gap;
        } else {
            spans.push((location, size));
        }
    }
    spans
}

/// The wanted bytes of pieces that start at `position`.
fn trim(pieces: Vec<Bytes>, mut position: u64, wanted: Range<u64>) -> impl Iterator<Item = Bytes> {
    pieces.into_iter().filter_map(move |mut piece| {
        let start = position;
        let length = piece.len() as u64;
        position += length;
        piece.truncate(wanted.end.saturating_sub(start).min(length) as usize);
        piece.advance(wanted.start.saturating_sub(start).min(piece.len() as u64) as usize);
        (!piece.is_empty()).then_some(piece)
    })
}
