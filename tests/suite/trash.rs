//! The trash, and the versions that wait to be pruned.

use crate::{snapshots, support::*};

const SECOND: Duration = Duration::from_secs(1);

/// Everything that a reader can learn of each of these versions.
fn read_back(api: &Api, batch: &str, versions: &[u64]) -> Vec<(Value, Vec<u8>)> {
    let read = |version| {
        let mut described = api.json(&format!("batches/{batch}?version={version}"));
        described["expires_at"] = Value::Null;
        (described, api.get(&format!("batches/{batch}/archive?version={version}")).is(200).bytes)
    };
    versions.iter().map(read).collect()
}

fn listed_versions(api: &Api, batch: &str) -> Value {
    pluck(&api.all(&format!("batches/{batch}/versions?limit=2")), "version")
}

fn store_three_versions(api: &Api, seed: &str) {
    let manifest =
        json!({"attributes": {"of": seed, "long": "x".repeat(600)}, "files": {"f": {"attributes": {"of": seed}}}});
    api.post("batches/a").files_with([("f", noise(seed, 3000)), ("g", b"twin".to_vec())], manifest).is(201);
    api.store("a", [("f", format!("second of {seed}"))]);
    api.patch("batches/a", json!({"rename": {"g": "h"}})).is(200);
}

#[test]
fn two_lives_of_one_id_come_back_whole_and_disturb_each_other_in_nothing() {
    let mut server = Server::start();
    store_three_versions(&server, "first");
    let first = read_back(&server, "a", &[1, 2, 3]);
    let first_entry = server.trash("a");
    store_three_versions(&server, "second");
    let second = read_back(&server, "a", &[4, 5, 6]);
    server.post(&format!("{first_entry}/restore")).refused(409, "another batch");
    let second_entry = server.trash("a");
    server.reclaim();
    server.restart();
    assert_eq!(pluck(&server.all("trash?batch=a&limit=1"), "version"), json!([6, 3]));

    let peer = server.peer();
    assert_eq!(peer.post(&format!("{first_entry}/restore")).is(200).json()["version"], 7);
    server.post(&format!("{first_entry}/restore")).is(404);
    assert!(read_back(&server, "a", &[1, 2, 3]) == first);
    assert_eq!(pluck(&server.all("batches?where=of=first"), "batch"), json!(["a"]));
    server.get("batches/a?version=5").refused(404, "no version 5");
    server.patch("batches/a", json!({"restore": 5})).is(404);
    server.patch("batches/a", json!({"restore": 1})).is(200);
    server.purge("a", "g");
    assert_eq!(listed_versions(&server, "a"), json!([9, 8, 7, 3, 2, 1]));
    server.patch("", json!({"keep_versions": 1})).is(200);
    server.reclaim();
    server.assert_sound();

    server.delete(&server.trash("a")).is(204);
    server.reclaim();
    server.dump().assert_erased("second of first");
    assert_eq!(server.post(&format!("{second_entry}/restore")).is(200).json()["version"], 10);
    assert!(read_back(&server, "a", &[4, 5, 6]) == second);
    assert_eq!(server.json("batches/a/versions")["items"][0]["changes"]["undeleted"], true);
    server.assert_sound();
}

#[test]
fn a_deleted_or_expired_batch_waits_a_week_and_is_then_off_the_disk_within_a_day() {
    let server = Server::start();
    server.set_clock("2030-01-01");
    server.post("batches/expired").files_with([("f", "SECRET 1")], json!({"expires_at": "2030-01-02"})).is(201);
    server.store("deleted", [("f", "SECRET 22")]);
    server.delete("batches/deleted").is(204);
    server.advance(2 * DAY);
    let totals = server.json("");
    assert_eq!(
        json!(["batch_count", "stored_bytes", "trash_count", "trash_bytes"].map(|key| &totals[key])),
        json!([0, 0, 2, 17])
    );
    let trash = server.all("trash?limit=1");
    let expected = json!({"id": trash[0]["id"], "batch": "expired", "version": 1, "reason": "expired", "actor": "(server)",
        "on_behalf_of": null, "deleted_at": "2030-01-02T00:00:00Z", "erase_at": "2030-01-09T00:00:00Z", "holds": [],
        "file_count": 1, "size": 8});
    assert_eq!((&trash[0], &trash[1]["reason"], &trash[1]["actor"]), (&expected, &json!("deleted"), &json!("admin")));

    server.advance(5 * DAY - HOUR);
    server.sweep();
    assert_eq!((server.json("")["trash_count"].clone(), server.metric("oldest_erasure_seconds")), (json!(2), 0.0));
    server.advance(2 * HOUR);
    assert!((3000.0..4000.0).contains(&server.metric("oldest_erasure_seconds")));
    server.post(&format!("trash/{}/restore", trash[1]["id"].as_str().unwrap())).is(404);
    server.advance(DAY - HOUR);
    server.pass_a_day();
    server.dump().assert_erased("SECRET");
    assert_eq!((server.all("trash?"), &server.json("")["trash_bytes"]), (json!([]), &json!(0)));
}

