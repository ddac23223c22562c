//! Versions of a batch, and the change document.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::support::*;

#[test]
fn an_upload_answers_with_the_batch_and_a_repeat_makes_no_version() {
    let server = Server::start();
    let upload = || server.post("batches/CL-1?attribute=policy=P-1=2").files([("photos/a.jpg", "front")]);
    let first = upload().is(201);
    assert_eq!((first.header("etag"), first.header("location")), ("\"1\"", "/v1/collections/claims/batches/CL-1"));
    let batch = first.json();
    let at = &batch["created_at"];
    let file = json!({"name": "photos/a.jpg", "version": 1, "size": 5, "blake3": blake3::hash(b"front").to_string(),
        "content_type": "text/plain", "modified_at": at, "attributes": {}, "media": null});
    let expected = json!({"collection": "claims", "batch": "CL-1", "version": 1, "created_at": at, "updated_at": at,
        "attributes": {"policy": "P-1=2"}, "file_count": 1, "size": 5, "expires_at": null, "retain_until": null,
        "hold": false, "holds": [], "files": [file], "skipped": []});
    assert_eq!(batch, expected);
    assert_eq!(upload().is(200).json(), expected);
    assert_eq!(server.pack_count(), 1);
}

#[test]
fn post_adds_and_put_replaces_and_old_versions_stay() {
    let server = Server::start();
    server.store("a", [("1", "one"), ("2", "two")]);
    assert_eq!(pluck(&server.store("a", [("2", "TWO"), ("3", "")])["files"], "name"), json!(["2", "3"]));
    server.put("batches/a").files([("1", "one"), ("4", "four")]).is(201);
    assert_eq!(server.contents("a"), Some(files([("1", "one"), ("4", "four")])));
    assert_eq!(server.contents("a?version=2"), Some(files([("1", "one"), ("2", "TWO"), ("3", "")])));
    assert_eq!(server.get("batches/a/files/2?version=1").is(200).text(), "two");
    assert_eq!(pluck(&server.json("batches/a")["files"], "version"), json!([1, 3]));
    server.get("batches/a?version=4").refused(404, "its oldest is 1 and its newest 3");

    let versions = server.json("batches/a/versions")["items"].clone();
    assert_eq!(pluck(&versions, "version"), json!([3, 2, 1]));
    assert_eq!((&versions[0]["changes"]["removed"], &versions[0]["actor"]), (&json!(["2", "3"]), &json!("admin")));
    let history = server.all("batches/a/history/2?limit=1");
    assert_eq!(
        (pluck(&history, "version"), pluck(&history, "removed")),
        (json!([3, 2, 1]), json!([true, false, false]))
    );
}

#[test]
fn a_change_document_applies_in_order_or_not_at_all() {
    let server = Server::start();
    let manifest = json!({"attributes": {"draft": true, "n": 1}, "files": {"a": {"attributes": {"page": 1}}}});
    server.post("batches/b").files_with([("a", "A"), ("b", "B"), ("c", "C")], manifest).is(201);
    let swap = json!({"remove": ["c"], "rename": {"a": "b", "b": "a"}, "attributes": {"draft": null}});
    assert_eq!(server.patch("batches/b", swap).is(200).json()["attributes"], json!({"n": 1}));
    assert_eq!(server.contents("b"), Some(files([("a", "B"), ("b", "A")])));
    assert_eq!(server.store("b", [("b", "new")])["files"][0]["attributes"], json!({"page": 1}));

    server.patch("batches/b", json!({"remove": ["a", "gone"]})).refused(404, "\"gone\"");
    server.patch("batches/b", json!({"rename": {"a": "b"}})).refused(409, "taken");
    server.patch("batches/b", json!({"atributes": {}})).refused(400, "atributes");
    server.patch("batches/nothing", json!({"attributes": {"a": 1}})).refused(404, "nothing");
    let restored = server.patch("batches/b", json!({"restore": 1, "rename": {"c": "d"}})).is(200).json();
    assert_eq!((&restored["version"], &restored["attributes"]), (&json!(4), &json!({"draft": true, "n": 1})));
    assert_eq!(server.contents("b"), Some(files([("a", "A"), ("b", "B"), ("d", "C")])));
    assert_eq!(server.pack_count(), 2, "renames and restores share their bytes");
}

