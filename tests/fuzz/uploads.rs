//! Forms and archives. The first byte says which it is, and in what chunks the rest arrives.

#![no_main]

use std::sync::LazyLock;

use batchvault::{
    blobs::Staging,
    intake::Received,
    memory::{self, Memory},
    model::Charset,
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
    let staging = Staging::new(spool, memory, 16 << 20, None);
    let chunks: Vec<_> = bytes.chunks(1 + usize::from(*choice)).map(|chunk| Ok(chunk.to_vec().into())).collect();
    let body = stream::iter(chunks).boxed();
    let form = "multipart/form-data; boundary=B";
    let archive = if choice % 4 == 1 { "application/zip" } else { "" };
    match choice % 2 {
        0 => drop(runtime.block_on(Received::multipart(staging, form, Charset::UTF_8, body))),
        _ => drop(runtime.block_on(Received::archive(staging, archive, Charset::UTF_8, body))),
    }
});
