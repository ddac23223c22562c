//! Each race of the design, forced by stopping one side at its most delicate call. The rival that overtakes it is on
//! the same server, and then on a peer.

use std::sync::{
    OnceLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
    mpsc,
};

use batchvault::vault::Settings;

use crate::{support::*, tus};

const FILE_ROWS: u8 = 1;

/// A batch whose first pack holds a purged file, and so waits to be repacked.
fn awaiting_repack() -> Server {
    let server = Server::start();
    server.store("a", [("purged", "purged"), ("kept", "kept"), ("old", "old")]);
    server.store("a", [("old", "new")]);
    server.purge("a", "purged");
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
            with_each_rival(awaiting_repack, |server, rival| {
                let sweep = |api: &Api| drop(api.sweep());
                let write = |api: &Api| drop(api.patch("batches/a", change.clone()).is(200));
                let hooks = &server.hooks;
                match stopped {
                    "at the publication" => {
                        hooks.interleave(|step| matches!(step, Step::Publish), || sweep(server), || write(rival))
                    }
                    "at the switch" => hooks.interleave(|step| step.writes_head(), || sweep(server), || write(rival)),
                    _ => hooks.interleave(|step| step.writes_head(), || write(server), || sweep(rival)),
                }
                server.reclaim();
                assert_eq!(server.contents("a").as_ref(), Some(&expected), "{change} {stopped}");
                assert_eq!(server.pack_count(), 2, "{change} {stopped}");
                server.assert_sound();
            });
        }
    }
}

/// Two sweeps on one server take turns, so the rival is always a peer. `race` runs the first sweep and the rival.
fn assert_no_stale_copy_survives(server: &Server, peer: &Server, race: impl FnOnce(&(dyn Fn() + Sync))) {
    server.store("a", [("first", "FIRST SECRET"), ("second", "SECOND SECRET"), ("kept", "kept")]);
    server.purge("a", "first");
    race(&|| {
        peer.purge("a", "second");
        peer.sweep();
    });
    server.reclaim();
    assert_eq!(server.stored_bytes(), 4);
    server.dump().assert_erased("SECRET");
    assert_eq!(server.pack_count(), 1);
    assert_eq!(peer.contents("a"), Some(files([("kept", "kept")])));
    server.assert_sound();
}

#[test]
fn a_slow_repack_does_not_adopt_its_copy_of_a_file_that_a_peer_has_since_erased() {
    let server = Server::start();
    assert_no_stale_copy_survives(&server, &server.peer(), |rival| {
        server.hooks.interleave(|step| matches!(step, Step::Publish), || server.sweep(), rival);
    });
}

#[test]
fn a_sweep_may_be_overtaken_at_any_call_by_a_purge_and_a_sweep_on_a_peer() {
    let server = Server::start();
    let peer = server.peer();
    for call in 0..500 {
        println!("overtaken at call {call}");
        let mut was_overtaken = false;
        assert_no_stale_copy_survives(&server, &peer, |rival| {
            was_overtaken = server.probe.overtake(call, || server.background_sweep(), rival).is_some();
        });
        if !was_overtaken {
            return;
        }
        server.delete("batches/a?purge=true").is(204);
        server.reclaim();
    }
    panic!("the sweep never ended");
}

#[test]
fn a_repack_does_not_bring_back_a_batch_that_is_deleted_under_it() {
    with_each_rival(awaiting_repack, |server, rival| {
        let recreate = || {
            rival.delete("batches/a?purge=true").is(204);
            rival.store("a", [("fresh", "fresh")]);
        };
        server.hooks.interleave(|step| step.writes_head(), || server.sweep(), recreate);
        server.reclaim();
        assert_eq!((server.contents("a"), server.pack_count()), (Some(files([("fresh", "fresh")])), 1));
        server.assert_sound();
    });
}

#[test]
fn an_upload_so_slow_that_its_pack_is_swept_stores_it_again() {
    with_each_rival(Server::without_trash, |server, rival| {
        let sweep = || {
            rival.reclaim();
            assert_eq!(rival.pack_count(), 1, "a pending pack is kept for a week");
            rival.advance(7 * 24 * HOUR);
            assert_eq!((&rival.sweep()["deleted_packs"], rival.pack_count()), (&json!(1), 0));
        };
        server.hooks.interleave(|step| step.writes_head(), || server.store("a", [("f", "slow")]), sweep);
        assert_eq!(server.contents("a"), Some(files([("f", "slow")])));
        server.assert_sound();
    });
}

#[test]
fn a_reader_overtaken_by_a_prune_or_a_delete_never_gets_part_of_a_batch() {
    for (erasure, status) in [("prune", 410), ("delete", 404), ("recreate", 404)] {
        with_each_rival(Server::without_trash, |server, rival| {
            server.store("a", [("1", "one"), ("2", "two")]);
            server.store("a", [("1", "uno")]);
            let erase = || {
                match erasure {
                    "prune" => rival.patch("", json!({"keep_versions": 1})).is(200),
                    _ => rival.delete("batches/a").is(204),
                };
                if erasure == "recreate" {
                    rival.store("a", [("2", "dos")]);
                }
                rival.sweep();
            };
            let read = || server.get("batches/a/archive?version=1").send();
            let at_file_rows = |step: &Step| matches!(step, Step::MultiGet(_)) && step.touches(FILE_ROWS);
            server.hooks.interleave(at_file_rows, read, erase).is(status);
        });
    }
}