#[test]
fn a_checksum_that_does_not_match_refuses_the_whole_upload() {
    let server = Server::start();
    let upload = |sums| server.post("batches/a").files_with([("a", "abc"), ("b", "b")], json!({"files": {"a": sums}}));
    for kind in ["blake3", "sha256"] {
        assert_eq!(upload(json!({kind: "0".repeat(64)})).refused(400, "\"a\"")["code"], "checksum_mismatch");
    }
    assert_eq!((server.contents("a"), server.pack_count()), (None, 0));
    let sha256 = "BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD";
    upload(json!({"sha256": sha256, "blake3": blake3::hash(b"abc").to_string()})).is(201);
}

#[test]
fn writes_honour_their_preconditions() {
    let server = Server::start();
    server.post("batches/a").header("if-match", "\"1\"").files([("a", "1")]).refused(412, "does not exist");
    server.post("batches/a").header("if-none-match", "*").files([("a", "1")]).is(201);
    server.post("batches/a").header("if-none-match", "*").files([("a", "2")]).refused(412, "exists");
    server.patch("batches/a", json!({"remove": ["a"]})).header("if-match", "\"2\"").refused(412, "\"1\"");
    server.delete("batches/a").header("if-match", "\"2\"").is(412);
    server.get("batches/a").header("if-none-match", "\"1\"").is(304);
    let tag = server.get("batches/a/files/a").is(200).header("etag").to_owned();
    server.put("batches/a/files/a").header("if-match", &tag).body("2").is(201);
    server.put("batches/a/files/a").header("if-match", &tag).body("3").is(412);
    server.delete("batches/a/files/a").header("if-match", &tag).is(412);
    assert_eq!(server.delete("batches/a/files/a").is(200).json()["file_count"], 0);
}

#[test]
fn a_download_makes_the_same_index_calls_for_10_files_and_for_10_000() {
    let server = Server::start();
    let calls = [10, 10_000].map(|count| {
        let batch = format!("batches/of-{count}");
        let stored = pages(count, count, 20);
        server.post(&batch).files(&stored).is(201);
        server.post(&batch).files([("p00001.bin", "changed")]).is(201);
        ["archive?format=tar", "archive?format=tar&version=1", "archive?name=p00002.bin&name=p00003.bin"].map(|route| {
            let reply = server.get(&format!("{batch}/{route}")).is(200);
            assert!(!route.ends_with("version=1") || untar(&reply.bytes) == stored);
            reply.index_calls()
        })
    });
    assert_eq!(calls[0], calls[1]);
    assert_eq!(calls[1][0], "calls=3 multi_gets=2 scans=1 writes=0", "the head, the names, and all file rows at once");
}

#[test]
fn versions_go_on_past_999() {
    let server = Server::start();
    for version in 1..=1002 {
        server.put("batches/a/files/f").body(version.to_string()).is(201);
    }
    for version in [1, 255, 256, 999, 1000, 1002] {
        assert_eq!(server.contents(&format!("a?version={version}")), Some(files([("f", version.to_string())])));
    }
    assert_eq!(
        pluck(&server.all("batches/a/versions?limit=400"), "version"),
        json!((1..=1002).rev().collect::<Vec<_>>())
    );
}

#[test]
fn ids_that_are_prefixes_of_one_another_stay_apart() {
    let server = Server::start();
    let ids = ["1", "10", "1%2F", "1%2F0", "1%20", "%E8%AF%81"];
    ids.iter().for_each(|id| drop(server.store(id, [(id, id)])));
    server.post("/v1/collections/claims2/batches/1").files([("other", "x")]).is(201);
    server.delete("batches/10").is(204);
    server.reclaim();
    for id in ids {
        assert_eq!(server.contents(id), (id != "10").then(|| files([(id, id)])));
    }
    assert_eq!(pluck(&server.all("batches?"), "batch"), json!(["1", "1 ", "1/", "1/0", "证"]));
    server.get("batches/1/").is(404);
}

