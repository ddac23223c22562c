//! Named holds and retention.

use crate::support::*;

fn hold(api: &Api, batch: &str, name: &str) -> Value {
    api.put(&format!("batches/{batch}/holds/{name}"))
        .json(json!({"reason": format!("because of {name}")}))
        .is(200)
        .json()
}

#[test]
fn ending_one_hold_leaves_the_other() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    hold(&server, "a", "smith");
    let held = hold(&server, "a", "jones");
    let jones = json!({"name": "jones", "reason": "because of jones", "actor": "admin", "on_behalf_of": null, "at": held["holds"][0]["at"]});
    assert_eq!((&held["version"], &held["holds"][0]), (&json!(3), &jones));
    assert_eq!(hold(&server, "a", "jones"), held);
    server.patch("batches/a", json!({"hold": true})).is(200);
    assert_eq!(pluck(&server.all("holds?limit=1"), "name"), json!(["default", "jones", "smith"]));

    assert_eq!(server.patch("batches/a", json!({"hold": false})).is(200).json()["hold"], true);
    assert_eq!(server.delete("batches/a/holds/smith").is(200).json()["holds"], json!([jones]));
    server.delete("batches/a/holds/smith").refused(404, "no hold");
    server.delete("batches/a").is(409);
    assert_eq!(
        ["smith", "jones"].map(|name| pluck(&server.all(&format!("batches?held_by={name}")), "batch")),
        [json!([]), json!(["a"])]
    );
    let released = server.delete("batches/a/holds/jones").is(200).json();
    assert_eq!((&released["version"], &released["hold"], server.all("holds?")), (&json!(7), &json!(false), json!([])));
    let events = server.all("events?action=hold");
    assert_eq!(
        json!([events[1]["hold"], events[1]["reason"], events[1]["version"]]),
        json!(["jones", "because of jones", 3])
    );
    server.assert_sound();
}

#[test]
fn a_caller_without_read_is_not_shown_the_holds_of_others() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    hold(&server, "a", "SECRET");
    let answer = server.grant("scanner", "claims", &["write"]).patch("batches/a", json!({"hold": true})).is(200).json();
    assert_eq!(pluck(&answer["holds"], "name"), json!(["default"]));
}

#[test]
fn one_call_holds_many_also_in_the_trash_and_one_releases_them() {
    let server = Server::start();
    in_parallel(8, |thread| {
        for n in (thread..1200).step_by(8) {
            let manifest = json!({"attributes": {"n": n, "long": "x".repeat(n % 2 * 600)}});
            server.post(&format!("batches/b{n:04}")).files_with([("f", "")], manifest).is(201);
        }
    });
    for batch in ["b0001", "b0002", "b1100"] {
        server.trash(batch);
    }
    server.store("b0001", [("f", "another life")]);
    let keeper = server.grant("keeper", "claims", &["retain"]);
    let answer = keeper.post("holds/listed").json(json!({"batches": ["b0001", "b0003", "typo"]})).is(200).json();
    assert_eq!(answer, json!({"held": 3, "missing": ["typo"], "next_cursor": null}));
    keeper.post("holds/all").json(json!({"prefix": "b"})).refused(403, "read");
    server.post("holds/all").json(json!({"reason": "nothing chosen"})).refused(400, "say what to hold");
    for _ in 0..2 {
        assert_eq!(server.post("holds/all").json(json!({"prefix": ""})).is(200).json()["held"], 1201);
    }
    assert_eq!(server.post("holds/few").json(json!({"prefix": "b00", "where": ["n<3"]})).is(200).json()["held"], 3);
    let counts = |hold: &Value| json!([hold["name"], hold["batch_count"], hold["trash_count"]]);
    let in_force = || keeper.all("holds?").as_array().unwrap().iter().map(counts).collect::<Value>();
    assert_eq!(in_force(), json!([["all", 1198, 3], ["few", 1, 2], ["listed", 2, 1]]));
    assert_eq!(server.json("batches/b0500")["version"], 2);

    assert_eq!(keeper.delete("holds/all").is(200).json(), json!({"released": 1201, "next_cursor": null}));
    assert_eq!(in_force(), json!([["few", 1, 2], ["listed", 2, 1]]));
    assert_eq!(pluck(&server.all("batches?hold=true"), "batch"), json!(["b0000", "b0001", "b0003"]));
    server.assert_sound();
}

