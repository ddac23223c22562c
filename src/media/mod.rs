//! What a file is, judged by its content alone, and what it looks like.

mod decode;
mod fax;
mod ffmpeg;
mod probe;
mod sniff;
mod thumbnail;
mod tiff;

pub use self::{
    ffmpeg::{demuxer, poster},
    probe::{has_media, probe},
    sniff::{SNIFF_BYTES, content_type, is_detected, is_safe_inline},
    thumbnail::{MAX_DECODED_BYTES, Unviewable, can_decode, thumbnail},
};
