//! Each disaster, and the way back from it.

use std::fs;

use crate::{support::*, tus};

fn refused_start(server: &Server, code: i32) -> String {
    cli_on(&server.backend, "serve --listen 127.0.0.1:0").exits(code).1
}

#[test]
fn with_its_index_deleted_damaged_or_stale_the_server_has_everything() {
    let mut server = Server::on(embedded);
    crate::snapshots::stock(&server);
    server.stop();
    let stale = read_folder(server.path("index"));
    server.restart();
    server.sweep();
    server.store("2026%2F5", [("later", "x")]);
    let before = crate::snapshots::answers(&server);
    for disaster in ["deleted", "damaged", "stale"] {
        server.stop();
        if disaster == "damaged" {
            let largest =
                paths_in(server.path("index")).into_iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap();
            (0..20).for_each(|n| flip_byte(&largest, 30 + n * 211));
        } else {
            fs::remove_dir_all(server.path("index")).unwrap();
        }
        if disaster == "stale" {
            write_folder(server.path("index"), &stale);
        }
        server.restart();
        assert_eq!(crate::snapshots::answers(&server), before, "{disaster}");
    }
}

#[test]
fn a_damaged_blob_is_never_served_and_uploading_it_again_heals_every_version() {
    let server = Server::on(embedded);
    let stored = files([("a-good", noise(0, 600_000)), ("large", noise(1, 2_000_000)), ("small", noise(2, 100))]);
    server.store("a", &stored);
    server.store("a", [("later", "x")]);
    damage(server.path("packs"), &stored["small"]);
    damage(server.path("packs"), &stored["large"][1_500_000..1_500_100]);
    server.get("batches/a/files/small").refused(500, "\"small\"");
    assert!(
        server.get("batches/a/files/large").try_send().is_err() && server.get("batches/a/archive").try_send().is_err()
    );
    assert!(
        server.get("batches/a/files/large").header("range", "bytes=0-999999").is(206).bytes
            == stored["large"][..1_000_000]
    );
    assert_eq!(server.metric("damaged_batches"), 1.0);
    server.post("batches/a").files(stored.iter().skip(1)).is(200);
    assert!(server.contents("a?version=1") == Some(stored));
    server.reclaim();
    assert_eq!((server.metric("damaged_batches"), server.pack_count()), (0.0, 3));
    assert_eq!(pluck(&server.all("events?batch=a"), "action"), json!(["heal", "damage", "write", "write"]));
    server.assert_sound();
}

#[test]
fn uploading_a_file_again_heals_damage_that_no_read_has_met() {
    let content = noise(0, 600_000);
    let ways = ["form", "put", "attach", "beside a copy", "as a copy"];
    for (harm, way) in itertools::iproduct!([Harm::FlipByte, Harm::CutShort, Harm::Remove], ways) {
        println!("{harm:?}, {way}");
        let server = Server::start();
        server.store("a", [("f", &content)]);
        server.store("a", [("later", "x")]);
        server.harm(harm, &content[500_000..500_100]);
        let reply = match way {
            "form" => server.post("batches/a").files([("f", &content)]).is(200),
            "put" => server.put("batches/a/files/f").body(&content).is(200),
            "attach" => {
                let id = tus::begin(&server, content.len());
                tus::append(&server, &id, 0, &content).is(204);
                server.patch("batches/a", json!({"files": {"f": {"upload": id}}})).is(200)
            }
            "beside a copy" => server.post("batches/a").files([("f", &content), ("copy", &content)]).is(201),
            _ => server.post("batches/a").files_with([("copy", &content)], json!({"remove": ["f"]})).is(201),
        };
        let name = if way.ends_with("copy") { "copy" } else { "f" };
        for file in [name, "f?version=1", "f?version=2"] {
            assert!(server.get(&format!("batches/a/files/{file}")).is(200).bytes == content, "{file}");
        }
        let healed = reply.json()["healed"].as_array().expect("the answer lists what was healed").clone();
        assert!(healed.contains(&json!("f")) || healed.contains(&json!(name)), "{healed:?}");
        server.reclaim();
        assert_eq!(server.metric("damaged_batches"), 0.0);
        assert_eq!(server.stored_bytes(), 600_001);
        server.assert_sound();
    }
}

#[test]
fn uploading_a_sound_file_again_heals_nothing_and_stores_nothing() {
    let server = Server::start();
    server.store("a", [("f", "sound")]);
    let answer = server.post("batches/a").files([("f", "sound")]).is(200).json();
    assert!(answer["healed"].as_array().is_none_or(Vec::is_empty), "{answer}");
    assert_eq!(server.pack_count(), 1);
}

