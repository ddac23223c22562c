//! The formats that need nothing installed.

pub mod fax;
mod heic;
pub mod jpeg;
pub mod pdf;
pub mod raster;
pub mod tiff;

use super::{
    PDF, Unviewable, Viewed,
    picture::{Picture, Size},
};

/// The most memory that a decoded picture may take.
pub const MAX_DECODED_BYTES: u64 = 256 << 20;
pub const MAX_FILE_BYTES: u64 = 128 << 20;
/// A resizer's tables grow with the length of a row, however few rows there are.
const MAX_SIDE: u32 = 1_000_000;

pub fn is_built_in(content_type: &str) -> bool {
    let subtypes = ["jpeg", "png", "webp", "gif", "bmp", "tiff", "x-canon-cr2", "heif"];
    content_type == PDF || content_type.strip_prefix("image/").is_some_and(|subtype| subtypes.contains(&subtype))
}

/// Pages count from 1. A decoder may reduce the picture, but its longer side not below `side`.
pub fn picture(content_type: &str, bytes: Vec<u8>, page: u32, side: u32) -> Viewed<Picture> {
    match content_type {
        PDF => pdf::page(bytes, page, side),
        "image/jpeg" => jpeg::picture(&bytes, side),
        "image/tiff" | "image/x-canon-cr2" => tiff::picture(&bytes, page, side),
        "image/heif" => heic::picture(&bytes, side),
        _ => raster::picture(&bytes),
    }
}

fn check_size((width, height): Size, bytes_per_pixel: u64) -> Viewed<()> {
    let refuse = |limit| Err(Unviewable::because(format!("a picture of {width} x {height} pixels {limit}")));
    match (u64::from(width) * u64::from(height)).saturating_mul(bytes_per_pixel) {
        0 => refuse("is empty"),
        _ if width.max(height) > MAX_SIDE => refuse("has a side of more than a million"),
        1..=MAX_DECODED_BYTES => Ok(()),
        _ => refuse("cannot be decoded within 256 MiB"),
    }
}

fn no_page(page: u32) -> Unviewable {
    Unviewable::damaged(format!("page {page} cannot be found"))
}
