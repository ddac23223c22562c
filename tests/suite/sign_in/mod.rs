//! Signing in through an identity provider, roles, sessions, and bad credentials.

mod jwt;
mod provider;

use batchvault::{http::Options, vault::Settings};
use data_encoding::BASE64URL_NOPAD;
use sha2::{Digest, Sha256};

pub use self::provider::*;
use crate::support::*;

fn link_of(call: Call) -> String {
    let link = call.json(json!({"expires_in": 86_400})).is(201).json();
    let url = link["url"].as_str().unwrap();
    url[url.find("/v1/").unwrap()..].into()
}

#[test]
fn a_sign_in_needs_its_own_state_and_nonce_and_can_end_on_another_server() {
    let bank = Bank::open();
    let peer = bank.peer();
    let (attempt, asked) = bank.begin("return_to=/%23/claims/a");
    let (other_attempt, other) = bank.begin("");
    assert_eq!(asked["redirect_uri"], format!("{}/v1/session/callback", bank.url));
    let answer_with = |changes: Value| {
        let id_token = bank.jwt(changes);
        bank.stage.lock().id_token = id_token;
    };
    for changes in [json!({}), json!({"nonce": other["nonce"]}), json!({"nonce": asked["nonce"], "azp": "other"})] {
        answer_with(changes);
        come_back(&bank, &attempt, &asked["state"]).refused(401, "not the one for this sign-in");
    }
    answer_with(json!({"nonce": asked["nonce"]}));
    come_back(&bank, &other_attempt, &asked["state"]).refused(401, "has not begun");
    come_back(&bank, &attempt, &format!("{}&iss=https://other", asked["state"])).refused(401, "another identity");

    let reply = come_back(&peer, &attempt, &asked["state"]).is(303);
    assert_eq!(reply.header("location"), format!("{}/#/claims/a", peer.url));
    let verifier = bank.stage.lock().last_form["code_verifier"].clone();
    assert_eq!(BASE64URL_NOPAD.encode(&Sha256::digest(verifier)), asked["code_challenge"]);
    assert_eq!(with_cookie(&bank, &cookie_of(&reply), "GET", "/v1/session").is(200).json()["name"], "Adjuster 17");

    let refused = bank.step_by_step().get(&format!("/v1/session/callback?error=%3Cb%3E&state={}", other["state"]));
    let page = refused.header("cookie", &other_attempt).header("accept", "text/html").is(401).text();
    assert!(page.contains("The identity provider says") && !page.contains("<b>"), "{page}");
}

#[test]
fn a_sign_in_returns_only_to_an_address_of_ours() {
    let bank = Bank::open();
    let beside_ours =
        [".other.example/", "@other.example/", "//other.example"].map(|rest| format!("{}{rest}", bank.url));
    let others =
        ["https://other.example/", "//other.example", "/%5Cother.example", "/%09/other.example", "javascript:1"];
    for address in others.into_iter().chain(beside_ours.iter().map(String::as_str)) {
        bank.step_by_step().get(&format!("/v1/session/login?return_to={address}")).refused(400, "on this server");
    }
    bank.begin(&format!("return_to={}/docs/", bank.url));
    Server::start().step_by_step().get("/v1/session/login").refused(404, "--oidc-issuer");
}

