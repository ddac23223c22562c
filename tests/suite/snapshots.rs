//! Taking snapshots, scanning them and restoring from them.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use batchvault::{backend::Backend, vault::Settings};

use crate::support::*;

pub fn take(api: &Api, name: &str) -> String {
    api.post("/v1/snapshots").json(json!({"name": name})).is(201).json()["location"].as_str().unwrap().into()
}

fn scan(arguments: &str) -> Value {
    let lines = cli(std::env::temp_dir(), &format!("scan {arguments}")).succeeds();
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

/// Has something of every kind of row.
pub fn stock(api: &Api) {
    api.put("").json(json!({"keep_versions": 9, "charset": "gbk"})).send().one_of([200, 201]);
    for n in 0..6 {
        let manifest = json!({"attributes": {"n": n, "city": if n < 2 { "Oslo" } else { "Rome" }}, "files": {"a.txt": {"attributes": {"n": 9}}}});
        api.post(&format!("batches/2026%2F{n}"))
            .files_with([("a.txt", n.to_string().into()), ("d/证.bin", noise(n, 100 * n))], manifest)
            .is(201);
    }
    api.store("2026%2F0", [("a.txt", b"newer".to_vec()), ("large", noise(0, 270_000))]);
    api.patch("batches/2026%2F1", json!({"rename": {"a.txt": "b.txt"}, "hold": true, "retain_until": "2099-01-01"}))
        .is(200);
    api.patch("batches/2026%2F2", json!({"expires_at": "2999-01-01", "remove": ["a.txt"]})).is(200);
    api.delete("batches/2026%2F3/files/a.txt?purge=true").is(200);
    api.delete("batches/2026%2F4").is(204);
    api.post("counters/views").json(json!({"add": {"n": -3}})).is(200);
    api.post("/v1/collections/loans/batches").header("idempotency-key", "k").files([("l", "loan")]).is(201);
}

/// Everything that the API says about such a store.
pub fn answers(api: &Api) -> Value {
    let mut answers = json!({"collections": api.all("/v1/collections?"), "counters": api.json("counters/views")});
    for list in ["batches?order=newest", "batches?where=city=Rome", "files?", "events?", "aggregate?group_by=type"] {
        answers[list] = api.all(list);
    }
    for batch in [0, 1, 2, 3, 5].map(|n| format!("batches/2026%2F{n}")) {
        answers[&batch] = api.all(&format!("{batch}/versions?"));
        for version in pluck(&answers[&batch], "version").as_array().unwrap() {
            let archive = format!("{batch}/archive?version={version}");
            answers[&archive] = json!(blake3::hash(&api.get(&archive).is(200).bytes).to_string());
        }
    }
    answers
}

pub fn restored(snapshot: &str, backend: fn(&Path) -> Backend) -> Server {
    Server::on(|folder| {
        let backend = backend(folder);
        cli_on(&backend, &format!("restore {snapshot}")).succeeds();
        backend
    })
}

#[test]
fn no_snapshot_has_a_later_commit_without_an_earlier_one() {
    let settings = Settings { grace: Duration::ZERO, ..Settings::default() };
    let server = Server::with(chosen, settings, Default::default());
    server.put("").json(json!({"trash_seconds": 0})).is(201);
    let is_taking = AtomicBool::new(true);
    let write = |round: u32| ["A", "B"].map(|batch| server.store(batch, [("f", round.to_string())]));
    write(0);
    server.put("").json(json!({"keep_versions": 1, "trash_seconds": 0})).is(200);
    let locations: Vec<String> = std::thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| is_taking.load(Ordering::Relaxed)).for_each(|round| drop(write(round))));
        scope.spawn(|| (0..).take_while(|_| is_taking.load(Ordering::Relaxed)).for_each(|_| drop(server.sweep())));
        let taken: Vec<Reply> =
            (0..8).map(|n| server.post("/v1/snapshots").json(json!({"name": format!("s{n}")})).send()).collect();
        is_taking.store(false, Ordering::Relaxed);
        taken.into_iter().map(|reply| reply.is(201).json()["location"].as_str().unwrap().into()).collect()
    });
    for location in locations {
        let out = temp_dir();
        scan(&format!("{location} --extract {}", out.path().display()));
        let [a, b] = ["A", "B"].map(|batch| {
            fs::read_to_string(out.path().join(format!("claims/{batch}/f"))).unwrap().parse::<u32>().unwrap()
        });
        assert!(a == b || a == b + 1, "{a} and {b}");
    }
}

#[test]
fn a_copied_snapshot_restores_to_the_same_answers_after_the_store_is_deleted() {
    let server = Server::on(embedded);
    let elsewhere = temp_dir();
    stock(&server);
    write_folder(&elsewhere, &read_folder(take(&server, "s")));
    let before = answers(&server);
    let store = server.vault().store();
    let copy = elsewhere.path().to_str().unwrap();
    drop(server);
    let mut server = restored(copy, chosen);
    assert_eq!(answers(&server), before);
    assert_ne!(server.vault().store(), store);
    assert_eq!(
        server.post("/v1/collections/loans/batches").files([("l", "next")]).is(201).json()["batch"],
        "0000000002"
    );
    server.delete("batches/2026%2F1").is(409);
    server.stop();
    assert!(cli_on(&server.backend, &format!("restore {copy}")).exits(1).1.contains("not empty"));
}

