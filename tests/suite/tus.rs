//! Resumable uploads.

use std::{io::Write, net::Shutdown};

use batchvault::http::Options;

use crate::support::*;

pub fn tus(api: &Api, method: &str, path: &str) -> Call {
    api.call(method, path).header("tus-resumable", "1.0.0")
}

pub fn begin(api: &Api, length: usize) -> String {
    tus(api, "POST", "uploads")
        .header("upload-length", length)
        .is(201)
        .header("location")
        .rsplit('/')
        .next()
        .unwrap()
        .into()
}

pub fn append(api: &Api, id: &str, offset: usize, bytes: &[u8]) -> Call {
    let call = tus(api, "PATCH", &format!("uploads/{id}")).header("content-type", "application/offset+octet-stream");
    call.header("upload-offset", offset).body(bytes)
}

#[test]
fn an_upload_survives_a_cut_and_a_restart_and_several_attach_in_one_version() {
    let mut server = Server::start();
    let video = noise(0, 3_000_000);
    let id = begin(&server, video.len());
    let page = begin(&server, 4);
    let empty = begin(&server, 0);
    let headers = "Tus-Resumable: 1.0.0\r\nContent-Type: application/offset+octet-stream\r\nUpload-Offset: 0\r\nContent-Length: 3000000\r\n";
    let mut socket = server.open("PATCH", &format!("uploads/{id}"), headers);
    socket.write_all(&video[..1_234_567]).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    read_to_end(socket);
    server.restart();
    assert_eq!(tus(&server, "HEAD", &format!("uploads/{id}")).is(200).header("upload-offset"), "1234567");
    append(&server, &id, 0, &video).refused(409, "1234567");
    append(&server, &page, 0, b"pages").is(413);
    append(&server, &page, 0, b"page").is(204);
    let attach = json!({"files": {"video": {"upload": id}, "page": {"upload": page}, "empty": {"upload": empty}}});
    server.patch("batches/a", attach.clone()).refused(409, "\"video\"");
    append(&server, &id, 1_234_567, &video[1_234_567..]).is(204);
    assert_eq!(server.contents("a"), None);
    assert_eq!(server.patch("batches/a", attach.clone()).is(200).json()["version"], 1);
    server.patch("batches/b", attach).is(404);
    server.reclaim();
    assert!(server.contents("a") == Some(files([("video", &video[..]), ("page", b"page"), ("empty", b"")])));
    assert_eq!((server.pack_count(), &server.json("")["stored_bytes"]), (1, &json!(3_000_004)));
}

#[test]
fn an_upload_belongs_to_its_token_and_collection_and_counts_against_the_quota() {
    let server = Server::start();
    server.put("").json(json!({"quota_bytes": 10})).is(201);
    server.put("/v1/collections/loans").is(201);
    let [owner, other] = ["owner", "other"].map(|name| server.grant(name, "*", &["write"]));
    let id = begin(&owner, 8);
    append(&owner, &id, 0, b"12345678").is(204);
    tus(&other, "POST", "uploads").header("upload-length", 3).refused(507, "quota");
    let attach = json!({"files": {"f": {"upload": id}}});
    tus(&other, "HEAD", &format!("uploads/{id}")).is(404);
    other.patch("batches/a", attach.clone()).is(404);
    owner.patch("/v1/collections/loans/batches/a", attach.clone()).is(404);
    owner.patch("batches/a", attach).is(200);
    assert_eq!(server.json("")["stored_bytes"], 8);
}

#[test]
fn an_expired_or_terminated_upload_gives_its_space_back() {
    let server = Server::start();
    let [expiring, terminated] =
        [begin(&server, 9), begin(&server, 9)].map(|id| (append(&server, &id, 0, b"half").is(204), id).1);
    server.post("uploads").header("upload-length", 1).refused(412, "Tus-Resumable");
    server.assert_sound();
    tus(&server, "DELETE", &format!("uploads/{terminated}")).is(204);
    server.advance(24 * HOUR);
    tus(&server, "HEAD", &format!("uploads/{expiring}")).is(404);
    server.reclaim();
    assert_eq!((server.pack_count(), &server.json("")["stored_bytes"]), (0, &json!(0)));
}

#[test]
fn a_dead_request_that_ends_late_does_not_undo_the_one_that_resumed() {
    let server = Server::start();
    let video = noise(0, 3000);
    let id = begin(&server, video.len());
    let headers = "Tus-Resumable: 1.0.0\r\nContent-Type: application/offset+octet-stream\r\nUpload-Offset: 0\r\nContent-Length: 3000\r\n";
    let [dead, mut resumed] = [1000, 2000].map(|sent| {
        let before = server.metric("received_bytes_total");
        let mut socket = server.open("PATCH", &format!("uploads/{id}"), headers);
        socket.write_all(&video[..sent]).unwrap();
        eventually("it is being read", || server.metric("received_bytes_total") == before + sent as f64);
        socket
    });
    dead.shutdown(Shutdown::Write).unwrap();
    read_to_end(dead);
    resumed.write_all(&video[2000..]).unwrap();
    assert!(read_to_end(resumed).starts_with("HTTP/1.1 204"));
}

#[test]
fn the_location_is_under_the_public_url_and_post_stands_in_for_every_method() {
    let options = Options { public_url: Some("https://example.com/archive".into()), ..Options::default() };
    let server = Server::with(chosen, Default::default(), options);
    let created = tus(&server, "POST", "uploads").header("upload-length", 1).is(201);
    let path = created.header("location").strip_prefix("https://example.com/archive").unwrap();
    let post = |method| tus(&server, "POST", path).header("x-http-method-override", method);
    assert_eq!(post("HEAD").is(200).header("upload-offset"), "0");
    post("DELETE").is(204);
    post("HEAD").is(404);
}

#[test]
#[ignore = "needs Python with tuspy"]
fn a_real_tus_client_that_dies_half_way_goes_on() {
    let server = Server::start();
    let folder = temp_dir();
    let stored = files([("video", noise(0, 5_000_000))]);
    write_folder(&folder, &stored);
    let run = |url: &str| {
        shell(&folder, &format!("python3 $PROJECT/tests/clients/tus_upload.py $C/uploads video {url}"))
            .against(&server)
            .succeeds()
    };
    let url = run("").trim().to_owned();
    eventually("the cut request is stored", || tus(&server, "HEAD", &url).is(200).header("upload-offset") == "2500000");
    assert_eq!(run(&url), "2500000\n");
    server.patch("batches/a", json!({"files": {"video": {"upload": url.rsplit('/').next()}}})).is(200);
    assert!(server.contents("a") == Some(stored));
}

#[test]
fn an_empty_piece_for_a_finished_upload_does_not_fail_the_write_that_attaches_it() {
    let server = Server::start();
    server.store("a", [("f", "x")]);
    let id = begin(&server, 4);
    append(&server, &id, 0, b"abcd").is(204);
    let attach = || server.patch("batches/a", json!({"files": {"v": {"upload": id}}})).send();
    server.hooks.interleave(|step| step.writes_head(), attach, || drop(append(&server, &id, 4, b"").is(204))).is(200);
}
