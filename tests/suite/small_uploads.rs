//! Uploads of one small file each: they share syncs, and their packs are merged later.

use std::fs;

use crate::support::*;

fn put(api: &Api, batch: &str, name: &str, content: &[u8]) -> Reply {
    api.put(&format!("batches/{batch}/files/{name}")).body(content).send()
}

fn versions_of(replies: Vec<Vec<Reply>>) -> Vec<u64> {
    let written = replies.iter().flatten().filter(|reply| reply.status == 201);
    itertools::sorted(written.map(|reply| reply.json()["version"].as_u64().unwrap())).collect()
}

#[test]
fn uploads_that_wait_for_one_batch_are_written_together_each_as_its_own_version() {
    let server = Server::start();
    server.probe.delay_index_calls(Duration::from_millis(1));
    let upload =
        |thread| (0..10).map(|n| put(&server, "a", &format!("{thread}-{n}"), &noise(thread * 100 + n, 100))).collect();
    let replies: Vec<Vec<Reply>> = in_parallel(12, upload);
    let alone = replies.iter().flatten().filter(|reply| !reply.index_calls().ends_with("writes=1")).count();
    assert!(alone < 90, "{alone} uploads wrote more than the listing of their pack");
    assert_eq!(versions_of(replies), Vec::from_iter(1..=120));
    for version in [1, 37, 120] {
        assert_eq!(server.contents(&format!("a?version={version}")).unwrap().len(), version);
    }
    assert_eq!(server.all("events?action=write").as_array().unwrap().len(), 120);
    server.assert_sound();
}

#[test]
fn writers_that_are_planned_together_see_each_others_names_conditions_and_quota() {
    with_each_rival(Server::start, |server, rival| {
        server.store("a", [("first", "x")]);
        server.probe.delay_index_calls(Duration::from_millis(1));
        let api = |thread: usize| if thread.is_multiple_of(4) { rival } else { server };
        let count = |replies: &[Vec<Reply>], round: usize, status: u16| {
            replies.iter().filter(|replies| replies[round].status == status).count()
        };
        let replies: Vec<Vec<Reply>> = in_parallel(8, |thread| {
            let contend = |round: usize| {
                let create = api(thread).put(&format!("batches/a/files/once-{round}")).header("if-none-match", "*");
                let name = if thread < 4 { format!("clash-{round}") } else { format!("clash-{round}/inside") };
                [create.body(noise(thread, 10)).send(), put(api(thread), "a", &name, b"same")]
            };
            (0..8).flat_map(contend).collect()
        });
        for round in (0..16).step_by(2) {
            assert_eq!([201, 412].map(|status| count(&replies, round, status)), [1, 7]);
            assert_eq!([201, 200, 409].map(|status| count(&replies, round + 1, status)), [1, 3, 4]);
        }

        server.patch("", json!({"quota_bytes": server.stored_bytes() + 1_050_000})).is(200);
        let fill = |thread| {
            (0..4).map(|n| put(api(thread), "a", &format!("{thread}-{n}"), &noise(thread * 100 + n, 100_000))).collect()
        };
        assert_eq!(versions_of(in_parallel(8, fill)).len(), 10);
        server.reclaim();
        server.assert_sound();
    });
}

#[test]
fn the_packs_of_a_batch_are_merged_once_it_is_idle_and_every_version_stays() {
    let server = Server::start();
    let stored = pages(0, 40, 4000);
    stored.iter().for_each(|(name, content)| assert_eq!(put(&server, "a", name, content).status, 201));
    put(&server, "a", "p00000.bin", b"overwritten");
    server.patch("batches/a", json!({"hold": true})).is(200);
    let tag = server.get("batches/a/archive").is(200).header("etag").to_owned();
    let reads = || server.probe.cost_of(|| server.get("batches/a/archive?version=40").is(200)).pack_reads;
    server.background_sweep();
    assert_eq!(reads(), 40);

    server.advance(HOUR);
    server.background_sweep();
    assert_eq!(reads(), 1);
    server.reclaim();
    assert_eq!((server.pack_count(), &server.sweep()["merged_packs"]), (1, &json!(0)));
    assert!(server.contents("a?version=40") == Some(stored));
    assert_eq!(server.get("batches/a/archive").is(200).header("etag"), tag);
    server.assert_sound();
}

