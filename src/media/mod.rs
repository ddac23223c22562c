//! What a file is, judged by its content alone, and what it looks like.
//!
//! The server itself reads only headers. Whatever decodes runs in a [child process](Decoders).

pub mod bind;
mod child;
mod colour;
mod decode;
mod jpeg;
mod picture;
mod probe;
mod programs;
mod sniff;
mod tiff;

use serde::{Deserialize, Serialize};

pub use self::{
    child::{Decoders, Job, serve_jobs},
    decode::{MAX_DECODED_BYTES, MAX_FILE_BYTES, is_built_in},
    probe::{Probe, probe},
    programs::{Programs, has_program_for},
    sniff::{SNIFF_BYTES, content_type, is_detected, is_safe_inline},
};

pub const PDF: &str = "application/pdf";

/// Why a file has no thumbnail.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unviewable {
    pub cause: String,
    /// It is only of a kind that we do not read, so another program may. One that is damaged is not passed on, since
    /// a lenient program would show half of it.
    pub is_foreign: bool,
}

pub type Viewed<T> = Result<T, Unviewable>;

impl Unviewable {
    pub fn because(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_foreign: false }
    }

    fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::because(format!("it is damaged: {}", cause.to_string().trim()))
    }

    pub fn foreign(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_foreign: true }
    }
}

impl<E: std::error::Error> From<E> for Unviewable {
    fn from(error: E) -> Self {
        Self::because(format!("it cannot be decoded: {}", error.to_string().trim()))
    }
}
