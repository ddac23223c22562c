//! `push` when files change under it, and what it leaves on the server when it fails.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use crate::support::*;

/// More than the sockets and buffers between the client and the server can hold.
const LARGE: usize = 40 << 20;

enum Then {
    CarryOn,
    Break,
}

/// A way to the server that calls `midway` whenever a connection has carried 1 MB towards it.
fn interrupting(api: &Api, midway: impl Fn() -> Then + Send + Sync + 'static) -> Api {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = api.url.replace("http://", "");
    let midway = Arc::new(midway);
    std::thread::spawn(move || {
        for client in listener.incoming().take(100).flatten() {
            let server = TcpStream::connect(&address).unwrap();
            let midway = midway.clone();
            let mut answers = server.try_clone().unwrap();
            let mut back = client.try_clone().unwrap();
            std::thread::spawn(move || (io::copy(&mut answers, &mut back), back.shutdown(Shutdown::Both)));
            std::thread::spawn(move || {
                let carried = io::copy(&mut (&client).take(1_000_000), &mut &server);
                if matches!(carried, Ok(1_000_000)) && matches!(midway(), Then::CarryOn) {
                    let _ = io::copy(&mut &client, &mut &server);
                }
                server.shutdown(Shutdown::Both)
            });
        }
    });
    Api::new(&url)
}

/// Keeps the file's inode, size and modification time.
fn rewrite_in_place(path: &Path) {
    let file = File::options().write(true).open(path).unwrap();
    let before = file.metadata().unwrap();
    file.write_all_at(&noise(fastrand::u64(..), before.len() as usize), 0).unwrap();
    file.set_modified(before.modified().unwrap()).unwrap();
}

#[test]
fn a_file_that_is_rewritten_while_it_is_sent_fails_the_push_and_stores_nothing() {
    let server = Server::start();
    let folder = temp_dir();
    server.put("").is(201);
    write_folder(&folder, &files([("in/video", noise(0, LARGE))]));
    let path = folder.path().join("in/video");
    let network = interrupting(&server, move || {
        rewrite_in_place(&path);
        Then::CarryOn
    });
    for resumable_from in ["1GB", "1MB"] {
        let command = format!("push claims/a in --resumable-from {resumable_from}");
        let (_, errors) = cli(&folder, &command).against(&network).exits(1);
        assert!(errors.contains("\"in/video\" changed"), "{errors}");
        server.get("batches/a").is(404);
        assert_eq!(server.json("")["stored_bytes"], 0);
    }
}

#[test]
fn a_refused_push_gives_its_quota_back() {
    let server = Server::start();
    let folder = temp_dir();
    server.put("").json(json!({"quota_bytes": 3_000_000})).is(201);
    write_folder(&folder, &files((0..12).map(|n| (format!("tree/{}/{n}", n / 2), noise(n, 2_000_000)))));
    for arguments in ["claims/a tree/0", "--each-dir claims tree"] {
        let (_, errors) = cli(&folder, &format!("push {arguments} --resumable-from 1MB")).against(&server).exits(1);
        assert!(errors.contains("quota"), "{errors}");
        assert_eq!(server.json("")["stored_bytes"], 0);
        assert_eq!(paths_in(folder.path().join(".cache")).len(), 0);
    }
}

#[test]
fn an_interrupted_upload_is_kept_until_its_file_changes() {
    const SIZE: usize = 2_000_000;
    let changes: [fn(&Path); 4] = [
        rewrite_in_place,
        |path| fs::write(path, noise(1, SIZE + 1)).unwrap(),
        |path| fs::write(path, "small").unwrap(),
        |path| fs::rename(path, path.with_file_name("renamed")).unwrap(),
    ];
    for change in changes {
        let server = Server::start();
        let folder = temp_dir();
        server.put("").json(json!({"quota_bytes": 3_000_000})).is(201);
        write_folder(&folder, &files([("in/video", noise(0, SIZE)), ("other", vec![1])]));
        let is_broken = std::sync::atomic::AtomicBool::new(true);
        let network = interrupting(&server, move || {
            if is_broken.swap(false, std::sync::atomic::Ordering::Relaxed) { Then::Break } else { Then::CarryOn }
        });
        let push = |path: &str| cli(&folder, &format!("push claims/a {path} --resumable-from 1MB --retries 0"));
        push("in").against(&network).exits(6);
        push("other").against(&network).succeeds();
        assert_eq!(server.json("")["stored_bytes"], SIZE + 1);

        change(&folder.path().join("in/video"));
        push("in").against(&network).succeeds();
        assert_eq!(server.json("")["stored_bytes"], server.json("batches/a")["size"]);
        assert_eq!(paths_in(folder.path().join(".cache")).len(), 0);
    }
}

#[test]
fn push_says_how_many_files_the_server_healed() {
    let runtime = runtime();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let server = Api::new(&format!("http://{}", listener.local_addr().unwrap()));
    let answer = async |_: bytes::Bytes| axum::Json(json!({"version": 3, "files": [], "healed": ["a", "b"]}));
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    let folder = temp_dir();
    write_folder(&folder, &files([("in/a", "a"), ("in/b", "b")]));
    assert_eq!(cli(&folder, "push claims/a in").against(&server).succeeds(), "claims/a: version 3, 2 files healed\n");
    assert!(cli(&folder, "push claims/a in --json").against(&server).succeeds().contains("\"healed_files\":2"));
}
