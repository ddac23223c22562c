//! What is derived from files.

use itertools::Itertools;

use crate::{snapshots, support::*};

#[track_caller]
fn annotate(api: &Api, batch: &str, name: &str, text: &str) {
    api.put(&format!("batches/{batch}/annotations/ocr/{name}")).json(json!({"text": text})).is(204);
}

/// `name` can end with a query.
#[track_caller]
fn text(api: &Api, batch: &str, name: &str) -> Option<String> {
    let reply = api.get(&format!("batches/{batch}/annotations/ocr/{name}")).send().one_of([200, 404]);
    reply.json()["text"].as_str().map(String::from)
}

/// It does not compress, so a search of the disk would find it.
fn secret(seed: &str, bytes: usize) -> String {
    data_encoding::HEXLOWER.encode(&noise(seed, bytes / 2))
}

#[test]
fn an_annotation_belongs_to_a_content_and_makes_no_version() {
    let server = Server::start();
    server.store("a", [("scans/p1", "first"), ("twin", "first"), ("other", "other")]);
    let exact = r#"{"z":12345678901234567890.10,"a":{"":[null,"é\n"]}}"#;
    server
        .put("batches/a/annotations/faces/scans/p1")
        .body(format!("\u{feff} {}\r\n", exact.replace(',', " ,\n")))
        .is(204);
    assert_eq!(server.get("batches/a/annotations/faces/twin").is(200).text(), exact);
    annotate(&server, "a", "scans/p1", "one");
    let batch = server.json("batches/a?annotations=ocr,absent");
    assert_eq!(batch["version"], 1);
    assert_eq!(pluck(&batch["files"], "annotations"), json!([{}, {"ocr": {"text": "one"}}, {"ocr": {"text": "one"}}]));
    assert!(server.json("batches/a")["files"][0].get("annotations").is_none());

    server.patch("batches/a", json!({"rename": {"scans/p1": "p"}})).is(200);
    assert_eq!(text(&server, "a", "p").unwrap(), "one");
    server.store("a", [("p", "second")]);
    server.get("batches/a/annotations/ocr/p").refused(404, "no annotation");
    assert_eq!(text(&server, "a", "p?version=2").unwrap(), "one");
    let entry = server.trash("a");
    server.store("a", [("twin", "first")]);
    assert_eq!(text(&server, "a", "twin"), None);
    server.trash("a");
    server.post(&format!("{entry}/restore")).is(200);
    assert_eq!(text(&server, "a", "twin").unwrap(), "one");
    server.assert_sound();
}

#[test]
fn conditions_and_repeats_hold_for_annotations() {
    let server = Server::start();
    let tag = server.store("a", [("f", "x")])["files"][0]["blake3"].as_str().unwrap().to_owned();
    let url = "batches/a/annotations/ocr/f";
    server.get("batches/a").header("if-none-match", "\"1\"").is(304);
    let blind = server.grant("scanner", "claims", &["annotate"]);
    assert!(!blind.put(url).header("if-match", "0").json(json!({})).is(412).text().contains(&tag));
    blind.put(url).header("if-match", format!("\"{tag}\"")).header("if-none-match", "*").json(json!({})).is(204);
    blind.put(url).header("if-none-match", "*").json(json!({"n": 1})).refused(412, "has an annotation");
    server.get("batches/a").header("if-none-match", "\"1\"").is(200);

    for _ in 0..2 {
        server.put(url).header("idempotency-key", "k").json(json!({"text": "keyed"})).is(204);
        annotate(&server, "a", "f", "later");
    }
    server.patch("batches/a", json!({"attributes": {"seen": true}})).is(200);
    server.get("batches/a").header("if-none-match", "\"2\"").is(304);
    server.delete(url).is(204);
    server.delete(url).refused(404, "no annotation");
    let events = server.all("events?action=annotate&name=f");
    assert_eq!(pluck(&events, "annotations_set"), json!([null, ["ocr"], ["ocr"], ["ocr"]]));
    assert_eq!(events[0]["annotations_removed"], json!(["ocr"]));
}

