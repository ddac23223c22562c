//! The page, and what the API has for its sake.

mod browser;

use crate::{
    support::*,
    tus::{append, begin},
};

const BROWSER: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8";
const JAVA: &str = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2";

fn ids(api: &Api, query: &str) -> Value {
    pluck(&api.all(&format!("batches?{query}")), "batch")
}

#[test]
fn one_upload_carries_many_files_by_their_ranges() {
    let server = Server::start();
    let bytes = noise(0, 3_000_000);
    let id = begin(&server, bytes.len());
    append(&server, &id, 0, &bytes[..1_000_000]).is(204);
    append(&server, &id, 1_000_000, &bytes[1_000_000..]).is(204);
    let part = |offset: u64, size: u64| json!({"upload": id, "range": {"offset": offset, "size": size}});
    let attach = |files: Value| server.patch("batches/a", json!({"files": files}));
    attach(json!({"a": part(0, 10), "b": part(9, 10)})).refused(400, "overlap");
    attach(json!({"a": part(2_999_999, 2)})).refused(400, "ends after");
    attach(json!({"a": part(u64::MAX, 2)})).refused(400, "ends after");
    attach(json!({"a": {"range": {"offset": 0, "size": 1}}})).refused(400, "no upload");
    let whole = json!({"upload": id});
    attach(json!({"z": part(5, 7), "a": part(999_990, 1_500_000), "empty": part(8, 0), "whole": whole})).is(200);
    let expected = [("z", &bytes[5..12]), ("a", &bytes[999_990..2_499_990]), ("empty", &[]), ("whole", &bytes)];
    assert!(server.contents("a") == Some(files(expected)));
    assert_eq!(server.stored_bytes(), 4_500_007);
    server.assert_sound();
}

#[test]
fn a_search_can_ignore_case_and_width() {
    let server = Server::start();
    for (id, policy) in
        [("a", json!("P-1881")), ("b", json!("Ｐ－１８８１")), ("c", json!("P-18810")), ("d", json!(1881))]
    {
        server
            .post(&format!("batches/{id}"))
            .files_with([(format!("Scan-{id}.TIF"), id)], json!({"attributes": {"policy": policy}}))
            .is(201);
    }
    assert_eq!(ids(&server, "where=policy=p-1881"), json!([]));
    for (condition, found) in [
        ("policy=p-1881", json!(["a", "b"])),
        ("policy!=p-1881", json!(["c", "d"])),
        ("policy=p‑1881", json!(["a", "b"])),
        ("policy^=p-188", json!(["a", "b", "c"])),
        ("policy=１８８１", json!(["d"])),
        ("policy=1881.0", json!(["d"])),
    ] {
        assert_eq!(ids(&server, &format!("ignore_case=true&where={condition}")), found, "{condition}");
    }
    assert_eq!(ids(&server, "ignore_case=true&where=policy=p-1881&order=newest"), json!(["b", "a"]));
    assert_eq!(pluck(&server.all("files?ignore_case=true&name=scan-A*.tif"), "name"), json!(["Scan-a.TIF"]));
    let folder = temp_dir();
    let listed = cli(&folder, "ls claims -i --where policy=p-1881 --name scan-b*").against(&server).succeeds();
    assert!(listed.lines().count() == 1 && listed.contains("Scan-b.TIF"), "{listed}");
}

#[test]
fn a_search_is_exported_as_a_sheet_that_runs_and_rounds_nothing() {
    let server = Server::start();
    let attributes =
        r#"{"attributes": {"amount": -1250.50, "account": 62220212345678901234, "note": "=1+1", "size": "007"}}"#;
    server.store("007", [("a", "a")]);
    server.call("PATCH", "batches/007").body(attributes).is(200);
    in_parallel(10, |thread| {
        (0..101).for_each(|number| _ = server.store(&format!("b{thread}-{number}"), [("a", "a")]))
    });
    let sheet = server.get("batches?format=csv").is(200).text();
    let lines: Vec<_> = sheet.lines().collect();
    assert!(lines[0].starts_with("\u{feff}batch,") && lines[0].ends_with(",account,amount,note,attribute:size"));
    assert!(lines[1].starts_with("'007,") && lines[1].ends_with(",'62220212345678901234,-1250.50,'=1+1,'007"));
    assert_eq!(lines.len(), 1012);
    let narrow = server.get("batches?format=csv&where=note&columns=amount").is(200).text();
    assert!(narrow.lines().count() == 2 && narrow.ends_with(",,,,-1250.50\r\n"), "{narrow}");
}

