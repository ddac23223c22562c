//! Zip and tar bodies.

use std::{fs, io::Write};

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

/// A zip with names as raw bytes and no UTF-8 flag, as older Windows tools write it. Each entry is its name, its
/// content and its flags.
pub fn zip_of(entries: &[(&[u8], &[u8], u16)]) -> Vec<u8> {
    let mut zip = Vec::new();
    let mut directory = Vec::new();
    for (name, content, flags) in entries {
        let sums =
            [crc32fast::hash(content), content.len() as u32, content.len() as u32].map(u32::to_le_bytes).concat();
        let shared =
            [[20, *flags, 0, 0, 0x5021].map(u16::to_le_bytes).concat(), sums, (name.len() as u32).to_le_bytes().into()]
                .concat();
        directory
            .extend([b"PK\x01\x02\x14\0", &shared[..], &[0; 10], &(zip.len() as u32).to_le_bytes(), name].concat());
        zip.extend([b"PK\x03\x04", &shared[..], name, content].concat());
    }
    let count = (entries.len() as u16).to_le_bytes();
    let extent = [directory.len() as u32, zip.len() as u32].map(u32::to_le_bytes).concat();
    [&zip[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &extent, &[0, 0]].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn an_archive_is_told_by_its_content_and_a_zip_in_a_form_stays_a_file() {
    let server = Server::start();
    let stored = files([("d/a", "one"), ("b", "two")]);
    let zip = zip_of(&[(b"d/", b"", 0), (b"d/a", b"one", 0), (b"b", b"two", 0)]);
    for body in [zip.clone(), tar_of(&stored), gzip(&tar_of(&stored))] {
        let batch = server
            .post("batches")
            .header("content-type", "application/x-www-form-urlencoded")
            .body(body)
            .is(201)
            .json();
        assert_eq!(server.contents(batch["batch"].as_str().unwrap()).as_ref(), Some(&stored));
    }
    server.store("part", [("scans.zip", &zip)]);
    assert_eq!(server.contents("part"), Some(files([("scans.zip", &zip)])));
    server.post("batches/a").body("just text").refused(415, "multipart/form-data");
}

#[test]
fn our_own_archives_come_back_in_with_their_times() {
    let server = Server::start();
    let long = format!("{}/证", "d".repeat(300));
    let time = json!("2020-02-03T04:05:07Z");
    server.post("batches/a").files_with([(&long, "x")], json!({"files": {&long: {"modified_at": time}}})).is(201);
    for format in ["zip", "tar"] {
        let archive = server.get(&format!("batches/a/archive?format={format}")).is(200).bytes;
        let file = server.put(&format!("batches/{format}")).body(archive).is(201).json()["files"][0].clone();
        assert_eq!((&file["name"], &file["modified_at"]), (&json!(long), &time));
    }
}

#[test]
fn a_name_is_decoded_before_its_backslashes_are_read() {
    let server = Server::start();
    let zip = zip_of(&[(b"d\\\xd5\x5c.jpg", b"x", 0)]);
    server.post("batches/a").body(&zip).refused(400, "charset");
    assert_eq!(server.post("batches/a?charset=gbk").body(&zip).is(201).json()["files"][0]["name"], "d/誠.jpg");
    let marked = zip_of(&[("证.jpg".as_bytes(), b"x", 1 << 11)]);
    assert_eq!(server.post("batches/a?charset=gbk").body(marked).is(201).json()["files"][0]["name"], "证.jpg");
}

#[test]
fn a_charset_has_the_name_that_windows_gives_it() {
    let server = Server::start();
    for (charset, raw, name) in
        [("cp437", &b"\x81ber"[..], "über"), ("cp852", b"\x9fas", "čas"), ("cp932", b"\x95\x5c", "表")]
    {
        let batch = server.post(&format!("batches?charset={charset}")).body(zip_of(&[(raw, b"x", 0)])).is(201).json();
        assert_eq!(batch["files"][0]["name"], name);
    }
}

#[test]
fn padding_is_ignored_a_later_entry_wins_and_nothing_is_cut_short() {
    let server = Server::start();
    let [first, second] = ["old", "new"].map(|content| tar_of(&files([("a", content)])));
    let appended = [&first[..1024], &second].concat();
    let members = [gzip(&appended[..700]), gzip(&appended[700..]), vec![0; 5000]].concat();
    let zip = zip_of(&[(b"a", b"new", 0)]);
    for body in [appended, members, [&second[..], b"signed by the sender"].concat(), [zip, vec![0; 999]].concat()] {
        let batch = server.post("batches").body(body).is(201).json();
        assert_eq!(server.contents(batch["batch"].as_str().unwrap()), Some(files([("a", "new")])));
    }
    let zip = zip_of(&[(b"b", b"other", 0)]);
    let nested = zip_of(&[(b"inner.zip", &zip, 0), (b"last", &[0; 99], 0)]);
    server.post("batches").body(&nested[..zip.len() + 99]).refused(400, "first entries");
    let kinds = [first.clone(), gzip(&first), zip];
    for (before, after) in itertools::iproduct!(&kinds, &kinds) {
        server.post("batches").body([before, b"\n".as_slice(), after].concat()).is(400);
    }
}

#[test]
fn portable_names_unpack_everywhere_and_their_changes_are_listed() {
    let server = Server::start();
    let long = "长".repeat(100);
    let stored = files(["IMG.JPG", "img.jpg", "a:b.jpg", "CON", "dot./x", &long, "fine"].map(|name| (name, name)));
    server.store("a", &stored);
    let mut unpacked = untar(&server.get("batches/a/archive?format=tar&names=portable").is(200).bytes);
    let list = String::from_utf8(unpacked.remove("renamed-files.txt").unwrap()).unwrap();
    assert_eq!(unpacked.keys().map(|name| name.to_lowercase()).collect::<std::collections::HashSet<_>>().len(), 7);
    for (name, content) in &unpacked {
        let original = str::from_utf8(content).unwrap();
        assert_eq!(name == original, ["IMG.JPG", "fine"].contains(&original), "{name}");
        assert!(name == original || list.lines().any(|line| line.contains(name) && line.contains(original)));
    }

    let folder = temp_dir();
    assert!(cli(&folder, "pull claims/a exact").against(&server).exits(1).1.contains("--portable"));
    assert_eq!(read_folder(folder.path().join("exact")).len(), 6);
    cli(&folder, "pull claims/a portable --portable").against(&server).succeeds();
    assert_eq!(read_folder(folder.path().join("portable")), unpacked);
}

#[test]
fn litter_and_links_are_listed_as_skipped_and_a_hard_link_is_a_file() {
    let server = Server::start();
    let litter = ["__MACOSX/._a.jpg", "._a.jpg", "d/.DS_Store", "Thumbs.db"];
    let mut tar = tar::Builder::new(Vec::new());
    for name in ["a.jpg"].iter().chain(&litter) {
        let mut header = tar::Header::new_ustar();
        header.set_size(1);
        tar.append_data(&mut header, name, &b"x"[..]).unwrap();
    }
    for (name, kind) in
        [("soft", tar::EntryType::Symlink), ("hard", tar::EntryType::Link), ("device", tar::EntryType::Char)]
    {
        let mut header = tar::Header::new_ustar();
        header.set_size(0);
        header.set_entry_type(kind);
        tar.append_link(&mut header, name, "a.jpg").unwrap();
    }
    let batch = server.post("batches/a").body(tar.into_inner().unwrap()).is(201).json();
    assert_eq!(batch["skipped"], json!([&litter[..], &["soft", "device"]].concat()));
    assert_eq!(server.contents("a"), Some(files([("a.jpg", "x"), ("hard", "x")])));
}

#[test]
fn a_bad_archive_is_refused_whole_and_the_entry_is_named() {
    let server = Server::start();
    let with = |entry| zip_of(&[(b"good", b"good", 0), entry]);
    let mut wrong_crc = with((b"bad.jpg", b"CONTENT", 0));
    let at = memchr::memmem::find(&wrong_crc, b"CONTENT").unwrap();
    wrong_crc[at] = b'c';
    let tar = tar_of(&files([("a", noise(1, 5000)), ("bad.jpg", noise(2, 5000))]));
    let packed = gzip(&tar);
    let cases = [
        (with((b"../x", b"x", 0)), 400, "../x"),
        (wrong_crc, 400, "bad.jpg"),
        (with((b"secret.jpg", b"x", 1)), 400, "secret.jpg"),
        (with((b"good", b"other", 0)), 409, "good"),
        (with((b"b", b"b", 0))[..60].to_vec(), 400, "cut short"),
        (tar[..8000].to_vec(), 400, "bad.jpg"),
        (tar[..5632].to_vec(), 400, "cut short"),
        (packed[..packed.len() - 4].to_vec(), 400, "cut short"),
    ];
    for (body, status, words) in cases {
        server.post("batches/a").body(body).refused(status, words);
    }
    assert_eq!((server.contents("a"), server.pack_count()), (None, 0));
    eventually("the spool is empty", || paths_in(server.path("spool")).is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn hostile_bodies_are_refused_in_bounded_memory() {
    let folder = temp_dir();
    let server = Process::serve(&folder, "");
    let header = |name: &str, kind, size| {
        let mut header = tar::Header::new_gnu();
        header.set_path(name).unwrap();
        header.set_entry_type(kind);
        header.set_size(size);
        header.set_cksum();
        header.as_bytes().to_vec()
    };
    let zeros = gzip(&[0; 1 << 20]).repeat(2000);
    let bomb = [gzip(&header("bomb", tar::EntryType::Regular, 1 << 40)), zeros.clone()].concat();
    server.post("batches/a").body(bomb).refused(413, "200 times");
    let endless_name = [gzip(&header("long", tar::EntryType::GNULongName, 1 << 40)), zeros].concat();
    assert!(matches!(server.post("batches/a").body(endless_name).send().status, 400 | 413));
    let million = gzip(&header("folder/", tar::EntryType::Directory, 0).repeat(1000)).repeat(1000);
    server.post("batches/a").body(million).refused(413, "100000");
    let nested = format!(r#"{{"attributes": {{"a": {}{}}}}}"#, "[".repeat(5_000_000), "]".repeat(5_000_000));
    server.call("PATCH", "batches/a").body(nested).refused(400, "levels");
    let mut socket = server.open("GET", "batches/a", &format!("X-Endless: {}", "x".repeat(1 << 20)));
    let _ = socket.write_all(&[b'x'; 1 << 20]);
    assert!(read_to_end(socket).starts_with("HTTP/1.1 431"));
    assert!(server.peak_mib() < 256, "{} MiB", server.peak_mib());
}

#[test]
#[ignore = "needs zip, 7z, bsdtar, GNU tar, Python and Java"]
fn archives_from_real_tools_give_the_same_files_and_times() {
    let server = Server::start();
    let folder = temp_dir();
    let long = format!("{0}/{0}.txt", "长".repeat(50));
    let stored = files([("理赔/证.jpg", noise(1, 200_000)), ("empty", vec![]), (&long, b"text ".repeat(40_000))]);
    write_folder(folder.path().join("in"), &stored);
    let makers = [
        "zip -qr ../out.zip . && mv ../out.zip ../out",
        "zip -qr0 - . | cat >../out",
        "zip -qr -fz ../out.zip . && mv ../out.zip ../out",
        "7z a -bso0 -tzip -mm=Deflate64 ../out.zip . && mv ../out.zip ../out",
        "bsdtar --format zip -cf - . >../out",
        "bsdtar --format pax -czf ../out .",
        "tar --format gnu -cf ../out .",
        "bsdtar --format gnutar -czf - . >../out",
        "bsdtar --format gnutar -cjf - . >../out",
        "7z a -bso0 -tzip -mm=BZip2 ../out.zip . && mv ../out.zip ../out",
        "zip -qr ../out.zip . && cat /bin/true ../out.zip >../out && rm ../out.zip",
        "tar --format posix -czf ../out .",
        "jar --create --no-manifest --file ../out .",
        "python3 -m zipfile -c ../out *",
    ];
    for maker in makers {
        shell(
            folder.path().join("in"),
            &format!("rm -f ../out; find . -exec touch -d 2021-03-04T05:06:08Z {{}} +; {maker}"),
        )
        .succeeds();
        let batch = server.post("batches").body(fs::read(folder.path().join("out")).unwrap()).is(201).json();
        assert!(server.contents(batch["batch"].as_str().unwrap()).as_ref() == Some(&stored), "{maker}");
        assert_eq!(pluck(&batch["files"], "modified_at"), json!(["2021-03-04T05:06:08Z"; 3].to_vec()), "{maker}");
    }
    shell(folder.path().join("in"), "zip -q -P secret ../locked.zip empty 理赔/*").succeeds();
    server.post("batches").body(fs::read(folder.path().join("locked.zip")).unwrap()).refused(400, "encrypted");
}
