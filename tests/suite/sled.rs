//! sled's files are damaged under the real binary.

use std::{fs, path::Path};

use crate::support::*;

const BATCHES: usize = 400;

fn attributes(batch: usize) -> Value {
    json!({"text": data_encoding::HEXLOWER.encode(&noise(batch, 30_000))})
}

/// The rows outgrow sled's cache, so that reading them needs its files.
fn filled_server(data_dir: &Path) -> Process {
    let server = Process::serve(data_dir, "");
    for batch in 0..BATCHES {
        let manifest = json!({"attributes": attributes(batch)});
        server.post(&format!("batches/{batch}")).files_with([("f", "x")], manifest).is(201);
    }
    server
}

fn truncate_sled(data_dir: &Path) {
    for path in paths_in(data_dir.join("index")) {
        // sled may have removed it since it was listed.
        let _ = fs::File::options().write(true).open(path).and_then(|file| file.set_len(0));
    }
}

#[test]
fn a_server_whose_sled_is_damaged_rebuilds_it_and_loses_nothing() {
    let folder = temp_dir();
    let server = filled_server(folder.path());
    truncate_sled(folder.path());
    for batch in 0..BATCHES {
        eventually("the batch is served", || {
            let reply = server.get(&format!("batches/{batch}")).send().one_of([200, 503]);
            reply.status == 200 && reply.json()["attributes"] == attributes(batch)
        });
    }
    server.store("new", [("f", "x")]);
    assert!(server.stop().contains("sled was rebuilt"));
}

#[test]
fn a_clean_stop_lets_sled_be_reused_only_if_it_was_sound() {
    let folder = temp_dir();
    let server = Process::serve(&folder, "");
    server.store("a", [("f", "x")]);
    server.stop();

    let server = Process::serve(&folder, "");
    truncate_sled(folder.path());
    assert!(!server.stop().contains("rebuilding the index"));

    let server = Process::serve(&folder, "");
    assert_eq!(server.contents("a"), Some(files([("f", "x")])));
    assert!(server.stop().contains("rebuilding the index"));
}
