//! Large and slow requests, on the real binary, under one memory budget that the kernel enforces.

use std::io::{BufRead, BufReader, Read};

use batchvault::{http::Options, vault::Settings};

use crate::support::*;

const BUDGET_MIB: u64 = 512;
const LARGE_BATCH_FILES: usize = 100_000;
const NOTES_BYTES: usize = 60_000;

/// The limit is on writable address space, which has stacks and freed pages in it too. So it is set above the budget,
/// to stop a server that runs away, and the peak of resident memory is checked against the budget itself.
fn capped(folder: &TempDir) -> Process {
    let limit_bytes = (2 * BUDGET_MIB) << 20;
    let wrapper = format!(
        "BATCHVAULT_MEMORY={BUDGET_MIB}MiB MIMALLOC_ARENA_RESERVE=32MiB exec prlimit --core=0 --data={limit_bytes}"
    );
    Process::serve_under(&wrapper, folder, "--stall-seconds 600")
}

#[track_caller]
fn assert_within_budget(server: Process) {
    server.get("/readyz").is(200);
    println!("the peak was {} MiB", server.peak_mib());
    assert!(server.peak_mib() < BUDGET_MIB, "{} MiB", server.peak_mib());
    server.stop();
}

fn store_with_notes(server: &Api, batch: &str) {
    let manifest = json!({"attributes": {"notes": format!("{batch}{}", "-".repeat(NOTES_BYTES))}});
    server.post(&format!("batches/{batch}")).files_with([("f", "x")], manifest).is(201);
}

/// The batch that each `notes` in a JSON answer belongs to, without holding the answer.
fn owners_of_notes(answer: impl Read) -> Vec<String> {
    let mut owners = Vec::new();
    let mut last = Vec::new();
    for text in BufReader::with_capacity(1 << 20, answer).split(b'"') {
        last = text.expect("the answer is whole");
        if last.len() > NOTES_BYTES {
            owners.push(String::from_utf8(last[..last.len() - NOTES_BYTES].into()).unwrap());
        }
    }
    assert!(last.ends_with(b"}"), "the answer is whole");
    owners
}

fn assert_multiget_answers(server: &Api, batches: &[String]) {
    let items: Value = batches.iter().map(|batch| json!({"batch": batch})).collect();
    assert!(owners_of_notes(server.post("multiget").json(json!({"items": items})).begin()) == batches);
}

#[test]
#[ignore = "needs prlimit"]
fn a_multiget_that_names_one_large_batch_many_times_stays_within_the_budget() {
    let folder = temp_dir();
    let server = capped(&folder);
    store_with_notes(&server, "a");
    assert_multiget_answers(&server, &vec!["a".to_owned(); 10_000]);
    assert_within_budget(server);
}

#[test]
#[ignore = "needs prlimit"]
fn at_full_size_a_multiget_and_a_list_of_many_large_batches_stay_within_the_budget() {
    let folder = temp_dir();
    let server = capped(&folder);
    let batches: Vec<String> = (0..3000).map(|n| format!("{n:04}")).collect();
    in_parallel(4, |thread| batches.iter().skip(thread).step_by(4).for_each(|batch| store_with_notes(&server, batch)));
    assert_multiget_answers(&server, &batches);
    in_parallel(4, |_| assert!(pluck(&server.all("batches?limit=1000"), "batch") == json!(batches)));
    assert_within_budget(server);
}