#[test]
fn a_selection_in_a_body_gives_what_one_in_the_url_does() {
    let server = Server::start();
    server.store("a", [("x", "1"), ("y", "2"), ("z", "3")]);
    for route in ["archive", "pdf"] {
        let post = |names: Value| server.post(&format!("batches/a/{route}")).json(json!({"names": names}));
        assert!(
            post(json!(["z", "x"])).is(200).bytes
                == server.get(&format!("batches/a/{route}?name=x&name=z")).is(200).bytes
        );
        post(json!([])).refused(400, "at least one");
        post(json!(["w"])).is(404);
    }
}

#[test]
fn every_kind_of_annotation_is_listed_by_a_star() {
    let server = Server::start();
    server.store("a", [("x", "1"), ("y", "2")]);
    let annotations = || pluck(&server.json("batches/a?annotations=*")["files"], "annotations");
    assert_eq!(annotations(), json!([{}, {}]));
    for kind in ["ocr", "faces"] {
        server.put(&format!("batches/a/annotations/{kind}/x")).json(json!({"n": 1})).is(204);
    }
    assert_eq!(annotations(), json!([{"faces": {"n": 1}, "ocr": {"n": 1}}, {}]));
}

#[test]
fn a_caller_learns_the_names_of_its_own_collections_alone() {
    let server = Server::start();
    server.put("").is(201);
    server.put("/v1/collections/loans").is(201);
    let names =
        |name, scope, right| pluck(&server.grant(name, scope, &[right]).all("/v1/session/collections?"), "collection");
    assert_eq!(names("auditor", "*", "audit"), json!(["claims", "loans"]));
    assert_eq!(names("scanner", "loans", "append"), json!(["loans"]));
    assert_eq!(names("monitor", "*", "metrics"), json!([]));
}

#[test]
fn the_preview_of_a_purge_has_what_the_purge_then_takes() {
    let server = Server::start();
    for content in ["1", "22", "1"] {
        server.store("a", [("old", content), ("other", "333")]);
    }
    server.patch("batches/a", json!({"rename": {"old": "new"}})).is(200);
    let preview = server.json("batches/a/purge-preview/new");
    assert_eq!(json!([preview["names"], preview["content_count"], preview["size"]]), json!([["new", "old"], 2, 3]));
    server.get("batches/a/purge-preview/old").refused(409, "renamed to");
    server.grant("blind", "claims", &["delete"]).get("batches/a/purge-preview/new").is(403);
    server.purge("a", "new");
    assert_eq!(server.all("events?action=purge")[0]["names"], preview["names"]);
}

#[test]
fn the_trail_is_searched_by_a_part_of_a_name() {
    let server = Server::start();
    server.put("batches/a/files/x").header("on-behalf-of", "Zoë Ng").body("1").is(201);
    server.grant("claims-scanner", "claims", &["write"]).store("b", [("x", "1")]);
    let batches = |who| pluck(&server.all(&format!("events?action=write&who={who}")), "batch");
    assert_eq!([batches("ZOË"), batches("Scan"), batches("nobody")], [json!(["a"]), json!(["b"]), json!([])]);
}

#[test]
fn a_browser_gets_a_page_for_a_dead_link_and_a_program_gets_json() {
    let server = Server::start();
    server.store("a", [("<b>", "1")]);
    let link = server.post("batches/a/links").json(json!({"name": "<b>", "expires_in": 60})).is(201).json();
    server.purge("a", "<b>");
    let open = |accepted| server.get(link["url"].as_str().unwrap()).header("accept", accepted).is(404);
    let page = open(BROWSER).text();
    assert!(
        page.contains("This link no longer works") && page.contains("&lt;b&gt;") && !page.contains("<b>"),
        "{page}"
    );
    assert_eq!([open(JAVA).json()["status"].clone(), open("*/*").json()["status"].clone()], [404, 404]);
}

#[test]
fn the_status_tells_what_waits_and_what_is_missing() {
    let server = Server::start();
    server.store("a", [("x", "1")]);
    server.purge("a", "x");
    server.settings.clock.advance(HOUR);
    let status = server.json("/v1/status");
    assert!(status["has_repository"] == false && status["oldest_erasure_seconds"].as_u64() >= Some(3600), "{status}");
    let folder = temp_dir();
    let text = cli(&folder, "status").against(&server).succeeds();
    assert!(text.contains("--backup-to") && text.contains("the oldest has waited 1h"), "{text}");
}
