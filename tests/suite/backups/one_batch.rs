//! Restoring one batch into a running server.

use batchvault::index::Op;

use super::{Safe, back_up};
use crate::{snapshots, support::*};

fn stock(api: &Api) {
    let manifest = json!({"attributes": {"ssn": "078-05-1120", "city": "Oslo"}, "files": {"f": {"attributes": {"ssn": "219-09-9999"}}}});
    api.post("batches/a")
        .files_with([("f", noise(1, 300_000)), ("g", noise(2, 10)), ("empty", vec![])], manifest)
        .is(201);
    api.store("a", [("g", noise(3, 10)), ("twin", noise(1, 300_000))]);
    api.patch("batches/a", json!({"rename": {"f": "h"}})).is(200);
    api.put("batches/a/annotations/ocr/h").json(json!({"text": "words that were read"})).is(204);
}

fn history(api: &Api, batch: &str) -> Value {
    let of_version = |version| {
        let archive = api.get(&format!("batches/{batch}/archive?version={version}")).is(200).bytes;
        let listing = api.json(&format!("batches/{batch}?version={version}&annotations=ocr"));
        json!([blake3::hash(&archive).to_string(), listing["files"], listing["attributes"], listing["created_at"]])
    };
    (1..=3).map(of_version).collect()
}

#[test]
fn an_erased_batch_comes_back_with_its_history_and_never_over_a_live_one() {
    let safe = Safe::new();
    let server = safe.server();
    server.put("").json(json!({"index_content": true})).is(201);
    stock(&server);
    let before = history(&server, "a");
    let versions = server.all("batches/a/versions?");
    back_up(&server);
    let restore =
        |flags: &str, code| safe.cli(&format!("restore R --batch claims/a {flags}")).against(&server).exits(code);
    assert!(restore("", 5).1.contains("--as"));
    restore("--as copy", 0);
    assert_eq!(history(&server, "copy"), before);
    server.delete("batches/a").is(204);
    assert!(restore("", 5).1.contains("trash"));

    server.delete("batches/a?purge=true").is(204);
    back_up(&server);
    assert!(restore("", 0).1.contains("erased"));
    assert_eq!((history(&server, "a"), server.all("batches/a/versions?")), (before.clone(), versions));
    assert_eq!(pluck(&server.all("batches?where=city=Oslo"), "batch"), json!(["a", "copy"]));
    let event = &server.all("events?action=restore")[0];
    assert!(event["batch"] == "a" && event["actor"] == "admin" && event["detail"].to_string().contains("erased"));
    assert_eq!(server.store("a", [("new", "x")])["version"], 4);
    server.pass_a_day();
    assert_eq!(history(&server, "a"), before);
    server.assert_sound();
    safe.cli("restore R --batch claims/none").against(&server).exits(3);
}

#[test]
fn what_was_redacted_since_never_reaches_the_disk_and_what_was_purged_is_announced() {
    let server = Server::start();
    stock(&server);
    let folder = temp_dir();
    let snapshot = snapshots::take(&server, "s");
    let snapshot = match server.backend.packs {
        Some(_) => snapshot,
        None => shell(&folder, &format!("mv {snapshot} s; realpath s")).succeeds(),
    };
    server.purge("a", "g");
    server.post("batches/a/redact").json(json!({"attributes": ["ssn"]})).is(200);
    server.delete("batches/a?purge=true").is(204);
    server.post("batches/a/redact").json(json!({"annotations": ["ocr"]})).is(200);
    server.reclaim();
    for (flags, batch, version) in [("", "a", 6), ("--as b", "b", 4)] {
        let errors = cli(&folder, &format!("restore {snapshot} --batch claims/a {flags}")).against(&server).exits(0).1;
        assert!(errors.contains("purged since may be back") && errors.contains("\"ssn\", \"ocr\""), "{errors}");
        let now = server.json(&format!("batches/{batch}"));
        assert_eq!(
            json!([now["version"], now["attributes"], now["file_count"]]),
            json!([version, {"city": "Oslo"}, 4])
        );
    }
    server.get("batches/a?version=4").is(404);
    let dump = server.dump();
    ["078-05-1120", "219-09-9999", "words that were read"].iter().for_each(|needle| dump.assert_erased(needle));
    server.assert_sound();
}