#[test]
fn a_change_to_a_role_applies_to_the_next_request_on_every_server() {
    let bank = Bank::open();
    let peer = bank.peer();
    let session = bank.sign_in(json!({}));
    let link = link_of(with_cookie(&bank, &session, "POST", "batches/a/links"));
    let jwt = bank.jwt(json!({}));
    let reads = || {
        let by_session = with_cookie(&peer, &session, "GET", "batches/a");
        [peer.with_token(&jwt).get("batches/a"), by_session, peer.with_token("").get(&link)]
            .map(|call| call.send().status)
    };
    let folder = temp_dir();
    let run = |arguments: &str| cli(&folder, &format!("role {arguments}")).against(&bank).succeeds();
    assert_eq!(reads(), [200; 3]);
    run("set adjusters --collections loans --rights read");
    assert_eq!(reads(), [403; 3]);
    run("set adjusters --collections * --rights read");
    assert_eq!(reads(), [200; 3]);
    assert_eq!(run("list").split_whitespace().collect::<Vec<_>>(), ["adjusters", "read", "in", "*"]);
    run("delete adjusters");
    assert_eq!(reads(), [403; 3]);
    bank.person(json!({"groups": ["adjusters", "staff"]}))
        .get("batches/a")
        .refused(403, r#"groups "adjusters", "staff""#);
    assert_eq!(bank.all("/v1/events?action=set_role").as_array().unwrap().len(), 3);
}

#[test]
fn the_rights_of_one_role_do_not_reach_the_collections_of_another() {
    let bank = Bank::open();
    bank.put("/v1/roles/%2FLoans%2FAdmins").json(json!({"collections": ["loans"], "rights": ["admin"]})).is(201);
    bank.put("/v1/roles/staff").json(json!({"collections": ["*"], "rights": ["read"]})).is(201);
    let person = bank.person(json!({"groups": ["staff", "/Loans/Admins"]}));
    person.put("/v1/collections/loans").is(201);
    person.get("batches/a").is(200);
    person.delete("batches/a").is(403);
    person.get("/v1/roles").is(403);
}

#[test]
fn a_session_ends_when_idle_and_after_twelve_hours() {
    let bank = Bank::open();
    let [busy, idle] = [(); 2].map(|()| bank.sign_in(json!({})));
    let status = |session: &str| with_cookie(&bank, session, "GET", "batches/a").send().status;
    for half_hours in 1..=24 {
        bank.advance(HOUR / 2);
        assert_eq!(status(&busy), if half_hours < 24 { 200 } else { 401 });
        if half_hours == 2 {
            assert_eq!(status(&idle), 401);
        }
    }
    assert_eq!(bank.all("/v1/sessions?"), json!([]));
}

#[test]
fn an_admin_ends_someones_sessions_and_links_and_nobody_elses() {
    let bank = Bank::open();
    let peer = bank.peer();
    let sessions = ["u17", "u17", "u18"].map(|subject| bank.sign_in(json!({"sub": subject})));
    let links = sessions.each_ref().map(|session| link_of(with_cookie(&bank, session, "POST", "batches/a/links")));
    let statuses = || {
        let of_sessions =
            sessions.each_ref().map(|session| with_cookie(&peer, session, "GET", "batches/a").send().status);
        (of_sessions, links.each_ref().map(|link| peer.with_token("").get(link).send().status))
    };
    let folder = temp_dir();
    let run = |arguments: &str| cli(&folder, &format!("session {arguments}")).against(&bank).succeeds();
    assert_eq!(run("list").lines().count(), 3);
    assert_eq!(run(&format!("end --actor {}#u17", bank.issuer)), "ended 2 sessions\n");
    assert_eq!(statuses(), ([401, 401, 200], [401, 401, 200]));
    bank.sign_in(json!({}));
    let listed = run(&format!("list --actor {}#u18", bank.issuer));
    run(&format!("end {}", listed.split(' ').next().unwrap()));
    assert_eq!(statuses(), ([401; 3], [401; 3]));
    assert_eq!(pluck(&bank.all("/v1/events?action=end_sessions"), "count"), json!([1, 2]));
}

#[test]
fn what_stands_in_for_a_person_ends_with_their_jwt_and_loses_the_groups_that_they_lose() {
    let bank = Bank::open();
    let person = bank.person(json!({"exp": bank.vault().now().seconds() + 600}));
    let link = link_of(person.post("batches/a/links"));
    let session = cookie_of(&person.post("/v1/session").is(200));
    let statuses = |link: &str, session: &str| {
        [bank.with_token("").get(link), with_cookie(&bank, session, "GET", "batches/a")].map(|call| call.send().status)
    };
    assert_eq!(statuses(&link, &session), [200; 2]);
    bank.advance(HOUR / 6);
    assert_eq!(statuses(&link, &session), [401; 2]);

    let session = bank.sign_in(json!({}));
    let link = link_of(with_cookie(&bank, &session, "POST", "batches/a/links"));
    let earlier = bank.person(json!({}));
    bank.advance(HOUR / 60);
    bank.person(json!({"groups": null})).get("batches/a").is(403);
    assert_eq!(statuses(&link, &format!("city=Zürich; {session}")), [200; 2]);
    bank.sign_in(json!({"groups": ["staff"]}));
    earlier.get("batches/a").is(200);
    assert_eq!(statuses(&link, &session), [403; 2]);
}

#[test]
fn repeated_failures_are_logged_by_the_address_that_a_trusted_proxy_gives() {
    for (proxies, believed) in [("127.0.0.0/8", "192.0.2.7"), ("10.0.0.0/8", "127.0.0.1")] {
        let options = Options { trusted_proxies: vec![proxies.parse().unwrap()], ..Options::default() };
        let server = Server::with(chosen, Settings::default(), options);
        let call = |api: &Api| api.get("/v1/session").header("x-forwarded-for", "198.51.100.1, 192.0.2.7, 127.0.0.9");
        for _ in 0..7 {
            call(&server.with_token("wrong")).is(401);
        }
        // A lower bound holds on any machine.
        let started = std::time::Instant::now();
        call(&server.with_token("wrong")).is(401);
        assert!(started.elapsed() >= Duration::from_millis(300));
        call(&server).is(200);
        assert_eq!(pluck(&server.all("/v1/events?action=failed_sign_ins"), "address"), json!([believed]));
        assert_eq!(server.metric("failed_credentials_total"), 8.0);
    }
}
