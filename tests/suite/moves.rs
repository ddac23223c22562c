//! Moving and copying files between batches.

use crate::support::*;

fn take(api: &Api, batch: &str, name: &str, from: Value) -> Call {
    api.patch(&format!("batches/{batch}"), json!({"files": {name: {"from": from}}}))
}

#[test]
fn a_copy_has_the_attributes_and_the_time_and_owns_its_bytes() {
    let server = Server::start();
    let manifest = json!({"files": {"p1": {"attributes": {"page": 1, "side": "front"}, "modified_at": "2020-01-01"}}});
    let stored = files([("p1", noise(1, 700_000)), ("p2", Vec::new()), ("p3", noise(1, 700_000))]);
    server.post("batches/a").files_with(&stored, manifest).is(201);
    server.store("a", [("p1", "second")]);
    let from = |name: &str| json!({"collection": "claims", "batch": "a", "name": name, "version": 1});
    let change = json!({"files": {"p1": {"from": from("p1"), "attributes": {"page": 9}}, "p2": {"from": from("p2")},
        "p3": {"from": from("p3")}, "again": {"from": from("p3")}}});
    let copy = || server.patch("/v1/collections/loans/batches/b", change.clone()).is(200).json();
    let copied = copy();
    let file = &copied["files"][1];
    assert_eq!(
        json!([file["attributes"], file["modified_at"]]),
        json!([{"page": 9, "side": "front"}, "2020-01-01T00:00:00Z"])
    );
    assert_eq!((copy(), &server.json("batches/a")["version"]), (copied, &json!(2)));

    server.delete("batches/a?purge=true").is(204);
    server.reclaim();
    let mut arrived = untar(&server.get("/v1/collections/loans/batches/b/archive?format=tar").is(200).bytes);
    assert!(arrived.remove("again").as_ref() == stored.get("p3") && arrived == stored);
    let [sent, got] = ["claims", "loans"].map(|name| server.all(&format!("/v1/collections/{name}/events?action=copy")));
    assert_eq!(pluck(&sent, "to"), json!([{"collection": "loans", "batch": "b", "version": 1, "moved": false}]));
    assert_eq!(pluck(&got, "from"), json!([{"collection": "claims", "batch": "a", "version": 1, "moved": false}]));
    server.assert_sound();
}

#[test]
fn a_move_gives_both_batches_a_version_and_the_source_keeps_its_history() {
    let server = Server::start();
    server.store("a", [("f", "first"), ("g", "stays")]);
    server.store("a", [("f", "second")]);
    let moved = |version: u64| take(&server, "b", "f", json!({"batch": "a", "version": version, "remove": true}));
    moved(1).refused(409, "no longer");
    assert_eq!(server.contents("b"), None);
    let answers = [(); 2].map(|()| moved(2).header("idempotency-key", "k").is(200).json());
    assert_eq!(answers[0], answers[1]);
    moved(2).is(409);
    take(&server, "b", "f", json!({"batch": "a", "remove": true})).refused(404, "no file");
    assert_eq!(
        [server.contents("a"), server.contents("b")],
        [Some(files([("g", "stays")])), Some(files([("f", "second")]))]
    );
    assert_eq!(server.contents("a?version=2").unwrap()["f"], b"second");
    assert_eq!(
        pluck(&server.all("events?batch=a&name=f&limit=1"), "action"),
        json!(["copy", "write", "write", "write"])
    );

    // The destination has the file already, so only the source changes.
    take(&server, "b", "g", json!({"batch": "a"})).is(200);
    assert_eq!(take(&server, "b", "g", json!({"batch": "a", "remove": true})).is(200).json()["version"], 2);
    assert_eq!(server.contents("a"), Some(Files::new()));
    take(&server, "b", "h", json!({"batch": "b", "name": "g", "remove": true})).refused(400, "rename");
    server
        .post("batches/b")
        .files_with([("f", "x")], json!({"files": {"f": {"from": {"batch": "a"}}}}))
        .refused(400, "both");
    server.assert_sound();
}

#[test]
fn taking_needs_read_on_the_source_and_write_to_remove_and_room_in_the_destination() {
    let server = Server::start();
    server.post("/v1/collections/loans/batches/a").files([("f", "12345")]).is(201);
    server.put("").json(json!({"quota_bytes": 9})).is(201);
    let from = |remove: bool| json!({"collection": "loans", "batch": "a", "remove": remove});
    let blind = server.grant("blind", "*", &["write"]);
    let outsider = server.grant("outsider", "claims", &["admin"]);
    let filer = server.grant("filer", "*", &["read", "append"]);
    for api in [&blind, &outsider] {
        take(api, "b", "f", from(false)).refused(403, "read right on \"loans\"");
    }
    take(&filer, "b", "f", from(true)).refused(403, "write right on \"loans\"");
    take(&filer, "b", "f", from(false)).is(200);
    take(&server, "c", "f", from(true)).is(507);
    assert_eq!(server.json("/v1/collections/loans/batches/a")["version"], 1);
}