fn reads_pack(step: &Step) -> bool {
    matches!(step, Step::ReadPack)
}

#[test]
fn a_download_outlives_a_repack_both_within_the_grace_period_and_after_it() {
    with_each_rival(awaiting_repack, |server, rival| {
        let read = || server.get("batches/a/files/kept").send();
        assert_eq!(server.hooks.interleave(reads_pack, read, || drop(rival.sweep())).is(200).text(), "kept");
        rival.purge("a", "old");
        assert_eq!(server.hooks.interleave(reads_pack, read, || rival.reclaim()).is(200).text(), "kept");
        assert_eq!(server.metric("damaged_batches"), 0.0);
    });
}

#[test]
fn a_download_of_a_file_that_is_erased_under_it_is_refused_and_reports_no_damage() {
    with_each_rival(awaiting_repack, |server, rival| {
        let erase = || {
            rival.purge("a", "kept");
            rival.reclaim();
        };
        server
            .hooks
            .interleave(reads_pack, || server.get("batches/a/files/kept").send(), erase)
            .one_of([404, 410, 503]);
        assert_eq!(server.metric("damaged_batches"), 0.0);
    });
}

#[test]
fn a_stalled_download_carries_on_from_the_new_pack() {
    // More than the sockets and the reads ahead can hold.
    let video = noise(0, 64 << 20);
    for (route, erasure) in itertools::iproduct!(["files/video", "archive?name=video&name=z"], ["purge", "prune"]) {
        with_each_rival(Server::without_trash, |server, rival| {
            let path = format!("batches/a/{route}");
            server.store("a", [("other", &b"other"[..]), ("video", &video), ("z", b"z")]);
            let whole = server.get(&path).is(200).bytes;
            let stalled = server.get(&path).begin();
            if erasure == "purge" {
                rival.purge("a", "other");
            } else {
                rival.patch("", json!({"keep_versions": 1})).is(200);
                rival.delete("batches/a/files/other").is(200);
            }
            assert_eq!(rival.sweep()["repacked_packs"], 1);
            rival.advance(HOUR);
            assert_eq!(rival.sweep()["deleted_packs"], 1);
            let cost = server.probe.cost_of(|| assert!(rest_of(stalled) == whole, "{route} {erasure}"));
            assert!(cost.pack_reads > 0, "the download had read everything before the repack");
            assert_eq!(server.metric("damaged_batches"), 0.0);
        });
    }
}

#[test]
fn a_hold_and_an_expiry_never_both_succeed() {
    for first in ["hold", "expiry"] {
        with_each_rival(Server::without_trash, |server, rival| {
            server.post("batches/a").files_with([("f", "f")], json!({"expires_at": server.after(HOUR)})).is(201);
            let hold = || server.patch("batches/a", json!({"hold": true})).send().status;
            let status = std::thread::scope(|scope| {
                if first == "expiry" {
                    let expire = || {
                        rival.advance(HOUR);
                        rival.sweep();
                    };
                    return server.hooks.interleave(|step| step.writes_head(), hold, expire);
                }
                // The hold was planned in time, and lands between the sweeper's read and its write.
                let (resume, resumed) = mpsc::channel();
                let (arrive, arrived) = mpsc::channel();
                let pause = move || {
                    arrive.send(()).unwrap();
                    resumed.recv().unwrap()
                };
                let holding = scope.spawn(move || server.hooks.interleave(|step| step.writes_head(), hold, pause));
                arrived.recv().unwrap();
                rival.advance(HOUR);
                let mut status = 0;
                let land = || {
                    resume.send(()).unwrap();
                    status = holding.join().unwrap();
                };
                rival.hooks.interleave(|step| step.writes_head(), || rival.sweep(), land);
                status
            });
            server.reclaim();
            let expected = if first == "hold" { (200, true) } else { (404, false) };
            assert_eq!((status, server.contents("a").is_some()), expected);
        });
    }
}

#[test]
fn a_snapshot_keeps_its_packs_from_the_sweeper_until_it_has_them() {
    let start = || Server::with(chosen, Settings { grace: Duration::ZERO, ..Settings::default() }, Default::default());
    with_each_rival(start, |server, rival| {
        server.store("a", [("f", "in the snapshot")]);
        let erase = || {
            rival.delete("batches/a?purge=true").is(204);
            assert_eq!(rival.sweep()["waiting_packs"], 1);
        };
        let take = || server.post("/v1/snapshots").json(json!({"name": "s"})).is(201).json();
        let taken = server.hooks.interleave(|step| matches!(step, Step::CopyPacks), take, erase);
        assert_eq!((&taken["file_count"], &taken["missing_packs"]), (&json!(1), &json!([])));
        assert_eq!(rival.sweep()["deleted_packs"], 1);
    });
}

