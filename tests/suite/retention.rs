//! Policy, holds, erasure and the audit trail.

use crate::support::*;

#[test]
fn a_ttl_dates_only_new_batches_and_an_expired_one_is_gone_at_once() {
    let server = Server::start();
    server.store("old", [("a", "old")]);
    server.patch("", json!({"ttl_seconds": 3600})).is(200);
    assert!(server.post("batches/new?attribute=k=v").files([("a", "new")]).is(201).json()["expires_at"].is_string());
    server.advance(HOUR);
    for route in ["", "/archive", "/pdf", "/files/a", "/versions", "/history/a", "/thumbnails/a"] {
        server.get(&format!("batches/new{route}")).is(404);
    }
    for list in ["batches?", "files?"] {
        assert_eq!(pluck(&server.all(list), "batch"), json!(["old"]));
    }
    assert_eq!(
        (&server.json("")["batch_count"], &server.json("aggregate")["items"][0]["size"]),
        (&json!(1), &json!(3))
    );
    assert_eq!(server.post("/v1/sweep?dry_run=true").is(200).json()["expired_batches"], 1);
    assert_eq!((&server.sweep()["expired_batches"], server.pack_count()), (&json!(1), 2));
    server.advance(WEEK);
    server.reclaim();
    assert_eq!((&server.json("")["stored_bytes"], server.pack_count()), (&json!(3), 1));
}

#[test]
fn only_versions_that_overwrote_or_removed_count_against_keep_versions() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 2, "trash_seconds": 0})).is(201);
    for page in 1..=5 {
        server.store("a", [(page.to_string(), "first")]);
    }
    server.store("a", [("1", "second")]);
    assert_eq!(server.sweep()["pruned_versions"], 0);
    server.store("a", [("1", "third")]);
    assert_eq!(server.sweep()["pruned_versions"], 5);
    server.get("batches/a?version=5").refused(410, "pruned");
    server.patch("batches/a", json!({"restore": 1})).is(410);
    assert_eq!(server.contents("a?version=6").unwrap()["1"], b"second");
    assert_eq!(pluck(&server.all("batches/a/versions?"), "version"), json!([7, 6]));
    server.reclaim();
    server.assert_sound();
}

#[test]
fn a_hold_or_a_retention_blocks_every_erasure_while_versions_go_on() {
    for field in ["hold", "retain_until"] {
        let server = Server::start();
        server.put("").json(json!({"keep_versions": 1, "ttl_seconds": 60})).is(201);
        let value = if field == "hold" { json!(true) } else { json!(server.after(10 * HOUR)) };
        server.store("a", [("f", "1")]);
        server.patch("batches/a", json!({field: value})).is(200);
        server.store("a", [("f", "2")]);
        assert_eq!(server.patch("batches/a", json!({"restore": 1})).is(200).json()[field], value);
        server.advance(HOUR);
        server.reclaim();
        assert_eq!(server.delete("batches/a").is(409).json()["code"], "retained");
        server.delete("batches/a/files/f?purge=true").is(409);
        assert_eq!(server.contents("a?version=3"), Some(files([("f", "2")])));
        if field == "hold" {
            server.patch("batches/a", json!({"hold": false})).is(200);
        } else {
            server.patch("batches/a", json!({"retain_until": server.after(HOUR)})).refused(409, "only grow");
            server.patch("batches/a", json!({"retain_until": null})).refused(409, "only grow");
            server.advance(9 * HOUR);
        }
        assert_eq!(server.contents("a"), None);
    }
}

#[test]
fn a_quota_is_exact_under_racing_writers() {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": 5000})).is(201);
    let statuses = in_parallel(12, |n| server.put(&format!("batches/{n}/files/f")).body(noise(n, 1000)).send().status);
    assert_eq!([201, 507].map(|status| statuses.iter().filter(|found| **found == status).count()), [5, 7]);
    let stored = statuses.iter().position(|status| *status == 201).unwrap();
    server.delete(&format!("batches/{stored}?purge=true")).is(204);
    server.put("batches/next/files/f").body(noise(0, 1000)).is(201);
    server.reclaim();
    assert_eq!(server.pack_count(), 5);
}

