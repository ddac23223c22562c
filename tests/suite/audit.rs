//! The logs: what they say, their order, and their proof.

use std::collections::BTreeMap;

use crate::support::*;

const MINUTE: Duration = Duration::from_mins(1);

fn pick(event: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|field| event[field].clone()).collect()
}

#[test]
fn a_write_says_who_sent_it_how_and_what_it_did_but_no_value() {
    let server = Server::start();
    server.post("batches/a?attribute=old=SECRET").files([("changed", "1"), ("removed", "2"), ("renamed", "3")]).is(201);
    let change =
        json!({"remove": ["removed"], "rename": {"renamed": "r"}, "attributes": {"old": null, "new": "SECRET"}});
    let cookie = server.post("/v1/session").is(200).header("set-cookie").split(';').next().unwrap().to_owned();
    let page = server.with_token("").post("batches/a").header("cookie", cookie).header("x-requested-with", "page");
    page.header("x-request-id", "request-1").files_with([("changed", "4"), ("added", "5")], change).is(201);

    let events = server.all("events?");
    let expected = json!({"seq": 3, "at": events[0]["at"], "action": "write", "actor": "admin", "on_behalf_of": null, "via": "session",
        "request_id": "request-1", "address": "127.0.0.1", "batch": "a", "version": 2,
        "counts": {"added": 1, "changed": 1, "removed": 1, "renamed": 1}, "attributes_set": ["new"], "attributes_removed": ["old"],
        "names": ["added", "changed", "r", "removed", "renamed"], "detail": null, "redacted": false});
    assert_eq!(events[0], expected);
    assert_eq!(
        (pluck(&events, "action"), &events[1]["via"]),
        (json!(["write", "write", "create_collection"]), &json!("token"))
    );
    assert!(!server.get("events/export").is(200).text().contains("SECRET"));
}

#[test]
fn a_read_says_its_kind() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    server.patch("", json!({"audit_reads": true})).is(200);
    for path in
        ["batches/a", "batches/a/files/f", "batches/a/archive", "batches/a/thumbnails/f", "batches?where=k=SECRET"]
    {
        server.get(path).send();
    }
    assert_eq!(
        pluck(&server.all("events?action=read"), "kind"),
        json!(["search", "thumbnail", "archive", "file", "metadata"])
    );
    assert_eq!(pluck(&server.all("events?name=f"), "action"), json!(["read", "read", "write"]));
}

#[test]
fn a_link_and_its_uses_are_always_recorded_and_repeats_are_counted() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    let link = server
        .post("batches/a/links")
        .header("on-behalf-of", "clerk")
        .json(json!({"name": "f", "expires_in": 600}))
        .is(201)
        .json();
    let open = || server.with_token("").get(link["url"].as_str().unwrap()).is(200);
    let trail = || {
        let events = server.all("events?actor=clerk");
        assert!(events.as_array().unwrap().iter().all(|event| event["link"] == link["id"]));
        events
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|event| pick(event, &["action", "via", "names", "count"]))
            .collect::<Value>()
    };
    (0..5).for_each(|_| drop(open()));
    let first = [json!(["link", "token", ["f"], null]), json!(["read", "link", ["f"], null])];
    assert_eq!(trail(), json!(first));
    server.advance(MINUTE);
    open();
    assert_eq!(trail(), json!([first[0], first[1], ["read", "link", [], 4], first[1]]));
}

#[test]
fn a_denial_goes_to_the_log_of_the_callers_own_collection_or_else_to_the_stores() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    let reader = server.grant("reader", "claims", &["read"]);
    let stranger = server.grant("stranger", "loans", &["read"]);
    (0..3).for_each(|_| drop(reader.delete("batches/a/files/SECRET?purge=true").is(403)));
    stranger.get("batches/a").is(403);
    stranger.put("/v1/collections/loans").is(403);
    reader.get("/v1/tokens").is(403);
    server.with_token("wrong").get("batches/a").is(401);
    server.advance(MINUTE);

    let denials = |log: &str| {
        let events = server.all(&format!("{log}?action=denied"));
        events
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .map(|event| pick(event, &["actor", "right", "batch", "count"]))
            .collect::<Value>()
    };
    assert_eq!(denials("events"), json!([["reader", "delete", "a", null], ["reader", "delete", "a", 2]]));
    assert_eq!(
        denials("/v1/events"),
        json!([["stranger", "read", "a", null], ["stranger", "admin", null, null], ["reader", "admin", null, null]])
    );
    assert_eq!(server.all("events?")[0]["detail"], "DELETE /v1/collections/{collection}/batches/{batch}/files/{name}");
    server.get("/v1/collections/loans/events").is(404);
}

