//! What is erased leaves the store within a day, name and all, whatever else is damaged or failing.

mod random;

use crate::support::*;

const MINUTE: Duration = Duration::from_mins(1);

#[test]
fn a_purge_finishes_beside_a_damaged_file_which_stays_reported_until_it_is_healed() {
    for harm in [Harm::FlipByte, Harm::CutShort, Harm::Remove] {
        println!("{harm:?}");
        let server = Server::start();
        let kept = files([("1-sound", noise(1, 5000)), ("3-damaged", noise(3, 5000))]);
        server.store("a", [("1-sound", &kept["1-sound"][..]), ("2-id", b"SECRET"), ("3-damaged", &kept["3-damaged"])]);
        server.harm(harm, &kept["3-damaged"]);
        server.purge("a", "2-id");
        server.pass_a_day();
        server.dump().assert_erased("SECRET");
        server.dump().assert_name_erased("2-id");
        assert_eq!(server.metric("damaged_batches"), 1.0);
        assert_eq!(server.sweep()["compacted"], false);
        assert_eq!(server.metric("oldest_erasure_seconds"), 0.0);
        assert_eq!(server.get("batches/a/files/3-damaged").is(500).json()["code"], "damaged");
        if !matches!(harm, Harm::Remove) {
            assert!(server.get("batches/a/files/1-sound").is(200).bytes == kept["1-sound"]);
        }

        server.post("batches/a").files(&kept).is(200);
        assert!(server.contents("a?version=1") == Some(kept));
        server.reclaim();
        assert_eq!(server.metric("damaged_batches"), 0.0);
        assert_eq!(server.stored_bytes(), 10_000);
        server.assert_sound();
    }
}

#[test]
fn a_pack_that_is_cut_short_or_away_for_a_while_loses_no_file_and_keeps_no_purged_one() {
    for harm in [Harm::CutShort, Harm::Remove] {
        println!("{harm:?}");
        let server = Server::start();
        let kept = noise(0, 5000);
        server.store("a", [("1-id", &b"SECRET"[..]), ("2-kept", &kept)]);
        server.purge("a", "1-id");
        server.harm_for_a_while(harm, &kept, || {
            server.background_sweep();
            server.post("/v1/snapshots").json(json!({"name": "s"})).send().one_of([201, 500]);
            server.delete("/v1/snapshots/s").send().one_of([204, 404]);
            server.advance(2 * HOUR);
            server.background_sweep();
            assert_eq!(server.metric("damaged_batches"), 1.0);
        });
        server.pass_a_day();
        server.dump().assert_erased("SECRET");
        assert!(server.get("batches/a/files/2-kept").is(200).bytes == kept);
        assert_eq!(server.metric("damaged_batches"), 0.0);
    }
}

#[test]
fn a_purge_from_a_pack_that_stays_cut_short_finishes_within_a_day() {
    let server = Server::start();
    server.store("a", [("1-id", &b"SECRET"[..]), ("2-kept", &noise(0, 5000))]);
    server.harm(Harm::CutShort, &noise(0, 5000));
    server.purge("a", "1-id");
    server.pass_a_day();
    server.dump().assert_erased("SECRET");
}

#[test]
fn a_pack_that_cannot_be_read_stops_no_erasure_in_another_pack_of_its_batch() {
    for is_purged_too in [false, true] {
        let server = Server::start();
        server.store("a", [("id", "SECRET"), ("kept", "kept")]);
        server.store("a", [("stuck", "STUCK"), ("beside", "beside")]);
        server.probe.refuse_to_read(server.pack_with("STUCK"));
        server.purge("a", "id");
        if is_purged_too {
            server.purge("a", "stuck");
        }
        server.sweep();
        server.advance(HOUR);
        assert_has_failures(&server.sweep());
        server.dump().assert_erased("SECRET");
        server.probe.end_failures();
        server.reclaim();
        assert_eq!(server.metric("oldest_erasure_seconds"), 0.0);
    }
}

#[test]
fn a_batch_that_is_released_long_after_its_expiry_is_erased_as_of_its_release() {
    let server = Server::without_trash();
    server.post("batches/a").files_with([("f", "f")], json!({"expires_at": server.after(HOUR), "hold": true})).is(201);
    server.advance(100 * HOUR);
    server.patch("batches/a", json!({"hold": false})).is(200);
    assert!(server.metric("oldest_erasure_seconds") < 3600.0);
    assert_eq!(server.sweep()["waiting_packs"], 1);
    assert!(server.metric("oldest_erasure_seconds") < 3600.0);
}

