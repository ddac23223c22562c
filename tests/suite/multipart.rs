//! Forms, as real clients send them.

use std::{
    io::{Read, Write},
    net::Shutdown,
};

use batchvault::{http::Options, vault::Settings};

use crate::support::*;

#[test]
fn each_client_dialect_gives_the_name_that_the_user_saw() {
    let server = Server::start();
    let cases: [(&[u8], &str); 8] = [
        (br#"filename="=?utf-8?B?6K+BLmpwZw==?="; filename*=utf-8''%E8%AF%81.jpg"#, "证.jpg"),
        (br#"filename*=utf-8''%E8%AF%81.jpg; filename="=?utf-8?B?6K+BLmpwZw==?=""#, "证.jpg"),
        (b"filename=\"\xd6\xa4.jpg\"", "证.jpg"),
        (br#"filename="C:\tmp\a.jpg""#, "a.jpg"),
        (br#"filename="sub\a.jpg""#, "sub/a.jpg"),
        (br#"filename="./a.jpg""#, "a.jpg"),
        (br#"filename="a%22b.jpg""#, "a\"b.jpg"),
        (br#"filename="100%25.jpg""#, "100%25.jpg"),
    ];
    for (header, name) in cases {
        let reply = server.post("batches?charset=gbk").form(&[([b"name=\"f\"; ", header].concat(), "x")]).is(201);
        assert_eq!(reply.json()["files"][0]["name"], name);
    }
}

#[test]
fn legacy_bytes_need_a_charset_from_the_query_or_the_collection() {
    let server = Server::start();
    let parts: [(&[u8], &[u8]); 2] =
        [(b"name=f; filename=\"\xd6\xa4\xbc\xfe.jpg\"", b"x"), (b"name=owner", b"\xd6\xa4")];
    assert!(server.post("batches/a").form(&parts).refused(400, "charset")["detail"].as_str().unwrap().contains(".jpg"));
    server.put("").json(json!({"charset": "gbk"})).is(201);
    let batch = server.post("batches/a").form(&parts).is(201).json();
    assert_eq!((&batch["files"][0]["name"], &batch["attributes"]), (&json!("证件.jpg"), &json!({"owner": "证"})));
    server.post("batches/a?charset=klingon").form(&parts).refused(400, "gbk");
}

#[test]
fn parts_are_files_attributes_or_the_manifest_in_any_order() {
    let server = Server::start();
    let parts: [(&str, &[u8]); 5] = [
        ("name=manifest; filename=\"change.json\"", br#"{"files": {"a.txt": {"attributes": {"page": 1}}}}"#),
        ("name=f; filename=\"\"\r\nContent-Type: application/octet-stream", b""),
        ("name=f; filename=\"empty\"", b""),
        ("name=other; filename=\"a.txt\"\r\nContent-Type: text/plain", b"\x89PNG\r\n\x1a\n\0\0"),
        ("name=policy", b"007"),
    ];
    let batch = server.post("batches/a").form(&parts).is(201).json();
    assert_eq!(
        (pluck(&batch["files"], "name"), &batch["attributes"]),
        (json!(["a.txt", "empty"]), &json!({"policy": "007"}))
    );
    assert_eq!(
        (&batch["files"][0]["content_type"], &batch["files"][0]["attributes"]),
        (&json!("image/png"), &json!({"page": 1}))
    );
}

#[test]
fn one_name_with_two_contents_stores_nothing() {
    let server = Server::start();
    server.store("a", [("image.jpg", "kept"), ("image.jpg", "kept")]);
    server
        .post("batches/a")
        .files([("image.jpg", "one"), ("new", "x"), ("image.jpg", "two")])
        .refused(409, "image.jpg");
    assert_eq!(server.contents("a"), Some(files([("image.jpg", "kept")])));
}

#[test]
fn a_preamble_a_quoted_boundary_and_single_byte_chunks_are_accepted() {
    let server = Server::start();
    let content = format!("a\r\n--{}\r\n", &BOUNDARY[..10]);
    let body =
        [b"This is a multi-part message.\r\n".to_vec(), form(&file_parts([("a", &content)])), b"epilogue".to_vec()]
            .concat();
    let headers = format!("Content-Type: Multipart/Form-Data; charset=utf-8; boundary=\"{BOUNDARY}\"\r\n");
    let mut socket =
        server.open("POST", "batches/a", &(headers + "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n"));
    let mut invitation = [0; 25];
    socket.read_exact(&mut invitation).unwrap();
    assert_eq!(&invitation, b"HTTP/1.1 100 Continue\r\n\r\n");
    body.iter().for_each(|byte| socket.write_all(&[b'1', b'\r', b'\n', *byte, b'\r', b'\n']).unwrap());
    socket.write_all(b"0\r\n\r\n").unwrap();
    assert!(read_to_end(socket).starts_with("HTTP/1.1 201"));
    assert_eq!(server.contents("a"), Some(files([("a", content)])));
}

#[test]
fn an_aborted_upload_leaves_no_version_and_no_spool_file() {
    let server = Server::start();
    let body = form(&file_parts(pages(0, 3, 2_000_000)));
    for (stated, sent) in [(body.len(), 5_000_000), (5_000_000, 5_000_000), (body.len() + 1, body.len())] {
        let mut socket = server.open_form("batches/a", stated);
        socket.write_all(&body[..sent - 1]).unwrap();
        eventually("the upload is spooled", || !paths_in(server.path("spool")).is_empty());
        socket.write_all(&body[sent - 1..sent]).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        let answer = read_to_end(socket);
        assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("cut short"), "{answer}");
        eventually("the spool is empty", || paths_in(server.path("spool")).is_empty());
    }
    assert_eq!((server.contents("a"), server.pack_count()), (None, 0));
}

#[test]
fn a_body_without_its_boundary_is_refused_long_before_its_end() {
    let server = Server::start();
    for start in [String::new(), format!("--{BOUNDARY}\r\nX-Endless: ")] {
        let mut socket = server.open_form("batches/a", 100_000_000);
        socket.write_all(&[start.as_bytes(), &[b'x'; 2_000_000]].concat()).unwrap();
        assert!(read_to_end(socket).starts_with("HTTP/1.1 400"));
    }
}

#[test]
fn a_client_that_sends_everything_first_can_still_read_a_refusal() {
    let server =
        Server::with(chosen, Settings { max_upload_bytes: 40_000_000, ..Settings::default() }, Options::default());
    server.put("").json(json!({"quota_bytes": 1000})).is(201);
    let stranger = server.with_token("wrong");
    for (api, condition, bytes, status) in [
        (&stranger, "", 30_000_000, 401),
        (&server, "If-Match: \"9\"\r\n", 30_000_000, 412),
        (&server, "", 50_000_000, 413),
        (&server, "", 30_000_000, 507),
    ] {
        let mut socket = api.open("PUT", "batches/a/files/a", &format!("{condition}Content-Length: {bytes}\r\n"));
        socket.write_all(&vec![7; bytes]).unwrap();
        let answer = read_to_end(socket);
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains("detail"), "{answer}");
    }
}

#[test]
#[ignore = "needs curl, Python with requests, and Node"]
fn real_clients_store_the_same_batch() {
    let server = Server::start();
    let folder = temp_dir();
    let stored = files([("证 \"1\".jpg", noise(1, 100_000)), ("100%25 a+b;c.jpg", noise(2, 10))]);
    write_folder(&folder, &stored);
    let script = r#"
        curl -sSf -H "Authorization: Bearer $BATCHVAULT_TOKEN" -F owner=张 -F 'f=@"证 \"1\".jpg"' -F 'f=@"100%25 a+b;c.jpg"' $C/batches/curl
        python3 $PROJECT/tests/clients/requests_form.py $C/batches/python *.jpg
        node $PROJECT/tests/clients/fetch_form.mjs $C/batches/node *.jpg"#;
    shell(&folder, script).against(&server).succeeds();
    for client in ["curl", "python", "node"] {
        assert!(server.contents(client).as_ref() == Some(&stored), "{client}");
        assert_eq!(server.json(&format!("batches/{client}"))["attributes"], json!({"owner": "张"}));
    }
}

#[test]
fn a_part_named_manifest_is_the_change_document_or_a_refusal() {
    let server = Server::start();
    let send =
        |part: &str, content: &str| server.post("batches/a").form(&[("name=f; filename=f", "x"), (part, content)]);
    for name in ["M.JSON", "m.txt"] {
        let part = format!("name=manifest; filename={name}");
        let batch = send(&part, &json!({"attributes": {"from": name}}).to_string()).is(201).json();
        assert_eq!((&batch["attributes"]["from"], &batch["file_count"]), (&json!(name), &json!(1)));
        send(&part, "\n").refused(400, "empty file");
        send(&part, "a packing list").refused(400, "manifest");
    }
    send("name=manifest", " ").is(200);
    send("name=manifest; filename=\"\"", "").is(200);
}

#[test]
fn a_form_is_not_stored_as_one_file_however_its_type_is_spelled() {
    let server = Server::start();
    server.put("batches/a/files/f").header("content-type", "Multipart/Form-Data; boundary=B").body("--B--").is(415);
}
