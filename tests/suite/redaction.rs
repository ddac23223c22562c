//! Redaction of attributes and of names.

use crate::support::*;

fn redact(api: &Api, request: Value) -> Call {
    api.post("batches/a/redact").json(request)
}

/// Three versions with the secret in the batch's and the files' attributes. `padding` decides whether the head has a copy.
fn store_secrets(api: &Api, life: &str, padding: usize) {
    for n in 0..3 {
        let secret = json!({"ssn": format!("SECRET {life} {n}"), "kept": n, "padding": "x".repeat(padding)});
        let manifest = json!({"attributes": secret, "files": {format!("f{}", n % 2): {"attributes": secret}}});
        api.post("batches/a")
            .header("idempotency-key", format!("{life} {n}"))
            .files_with([(format!("f{}", n % 2), n.to_string())], manifest)
            .is(201);
    }
}

#[track_caller]
fn assert_hidden(api: &Api) {
    let versions = api.all("batches/a/versions?");
    let mut answers = vec![versions.clone()];
    for version in pluck(&versions, "version").as_array().unwrap() {
        answers.push(api.json(&format!("batches/a?version={version}")));
        assert!(answers.last().unwrap()["attributes"]["kept"].is_number());
    }
    answers.extend(
        ["batches?", "files?", "batches/a/history/f0?", "aggregate?group_by=ssn", "events?"].map(|list| api.all(list)),
    );
    answers.push(api.post("multiget").json(json!({"items": [{"batch": "a"}]})).is(200).json());
    answers.iter().for_each(|answer| assert!(!answer.to_string().contains("SECRET"), "{answer}"));
    assert_eq!([api.all("batches?where=ssn"), api.all("files?where=ssn")], [json!([]), json!([])]);
}

#[test]
fn an_attribute_leaves_every_read_at_once_and_every_byte_after_a_sweep() {
    for padding in [0, 2000] {
        let server = Server::start();
        let peer = server.peer();
        store_secrets(&server, "erased", padding);
        server.delete("batches/a?purge=true").is(204);
        store_secrets(&server, "trashed", padding);
        let entry = server.trash("a");
        store_secrets(&server, "live", padding);
        assert!(peer.get("batches/a").is(200).text().contains("SECRET"));

        let answer = redact(&server, json!({"attributes": ["ssn"], "reason": "Typed by mistake"})).is(200).json();
        assert_eq!(answer, json!({"version": 10, "blanked": 0, "unknown_attributes": []}));
        assert_hidden(&peer);
        // None of these may carry the value into a new row.
        server.patch("batches/a", json!({"restore": 7})).is(200);
        server.patch("batches/a", json!({"rename": {"f0": "moved"}})).is(200);
        server.store("a", [("f0", "new")]);
        server.patch("batches/b", json!({"files": {"f0": {"from": {"batch": "a", "version": 9}}}})).is(200);
        server.delete("batches/b").is(204);
        assert_hidden(&server);
        server.trash("a");
        server.post(&format!("{entry}/restore")).is(200);
        assert_hidden(&server);
        server.assert_sound();

        server.reclaim();
        server.dump().assert_erased("SECRET");
        assert_hidden(&peer);
        server.assert_sound();
        let event = &server.all("events?action=redact")[0];
        assert_eq!(json!([event["attributes_removed"], event["reason"]]), json!([["ssn"], "Typed by mistake"]));
    }
}

#[test]
fn a_value_that_is_set_after_a_redaction_stays() {
    let server = Server::start();
    store_secrets(&server, "live", 2000);
    redact(&server, json!({"attributes": ["ssn"]})).is(200);
    server
        .patch("batches/a", json!({"attributes": {"ssn": "right"}, "files": {"f0": {"attributes": {"ssn": "right"}}}}))
        .is(200);
    for _ in 0..2 {
        let batch = server.json("batches/a");
        assert_eq!(
            json!([batch["attributes"]["ssn"], batch["files"][0]["attributes"]["ssn"]]),
            json!(["right", "right"])
        );
        server.reclaim();
    }
    server.dump().assert_erased("SECRET");
}