#[test]
fn the_name_of_a_file_that_is_pruned_but_still_listed_can_be_purged() {
    let server = Server::without_trash();
    server.store("a", [("SECRET-NAME", ""), ("kept", "kept")]);
    server.patch("", json!({"keep_versions": 1})).is(200);
    server.patch("batches/a", json!({"remove": ["SECRET-NAME"]})).is(200);
    server.reclaim();
    server.purge("a", "SECRET-NAME");
    server.reclaim();
    server.dump().assert_name_erased("SECRET-NAME");
    server.delete("batches/a/files/SECRET-NAME?purge=true").is(404);
}

#[test]
fn a_metric_gives_the_age_of_the_oldest_erasure_until_its_bytes_are_gone() {
    for path in ["batches/a/files/f?purge=true", "batches/a?purge=true"] {
        let server = Server::start();
        let age_hours = || (server.metric("oldest_erasure_seconds") / 3600.0).round();
        server.store("a", [("f", "SECRET"), ("kept", "kept")]);
        server.advance(5 * HOUR);
        assert_eq!(server.metric("oldest_erasure_seconds"), 0.0);
        server.probe.refuse_to_delete(server.pack_with("SECRET"));
        server.delete(path).send().one_of([200, 204]);
        server.advance(2 * HOUR);
        assert_eq!(age_hours(), 2.0, "{path}");
        for _ in 0..3 {
            server.sweep();
            server.advance(HOUR);
        }
        assert_eq!(age_hours(), 5.0, "{path}: the pack is still there");
        server.probe.end_failures();
        server.reclaim();
        assert_eq!(server.metric("oldest_erasure_seconds"), 0.0, "{path}");
    }
}

/// Files that differ in nothing but their names.
fn store_twins(server: &Server) {
    server.store("a", [("a", "SECRET"), ("b", "SECRET"), ("other", "other")]);
}

#[track_caller]
fn assert_only_other_is_left(server: &Server) {
    for version in pluck(&server.all("batches/a/versions?"), "version").as_array().unwrap() {
        assert_eq!(server.contents(&format!("a?version={version}")), Some(files([("other", "other")])), "{version}");
    }
    server.reclaim();
    server.dump().assert_erased("SECRET");
    server.assert_sound();
}

#[test]
fn a_purge_follows_a_file_that_took_the_name_of_its_removed_twin() {
    let server = Server::start();
    store_twins(&server);
    server.patch("batches/a", json!({"remove": ["a"], "rename": {"b": "a"}})).is(200);
    server.purge("a", "a");
    server.get("batches/a/files/b?version=1").is(404);
    assert_only_other_is_left(&server);
}

#[test]
fn a_purge_follows_a_file_through_a_swap_with_its_twin() {
    let server = Server::start();
    store_twins(&server);
    server.patch("batches/a", json!({"rename": {"a": "b", "b": "a"}})).is(200);
    server.purge("a", "a");
    server.get("batches/a/files/b?version=1").is(404);
    assert_eq!(server.contents("a"), Some(files([("b", "SECRET"), ("other", "other")])));
    server.purge("a", "b");
    assert_only_other_is_left(&server);
}

#[test]
fn a_purge_follows_a_file_that_was_restored_and_renamed_in_one_change() {
    let server = Server::start();
    store_twins(&server);
    server.patch("batches/a", json!({"remove": ["b"]})).is(200);
    server.patch("batches/a", json!({"restore": 1, "remove": ["a"], "rename": {"b": "a"}})).is(200);
    server.purge("a", "a");
    server.get("batches/a/files/b?version=1").is(404);
    assert_only_other_is_left(&server);
}

#[test]
fn a_purge_follows_a_file_that_a_restore_put_in_the_place_of_its_twin() {
    let server = Server::start();
    store_twins(&server);
    server.patch("batches/a", json!({"rename": {"a": "c", "b": "d"}})).is(200);
    server.patch("batches/a", json!({"rename": {"c": "b", "d": "a"}})).is(200);
    server.patch("batches/a", json!({"restore": 1})).is(200);
    server.purge("a", "a");
    server.get("batches/a/files/c?version=2").is(404);
    server.get("batches/a/files/d?version=2").is(200);
    server.purge("a", "b");
    assert_only_other_is_left(&server);
}

#[track_caller]
fn assert_has_failures(report: &Value) {
    let failures = report["failures"].as_array().expect("the report lists its failures");
    assert!(!failures.is_empty(), "{report}");
    assert!(failures.iter().all(|failure| failure["worker"].is_string() && failure["error"].is_string()), "{report}");
}

