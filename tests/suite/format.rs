//! A store and a snapshot of each format, which every later release must open.

use std::fs;

use crate::{snapshots, support::*};

#[test]
fn the_store_and_the_snapshot_of_every_format_open_whole() {
    let current = project_path(&format!("tests/fixtures/format-{}", batchvault::model::FORMAT_VERSION));
    if std::env::var_os("BATCHVAULT_WRITE_FIXTURE").is_some() {
        write_fixture(&current);
    }
    assert!(current.exists(), "a new format needs its fixture: BATCHVAULT_WRITE_FIXTURE=1 cargo test every_format");
    for fixture in fs::read_dir(project_path("tests/fixtures")).unwrap().map(|entry| entry.unwrap().path()) {
        let expected: Value = serde_json::from_slice(&fs::read(fixture.join("answers.json")).unwrap()).unwrap();
        let store =
            Server::on(|folder| (write_folder(folder, &read_folder(fixture.join("store"))), embedded(folder)).1);
        let restored = snapshots::restored(fixture.join("snapshot").to_str().unwrap(), embedded);
        for server in [&store, &restored] {
            assert_eq!(snapshots::answers(server), expected);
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