/// A request is overtaken by its own repeat, at each of its index calls in turn. `prepare` readies a new batch, and
/// returns what `request` needs to know.
fn assert_repeats_agree<T: Sync>(
    status: u16,
    prepare: impl Fn(&Api, &str) -> T,
    request: impl Fn(&Api, &str, &T) -> Call + Sync,
) {
    with_each_rival(Server::without_trash, |server, rival| {
        for call in 0..100 {
            let batch = format!("batches/{call}");
            let prepared = prepare(server, &batch);
            let send = |api: &Api| request(api, &batch, &prepared).header("idempotency-key", call).send();
            let Some(replies) = server.probe.overtake(call, || send(server), || send(rival)) else {
                assert!(call > 1);
                server.reclaim();
                return server.assert_sound();
            };
            println!("overtaken at call {call}");
            let [first, repeat] = replies.map(|reply| reply.is(status).text());
            assert_eq!(first, repeat);
        }
        panic!("the request never ended");
    });
}

fn store_two_files(api: &Api, batch: &str) {
    api.post(batch).files([("f", "f"), ("g", "g")]).is(201);
}

#[test]
fn concurrent_attaches_of_one_upload_under_one_key_get_the_same_answer() {
    let upload = |api: &Api, _: &str| {
        let id = tus::begin(api, 5);
        tus::append(api, &id, 0, b"video").is(204);
        id
    };
    assert_repeats_agree(200, upload, |api, batch, id| api.patch(batch, json!({"files": {"v": {"upload": id}}})));
}

#[test]
fn concurrent_deletes_under_one_key_get_the_same_answer() {
    assert_repeats_agree(204, store_two_files, |api, batch, ()| api.delete(batch));
}

#[test]
fn concurrent_purges_under_one_key_get_the_same_answer() {
    assert_repeats_agree(200, store_two_files, |api, batch, ()| api.delete(&format!("{batch}/files/f?purge=true")));
}

#[test]
fn concurrent_renames_under_one_key_get_the_same_answer() {
    assert_repeats_agree(200, store_two_files, |api, batch, ()| api.patch(batch, json!({"rename": {"f": "h"}})));
}

#[test]
fn concurrent_creations_under_one_key_get_the_same_answer() {
    let create = |api: &Api, batch: &str, (): &()| api.post(batch).header("if-none-match", "*").files([("f", "f")]);
    assert_repeats_agree(201, |_, _| (), create);
}

#[test]
fn two_servers_that_write_to_one_batch_both_get_their_turns() {
    const WRITERS: usize = 8;
    const WRITES: usize = 25;
    let server = Server::start();
    let peer = server.peer();
    let written = [AtomicUsize::new(0), AtomicUsize::new(0)];
    let other_at_first_finish = OnceLock::new();
    server.store("a", [("first", "first")]);
    in_parallel(2 * WRITERS, |writer| {
        let side = writer % 2;
        for write in 0..WRITES {
            let name = format!("{writer}-{write}");
            [&server, &peer][side].store("a", [(&name, &name)]);
            if written[side].fetch_add(1, Relaxed) + 1 == WRITERS * WRITES {
                other_at_first_finish.get_or_init(|| written[1 - side].load(Relaxed));
            }
        }
    });
    let batch = server.json("batches/a");
    assert_eq!([&batch["version"], &batch["file_count"]], [2 * WRITERS * WRITES + 1; 2]);
    let behind = other_at_first_finish.into_inner().unwrap();
    assert!(
        5 * behind >= behind + WRITERS * WRITES,
        "one made {behind} writes while the other made {}",
        WRITERS * WRITES
    );
    server.assert_sound();
}

#[test]
fn a_server_far_from_the_index_gets_its_turns_beside_a_near_one_that_never_rests() {
    const WRITERS: usize = 8;
    const MOST_NEAR_WRITES: usize = 10_000;
    let near = Server::start();
    let far = near.peer();
    let near_writes = AtomicUsize::new(0);
    let far_writers_left = AtomicUsize::new(WRITERS);
    near.store("a", [("first", "first")]);
    far.probe.delay_index_calls(Duration::from_millis(10));
    // Empty files need no pack, so all of a write's time is spent on the index.
    let write = |api: &Api, name: String| api.post("batches/a").files([(name, "")]).send();
    let far_replies = in_parallel(2 * WRITERS, |writer| {
        if writer >= WRITERS {
            eventually("the near server is busy", || near_writes.load(Relaxed) > 2 * WRITERS);
            let reply = write(&far, format!("far-{writer}"));
            far_writers_left.fetch_sub(1, Relaxed);
            return Some(reply);
        }
        while far_writers_left.load(Relaxed) > 0 && near_writes.load(Relaxed) < MOST_NEAR_WRITES {
            write(&near, format!("near-{}", near_writes.fetch_add(1, Relaxed))).is(201);
        }
        None
    });
    far_replies.into_iter().flatten().for_each(|reply| drop(reply.is(201)));
    let near_writes = near_writes.into_inner();
    assert!(near_writes < MOST_NEAR_WRITES, "the far server got in only once the near one had stopped");
    assert_eq!(near.json("batches/a?limit=1")["file_count"], 1 + near_writes + WRITERS);
}
