//! Scans, aggregates and reads by time.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

fn stocked() -> Server {
    let server = Server::start();
    let jpeg = b"\xff\xd8\xff\xe0\0\x10JFIF\0".as_slice();
    for (id, day, attributes) in [
        ("A-1", "2026-03-01T20:00:00Z", json!({"city": "Oslo", "amount": 7})),
        ("A-2", "2026-03-02T01:00:00Z", json!({"city": "Oslo", "amount": "007"})),
        ("B-1", "2026-02-01", json!({"city": "Osaka", "amount": 100})),
        ("B-2", "2026-03-03", json!({})),
    ] {
        let manifest = json!({"attributes": attributes, "created_at": day, "hold": id == "B-1", "files": {"n.txt": {"attributes": {"city": "Rome"}}}});
        server
            .post(&format!("batches/{id}"))
            .files_with([("p/a.jpg", jpeg), ("n.txt", id.as_bytes())], manifest)
            .is(201);
    }
    server
}

#[test]
fn batches_are_found_by_id_time_hold_and_attributes() {
    let server = stocked();
    for (query, ids) in [
        ("prefix=A-", "A-1 A-2"),
        ("order=newest", "B-2 A-2 A-1 B-1"),
        ("since=2026-03-01&until=2026-03-03", "A-1 A-2"),
        ("since=2026-03-02T09:00:00+08:00&order=newest", "B-2 A-2"),
        ("hold=true", "B-1"),
        ("hold=false&prefix=B", "B-2"),
        ("where=city", "A-1 A-2 B-1"),
        ("where=city=Oslo&order=newest", "A-2 A-1"),
        ("where=city!=Oslo", "B-1 B-2"),
        ("where=city^=Os&where=amount>=8", "B-1"),
        ("where=amount=7", "A-1"),
        ("where=amount<=7", "A-1 A-2"),
    ] {
        for limit in [1, 100] {
            let found = pluck(&server.all(&format!("batches?{query}&limit={limit}")), "batch");
            assert_eq!(found, json!(ids.split(' ').collect::<Vec<_>>()), "{query}");
        }
    }
    assert_eq!(server.json("batches?columns=amount")["items"][0]["attributes"], json!({"amount": 7}));
    server.patch("batches/A-1", json!({"attributes": {"city": "Bergen"}})).is(200);
    assert_eq!(pluck(&server.all("batches?where=city=Oslo"), "batch"), json!(["A-2"]));
}

#[test]
fn files_are_found_by_their_own_attributes_over_their_batch() {
    let server = stocked();
    for (query, count) in [
        ("", 8),
        ("type=image/", 4),
        ("name=p/*.j?g&prefix=A", 2),
        ("min_size=4", 4),
        ("max_size=3", 4),
        ("where=city=Oslo", 2),
        ("where=city=Rome", 4),
    ] {
        for limit in [1, 3, 100] {
            assert_eq!(server.all(&format!("files?{query}&limit={limit}")).as_array().unwrap().len(), count, "{query}");
        }
    }
    let found = server.all("files?where=city=Osaka");
    assert_eq!((&found[0]["batch"], &found[0]["name"]), (&json!("B-1"), &json!("p/a.jpg")));
}

#[test]
fn aggregates_group_by_attribute_type_and_day() {
    let server = stocked();
    for (query, expected) in [
        ("", json!([[null, 8, 56]])),
        ("group_by=type", json!([["image/jpeg", 4, 44], ["text/plain", 4, 12]])),
        ("group_by=city&type=image/", json!([[null, 1, 11], ["Osaka", 1, 11], ["Oslo", 2, 22]])),
        ("group_by=day&prefix=A", json!([["2026-03-01", 2, 14], ["2026-03-02", 2, 14]])),
        ("group_by=day&prefix=A&tz=+08:00", json!([["2026-03-02", 4, 28]])),
        ("group_by=day&prefix=A&tz=America/New_York", json!([["2026-03-01", 4, 28]])),
    ] {
        let groups = server.all(&format!("aggregate?{query}"));
        let rows: Value = groups
            .as_array()
            .unwrap()
            .iter()
            .map(|row| json!([row["group"], row["file_count"], row["size"]]))
            .collect();
        assert_eq!(rows, expected, "{query}");
    }
}

