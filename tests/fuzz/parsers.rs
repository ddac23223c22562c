//! The first byte picks a parser, and the rest is its input. No input may panic.
//!
//! `cargo fuzz run --fuzz-dir .ci/fuzz -s none parsers -- -max_total_time=300`

#![no_main]

mod properties;

use std::{io::Cursor, sync::LazyLock};

use batchvault::{
    blobs::Staging,
    intake::Received,
    media,
    memory::{self, Memory},
    model::{Charset, limits},
    packs::Spool,
};
use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::runtime::Runtime;

static SCRATCH: LazyLock<(Runtime, Spool, Memory, TempDir)> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    let spool = Spool::open(folder.path(), || 0).unwrap();
    (Runtime::new().unwrap(), spool, Memory::new(memory::DEFAULT_BYTES), folder)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else { return };
    let (runtime, spool, memory, _) = &*SCRATCH;
    let staging = Staging::new(spool, memory, limits::DEFAULT_UPLOAD_BYTES, None);
    let chunks: Vec<_> =
        bytes.chunks(1 + usize::from(*choice)).map(|chunk| Ok(bytes::Bytes::copy_from_slice(chunk))).collect();
    let body = stream::iter(chunks).boxed();
    match choice % 4 {
        0 => properties::text(bytes),
        1 => drop(runtime.block_on(Received::multipart(
            staging,
            "multipart/form-data; boundary=B",
            Charset::UTF_8,
            body,
        ))),
        2 => drop(runtime.block_on(Received::archive(staging, "", Charset::UTF_8, body))),
        _ => {
            let content_type = media::content_type(&bytes[..bytes.len().min(media::SNIFF_BYTES)]);
            media::probe(content_type, Cursor::new(bytes));
            if content_type == "image/tiff" {
                media::Job::Thumbnail { content_type: content_type.into(), side: 16, page: 1 }.run(bytes.into());
            }
        }
    }
});