#[test]
#[ignore = "needs PostgreSQL and S3 from scripts/services"]
fn a_store_moves_to_postgresql_and_s3_and_back() {
    let first = Server::on(embedded);
    stock(&first);
    let second = restored(&take(&first, "out"), shared);
    let third = restored(&take(&second, "back"), embedded);
    assert!(answers(&second) == answers(&first) && answers(&third) == answers(&first));
}

#[test]
fn a_scan_finds_what_the_api_finds() {
    let server = Server::start();
    stock(&server);
    server.store("wide", &pages(0, 40_000, 1));
    let location = take(&server, "s");
    let sorted = |list: Value| {
        let strip = |mut item: Value| (item.as_object_mut().unwrap().remove("collection"), item.to_string()).1;
        itertools::sorted(list.as_array().unwrap().iter().cloned().map(strip)).collect::<Vec<_>>()
    };
    for filter in [
        "prefix=2026",
        "where=n>=2",
        "where=city=Oslo&columns=n",
        "type=text/&min_size=2",
        "name=p3999?.bin",
        "hold=true",
        "max_size=0&since=2020-01-01",
    ] {
        let flags =
            filter.split('&').map(|pair| format!("--{}", pair.replacen('_', "-", 1))).collect::<Vec<_>>().join(" ");
        let found = sorted(scan(&format!("{location} --collection claims {flags}")));
        assert!(!found.is_empty() && found == sorted(server.all(&format!("files?{filter}&limit=1000"))), "{filter}");
    }
    assert_eq!(sorted(scan(&format!("{location} --batches --collection claims"))), sorted(server.all("batches?")));
    assert_eq!(sorted(pluck(&scan(&format!("{location} --batches --from 2026/2 --to 2026/5")), "attributes")).len(), 2);
    let shards = [1, 2, 3].map(|shard| cli("/", &format!("scan {location} --shard {shard}/3")).succeeds());
    assert!(
        shards.iter().all(|shard| shard.lines().count() > 13_000)
            && shards.concat() == cli("/", &format!("scan {location}")).succeeds()
    );
}

#[test]
fn snapshots_are_chosen_listed_and_deleted_and_keep_no_token_or_erased_file() {
    let server = Server::on(embedded);
    stock(&server);
    server.grant("a-token-name", "*", &["read"]);
    server.store("erased", [("f", "ERASED BEFORE")]);
    server.delete("batches/erased?purge=true").is(204);
    let run = |arguments: &str| cli("/", &format!("snapshot {arguments}")).against(&server).succeeds();
    let whole = run("create whole");
    let loans = run("create loans --collections loans --bytes-per-second 1MB");
    assert_eq!(pluck(&scan(&loans), "collection"), json!(["loans"]));
    assert_eq!(paths_in(Path::new(loans.trim()).join("packs")).len(), 1);
    assert_eq!(pluck(&restored(&loans, embedded).all("/v1/collections?"), "collection"), json!(["loans"]));
    assert_eq!(occurrences(whole.trim(), b"ERASED BEFORE"), []);
    assert_eq!(pluck(&restored(&whole, embedded).all("/v1/tokens?"), "name"), json!(["admin"]));
    cli("/", "snapshot create whole").against(&server).exits(5);
    assert_eq!(pluck(&server.all("/v1/snapshots?limit=1"), "name"), json!(["loans", "whole"]));
    run("delete loans");
    assert_eq!(run("list").lines().count(), 1);
    cli("/", "snapshot delete loans").against(&server).exits(3);
}

#[test]
fn an_incomplete_or_damaged_snapshot_is_refused() {
    let server = Server::on(embedded);
    server.store("a", [("good", "good"), ("bad", "WILL BE DAMAGED")]);
    let location = take(&server, "s");
    let target = temp_dir();
    let restore = |into: &str, code| cli(&target, &format!("restore {location} --data-dir {into}")).exits(code);
    damage(Path::new(&location).join("packs"), b"WILL BE DAMAGED");
    assert!(restore("one", 7).0.contains("\"bad\""));
    assert_eq!(Process::serve(target.path().join("one"), "").get("batches/a/files/good").is(200).text(), "good");
    flip_byte(&Path::new(&location).join("rows.parquet"), 50);
    assert!(restore("two", 7).1.contains("rows.parquet"));
    fs::remove_file(Path::new(&location).join("snapshot.json")).unwrap();
    assert!(
        restore("three", 3).1.contains("incomplete")
            && cli("/", &format!("scan {location}")).exits(3).1.contains("incomplete")
    );
    assert_eq!(server.all("/v1/snapshots?"), json!([]));
    server.sweep();
    assert!(!Path::new(&location).exists());
}

#[test]
fn a_batch_whose_packs_wait_to_be_merged_restores_sound() {
    let server = Server::start();
    (0..6).for_each(|page| drop(server.store("a", [(page.to_string(), noise(page, 10))])));
    let restored = restored(&take(&server, "s"), chosen);
    restored.advance(HOUR);
    assert_eq!(restored.sweep()["merged_packs"], 6);
}
