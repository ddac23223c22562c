//! A store and a snapshot of each released format, which every later release must open.

use std::fs;

use crate::{snapshots, support::*, upgrade};

/// A format joins this list when it is released, with `BATCHVAULT_WRITE_FIXTURE=1 cargo test released_format`.
const RELEASED_FORMATS: [u32; 1] = [1];

fn comparable(mut answers: Value) -> Value {
    upgrade::forget_new_fields(&mut answers);
    for batch in [0, 1, 2, 3, 5] {
        let is_purged = |name: &str| batch == 3 && name == "a.txt";
        upgrade::forget_purged_names(&mut answers[format!("batches/2026%2F{batch}")], is_purged);
    }
    answers
}

#[test]
fn the_store_and_the_snapshot_of_every_released_format_open_whole() {
    let fixture_of = |format: u32| project_path(&format!("tests/fixtures/format-{format}"));
    if std::env::var_os("BATCHVAULT_WRITE_FIXTURE").is_some() {
        write_fixture(&fixture_of(batchvault::model::FORMAT_VERSION));
    }
    for fixture in RELEASED_FORMATS.map(fixture_of) {
        let expected = comparable(serde_json::from_slice(&fs::read(fixture.join("answers.json")).unwrap()).unwrap());
        let store =
            Server::on(|folder| (write_folder(folder, &read_folder(fixture.join("store"))), embedded(folder)).1);
        let restored = snapshots::restored(fixture.join("snapshot").to_str().unwrap(), embedded);
        for server in [&store, &restored] {
            assert_eq!(comparable(snapshots::answers(server)), expected);
            server.assert_sound();
        }
        assert_eq!(pluck(&store.all("/v1/tokens?"), "name"), json!(["admin", "reader"]));
        assert_eq!(cli(&fixture, "scan snapshot --collection loans").succeeds().lines().count(), 1);
    }
}

fn write_fixture(fixture: &std::path::Path) {
    assert!(!fixture.exists(), "a fixture never changes");
    let mut server = Server::on(embedded);
    snapshots::stock(&server);
    server.sweep();
    server.grant("reader", "claims", &["read"]);
    write_folder(fixture.join("snapshot"), &read_folder(snapshots::take(&server, "format")));
    fs::write(fixture.join("answers.json"), snapshots::answers(&server).to_string()).unwrap();
    server.stop();
    for folder in ["journal", "packs"] {
        write_folder(fixture.join("store").join(folder), &read_folder(server.path(folder)));
    }
}
