//! Gates.

use super::{assert_all_end, lines_of, status, table};
use crate::{support::*, tus};

const VIRUS: &str = "X5O!P%@AP-test-virus";
const SCANNER: &str =
    "if grep -q test-virus; then echo \"stream: $BATCHVAULT_NAME FOUND\"; echo at /opt/scan >&2; exit 1; fi";

#[test]
fn a_gate_sees_every_way_in_and_a_refusal_stores_nothing() {
    let folder = temp_dir();
    let mut server = Server::start();
    server.set_hooks(&folder, &table("gate", "virus", SCANNER, ""));
    server.post("/v1/collections/ungated/batches/a").files([("bad", VIRUS)]).is(201);
    let large = [noise(0, 3_000_000), VIRUS.into()].concat();
    let mixed = files([("good", "fine"), ("bad", VIRUS), ("empty", "")]);
    server.store("a", [("good", "fine"), ("empty", "")]);
    let upload = tus::begin(&server, VIRUS.len());
    tus::append(&server, &upload, 0, VIRUS.as_bytes()).is(204);
    let packs = server.pack_count();
    let ways = [
        server.post("batches/a").files(&mixed),
        server.put("batches/new").files(&mixed),
        server.post("batches").files(&mixed),
        server.post("batches/a").body(tar_of(&mixed)),
        server.put("batches/a/files/bad").body(large),
        server.patch("batches/a", json!({"files": {"bad": {"upload": upload}}})),
        server.patch("batches/a", json!({"files": {"bad": {"from": {"collection": "ungated", "batch": "a"}}}})),
        server.patch(
            "batches/a",
            json!({"files": {"bad": {"from": {"collection": "ungated", "batch": "a", "remove": true}}}}),
        ),
    ];
    let count = ways.len();
    for way in ways {
        let problem = way.refused(422, "the gate \"virus\" refused \"bad\": stream: bad FOUND");
        assert!(problem["code"] == "refused" && !problem.to_string().contains("/opt/scan"));
    }
    assert_eq!((server.pack_count(), pluck(&server.all("batches?"), "version")), (packs, json!([1])));
    assert_eq!(server.json("/v1/collections/ungated/batches/a")["version"], 1);
    assert_eq!(pluck(&server.all("events?action=refused"), "hook"), json!(vec!["virus"; count]));
    // Under no batch, nothing could redact the name.
    assert_eq!(server.all("events?action=refused&name=bad").as_array().unwrap().len(), count - 1);
    assert_eq!(pluck(&server.json("changes")["items"], "action"), json!(["create_collection", "write"]));

    // The id has never had a batch, and the log still has a name under it.
    assert_eq!(server.post("batches/new/redact").json(json!({"names": "*"})).is(200).json()["blanked"], 1);
    assert_eq!(server.store("new", [("good", "fine")])["version"], 1);
    server.assert_sound();
}

#[test]
fn a_broken_gate_refuses_and_tells_only_the_operator_why() {
    let folder = temp_dir();
    let mut server = Server::start();
    let script = r#"case $BATCHVAULT_NAME in
        down) echo cannot reach /run/clamd.sock >&2; exit 2;;
        killed) kill -9 $$;;
        slow) sleep 600 & echo $! >> left; wait;;
        flood) yes;;
        hasty) sleep 600 & echo $! >> left;;
    esac"#;
    let missing =
        "[[gate]]\nname = 'missing'\ncollections = ['claims']\ntypes = ['application/pdf']\ncommand = ['./absent']";
    server.set_hooks(&folder, &(table("gate", "g", script, "timeout_seconds = 2") + missing));
    for (name, cause) in [("down", "clamd.sock"), ("killed", "signal"), ("slow", "more than 2s"), ("flood", "1 MiB")] {
        let problem = server.put(&format!("batches/a/files/{name}")).body("x").refused(503, "could not check");
        assert!(problem["code"] == "gate_failed" && !problem.to_string().contains(cause));
        assert!(status(&server, "g")["last_error"].as_str().unwrap().contains(cause));
    }
    server.put("batches/a/files/f").body("%PDF-1.4\n").refused(503, "\"missing\"");
    assert_eq!((server.contents("a"), server.metric("hook_failed{hook=\"g\"}")), (None, 4.0));
    assert_eq!(server.all("events?action=refused").as_array().unwrap().len(), 5);
    server.put("batches/a/files/hasty").body(noise(0, 3_000_000)).is(201);
    assert_all_end(&lines_of(&folder, "left"));
}

#[test]
fn uploads_do_not_pile_up_before_a_gate_that_hangs() {
    let folder = temp_dir();
    let mut server = Server::start();
    let hanging = table("gate", "g", "echo >> runs; sleep 600", "timeout_seconds = 1\nconcurrency = 1");
    server.set_hooks(&folder, &hanging);
    in_parallel(20, |number| {
        server.put(&format!("batches/{number}/files/f")).body("x").refused(503, "could not check")
    });
    assert!(lines_of(&folder, "runs").len() < 10);
}
