//! The feed of changes, and `batchvault watch`.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use itertools::Itertools;

use crate::{snapshots, support::*};

fn actions(page: &Value) -> Value {
    pluck(&page["items"], "action")
}

#[test]
fn the_feed_has_changes_and_neither_reads_nor_refusals() {
    let server = Server::start();
    server.get("changes").refused(404, "no collection");
    server.put("").json(json!({"audit_reads": true})).is(201);
    server.store("a", [("f", "x")]);
    server.json("batches/a");
    server.post("batches/a/links").json(json!({})).send();
    server.grant("stranger", "claims", &["audit"]).get("changes").is(403);
    server
        .patch(
            "/v1/collections/loans/batches/l",
            json!({"files": {"f": {"from": {"collection": "claims", "batch": "a"}}}}),
        )
        .is(200);
    server.put("batches/a/annotations/ocr/f").json(json!({})).is(204);
    server.trash("a");
    let page = server.json("changes");
    assert_eq!(actions(&page), json!(["create_collection", "write", "annotate", "delete"]));
    assert_eq!(
        page["items"][1],
        json!({"seq": 2, "at": page["items"][1]["at"], "action": "write", "batch": "a", "version": 1})
    );
    assert_eq!(page["last_seq"], server.json("events/checkpoint")["seq"]);

    let first = server.json("changes?limit=2");
    assert_eq!(actions(&server.json(&format!("changes?after={}", first["last_seq"]))), json!(["annotate", "delete"]));
    assert_eq!(
        server.json("changes?after=now"),
        json!({"items": [], "last_seq": page["last_seq"], "epoch": page["epoch"]})
    );
    server.get("changes?after=1000").refused(409, "the log ends at entry");
    for query in ["after=-1", "after=latest", "wait=31", "wait=-1", "wait=NaN", "limit=0", "epoch=1", "after="] {
        server.get(&format!("changes?{query}")).is(400);
    }
    server.delete("?purge=true").is(204);
    assert_eq!(
        actions(&server.json(&format!("changes?after={}", page["last_seq"]))),
        json!(["erase", "delete_collection"])
    );
}

#[test]
fn a_long_run_of_reads_gives_no_empty_page_and_is_not_read() {
    let server = Server::start();
    server.put("").json(json!({"audit_reads": true})).is(201);
    server.store("a", [("f", "x")]);
    let after = server.json("changes")["last_seq"].clone();
    for _ in 0..10 {
        server.post("multiget").json(json!({"items": vec![json!({"batch": "a"}); 1000]})).is(200);
    }
    server.store("b", [("f", "x")]);
    assert_eq!(server.json("events/checkpoint")["seq"], 10_003);
    let cost = server.probe.cost_of(|| {
        assert_eq!(pluck(&server.json(&format!("changes?after={after}"))["items"], "seq"), json!([10_003]))
    });
    assert!(cost.scanned_rows < 1500, "{cost:?}");
}

#[test]
fn a_reader_sees_each_change_of_200_writers_on_two_servers_once_and_in_order() {
    const WRITERS: usize = 200;
    const ROUNDS: usize = 3;
    let mut server = Server::unopened(chosen);
    let peer = server.start_with_peer();
    let servers = [&server.api, &peer.api];
    server.put("").json(json!({})).is(201);
    let finished = AtomicUsize::new(0);
    let seen = in_parallel(WRITERS + 1, |thread| {
        let mut seen = Vec::new();
        if thread < WRITERS {
            let _count = Finally(|| _ = finished.fetch_add(1, Relaxed));
            for round in 0..ROUNDS {
                servers[(thread + round) % 2].put(&format!("batches/{}/files/{thread}-{round}", thread % 50)).is(201);
            }
            return seen;
        }
        let mut after = json!(1);
        for turn in 0.. {
            let is_last = finished.load(Relaxed) == WRITERS;
            let page = servers[turn % 2].json(&format!("changes?limit=37&wait=0.1&after={after}"));
            after = page["last_seq"].clone();
            seen.extend(page["items"].as_array().unwrap().clone());
            if is_last && page["items"] == json!([]) {
                break;
            }
        }
        seen
    });
    assert_eq!(seen[WRITERS].len(), WRITERS * ROUNDS);
    assert_each_once_and_in_order(&seen[WRITERS]);
}