#[test]
fn numbers_that_another_use_of_the_id_has_taken_are_a_conflict() {
    let safe = Safe::new();
    let server = safe.server();
    server.store("shared", [("f", "1")]);
    let early = back_up(&server);
    server.store("shared", [("f", "2")]);
    stock(&server);
    back_up(&server);

    let other = safe.restored(&format!("--name {}", early["name"].as_str().unwrap()));
    other.store("a", [("f", "another")]);
    ["a", "shared"].iter().for_each(|batch| drop(other.delete(&format!("batches/{batch}?purge=true")).is(204)));
    let restore =
        |flags: &str, code| safe.cli(&format!("restore R --batch claims/{flags}")).against(&other).exits(code);
    assert!(restore("a", 5).1.contains("another use of the id"));
    restore("a --as b", 0);
    restore("shared", 0);
    assert_eq!(other.contents("shared"), Some(files([("f", "2")])));
    other.assert_sound();

    // In its own store a later use has had later numbers.
    server.delete("batches/a?purge=true").is(204);
    server.store("a", [("f", "later")]);
    let entry = server.trash("a");
    assert!(safe.cli("restore R --batch claims/a").against(&server).succeeds().contains("version 5"));
    server.delete(&entry).is(204);
    server.reclaim();
    assert_eq!(server.contents("a").unwrap().len(), 4);
    server.assert_sound();
}

#[test]
fn an_erasure_that_is_late_leaves_a_restored_batch_alone() {
    let safe = Safe::new();
    let server = safe.server();
    stock(&server);
    let before = history(&server, "a");
    back_up(&server);
    server.delete("batches/a?purge=true").is(204);
    let late = server.peer();
    let deletes_files = |step: &Step| matches!(step, Step::Write(ops) if ops.iter().any(|op| matches!(op, Op::Delete(key) if key.ends_with(b"twin\0") && key[16] == 1)));
    let restore = || drop(safe.cli("restore R --batch claims/a").against(&server).succeeds());
    late.hooks.interleave(deletes_files, || late.sweep(), restore);
    server.reclaim();
    assert_eq!(history(&server, "a"), before);
    server.assert_sound();
}

#[test]
fn a_file_that_the_source_lacks_is_named_and_comes_back_as_a_damaged_one() {
    let safe = Safe::new();
    let server = safe.server();
    server.store("a", [("good", noise(1, 1000)), ("bad", noise(2, 1000))]);
    server.harm(Harm::FlipByte, &noise(2, 1000));
    back_up(&server);
    assert!(safe.cli("restore R --batch claims/a --as b").against(&server).exits(7).1.contains("\"bad\""));
    server.get("batches/b/files/good").is(200);
    server.get("batches/b/files/bad").is(500);
    server.post("batches/b").files([("bad", noise(2, 1000))]).is(200);
    assert_eq!(server.contents("b").unwrap().len(), 2);
}

#[test]
fn a_batch_of_a_format_1_snapshot_is_restored_and_a_quota_or_a_bad_body_is_refused() {
    let server = Server::start();
    let fixture = project_path("tests/fixtures/format-1");
    let whole = snapshots::restored(fixture.join("snapshot").to_str().unwrap(), embedded);
    let restore = |batch: &str, code| {
        cli(&fixture, &format!("restore snapshot --batch claims/2026/{batch}")).against(&server).exits(code)
    };
    for batch in ["0", "1", "2", "3"] {
        restore(batch, 0);
        for path in [format!("batches/2026%2F{batch}"), format!("batches/2026%2F{batch}/versions")] {
            assert_eq!(server.json(&path), whole.json(&path));
        }
    }
    server.patch("", json!({"quota_bytes": 10})).is(200);
    assert!(restore("5", 1).1.contains("quota"));
    let head = |length: u64| {
        [&b"BVRESTOR\x02\0\0\0"[..], &length.to_le_bytes(), blake3::hash(b"abc").as_bytes(), b"abc"].concat()
    };
    for (body, status) in [(vec![], 400), (noise(0, 999), 400), (head(3), 400), (head(4), 400), (head(u64::MAX), 413)] {
        server.post("batches/x/restore").body(body).is(status);
    }
    server.reclaim();
    server.assert_sound();
}

#[test]
fn an_annotation_that_was_written_after_its_redaction_comes_back() {
    let safe = Safe::new();
    let server = safe.server();
    stock(&server);
    server.post("batches/a/redact").json(json!({"annotations": ["ocr"]})).is(200);
    server.put("batches/a/annotations/ocr/h").json(json!({"text": "clean"})).is(204);
    back_up(&server);
    safe.cli("restore R --batch claims/a --as b").against(&server).succeeds();
    assert_eq!(server.json("batches/b/annotations/ocr/h"), json!({"text": "clean"}));
}