#[test]
fn a_repeat_of_a_redacted_write_is_gone_whether_or_not_it_guesses_right() {
    let server = Server::start();
    let write = |pin: &str| {
        server.post(&format!("batches/a?attribute=pin={pin}")).header("idempotency-key", "k").files([("f", "x")])
    };
    write("1234").is(201);
    let redaction = || redact(&server, json!({"attributes": ["pin"]})).header("idempotency-key", "r").is(200).json();
    assert_eq!(redaction(), redaction());
    assert_eq!(write("1234").is(410).text(), write("0000").is(410).text());
    assert_eq!(server.json("batches/a")["version"], 2);
}

#[test]
fn a_name_leaves_the_log_which_keeps_the_other_names_and_its_proof() {
    let server = Server::start();
    server.put("").json(json!({"audit_reads": true})).is(201);
    server.store("a", [("SECRET-1", "1"), ("SECRET-2", "2"), ("kept", "3")]);
    server.get("batches/a/files/SECRET-1").is(200);
    let link = server.post("batches/a/links").json(json!({"name": "SECRET-1", "expires_in": 60})).is(201).json();
    (0..3).for_each(|_| drop(server.with_token("").get(link["url"].as_str().unwrap()).is(200)));
    let checkpoint = server.json("events/checkpoint");
    redact(&server, json!({"names": ["SECRET-1"]})).refused(409, "purge it first");
    server.delete("batches/a/files/SECRET-1").is(200);
    redact(&server, json!({"names": ["SECRET-1"]})).refused(409, "purge it first");
    for name in ["SECRET-1", "SECRET-2"] {
        server.purge("a", name);
    }

    assert_eq!(redact(&server, json!({"names": ["SECRET-1"]})).is(200).json()["blanked"], 6);
    let events = server.all("events?");
    assert!(!events.to_string().contains("SECRET-1"));
    assert_eq!(json!([events[0]["blanked"], events[0]["names"]]), json!([[2, 3, 4, 5, 6, 7], []]));
    assert_eq!(server.all("events?name=kept&action=write")[0]["names"], json!(["SECRET-2", "kept"]));
    assert_eq!(redact(&server, json!({"names": ["*"]})).is(200).json()["blanked"], 2);
    let upload = &server.all("events?name=kept")[0];
    assert_eq!(json!([upload["seq"], upload["names"], upload["redacted"]]), json!([2, ["kept"], true]));
    assert!(server.get("events/export").is(200).text().contains(r#"\"kept\":{\"2\":{\"names\":[\"kept\"]}}"#));
    assert!(cli(std::env::temp_dir(), "audit list claims").against(&server).succeeds().contains("\"kept\" (redacted)"));
    // Looking for a name does not put it back.
    for path in ["history/SECRET-1", "files/SECRET-1", "archive?name=SECRET-1"] {
        server.get(&format!("batches/a/{path}")).is(404);
    }

    server.reclaim();
    server.dump().assert_erased("SECRET");
    server.assert_sound();
    let verify =
        format!("audit verify claims --checkpoint {}:{}", checkpoint["seq"], checkpoint["hash"].as_str().unwrap());
    cli(std::env::temp_dir(), &verify).against(&server).succeeds();
}

#[test]
fn names_go_from_a_pruned_version_an_erased_batch_and_a_deleted_collection_but_not_from_the_trash() {
    let server = Server::start();
    server.put("").json(json!({"keep_versions": 1})).is(201);
    server.store("a", [("SECRET-empty", ""), ("SECRET-twin", "twin"), ("SECRET-renamed", "twin")]);
    server
        .patch("batches/a", json!({"remove": ["SECRET-empty", "SECRET-twin"], "rename": {"SECRET-renamed": "LAST"}}))
        .is(200);
    server.advance(WEEK);
    server.reclaim();
    let entry = server.trash("a");
    redact(&server, json!({"names": ["LAST"]})).refused(409, "trash");
    assert_eq!(redact(&server, json!({"names": "*"})).is(200).json()["version"], Value::Null);
    server.reclaim();
    server.dump().assert_erased("SECRET");
    server.post(&format!("{entry}/restore")).is(200);
    assert_eq!(server.contents("a"), Some(files([("LAST", "twin")])));

    server.trash("a");
    server.delete("?purge=true").is(204);
    assert_eq!(
        cli(std::env::temp_dir(), "redact claims/a --name LAST").against(&server).succeeds(),
        "redacted; 1 event blanked\n"
    );
    server.reclaim();
    server.dump().assert_erased("LAST");
    server.proven_records();
    server.post("batches/never/redact").json(json!({"names": "*"})).is(404);
    redact(&server, json!({"reason": "nothing"})).is(400);
}

#[test]
fn a_log_too_long_for_one_write_is_blanked_in_several() {
    let server = Server::start();
    let names: Vec<String> =
        (0..100).map(|n| format!("{n:03}{}", "x".repeat(250))).chain(["0-SECRET".into()]).collect();
    for round in 0..200 {
        server.store("a", names.iter().map(|name| (name, round.to_string())));
    }
    server.purge("a", "0-SECRET");
    assert_eq!(redact(&server, json!({"names": "*"})).is(200).json()["blanked"], 201);
    assert!(server.proven_records().iter().filter(|record| record["action"] == "redact").count() > 2);
    assert_eq!(server.json("batches/a")["version"], 202);
    server.reclaim();
    server.dump().assert_erased("SECRET");
}

#[test]
fn a_redaction_may_be_overtaken_at_any_call_by_writes_that_use_the_value_or_the_name() {
    for call in 0usize.. {
        let server = Server::start();
        let peer = server.peer();
        store_secrets(&server, "live", 2000);
        let redaction = || {
            redact(&server, json!({"attributes": ["ssn"], "names": "*"})).is(200);
            server.sweep();
        };
        let rival = || {
            peer.patch("batches/a", json!({"restore": 1})).is(200);
            peer.store("a", [("NAME", "x")]);
            peer.purge("a", "NAME");
            peer.sweep();
        };
        // Most calls of a sweep have nothing to do with a redaction.
        let was_overtaken = server.probe.overtake(call + call.saturating_sub(15) * 2, redaction, rival).is_some();
        server.reclaim();
        server.dump().assert_erased("SECRET");
        let actions: Vec<_> = server.proven_records().into_iter().map(|record| record["action"].clone()).collect();
        if actions.last().unwrap() == "redact" {
            server.dump().assert_erased("NAME");
        }
        server.assert_sound();
        if !was_overtaken {
            return;
        }
    }
}

#[test]
fn reads_that_race_a_redaction_leave_no_name_behind_it() {
    let server = Server::start();
    server.put("").json(json!({"audit_reads": true})).is(201);
    for round in 0..15 {
        let batch = &format!("b{round}");
        server.store(batch, [("SECRET", "x")]);
        let request = json!({"items": vec![json!({"batch": batch, "names": ["SECRET"]}); 200]});
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| server.post("multiget").json(request.clone()).is(200));
            }
            server.purge(batch, "SECRET");
            server.post(&format!("batches/{batch}/redact")).json(json!({"names": "SECRET"})).is(200);
        });
    }
    assert!(!server.get("events/export").is(200).text().contains("SECRET"));
}

#[test]
fn a_mistyped_redaction_says_so_and_its_receipt_confirms_no_name() {
    let server = Server::start();
    server.store("a?attribute=ssn=1", [("f", "x")]);
    server.patch("batches/a", json!({"files": {"f": {"attributes": {"page": 1}}}})).is(200);
    let request = |name| json!({"attributes": ["SSN", "page", "ssn"], "names": [name]});
    for name in ["one", "another"] {
        let answer = redact(&server, request(name)).header("idempotency-key", "k").is(200).json();
        assert_eq!(answer["unknown_attributes"], json!(["SSN"]));
    }
    let (_, complaint) =
        cli(std::env::temp_dir(), "redact claims/a --attribute SSN --name nope").against(&server).exits(0);
    assert!(complaint.contains("attribute \"SSN\"") && complaint.contains("no event"), "{complaint}");
}
