//! A million files beside 100,000, in batches of 10.

use std::{
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use serde::Deserialize;

use crate::{
    client::{Batch, Connection, FORM},
    load::{Measured, in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, BINARY, Server, output},
};

const SMALLER: &str = "at 100,000 files";

fn download(connection: &mut Connection, batches: usize) -> u64 {
    connection.get(&format!("{BATCHES}/CL-{:06}/archive", fastrand::usize(..batches)))
}

pub fn a_million_files() {
    let form = Batch::new(10, 1000).form();
    let [mut large, small] = [100_000, 10_000].map(|count| {
        let server = Server::batchvault();
        server.store(count, &form, |n| format!("CL-{n:06}?attribute=policy=P-{n}&attribute=amount={}", n % 1000));
        server
    });
    let both = |run: &dyn Fn(&Server, usize) -> Measured| in_turns([&|| run(&large, 100_000), &|| run(&small, 10_000)]);
    let lookups = [
        ("A batch by id", (|n| format!("/CL-{n:06}")) as fn(usize) -> String),
        ("A batch by attribute", |n| format!("?where=policy=P-{n}")),
        ("The first page of a prefix", |n| format!("?prefix=CL-{:04}", n / 100)),
    ];
    for (work, path) in lookups {
        let look_up = |server: &Server, count| {
            server.load(1, |connection, _| connection.get(&format!("{BATCHES}{}", path(fastrand::usize(..count)))))
        };
        let [large, small] = both(&look_up).map(|measured| figure(1e3 / measured.per_second, "ms"));
        ratio(&format!("{work}, at 1 million files"), &large, (SMALLER, &small), Target::AtMost(1.5));
    }
    let [at_large, at_small] = both(&|server, count| server.load(16, |connection, _| download(connection, count)));
    ratio(
        "Download 10 × 1 KB at random, at 1 million files",
        &at_large.files(10),
        (SMALLER, &at_small.files(10)),
        Target::AtLeast(0.8),
    );
    snapshot(&large);
    let upload = |server: &Server, count| {
        let send = |connection: &mut Connection, _| {
            connection.send(
                &format!("POST {BATCHES}/CL-{:06}-{}", fastrand::usize(..count), fastrand::u32(..)),
                FORM,
                &[&form],
            )
        };
        server.load_while(4, |number| number < 500, send)
    };
    let [at_large, at_small] = both(&upload);
    ratio(
        "Upload 10 × 1 KB, at 1 million files",
        &at_large.files(10),
        (SMALLER, &at_small.files(10)),
        Target::AtLeast(0.8),
    );
    let peak = large.peak_mib();
    large.stop(rustix::process::Signal::KILL);
    std::fs::remove_dir_all(large.folder.path().join("data/index")).unwrap();
    let rebuild = once(|| large.start_again());
    alone(
        "Peak memory at 1 million files, in all of the above",
        &figure(peak.max(large.peak_mib()), "MiB"),
        Target::AtMost(512.0),
    );
    alone(
        "Rebuild of a lost index, at 1 million files",
        &figure(rebuild.per_second * 1e6, "files/s"),
        Target::AtLeast(50_000.0),
    );
}

fn snapshot(server: &Server) {
    let take = |name: &str| server.connect().json("POST /v1/snapshots", &format!(r#"{{"name": "{name}"}}"#));
    let is_taking = AtomicBool::new(true);
    let usual = in_turns([&|| server.load(4, |connection, _| download(connection, 100_000))])[0].clone();
    let (during, taken) = std::thread::scope(|scope| {
        let taking = scope.spawn(|| (take("bench"), is_taking.store(false, Ordering::Relaxed)).0);
        (
            server.load_while(4, |_| is_taking.load(Ordering::Relaxed), |connection, _| download(connection, 100_000)),
            taking.join().unwrap(),
        )
    });
    let [during, usual] = [during, usual].map(|measured| figure(measured.p99_millis, "ms"));
    ratio("Download p99 while a snapshot is taken", &during, ("usually", &usual), Target::AtMost(2.0));

    #[derive(Deserialize)]
    struct Page {
        items: Vec<serde::de::IgnoredAny>,
        next_cursor: Option<String>,
    }
    let paged = || {
        let mut connection = server.connect();
        let mut cursor = Some(String::new());
        let mut found = 0;
        while let Some(position) = cursor {
            let json = connection.bytes(
                &format!("GET /v1/collections/claims/files?where=amount%3E=990&limit=1000&cursor={position}"),
                "",
            );
            let page: Page = serde_json::from_slice(&json).unwrap();
            cursor = page.next_cursor;
            found += page.items.len();
        }
        assert_eq!(found, 10_000);
    };
    let scan = || {
        let lines =
            output(Command::new(BINARY).args(["scan", taken["location"].as_str().unwrap(), "--where", "amount>=990"]));
        assert_eq!(lines.lines().count(), 10_000);
    };
    let [scanned, paged] =
        in_turns([&|| once(scan), &|| once(paged)]).map(|measured| figure(measured.per_second * 1e6, "files/s"));
    ratio(
        "Find 1% of 1 million files in a snapshot",
        &scanned,
        ("paged through the API", &paged),
        Target::AtLeast(10.0),
    );
}