#[test]
fn sixteen_writers_lose_nothing_while_readers_see_only_whole_versions() {
    let server = Server::start();
    let writing = AtomicUsize::new(16);
    server.store("hot", [("left", "start"), ("right", "start")]);
    in_parallel(18, |thread| {
        if thread < 16 {
            for round in 0..6 {
                let mark = format!("{thread}-{round}");
                server.store("hot", [("left", &mark), ("right", &mark), (&mark, &mark)]);
            }
            writing.fetch_sub(1, Ordering::Relaxed);
        }
        while thread >= 16 && writing.load(Ordering::Relaxed) > 0 {
            let reply = server.get("batches/hot/archive?format=tar").is(200);
            let version = reply.header("content-location").split(['=', '&']).nth(1).unwrap().parse::<usize>().unwrap();
            let seen = untar(&reply.bytes);
            assert!(seen["left"] == seen["right"] && seen.len() == version + 1);
        }
    });
    assert_eq!((server.contents("hot").unwrap().len(), &server.json("batches/hot")["version"]), (98, &json!(97)));
    server.assert_sound();
}

#[test]
fn a_recreated_batch_shows_nothing_of_the_deleted_one() {
    let server = Server::start();
    server.post("batches/a?attribute=old=1").files([("old", "old"), ("same", "old")]).is(201);
    server.store("a", [("same", "older")]);
    server.delete("batches/a").is(204);
    server.get("batches/a/versions").is(404);
    let recreated = server.store("a", [("same", "new")]);
    assert_eq!((&recreated["version"], &recreated["attributes"]), (&json!(3), &json!({})));
    for _ in 0..2 {
        assert_eq!(server.contents("a"), Some(files([("same", "new")])));
        for route in ["a?version=1", "a/files/old", "a/files/same?version=2", "a/history/old"] {
            server.get(&format!("batches/{route}")).is(404);
        }
        server.patch("batches/a", json!({"restore": 1})).is(404);
        assert_eq!(pluck(&server.all("batches/a/versions?"), "version"), json!([3]));
        assert_eq!(pluck(&server.all("batches/a/history/same?"), "version"), json!([3]));
        assert_eq!(server.all("batches?where=old"), json!([]));
        server.advance(WEEK);
        server.reclaim();
    }
    assert_eq!(server.pack_count(), 1);
}

#[test]
fn a_listing_takes_names_columns_and_pages_that_pin_their_version() {
    let server = Server::start();
    server.post("batches/a").files_with(&pages(0, 5, 9), json!({"attributes": {"x": 1, "y": 2}})).is(201);
    assert_eq!(server.json("batches/a?columns=y,z")["attributes"], json!({"y": 2}));
    let missing = server.get("batches/a?name=p00001.bin&name=no").refused(404, "\"no\"")["missing"].clone();
    assert_eq!(missing, json!([{"batch": "a", "name": "no"}]));
    let first = server.json("batches/a?limit=3");
    server.patch("batches/a", json!({"remove": ["p00004.bin"]})).is(200);
    let rest = server.json(&format!("batches/a?limit=3&cursor={}", first["next_cursor"].as_str().unwrap()));
    assert_eq!(
        (pluck(&rest["files"], "name"), &rest["next_cursor"]),
        (json!(["p00003.bin", "p00004.bin"]), &Value::Null)
    );
}

#[test]
fn a_multiget_spans_batches_in_the_order_of_the_request() {
    let server = Server::start();
    server.store("2026%2Fb", [("x", "bx"), ("y", "by")]);
    server.store("a", [("x", "ax")]);
    let found = json!([{"batch": "a"}, {"batch": "2026/b", "names": ["y"]}]);
    let archive = server.post("multiget").json(json!({"items": found, "format": "tar"})).is(200);
    assert_eq!(untar(&archive.bytes), files([("a/x", "ax"), ("2026%2Fb/y", "by")]));
    let items = json!([found[0], {"batch": "none"}, found[1], {"batch": "a", "version": 7}]);
    let answer = server.post("multiget").json(json!({"items": items})).is(200).json();
    assert_eq!(pluck(&answer["items"], "batch"), json!(["a", "2026/b"]));
    assert_eq!(answer["missing"], json!([{"batch": "none"}, {"batch": "a", "version": 7}]));
    assert_eq!(
        server.post("multiget").json(json!({"items": items, "format": "zip"})).refused(404, "none")["missing"],
        answer["missing"]
    );
}