#[test]
fn the_stores_log_has_tokens_sessions_and_snapshots() {
    let server = Server::start();
    let clerk = server.grant("clerk", "claims", &["read"]);
    let cookie = clerk.post("/v1/session").is(200).header("set-cookie").split(';').next().unwrap().to_owned();
    server.with_token("").delete("/v1/session").header("cookie", cookie).header("x-requested-with", "page").is(204);
    cli(std::env::temp_dir(), "token rotate clerk").against(&server).succeeds();
    server.delete("/v1/tokens/clerk").is(204);
    crate::snapshots::take(&server, "s");
    server.delete("/v1/snapshots/s").is(204);
    let events = server.all("/v1/events?");
    let actions = [
        "delete_snapshot",
        "snapshot",
        "revoke_token",
        "rotate_token",
        "sign_out",
        "sign_in",
        "create_token",
        "create_token",
    ];
    assert_eq!(pluck(&events, "action"), json!(actions));
    assert!(events[6]["actor"] == "admin" && events[6]["detail"].as_str().unwrap().contains(r#""name":"clerk""#));
    assert!(!events.to_string().contains("bv_"));
    cli(std::env::temp_dir(), "audit verify").against(&server).succeeds();
}

#[test]
fn a_collection_that_is_made_again_continues_its_log() {
    let server = Server::start();
    server.put("").is(201);
    server.delete("").is(204);
    assert_eq!(server.json("events/checkpoint")["seq"], 2);
    server.put("").is(201);
    assert_eq!(server.proven_records().len(), 3);
}

#[test]
fn times_pick_the_right_entries_of_a_long_log_whatever_the_clock_did() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    server.patch("", json!({"audit_reads": true})).is(200);
    let items = vec![json!({"batch": "a"}); 700];
    for day in ["2030-01-01", "2035-01-01", "2030-01-02", "2030-01-03"] {
        server.set_clock(day);
        server.post("multiget").json(json!({"items": items})).is(200);
        server.get("events/checkpoint").is(200);
    }
    let count = |query: &str| server.all(&format!("events?limit=999&{query}")).as_array().unwrap().len();
    let counts = [
        "since=2030-01-02&until=2030-01-03",
        "since=2030-01-03",
        "until=2030-01-01",
        "batch=a&since=2031-01-01",
        "since=2040-01-01",
    ]
    .map(count);
    assert_eq!(counts, [700, 1400, 3, 700, 0]);
    assert_eq!(server.get("events?format=csv").is(200).text().lines().count(), 1 + 2803);
    assert_eq!(server.get("events?format=csv&limit=5").is(200).text().lines().count(), 1 + 5);
}

#[test]
fn a_spreadsheet_gets_users_text_as_text() {
    let server = Server::start();
    server
        .post("batches/007")
        .header("on-behalf-of", "=cmd|' /c calc'!A1")
        .files([("@a,\"b\".jpg", "x"), ("证.jpg", "y")])
        .is(201);
    let csv = server.get("events?format=csv&action=write").is(200);
    assert_eq!(csv.header("content-type"), "text/csv; charset=utf-8");
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(&csv.bytes[..]).deserialize().map(Result::unwrap).collect();
    let cells = ["seq", "batch", "on_behalf_of", "names"].map(|column| rows[0][column].as_str());
    assert_eq!(cells, ["2", "'007", "'=cmd|' /c calc'!A1", "'@a,\"b\".jpg\n证.jpg"]);
    assert!(
        cli(std::env::temp_dir(), "audit list claims/007 --csv").against(&server).succeeds().as_bytes() == csv.bytes
    );
}

/// Each writer's versions come once and in order, with all that were acknowledged.
#[track_caller]
pub fn assert_versions_in_order(api: &Api) {
    let mut last = BTreeMap::<String, u64>::new();
    for record in api.proven_records().iter().filter(|record| record["action"] == "write") {
        let version = last.entry(record["batch"].as_str().unwrap().into()).or_default();
        *version += 1;
        assert_eq!(record["version"], *version, "{record}");
    }
    let batches = api.all("batches?limit=1000");
    let stored = batches
        .as_array()
        .unwrap()
        .iter()
        .map(|batch| (batch["batch"].as_str().unwrap().into(), batch["version"].as_u64().unwrap()));
    assert_eq!(last, stored.collect());
}

#[test]
fn two_hundred_writers_on_two_servers_leave_no_gap_repeat_or_reordering() {
    let server = Server::start();
    let peer = server.peer();
    server.put("").is(201);
    let checkpoints = in_parallel(200, |writer| {
        let [api, other]: [&Api; 2] = if writer % 2 == 0 { [&server, &peer] } else { [&peer, &server] };
        let batch = (writer % 67).to_string();
        let version = [0, 1, 2, 3].map(|n| api.store(&batch, [(format!("{writer}-{n}"), "")]))[3]["version"].clone();
        let seen = pluck(&other.all(&format!("events?batch={batch}")), "version");
        assert!(seen.as_array().unwrap().contains(&version), "an acknowledged write is not in the answer");
        other.json("events/checkpoint")
    });
    assert_versions_in_order(&server);
    let lines: Vec<Value> =
        peer.get("events/export").is(200).text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for checkpoint in checkpoints {
        assert_eq!(lines[checkpoint["seq"].as_u64().unwrap() as usize - 1]["hash"], checkpoint["hash"]);
    }
}

#[test]
fn a_write_that_commits_late_or_from_a_slow_clock_still_gets_the_next_number() {
    let server = Server::start();
    let peer = server.peer();
    server.store("a", [("f", "1")]);
    let overtake = || drop((peer.store("b", [("f", "x")]), peer.get("events").is(200)));
    server.hooks.interleave(|step| step.writes_head(), || server.store("a", [("f", "2")]), overtake);
    server.rewind(MINUTE);
    server.store("a", [("f", "3")]);
    assert_eq!(pluck(&server.all("events?action=write"), "batch"), json!(["a", "a", "b", "a"]));
    assert_versions_in_order(&server);
}

/// A log with a redaction in it, as its lines.
fn export(server: &Server) -> Vec<String> {
    server.store("a", [("gone", "1"), ("kept", "2")]);
    server.store("证", [("f", "x")]);
    server.purge("a", "gone");
    server.post("batches/a/redact").json(json!({"names": ["gone"]})).is(200);
    server.store("b", [("f", "x")]);
    cli(std::env::temp_dir(), "audit export claims").against(server).succeeds().lines().map(Into::into).collect()
}

fn forgeries(lines: &[String]) -> Vec<Vec<String>> {
    let edits: [fn(&mut Vec<String>); 9] = [
        |lines| drop(lines.remove(0)),
        |lines| drop(lines.remove(2)),
        |lines| lines.swap(1, 2),
        |lines| lines.insert(2, lines[2].clone()),
        |lines| lines[2] = lines[2].replace("admin", "other"),
        |lines| lines[2] = lines[2].replace(r#"[\"f\"]"#, r#"[\"g\"]"#),
        |lines| {
            let mut line: Value = serde_json::from_str(&lines[2]).unwrap();
            line["detail"] = Value::Null;
            lines[2] = line.to_string();
        },
        |lines| lines.truncate(4),
        |lines| lines.truncate(5),
    ];
    edits.map(|edit| (lines.to_vec(), edit)).map(|(mut lines, edit)| (edit(&mut lines), lines).1).into()
}

#[test]
fn verify_accepts_an_export_however_it_was_saved_and_refuses_every_forgery() {
    let server = Server::start();
    let lines = export(&server);
    let folder = temp_dir();
    let checkpoint = cli(&folder, "audit checkpoint claims").against(&server).succeeds();
    let verify = |bytes: &[u8], arguments: &str, code: i32| {
        std::fs::write(folder.path().join("export"), bytes).unwrap();
        cli(&folder, &format!("audit verify {arguments} --file export")).exits(code)
    };
    let arguments = format!("claims --checkpoint {checkpoint}");
    let windows = format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [lines.join("\n").as_bytes(), windows.as_bytes(), &utf16] {
        assert!(verify(saved, &arguments, 0).0.ends_with(&checkpoint));
    }
    forgeries(&lines).iter().for_each(|forged| drop(verify(forged.join("\n").as_bytes(), &arguments, 7)));
    verify(lines.join("\n").as_bytes(), "loans", 7);
    verify(lines.join("\n").as_bytes(), &format!("claims --checkpoint 3:{}", "0".repeat(64)), 7);
    verify(b"", "claims", 7);

    server.store("c", [("f", "x")]);
    let later = server.get(&format!("events/export?after={}", lines.len())).is(200).bytes;
    verify(&later, &arguments, 7);
    assert!(verify(&later, &format!("claims --after {checkpoint}"), 0).0.contains("from entry"));
    verify(b"", &format!("claims --after {checkpoint}"), 0);
    verify(&later, "claims", 7);
}

#[test]
#[ignore = "needs Python"]
fn the_python_example_verifies_an_export_and_refuses_every_forgery() {
    let server = Server::start();
    let lines = export(&server);
    let folder = temp_dir();
    let checkpoint = cli(&folder, "audit checkpoint claims").against(&server).succeeds();
    let verify = |lines: &[String], code: i32| {
        std::fs::write(folder.path().join("export"), lines.join("\n")).unwrap();
        shell(&folder, &format!("python3 $PROJECT/examples/verify_log.py export {checkpoint}")).exits(code)
    };
    verify(&lines, 0);
    forgeries(&lines).iter().for_each(|forged| drop(verify(forged, 1)));
}

#[test]
fn verifying_the_store_finds_an_entry_that_was_changed_in_the_index() {
    let mut server = Server::start();
    export(&server);
    server.replace_in_rows(b"claims\0l", "\"batch\":\"b\"", "\"batch\":\"c\"");
    assert!(
        cli(std::env::temp_dir(), "audit verify claims").against(&server).exits(7).1.contains("entry 6 was changed")
    );
    server.stop();
    assert!(cli_on(&server.backend, "verify").exits(7).0.contains("damaged log"));
}

#[test]
#[ignore = "needs PostgreSQL and S3 from scripts/services"]
fn commits_go_on_while_the_head_of_the_log_is_locked() {
    let server = Server::on(shared);
    server.store("a", [("f", "x")]);
    server.get("events").is(200);
    let client = server.runtime.block_on(postgres(server.backend.index.as_ref().unwrap()));
    server.runtime.block_on(client.batch_execute("BEGIN")).unwrap();
    let lock = "SELECT FROM batchvault_rows_2 WHERE position($1 IN key) = 1 FOR UPDATE";
    assert_eq!(server.runtime.block_on(client.execute(lock, &[&&b"\0Lclaims"[..]])).unwrap(), 1);
    in_parallel(8, |n| server.store(&n.to_string(), [("f", "x")]));
    server.runtime.block_on(client.batch_execute("COMMIT")).unwrap();
    assert_versions_in_order(&server);
}

#[test]
fn a_change_of_nothing_is_a_read_and_a_download_that_is_refused_is_none() {
    let server = Server::start();
    server.put("").json(json!({"audit_reads": true})).is(201);
    server.store("a", [("f", "x")]);
    server.get("batches/a/archive?name=f&name=other").is(404);
    assert_eq!(server.all("events?action=read"), json!([]));
    server.patch("batches/a", json!({})).is(200);
    assert_eq!(server.all("events?action=read")[0]["kind"], "metadata");
}

#[test]
fn a_search_by_name_has_the_events_that_name_only_their_first_files() {
    let server = Server::start();
    server.store("full", &pages(0, 100, 1));
    server.store("more", &pages(0, 150, 1));
    let found = server.all("events?name=p00120.bin");
    assert_eq!(json!([pluck(&found, "batch"), pluck(&found, "has_more_names")]), json!([["more"], [true]]));
    let listed = cli(std::env::temp_dir(), "audit list claims/more").against(&server).succeeds();
    assert!(listed.contains("and over 97 more"), "{listed}");
}