#[test]
fn a_restored_batch_loses_only_an_expiry_that_has_passed() {
    let server = Server::start();
    for (batch, lifetime) in [("passed", HOUR), ("ahead", WEEK)] {
        server
            .post(&format!("batches/{batch}"))
            .files_with([("f", "x")], json!({"expires_at": server.after(lifetime)}))
            .is(201);
    }
    server.trash("ahead");
    server.advance(DAY);
    for entry in server.all("trash?").as_array().unwrap() {
        let restore = || {
            server
                .post(&format!("trash/{}/restore", entry["id"].as_str().unwrap()))
                .header("idempotency-key", &entry["id"])
        };
        let restored = restore().is(200).json();
        assert_eq!(restored["expires_at"].is_null(), entry["batch"] == "passed");
        assert_eq!(restore().is(200).json(), restored);
    }
    server.patch("batches/passed", json!({"expires_at": "2006-01-01"})).refused(400, "in the past");
    assert_eq!(server.json("")["batch_count"], 2);
}

#[test]
fn a_purge_takes_the_batch_and_all_that_the_trash_has_under_its_id() {
    let server = Server::start();
    for keeps_one_live in [true, false] {
        for life in 0..3 {
            server.store("a", [("f", format!("SECRET {life}"))]);
            (life < 2 || !keeps_one_live).then(|| server.trash("a"));
        }
        server.delete("batches/a?purge=true").is(204);
        server.delete("batches/a?purge=true").is(404);
        assert_eq!((server.all("trash?"), server.contents("a")), (json!([]), None));
        server.reclaim();
        server.dump().assert_erased("SECRET");
    }
    server.assert_sound();
}

#[test]
fn what_was_purged_before_a_delete_does_not_wait_for_the_trash() {
    let server = Server::start();
    server.store("a", [("purged", "SECRET"), ("kept", "kept")]);
    server.purge("a", "purged");
    let entry = server.trash("a");
    server.pass_a_day();
    server.dump().assert_erased("SECRET");
    server.assert_sound();
    server.post(&format!("{entry}/restore")).is(200);
    assert_eq!((server.contents("a"), server.stored_bytes()), (Some(files([("kept", "kept")])), 4));
}

#[test]
fn a_shorter_delay_is_for_later_deletes_and_a_longer_one_for_all() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 1})).is(201);
    let give_up = |name: &str| {
        server.store(name, [("f", "deleted")]);
        server.delete(&format!("batches/{name}")).is(204);
        for content in ["first", "second"] {
            server.store(&format!("{name}-overwritten"), [("f", content)]);
        }
    };
    let recoverable = |name: &str| {
        server.sweep();
        let has_version =
            server.get(&format!("batches/{name}-overwritten?version=1")).send().one_of([200, 410]).status == 200;
        [server.all(&format!("trash?batch={name}")) != json!([]), has_version]
    };
    give_up("early");
    server.post("batches/unswept").files_with([("f", "x")], json!({"expires_at": server.after(SECOND)})).is(201);
    server.advance(2 * SECOND);
    server.patch("", json!({"trash_seconds": 0})).is(200);
    give_up("late");
    server.advance(6 * DAY);
    assert_eq!([recoverable("early"), recoverable("late")], [[true; 2], [false; 2]]);
    assert_eq!(pluck(&server.all("trash?"), "batch"), json!(["unswept", "early"]));
    server.patch("", json!({"trash_seconds": 2 * WEEK.as_secs()})).is(200);
    server.patch("", json!({"trash_seconds": 60})).is(200);
    server.advance(WEEK);
    assert_eq!(recoverable("early"), [true; 2]);
    server.advance(DAY);
    assert_eq!(recoverable("early"), [false; 2]);
    server.assert_sound();
}

