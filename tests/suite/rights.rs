//! What each right allows.

use batchvault::{http::Options, vault::Settings};

use crate::support::*;

const RIGHTS: [&str; 9] = ["read", "append", "write", "annotate", "delete", "retain", "audit", "metrics", "admin"];

enum Needs {
    Nothing,
    AnyToken,
    /// One of these rights in the collection, or `admin`.
    Here(&'static [&'static str]),
    /// This right on all collections, or `admin` there.
    Everywhere(&'static str),
}

/// A route that has no row here fails the walk.
fn needs(method: &str, path: &str) -> Needs {
    use Needs::*;
    let inside = path.strip_prefix("/v1/collections/{collection}");
    let inside = inside.map(|rest| rest.replace("/batches/{batch}", "B"));
    match (method, inside.as_deref().unwrap_or(path)) {
        ("GET", "/healthz" | "/readyz" | "/v1/session/methods" | "/v1/session/login" | "/v1/session/callback") => {
            Nothing
        }
        ("GET" | "POST" | "DELETE", "/v1/session")
        | ("GET", "/v1/collections" | "/v1/session/collections" | "/v1/session/logs") => AnyToken,
        ("GET", "/metrics" | "/v1/status") => Everywhere("metrics"),
        ("GET", "/v1/events" | "/v1/events/export" | "/v1/events/checkpoint") => Everywhere("audit"),
        ("GET", "/v1/hooks" | "/v1/roles")
        | ("GET" | "PUT" | "DELETE", "/v1/roles/{group}")
        | ("GET" | "DELETE", "/v1/sessions")
        | ("DELETE", "/v1/sessions/{session}")
        | ("POST", "/v1/sweep" | "/v1/tokens/{name}/rotate" | "/v1/hooks/{name}/replay")
        | ("POST", "/v1/scrub" | "/v1/backups/adopt" | "B/restore")
        | ("GET" | "POST", "/v1/tokens" | "/v1/snapshots" | "/v1/backups")
        | ("DELETE", "/v1/tokens/{name}" | "/v1/snapshots/{name}") => Everywhere("admin"),
        ("PUT" | "PATCH" | "DELETE", "") | ("GET", "B/purge-preview/{name}") => Here(&[]),
        ("GET", "/events" | "/events/export" | "/events/checkpoint") => Here(&["audit"]),
        ("DELETE", "B" | "/counters/{row}" | "/trash/{id}")
        | ("GET", "/trash")
        | ("POST", "/trash/{id}/restore" | "B/redact") => Here(&["delete"]),
        ("PUT" | "DELETE", "B/holds/{name}") | ("POST" | "DELETE", "/holds/{name}") => Here(&["retain"]),
        ("GET", "/holds") => Here(&["retain", "read"]),
        ("POST" | "OPTIONS", "/uploads")
        | ("HEAD" | "PATCH" | "POST" | "DELETE", "/uploads/{id}")
        | ("POST" | "PUT" | "PATCH", "B")
        | ("POST", "/batches")
        | ("PUT", "B/files/{name}") => Here(&["write", "append"]),
        ("DELETE", "B/files/{name}") | ("POST", "/counters/{row}") => Here(&["write"]),
        ("PUT" | "DELETE", "B/annotations/{kind}/{name}") => Here(&["write", "annotate"]),
        ("POST", "/multiget" | "B/links" | "B/archive" | "B/pdf")
        | ("GET", "/changes" | "B/annotations/{kind}/{name}")
        | ("GET", "" | "/batches" | "/files" | "/aggregate" | "/attributes" | "/counters/{row}")
        | ("GET", "B" | "B/archive" | "B/pdf" | "B/versions" | "B/history/{name}" | "B/thumbnails/{name}")
        | ("GET" | "HEAD", "B/files/{name}") => Here(&["read"]),
        _ => panic!("say who may {method} {path}"),
    }
}