#[test]
fn a_hold_or_retention_keeps_the_annotations_that_there_are_and_takes_new_ones() {
    let server = Server::start();
    for (batch, change) in [("held", json!({"hold": true})), ("retained", json!({"retain_until": "2099-01-01"}))] {
        server.store(batch, [("f", "x")]);
        server.patch(&format!("batches/{batch}"), change).is(200);
        annotate(&server, batch, "f", "first");
        annotate(&server, batch, "f", "first");
        let url = format!("batches/{batch}/annotations/ocr/f");
        server.put(&url).json(json!({"text": "second"})).refused(409, batch);
        server.delete(&url).refused(409, batch);

        let moving = |from: &str| json!({"files": {"f": {"from": {"batch": from, "remove": true}}}});
        server.store("desk", [("other", batch)]);
        server.patch("batches/desk", moving(batch)).is(200);
        annotate(&server, "desk", "f", "second");
        server.patch(&format!("batches/{batch}"), moving("desk")).is(200);
        assert_eq!(text(&server, batch, "f?version=1").unwrap(), "first");
    }
}

#[test]
fn what_is_no_annotation_is_refused_and_the_largest_fits() {
    let server = Server::start();
    server.store("a", [("f", "x"), ("twin", "x")]);
    let put = |kind: &str, body: &str| server.put(&format!("batches/a/annotations/{kind}/f")).body(body);
    for (body, cause) in
        [("", "no body"), ("[1]", "JSON object"), ("{} {}", "trailing"), (r#"{"a":"\ud800"}"#, "surrogate")]
    {
        put("k", body).refused(400, cause);
    }
    put("k", &format!(r#"{{"a":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000))).refused(400, "64 levels");
    put("a.b", "{}").refused(400, "kind of annotation");
    server.put("batches/a/annotations/k/absent").body("{}").refused(404, "no file");
    server.put("batches/absent/annotations/k/f").body("{}").refused(404, "no batch");
    let largest = format!(r#"{{"t":"{}"}}"#, secret("large", (1 << 20) - 8));
    put("k", &format!("{largest} ")).refused(413, "1.0 MiB");
    for kind in 0..32 {
        put(&kind.to_string(), if kind < 17 { &largest } else { "{}" }).is(204);
    }
    put("k", "{}").refused(413, "32 kinds");
    let kinds = (0..32).join(",");
    server.get(&format!("batches/a?annotations={kinds}")).refused(413, "name or limit");
    assert_eq!(
        server.json(&format!("batches/a?annotations={kinds}&limit=1"))["files"][0]["annotations"]["16"].to_string(),
        largest
    );
    put("0", "{}").is(204);
    server.assert_sound();
}

#[test]
fn annotations_count_against_the_quota_until_only_the_surplus_has_them() {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": 10_000, "keep_versions": 1})).is(201);
    server.store("a", [("f", "x")]);
    annotate(&server, "a", "f", &"x".repeat(8000));
    assert_eq!(server.stored_bytes(), 1 + 128 + 8011);
    server.put("batches/a/annotations/more/f").json(json!({"text": "x".repeat(2000)})).is(507);
    server.store("a", [("f", "y")]);
    server.sweep();
    assert_eq!((server.stored_bytes(), server.json("")["trash_bytes"].clone()), (1, json!(1 + 128 + 8011)));
    server.assert_sound();
}

#[test]
fn every_way_of_erasing_a_file_or_an_annotation_takes_its_text_off_the_disk() {
    type Erasure = fn(&Server);
    let erasures: [(&str, Erasure); 7] = [
        ("replace", |server| annotate(server, "a", "f", "new")),
        ("delete", |server| _ = server.delete("batches/a/annotations/ocr/f").is(204)),
        ("purge", |server| server.purge("a", "f")),
        ("prune", |server| _ = server.store("a", [("f", "overwritten")])),
        ("delete the batch", |server| _ = server.delete("batches/a").is(204)),
        ("redact", |server| _ = server.post("batches/a/redact").json(json!({"annotations": ["ocr"]})).is(200)),
        ("move and prune", |server| {
            server.patch("batches/b", json!({"files": {"f": {"from": {"batch": "a", "remove": true}}}})).is(200);
            server.delete("batches/b").is(204);
        }),
    ];
    let server = Server::start();
    server.put("").json(json!({"trash_seconds": 0, "keep_versions": 1})).is(201);
    for (way, erase) in erasures {
        println!("{way}");
        server.store("a", [("f", way), ("g", &format!("not {way}"))]);
        let secret = secret(&format!("text to {way}"), 100_000);
        annotate(&server, "a", "f", &secret);
        server.sweep();
        erase(&server);
        server.pass_a_day();
        let dump = server.dump();
        [0, 50_000, 99_900].into_iter().for_each(|start| dump.assert_erased(&secret[start..][..40]));
        server.assert_sound();
    }
}

#[test]
fn a_purged_annotation_stays_with_a_twin_and_does_not_come_back_with_its_content() {
    let server = Server::start();
    server.store("a", [("f", "x"), ("twin", "x")]);
    annotate(&server, "a", "f", "words");
    server.purge("a", "f");
    server.sweep();
    assert_eq!(text(&server, "a", "twin").unwrap(), "words");
    server.purge("a", "twin");
    server.store("a", [("f", "x")]);
    assert_eq!(text(&server, "a", "f"), None);
    server.assert_sound();
}

#[test]
fn an_annotation_that_races_with_a_purge_is_not_left_behind() {
    with_each_rival(Server::start, |server, rival| {
        for call in 0.. {
            let batch = &call.to_string();
            server.store(batch, [("f", "x"), ("g", "y")]);
            let secret = secret(batch, 40);
            let put = || {
                _ = server
                    .put(&format!("batches/{batch}/annotations/ocr/f"))
                    .json(json!({"text": secret}))
                    .send()
                    .one_of([204, 404])
            };
            let was_overtaken = server.probe.overtake(call, put, || rival.purge(batch, "f")).is_some();
            server.reclaim();
            server.dump().assert_erased(&secret);
            if !was_overtaken {
                return server.assert_sound();
            }
        }
    });
}

#[test]
fn a_redaction_reaches_every_version_and_the_trash_and_a_hold_blocks_it() {
    let server = Server::start();
    server.store("a", [("f", "trashed")]);
    annotate(&server, "a", "f", "in the trash");
    let entry = server.trash("a");
    server.store("a", pages("many", 300, 10));
    server.store("a", [("f", "old")]);
    annotate(&server, "a", "f", "old");
    server.put("batches/a/annotations/kept/f").json(json!({})).is(204);
    server.store("a", [("f", "new")]);
    annotate(&server, "a", "f", "new");
    // So many kinds make it take several writes.
    let kinds = (0..31).map(|kind| kind.to_string()).chain(["ocr".into()]).collect_vec();
    let redact = || server.post("batches/a/redact").json(json!({"annotations": kinds}));
    server.put("batches/a/holds/h").json(json!({})).is(200);
    redact().is(409);
    assert_eq!(text(&server, "a", "f").unwrap(), "new");
    server.delete("batches/a/holds/h").is(200);
    assert_eq!(redact().is(200).json()["version"], 7);
    server.get("batches/a/annotations/ocr/f").refused(404, "redacted");
    assert_eq!(text(&server, "a", "f?version=3"), None);
    server.get("batches/a/annotations/kept/f?version=3").is(200);
    server.trash("a");
    server.post(&format!("{entry}/restore")).is(200);
    assert_eq!(text(&server, "a", "f"), None);
    server.assert_sound();
}

#[test]
fn a_copy_and_a_move_bring_annotations_of_their_own_and_replace_none() {
    let server = Server::start();
    let originals = pages("source", 300, 10);
    server.store("a", &originals);
    originals.keys().for_each(|name| annotate(&server, "a", name, name));
    let [first, second] = originals.keys().next_array().unwrap();
    server.store("b", [("own", &originals[second])]);
    annotate(&server, "b", "own", "its own");
    let take = |name: &String| (name.clone(), json!({"from": {"batch": "a", "remove": name == first}}));
    server.patch("batches/b", json!({"files": originals.keys().map(take).collect::<serde_json::Map<_, _>>()})).is(200);
    server.delete("batches/a?purge=true").is(204);
    server.reclaim();
    for file in server.json("batches/b?annotations=ocr")["files"].as_array().unwrap() {
        let is_own = file["name"] == "own" || file["name"] == *second;
        assert_eq!(file["annotations"]["ocr"]["text"], if is_own { json!("its own") } else { file["name"].clone() });
    }
    server.assert_sound();
}

#[test]
fn a_file_that_is_moved_back_has_its_annotations_as_they_are_now() {
    let server = Server::start();
    let take = |to: &str, from: &str| {
        server
            .patch(&format!("batches/{to}"), json!({"files": {"f": {"from": {"batch": from, "remove": true}}}}))
            .is(200)
    };
    server.store("a", [("f", "x")]);
    annotate(&server, "a", "f", "old");
    server.put("batches/a/annotations/faces/f").json(json!({})).is(204);
    take("b", "a");
    server.post("batches/b/redact").json(json!({"annotations": ["ocr"]})).is(200);
    annotate(&server, "b", "f", "new");
    server.delete("batches/b/annotations/faces/f").is(204);
    take("a", "b");
    assert_eq!(
        server.json("batches/a?annotations=ocr,faces")["files"][0]["annotations"],
        json!({"ocr": {"text": "new"}})
    );
    server.delete("batches/a/annotations/ocr/f").is(204);
    server.get("batches/a/annotations/ocr/f").refused(404, "redacted");
    server.assert_sound();
}

#[test]
fn a_short_page_reads_few_of_many_long_annotations() {
    let server = Server::start();
    let originals = pages("long", 300, 10);
    server.store("a", &originals);
    originals.keys().for_each(|name| annotate(&server, "a", name, &"é word ".repeat(10_000)));
    let calls = |limit| {
        let page = server.get(&format!("files?annotation=ocr.text~=WORD&limit={limit}")).is(200);
        page.index_calls().split(['=', ' ']).find_map(|word| word.parse::<u64>().ok()).unwrap()
    };
    assert!(3 * calls(1) < calls(300));
    assert_eq!(server.all("files?annotation=ocr.text~=É&limit=70").as_array().unwrap().len(), 300);
}

#[test]
fn a_search_judges_a_top_level_field() {
    let server = Server::start();
    server.post("batches/a?attribute=kind=bill").files([("1", "1"), ("2", "2"), ("3", "3"), ("4", "4")]).is(201);
    server.store("b", [("5", "1")]);
    let long = format!("{} ＩＮＶＯＩＣＥ", "filler ".repeat(100_000));
    for (name, annotation) in [
        ("1", json!({"text": long, "score": 0.9, "a.b": true})),
        ("2", json!({"text": "An \"invoice\"", "score": "unsure"})),
        ("3", json!({"inner": {"text": "invoice"}, "score": 0.25})),
    ] {
        server.put(&format!("batches/a/annotations/ocr/{name}")).json(annotation).is(204);
    }
    let found = |query: &str| pluck(&server.all(&format!("files?limit=1&annotation={query}")), "name");
    assert_eq!(found("ocr.text~=Invoice"), json!(["1", "2"]));
    assert_eq!(found("ocr"), json!(["1", "2", "3"]));
    assert_eq!(found("ocr.a.b=true"), json!(["1"]));
    assert_eq!(found("ocr.score!=0.90"), json!(["2", "3", "4", "5"]));
    assert_eq!(found("ocr.text&annotation=ocr.score<1&where=kind=bill"), json!(["1"]));
    assert_eq!(found("faces"), json!([]));
    assert_eq!(server.json("files?annotation=ocr.score>0.5")["incomparable"], json!({"ocr.score": 1}));
    assert_eq!(server.json("aggregate?annotation=ocr.text~=invoice")["items"][0]["file_count"], 2);
    server.get("files?annotation=ocr~=invoice").refused(400, "ocr.text~=invoice");
    server.get("batches?annotation=ocr").is(400);
}

#[test]
fn a_snapshot_restores_annotations_and_verify_finds_one_that_is_cut_short() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    let secret = secret("long", 100_000);
    annotate(&server, "a", "f", &secret);
    let mut restored = snapshots::restored(&snapshots::take(&server, "s"), chosen);
    assert_eq!(text(&restored, "a", "f").unwrap(), secret);
    restored.remove_rows_with(&secret[50_000..][..40]);
    assert_eq!(restored.get("batches/a/annotations/ocr/f").is(500).json()["code"], "damaged");
    restored.stop();
    assert!(cli_on(&restored.backend, "verify").exits(7).0.contains("a row of an annotation is lost"));
}

#[test]
fn the_commands_set_find_redact_and_remove_annotations() {
    let server = Server::start();
    let folder = temp_dir();
    server.store("a", [("证 1.jpg", "x"), ("2.jpg", "y")]);
    let script = r#"
        echo '{"text": "An invoice"}' | $BATCHVAULT annotation set claims/a '证 1.jpg' ocr
        $BATCHVAULT annotation get claims/a '证 1.jpg' ocr | tee saved
        $BATCHVAULT annotation set claims/a 2.jpg other --file saved
        $BATCHVAULT ls claims --annotation 'ocr.text~=invoice' | cut -c 35-
        $BATCHVAULT annotation rm claims/a 2.jpg other
        $BATCHVAULT redact claims/a --annotation ocr
        $BATCHVAULT annotation get claims/a '证 1.jpg' ocr"#;
    let (printed, errors) = shell(&folder, script).against(&server).exits(3);
    assert!(
        printed.contains("\n{\"text\":\"An invoice\"}\n") && printed.contains("\na  证 1.jpg\ndeleted"),
        "{printed}"
    );
    assert!(errors.contains("it was redacted"), "{errors}");
}
