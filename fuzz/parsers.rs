//! The first byte picks a parser, and the rest is its input. No input may panic.
//!
//! `cargo fuzz run -s none parsers -- -max_total_time=300`

#![no_main]

mod properties;

use std::{io::Cursor, sync::LazyLock};

use batchvault::{
    backend::{Backend, Opened},
    intake::Received,
    media,
    model::Charset,
};
use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::runtime::Runtime;

static STORE: LazyLock<(Runtime, Opened, TempDir)> = LazyLock::new(|| {
    let (runtime, folder) = (Runtime::new().unwrap(), TempDir::new().unwrap());
    let backend =
        Backend { data_dir: folder.path().into(), index: None, index_connections: 1.try_into().unwrap(), packs: None };
    let store = runtime.block_on(backend.open(Default::default())).unwrap();
    (runtime, store, folder)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else { return };
    let (runtime, Opened { vault, .. }, _) = &*STORE;
    let chunks: Vec<_> =
        bytes.chunks(1 + usize::from(*choice)).map(|chunk| Ok(bytes::Bytes::copy_from_slice(chunk))).collect();
    let body = stream::iter(chunks).boxed();
    match choice % 4 {
        0 => properties::text(bytes),
        1 => {
            drop(runtime.block_on(Received::multipart(vault, "multipart/form-data; boundary=B", Charset::UTF_8, body)))
        }
        2 => drop(runtime.block_on(Received::archive(vault, Charset::UTF_8, body))),
        _ => {
            let content_type = media::content_type(&bytes[..bytes.len().min(media::SNIFF_BYTES)]);
            media::probe(content_type, Cursor::new(bytes));
            if content_type == "image/tiff" {
                drop(media::thumbnail(content_type, bytes.into(), 16, 1));
            }
        }
    }
});