#[test]
fn every_route_lets_in_exactly_those_with_its_right() {
    let server = Server::start();
    let holders = itertools::iproduct!(RIGHTS, ["claims", "*"]).enumerate();
    let holders: Vec<_> =
        holders.map(|(n, (right, scope))| (right, scope, server.grant(&format!("t{n}"), scope, &[right]))).collect();
    let stranger = server.grant("stranger", "loans", &RIGHTS);
    let names = std::cell::Cell::new(0);
    let mut walked = 0;
    for (path, operations) in server.with_token("").json("/openapi.json")["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let need = needs(&method, path);
            let send = |api: &Api, collection: &str| {
                server.post("batches/b").files([("f", "x")]).send();
                let url = path.replace("{collection}", collection).replace("{batch}", "b").replace("{row}", "r");
                let url = url
                    .replace("{kind}", "k")
                    .replace("{group}", "g")
                    .replace("{session}", &"0".repeat(64))
                    .replace("{id}", &"0".repeat(32))
                    .replace("{name}", &format!("n{}", names.replace(names.get() + 1)));
                api.call(&method, &url).json(json!({"attributes": {}})).send()
            };
            let check = |api: &Api, who: &str, is_allowed: bool, refusal: u16| {
                let status = send(api, "claims").status;
                let is_right = if is_allowed { !matches!(status, 401 | 403 | 500..) } else { status == refusal };
                assert!(is_right, "{method} {path} by {who}: {status}");
            };
            check(&server.with_token(""), "nobody", matches!(need, Needs::Nothing), 401);
            check(&server.with_token("bv_t0_0000"), "a forger", matches!(need, Needs::Nothing), 401);
            let is_common = matches!(need, Needs::Nothing | Needs::AnyToken);
            check(&stranger, "a stranger", is_common, 403);
            for (right, scope, api) in &holders {
                let is_allowed = match need {
                    Needs::Nothing | Needs::AnyToken => true,
                    Needs::Here(rights) => rights.contains(right) || *right == "admin",
                    Needs::Everywhere(needed) => *scope == "*" && [needed, "admin"].contains(right),
                };
                check(api, &format!("{right} on {scope}"), is_allowed, 403);
            }
            if !is_common {
                assert_eq!(
                    send(&stranger, "claims").text(),
                    send(&stranger, "absent").text().replace("absent", "claims")
                );
            }
            walked += 1;
        }
    }
    assert!(walked > 55);
    assert_eq!(stranger.all("/v1/collections?"), json!([]));
}

#[test]
fn each_key_of_a_change_document_needs_its_own_right() {
    let server = Server::start();
    let holders = RIGHTS.map(|right| (right, server.grant(&format!("may-{right}"), "claims", &[right])));
    holders[2].1.post("batches/a").files([("f", "x")]).refused(404, "an admin creates it");
    let later = server.after(HOUR);
    let changes: [(Value, &[&str]); 9] = [
        (json!({"attributes": {"new": 1}}), &["append", "write"]),
        (json!({"remove": ["f"]}), &["write"]),
        (json!({"rename": {"f": "g"}}), &["write"]),
        (json!({"restore": 1}), &["write"]),
        (json!({"expires_at": later}), &["delete"]),
        (json!({"hold": true}), &["write", "retain"]),
        (json!({"hold": false}), &["retain"]),
        (json!({"retain_until": later}), &["retain"]),
        (json!({"created_at": "2020-01-01"}), &[]),
    ];
    for (n, ((change, rights), (right, api))) in itertools::iproduct!(&changes, &holders).enumerate() {
        server.store(&n.to_string(), [("f", "x")]);
        let status = api.patch(&format!("batches/{n}"), change.clone()).send().status;
        assert_eq!(status, if rights.contains(right) || *right == "admin" { 200 } else { 403 }, "{change} by {right}");
    }
    let [_, _, (_, writer), _, (_, deleter), ..] = &holders;
    writer.post("batches/0").files_with([("g", "x")], json!({"expires_at": later})).is(403);
    writer.delete("batches/0/files/f?purge=true").is(403);
    deleter.patch("batches/0", json!({"expires_at": later, "remove": ["f"]})).is(403);
}

#[test]
fn appending_adds_and_repeats_and_changes_nothing() {
    let server = Server::start();
    server.put("").is(201);
    let scanner = server.grant("scanner", "claims", &["append"]);
    let scan = |name: &str, content: &str| scanner.post("batches/a?attribute=desk=4").files([(name, content)]);
    scan("p1", "one").is(201);
    scan("p1", "one").is(200);
    scan("p2", "two").is(201);
    server.patch("batches/a", json!({"attributes": {"status": "new"}})).is(200);
    scan("p1", "one").is(200);
    scanner.patch("batches/a", json!({"files": {"p2": {"attributes": {"dpi": 300}}}})).is(200);
    scanner.put("batches/a/files/p3").header("if-none-match", "*").body("three").is(201);
    let before = server.json("batches/a");

    scan("p1", "other").refused(403, "already a file");
    scanner.put("batches/a").files([("p1", "one")]).refused(403, "remove");
    for change in [
        json!({"attributes": {"desk": "5"}}),
        json!({"attributes": {"desk": null}}),
        json!({"files": {"p2": {"attributes": {"dpi": 600}}}}),
        json!({"files": {"p2": {"attributes": {"dpi": null}}}}),
        json!({"files": {"p2": {"modified_at": "2020-01-01"}}}),
    ] {
        scanner.patch("batches/a", change).is(403);
    }
    assert_eq!(server.json("batches/a"), before);
}

