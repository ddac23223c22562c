//! `push`, `pull`, `ls` and `token`.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::{ffi::OsStrExt, fs::symlink},
    time::SystemTime,
};

use crate::support::*;

fn report(folder: &TempDir, api: &Api, arguments: &str) -> Value {
    serde_json::from_str(&cli(folder, &format!("{arguments} --json")).against(api).succeeds()).unwrap()
}

/// A way to the server that breaks every connection after this many bytes in either direction.
fn bad_network(api: &Api, bytes: u64) -> Api {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = api.url.replace("http://", "");
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().take(100).flatten() {
            let server = TcpStream::connect(&server).unwrap();
            for (from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || {
                    (
                        io::copy(&mut (&from).take(bytes), &mut to),
                        to.shutdown(Shutdown::Both),
                        from.shutdown(Shutdown::Both),
                    )
                });
            }
        }
    });
    Api::new(&url)
}

#[test]
fn push_sends_only_what_changed_and_pull_brings_it_back_with_its_times() {
    let server = Server::start();
    let folder = temp_dir();
    let mut local =
        files([("photos/证 \"1\" 100%.jpg", noise(1, 300_000)), ("C:/note", noise(2, 5)), ("empty", vec![])]);
    write_folder(folder.path().join("in"), &local);
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(1_600_000_000_123_456);
    fs::File::open(folder.path().join("in/empty")).unwrap().set_modified(time).unwrap();
    fs::write(folder.path().join("in/.DS_Store"), "litter").unwrap();
    symlink("/etc/passwd", folder.path().join("in/link")).unwrap();
    let first = report(&folder, &server, "push claims/2026/a in -a policy=P-1");
    assert_eq!(json!([first["version"], first["sent_files"], first["skipped"]]), json!([1, 3, [".DS_Store", "link"]]));
    assert_eq!(
        cli(&folder, "push claims/2026/a in/empty").against(&server).succeeds(),
        "claims/2026/a: version 1, up to date\n"
    );

    local.insert("C:/note".into(), noise(3, 5));
    fs::write(folder.path().join("in/C:/note"), noise(3, 5)).unwrap();
    let received = server.metric("received_bytes_total");
    assert_eq!(report(&folder, &server, "push claims/2026/a in")["sent_bytes"], 5);
    assert!(server.metric("received_bytes_total") - received < 2000.0);
    assert_eq!(report(&folder, &server, "pull claims/2026/a out")["downloaded_files"], 3);
    assert!(read_folder(folder.path().join("out")) == local);
    assert_eq!(folder.path().join("out/empty").metadata().unwrap().modified().unwrap(), time);
    assert_eq!(report(&folder, &server, "pull claims/2026/a out")["unchanged_files"], 3);
    assert_eq!(report(&folder, &server, "push claims/2026/a in/empty --replace")["removed_files"], 2);
    assert_eq!(server.json("batches/2026%2Fa")["attributes"], json!({"policy": "P-1"}));
}

#[test]
fn pull_overwrites_nothing_unasked_and_never_leaves_its_folder() {
    let server = Server::start();
    let folder = temp_dir();
    server.store("a", [("f", "first"), ("g", "g")]);
    server.store("a", [("f", "second")]);
    write_folder(&folder, &files([("a/f", "mine"), ("outside/f", "outside")]));
    assert!(cli(&folder, "pull claims/a").against(&server).exits(5).1.contains("--overwrite"));
    assert_eq!(read_folder(folder.path().join("a")), files([("f", "mine")]));
    symlink("../outside/f", folder.path().join("a/g")).unwrap();
    cli(&folder, "pull claims/a --overwrite --version 1").against(&server).succeeds();
    assert_eq!(read_folder(folder.path().join("a")), files([("f", "first"), ("g", "g")]));

    server.store("b", [("d/new", "x")]);
    symlink("../outside", folder.path().join("a/d")).unwrap();
    assert!(cli(&folder, "pull claims/b a --overwrite").against(&server).exits(1).1.contains("link"));
    assert_eq!(read_folder(folder.path().join("outside")), files([("f", "outside")]));
}

#[test]
fn a_large_file_resumes_both_ways_within_a_run_and_across_runs() {
    let server = Server::start();
    let folder = temp_dir();
    let local = files([("video", noise(0, 20_000_000))]);
    write_folder(folder.path().join("in"), &local);
    let network = bad_network(&server, 8_000_000);
    for command in ["push claims/a in --resumable-from 1MB", "pull claims/a out"] {
        cli(&folder, &format!("{command} --retries 0")).against(&network).exits(6);
        cli(&folder, command).against(&network).succeeds();
    }
    assert!(server.metric("received_bytes_total") < 30e6, "the first run's bytes were sent again");
    assert!(read_folder(folder.path().join("out")) == local);
    assert_eq!(paths_in(folder.path().join(".cache")).len(), 0);
}

#[test]
fn a_push_whose_answer_is_lost_makes_one_version() {
    let server = Server::start();
    let folder = temp_dir();
    write_folder(&folder, &files([("in/f", "x")]));
    server.hooks.lose_reply(|step| step.writes_head(), || cli(&folder, "push claims/a in").against(&server).succeeds());
    assert_eq!(server.json("batches/a")["version"], 1);
}