fn store_expiring(server: &Server, path: &str) {
    let manifest = json!({"expires_at": server.after(HOUR), "attributes": {"k": "EXPIRED value"}});
    server.post(path).files_with([("f", "EXPIRED bytes")], manifest).is(201);
}

#[test]
fn a_pack_that_cannot_be_deleted_stops_no_other_erasure_and_no_snapshot() {
    let server = Server::without_trash();
    server.store("stuck", [("f", "STUCK")]);
    server.probe.refuse_to_delete(server.pack_with("STUCK"));
    server.delete("batches/stuck").is(204);
    server.sweep();
    store_expiring(&server, "batches/expiring");
    server.advance(HOUR);
    let report = server.sweep();
    assert_has_failures(&report);
    assert_eq!(report["expired_batches"], 1);
    server.advance(HOUR);
    assert_has_failures(&server.sweep());
    server.dump().assert_erased("EXPIRED");
    server.post("/v1/snapshots").json(json!({"name": "s"})).is(201);

    server.probe.end_failures();
    assert_eq!(server.sweep()["failures"], json!([]));
    server.dump().assert_erased("STUCK");
}

#[test]
fn a_batch_whose_head_cannot_be_decoded_stops_no_other_erasure_and_no_snapshot_of_the_rest() {
    let server = Server::without_trash();
    server.put("/v1/collections/loans").json(json!({"trash_seconds": 0})).is(201);
    server.post("batches/spoiled").files_with([("f", "f")], json!({"expires_at": server.after(MINUTE)})).is(201);
    (0..20).for_each(|n| store_expiring(&server, &format!("batches/{n}")));
    store_expiring(&server, "/v1/collections/loans/batches/a");
    server.spoil_head("spoiled");
    server.advance(HOUR);
    let report = server.sweep();
    assert_has_failures(&report);
    assert_eq!(report["expired_batches"], 21);
    server.advance(HOUR);
    server.sweep();
    server.dump().assert_erased("EXPIRED");
    server.post("/v1/snapshots").json(json!({"name": "s", "collections": ["loans"]})).is(201);
}

/// A renamed file, a twin and an empty one, each in a pack of its own. Only the first takes any bytes with it.
fn purge_files_of_each_kind(server: &Server) {
    server.store("a", [("SECRET-first", "one"), ("kept", "kept")]);
    server.store("a", [("SECRET-twin", "twin"), ("twin", "twin")]);
    server.store("a", [("SECRET-empty", ""), ("beside", "beside")]);
    server.patch("batches/a", json!({"rename": {"SECRET-first": "SECRET-last"}})).is(200);
    server.put("batches/a/files/SECRET-last").header("idempotency-key", "k").body("two").is(201);
    server.patch("batches/a", json!({"remove": ["SECRET-twin"]})).is(200);
    for name in ["SECRET-last", "SECRET-twin", "SECRET-empty"] {
        server.purge("a", name);
    }
}

#[test]
fn the_list_of_versions_tells_of_a_purge_but_never_names_the_file() {
    let server = Server::start();
    purge_files_of_each_kind(&server);
    let versions = server.all("batches/a/versions?");
    assert!(!versions.to_string().contains("SECRET"), "{versions}");
    let changes = pluck(&versions, "changes");
    assert_eq!(pluck(&changes, "purged"), json!([true, true, true, false, false, false, false, false, false]));
    assert_eq!(changes[8]["added"], json!(["kept"]));
    for name in ["SECRET-first", "SECRET-last", "SECRET-twin", "SECRET-empty"] {
        let history = server.get(&format!("batches/a/history/{name}")).send();
        assert!(history.status == 404 || history.json()["items"] == json!([]), "{}", history.text());
    }
}

#[test]
fn only_the_audit_trail_keeps_the_names_of_a_purged_file() {
    let server = Server::start();
    purge_files_of_each_kind(&server);
    server.reclaim();
    server.dump().assert_name_erased("SECRET");
    assert!(server.all("events?action=purge").to_string().contains("SECRET-last"));
    assert_eq!(server.contents("a"), Some(files([("kept", "kept"), ("twin", "twin"), ("beside", "beside")])));
    server.assert_sound();
}

#[test]
fn a_purged_name_leaves_the_list_of_a_version_that_wrote_many_files() {
    let server = Server::start();
    server.store("a", &pages(0, 300, 1));
    for name in ["p00000.bin", "p00299.bin"] {
        server.purge("a", name);
        assert!(!server.all("batches/a/versions?").to_string().contains(name));
        server.reclaim();
        server.dump().assert_name_erased(name);
    }
}