#[test]
#[ignore = "needs prlimit"]
fn at_full_size_the_largest_change_documents_all_succeed_within_the_budget_when_sent_at_once() {
    let folder = temp_dir();
    let server = capped(&folder);
    let stored = pages(0, 4700, 1);
    // Many short attributes take the most memory for their size.
    let attributes = Value::Object((0..700).map(|n| (format!("k{n:04}"), json!(1))).collect());
    let described = format!(r#"{{"attributes":{attributes}}}"#);
    let entries: Vec<String> = stored.keys().map(|name| format!(r#""{name}":{described}"#)).collect();
    let document = format!(r#"{{"files":{{{}}}}}"#, entries.join(","));
    assert_eq!(document.len() >> 20, 31);
    in_parallel(3, |batch| {
        server.store(&batch.to_string(), &stored);
        server
            .call("PATCH", &format!("batches/{batch}"))
            .header("content-type", "application/json")
            .body(&document)
            .is(200);
        assert!(server.json(&format!("batches/{batch}?name=p04699.bin"))["files"][0]["attributes"] == attributes);
    });
    assert_within_budget(server);
}

/// Starts these requests for a batch of the most files, reads nothing of them, and does other work meanwhile.
fn assert_stalled_clients_stop_nobody(downloads: usize, listings: usize) {
    let folder = temp_dir();
    let server = capped(&folder);
    let large = pages("large", LARGE_BATCH_FILES, 1);
    let medium = pages("medium", 1001, 1);
    server.post("batches/large").body(tar_of(&large)).is(201);
    server.store("medium", &medium);
    let mut listings: Vec<_> = (0..listings).map(|_| server.get("batches/large").begin()).collect();
    let mut downloads: Vec<_> =
        (0..downloads).map(|_| server.get("batches/large/archive?format=tar").begin()).collect();

    server.store("small", [("f", "x")]);
    assert_eq!(server.contents("small"), Some(files([("f", "x")])));
    assert!(server.contents("medium").as_ref() == Some(&medium));
    server.store("another", &medium);

    assert!(untar(&rest_of(downloads.remove(0))) == large);
    if let Some(listing) = listings.pop() {
        let listing: Value = serde_json::from_slice(&rest_of(listing)).unwrap();
        assert!(pluck(&listing["files"], "name") == json!(large.keys().collect::<Vec<_>>()));
    }
    drop((downloads, listings));
    assert_within_budget(server);
}

#[test]
#[ignore = "needs prlimit"]
fn stalled_downloads_of_the_largest_batch_stop_no_other_request() {
    assert_stalled_clients_stop_nobody(3, 0);
}

#[test]
#[ignore = "needs prlimit"]
fn stalled_listings_of_the_largest_batch_stay_within_the_budget_and_stop_no_other_request() {
    assert_stalled_clients_stop_nobody(3, 30);
}

#[test]
fn long_answers_that_wait_for_their_clients_arrive_whole_whatever_becomes_of_their_batch() {
    let settings = Settings { memory_bytes: batchvault::memory::MIN_BYTES, ..Settings::default() };
    let server = Server::with(chosen, settings, Options::default());
    // Together the answers outgrow both the sockets and the budget's buffers.
    let attributes = json!({"attributes": {"note": "-".repeat(8000)}});
    let stored = pages(0, 1500, 1);
    let described: Value = stored.keys().map(|name| (name.clone(), attributes.clone())).collect();
    let written = server.post("batches/a").files_with(&stored, json!({"files": described})).begin();
    let multiget = server.post("multiget").json(json!({"items": [{"batch": "a"}]})).begin();
    let listings: Vec<_> = (0..3).map(|_| server.get("batches/a").begin()).collect();
    server.patch("batches/a", json!({"expires_at": server.after(HOUR)})).is(200);
    server.get("batches/a").is(200);
    let parsed = |answer| serde_json::from_slice::<Value>(&rest_of(answer)).unwrap();
    let files = parsed(multiget)["items"][0]["files"].take();
    assert_eq!(files.as_array().unwrap().len(), 1500);
    assert!(listings.into_iter().chain([written]).all(|answer| parsed(answer)["files"] == files));
}

#[test]
fn a_document_that_the_budget_cannot_hold_is_refused_in_words() {
    let settings = Settings { memory_bytes: batchvault::memory::MIN_BYTES, ..Settings::default() };
    let server = Server::with(chosen, settings, Options::default());
    server.store("a", [("f", "x")]);
    server.call("PATCH", "batches/a").body(format!("{{{}}}", " ".repeat(30 << 20))).refused(413, "--memory");
}