#[test]
fn a_wide_scan_stops_with_a_cursor_and_an_equality_reads_only_its_hits() {
    let server = Server::start();
    server
        .post("batches/large")
        .files_with(&pages(0, 12_000, 1), json!({"files": {"p11999.bin": {"attributes": {"last": 1}}}}))
        .is(201);
    let first = server.json("files?where=last");
    assert!(first["items"] == json!([]) && first["next_cursor"].is_string());
    assert_eq!(pluck(&server.all("files?where=last"), "name"), json!(["p11999.bin"]));

    in_parallel(8, |thread| {
        (0..60).for_each(|n| {
            drop(server.post(&format!("batches/{thread}-{n}?attribute=n={thread}-{n}")).files([("a", "")]).is(201))
        })
    });
    let most_heads: fn(&Step) -> bool =
        |step| matches!(step, Step::MultiGet(keys) if step.touches(0) && keys.len() == 1);
    let found = server.hooks.interleave(most_heads, || server.all("batches?where=n=7-59"), || ());
    assert_eq!(pluck(&found, "batch"), json!(["7-59"]));
}

#[test]
fn paging_during_writes_neither_repeats_nor_skips() {
    let server = Server::start();
    let is_paging = AtomicBool::new(true);
    let steady: Vec<String> = (0..40).map(|n| format!("{n:02}")).collect();
    steady
        .iter()
        .for_each(|id| drop(server.post(&format!("batches/{id}?attribute=kind=x")).files([("a", "a")]).is(201)));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| is_paging.load(Ordering::Relaxed)) {
                server
                    .patch(&format!("batches/{:02}", round * 7 % 40), json!({"attributes": {"round": round}}))
                    .is(200);
                server
                    .post(&format!("batches/{:02}-new?attribute=kind=x", round % 40))
                    .files([("a", round.to_string())])
                    .is(201);
                server.delete(&format!("batches/{:02}-new", (round + 35) % 40)).send();
            }
        });
        let lists = ["batches?", "batches?order=newest", "batches?where=kind=x", "files?"]
            .map(|list| server.all(&format!("{list}&limit=3")));
        is_paging.store(false, Ordering::Relaxed);
        for list in lists {
            let mut ids: Vec<String> = serde_json::from_value(pluck(&list, "batch")).unwrap();
            ids.retain(|id| !id.ends_with("new"));
            ids.sort();
            assert_eq!(ids, steady);
        }
    });
}

#[test]
fn a_time_picks_the_version_of_that_moment_and_an_attribute_has_a_history() {
    let server = Server::start();
    let mut times = Vec::new();
    for (status, content) in [("new", "1"), ("open", "2"), ("open", "3"), ("paid", "4")] {
        server.post(&format!("batches/a?attribute=status={status}")).files([("f", content)]).is(201);
        times.push(server.after(HOUR / 2));
        server.advance(HOUR);
    }
    assert_eq!(server.get(&format!("batches/a/files/f?at={}", times[1])).is(200).text(), "2");
    assert_eq!(server.json(&format!("batches/a?at={}", times[0]))["attributes"]["status"], "new");
    server.get("batches/a?at=2020-01-01").refused(404, "no version");
    assert_eq!(
        pluck(&server.all(&format!("batches/a/versions?since={}&until={}", times[0], times[2])), "version"),
        json!([3, 2])
    );
    let last_two = server.json("batches/a/versions?changed=status&columns=status&limit=2");
    assert_eq!(pluck(&last_two["items"], "attributes"), json!([{"status": "paid"}, {"status": "open"}]));
}

#[test]
fn a_malformed_filter_time_or_cursor_is_shown_the_right_form() {
    let server = stocked();
    let foreign = server.json("batches?order=newest&limit=1")["next_cursor"].as_str().unwrap().to_owned();
    for (query, form) in [
        ("batches?where=amount==7", "amount>=100"),
        ("files?where=>1", "amount>=100"),
        ("batches?since=03/04/2026", "2026-03-04T09:30:00Z"),
        ("batches/A-1?at=yesterday", "2026-03-04T09:30:00Z"),
        ("events?until=2026-03-04T09:30", "2026-03-04T09:30:00Z"),
        ("batches?cursor=abc", "next_cursor"),
        (&format!("batches?cursor={foreign}"), "next_cursor"),
        ("batches?limit=1001", "1 to 1000"),
        ("batches?order=oldest", "newest"),
        ("batches?where=", "no value"),
        ("batches?prefx=A", "prefix"),
        ("aggregate?group_by=day&tz=Mars", "+08:00"),
        ("batches?where=amount>=5,000", "5000.50"),
        ("batches?since=2026-03-01&until=2026-03-01", "exclusive"),
        ("events?since=2026-03-02&until=2026-03-01", "exclusive"),
        ("batches/A-1/versions?since=2026-03-01&until=2026-03-01", "exclusive"),
        ("batches?where=loss>=2026-03-01&where=loss<2026-03-01", "no time meets"),
        ("files?where=blake3=ab", "parameter blake3"),
        ("batches?where=hold=true", "parameter hold"),
        ("files?order=attribute:amount", "list of batches"),
        ("aggregate?measure=amount", "of=batches"),
        ("aggregate?of=batches&measure=size", "built-in"),
        ("batches?order=attribute:-created_at", "newest"),
        ("files?min_size=9&max_size=1", "no size"),
    ] {
        server.get(query).refused(400, form);
    }
}