#[test]
fn the_request_log_names_no_file() {
    let folder = temp_dir();
    let server = Process::serve(&folder, "");
    server.put("batches/a/files/d/SECRET").body("x").is(201);
    for route in ["files/d/SECRET", "history/d/SECRET", "thumbnails/d/SECRET", "archive?name=d/SECRET", "fils/SECRET"] {
        server.get(&format!("batches/a/{route}")).send();
    }
    server.get("batches/a/files/SECRET-absent").is(404);
    server.post("batches/a/files/d/SECRET").is(405);
    server.purge("a", "d/SECRET");
    let log = server.stop();
    assert!(log.contains("PUT") && !log.contains("SECRET"), "{log}");
}

const PAGE_BYTES: usize = 100_000;
const PACK_BYTES: u64 = 40 * PAGE_BYTES as u64;

/// One pack of 40 pages, in a collection that keeps no old versions.
fn with_a_large_pack() -> (Server, Files) {
    let server = Server::start();
    let stored = pages("first", 40, PAGE_BYTES);
    server.put("").json(json!({"keep_versions": 1, "trash_seconds": 0, "quota_bytes": PACK_BYTES + 250_000})).is(201);
    server.store("a", &stored);
    (server, stored)
}

#[test]
fn pruned_bytes_leave_the_quota_at_once_and_are_gathered_for_one_repack_within_a_day() {
    let (server, first) = with_a_large_pack();
    let second = pages("second", 12, PAGE_BYTES);
    let cost = server.probe.cost_of(|| {
        for page in &second {
            server.store("a", [page]);
            server.advance(MINUTE);
            server.background_sweep();
            assert!((PACK_BYTES..PACK_BYTES + 20_000).contains(&server.stored_bytes()), "{}", server.stored_bytes());
        }
    });
    assert!(cost.published_bytes < PACK_BYTES / 2, "{cost:?}");
    let cost = server.probe.cost_of(|| server.pass_a_day());
    assert!(cost.published_bytes < PACK_BYTES + PAGE_BYTES as u64, "{cost:?}");
    let dump = server.dump();
    second.keys().for_each(|name| dump.assert_erased(&first[name][..64]));
    assert!(server.contents("a") == Some(first.into_iter().chain(second).collect()));
    server.assert_sound();
}

#[test]
fn a_purge_a_mostly_dead_pack_or_a_requested_sweep_does_not_wait_to_repack() {
    for cause in ["purge", "mostly dead", "request"] {
        println!("{cause}");
        let (server, stored) = with_a_large_pack();
        let removed: Vec<_> = stored.keys().take(if cause == "mostly dead" { 25 } else { 1 }).collect();
        match cause {
            "purge" => server.purge("a", removed[0]),
            _ => drop(server.patch("batches/a", json!({"remove": removed})).is(200)),
        }
        match cause {
            "request" => assert_eq!(server.sweep()["repacked_packs"], 1),
            _ => server.background_sweep(),
        }
        server.advance(HOUR);
        server.background_sweep();
        server.dump().assert_erased(&stored[removed[0]][..64]);
    }
}

#[test]
fn a_pack_that_stays_undeletable_past_its_deadline_ends_no_later_lease() {
    let server = Server::without_trash();
    server.store("kept", [("f", "kept")]);
    server.store("stuck", [("f", "SECRET")]);
    server.probe.refuse_to_delete(server.pack_with("SECRET"));
    server.delete("batches/stuck").is(204);
    server.pass_a_day();
    let take = || server.post("/v1/snapshots").json(json!({"name": "s"})).send();
    server.hooks.interleave(|step| matches!(step, Step::CopyPacks), take, || drop(server.sweep())).is(201);
}

#[test]
fn a_sweep_on_request_does_not_give_up_bytes_that_cannot_be_read_for_the_moment() {
    let server = Server::start();
    let kept = noise(0, 5000);
    server.store("a", [("1-id", &b"SECRET"[..]), ("2-kept", &kept)]);
    server.harm_for_a_while(Harm::CutShort, &kept, || {
        server.purge("a", "1-id");
        assert_eq!(server.sweep()["failed_batches"], 1);
    });
    server.reclaim();
    assert_eq!(server.contents("a"), Some(files([("2-kept", kept)])));
    server.dump().assert_erased("SECRET");
}

#[test]
fn what_a_killed_copy_to_another_disk_left_of_a_pack_is_erased_with_that_pack() {
    let server = Server::on(embedded);
    server.store("a", [("f", "SECRET")]);
    std::fs::write(server.path(&server.pack_with("SECRET")).with_extension("part"), "SECRET").unwrap();
    server.delete("batches/a?purge=true").is(204);
    server.reclaim();
    server.dump().assert_erased("SECRET");
}
