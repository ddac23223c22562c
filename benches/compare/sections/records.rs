//! The log, holds, the trash, redaction and moves.

use std::process::Command;

use itertools::Itertools;
use serde_json::Value;

use super::{SHAPES, upload::post};
use crate::{
    client::{Batch, FORM, noise},
    load::{Measured, in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, BINARY, Server, Services, TOKEN, output},
};

const CLAIMS: &str = "/v1/collections/claims";

fn put_files(server: &Server, connections: usize, file: &[u8]) -> Measured {
    server.load(connections, |connection, number| {
        connection.send(&format!("PUT {BATCHES}/{number}/files/f"), "", &[file])
    })
}

pub fn cost_of_the_log() {
    let ours = Server::batchvault();
    let idle = Server::batchvault_with(vec![("BATCHVAULT_SWEEP_SECONDS".into(), "0".into())]);
    // The round lasts until its events have their numbers.
    let numbered = |load: &dyn Fn(&Server) -> Measured| {
        let mut measured = Measured::default();
        let loaded = once(|| measured = load(&ours));
        let waited = once(|| _ = ours.connect().get(&format!("{CLAIMS}/events/checkpoint")));
        measured.per_second *= loaded.p50_millis / (loaded.p50_millis + waited.p50_millis);
        measured
    };
    let (shape, count, size) = SHAPES[0];
    let form = Batch::new(count, size).form();
    let file = noise(4000);
    type Load<'a> = &'a dyn Fn(&Server) -> Measured;
    let loads: [(&str, usize, Load); 2] = [
        (shape, count, &|server| post(server, FORM, &form)),
        ("one 4 KB file at a time", 1, &|server| put_files(server, 16, &file)),
    ];
    for (shape, count, load) in loads {
        let [with, without] = in_turns([&|| numbered(load), &|| load(&idle)]).map(|run| run.files(count));
        let work = format!("Upload {shape}, with the log numbered and chained");
        ratio(&work, &with, ("with that put off", &without), Target::AtLeast(0.9));
    }

    let services = Services::start();
    let shared = services.batchvault();
    let [many, one] =
        in_turns([&|| put_files(&shared, 16, b""), &|| put_files(&shared, 1, b"")]).map(|run| run.each(1, "/s"));
    ratio("Commits to different batches on PostgreSQL, 16 connections", &many, ("1 connection", &one), Target::None);
}

