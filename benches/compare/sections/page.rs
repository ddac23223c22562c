//! The page in Chromium, and the routes that are there for its sake.

use std::process::Command;

use serde_json::Value;

use crate::{
    client::{Batch, FORM},
    load::{in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, BINARY, Server, TOKEN, command, output},
};

const BATCH_COUNT: usize = 30_000;
const UPLOADED_FILES: usize = 2000;

pub fn in_a_browser() {
    let server = Server::batchvault();
    server
        .store(BATCH_COUNT, &Batch::new(1, 100).form(), |number| format!("CL-{number:06}?attribute=policy=P-{number}"));
    for (id, files) in [("small", 10), ("wide", 10_000)] {
        server.connect().send(&format!("POST {BATCHES}/{id}"), FORM, &[&Batch::new(files, 100).form()]);
    }
    routes(&server);

    let folder = tempfile::tempdir().unwrap();
    Batch::new(UPLOADED_FILES, 20_000).write_to(&folder.path().join("scans"));
    let run = |client: &mut Command| {
        let url = format!("http://{}", server.address);
        output(client.envs([("BATCHVAULT_URL", url.as_str()), ("BATCHVAULT_TOKEN", TOKEN)]).current_dir(&folder))
    };
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/compare/sections/page.mjs");
    let figures: Value = serde_json::from_str(&run(Command::new("node").arg(script))).unwrap();
    let of = |name: &str| figures[name].as_f64().unwrap();
    let small = ("10 files", &figure(of("small"), "ms"));
    ratio("Open a gallery of 10,000 files in the page", &figure(of("wide"), "ms"), small, Target::None);
    alone("Scroll it", &figure(of("gallery"), "frames/s"), Target::AtLeast(50.0));
    alone("Search 30,000 batches in the page", &figure(of("search"), "ms"), Target::None);
    alone("Scroll their list", &figure(of("list"), "frames/s"), Target::AtLeast(50.0));
    let push = || once(|| drop(run(&mut command(&format!("{BINARY} push claims/{} scans", fastrand::u64(..))))));
    let [pushed] = in_turns([&push]).map(|round| figure(UPLOADED_FILES as f64 * round.per_second, "files/s"));
    let uploaded = figure(UPLOADED_FILES as f64 * 1e3 / of("upload"), "files/s");
    ratio("Upload a folder of 2,000 × 20 KB in the page", &uploaded, ("`push`", &pushed), Target::None);
    let as_form = figure(UPLOADED_FILES as f64 * 1e3 / of("form"), "files/s");
    ratio("", &uploaded, ("the browser, as one plain form", &as_form), Target::None);
}

fn routes(server: &Server) {
    let milliseconds = |path: &(dyn Fn() -> String + Sync)| server.load(1, |connection, _| connection.get(&path()));
    let equality =
        |rest: &str| milliseconds(&|| format!("{BATCHES}?where=policy=P-{}{rest}", fastrand::usize(..BATCH_COUNT)));
    let status = || milliseconds(&|| "/v1/status".into());
    let [loose, exact, status] = in_turns([&|| equality("&ignore_case=true"), &|| equality(""), &status])
        .map(|round| figure(1e3 / round.per_second, "ms"));
    ratio("An equality that ignores case, at 30,000 batches", &loose, ("an exact one", &exact), Target::None);
    alone("`GET /v1/status`", &status, Target::None);

    let sheet = || once(|| _ = server.connect().get(&format!("{BATCHES}?format=csv")));
    let paged = || {
        let mut connection = server.connect();
        once(|| connection.pages(&format!("{BATCHES}?limit=1000")).for_each(drop))
    };
    let [sheet, paged] =
        in_turns([&sheet, &paged]).map(|round| figure(BATCH_COUNT as f64 * round.per_second, "batches/s"));
    ratio("Export 30,000 batches as CSV", &sheet, ("paged as JSON", &paged), Target::None);
}