#[test]
fn json_as_editors_and_curl_send_it_means_the_same() {
    let server = Server::start();
    server.store("a", [("a", "a")]);
    let text = "\u{feff}{\r\n  \"attributes\": {\"account\": 62220212345678901234, \"name\": \"证\"}\r\n}\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for body in [text.as_bytes(), &utf16] {
        let reply = server
            .call("PATCH", "batches/a")
            .header("content-type", "application/x-www-form-urlencoded")
            .body(body)
            .is(200);
        assert!(reply.text().contains(r#""attributes":{"account":62220212345678901234,"name":"证"}"#));
        assert_eq!(reply.json()["version"], 2);
    }
}

#[test]
fn each_limit_is_refused_with_its_cause() {
    let server = Server::start();
    server.store("a", [("a", "a")]);
    server.post("/v1/collections/-bad/batches/a").files([("a", "a")]).refused(400, "collection name");
    server.post(&format!("batches/{}", "x".repeat(201))).files([("a", "a")]).refused(400, "200 bytes");
    server.post("batches/a").files([("x".repeat(1025), "a")]).refused(400, "1024 bytes");
    server.post("batches/a").files([("a/../b", "a")]).refused(400, "a/../b");
    server.patch("batches/a", json!({"attributes": {"a": "x".repeat(65_536)}})).refused(413, "65536");
    server.patch("batches/a", json!({"files": {"a": {"attributes": {"a": "x".repeat(8192)}}}})).refused(413, "\"a\"");
    server.delete("batches/a?verison=1").refused(400, "verison");
    server.call("TRACE", "batches/a").refused(405, "TRACE");
    server.get("/v2").refused(404, "/docs");
    assert_eq!(server.json("batches/a")["version"], 1);
    let id = "证".repeat(66);
    let name = "证".repeat(341);
    server.post(&format!("/v1/collections/{}/batches/{id}", "c".repeat(64))).files([(&name, "longest")]).is(201);
}

#[test]
fn no_name_is_both_a_file_and_a_folder() {
    let server = Server::start();
    let mut random = fastrand::Rng::with_seed(1);
    let mut name =
        || (0..random.usize(1..5)).map(|_| ["a", "a.b", "a0", "b"][random.usize(..4)]).collect::<Vec<_>>().join("/");
    server.post("batches/a").files([("x", ""), ("x.y", ""), ("x/y/z", "")]).refused(409, "both a file and the folder");
    // Enough removed names that one scan does not get past them.
    server.store("a", (0..50).map(|n| (format!("a/{n}"), "")).chain([("a/z".into(), "")]));
    server.patch("batches/a", json!({"remove": (0..50).map(|n| format!("a/{n}")).collect::<Vec<_>>()})).is(200);
    server.put("batches/a/files/a").body("x").refused(409, "a/z");
    server.patch("batches/a", json!({"rename": {"a/z": "a"}})).is(200);

    let mut present = std::collections::BTreeSet::from(["a".to_owned()]);
    let mut refusals = 0;
    for round in 0..200 {
        let added = [name(), name()];
        let removed: Vec<_> = present.iter().filter(|_| round % 2 == 0).skip(round % 3).step_by(2).cloned().collect();
        let removed: Vec<_> = removed.into_iter().filter(|name| !added.contains(name)).collect();
        let mut after = present.clone();
        after.retain(|name| !removed.contains(name));
        after.extend(added.clone());
        let upload = server
            .post("batches/a")
            .files_with(&files(added.map(|name| (name, round.to_string()))), json!({"remove": removed}));
        if after.iter().any(|file| after.iter().any(|other| other.starts_with(&format!("{file}/")))) {
            upload.refused(409, "both a file and the folder");
            refusals += 1;
        } else {
            upload.is(201);
            present = after;
        }
    }
    assert!((20..190).contains(&refusals) && server.contents("a").unwrap().keys().eq(&present));
}
