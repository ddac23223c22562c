//! Each race of the design, forced by stopping one side at its most delicate call.

use batchvault::vault::Settings;

use crate::support::*;

const FILE_ROWS: u8 = 1;

/// A batch whose first pack holds a purged file, and so waits to be repacked.
fn awaiting_repack() -> Server {
    let server = Server::start();
    server.store("a", [("purged", "purged"), ("kept", "kept"), ("old", "old")]);
    server.store("a", [("old", "new")]);
    server.delete("batches/a/files/purged?purge=true").is(200);
    server
}

#[test]
fn a_repack_and_a_rename_or_a_restore_both_land_whichever_is_stopped() {
    let changes = [
        (json!({"rename": {"kept": "moved"}}), files([("moved", "kept"), ("old", "new")])),
        (json!({"restore": 1}), files([("kept", "kept"), ("old", "old")])),
    ];
    for (change, expected) in changes {
        for stopped in ["at the publication", "at the switch", "the writer"] {
            let server = awaiting_repack();
            let (sweep, write) = (|| drop(server.sweep()), || drop(server.patch("batches/a", change.clone()).is(200)));
            match stopped {
                "at the publication" => server.hooks.interleave(|step| matches!(step, Step::Publish), sweep, write),
                "at the switch" => server.hooks.interleave(|step| step.writes_head(), sweep, write),
                _ => server.hooks.interleave(|step| step.writes_head(), write, sweep),
            }
            server.reclaim();
            assert_eq!(
                (server.contents("a").as_ref(), server.pack_count()),
                (Some(&expected), 2),
                "{change} {stopped}"
            );
            server.assert_sound();
        }
    }
}

#[test]
fn a_repack_does_not_bring_back_a_batch_that_is_deleted_under_it() {
    let server = awaiting_repack();
    let recreate = || {
        server.delete("batches/a").is(204);
        server.store("a", [("fresh", "fresh")]);
    };
    server.hooks.interleave(|step| step.writes_head(), || server.sweep(), recreate);
    server.reclaim();
    assert_eq!((server.contents("a"), server.pack_count()), (Some(files([("fresh", "fresh")])), 1));
    server.assert_sound();
}

#[test]
fn an_upload_so_slow_that_its_pack_is_swept_stores_it_again() {
    let server = Server::start();
    let sweep = || {
        server.reclaim();
        assert_eq!(server.pack_count(), 1, "a pending pack is kept for a week");
        server.advance(7 * 24 * HOUR);
        assert_eq!((&server.sweep()["deleted_packs"], server.pack_count()), (&json!(1), 0));
    };
    server.hooks.interleave(|step| step.writes_head(), || server.store("a", [("f", "slow")]), sweep);
    assert_eq!(server.contents("a"), Some(files([("f", "slow")])));
    server.assert_sound();
}

#[test]
fn a_reader_overtaken_by_a_prune_or_a_delete_never_gets_part_of_a_batch() {
    for (erasure, status) in [("prune", 410), ("delete", 404), ("recreate", 404)] {
        let server = Server::start();
        server.store("a", [("1", "one"), ("2", "two")]);
        server.store("a", [("1", "uno")]);
        let erase = || {
            match erasure {
                "prune" => server.patch("", json!({"keep_versions": 1})).is(200),
                _ => server.delete("batches/a").is(204),
            };
            if erasure == "recreate" {
                server.store("a", [("2", "dos")]);
            }
            server.sweep();
        };
        let read = || server.get("batches/a/archive?version=1").send();
        server
            .hooks
            .interleave(|step| matches!(step, Step::MultiGet(_)) && step.touches(FILE_ROWS), read, erase)
            .is(status);
    }
}

#[test]
fn a_download_outlives_a_repack_for_the_grace_period_and_then_fails_cleanly() {
    let server = awaiting_repack();
    let (at_read, read): (fn(&Step) -> bool, _) =
        (|step| matches!(step, Step::ReadPack), || server.get("batches/a/files/kept").send());
    assert_eq!(server.hooks.interleave(at_read, read, || drop(server.sweep())).is(200).text(), "kept");
    server.delete("batches/a/files/old?purge=true").is(200);
    server.hooks.interleave(at_read, read, || server.reclaim()).is(503);
    assert_eq!((read().is(200).text(), server.metric("damaged_batches")), ("kept".into(), 0.0));
}

#[test]
fn a_hold_and_an_expiry_never_both_succeed() {
    for first in ["hold", "expiry"] {
        let server = Server::start();
        server.post("batches/a").files_with([("f", "f")], json!({"expires_at": server.after(HOUR)})).is(201);
        let hold = || server.patch("batches/a", json!({"hold": true})).send().status;
        let status = std::thread::scope(|scope| {
            if first == "expiry" {
                return server.hooks.interleave(
                    |step| step.writes_head(),
                    hold,
                    || (server.advance(HOUR), server.sweep()).0,
                );
            }
            // The hold was planned in time, and lands between the sweeper's read and its write.
            let (resume, resumed) = std::sync::mpsc::channel();
            let (arrive, arrived) = std::sync::mpsc::channel();
            let (server, pause) = (&server, move || (arrive.send(()).unwrap(), resumed.recv().unwrap()).0);
            let holding = scope.spawn(move || server.hooks.interleave(|step| step.writes_head(), hold, pause));
            arrived.recv().unwrap();
            server.advance(HOUR);
            let mut status = 0;
            server.hooks.interleave(
                |step| step.writes_head(),
                || server.sweep(),
                || status = (resume.send(()), holding.join().unwrap()).1,
            );
            status
        });
        server.reclaim();
        assert_eq!((status, server.contents("a").is_some()), if first == "hold" { (200, true) } else { (404, false) });
    }
}

#[test]
fn a_snapshot_keeps_its_packs_from_the_sweeper_until_it_has_them() {
    let server = Server::with(chosen, Settings { grace: Duration::ZERO, ..Settings::default() }, Default::default());
    server.store("a", [("f", "in the snapshot")]);
    let erase = || {
        server.delete("batches/a").is(204);
        assert_eq!(server.sweep()["waiting_packs"], 1);
    };
    let take = || server.post("/v1/snapshots").json(json!({"name": "s"})).is(201).json();
    let taken = server.hooks.interleave(|step| matches!(step, Step::CopyPacks), take, erase);
    assert_eq!((&taken["file_count"], &taken["missing_packs"]), (&json!(1), &json!([])));
    assert_eq!(server.sweep()["deleted_packs"], 1);
}
