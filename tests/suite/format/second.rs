//! Format 2: a store as a crash left it, its snapshot and its encrypted backup, with something of everything.

use std::{fs, path::Path};

use batchvault::{backend::Backend, model::FORMAT_VERSION};

use super::{fixture, recorded};
use crate::{
    backups::{Safe, back_up},
    hooks, sign_in, snapshots,
    support::*,
    tus,
};

const COLLECTION_PATHS: [&str; 16] = [
    "/v1/collections",
    "batches?where=city=Rome",
    "batches?where=amount>1000&order=attribute:amount",
    "batches?q=osl",
    "batches?held_by=case",
    "files?annotation=ocr",
    "aggregate?of=batches&measure=amount",
    "attributes",
    "trash",
    "holds",
    "counters/views",
    "events/export",
    "batches/a?annotations=*",
    "batches/2026%2F0/annotations/ocr/large",
    "batches/moved?at=2999-01-01",
    "/v1/collections/loans/batches",
];
/// A snapshot does not have these.
const STORE_PATHS: [&str; 2] = ["/v1/tokens", "/v1/roles"];

fn answer(api: &Api, path: &str) -> Value {
    let reply = api.get(path).is(200);
    if path.contains("/archive") {
        return blake3::hash(&reply.bytes).to_string().into();
    }
    serde_json::Deserializer::from_slice(&reply.bytes).into_iter::<Value>().map(Result::unwrap).collect()
}

/// A later release may add fields, and a restore adds to the log.
fn has_all_of(found: &Value, recorded: &Value, may_be_longer: bool) -> bool {
    match (found, recorded) {
        (Value::Object(found), Value::Object(recorded)) => {
            recorded.iter().all(|(name, value)| found.get(name).is_some_and(|found| has_all_of(found, value, false)))
        }
        (Value::Array(found), Value::Array(recorded)) => {
            (found.len() == recorded.len() || may_be_longer && found.len() > recorded.len())
                && found.iter().zip(recorded).all(|(found, recorded)| has_all_of(found, recorded, false))
        }
        _ => found == recorded,
    }
}

/// The clock stands where it did when the fixture was made, so nothing in it has run out.
fn opened(backend: impl FnOnce(&Path) -> Backend, parts: &[&str]) -> Server {
    let answers = recorded(2, "answers.json");
    let mut server = Server::unopened(backend);
    server.set_clock(answers["at"].as_str().unwrap());
    server.try_start().unwrap();
    for (path, expected) in parts.iter().flat_map(|part| answers[part].as_object().unwrap()) {
        let found = answer(&server, path);
        assert!(has_all_of(&found, expected, path == "events/export"), "{path} is {found}, and not {expected}");
    }
    server.assert_sound();
    server
}

fn restored(source: &str, parts: &[&str]) -> Server {
    let restore = |folder: &Path| {
        let backend = chosen(folder);
        cli_on(&backend, &format!("restore {source}")).current_dir(fixture(2, "")).succeeds();
        backend
    };
    opened(restore, parts)
}

/// Brings back what the trash has, and lets the workers finish what was under way.
fn go_on_with(server: &Server) {
    let entry = server.json("trash?batch=trashed")["items"][0]["id"].clone();
    server.post(&format!("trash/{}/restore", entry.as_str().unwrap())).is(200);
    assert_eq!(server.contents("trashed"), Some(files([("t", "in the trash")])));
    server.delete("batches/2026%2F5").is(409);
    server.reclaim();
    server.dump().assert_erased("ERASED");
    server.proven_records();
    server.assert_sound();
}

#[test]
fn the_store_of_format_2_opens_whole_with_its_credentials_and_work_under_way() {
    let server = opened(|folder| embedded_copy(&fixture(2, "store"), folder), &["store"]);
    let secrets = recorded(2, "secrets.json");
    let secret = |name: &str| secrets[name].as_str().unwrap();
    for token in ["reader", "former"] {
        server.with_token(secret(token)).get("batches/a").is(200);
    }
    server.with_token("").get("batches/a").header("cookie", secret("session")).is(200);
    assert_eq!(server.with_token("").get(secret("link")).is(200).text(), "x");
    tus::append(&server, secret("upload"), 2, b"cd").is(204);
    server.patch("batches/video", json!({"files": {"v": {"upload": secret("upload")}}})).is(200);
    assert_eq!(server.contents("video"), Some(files([("v", "abcd")])));
    assert_eq!(add_once(&server).json()["values"], json!({"n": -1}));
    assert_eq!(server.contents("last"), Some(files([("l", "only in the pack log")])));
    go_on_with(&server);
}

#[test]
fn the_snapshot_and_the_backup_of_format_2_restore_whole() {
    go_on_with(&restored("snapshot", &["collections"]));
    go_on_with(&restored("repository --identity key.txt", &["collections", "access"]));
}

fn add_once(api: &Api) -> Reply {
    api.post("counters/views").header("idempotency-key", "once").json(json!({"add": {"n": 2}})).is(200)
}

