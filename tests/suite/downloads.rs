//! Ranges, resuming, and what browsers and archivers make of our bytes.

use std::fs;

use crate::support::*;

#[test]
fn ranges_follow_the_standard() {
    let server = Server::start();
    server.store("a", [("ten", "0123456789")]);
    let get = |range: &str| server.get("batches/a/files/ten").header("range", format!("bytes={range}"));
    for (range, content_range, body) in [
        ("0-1", "0-1", "01"),
        ("0-999", "0-9", "0123456789"),
        ("-999", "0-9", "0123456789"),
        ("-2", "8-9", "89"),
        ("7-", "7-9", "789"),
    ] {
        let reply = get(range).is(206);
        assert_eq!((reply.header("content-range"), &*reply.text()), (&*format!("bytes {content_range}/10"), body));
    }
    assert_eq!(get("10-").is(416).header("content-range"), "bytes */10");
    let old = get("0-1").is(206).header("etag").to_owned();
    get("0-1").header("if-range", &old).is(206);
    server.get("batches/a/files/ten").header("if-none-match", &old).is(304);
    server.store("a", [("ten", "abcdefghij")]);
    assert_eq!(get("0-1").header("if-range", &old).is(200).text(), "abcdefghij");
    let head = server.call("HEAD", "batches/a/files/ten").is(200);
    assert_eq!((head.header("content-length"), head.bytes.len()), ("10", 0));
}

#[test]
fn any_range_of_an_archive_or_a_large_file_is_that_part_of_the_whole() {
    let server = Server::start();
    let mut random = fastrand::Rng::with_seed(1);
    let sizes = [0, 1, 262_144, 262_145, 524_288, 40_000, 5_000_000, 7];
    let stored = files(sizes.map(|size| (format!("f{size}"), noise(size, size))));
    server.store("a", &stored);
    for route in ["archive", "archive?format=tar", "files/f5000000", "files/f262145"] {
        let route = format!("batches/a/{route}");
        let whole = server.get(&route).header("accept-encoding", "gzip").is(200);
        assert_eq!(
            (whole.header("content-length"), whole.header("content-encoding")),
            (&*whole.bytes.len().to_string(), "")
        );
        for _ in 0..25 {
            let start = random.usize(..whole.bytes.len());
            let end = whole.bytes.len().min(start + 1 + (random.usize(..1 << 21) >> random.u8(..21)));
            let part = server.get(&route).header("range", format!("bytes={start}-{}", end - 1)).is(206);
            assert!(part.bytes == whole.bytes[start..end], "{route} {start}..{end}");
        }
    }
    assert!(server.contents("a") == Some(stored));
}

fn resume(api: &Api, path: &str) -> Call {
    api.get(path).header("range", "bytes=1000-")
}

#[test]
fn an_archive_resumes_after_a_restart_a_newer_version_and_a_repack() {
    let mut server = Server::start();
    server.put("").json(json!({"keep_versions": 2, "trash_seconds": 0})).is(201);
    server.store("a", &pages(0, 20, 30_000));
    server.store("a", [("p00007.bin", "second")]);
    let whole = server.get("batches/a/archive").is(200);
    server.store("a", [("p00019.bin", "third")]);
    assert_eq!(server.sweep()["repacked_packs"], 1);
    server.advance(HOUR);
    assert_eq!(server.sweep()["deleted_packs"], 1);
    server.restart();
    for path in [whole.header("content-location"), "batches/a/archive?version=2"] {
        let rest = resume(&server, path).is(206);
        assert!(rest.bytes == whole.bytes[1000..] && rest.header("etag") == whole.header("etag"));
    }
    resume(&server, "batches/a/archive").refused(428, "?version=");
    resume(&server, "batches/a/archive").header("if-range", whole.header("etag")).is(200);
}

#[test]
fn an_archive_that_a_purge_has_changed_does_not_resume_at_its_content_location() {
    for format in ["zip", "tar"] {
        let server = Server::start();
        server.store("a", &pages(0, 20, 3000));
        let path = format!("batches/a/archive?format={format}");
        let whole = server.get(&path).is(200);
        let subset = server.get(&format!("{path}&name=p00002.bin&name=p00019.bin")).is(200);
        server.purge("a", "p00000.bin");
        resume(&server, whole.header("content-location")).is(412);
        assert!(whole.header("content-location").contains("&etag="));
        server.reclaim();
        resume(&server, whole.header("content-location")).is(412);
        assert!(resume(&server, subset.header("content-location")).is(206).bytes == subset.bytes[1000..]);

        let again = resume(&server, &format!("{path}&version=1")).header("if-range", whole.header("etag")).is(200);
        assert_ne!(again.header("etag"), whole.header("etag"));
        assert!(resume(&server, again.header("content-location")).is(206).bytes == again.bytes[1000..]);
    }
}

