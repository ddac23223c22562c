//! What a file is, judged by its content alone.

mod sniff;

pub use sniff::{SNIFF_BYTES, content_type, is_safe_inline};
