//! AVI, which dashcams and older cameras write.

use std::io::{Read, Seek};

use super::{headers::Headers, in_shape, millis, time};
use crate::model::Media;

const HEADER_BYTES: u64 = 256 << 10;

fn field(chunk: &[u8], start: usize) -> Option<u32> {
    chunk.get(start..)?.first_chunk().copied().map(u32::from_le_bytes)
}

/// Yields each chunk's kind and content. Those of a list come in its place.
fn chunks(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> + Clone {
    std::iter::from_fn(move || {
        while rest.starts_with(b"RIFF") || rest.starts_with(b"LIST") && rest.get(8..12)? != b"movi" {
            rest = rest.get(12..)?;
        }
        let length = field(rest, 4)? as usize;
        let chunk = (&rest[..4], rest.get(8..8 + length)?);
        rest = rest.get(8 + length.next_multiple_of(2)..).unwrap_or_default();
        Some(chunk)
    })
}

pub fn media(file: &mut Headers<impl Read + Seek>) -> Option<Media> {
    let start = file.start_of(&(0..u64::MAX), HEADER_BYTES)?;
    let from_video = chunks(&start).skip_while(|(kind, content)| *kind != b"strh" || !content.starts_with(b"vids"));
    let find = |wanted: &[u8]| from_video.clone().find(|(kind, _)| *kind == wanted).map(|(_, content)| content);
    let stream = find(b"strh")?;
    let format = find(b"strf")?;
    let shape = find(b"vprp")
        .and_then(|video| field(video, 20))
        .map(|shape| (u64::from(shape >> 16), u64::from(shape & 0xffff)));
    // Past a gigabyte, the stream's header may count only the first part.
    let frames = field(stream, 32)?.max(find(b"dmlh").and_then(|extension| field(extension, 0)).unwrap_or(0));
    Some(Media {
        dimensions: in_shape((field(format, 4)?, field(format, 8)?.cast_signed().unsigned_abs()), shape),
        pages: None,
        captured_at: find(b"IDIT").and_then(|text| time::of_text(str::from_utf8(text).ok()?)),
        duration_millis: millis(u64::from(frames) * u64::from(field(stream, 20)?), field(stream, 24)?.into()),
    })
}
