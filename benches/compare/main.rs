//! batchvault beside its peers, in one run. It prints the tables of `docs/performance.md`.
//!
//! `cargo bench` runs every section, and `cargo bench -- download upload` only those.

mod client;
mod load;
mod report;
mod sections;
mod servers;

use std::time::Instant;

use sections::{
    backup, download, huge, integration, large, page, previews, records, scale, search, secure, shared, single, tools,
    upload,
};

type Section = (&'static str, fn());

const JOBS: [(&str, &[Section]); 10] = [
    (
        "Downloading",
        &[
            ("download", download::one_batch),
            ("spread", download::many_batches),
            ("file", single::downloads),
            ("multiget", single::multiget),
            ("metadata", download::metadata),
        ],
    ),
    (
        "Uploading",
        &[
            ("upload", upload::beside_stores),
            ("put", single::uploads),
            ("intake", upload::forms_tars_and_pictures),
            ("append", upload::one_more_page),
            ("counters", upload::counters),
        ],
    ),
    (
        "Large files and large stores",
        &[
            ("video", large::video),
            ("memory", large::memory),
            ("scale", scale::a_million_files),
            ("huge", huge::ten_million_files),
        ],
    ),
    (
        "Keeping records",
        &[
            ("log", records::cost_of_the_log),
            ("audit", records::audited_reads),
            ("records", records::holds_trash_and_redaction),
        ],
    ),
    ("Searching and importing", &[("search", search::searches), ("import", search::import)]),
    (
        "Feeding other systems",
        &[("feed", integration::feed), ("hooks", integration::hooks), ("annotations", integration::annotations)],
    ),
    ("Previewing", &[("thumbnails", previews::thumbnails), ("pdf", previews::pdf)]),
    ("Backing up", &[("backup", backup::beside_restic), ("backup-memory", backup::memory)]),
    (
        "TLS, sign-in, PostgreSQL and S3",
        &[("tls", secure::tls), ("jwt", secure::jwt), ("rows", shared::multi_get), ("s3", shared::s3)],
    ),
    ("The command line and the page", &[("client", tools::push_and_pull), ("page", page::in_a_browser)]),
];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names: Vec<&str> = JOBS.iter().flat_map(|(_, sections)| sections.iter().map(|(name, _)| *name)).collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    let is_chosen = |(name, _): &&Section| chosen.is_empty() || chosen.iter().any(|wanted| wanted == name);
    let mut failed: Vec<&str> = Vec::new();
    for (job, sections) in JOBS.iter().filter(|(_, sections)| sections.iter().any(|section| is_chosen(&section))) {
        report::begin(job);
        for (name, section) in sections.iter().filter(is_chosen) {
            let started = Instant::now();
            failed.extend(std::panic::catch_unwind(section).is_err().then_some(*name));
            eprintln!("{name} took {} s", started.elapsed().as_secs());
        }
    }
    assert!(failed.is_empty(), "these sections failed: {failed:?}");
}