/// Returns the last version of each batch.
pub fn assert_each_once_and_in_order(writes: &[Value]) -> BTreeMap<String, u64> {
    assert!(writes.iter().map(|item| item["seq"].as_u64()).tuple_windows().all(|(earlier, later)| earlier < later));
    let mut versions = BTreeMap::new();
    for item in writes {
        let version = versions.entry(item["batch"].as_str().unwrap().to_owned()).or_default();
        *version += 1;
        assert_eq!(item["version"], *version, "{item}");
    }
    versions
}

#[test]
fn a_change_that_commits_late_comes_after_those_that_were_read_meanwhile() {
    with_each_rival(Server::start, |server, rival| {
        server.put("").json(json!({})).is(201);
        let mut after = json!(0);
        server.hooks.interleave(
            |step| step.writes_head(),
            || server.store("late", [("f", "")]),
            || {
                rival.store("prompt", [("f", "")]);
                after = rival.json("changes")["last_seq"].clone();
            },
        );
        assert_eq!(pluck(&rival.json(&format!("changes?after={after}"))["items"], "batch"), json!(["late"]));
    });
}

#[test]
fn a_wait_ends_with_a_change_on_any_server_and_not_with_a_read() {
    with_each_rival(Server::start, |server, rival| {
        server.put("").json(json!({"audit_reads": true})).is(201);
        server.store("a", [("f", "x")]);
        let waiting = server.open("GET", "changes?after=2&wait=30", "");
        rival.json("batches/a");
        assert_eq!(server.json("changes?after=2&wait=0.3")["items"], json!([]));
        rival.store("b", [("f", "x")]);
        // The rival numbers it, so it is in no outbox for long.
        rival.json("events/checkpoint");
        assert!(read_to_end(waiting).contains(r#""action":"write","batch":"b""#));
    });
}

#[test]
fn waiting_readers_share_their_index_calls_and_are_answered_at_a_shutdown() {
    let mut server = Server::start();
    server.put("").json(json!({})).is(201);
    let waiting = (0..300).map(|_| server.open("GET", "changes?after=1&wait=30", "")).collect_vec();
    eventually("all are connected", || server.metric("connections") > 300.0);
    eventually("they are idle", || server.probe.cost_of(|| std::thread::sleep(Duration::from_millis(500))).calls < 20);
    server.stop();
    for socket in waiting {
        let answer = read_to_end(socket);
        assert!(
            answer.starts_with("HTTP/1.1 200")
                && answer.contains("connection: close")
                && answer.contains(r#""items":[]"#),
            "{answer}"
        );
    }
}

#[test]
fn watch_goes_on_from_its_state_and_stops_at_a_restore() {
    let server = Server::start();
    let folder = temp_dir();
    server.store("a", [("f", "x")]);
    let watch = |api: &Api, flags: &str| {
        let mut command = cli(&folder, &format!("watch claims --state place {flags}"));
        command.against(api);
        command
    };
    assert_eq!(watch(&server, "--once").succeeds().lines().count(), 2);
    let snapshot = snapshots::take(&server, "early");
    server.store("b", [("f", "x")]);
    let mut following = watch(&server, "").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(following.stdout.take().unwrap()).lines();
    let mut next_batch = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap()["batch"].clone();
    assert_eq!(next_batch(), "b");
    server.store("c", [("f", "x")]);
    assert_eq!(next_batch(), "c");
    eventually("its place is saved", || std::fs::read_to_string(folder.path().join("place")).unwrap().contains(":4}"));
    following.kill().and_then(|()| following.wait()).unwrap();
    assert_eq!(watch(&server, "--once").succeeds(), "");
    assert!(cli(&folder, "watch loans --state place").against(&server).exits(2).1.contains("another collection"));

    let restored = snapshots::restored(&snapshot, chosen);
    (0..5).for_each(|batch| _ = restored.store(&batch.to_string(), [("f", "x")]));
    assert!(watch(&restored, "").exits(5).1.contains("has been restored"));
    assert_eq!(pluck(&restored.json("changes?limit=3")["items"], "batch"), json!([null, "a", "0"]));
}

#[test]
fn a_token_that_is_revoked_during_a_wait_learns_nothing_more() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    let waiting = server.grant("reader", "claims", &["read"]).open("GET", "changes?after=2&wait=30", "");
    std::thread::sleep(Duration::from_millis(300));
    server.delete("/v1/tokens/reader").is(204);
    server.store("later", [("f", "x")]);
    assert!(read_to_end(waiting).starts_with("HTTP/1.1 401"));
}
