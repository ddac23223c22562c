//! The first byte picks a parser, and the rest is its input. No input may panic. `scripts/fuzz` runs it.

#![no_main]

mod properties;

use std::{io::Cursor, net::Ipv4Addr, path::Path, sync::LazyLock};

use batchvault::{
    access::{AdminPolicy, Caller},
    backend::{Backend, Opened},
    cli::import::{self, Columns, Reading, Spelling},
    intake::{Body, Received},
    media::{self, Job},
    model::{Charset, CollectionName, FORMAT_VERSION, RandomId, Request, Via},
    vault::Settings,
};
use clap::Parser;
use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::runtime::Runtime;

struct Scratch {
    runtime: Runtime,
    store: Opened,
    admin: Caller,
    collection: CollectionName,
    folder: TempDir,
}

static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| {
    let runtime = Runtime::new().unwrap();
    let folder = TempDir::new().unwrap();
    let index_connections = 1.try_into().unwrap();
    let backend = Backend { data_dir: folder.path().into(), index: None, index_connections, packs: None };
    let store = runtime.block_on(backend.open(Settings::default())).unwrap();
    runtime.block_on(store.vault.as_owner().tokens().set_admin("admin", AdminPolicy::Replace)).unwrap();
    let request = Request { id: "fuzz".into(), address: Ipv4Addr::LOCALHOST.into(), via: Via::Token, link: None };
    let admin = runtime.block_on(store.vault.credentials().by_bearer("admin", None, request)).unwrap();
    Scratch { runtime, store, admin, collection: "claims".parse().unwrap(), folder }
});

#[derive(Parser)]
struct ImportFlags {
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    spelling: Spelling,
}

static IMPORT_FLAGS: LazyLock<[ImportFlags; 2]> = LazyLock::new(|| {
    ["", "--decimal-comma --date-order dmy --tz Europe/Berlin --created-column created"].map(|more| {
        ImportFlags::parse_from(format!("import --batch-column batch --file-column file {more}").split_whitespace())
    })
});

fn in_chunks(bytes: &[u8], chunk_bytes: usize) -> Body {
    let chunks: Vec<_> = bytes.chunks(chunk_bytes).map(|chunk| Ok(chunk.to_vec().into())).collect();
    stream::iter(chunks).boxed()
}

/// Of the decoders, only those of TIFF and the binding of PDFs are ours.
fn picture_or_video(bytes: &[u8]) {
    let content_type = media::content_type(&bytes[..bytes.len().min(media::SNIFF_BYTES)]);
    media::probe(content_type, Cursor::new(bytes));
    if content_type == "image/tiff" {
        Job::Thumbnail { content_type: content_type.into(), side: 16, page: 1 }.run(bytes.into());
        Job::Bind { content_type: content_type.into(), name: "f".into(), first_id: 10 }.run(bytes.into());
    }
}

fn index_of_an_import(path: &Path, bytes: &[u8]) {
    std::fs::write(path, bytes).unwrap();
    for ImportFlags { columns, spelling } in &*IMPORT_FLAGS {
        let mut reading = Reading::new(columns.clone(), spelling.clone(), Default::default(), Vec::new());
        if import::read_table(path, Charset::UTF_8, None, &mut reading).is_ok() {
            reading.weigh_hints();
        }
    }
}

/// The input is a parcel's length in two bytes, the parcel and its blobs. This gives them the head that they need.
fn with_restore_head(bytes: &[u8]) -> Option<Vec<u8>> {
    let (length, rest) = bytes.split_first_chunk()?;
    let parcel = rest.get(..u16::from_le_bytes(*length).into())?;
    let length = (parcel.len() as u64).to_le_bytes();
    Some([&b"BVRESTOR"[..], &FORMAT_VERSION.to_le_bytes(), &length, blake3::hash(parcel).as_bytes(), rest].concat())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, bytes)) = input.split_first() else { return };
    let Scratch { runtime, store: Opened { vault, .. }, admin, collection, folder } = &*SCRATCH;
    let staging = || vault.as_appender(admin, collection).unwrap().staging(None);
    let body = |bytes: &[u8]| in_chunks(bytes, 1 + usize::from(*choice));
    let form = "multipart/form-data; boundary=B";
    match choice % 6 {
        0 => properties::text(bytes),
        1 => drop(runtime.block_on(Received::multipart(staging(), form, Charset::UTF_8, body(bytes)))),
        2 => drop(runtime.block_on(Received::archive(staging(), "", Charset::UTF_8, body(bytes)))),
        3 => picture_or_video(bytes),
        4 => index_of_an_import(&folder.path().join("index.csv"), bytes),
        _ => {
            let Some(whole) = with_restore_head(bytes) else { return };
            let batch = RandomId::generate().to_string().parse().unwrap();
            drop(runtime.block_on(vault.as_restorer(admin, collection).unwrap().restore(batch, body(&whole))));
        }
    }
});