pub fn audited_reads() {
    let [audited, plain] = [true, false].map(|is_on| {
        let server = Server::batchvault();
        server.connect().json(&format!("PUT {CLAIMS}"), &format!(r#"{{"audit_reads": {is_on}}}"#));
        server
    });
    for (shape, count, size) in SHAPES.into_iter().chain([("10 × 20 KB", 10, 20_000)]) {
        let form = Batch::new(count, size).form();
        [&audited, &plain].iter().for_each(|server| server.store(1, &form, |_| count.to_string()));
        let archive = [format!("{BATCHES}/{count}/archive")];
        let [with, without] =
            in_turns([&|| audited.wrk(&archive), &|| plain.wrk(&archive)]).map(|run| run.files(count));
        ratio(&format!("Download {shape} with `audit_reads`"), &with, ("without", &without), Target::AtLeast(0.5));
    }
    let read =
        || audited.load(16, |connection, n| connection.get(&format!("{BATCHES}/1000/files/page-{:05}.bin", n % 1000)));
    let count = || {
        audited.load(16, |connection, _| {
            connection.send(&format!("POST {CLAIMS}/counters/hot"), "", &[br#"{"add": {"n": 1}}"#])
        })
    };
    let [files, calls] = in_turns([&read, &count]);
    let work = "Download one 4 KB file with `audit_reads`";
    ratio(work, &files.files(1), ("durable counter calls", &calls.each(1, "/s")), Target::AtLeast(0.7));

    const EVENTS: u64 = 1_000_000;
    let items = format!(r#"{{"items": [{}]}}"#, [r#"{"batch": "10", "names": ["page-00001.bin"]}"#; 1000].join(","));
    let mut connection = audited.connect();
    while connection.json(&format!("GET {CLAIMS}/events/checkpoint"), "")["seq"].as_u64() < Some(EVENTS) {
        (0..10).for_each(|_| _ = connection.send(&format!("POST {CLAIMS}/multiget"), "", &[items.as_bytes()]));
    }
    let mut verify = Command::new("/usr/bin/time");
    verify.args(["-f", "%M", "-o", "/dev/stdout", BINARY, "audit", "verify", "claims"]);
    verify.env("BATCHVAULT_URL", format!("http://{}", audited.address)).env("BATCHVAULT_TOKEN", TOKEN);
    let mut printed = String::new();
    let took = once(|| printed = output(&mut verify));
    alone("`audit verify` of a million events", &seconds(&took), Target::AtMost(10.0));
    let peak_kib: f64 = printed.lines().last().unwrap().parse().unwrap();
    alone("Its peak memory", &figure(peak_kib / 1024.0, "MiB"), Target::None);
}

fn seconds(took: &Measured) -> crate::report::Figure {
    figure(took.p50_millis / 1e3, "s")
}

/// Repeats a call until it has no cursor, and adds up one field of its answers.
fn call_all(server: &Server, request: &str, body: &str, field: &str) -> u64 {
    let mut connection = server.connect();
    let next =
        |answer: &Value| Some(connection.json(&format!("{request}?cursor={}", answer["next_cursor"].as_str()?), body));
    let answers = std::iter::successors(Some(server.connect().json(request, body)), next);
    answers.map(|answer| answer[field].as_u64().unwrap()).sum()
}

pub fn holds_trash_and_redaction() {
    const BATCH_COUNT: usize = 100_000;
    let services = Services::start();
    for (place, server) in [("embedded", Server::batchvault()), ("on PostgreSQL", services.batchvault())] {
        server.store(BATCH_COUNT, &Batch::new(1, 0).form(), |number| {
            format!("CL-{number:06}?attribute=policy=P-{number}")
        });
        let hold = format!("{CLAIMS}/holds/case");
        let held = once(|| {
            assert_eq!(call_all(&server, &format!("POST {hold}"), r#"{"prefix": "CL-"}"#, "held"), BATCH_COUNT as u64)
        });
        alone(&format!("Hold 100,000 batches, {place}"), &seconds(&held), Target::AtMost(60.0));
        let released =
            once(|| assert_eq!(call_all(&server, &format!("DELETE {hold}"), "", "released"), BATCH_COUNT as u64));
        alone("Release them", &seconds(&released), Target::None);
    }

    let ours = Server::batchvault();
    let store = |id: &str, count| {
        let batch = Batch::new(count, 100);
        ours.store(1, &batch.form(), |_| id.into());
        let files = batch.0.iter().map(|(name, _)| format!(r#""{name}": {{"attributes": {{"ssn": 1}}}}"#)).join(",");
        ours.connect().json(&format!("PATCH {BATCHES}/{id}"), &format!(r#"{{"files": {{{files}}}}}"#));
    };
    [10, 50_000].into_iter().for_each(|count| store(&count.to_string(), count));
    type Operation<'a> = &'a (dyn Fn(&mut crate::client::Connection, usize) + Sync);
    let operations: [(&str, Operation); 2] = [
        ("Delete and restore", &|connection, count| {
            connection.send(&format!("DELETE {BATCHES}/{count}"), "", &[]);
            let trash = connection.json(&format!("GET {CLAIMS}/trash"), "");
            connection.send(
                &format!("POST {CLAIMS}/trash/{}/restore", trash["items"][0]["id"].as_str().unwrap()),
                "",
                &[],
            );
        }),
        ("Move a page out of and back into", &|connection, count| {
            for (to, from) in [("other".into(), count.to_string()), (count.to_string(), "other".into())] {
                let change =
                    format!(r#"{{"files": {{"page-00001.bin": {{"from": {{"batch": "{from}", "remove": true}}}}}}}}"#);
                connection.json(&format!("PATCH {BATCHES}/{to}"), &change);
            }
        }),
    ];
    for (work, operation) in operations {
        let run = |count| ours.load_while(1, |number| number < 20, |connection, _| (operation(connection, count), 0).1);
        let [large, small] = in_turns([&|| run(50_000), &|| run(10)]).map(|measured| figure(measured.p50_millis, "ms"));
        ratio(&format!("{work} a 50,000-file batch"), &large, ("a 10-file batch", &small), Target::None);
    }

    // A second redaction would find nothing to do.
    let redact = |count| {
        let id = fastrand::u64(..).to_string();
        store(&id, count);
        once(|| _ = ours.connect().json(&format!("POST {BATCHES}/{id}/redact"), r#"{"attributes": ["ssn"]}"#))
    };
    let [large, small] = in_turns([&|| redact(50_000), &|| redact(10)]).map(|run| figure(run.p50_millis, "ms"));
    ratio(
        "Redact an attribute of every file of a 50,000-file batch",
        &large,
        ("a 10-file batch", &small),
        Target::None,
    );
}
