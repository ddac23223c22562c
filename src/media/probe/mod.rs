//! Size, pages, capture time and duration, from a file's headers. Nothing is decoded.

mod avi;
mod boxes;
mod headers;
mod matroska;
mod mp4;
mod mpeg;
mod picture;
mod time;

use std::{
    io::{Read, Seek},
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use self::headers::Headers;
pub use self::picture::{named_heif_colours, plain_heif_turn};
use super::{MAX_FILE_BYTES, PDF, decode, is_safe_inline};
use crate::model::Media;

/// Where a type's facts are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    Nowhere,
    InServer,
    /// Its parser unpacks data or trusts counts, and so could take the process down.
    InChild,
}

impl Probe {
    pub fn of(content_type: &str) -> Self {
        match content_type {
            PDF | "video/mp2t" | "video/mpeg" => Self::InChild,
            _ if is_safe_inline(content_type) => Self::InServer,
            _ => Self::Nowhere,
        }
    }
}

/// `None` where the file says nothing that can be read.
pub fn probe(content_type: &str, file: impl Read + Seek) -> Option<Media> {
    let file = &mut Headers::new(file);
    unless_empty(|| match content_type {
        "video/x-msvideo" => avi::media(file),
        "video/webm" | "video/x-matroska" => matroska::media(file),
        _ if content_type.starts_with("image/") => picture::media(content_type, file),
        _ => mp4::media(file),
    })
}

/// Returns the parts of a file that [`probe_in_child`] takes.
pub fn needed_parts(content_type: &str, size: u64) -> [Range<u64>; 2] {
    match content_type {
        PDF => [0..if size <= MAX_FILE_BYTES { size } else { 0 }, 0..0],
        _ => [0..size.min(mpeg::END_BYTES), size.saturating_sub(mpeg::END_BYTES)..size],
    }
}

pub fn probe_in_child(content_type: &str, [start, end]: [&[u8]; 2]) -> Option<Media> {
    unless_empty(|| match content_type {
        PDF => {
            let pages = decode::pdf::open(start.into()).ok()?.pages().len();
            Some(Media { pages: pages.try_into().ok().filter(|pages| *pages > 0), ..Media::default() })
        }
        _ => mpeg::media(start, end),
    })
}

/// An upload never fails because a picture cannot be read, even if a parser panics on it.
fn unless_empty(read: impl FnOnce() -> Option<Media>) -> Option<Media> {
    catch_unwind(AssertUnwindSafe(read)).ok().flatten().filter(|media| *media != Media::default())
}

/// Returns the size of a frame as it is shown in this shape, given as a width and a height.
fn in_shape((width, height): (u32, u32), shape: Option<(u64, u64)>) -> Option<(u32, u32)> {
    let shown = shape.map(|(across, down)| f64::from(height) * across as f64 / down as f64);
    let width = shown.filter(|shown| (1.0..1e6).contains(shown)).map_or(width, |shown| shown.round() as u32);
    (width > 0 && height > 0).then_some((width, height))
}

fn millis(ticks: u64, ticks_a_second: u64) -> Option<u64> {
    (u128::from(ticks) * 1000).checked_div(ticks_a_second.into())?.try_into().ok().filter(|millis| *millis > 0)
}
