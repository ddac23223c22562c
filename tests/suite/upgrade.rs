//! A format 1 store with something of everything, opened by this release. `make-format-1-rich.py` says what it holds.

use std::{fs, path::PathBuf};

use batchvault::backend::Backend;
use sha2::{Digest, Sha256};

use crate::{snapshots, support::*, tus};

const STAGES: [&str; 2] = ["swept", "unswept"];

fn fixture(inside: &str) -> PathBuf {
    project_path("tests/fixtures/format-1-rich").join(inside)
}

fn recorded(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

/// The clock stands where it did when the fixture was made, so nothing in it has run out.
fn unopened() -> Server {
    let server = Server::unopened(|folder| format_1_copy(&fixture("store"), folder));
    server.set_clock(recorded("answers.json")["at"].as_str().unwrap());
    server
}

fn upgraded() -> Server {
    let mut server = unopened();
    server.try_start().unwrap();
    server
}

/// Evens out the one way in which a list of versions has changed since format 1: it no longer names purged files.
pub fn forget_purged_names(versions: &mut Value, is_purged: impl Fn(&str) -> bool) {
    let is_kept = |name: &Value| !is_purged(name.as_str().unwrap());
    let versions = versions.as_array_mut().unwrap();
    let has_purge = |changes: &Value| changes["purged"].is_string() || changes["purged"] == true;
    for changes in versions.iter_mut().map(|version| &mut version["changes"]) {
        changes["purged"] = has_purge(changes).into();
        for list in ["added", "changed", "removed"] {
            changes[list].as_array_mut().unwrap().retain(is_kept);
        }
        changes["renamed"].as_object_mut().unwrap().retain(|from, to| !is_purged(from) && is_kept(to));
    }
    if versions.iter().any(|version| has_purge(&version["changes"])) {
        versions.iter_mut().for_each(|version| version["changes"]["counts"] = Value::Null);
    }
}

/// Takes out the fields that answers have gained since format 1. Other tests have those.
pub fn forget_new_fields(answer: &mut Value) {
    const NEW_FIELDS: [&str; 13] = [
        "holds",
        "trash_seconds",
        "retain_seconds",
        "trash_count",
        "trash_bytes",
        "undeleted",
        "redacted",
        "seq",
        "via",
        "request_id",
        "address",
        "last_used_at",
        "batch_attributes",
    ];
    match answer {
        Value::Object(fields) => {
            // Only a policy has this field, and there `attributes` is new too.
            fields.remove("index_content").inspect(|_| drop(fields.remove("attributes")));
            fields.retain(|name, _| !NEW_FIELDS.contains(&name.as_str()));
            fields.values_mut().for_each(forget_new_fields);
        }
        Value::Array(items) => items.iter_mut().for_each(forget_new_fields),
        _ => {}
    }
}

fn comparable(path: &str, mut answer: Value) -> Value {
    forget_new_fields(&mut answer);
    if path.contains("/versions") {
        forget_purged_names(&mut answer["items"], |name| name.starts_with("PURGED"));
    } else if path == "/v1/collections" {
        // Large attributes now count, and an unused pack does not. Other tests have those.
        let collections = answer["items"].as_array_mut().unwrap().iter_mut();
        collections.filter(|item| item["collection"] != "loans").for_each(|item| item["stored_bytes"] = Value::Null);
    }
    answer
}

/// `source` is `store` or `snapshot`.
#[track_caller]
fn assert_same_answers(api: &Api, source: &str) {
    for (path, expected) in recorded("answers.json")[source].as_object().unwrap() {
        let reply = api.get(path).send();
        let answer = match reply.status {
            200 if path.contains("/archive") => data_encoding::HEXLOWER.encode(&Sha256::digest(&reply.bytes)).into(),
            200 => reply.json(),
            status => status.into(),
        };
        assert_eq!(comparable(path, answer), comparable(path, expected.clone()), "{path}");
    }
}

#[track_caller]
fn assert_erasures_finish(server: &Server) {
    server.reclaim();
    let dump = server.dump();
    dump.assert_erased("ERASED");
    dump.assert_name_erased("PURGED");
    dump.assert_name_erased("DELETED");
    server.assert_sound();
}

#[test]
fn a_format_1_store_gives_the_same_answers_at_its_first_start_and_at_the_next() {
    let mut server = upgraded();
    assert_same_answers(&server, "store");
    server.restart();
    assert_same_answers(&server, "store");
    server.assert_sound();
}

#[test]
fn a_format_1_snapshot_restores_to_the_same_answers() {
    let server = snapshots::restored(fixture("snapshot").to_str().unwrap(), chosen);
    assert_same_answers(&server, "snapshot");
    assert_erasures_finish(&server);
}

#[test]
fn tokens_links_uploads_and_receipts_of_format_1_still_work() {
    let server = upgraded();
    let secrets = recorded("secrets.json");
    let secret = |name: &str| secrets[name].as_str().unwrap();
    let reader = server.with_token(secret("reader"));
    assert_eq!(reader.get("batches/history/files/a").is(200).text(), "a3");
    reader.delete("batches/history").is(403);
    server.with_token(secret("revoked")).get("batches/history").is(401);
    assert_eq!(server.with_token("").get(secret("link")).is(200).text(), "a3");

    let scanner = server.with_token(secret("scanner"));
    let upload = secret("upload");
    assert_eq!(tus::tus(&scanner, "HEAD", &format!("uploads/{upload}")).is(200).header("upload-offset"), "12");
    tus::append(&scanner, upload, 12, b"second half").is(204);
    scanner.patch("batches/video", json!({"files": {"v": {"upload": upload}}})).is(200);
    assert_eq!(server.contents("video"), Some(files([("v", "first half, second half")])));

    let count =
        |n: i64| server.post("counters/views").header("idempotency-key", "counted").json(json!({"add": {"n": n}}));
    assert_eq!(count(2).is(200).json()["values"], json!({"n": 7}));
    count(3).is(422);
    assert_eq!(server.json("counters/views")["values"], json!({"n": 17, "open": -3}));
    let repeat = server.put("batches/keyed/files/f").header("idempotency-key", "uploaded").body("first");
    assert_eq!(repeat.is(201).json()["version"], 1);
    assert_eq!(server.contents("keyed"), Some(files([("f", "second")])));

    server.advance(HOUR);
    server.with_token("").get(secret("link")).is(401);
}

#[test]
fn the_batches_of_a_format_1_store_go_on_from_where_they_were() {
    let server = upgraded();
    for batch in ["held", "retained"] {
        server.delete(&format!("batches/{batch}")).is(409);
    }
    for stage in STAGES {
        assert_eq!(server.store(&format!("deleted-{stage}"), [("new", "new")])["version"], 3);
        assert_eq!(server.contents(&format!("deleted-{stage}")), Some(files([("new", "new")])));
    }
    let next = server.post("/v1/collections/loans/batches").files([("f", "next")]).is(201).json();
    assert_eq!(next["batch"], "0000000002");
    let third = server.json("batches/attributes?version=3")["attributes"].clone();
    assert_eq!(server.patch("batches/attributes", json!({"restore": 3})).is(200).json()["attributes"], third);

    // This file was b, then a, then b again, and is now last.
    server.purge("history", "last");
    for version in 1..=9 {
        let contents = server.contents(&format!("history?version={version}")).unwrap();
        assert!(contents.values().all(|content| content != b"b1"), "version {version}");
        assert!(contents.values().any(|content| content.starts_with(b"a")), "version {version}");
    }
    server.reclaim();
    server.assert_sound();

    server.patch("batches/held", json!({"hold": false})).is(200);
    for batch in pluck(&server.all("batches?"), "batch").as_array().unwrap() {
        server.delete(&format!("batches/{}", batch.as_str().unwrap().replace('/', "%2F"))).send().one_of([204, 409]);
    }
    server.pass_a_day();
    assert_eq!(server.stored_bytes(), "retained".len() as u64);
    server.assert_sound();
}

#[test]
fn format_1_gives_its_holds_a_name_its_events_a_chain_and_the_trash_nothing() {
    let server = upgraded();
    let hold = server.json("batches/held")["holds"][0].clone();
    assert_eq!(json!([hold["name"], hold["actor"]]), json!(["default", "admin"]));
    assert_eq!(server.all("holds?"), json!([{"name": "default", "batch_count": 1, "trash_count": 0}]));
    assert_eq!(pluck(&server.all("batches?held_by=default"), "batch"), json!(["held"]));
    assert_eq!((server.all("trash?"), &server.json("")["trash_seconds"]), (json!([]), &json!(604_800)));
    let time = |record: &Value| record["at"].as_str().unwrap().parse::<batchvault::model::Time>().unwrap();
    assert!(server.proven_records().iter().map(time).is_sorted());

    for stage in STAGES {
        for batch in ["purged", "deleted", "reborn"] {
            server.post(&format!("batches/{batch}-{stage}/redact")).json(json!({"names": "*"})).is(200);
        }
    }
    let overtaken = server.all("/v1/collections/overtaken/batches?")[0]["batch"].clone();
    server
        .post(&format!("/v1/collections/overtaken/batches/{}/redact", overtaken.as_str().unwrap()))
        .json(json!({"names": "*"}))
        .is(200);
    server.post("batches/keyed/redact").json(json!({"attributes": ["any"]})).is(200);
    server.put("batches/keyed/files/f").header("idempotency-key", "uploaded").body("first").is(410);
    server.reclaim();
    ["PURGED", "DELETED"].into_iter().for_each(|name| server.dump().assert_erased(name));
    server.assert_sound();
}

#[test]
fn what_had_expired_before_the_upgrade_does_not_enter_the_trash() {
    let mut server = unopened();
    server.set_clock("3000-01-01");
    server.try_start().unwrap();
    assert!(!server.all("events?action=expire").as_array().unwrap().is_empty());
    assert_eq!((server.all("trash?"), &server.json("")["trash_bytes"]), (json!([]), &json!(0)));
    server.reclaim();
    server.assert_sound();
}

#[test]
fn files_that_were_purged_in_format_1_lose_their_names_and_bytes() {
    let server = upgraded();
    for stage in STAGES {
        let versions = server.all(&format!("batches/purged-{stage}/versions?"));
        assert!(!versions.to_string().contains("PURGED"), "{versions}");
        let purges = pluck(&pluck(&versions, "changes"), "purged");
        assert_eq!(purges, json!([true, true, true, false, false, false, false, false]));
    }
    assert_erasures_finish(&server);
    for stage in STAGES {
        let kept = files([("kept", "kept"), ("twin", "twin"), ("beside-empty", "beside")]);
        assert_eq!(server.contents(&format!("purged-{stage}")), Some(kept));
        assert!(server.all("events?action=purge").to_string().contains(&format!("PURGED-{stage}-last-name")));
    }
}

#[test]
fn a_pack_that_format_1_left_owned_but_unused_is_erased() {
    let server = upgraded();
    server.reclaim();
    assert_eq!(server.json("/v1/collections/overtaken")["stored_bytes"], 8000);
    assert_eq!(server.dump().packs_with("OVERTAKEN 0").len(), 1);
    server.assert_sound();
}

#[test]
fn an_upgrade_that_is_stopped_after_any_write_finishes_at_the_next_start() {
    for writes in 0..1000 {
        println!("stopped after {writes} writes");
        let mut server = unopened();
        server.probe.cut_off_after(writes);
        if server.try_start().is_ok() {
            return assert!(writes > 1, "the first start wrote too little to have upgraded anything");
        }
        server.probe.end_failures();
        server.restart();
        assert_same_answers(&server, "store");
        assert_erasures_finish(&server);
    }
    panic!("the upgrade never finished");
}

#[test]
fn two_servers_that_start_at_once_upgrade_a_store_once() {
    for _ in 0..3 {
        let mut server = unopened();
        let peer = server.start_with_peer();
        assert_same_answers(&server, "store");
        assert_same_answers(&peer, "store");
        assert_erasures_finish(&peer);
    }
}

#[test]
fn a_format_1_store_with_a_damaged_journal_is_repaired_and_upgraded() {
    let mut server = Server::unopened(embedded);
    server.set_clock(recorded("answers.json")["at"].as_str().unwrap());
    write_folder(server.path(""), &read_folder(fixture("store")));
    flip_byte(&server.path("journal/0000000006.segment"), 9000);
    assert!(server.try_start().is_err());
    let said = cli_on(&server.backend, "repair").succeeds();
    assert!(!said.contains("nothing was lost"), "{said}");
    server.restart();
    assert_eq!(server.get("batches/history/files/a").is(200).text(), "a3");
    server.reclaim();
    server.assert_sound();
}

#[test]
fn a_command_that_is_refused_leaves_a_format_1_store_to_its_release() {
    let server = unopened();
    let snapshot = fixture("snapshot");
    let restore = format!("restore {}", snapshot.display());
    assert!(cli_on(&server.backend, &restore).exits(1).1.contains("already holds a store"));
    let Some(url) = &server.backend.index else {
        return assert!(read_folder(server.path("journal")) == read_folder(fixture("store/journal")));
    };
    assert!(cli_on(&server.backend, "verify").exits(1).1.contains("may be in use"));
    let mistyped = Backend { packs: Some(new_prefix()), ..server.backend.clone() };
    assert!(cli_on(&mistyped, "serve --listen 127.0.0.1:0").exits(7).1.contains("no store.json"));
    runtime().block_on(async { postgres(url).await.batch_execute("SELECT FROM batchvault_rows").await.unwrap() });
}