#[test]
fn versions_that_wait_to_be_pruned_count_as_trash() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 1})).is(201);
    let bytes = || {
        server.sweep();
        server.assert_sound();
        ["stored_bytes", "trash_bytes"].map(|key| server.json("")[key].as_u64().unwrap())
    };
    server.store("a", [("f", noise(1, 1000)), ("g", noise(2, 10))]);
    server.store("a", [("f", noise(3, 200))]);
    assert_eq!(bytes(), [210, 1000]);
    server.advance(3 * DAY);
    server.patch("batches/a", json!({"restore": 1})).is(200);
    assert_eq!(bytes(), [1010, 200]);
    server.patch("", json!({"keep_versions": null})).is(200);
    assert_eq!(bytes(), [1210, 0]);
    server.patch("", json!({"keep_versions": 1})).is(200);
    server.advance(4 * DAY);
    assert_eq!((bytes(), listed_versions(&server, "a")), ([1010, 200], json!([3, 2])));
    server.advance(3 * DAY);
    assert_eq!((bytes(), listed_versions(&server, "a")), ([1010, 0], json!([3])));
}

#[test]
fn the_trash_is_outside_the_quota_until_it_alone_exceeds_it() {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": 1000})).is(201);
    let upload = |batch: &str| server.put(&format!("batches/{batch}/files/f")).body(noise(batch, 800));
    upload("a").is(201);
    let first = server.trash("a");
    upload("b").is(201);
    server.post(&format!("{first}/restore")).refused(507, "past its quota");
    let second = server.trash("b");
    upload("c").refused(507, "trash");
    crate::tus::tus(&server, "POST", "uploads").header("upload-length", 1).refused(507, "trash");
    server.post(&format!("{second}/restore")).is(200);
    server.trash("b");
    server.advance(WEEK);
    upload("c").is(201);
    server.assert_sound();
}

#[test]
fn a_snapshot_has_the_trash_its_holds_and_the_log() {
    let server = Server::start();
    store_three_versions(&server, "first");
    let first = read_back(&server, "a", &[1, 2, 3]);
    let entry = server.trash("a");
    server.store("held", [("f", "x")]);
    server.trash("held");
    server.post("holds/case").json(json!({"batches": ["held"]})).is(200);
    let checkpoint = server.json("events/checkpoint");
    server.store("unnumbered", [("f", "x")]);

    let restored = snapshots::restored(&snapshots::take(&server, "s"), chosen);
    for list in ["trash?", "holds?", "events?"] {
        assert_eq!(restored.all(list), server.all(list), "{list}");
    }
    cli(
        std::env::temp_dir(),
        &format!("audit verify claims --checkpoint {}:{}", checkpoint["seq"], checkpoint["hash"].as_str().unwrap()),
    )
    .against(&restored)
    .succeeds();
    restored.post(&format!("{entry}/restore")).is(200);
    assert!(read_back(&restored, "a", &[1, 2, 3]) == first);
}

#[test]
fn verify_finds_damage_in_the_trash() {
    let mut server = Server::start();
    server.store("a", [("f", "only copy")]);
    server.trash("a");
    server.harm(Harm::FlipByte, b"only copy");
    server.stop();
    assert!(cli_on(&server.backend, "verify").exits(7).0.contains("damaged file"));
}

#[test]
fn a_restore_and_an_erasure_of_one_entry_never_both_succeed() {
    for call in 0.. {
        let server = Server::start();
        let peer = server.peer();
        server.store("a", [("f", "x")]);
        let entry = server.trash("a");
        let restore = || server.post(&format!("{entry}/restore")).send().one_of([200, 404]).status;
        let erase = || (peer.delete(&entry).send().one_of([204, 404]).status, peer.sweep()).0;
        let Some(statuses) = server.probe.overtake(call, restore, erase) else { return assert!(call > 0) };
        server.reclaim();
        let expected = if server.contents("a") == Some(files([("f", "x")])) { [200, 404] } else { [404, 204] };
        assert_eq!(statuses, expected, "call {call}");
        server.assert_sound();
    }
}

#[test]
fn the_commands_delete_list_restore_and_erase() {
    let server = Server::start();
    let run = |arguments: &str| cli(std::env::temp_dir(), arguments).against(&server).succeeds();
    server.store("a", [("f", "1"), ("g", "2"), ("h", "3")]);
    assert_eq!(run("rm claims/a f"), "removed 1 file; a is at version 2\n");
    run("rm claims/a g --purge");
    run("rm claims/a");
    assert!(run("trash list claims").ends_with(" a\n"));
    assert_eq!(run("trash restore claims/a"), "restored; a is at version 4\n");
    assert_eq!(server.contents("a?version=1"), Some(files([("f", "1"), ("h", "3")])));
    let first = server.trash("a");
    server.store("a", [("f", "other")]);
    run("rm claims/a");
    let id = first.trim_start_matches("trash/");
    assert!(cli(std::env::temp_dir(), "trash erase claims/a").against(&server).exits(2).1.contains(id));
    run(&format!("trash erase claims {id}"));
    run("rm claims/a --purge");
    cli(std::env::temp_dir(), "trash restore claims/a").against(&server).exits(3);
}
