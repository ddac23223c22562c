//! The thumbnails on the disk, the children that decode, and the worker that mends facts.

use std::os::unix::fs::PermissionsExt;

use crate::{media::png, pdf::pdf, support::*};

fn thumbnail(api: &Api, batch: &str) -> Vec<u8> {
    api.get(&format!("batches/{batch}/thumbnails/p")).is(200).bytes
}

fn restart_with_decoder(server: &mut Server, decoder: impl Into<std::path::PathBuf>) {
    server.settings.decoder = decoder.into();
    server.restart();
}

#[test]
fn a_thumbnail_outlives_a_restart_and_a_damaged_one_is_made_again() {
    let mut server = Server::start();
    server.store("a", [("p", png())]);
    let jpeg = thumbnail(&server, "a");
    restart_with_decoder(&mut server, "/bin/false");
    assert_eq!(thumbnail(&server, "a"), jpeg);
    server.get("batches/a/thumbnails/p?size=99").refused(415, "crashed its decoder");
    damage(server.path("previews"), &jpeg[700..732]);
    restart_with_decoder(&mut server, BINARY);
    assert_eq!(thumbnail(&server, "a"), jpeg);
    server.get("batches/a/thumbnails/p?size=99").is(200);
}

#[test]
fn every_erasure_on_one_server_takes_the_thumbnails_off_the_disk_of_another() {
    let erasures: [fn(&Server); 3] = [
        |server| server.purge("a", "p"),
        |server| _ = server.delete("batches/a?purge=true").is(204),
        |server| {
            server.put("").json(json!({"keep_versions": 1, "trash_seconds": 0})).is(200);
            server.store("a", [("p", "other")]);
            server.sweep();
        },
    ];
    for erase in erasures {
        let server = Server::without_trash();
        let peer = server.peer();
        server.store("a", [("p", png()), ("other", "x".into())]);
        server.store("kept", [("p", png())]);
        let jpeg = thumbnail(&peer, "a");
        thumbnail(&peer, "kept");
        let copies = || occurrences(peer.vault().spool().beside("previews"), &jpeg).len();
        peer.background_sweep();
        assert_eq!(copies(), 2);
        erase(&server);
        peer.advance(Duration::from_hours(1));
        peer.background_sweep();
        assert_eq!(copies(), 1);
    }
}

#[test]
fn the_disk_cache_keeps_to_its_limit_and_to_what_was_used_last() {
    let mut server = Server::start();
    server.settings.preview_cache_bytes = 100_000;
    server.restart();
    for batch in 0..20 {
        server.store(&batch.to_string(), [("p", png())]);
        thumbnail(&server, &batch.to_string());
    }
    assert!((50_000.0..=100_000.0).contains(&server.metric("thumbnail_disk_bytes")));
    restart_with_decoder(&mut server, "/bin/false");
    thumbnail(&server, "19");
    server.get("batches/0/thumbnails/p").is(415);
    server.settings.preview_cache_bytes = 0;
    server.restart();
    server.sweep();
    assert!(paths_in(server.path("previews")).is_empty());
}

#[test]
fn a_decoder_has_a_limit_on_its_memory_and_no_secret_and_its_death_is_survived() {
    let folder = temp_dir();
    let wrapper = folder.path().join("decoder");
    std::fs::write(&wrapper, format!("#!/bin/sh\necho $$ >> $0.ids\nexec {BINARY} decode")).unwrap();
    std::fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();
    let mut server = Server::start();
    restart_with_decoder(&mut server, &wrapper);
    server.store("a", [("p", png())]);
    for (size, children) in [(20, 1), (30, 1), (40, 2)] {
        server.get(&format!("batches/a/thumbnails/p?size={size}")).is(200);
        let ids = std::fs::read_to_string(folder.path().join("decoder.ids")).unwrap();
        assert_eq!(ids.lines().count(), children);
        let id = ids.lines().last().unwrap();
        let of_child = |name| std::fs::read_to_string(format!("/proc/{id}/{name}")).unwrap_or_default();
        assert!(of_child("limits").lines().any(|line| line.contains("data size") && line.contains("1073741824")));
        assert!(!of_child("environ").contains("CARGO"));
        if size == 30 {
            shell(&folder, &format!("kill -9 {id}")).succeeds();
            eventually("it dies", || of_child("stat").contains(") Z "));
        }
    }
}

#[test]
fn a_worker_adds_missing_facts_to_every_version_without_making_one() {
    let mut server = Server::start();
    restart_with_decoder(&mut server, "/bin/false");
    let stored = server.store("a", [("p", pdf("", &[("", b""), ("", b"")]))]);
    assert!(stored["files"][0]["media"].is_null());
    server.patch("batches/a", json!({"rename": {"p": "q"}})).is(200);
    restart_with_decoder(&mut server, BINARY);
    server.get("batches/a/thumbnails/q?page=2").is(200);
    server.sweep();
    server.sweep();
    let batch = server.get("batches/a").header("if-none-match", "\"2\"").is(200).json();
    assert_eq!((&batch["version"], &batch["files"][0]["media"]), (&json!(2), &json!({"pages": 2})));
    assert_eq!(server.json("batches/a?version=1")["files"][0]["media"], json!({"pages": 2}));
    assert_eq!(pluck(&server.json("changes?after=3")["items"], "action"), json!(["describe"]));
    server.assert_sound();
}