#[test]
fn only_an_empty_collection_can_be_deleted() {
    let server = Server::start();
    server.store("a", [("a", "a")]);
    server.delete("").refused(409, "batches");
    server.delete("?purge=true").refused(409, "batches");
    server.delete("batches/a").is(204);
    server.delete("").refused(409, "trash");
    server.delete("?purge=true").is(204);
    assert_eq!(server.all("/v1/collections?"), json!([]));
    server.reclaim();
    assert_eq!(server.pack_count(), 0);
}

#[test]
fn a_purge_takes_a_file_from_every_version_under_its_old_names_too() {
    let server = Server::start();
    server.store("a", [("id.jpg", "secret"), ("kept", "kept")]);
    server.store("a", [("id.jpg", "secret too")]);
    server.patch("batches/a", json!({"rename": {"id.jpg": "passport.jpg"}})).is(200);
    server.delete("batches/a/files/id.jpg?purge=true").refused(409, "passport.jpg");
    server.delete("batches/a/files/passport.jpg?purge=true").is(200);
    for version in 1..=4 {
        assert_eq!(server.contents(&format!("a?version={version}")), Some(files([("kept", "kept")])));
    }
    assert_eq!(pluck(&server.all("batches/a/versions?"), "size"), json!([4, 4, 4, 4]));
    server.reclaim();
    assert_eq!(server.json("")["stored_bytes"], 4);
}

#[test]
fn erased_bytes_and_attributes_leave_the_disk_within_a_day() {
    let mut server = Server::on(embedded);
    let disk_bytes =
        |server: &Server| paths_in(server.path("")).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>();
    server.put("").json(json!({"keep_versions": 1, "trash_seconds": 0})).is(201);
    let secrets = ["deleted", "purged", "expired", "pruned"];
    for way in secrets {
        let bytes = [format!("SECRET bytes {way}").into(), noise(way, 4 << 20)].concat();
        let attributes = json!({"k": format!("SECRET value {way}")});
        let mut manifest = json!({"files": {"f": {"attributes": attributes}}, "attributes": if way == "purged" { json!({}) } else { attributes }});
        if way == "expired" {
            manifest["expires_at"] = json!(server.after(HOUR / 60));
        }
        server
            .post(&format!("batches/{way}"))
            .header("idempotency-key", way)
            .files_with([("f", bytes), ("other", way.into())], manifest)
            .is(201);
    }
    server.restart();
    assert!(["index", "journal", "packs"].iter().all(|folder| !occurrences(server.path(folder), b"SECRET").is_empty()));
    server.delete("batches/deleted").is(204);
    server.delete("batches/purged/files/f?purge=true").is(200);
    server.patch("batches/pruned", json!({"remove": ["f"], "attributes": {"k": null}})).is(200);
    for _ in 0..23 {
        server.advance(HOUR);
        server.background_sweep();
    }
    assert_eq!(occurrences(server.path(""), b"SECRET"), []);
    assert!(disk_bytes(&server) - server.path("reserve").metadata().unwrap().len() < 3 << 20);
    assert_eq!(server.contents("purged"), Some(files([("other", "purged")])));
    server.assert_sound();
}

#[test]
fn the_audit_trail_says_who_did_what_and_outlives_erasure() {
    let server = Server::start();
    server.put("").is(201);
    let scanner = server.grant("scanner", "claims", &["read", "write"]);
    scanner.post("batches/a").header("on-behalf-of", "张 clerk").files([("f", "x")]).is(201);
    scanner.get("batches/a/files/f").is(200);
    server.patch("", json!({"audit_reads": true})).is(200);
    scanner.get("batches/a/files/f").is(200);
    scanner.patch("batches/a", json!({"hold": true})).is(200);
    server.delete("batches/a").is(409);
    server.patch("batches/a", json!({"hold": false})).is(200);
    let before_delete = server.after(Duration::ZERO);
    server.delete("batches/a").is(204);
    server.reclaim();
    let actions = |query: &str| pluck(&server.all(&format!("events?{query}&limit=2")), "action");
    assert_eq!(actions("batch=a"), json!(["delete", "release", "write", "hold", "write", "read", "write"]));
    assert_eq!(actions("actor=scanner"), json!(["hold", "write", "read", "write"]));
    assert_eq!(
        (actions("action=policy"), actions(&format!("since={before_delete}"))),
        (json!(["policy"]), json!(["delete"]))
    );
    let event = server.all("events?actor=张 clerk")[0].clone();
    assert_eq!(
        json!([event["actor"], event["on_behalf_of"], event["version"], event["names"]]),
        json!(["scanner", "张 clerk", 1, ["f"]])
    );
}