#[test]
fn a_version_number_alone_pins_an_archive_only_until_a_later_purge() {
    let server = Server::start();
    server.store("a", &pages(0, 20, 3000));
    server.store("a", [("later", "x")]);
    resume(&server, "batches/a/archive?version=1").is(206);
    server.purge("a", "p00000.bin");
    server.store("a", [("latest", "x")]);
    for (version, status) in [(1, 428), (2, 428), (3, 206), (4, 206)] {
        let path = format!("batches/a/archive?version={version}");
        resume(&server, &path).is(status);
        let start = server.get(&path).header("range", "bytes=0-999").is(206);
        resume(&server, &path).header("if-range", start.header("etag")).is(206);
    }
}

#[test]
fn a_file_resumes_without_a_guard_only_if_its_name_has_had_no_other_content() {
    let server = Server::start();
    let [first, second] = [1, 2].map(|seed| noise(seed, 3000));
    server.store("a", ["kept", "overwritten", "purged", "untouched"].map(|name| (name, &first)));
    let begun = server.get("batches/a/files/overwritten").header("range", "bytes=0-999").is(206);
    server.store("a", [("overwritten", &second), ("later", &second)]);
    server.patch("batches/a", json!({"files": {"kept": {"attributes": {"seen": true}}}})).is(200);
    for name in ["kept", "later", "overwritten?version=2"] {
        resume(&server, &format!("batches/a/files/{name}")).is(206);
    }
    resume(&server, "batches/a/files/overwritten").refused(428, "If-Range");
    resume(&server, "batches/a/files/overwritten").header("if-range", begun.header("etag")).is(200);
    assert!(resume(&server, begun.header("content-location")).is(206).bytes == first[1000..]);

    server.patch("batches/a", json!({"rename": {"purged": "old"}})).is(200);
    server.store("a", [("purged", &second)]);
    server.purge("a", "old");
    resume(&server, "batches/a/files/purged").is(428);
    resume(&server, "batches/a/files/untouched").is(206);
    server.trash("a");
    server.store("a", [("kept", &second)]);
    resume(&server, "batches/a/files/kept").is(428);
}

#[test]
fn a_time_does_not_pin_an_archive() {
    let server = Server::start();
    server.store("a", &pages(0, 20, 3000));
    let path = format!("batches/a/archive?at={}", server.after(HOUR));
    server.advance(2 * HOUR);
    server.store("a", [("later", "x")]);
    let whole = server.get(&path).is(200);
    resume(&server, &path).is(428);
    assert!(resume(&server, whole.header("content-location")).is(206).bytes == whole.bytes[1000..]);
}

#[test]
fn only_passive_content_is_shown_inline() {
    let server = Server::start();
    let jpeg = b"\xff\xd8\xff\xe0\0\x10JFIF\0".as_slice();
    server.store(
        "a",
        [("a.jpg", &b"<html><script>alert(1)</script>"[..]), ("b.svg", b"<svg onload='alert(1)'/>"), ("c.html", jpeg)],
    );
    for (name, content_type, how) in [
        ("a.jpg", "text/html", "attachment"),
        ("b.svg", "image/svg+xml", "attachment"),
        ("c.html", "image/jpeg", "inline"),
    ] {
        let reply = server.get(&format!("batches/a/files/{name}")).is(200);
        assert_eq!((reply.header("content-type"), reply.header("x-content-type-options")), (content_type, "nosniff"));
        assert!(reply.header("content-disposition").starts_with(how));
        assert_eq!(reply.header("content-security-policy").contains("sandbox"), how == "attachment");
    }
}