#[test]
fn the_delays_stand_still_under_a_hold_and_start_again_at_its_release() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 1})).is(201);
    server.store("trashed", [("f", "x")]);
    let entry = server.trash("trashed");
    for content in ["first", "second"] {
        server.store("overwritten", [("f", content)]);
    }
    server.post("batches/expiring").files_with([("f", "x")], json!({"expires_at": server.after(WEEK)})).is(201);
    server.advance(6 * DAY);
    server.sweep();
    server.post("holds/case").json(json!({"prefix": ""})).is(200);
    server.advance(100 * DAY);
    server.sweep();
    assert_eq!(server.all("trash?")[0]["erase_at"], Value::Null);
    for path in [&entry, "batches/trashed?purge=true"] {
        server.delete(path).refused(409, "on hold");
    }
    server.delete("holds/case").is(200);
    server.advance(WEEK - HOUR);
    server.sweep();
    assert_eq!(pluck(&server.all("trash?"), "batch"), json!(["expiring", "trashed"]));
    server.get("batches/overwritten?version=1").is(200);
    server.advance(HOUR);
    server.sweep();
    assert_eq!(server.all("trash?"), json!([]));
    server.get("batches/overwritten?version=1").is(410);
}

/// Each way of losing the secret, which the batch `a` has in its first version: what leads up to it, and the last step.
type Loss = (fn(&Server) -> String, fn(&Api, &str) -> Call);

const LOSSES: [Loss; 9] = [
    (|_| "batches/a?purge=true".into(), Api::delete),
    (|_| "batches/a/files/f?purge=true".into(), Api::delete),
    (|_| "batches/a/redact".into(), |api, path| api.post(path).json(json!({"attributes": ["k"]}))),
    (|server| server.trash("a"), Api::delete),
    (|server| (server.trash("a"), "batches/a?purge=true".into()).1, Api::delete),
    (|server| (server.trash("a"), "?purge=true".into()).1, Api::delete),
    (|server| (server.trash("a"), server.advance(WEEK), "/v1/sweep".into()).2, Api::post),
    (|server| (server.store("a", [("f", "second")]), server.advance(WEEK), "/v1/sweep".into()).2, Api::post),
    (
        |server| {
            (
                server.patch("batches/a", json!({"expires_at": server.after(HOUR)})).is(200),
                server.advance(WEEK),
                server.advance(HOUR / 2),
                "/v1/sweep".into(),
            )
                .3
        },
        Api::post,
    ),
];

#[test]
fn whatever_is_there_when_a_hold_is_answered_stays_however_they_race() {
    for (way, (prepare, lose)) in LOSSES.into_iter().enumerate() {
        let server = Server::start();
        let peer = server.peer();
        server.put("").json(json!({"keep_versions": 1})).is(201);
        server.post("batches/a?attribute=k=SECRET").files([("f", "SECRET")]).is(201);
        let path = prepare(&server);
        let hold =
            || assert_eq!(peer.post("holds/case").json(json!({"batches": ["a"]})).is(200).json()["held"], 1, "{way}");
        let status = server.hooks.interleave(|step| step.writes_head(), || lose(&server, &path).send().status, hold);
        assert_eq!(status, if path == "/v1/sweep" { 200 } else { 409 }, "{way}");
        server.advance(100 * DAY);
        server.reclaim();
        if let Some(id) = server.all("trash?")[0]["id"].as_str() {
            server.post(&format!("trash/{id}/restore")).is(200);
        }
        assert_eq!(server.contents("a?version=1"), Some(files([("f", "SECRET")])), "{way}");
        assert_eq!(server.json("batches/a?version=1")["attributes"]["k"], "SECRET", "{way}");
    }
}

#[test]
fn a_bulk_hold_reaches_a_batch_that_is_deleted_or_restored_under_it() {
    for call in 0.. {
        let server = Server::start();
        let peer = server.peer();
        for batch in ["live", "trashed"] {
            server.store(batch, [("f", "x")]);
        }
        let entry = server.trash("trashed");
        let hold = || drop(server.post("holds/case").json(json!({"prefix": ""})).is(200));
        let swap = || drop((peer.delete("batches/live").send(), peer.post(&format!("{entry}/restore")).is(200)));
        let was_overtaken = server.probe.overtake(call, hold, swap).is_some();
        let held = &server.all("holds?")[0];
        assert_eq!(held["batch_count"].as_u64().unwrap() + held["trash_count"].as_u64().unwrap(), 2, "call {call}");
        if !was_overtaken {
            return;
        }
    }
}

