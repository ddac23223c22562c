//! The type and the facts of a picture or a video, which the server itself reads.

#![no_main]

use batchvault::media;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let content_type = media::content_type(&bytes[..bytes.len().min(media::SNIFF_BYTES)]);
    media::probe(content_type, std::io::Cursor::new(bytes));
});
