//! sled's files are damaged under the real binary.

use std::{fs, path::Path};

use crate::support::*;

const BATCHES: usize = 1000;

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

/// Kills a server straight after some writes, and returns what they stored.
fn killed_after_writes(data_dir: &Path, round: usize) -> Files {
    let server = Process::serve(data_dir, "");
    let stored = pages(round, 3000, 1);
    server.store(&format!("large-{round}"), &stored);
    // This gives sled the time to write a state of its own, which the journal then runs ahead of.
    std::thread::sleep(Duration::from_secs(1));
    if round == 1 {
        server.delete("batches/large-0?purge=true").is(204);
        server.sweep();
    }
    (0..20).for_each(|n| drop(server.store(&format!("small-{round}-{n}"), [("f", "x")])));
    assert!(!server.log().contains("rebuilding the index"), "round {round}");
    stored
}

#[test]
fn after_a_kill_sled_takes_in_only_what_it_lacks() {
    let folder = temp_dir();
    let [_, stored @ ..] = [0, 1, 2].map(|round| killed_after_writes(folder.path(), round));
    let server = Process::serve(&folder, "");
    assert!([server.contents("large-1"), server.contents("large-2")] == stored.map(Some));
    assert_eq!(server.json("")["batch_count"], 62);
    assert!(!server.stop().contains("rebuilding the index"));
    cli_on(&embedded(folder.path()), "verify").succeeds();
}

#[test]
fn after_a_kill_a_sled_that_is_damaged_or_of_another_history_is_not_believed() {
    for disaster in ["flipped", "cut", "other history"] {
        let folder = temp_dir();
        let stored = killed_after_writes(folder.path(), 0);
        let file = paths_in(folder.path().join("index")).into_iter().find(|path| path.ends_with("db")).unwrap();
        let length = fs::metadata(&file).unwrap().len();
        match disaster {
            "flipped" => (0..length).step_by(length as usize / 20).for_each(|at| flip_byte(&file, at as usize)),
            "cut" => fs::File::options().write(true).open(&file).unwrap().set_len(length / 2).unwrap(),
            _ => {
                let journal = read_folder(folder.path().join("journal"));
                killed_after_writes(folder.path(), 2);
                write_folder(folder.path().join("journal"), &journal);
            }
        }
        let server = Process::serve(&folder, "");
        assert!(server.contents("large-0") == Some(stored), "{disaster}");
        assert_eq!(server.all("batches?").as_array().unwrap().len(), 21, "{disaster}");
    }
}