#[test]
fn a_merge_passes_over_a_pack_that_is_away() {
    let server = Server::start();
    let stored = pages(0, 12, 4000);
    stored.iter().for_each(|(name, content)| assert_eq!(put(&server, "a", name, content).status, 201));
    server.harm_for_a_while(Harm::Remove, &stored["p00005.bin"], || {
        server.sweep();
        server.reclaim();
        assert!(server.pack_count() < 5);
    });
    assert!(server.contents("a") == Some(stored));
    server.assert_sound();
}

/// A data directory as a power cut could leave it: the log has the last pack, and its own file is torn.
fn after_a_power_cut(content: &[u8]) -> TempDir {
    loop {
        let folder = temp_dir();
        let server = Process::serve(&folder, "");
        server.store("a", [("f", content)]);
        drop(server);
        if !occurrences(folder.path().join("pack-log"), content).is_empty() {
            fs::write(&occurrences(folder.path().join("packs"), content)[0].0, "torn").unwrap();
            return folder;
        }
    }
}

#[test]
fn a_small_pack_that_was_not_synced_comes_back_from_the_log_and_is_erased_from_it() {
    let folder = after_a_power_cut(b"SECRET");
    let server = Process::serve(&folder, "--grace-seconds 0");
    assert_eq!(server.contents("a"), Some(files([("f", "SECRET")])));
    server.store("b", [("f", "SECRET too")]);
    ["a", "b"].iter().for_each(|batch| drop(server.delete(&format!("batches/{batch}?purge=true")).is(204)));
    server.sweep();
    assert_eq!(occurrences(&folder, b"SECRET"), []);
}

#[test]
fn salvage_takes_a_small_pack_that_was_not_synced_from_the_log() {
    let folder = after_a_power_cut(b"only in the log");
    fs::remove_dir_all(folder.path().join("journal")).unwrap();
    cli(&folder, "salvage out --data-dir .").succeeds();
    assert_eq!(read_folder(folder.path().join("out/claims/a")), files([("f", "only in the log")]));
}

#[test]
fn the_next_request_to_another_server_honours_a_revocation_a_new_version_and_a_purge() {
    let server = Server::start();
    let peer = server.peer();
    server.store("a", [("f", "one"), ("g", "other")]);
    let secret = server.post("/v1/tokens").json(json!({"name": "r", "collections": ["claims"], "rights": ["read"]}));
    let reader = peer.with_token(secret.is(201).json()["token"].as_str().unwrap());
    assert_eq!(reader.get("batches/a/files/f").is(200).text(), "one");
    server.store("a", [("f", "two")]);
    assert_eq!(reader.get("batches/a/files/f").is(200).text(), "two");
    server.purge("a", "f");
    reader.get("batches/a/files/f").is(404);
    server.delete("/v1/tokens/r").is(204);
    reader.get("batches/a/files/g").is(401);
}

#[test]
fn empty_files_can_still_be_salvaged_after_a_merge() {
    let mut server = Server::on(embedded);
    (0..6).for_each(|n| {
        drop(server.store("a", [(format!("full-{n}"), n.to_string()), (format!("empty-{n}"), String::new())]))
    });
    let stored = server.contents("a");
    server.reclaim();
    assert_eq!(server.pack_count(), 1);
    server.stop();
    cli(server.path(""), "salvage out --data-dir .").succeeds();
    assert_eq!(Some(read_folder(server.path("out/claims/a"))), stored);
}

#[test]
fn a_delete_between_two_uploads_that_each_fill_the_quota_holds_none_of_them_up() {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": 1500})).is(201);
    server.probe.delay_index_calls(Duration::from_millis(1));
    in_parallel(6, |thread| {
        for n in 0..10 {
            put(&server, "a", "f", &noise(thread * 100 + n, 1000)).one_of([201, 507]);
            server.delete("batches/a").send().one_of([204, 404]);
        }
    });
    server.reclaim();
    assert_eq!(server.stored_bytes(), 0);
}