#[test]
fn push_with_resend_heals_damage_whether_or_not_a_read_has_met_it() {
    for was_read in [true, false] {
        let server = Server::start();
        let folder = temp_dir();
        let stored = pages(0, 3, 100);
        write_folder(folder.path().join("in"), &stored);
        cli(&folder, "push claims/a in").against(&server).succeeds();
        server.harm(Harm::FlipByte, &stored["p00001.bin"]);
        if was_read {
            cli(&folder, "pull claims/a out").against(&server).exits(7);
        }
        let said = cli(&folder, "push claims/a in --resend").against(&server).exits(0);
        assert_eq!(server.contents("a"), Some(stored));
        assert!(was_read || !format!("{said:?}").contains("up to date"), "{said:?}");
    }
}

#[test]
fn verify_names_each_damaged_file_and_unknown_pack_and_deletes_nothing() {
    let mut server = Server::on(embedded);
    let other = Server::on(embedded);
    server.store("a", [("good", "good"), ("bad", "WILL BE DAMAGED")]);
    server.store("b", [("lost", "WILL BE LOST")]);
    other.store("stray", [("f", "STRAY")]);
    assert!(cli_on(&server.backend, "verify").exits(1).1.contains("in use"));
    server.stop();
    assert!(cli_on(&server.backend, "verify").succeeds().contains("no damage"));
    damage(server.path("packs"), b"WILL BE DAMAGED");
    fs::remove_file(&occurrences(server.path("packs"), b"WILL BE LOST")[0].0).unwrap();
    write_folder(
        server.path("packs"),
        &read_folder(other.path("packs")).into_iter().filter(|(name, _)| name.ends_with(".pack")).collect(),
    );
    let lines = cli_on(&server.backend, "verify --json").exits(7).0;
    let findings = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let findings = itertools::sorted(
        findings.map(|found| format!("{} {} {}", found["finding"], found["batch"], found["name"]).replace('"', "")),
    );
    assert_eq!(findings.collect::<Vec<_>>(), ["damaged_file a bad", "damaged_file b lost", "unknown_pack stray null"]);
    server.restart();
    server.advance(30 * 24 * HOUR);
    server.reclaim();
    assert_eq!((server.metric("damaged_batches"), occurrences(server.path("packs"), b"STRAY").len()), (2.0, 1));
    assert!(cli("/", "verify --data-dir /no/such/store").exits(1).1.contains("no store"));
}

#[test]
fn verify_reports_a_pack_that_is_owned_but_unused_and_the_next_sweep_erases_it() {
    let mut server = Server::start();
    server.store("a", [("f", "STORED TWICE")]);
    server.add_unused_pack("a", b"STORED TWICE");
    server.stop();
    let finding: Value = serde_json::from_str(&cli_on(&server.backend, "verify --json").exits(7).0).unwrap();
    assert_eq!((&finding["finding"], &finding["batch"]), (&json!("unused_pack"), &json!("a")));
    server.restart();
    server.reclaim();
    assert_eq!(server.pack_count(), 1);
    assert_eq!(server.contents("a"), Some(files([("f", "STORED TWICE")])));
    server.assert_sound();
}

#[test]
fn the_scrub_finds_damage_that_nobody_has_read() {
    let folder = temp_dir();
    let server = Process::serve(&folder, "--scrub-seconds 1");
    server.store("a", [("f", "WILL BE DAMAGED")]);
    damage(folder.path().join("packs"), b"WILL BE DAMAGED");
    eventually("the scrub reports it", || server.metric("scrub_findings") == 1.0);
    assert_eq!(
        (server.metric("damaged_batches"), pluck(&server.all("events?action=damage"), "names")),
        (1.0, json!([["f"]]))
    );
}

#[test]
fn a_journal_damaged_after_a_clean_stop_is_repaired_without_loss() {
    let mut server = Server::on(embedded);
    crate::snapshots::stock(&server);
    let before = crate::snapshots::answers(&server);
    let feed = server.json("changes");
    server.stop();
    flip_byte(&paths_in(server.path("journal"))[0], 2000);
    assert!(refused_start(&server, 7).contains("batchvault repair"));
    assert!(cli_on(&server.backend, "repair").succeeds().ends_with("nothing was lost\n"));
    server.restart();
    assert_eq!(server.json("changes"), feed);
    assert_eq!(crate::snapshots::answers(&server), before);
}

