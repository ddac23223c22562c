//! One batch that is restored into a store. The input is its parcel's length in two bytes, the parcel and its blobs.

#![no_main]

use std::{net::Ipv4Addr, sync::LazyLock};

use batchvault::{
    access::{AdminPolicy, Caller},
    backend::{Backend, Opened},
    model::{FORMAT_VERSION, RandomId, Request, Via},
    vault::Settings,
};
use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::runtime::Runtime;

static SCRATCH: LazyLock<(Runtime, Opened, Caller, TempDir)> = LazyLock::new(|| {
    let runtime = Runtime::new().unwrap();
    let folder = TempDir::new().unwrap();
    let index_connections = 1.try_into().unwrap();
    let backend = Backend { data_dir: folder.path().into(), index: None, index_connections, packs: None };
    let store = runtime.block_on(backend.open(Settings::default())).unwrap();
    runtime.block_on(store.vault.as_owner().tokens().set_admin("admin", AdminPolicy::Replace)).unwrap();
    let request = Request { id: "fuzz".into(), address: Ipv4Addr::LOCALHOST.into(), via: Via::Token, link: None };
    let admin = runtime.block_on(store.vault.credentials().by_bearer("admin", None, request)).unwrap();
    (runtime, store, admin, folder)
});

fn with_head(input: &[u8]) -> Option<Vec<u8>> {
    let (length, rest) = input.split_first_chunk()?;
    let parcel = rest.get(..u16::from_le_bytes(*length).into())?;
    let length = (parcel.len() as u64).to_le_bytes();
    Some([&b"BVRESTOR"[..], &FORMAT_VERSION.to_le_bytes(), &length, blake3::hash(parcel).as_bytes(), rest].concat())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(body) = with_head(input) else { return };
    let (runtime, store, admin, _) = &*SCRATCH;
    let restorer = store.vault.as_restorer(admin, &"claims".parse().unwrap()).unwrap();
    let batch = RandomId::generate().to_string().parse().unwrap();
    drop(runtime.block_on(restorer.restore(batch, stream::iter([Ok(body.into())]).boxed())));
});