#[test]
fn a_damaged_source_is_not_copied() {
    let server = Server::start();
    server.store("a", [("f", "only copy")]);
    server.harm(Harm::FlipByte, b"only copy");
    take(&server, "b", "f", json!({"batch": "a", "remove": true})).refused(500, "damaged");
    assert_eq!((server.contents("b"), &server.json("batches/a")["file_count"]), (None, &json!(1)));
}

fn holders(api: &Api) -> Vec<&'static str> {
    ["a", "b", "c"]
        .into_iter()
        .filter(|batch| api.contents(batch).is_some_and(|files| files.contains_key("f")))
        .collect()
}

#[test]
fn a_move_that_is_killed_after_any_write_leaves_the_file_in_one_batch() {
    for writes in 0.. {
        let mut server = Server::start();
        server.store("a", [("f", "x")]);
        server.probe.cut_off_after(writes);
        let moved = |server: &Server| {
            take(server, "b", "f", json!({"batch": "a", "remove": true})).header("idempotency-key", "k").send()
        };
        let status = moved(&server).one_of([200, 503]).status;
        server.probe.end_failures();
        server.restart();
        assert_eq!(holders(&server).len(), 1, "after {writes} writes");
        moved(&server).is(200);
        assert_eq!(holders(&server), ["b"]);
        server.assert_sound();
        if status == 200 {
            return assert!(writes > 1);
        }
    }
}

#[test]
fn of_two_moves_of_one_file_only_one_succeeds_and_a_purged_file_is_not_moved() {
    for rival in ["move", "purge"] {
        for call in 0.. {
            let server = Server::start();
            let peer = server.peer();
            server.store("a", [("f", "x")]);
            let moved = |api: &Api, batch| {
                take(api, batch, "f", json!({"batch": "a", "remove": true})).send().one_of([200, 404, 409]).status
            };
            let other = || {
                if rival == "move" {
                    moved(&peer, "c")
                } else {
                    peer.delete("batches/a/files/f?purge=true").send().status
                }
            };
            let Some(statuses) = server.probe.overtake(call, || moved(&server, "b"), other) else {
                assert!(call > 0);
                break;
            };
            let expected = match (statuses, rival) {
                ([200, _], _) => vec!["b"],
                (_, "move") => vec!["c"],
                _ => Vec::new(),
            };
            assert!(
                holders(&server) == expected && (rival == "purge" || statuses != [200; 2]),
                "{rival} at call {call}"
            );
            server.reclaim();
            server.assert_sound();
        }
    }
}

#[test]
fn moves_in_both_directions_get_their_turn_beside_busy_writers() {
    let server = Server::start();
    let peer = server.peer();
    for batch in ["a", "b"] {
        server.store(batch, [(format!("of-{batch}"), batch)]);
    }
    let movers = std::sync::atomic::AtomicUsize::new(2);
    in_parallel(8, |thread| {
        let api: &Api = if thread % 3 == 0 { &server } else { &peer };
        let mut batches = if thread % 2 == 0 { ["a", "b"] } else { ["b", "a"] };
        if thread < 2 {
            let name = format!("of-{}", batches[0]);
            let statuses = [(); 6].map(|()| {
                batches.reverse();
                take(api, batches[0], &name, json!({"batch": batches[1], "remove": true})).send().status
            });
            movers.fetch_sub(1, std::sync::atomic::Ordering::Relaxed);
            return assert_eq!(statuses, [200; 6]);
        }
        for n in (0..5000).take_while(|_| movers.load(std::sync::atomic::Ordering::Relaxed) > 0) {
            api.patch(&format!("batches/{}", batches[0]), json!({"attributes": {thread.to_string(): n}})).is(200);
        }
    });
    assert_eq!(server.contents("a"), Some(files([("of-a", "a")])));
    server.assert_sound();
}

#[test]
fn the_commands_copy_and_move() {
    let server = Server::start();
    let run = |arguments: &str| cli(std::env::temp_dir(), arguments).against(&server).succeeds();
    server.store("a", [("f", "1"), ("g", "2")]);
    assert_eq!(run("cp claims/a claims/b f g"), "copied 2 files; b is at version 1\n");
    run("mv claims/a claims/c f --as renamed");
    assert_eq!(
        [server.contents("a"), server.contents("c")],
        [Some(files([("g", "2")])), Some(files([("renamed", "1")]))]
    );
    cli(std::env::temp_dir(), "mv claims/a claims/c f").against(&server).exits(3);
}

#[test]
fn a_file_that_replaces_another_has_only_its_own_attributes_and_the_command_asks_first() {
    let server = Server::start();
    for (batch, attributes) in [("a", json!({"page": 1})), ("b", json!({"claimant": "Jones"}))] {
        server.store(batch, [("p1", batch)]);
        server.patch(&format!("batches/{batch}"), json!({"files": {"p1": {"attributes": attributes}}})).is(200);
    }
    cli(std::env::temp_dir(), "mv claims/a claims/b p1").against(&server).exits(5);
    cli(std::env::temp_dir(), "mv claims/a claims/b p1 --overwrite").against(&server).succeeds();
    assert_eq!(server.json("batches/b")["files"][0]["attributes"], json!({"page": 1}));
}