#[test]
fn a_repair_keeps_what_is_intact_and_says_what_was_lost() {
    let mut server = Server::on(embedded);
    server.store("middle", [("1", "one")]);
    server.store("middle", [("LOST-IN-THE-MIDDLE", "two")]);
    server.store("middle", [("3", "three")]);
    server.store("whole", [("LOST-WHOLE", "gone")]);
    server.store("later", [("f", "kept")]);
    server.put("batches/middle/annotations/kept/1").json(json!({})).is(204);
    let epoch = server.vault().store();
    server.stop();
    fs::remove_dir_all(server.path("index")).unwrap();
    for name in ["LOST-IN-THE-MIDDLE", "LOST-WHOLE"] {
        damage(server.path("journal"), name.as_bytes());
    }
    let said = cli_on(&server.backend, "repair").succeeds();
    assert!(said.contains("\"middle\"") && said.contains("\"whole\"") && !said.contains("\"later\""), "{said}");
    server.restart();
    server.get(&format!("changes?epoch={epoch}")).refused(409, "new epoch");
    server.advance(8 * 24 * HOUR);
    server.reclaim();
    server.get("batches/middle/annotations/kept/1").is(200);
    server.assert_sound();
    let expected = [Some(files([("1", "one"), ("3", "three")])), None, Some(files([("f", "kept")]))];
    assert_eq!(
        (["middle", "whole", "later"].map(|id| server.contents(id)), &server.json("")["file_count"]),
        (expected, &json!(3))
    );
    cli(server.path(""), "salvage found --data-dir lost+found").succeeds();
    let found = read_folder(server.path("found/claims"));
    assert_eq!((&found["middle/LOST-IN-THE-MIDDLE"][..], &found["whole/LOST-WHOLE"][..]), (&b"two"[..], &b"gone"[..]));
}

#[test]
fn with_only_its_packs_left_a_store_is_salvaged_by_collection_batch_and_name() {
    let mut server = Server::on(embedded);
    server.store("2026%2Fa", [("d/f", "old"), ("empty", ""), ("twin", "old")]);
    server.store("2026%2Fa", [("d/f", "new")]);
    server.store("b", [("scan/p1", "page")]);
    server.put("batches/b").files([("scan", "whole")]).is(201);
    server.stop();
    ["journal", "index"].iter().for_each(|folder| fs::remove_dir_all(server.path(folder)).unwrap());
    assert!(refused_start(&server, 7).contains("salvage"));
    cli(server.path(""), "salvage out --data-dir .").succeeds();
    assert_eq!(
        read_folder(server.path("out/claims/2026%2Fa")),
        files([("d/f", "new"), ("empty", ""), ("twin", "old")])
    );
    assert!(
        read_folder(server.path("out"))
            .iter()
            .any(|(name, content)| name.contains('@') && name.ends_with("/d/f") && content == b"old")
    );
    let fresh = Server::start();
    cli(server.path(""), "push --each-dir --unescape claims out/claims").against(&fresh).succeeds();
    assert_eq!(pluck(&fresh.all("batches?"), "batch"), json!(["2026/a", "b"]));
    assert_eq!(fresh.contents("b"), Some(files([("scan", "whole")])));

    fs::write(server.path("out/claims/b/scan"), "edited").unwrap();
    let in_the_way = cli(server.path(""), "salvage out --data-dir .").output().unwrap();
    assert_eq!(in_the_way.status.code(), Some(1), "that is no damage");
}

#[test]
fn packs_of_another_store_or_a_newer_format_stop_the_start() {
    let mut server = Server::on(embedded);
    server.stop();
    let stamp = |stamp: Value| fs::write(server.path("packs/store.json"), stamp.to_string()).unwrap();
    stamp(json!({"format": 1, "store": "0".repeat(32)}));
    assert!(refused_start(&server, 7).contains("is of store 0000"));
    stamp(json!({"format": 999, "store": "0".repeat(32)}));
    assert!(refused_start(&server, 7).contains("newer batchvault"));
}

#[test]
fn a_repair_that_was_killed_between_its_renames_is_finished_and_a_lost_journal_is_named() {
    let mut server = Server::on(embedded);
    server.store("a", [("f", "x")]);
    server.stop();
    std::fs::rename(server.path("journal"), server.path("elsewhere")).unwrap();
    assert!(cli_on(&server.backend, "repair").exits(7).1.contains("the journal is gone"));
    std::fs::rename(server.path("elsewhere"), server.path("journal.repairing")).unwrap();
    assert!(refused_start(&server, 7).contains("repair again"));
    cli_on(&server.backend, "repair").succeeds();
    server.restart();
    assert_eq!(server.contents("a"), Some(files([("f", "x")])));
}

#[test]
#[ignore = "needs root"]
fn root_does_not_leave_its_files_in_the_store_of_another_user() {
    let mut server = Server::on(embedded);
    let snapshot = crate::snapshots::take(&server, "s");
    server.stop();
    let empty = temp_dir();
    for path in [server.path("lock"), empty.path().into()] {
        std::os::unix::fs::chown(path, Some(65534), None).unwrap();
    }
    let restore = cli_on(&embedded(empty.path()), &format!("restore {snapshot}"));
    let others = ["verify", "repair", "serve --listen 127.0.0.1:0"].map(|command| cli_on(&server.backend, command));
    for mut command in others.into_iter().chain([restore]) {
        assert!(command.exits(2).1.contains("sudo -u '#65534'"));
    }
    assert!(paths_in(&empty).is_empty());
}
