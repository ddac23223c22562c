//! What each released format stored, which every later release must open.

mod second;

use std::{fs, path::PathBuf};

use crate::{snapshots, support::*, upgrade};

fn fixture(format: u32, inside: &str) -> PathBuf {
    project_path(&format!("tests/fixtures/format-{format}")).join(inside)
}

fn recorded(format: u32, name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(format, name)).unwrap()).unwrap()
}

fn comparable(mut answers: Value) -> Value {
    upgrade::forget_new_fields(&mut answers);
    for batch in [0, 1, 2, 3, 5] {
        let is_purged = |name: &str| batch == 3 && name == "a.txt";
        upgrade::forget_purged_names(&mut answers[format!("batches/2026%2F{batch}")], is_purged);
    }
    answers
}

#[test]
fn the_store_and_the_snapshot_of_format_1_open_whole() {
    let expected = comparable(recorded(1, "answers.json"));
    let store = Server::on(|folder| embedded_copy(&fixture(1, "store"), folder));
    let restored = snapshots::restored(fixture(1, "snapshot").to_str().unwrap(), embedded);
    for server in [&store, &restored] {
        assert_eq!(comparable(snapshots::answers(server)), expected);
        server.assert_sound();
    }
    assert_eq!(pluck(&store.all("/v1/tokens?"), "name"), json!(["admin", "reader"]));
    assert_eq!(cli(fixture(1, ""), "scan snapshot --collection loans").succeeds().lines().count(), 1);
}
