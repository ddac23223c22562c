//! A request's work grows with what it touches, and the quota counts all that a batch stores.

use crate::support::*;

/// How much there is of the thing that must not matter.
const MANY: usize = 300;
const FEW_ROWS: usize = MANY / 3;

fn large_attributes(seed: usize) -> Value {
    json!({"attributes": {"notes": data_encoding::HEXLOWER.encode(&noise(seed, 30_000))}})
}

#[track_caller]
fn assert_scans_little<T>(server: &Server, request: impl FnOnce() -> T) {
    let cost = server.probe.cost_of(request);
    assert!(cost.scanned_rows < FEW_ROWS, "{cost:?}");
}

#[test]
fn versions_and_purges_that_leave_the_attributes_alone_do_not_write_them_again() {
    let server = Server::start();
    server.post("batches/a").files_with([("first", "first")], large_attributes(0)).is(201);
    let versions = server.probe.cost_of(|| (0..200).for_each(|n| drop(server.store("a", [(n.to_string(), "x")]))));
    let purge = server.probe.cost_of(|| server.purge("a", "first"));
    assert!(versions.written_bytes < 200 * 5000 && purge.written_bytes < 200 * 1000, "{versions:?} {purge:?}");
    for version in [1, 100, 202] {
        let batch = server.json(&format!("batches/a?version={version}"));
        assert!(batch["attributes"] == large_attributes(0)["attributes"]);
    }
}

/// However full the collection is, its owner can still protect it and make room.
#[track_caller]
fn assert_holds_removals_and_deletes_work(server: &Server) {
    server.patch("batches/a", json!({"hold": true})).is(200);
    server.patch("batches/a", json!({"hold": false})).is(200);
    server.patch("batches/a", json!({"remove": ["f"]})).is(200);
    server.delete("batches/a/files/g").is(200);
    server.purge("a", "h");
    server.assert_sound();
    server.delete("batches/a").is(204);
    assert_eq!(server.stored_bytes(), 0);
}

fn under_a_quota(quota_bytes: u64) -> Server {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": quota_bytes})).is(201);
    server.post("batches/a?attribute=k=v").files([("f", "f"), ("g", "g"), ("h", "h")]).is(201);
    assert_eq!(server.stored_bytes(), 3, "a small batch counts only its files' bytes");
    server
}

#[test]
fn attributes_count_against_the_quota() {
    let server = under_a_quota(500_000);
    let change = |n| server.patch("batches/a", large_attributes(n)).send().one_of([200, 507]).status;
    let accepted = (0..20).position(|n| change(n) == 507).expect("the quota is reached");
    assert!((4..=8).contains(&accepted), "{accepted} changes of 60 KB fitted in 500 KB");
    assert!((accepted as u64 * 60_000 - 4096..=500_000).contains(&server.stored_bytes()));
    assert_holds_removals_and_deletes_work(&server);
}

#[test]
fn versions_of_empty_files_count_against_the_quota() {
    let server = under_a_quota(4000);
    let add = |n| server.post("batches/a").files([(format!("empty-{n}"), "")]).send().one_of([201, 507]).status;
    (0..500).find(|n| add(*n) == 507).expect("the quota is reached");
    assert!(server.stored_bytes() <= 4000);
    assert_holds_removals_and_deletes_work(&server);
}

#[test]
fn pruned_attributes_leave_the_quota() {
    let server = under_a_quota(500_000);
    server.patch("", json!({"keep_versions": 1})).is(200);
    for n in 0..20 {
        server.advance(DAY);
        server.post("batches/a").files_with([("f", n.to_string())], large_attributes(n)).is(201);
        server.background_sweep();
        assert!((50_000..130_000).contains(&server.stored_bytes()), "{}", server.stored_bytes());
    }
    server.assert_sound();
}

#[test]
fn a_write_under_a_quota_does_not_scan_the_expired_batches() {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": 1000, "ttl_seconds": 3600})).is(201);
    in_parallel(4, |thread| (thread..MANY).step_by(4).for_each(|n| drop(server.store(&n.to_string(), [("f", "x")]))));
    server.advance(HOUR);
    assert_scans_little(&server, || server.store("small", [("f", "x")]));
    // They have left the quota all the same.
    server.store("large", [("f", noise(0, 999))]);
    server.put("batches/over/files/f").body("x").is(507);
}

#[test]
fn a_page_of_files_does_not_scan_the_removed_names() {
    let server = Server::start();
    let stored = pages(0, 10 * MANY + 20, 1);
    let names: Vec<_> = stored.keys().collect();
    let (removed, kept) = names.split_at(10 * MANY);
    server.store("a", &stored);
    server.patch("batches/a", json!({"remove": removed})).is(200);
    let page = || assert_eq!(pluck(&server.json("batches/a?limit=10")["files"], "name"), json!(kept[..10]));
    assert_scans_little(&server, page);
}

/// Version N has N in the file `m`. The files on either side of it change only at the start and at the end.
fn with_a_long_history() -> Server {
    let server = Server::start();
    server.store("a", [("a", "old"), ("m", "1"), ("z", "old")]);
    (2..MANY).for_each(|version| drop(server.store("a", [("m", version.to_string())])));
    server.store("a", [("a", "new"), ("m", &MANY.to_string()), ("z", "new")]);
    server
}

#[test]
fn reading_one_old_file_does_not_scan_its_history() {
    let server = with_a_long_history();
    for version in [1, MANY / 2, MANY - 1] {
        let read = || server.get(&format!("batches/a/files/m?version={version}")).is(200).text();
        assert_scans_little(&server, || assert_eq!(read(), version.to_string()));
    }
}

#[test]
fn restoring_the_previous_version_does_not_scan_the_history() {
    let server = with_a_long_history();
    assert_scans_little(&server, || server.patch("batches/a", json!({"restore": MANY - 1})).is(200));
    assert_eq!(server.contents("a"), Some(files([("a", "old"), ("m", &(MANY - 1).to_string()), ("z", "old")])));
}

#[test]
fn attributes_can_be_removed_in_a_full_collection() {
    let server = Server::start();
    let attributes = json!({"notes": "-".repeat(10_000), "ssn": "1"});
    server.post("batches/a").files_with([("f", "x")], json!({"attributes": attributes})).is(201);
    server.patch("", json!({"quota_bytes": 1})).is(200);
    server.patch("batches/a", json!({"attributes": {"ssn": "2"}})).is(507);
    server.patch("batches/a", json!({"attributes": {"ssn": null}})).is(200);
}
