//! What one multi-get and one pack save, on each back end.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use batchvault::index::{Durability, EmbeddedIndex, Index, Op, PostgresIndex};

use super::put_each;
use crate::{
    client::{Batch, noise},
    load::{in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, Server, Services},
};

pub fn multi_get() {
    let services = Services::start();
    let folder = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let embedded = runtime.block_on(EmbeddedIndex::open(folder.path())).unwrap();
    let postgres = runtime.block_on(PostgresIndex::open(services.get("BATCHVAULT_TEST_POSTGRES"), 1)).unwrap();
    let keys: Vec<Vec<u8>> = (0..10_000)
        .map(|page| format!("claims\0b01234567\x01CL-2026-0042\0\0\0\0\0\0\0\0\x01page-{page:05}.jpg\0").into())
        .collect();
    for (name, index, target) in
        [("embedded", &embedded as &dyn Index, Target::None), ("PostgreSQL", &postgres, Target::AtLeast(10.0))]
    {
        let rows = keys.iter().map(|key| Op::Put(key.clone(), noise(100).into()));
        runtime.block_on(index.write(rows.collect(), Durability::Synced)).unwrap();
        let get_in_calls_of = |size: usize| {
            let get = async {
                for keys in keys.chunks(size) {
                    assert!(index.multi_get(keys.into()).await.unwrap().iter().all(Option::is_some));
                }
            };
            once(|| runtime.block_on(get))
        };
        let [together, each] = in_turns([&|| get_in_calls_of(10_000), &|| get_in_calls_of(1)])
            .map(|measured| figure(measured.per_second * 1e4, "rows/s"));
        ratio(&format!("10,000 rows by one multi-get, {name}"), &together, ("a lookup per file", &each), target);
    }
}

/// Passes connections on, and counts the requests on them by their signatures.
fn counting_proxy(upstream: String) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let requests = Arc::new(AtomicUsize::new(0));
    let address = listener.local_addr().unwrap().to_string();
    let counter = requests.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&upstream).unwrap();
            let counter = counter.clone();
            let mut answers = server.try_clone().unwrap();
            let mut back = client.try_clone().unwrap();
            std::thread::spawn(move || io::copy(&mut answers, &mut back));
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(read @ 1..) = client.read(&mut buffer) {
                    counter.fetch_add(
                        memchr::memmem::find_iter(&buffer[..read], b"AWS4-HMAC-SHA256").count(),
                        Ordering::Relaxed,
                    );
                    server.write_all(&buffer[..read]).unwrap();
                }
            });
        }
    });
    (address, requests)
}

pub fn s3() {
    let services = Services::start();
    let minio = Server::minio();
    let batch = Batch::new(1000, 4000);
    let serve = |endpoint: &str| {
        services.batchvault_with([
            ("BATCHVAULT_SWEEP_SECONDS", "0"),
            ("BATCHVAULT_PACKS", "s3://bench/store"),
            ("AWS_ENDPOINT_URL", &format!("http://{endpoint}")),
        ])
    };
    let ((proxy, requests), archive) = (counting_proxy(minio.address.clone()), format!("{BATCHES}/a/archive"));
    let counted = serve(&proxy);
    let count = |work: &dyn Fn()| {
        requests.store(0, Ordering::Relaxed);
        work();
        figure(requests.load(Ordering::Relaxed) as f64, "requests")
    };
    alone(
        "S3 requests to upload 1,000 × 4 KB",
        &count(&|| counted.store(1, &batch.form(), |_| "a".into())),
        Target::AtMost(3.0),
    );
    alone("S3 requests to download it", &count(&|| _ = counted.connect().get(&archive)), Target::AtMost(3.0));
    let ours = serve(&minio.address);
    let sweep = |server: &Server| drop(server.connect().json("POST /v1/sweep", ""));
    ours.store(1, &batch.form(), |_| "purged".into());
    ours.connect().send(&format!("DELETE {BATCHES}/purged/files/page-00500.bin?purge=true"), "", &[]);
    alone("S3 requests to repack it after a purge", &count(&|| sweep(&counted)), Target::AtMost(5.0));
    put_each(&ours, &format!("{BATCHES}/grown/files"), "", &Batch::new(500, 4000));
    sweep(&ours);
    let grown = count(&|| _ = counted.connect().get(&format!("{BATCHES}/grown/archive")));
    alone("S3 requests to download a batch of 500 single uploads, once it is idle", &grown, Target::AtMost(5.0));
    let objects = put_each(&minio, "/bench/files", "", &batch);
    let [ours, theirs] = in_turns([&|| ours.wrk(std::slice::from_ref(&archive)), &|| minio.wrk(&objects)]);
    ratio(
        "Download it from PostgreSQL and S3",
        &ours.files(1000),
        ("that MinIO, file by file", &theirs.files(1)),
        Target::AtLeast(10.0),
    );
}