#[test]
fn retention_comes_from_the_policy_ends_within_a_century_and_fixes_the_date() {
    let server = Server::start();
    server.set_clock("2030-01-01");
    server.store("held", [("f", "x")]);
    hold(&server, "held", "case");
    server.patch("", json!({"retain_seconds": 4_000_000_000_u64})).refused(400, "100 years");
    server.patch("", json!({"retain_seconds": DAY.as_secs()})).is(200);
    let migrated =
        server.post("batches/retained").files_with([("f", "x")], json!({"created_at": "2019-05-04"})).is(201).json();
    assert!(migrated["retain_until"].as_str().unwrap().starts_with("2030-01-02T"));
    server.patch("batches/retained", json!({"retain_until": "9037-01-01"})).refused(400, "100 years");
    server.patch("batches/retained", json!({"created_at": "2019-05-04"})).is(200);
    for batch in ["held", "retained"] {
        server.patch(&format!("batches/{batch}"), json!({"created_at": "2001-01-01"})).refused(409, "created_at");
    }
    server.advance(DAY);
    server.patch("batches/retained", json!({"created_at": "2001-01-01"})).is(200);
    let dates = json!({"before": "2019-05-04T00:00:00Z", "after": "2001-01-01T00:00:00Z"});
    assert_eq!(server.all("events?")[0]["created_at"], dates);
}

#[test]
fn the_commands_set_list_and_release_holds() {
    let server = Server::start();
    let folder = temp_dir();
    let run = |arguments: &str| cli(&folder, arguments).against(&server).succeeds();
    for batch in ["007", "b", "c"] {
        server.store(&format!("{batch}?attribute=k={batch}"), [("f", "x")]);
    }
    std::fs::write(folder.path().join("ids"), "\u{feff}007 \r\n\r\nb\r\nb\r\ntypo").unwrap();
    let (printed, complaint) = cli(&folder, "hold set claims listed --ids-from ids").against(&server).exits(3);
    assert!(printed == "held 2 batches\n" && complaint.contains("typo"), "{printed} {complaint}");
    assert_eq!(run("hold set claims/c one --reason why"), "held 1 batch\n");
    assert_eq!(run("hold set claims matching --where k!=b"), "held 2 batches\n");
    cli(&folder, "hold set claims everything").against(&server).exits(2);
    run("hold release claims/007 listed");
    assert_eq!(run("hold release claims matching"), "released 2 batches\n");
    assert_eq!(
        run("hold list claims").lines().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["listed", "one"]
    );
    cli(&folder, "rm claims/b").against(&server).exits(5);
    cli(&folder, "hold set claims typo --where kk=b").against(&server).exits(3);

    server.trash("007");
    server.store("007", [("f", "x")]);
    assert_eq!(run("hold set claims/007 both"), "held 2 batches\n");
    server.delete("batches/007/holds/both").is(200);
    server.delete("batches/007?purge=true").refused(409, "the trash has a batch");
    assert_eq!(run("hold release claims/007 both"), "released 1 batch\n");
}

#[test]
fn a_hold_or_a_restore_never_brings_an_erasure_forward() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 1})).is(201);
    for (batch, content) in ["deleted", "held", "restored"].into_iter().flat_map(|batch| [(batch, "1"), (batch, "2")]) {
        server.store(batch, [("f", content)]);
    }
    let entry = server.trash("restored");
    server.trash("deleted");
    let promised = server.json("trash?batch=deleted")["items"][0]["erase_at"].clone();
    server.advance(DAY);
    server.patch("", json!({"trash_seconds": 0})).is(200);
    server.advance(DAY);
    server.post("holds/h").json(json!({"batches": ["deleted", "held"]})).is(200);
    server.delete("holds/h").is(200);
    server.post(&format!("{entry}/restore")).is(200);
    let state = |status| {
        server.sweep();
        for batch in ["held", "restored"] {
            server.get(&format!("batches/{batch}?version=1")).is(status);
        }
        server.json("trash")["items"][0]["erase_at"].clone()
    };
    assert_eq!(state(200), promised);
    server.advance(WEEK);
    assert_eq!(state(410), Value::Null);
}

#[test]
fn a_call_on_many_passes_a_full_batch_and_is_applied_once() {
    let server = Server::start();
    for batch in ["a", "b", "c"] {
        server.store(batch, [("f", "x")]);
    }
    (0..32).for_each(|number| drop(hold(&server, "b", &format!("h{number}"))));
    let answer = server.post("holds/suit").json(json!({"prefix": ""})).header("idempotency-key", "1").is(200).json();
    assert_eq!(answer, json!({"held": 2, "full": ["b"], "next_cursor": null}));
    server.post("holds/suit").json(json!({"prefix": "a"})).header("idempotency-key", "1").is(422);

    let release = || server.delete("holds/suit").header("idempotency-key", "2").is(200).json()["released"].clone();
    assert_eq!(release(), 2);
    hold(&server, "a", "suit");
    assert_eq!(release(), 2);
    assert_eq!(server.json("batches/a")["hold"], true);
}