fn with_amounts() -> Server {
    let server = Server::start();
    let amounts = r#"7000.0 "N/A" "¥8000" "1,200.50" "" 0.10 "12345678901234567890.2" -3 "1e1001""#;
    for (number, amount) in amounts.split(' ').enumerate() {
        let change = format!(r#"{{"attributes": {{"amount": {amount}, "name": "Ｓｍith {number}"}}}}"#);
        server.post(&format!("batches/CL-{number}")).form(&[("name=manifest", change)]).is(201);
    }
    server.store("none", [("f.txt", "x")]);
    server
}

#[test]
fn a_page_says_how_many_values_of_another_kind_it_passed_over() {
    let server = with_amounts();
    let ids = |query: &str| pluck(&server.all(&format!("batches?{query}")), "batch");
    assert_eq!(ids("where=amount>=5000"), json!(["CL-0", "CL-6", "CL-8"]));
    assert_eq!(ids("where=amount=7000"), json!(["CL-0"]));
    assert_eq!(ids("q=smith%203"), json!(["CL-3"]));
    assert_eq!(ids("q=cl-&where=name~=TH%205"), json!(["CL-5"]));
    let falling = "CL-8 CL-6 CL-0 CL-5 CL-7 CL-2 CL-1 CL-3 CL-4 none".split(' ').collect::<Vec<_>>();
    assert_eq!(ids("order=attribute:-amount&limit=2"), json!(falling));
    assert_eq!(server.json("batches?where=amount<1000")["incomparable"], json!({"amount": 4}));
    let held = server.post("holds/h").json(json!({"where": "amount<1000"})).is(200).json();
    assert_eq!(json!([held["held"], held["incomparable"]]), json!([2, {"amount": 4}]));
    assert!(server.json("batches?where=amount=1").get("incomparable").is_none());
    let names = json!([{"name": "amount", "kinds": ["number", "text"]}, {"name": "name", "kinds": ["text"]}]);
    assert_eq!(server.all("attributes?limit=1"), names);

    let sum = server.get("aggregate?of=batches&measure=amount").is(200).text();
    let exact = r#""sum":12345678901234574887.30,"min":-3,"max":12345678901234567890.2,"measured":4"#;
    assert!(sum.contains(exact) && sum.contains(r#""incomparable":{"amount":5}"#), "{sum}");
}

#[test]
fn the_commands_search_as_the_api_does() {
    let server = with_amounts();
    let folder = temp_dir();
    let run = |arguments: &str| cli(&folder, arguments).against(&server).exits(0);
    let snapshot = server.post("/v1/snapshots").json(json!({"name": "s"})).is(201).json();
    let scan = format!("scan {} --batches", snapshot["location"].as_str().unwrap());
    for command in ["ls claims --json", &scan] {
        let (found, warning) = run(&format!("{command} --where amount>=5000 -q smi"));
        assert!(found.lines().count() == 3 && warning.contains("passed over 4"), "{found}{warning}");
        let (_, refusal) = cli(&folder, &format!("{command} --where hold=true")).against(&server).exits(1);
        assert!(refusal.contains("built-in"), "{refusal}");
    }
    assert!(run("ls claims --order attribute:amount").0.lines().next().unwrap().ends_with("CL-7"));
    assert!(run("ls claims --type text/").0.ends_with("none  f.txt\n"));
    assert!(run("ls claims --attributes").0.contains("number, text"));
    assert!(run("totals claims --measure amount --group-by month").0.contains("sum 12345678901234574887.30 of 4"));

    server.store("none", [("g.txt", "y"), ("h.png", "z")]);
    run("pull claims/none out --name ?.* --type text/ --name f.txt");
    assert!(read_folder(folder.path().join("out")).contains_key("g.txt"));
    run("pull claims/none few --name g*");
    assert_eq!(read_folder(folder.path().join("few")), files([("g.txt", "y")]));
    cli(&folder, "pull claims/none out --type video/").against(&server).exits(3);
}

#[test]
fn a_file_attribute_may_have_the_name_of_a_built_in_field() {
    let server = Server::start();
    server.store("a?attribute=policy=P-1", [("f", "x")]);
    server.get("files?where=type=invoice").refused(400, "parameter type");
    server.patch("batches/a", json!({"files": {"f": {"attributes": {"type": "invoice"}}}})).is(200);
    assert_eq!(server.all("files?where=type=invoice&columns=policy")[0]["batch_attributes"], json!({"policy": "P-1"}));
    server.get("batches?where=type=invoice").is(400);
}

#[test]
fn content_is_found_with_or_without_its_index_and_erasure_reaches_that() {
    let server = Server::start();
    let hash = blake3::hash(b"wanted");
    let places = || pluck(&server.all(&format!("files?blake3={hash}")), "batch");
    for batch in ["before", "trashed", "overwritten"] {
        server.store(batch, [("f", "wanted"), ("g", batch)]);
    }
    let entry = server.trash("trashed");
    server.patch("", json!({"index_content": true})).is(200);
    server.store("overwritten", [("f", "other")]);
    assert_eq!(places(), json!(["before"]));
    server.sweep();
    server.store("later", [("f", "wanted"), ("twin", "wanted")]);
    server.post(&format!("{entry}/restore")).is(200);
    assert_eq!(places(), json!(["before", "later", "later", "trashed"]));
    server.assert_sound();

    ["before", "overwritten", "trashed"].into_iter().for_each(|batch| server.purge(batch, "f"));
    server.delete("batches/later?purge=true").is(204);
    assert_eq!(places(), json!([]));
    server.reclaim();
    let index_keys = || server.dump().rows.into_iter().filter(|(key, _)| key.starts_with(b"claims\0H")).count();
    assert_eq!(index_keys(), 3);
    server.patch("", json!({"index_content": false})).is(200);
    server.sweep();
    assert_eq!(index_keys(), 0);
    server.assert_sound();
}

#[test]
fn declared_attributes_are_converted_and_required() {
    let server = Server::start();
    server.store("old?attribute=amount=N/A", [("f", "x")]);
    let declared =
        json!({"amount": {"type": "number", "required": true}, "loss": {"type": "date"}, "open": {"type": "boolean"}});
    server.patch("", json!({"attributes": declared})).is(200);
    server.put("batches/a/files/f").body("x").refused(422, "amount");
    server.put("batches/a/files/f?attribute=amount=1,200").body("x").refused(422, "1200.50");
    let scanner = server.grant("scanner", "claims", &["append"]);
    for status in [201, 200] {
        scanner
            .put("batches/a/files/f?attribute=amount=007.5&attribute=open=TRUE&attribute=loss=")
            .body("x")
            .is(status);
    }
    assert_eq!(server.json("batches/a")["attributes"], json!({"amount": 7.5, "open": true}));
    server.patch("batches/a", json!({"attributes": {"loss": "03/04/2026"}})).refused(422, "loss");
    server.patch("batches/a", json!({"attributes": {"amount": null}})).refused(422, "required");
    assert_eq!(server.store("old", [("g", "y")])["attributes"]["amount"], "N/A");
}

#[test]
fn a_plain_date_in_since_and_until_begins_in_the_zone_of_the_search() {
    let server = Server::start();
    server.post("batches/a").files_with([("f", "x")], json!({"created_at": "2026-03-02T18:30:00Z"})).is(201);
    let found = |query: &str| pluck(&server.all(&format!("batches?{query}")), "batch");
    assert_eq!(found("since=2026-03-03&until=2026-03-04&tz=Asia/Tokyo"), json!(["a"]));
    assert_eq!([found("since=2026-03-03"), found("until=2026-03-03&tz=Asia/Tokyo")], [json!([]), json!([])]);
    let listed = cli(std::env::temp_dir(), "ls claims --since 2026-03-03 --tz Asia/Tokyo").against(&server).succeeds();
    assert_eq!(listed.lines().count(), 1);
}

#[test]
fn an_equality_tells_of_a_string_that_is_the_same_number_in_other_digits() {
    let server = Server::start();
    for (batch, amount) in [("same", "5000"), ("cents", "5000.00"), ("other", "6000")] {
        server.store(&format!("{batch}?attribute=amount={amount}"), [("f", "x")]);
    }
    let page = server.json("batches?where=amount=5000");
    assert_eq!(json!([pluck(&page["items"], "batch"), page["incomparable"]]), json!([["same"], {"amount": 1}]));
}

#[test]
fn a_batch_that_cannot_be_read_keeps_no_other_out_of_the_index_of_contents() {
    let server = Server::start();
    (0..40).for_each(|batch| drop(server.store(&format!("{batch:02}"), [("f", "wanted")])));
    server.spoil_head("00");
    server.patch("", json!({"index_content": true})).is(200);
    assert_eq!(server.sweep()["failed_batches"], 1);
    assert_eq!(server.dump().rows.iter().filter(|(key, _)| key.starts_with(b"claims\0H")).count(), 39);
}