#[test]
fn each_dir_migrates_a_tree_and_a_rerun_finishes_it() {
    let server = Server::start();
    let folder = temp_dir();
    write_folder(
        folder.path().join("tree"),
        &files((0..12).map(|n| (format!("case-{n:02}/scans/p.txt"), n.to_string()))),
    );
    fs::write(folder.path().join("tree/case-05").join(OsStr::from_bytes(b"\xd6\xa4\xbc\xfe.jpg")), "legacy").unwrap();
    let (done, errors) = cli(&folder, "push --each-dir claims/old- tree").against(&server).exits(1);
    assert!(done.lines().count() == 11 && errors.contains("case-05") && errors.contains("--charset"), "{done}{errors}");
    let again = cli(&folder, "push --each-dir claims/old- tree --charset gbk").against(&server).succeeds();
    assert_eq!(again.matches("up to date").count(), 11);
    assert_eq!(server.contents("old-case-05"), Some(files([("scans/p.txt", "5"), ("证件.jpg", "legacy")])));
}

#[test]
fn ls_lists_each_level_and_exit_codes_tell_failures_apart() {
    let server = Server::start();
    let folder = temp_dir();
    server.store("a", &pages(0, 1001, 1));
    server.call("PATCH", "batches/a").body(r#"{"attributes": {"account": 62220212345678901234}}"#).is(200);
    let run = |arguments: &str| cli(&folder, arguments).against(&server).succeeds();
    assert!(run("ls").ends_with("1001 files  claims\n") && run("ls claims --where account<1").is_empty());
    assert!(run("ls claims --json").contains("62220212345678901234"));
    assert_eq!([run("ls claims/a").lines().count(), run("ls claims/a --versions").lines().count()], [1001, 2]);

    let reader = server.with_token(run("token create reader --collections claims --rights read").trim());
    assert!(run("token list").contains("read in claims"));
    cli(&folder, "pull claims").against(&reader).exits(2);
    cli(&folder, "ls claims/none").against(&reader).exits(3);
    cli(&folder, "ls loans").against(&reader).exits(4);
    run("token revoke reader");
    cli(&folder, "ls").against(&reader).exits(4);
    assert!(run("completions bash").contains("--each-dir"));
}

#[test]
fn a_local_write_that_fails_names_its_path() {
    let server = Server::on(embedded);
    let folder = temp_dir();
    server.store("a", [("small", noise(0, 100_000)), ("large", noise(1, 9 << 20))]);
    cli(&folder, "snapshot create s").against(&server).succeeds();
    let store = server.backend.data_dir.display();
    for (command, path) in [
        ("pull claims/a out --name small".into(), "out/small"),
        ("pull claims/a out --name large".into(), "out/large"),
        (format!("scan {store}/snapshots/s --extract scanned"), "scanned/claims/a/small"),
        (format!("salvage --data-dir {store} salvaged"), "salvaged/claims/a/small"),
    ] {
        // A limit on the size of files fails a write as a full disk does, and needs no root.
        let script = format!("trap '' XFSZ; ulimit -f 10; \"$BATCHVAULT\" {command}");
        let (_, errors) = shell(&folder, &script).against(&server).exits(1);
        assert!(errors.contains(&format!("cannot write {path:?}: File too large")), "{errors}");
    }
}

#[test]
fn a_charset_is_advised_for_the_failed_folder_alone_and_garbles_no_other() {
    let server = Server::start();
    let folder = temp_dir();
    write_folder(folder.path().join("tree"), &files([("new/证件.jpg", "1"), ("old/a", "2"), ("证件/a", "3")]));
    fs::write(folder.path().join("tree/old").join(OsStr::from_bytes(b"\xd6\xa4\xbc\xfe.jpg")), "legacy").unwrap();
    assert!(cli(&folder, "push --each-dir claims tree").against(&server).exits(1).1.contains("this folder by itself"));
    let (_, errors) = cli(&folder, "push --each-dir claims tree --charset gbk").against(&server).exits(5);
    assert!(errors.contains("2 of 3 folders failed") && errors.contains("garbled"), "{errors}");
    assert_eq!(pluck(&server.all("files?"), "name"), json!(["证件.jpg", "a", "证件.jpg", "a"]));
}

#[test]
fn a_reader_that_has_gone_stops_a_listing_but_no_work_and_hides_no_failure() {
    let server = Server::start();
    server.store("a", &pages(0, 3, 1));
    let folder = temp_dir();
    let run = |arguments: &str| {
        let (_, unread) = std::io::pipe().unwrap();
        cli(&folder, arguments).against(&server).stdout(unread).output().unwrap().status.code().unwrap()
    };
    assert_eq!([run("ls claims/a"), run("watch claims --state state")], [0, 0]);
    assert!(!folder.path().join("state").exists());
    assert_eq!(run("rm --purge claims/a p00000.bin p00001.bin absent"), 3);
    assert_eq!(server.json("batches/a")["file_count"], 1);
}

#[test]
fn an_empty_id_releases_no_hold() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    server.put("batches/a/holds/case").is(200);
    assert!(cli(std::env::temp_dir(), "hold release claims/ case").against(&server).exits(2).1.contains("slash"));
    assert_eq!(server.json("batches/a")["hold"], true);
}