#[test]
fn awkward_names_survive_urls_and_headers() {
    let server = Server::start();
    server.store("a", [("d/a \"b\" #1?+100%; 证.txt", "x"), ("cafe\u{301}", "y")]);
    let escaped = "a%20%22b%22%20%231%3F%2B100%25%3B%20%E8%AF%81.txt";
    let reply = server.get(&format!("batches/a/files/d/{escaped}")).is(200);
    assert_eq!(
        reply.header("content-disposition"),
        format!("attachment; filename=\"a _b_ #1?+100__ _.txt\"; filename*=UTF-8''{escaped}")
    );
    assert_eq!(server.get(reply.header("content-location")).is(200).text(), "x");
    for name in ["caf%C3%A9", "cafe%CC%81"] {
        assert_eq!(server.get(&format!("batches/a/files/{name}")).is(200).text(), "y");
    }
}

/// Each prints nothing, and unpacks `../$1` into the current folder.
const READERS: [(&str, &str); 7] = [
    ("zip", "unzip -q ../a.zip"),
    ("zip", "7z x -bso0 -bsp0 ../a.zip"),
    ("zip", "bsdtar -xf - <../a.zip"),
    ("zip", "python3 -m zipfile -e ../a.zip ."),
    ("zip", "java $PROJECT/tests/clients/Unzip.java <../a.zip"),
    ("tar", "tar -xf ../a.tar"),
    ("tar", "python3 -m tarfile -e ../a.tar ."),
];

/// Unpacks a batch with each reader of these formats, and hands over the folder.
fn unpack_with_each(server: &Server, stored: &Files, formats: &[&str], check: impl Fn(&TempDir, &str)) {
    let folder = temp_dir();
    for format in formats {
        let archive = server.get(&format!("batches/a/archive?format={format}")).is(200);
        fs::write(folder.path().join(format!("a.{format}")), archive.bytes).unwrap();
    }
    for (_, reader) in READERS.iter().filter(|(format, _)| formats.contains(format)) {
        let out = TempDir::new_in(&folder).unwrap();
        assert_eq!(shell(&out, reader).exits(0), Default::default(), "{reader}");
        assert!(read_folder(&out) == *stored, "{reader}");
        check(&out, reader);
    }
}

#[test]
#[ignore = "needs unzip, 7z, bsdtar, Python and Java"]
fn archives_open_in_independent_readers() {
    let server = Server::start();
    let stored = files([
        ("理赔/证.jpg", noise(1, 300_000)),
        ("empty", vec![]),
        (&format!("{0}/{0}", "长".repeat(60)), noise(2, 5)),
    ]);
    let times = json!({"files": {"empty": {"modified_at": "2020-02-03T04:05:06Z"}}});
    server.post("batches/a").files_with(&stored, times).is(201);
    unpack_with_each(&server, &stored, &["zip", "tar"], |out, reader| {
        if !reader.contains("zipfile") {
            assert_eq!(shell(out, "date -r empty +%FT%T").succeeds(), "2020-02-03T04:05:06\n", "{reader}");
        }
    });
}

#[test]
#[ignore = "needs unzip, 7z, bsdtar, Python and Java"]
fn at_full_size_a_zip_of_65_536_files_opens_in_independent_readers() {
    let server = Server::start();
    let stored = pages(0, 65_536, 1);
    server.store("a", &stored);
    unpack_with_each(&server, &stored, &["zip"], |_, _| ());
}

#[test]
#[ignore = "needs curl, unzip, 7z, bsdtar, Python, Java and 9 GiB of disk"]
fn at_full_size_a_file_past_4_gib_goes_in_and_out_in_little_memory_and_opens_everywhere() {
    let folder = temp_dir();
    let server = Process::serve(folder.path().join("data"), "");
    let script = r#"
        curl() { command curl -sSf -H "Authorization: Bearer $BATCHVAULT_TOKEN" "$@"; }
        truncate -s $((4 * 1024 ** 3 + 1)) a-large; echo after >b-small
        curl -F f=@a-large -F f=@b-small $C/batches/a >/dev/null
        curl -o a.zip $C/batches/a/archive
        unzip -p a.zip b-small; 7z x -so a.zip b-small; bsdtar -xOf - b-small <a.zip
        python3 -c 'import zipfile; z = zipfile.ZipFile("a.zip"); print(z.testzip() or z.read("b-small").decode(), end="")'
        java $PROJECT/tests/clients/Unzip.java b-small <a.zip
        curl "$C/batches/a/archive?format=tar" | tar -xO b-small"#;
    assert_eq!(shell(&folder, script).against(&server).succeeds(), "after\n".repeat(6));
    assert!(server.peak_mib() < 256, "{} MiB", server.peak_mib());
}
