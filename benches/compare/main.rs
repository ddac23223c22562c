//! batchvault beside its peers, in one run. It prints the table of `docs/performance.md`.
//!
//! `cargo bench` runs every section, and `cargo bench -- download upload` only those.

mod client;
mod load;
mod report;
mod sections;
mod servers;

use sections::{
    backup, download, huge, integration, large, page, previews, records, scale, search, secure, shared, single, tools,
    upload,
};

const SECTIONS: [(&str, fn()); 32] = [
    ("download", download::one_batch),
    ("spread", download::many_batches),
    ("file", single::downloads),
    ("multiget", single::multiget),
    ("metadata", download::metadata),
    ("upload", upload::beside_stores),
    ("put", single::uploads),
    ("intake", upload::forms_tars_and_pictures),
    ("append", upload::one_more_page),
    ("counters", upload::counters),
    ("log", records::cost_of_the_log),
    ("audit", records::audited_reads),
    ("records", records::holds_trash_and_redaction),
    ("search", search::searches),
    ("import", search::import),
    ("feed", integration::feed),
    ("hooks", integration::hooks),
    ("annotations", integration::annotations),
    ("video", large::video),
    ("memory", large::memory),
    ("scale", scale::a_million_files),
    ("huge", huge::ten_million_files),
    ("backup", backup::beside_restic),
    ("backup-memory", backup::memory),
    ("tls", secure::tls),
    ("jwt", secure::jwt),
    ("rows", shared::multi_get),
    ("s3", shared::s3),
    ("client", tools::push_and_pull),
    ("thumbnails", previews::thumbnails),
    ("pdf", previews::pdf),
    ("page", page::in_a_browser),
];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = SECTIONS.map(|(name, _)| name);
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the sections are {names:?}");
    println!("| Work | batchvault | Beside | Ratio | Target |\n|---|---|---|---|---|");
    for (name, section) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            section();
        }
    }
}