#[test]
fn a_right_guess_by_an_appender_gets_the_same_answer_as_a_wrong_one() {
    let server = Server::start();
    let scanner = server.grant("scanner", "claims", &["append"]);
    server
        .post("batches/a")
        .files_with([("f", "1")], json!({"attributes": {"pin": "1"}, "files": {"f": {"attributes": {"pin": "1"}}}}))
        .is(201);
    // The scanner's own file and attribute, which someone else has changed since.
    scanner.post("batches/a?attribute=own=0").files([("own", "0")]).is(201);
    server.post("batches/a?attribute=own=1").files([("own", "1")]).is(201);
    scanner.post("batches/a?attribute=later=0").files([("later", "0")]).is(201);
    let guesses = |guess: &str| {
        let hash = blake3::hash(guess.as_bytes()).to_string();
        [
            scanner.put("batches/a/files/f").body(guess),
            scanner.put("batches/a/files/own").body(guess),
            scanner.put("batches/a/files/f").header("if-match", &hash).body("x"),
            scanner.put("batches/a/files/f").header("if-none-match", &hash).body("x"),
            scanner.patch("batches/a", json!({"attributes": {"pin": guess}})),
            scanner.patch("batches/a", json!({"attributes": {"own": guess}})),
            scanner.patch("batches/a", json!({"files": {"f": {"blake3": hash}}})),
            scanner.patch("batches/a", json!({"files": {"f": {"attributes": {"pin": guess}}}})),
        ]
        .map(|call| call.is(403).text())
    };
    assert_eq!(guesses("1"), guesses("2"));
}

#[test]
fn an_old_secret_ends_with_the_overlap_and_takes_its_links_and_sessions_along() {
    let settings = Settings { session_idle_time: DAY, ..Settings::default() };
    let server = Server::with(chosen, settings, Options::default());
    let peer = server.peer();
    server.store("a", [("f", "x")]);
    let old = server.grant("clerk", "claims", &["read"]);
    let rotate = |seconds: u64| {
        let rotated = server.post("/v1/tokens/clerk/rotate").json(json!({"overlap_seconds": seconds})).is(200).json();
        server.with_token(rotated["token"].as_str().unwrap())
    };
    // What the secret, a link and a session of it get from the other server.
    let credentials = |api: &Api| {
        let link = api.post("batches/a/links").json(json!({"expires_in": 86_400})).is(201).json();
        let link = link["url"].as_str().unwrap().replace(&server.url, "");
        let cookie = api.post("/v1/session").is(200).header("set-cookie").split(';').next().unwrap().to_owned();
        let secret = peer.with_token(&api.token);
        let anyone = peer.with_token("");
        move || {
            [secret.get("batches/a"), anyone.get(&link), anyone.get("batches/a").header("cookie", &cookie)]
                .map(|call| call.send().status)
        }
    };
    let before = credentials(&old);
    let new = rotate(3600);
    let [during, after] = [&old, &new].map(credentials);
    assert_eq!([before(), during(), after()], [[200; 3]; 3]);
    server.advance(HOUR);
    assert_eq!([before(), during(), after()], [[401; 3], [401; 3], [200; 3]]);

    let third = credentials(&rotate(86_400));
    let fourth = credentials(&rotate(0));
    assert_eq!([after(), third(), fourth()], [[401; 3], [401; 3], [200; 3]]);
    server.post("/v1/tokens/admin/rotate").refused(409, "BATCHVAULT_ADMIN_TOKEN");
    server.post("/v1/tokens/nobody/rotate").is(404);
}

#[test]
fn a_token_shows_the_hour_of_its_last_use() {
    let server = Server::start();
    server.set_clock("2030-05-01T09:10:00Z");
    let clerk = server.grant("clerk", "claims", &["read"]);
    let last_used = || server.all("/v1/tokens?")[1]["last_used_at"].clone();
    assert_eq!(last_used(), Value::Null);
    for hour in ["2030-05-01T09:00:00Z", "2030-05-01T10:00:00Z"] {
        clerk.get("/v1/session").is(200);
        server.advance(HOUR);
        assert_eq!(last_used(), hour);
    }
}

#[test]
fn a_token_does_not_own_what_an_earlier_one_of_its_name_wrote() {
    let server = Server::start();
    server.put("").json(json!({})).is(201);
    server.grant("scanner", "claims", &["append"]).store("a?attribute=ssn=123", [("f", "x")]);
    server.delete("/v1/tokens/scanner").is(204);
    server.advance(DAY);
    let later = server.grant("scanner", "claims", &["append"]);
    later.patch("batches/a", json!({"attributes": {"ssn": "123"}})).is(403);
}