fn stock(api: &Api) {
    snapshots::stock(api);
    let types = json!({"amount": {"type": "number"}, "loss": {"type": "date"}});
    api.patch("", json!({"attributes": types, "index_content": true, "quota_bytes": 1 << 30})).is(200);
    let facts = r#"{"attributes": {"amount": 1250.50, "loss": "2026-03-01", "ssn": "ERASED-1"}}"#;
    api.call("PATCH", "batches/2026%2F5").header("content-type", "application/json").body(facts).is(200);
    api.post("batches/2026%2F5/redact").json(json!({"attributes": ["ssn"], "reason": "a mistake"})).is(200);
    api.put("batches/2026%2F5/holds/case").json(json!({"reason": "Case 42"})).is(200);
    api.put("batches/2026%2F0/annotations/ocr/large").json(json!({"text": "word ".repeat(7000)})).is(204);
    api.store("trashed", [("t", "in the trash")]);
    api.trash("trashed");
    api.store("moved", [("kept", "kept"), ("leaves", "moves"), ("purged", "ERASED-2")]);
    api.patch("batches/a", json!({"files": {"leaves": {"from": {"batch": "moved", "remove": true}}}})).is(200);
    api.purge("moved", "purged");
    api.store("erased", [("e", "ERASED-3")]);
    api.delete("batches/erased?purge=true").is(204);
    add_once(api);
}

fn credentials(bank: &sign_in::Bank) -> Value {
    let former = bank.grant("reader", "claims", &["read"]);
    let rotated = bank.post("/v1/tokens/reader/rotate").json(json!({"overlap_seconds": 3600})).is(200).json();
    let reader = bank.with_token(rotated["token"].as_str().unwrap());
    bank.sign_in(json!({}));
    let link = reader.post("batches/a/links").json(json!({"name": "f", "expires_in": 3600})).is(201).json();
    let upload = tus::begin(bank, 4);
    tus::append(bank, &upload, 0, b"ab").is(204);
    json!({
        "former": former.token,
        "reader": reader.token,
        "session": sign_in::cookie_of(&reader.post("/v1/session").is(200)),
        "link": link["url"].as_str().unwrap().replace(&bank.url, ""),
        "upload": upload,
    })
}

fn answers_of(api: &Api, paths: impl IntoIterator<Item = String>) -> Value {
    paths.into_iter().map(|path| (path.clone(), answer(api, &path))).collect()
}

fn collection_paths(api: &Api) -> Vec<String> {
    let mut paths = COLLECTION_PATHS.map(String::from).to_vec();
    for batch in pluck(&api.all("batches?"), "batch").as_array().unwrap() {
        let batch = format!("batches/{}", batchvault::http::urls::escape(batch.as_str().unwrap()));
        for version in pluck(&api.all(&format!("{batch}/versions?")), "version").as_array().unwrap() {
            paths.extend([format!("{batch}?version={version}"), format!("{batch}/archive?version={version}")]);
        }
        paths.push(format!("{batch}/versions"));
    }
    paths
}

/// The fixture of a new format is made by `BATCHVAULT_WRITE_FIXTURE=1 cargo test has_a_fixture`.
#[test]
fn the_current_format_has_a_fixture() {
    let folder = fixture(FORMAT_VERSION, "");
    if std::env::var_os("BATCHVAULT_WRITE_FIXTURE").is_some() {
        assert!(!folder.exists(), "a fixture never changes");
        write_fixture(&folder);
    }
    assert!(folder.join("answers.json").exists());
}

fn write_fixture(folder: &Path) {
    let safe = Safe::local();
    let mut bank = sign_in::Bank::open();
    bank.server.settings.backups = Some(safe.settings(&[]));
    let workplace = temp_dir();
    bank.server
        .set_hooks(&workplace, "[[processor]]\nname = 'seen'\ncollections = ['claims']\ncommand = ['echo', '{}']");
    stock(&bank);
    hooks::catch_up(&bank);
    bank.post("/v1/scrub").is(200);
    let secrets = credentials(&bank);
    back_up(&bank);
    let snapshot = read_folder(snapshots::take(&bank, "format"));
    let mut answers = json!({
        "collections": answers_of(&bank, collection_paths(&bank)),
        "access": answers_of(&bank, STORE_PATHS.map(String::from)),
    });

    bank.server.set_hooks(&workplace, "");
    bank.store("last", [("l", "only in the pack log")]);
    let pack_log = read_folder(bank.path("pack-log"));
    let paths = collection_paths(&bank).into_iter().chain(STORE_PATHS.map(String::from));
    answers["store"] = answers_of(&bank, paths.chain(["/v1/sessions".into()]));
    answers["at"] = bank.after(Duration::ZERO).into();
    bank.server.stop();
    fs::remove_file(&occurrences(bank.path("packs"), b"only in the pack log")[0].0).unwrap();

    for part in ["journal", "packs"] {
        write_folder(folder.join("store").join(part), &read_folder(bank.path(part)));
    }
    write_folder(folder.join("store/pack-log"), &pack_log);
    write_folder(folder.join("snapshot"), &snapshot);
    write_folder(folder.join("repository"), &read_folder(&safe.location));
    let key = fs::read_to_string(safe.key()).unwrap();
    write_folder(
        folder,
        &files([("answers.json", answers.to_string()), ("secrets.json", secrets.to_string()), ("key.txt", key)]),
    );
}
