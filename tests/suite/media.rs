//! What pictures and videos say about themselves, and their thumbnails.

use std::io::Cursor;

use image::{ImageFormat, RgbImage};

use crate::support::*;

pub const COLOURS: [[u8; 3]; 4] = [[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]];

/// A size, and the colour in the middle of each quarter, with each channel rounded to all or nothing.
type Look = ((usize, usize), [[u8; 3]; 4]);

pub fn look(reply: Reply) -> Look {
    assert_eq!(reply.header("content-type"), "image/jpeg");
    look_at(reply.bytes)
}

pub fn look_at(jpeg: Vec<u8>) -> Look {
    let options = zune_jpeg::zune_core::options::DecoderOptions::default();
    let options = options.jpeg_set_out_colorspace(zune_jpeg::zune_core::colorspace::ColorSpace::RGB);
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(Cursor::new(jpeg), options);
    let (pixels, (width, height)) = (decoder.decode().unwrap(), decoder.dimensions().unwrap());
    let round = |value: u8| {
        if value < 50 {
            0
        } else if value > 205 {
            255
        } else {
            value
        }
    };
    let colour = |(x, y): (usize, usize)| {
        [0, 1, 2].map(|band| round(pixels[(y * height / 4 * width + x * width / 4) * 3 + band]))
    };
    ((width, height), [(1, 1), (3, 1), (1, 3), (3, 3)].map(colour))
}

pub fn png() -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    let picture = RgbImage::from_fn(600, 400, |x, y| COLOURS[(x / 300 + y / 200 * 2) as usize].into());
    picture.write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

#[test]
fn a_thumbnail_fits_its_size_is_never_enlarged_and_leaves_the_cache_with_its_file() {
    let server = Server::start();
    assert_eq!(server.store("a", [("p", png())])["files"][0]["media"], json!({"width": 600, "height": 400}));
    server.store("a", [("p", "no longer a picture")]);
    for (query, size) in [("", (256, 171)), ("&size=60", (60, 40)), ("&size=4096", (600, 400))] {
        assert_eq!(look(server.get(&format!("batches/a/thumbnails/p?version=1{query}")).is(200)), (size, COLOURS));
    }
    server.get("batches/a/thumbnails/p").refused(415, "text/plain");
    server.get("batches/a/thumbnails/p?version=1&page=2").refused(404, "pages 1 to 1");
    server.get("batches/a/thumbnails/p?size=9999").refused(400, "4096");
    assert!(server.metric("thumbnail_cache_bytes") > 0.0);
    server.delete("batches/a/files/p?purge=true").is(200);
    server.get("batches/a/thumbnails/p?version=1").is(404);
    assert_eq!(server.metric("thumbnail_cache_bytes"), 0.0);
}

#[test]
fn a_jpegs_exif_counts_wherever_it_stands_among_the_segments() {
    let entry = |tag: u16, kind: u16, count: u32, value: u32| {
        [&tag.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &value.to_le_bytes()].concat()
    };
    let turn = entry(0x112, 3, 1, 6);
    let pointer = entry(0x8769, 4, 1, 38);
    let time = entry(0x9003, 2, 20, 56);
    let start = b"Exif\0\0II*\0\x08\0\0\0\x02\0";
    let exif = [&start[..], &turn, &pointer, &[0, 0, 0, 0, 1, 0], &time, &[0; 4], b"2026:02:28 16:02:11\0"].concat();
    let xmp = [b"http://ns.adobe.com/xap/1.0/\0".to_vec(), vec![b' '; 30_000]].concat();
    let server = Server::start();
    for segments in [vec![&exif], vec![&exif, &xmp], vec![&xmp, &exif]] {
        let mut jpeg = Vec::new();
        let mut encoder = jpeg_encoder::Encoder::new(&mut jpeg, 80);
        segments.into_iter().for_each(|segment| encoder.add_app_segment(1, segment.clone()).unwrap());
        encoder.encode(&[0; 60 * 40], 60, 40, jpeg_encoder::ColorType::Luma).unwrap();
        let media = json!({"width": 40, "height": 60, "captured_at": "2026-02-28T16:02:11"});
        assert_eq!(server.store("a", [("p", jpeg)])["files"][0]["media"], media);
        assert_eq!(look(server.get("batches/a/thumbnails/p").is(200)).0, (40, 60));
    }
}

#[test]
fn a_broken_or_enormous_picture_is_stored_and_has_no_thumbnail() {
    let server = Server::start();
    let claiming = |size: [u32; 2]| {
        let mut png = png();
        png[16..24].copy_from_slice(&size.map(u32::to_be_bytes).concat());
        let checksum = crc32fast::hash(&png[12..29]);
        png[29..33].copy_from_slice(&checksum.to_be_bytes());
        png
    };
    let [enormous, long_row] = [[60_000, 60_000], [20_000_000, 1]].map(claiming);
    server.store("small", [("p", png())]);
    let whole = server.get("batches/small/thumbnails/p").is(200).bytes;
    let mut jpeg = whole.clone();
    let frame = memchr::memmem::find(&jpeg, b"\xff\xc0").unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[60_000u16.to_be_bytes(); 2].concat());
    let stored = files([
        ("enormous.png", enormous),
        ("enormous.jpg", jpeg),
        ("enormous-row.png", long_row),
        ("cut.jpg", whole[..whole.len() - 200].into()),
        ("cut.png", png()[..99].into()),
        ("noise.tif", [b"II*\0".to_vec(), noise(0, 99)].concat()),
    ]);
    server.store("a", &stored);
    for name in stored.keys() {
        server
            .get(&format!("batches/a/thumbnails/{name}"))
            .refused(415, if name.starts_with("enormous") { "0000 x " } else { name });
    }
    assert!(server.contents("a") == Some(stored));
}

#[test]
#[ignore = "needs Pillow, libtiff, libjpeg, libheif, vips, ffmpeg, Poppler and qpdf"]
fn pictures_and_videos_from_real_tools_keep_their_shape_colours_and_pages() {
    let server = Server::start();
    let folder = temp_dir();
    shell(&folder, "bash $PROJECT/tests/clients/pictures.sh").succeeds();
    let batch = server.store("a", read_folder(&folder));
    let mut wrong = Vec::new();
    let bound = temp_dir();
    cli(&bound, "pdf claims/a all.pdf").against(&server).succeeds();
    shell(&bound, "qpdf --check all.pdf; pdftoppm -scale-to 60 -jpeg -jpegopt quality=95 all.pdf page").succeeds();
    let mut bound_pages = read_folder(&bound).into_values().skip(1).map(look_at);
    for file in batch["files"].as_array().unwrap() {
        let name = file["name"].as_str().unwrap();
        let media = &file["media"];
        let is_fax = name.starts_with("fax");
        let is_video = file["content_type"].as_str().unwrap().starts_with("video/");
        let mut expected =
            if name.ends_with(".pdf") { json!({"pages": 1}) } else { json!({"width": 240, "height": 160}) };
        let extras = [
            (name.ends_with(".tif"), "pages", json!(if is_fax { 3 } else { 1 })),
            (
                name.starts_with("dated") || name.starts_with("turned") && !name.ends_with(".tif"),
                "captured_at",
                json!("2026-02-28T16:02:11+08:00"),
            ),
            (name == "moov-last.mp4", "captured_at", json!("2026-02-28T08:02:11+00:00")),
            (is_video, "duration_seconds", json!(4.0)),
        ];
        extras.into_iter().filter(|extra| extra.0).for_each(|(_, key, value)| expected[key] = value);
        wrong.extend((*media != expected).then(|| format!("{name}: {media}")));
        for page in 0..if is_fax { 3 } else { 1 } {
            let colours =
                if is_fax { [0, 1, 2, 3].map(|quarter| [if quarter == page { 0 } else { 255 }; 3]) } else { COLOURS };
            let reply = server.get(&format!("batches/a/thumbnails/{name}?size=60&page={}", page + 1)).send();
            let seen = if reply.status == 200 { Ok(look(reply)) } else { Err(reply.text()) };
            wrong.extend((seen != Ok(((60, 40), colours))).then(|| format!("{name}: {seen:?}")));
            let seen = bound_pages.next().unwrap();
            // Poppler shows inks as they print.
            let is_right = match is_video {
                true => seen.0 == (43, 60),
                false => {
                    seen.0.1.abs_diff(40) <= 1 && (seen.1 == colours || name == "cmyk.jpg" && seen.1[3] == [255; 3])
                }
            };
            wrong.extend((!is_right).then(|| format!("{name} in the PDF: {seen:?}")));
        }
    }
    assert!(wrong.is_empty() && batch["file_count"].as_u64() > Some(90), "{wrong:#?}");

    let cut = |(name, bytes): (String, Vec<u8>)| (name, bytes[..bytes.len() * 4 / 5].to_vec());
    let halves = server.store("cut", read_folder(&folder).into_iter().map(cut));
    for file in
        halves["files"].as_array().unwrap().iter().filter(|file| !file["content_type"].to_string().contains("video"))
    {
        let name = file["name"].as_str().unwrap();
        let reply = server.get(&format!("batches/cut/thumbnails/{name}?size=60")).send().one_of([200, 415]);
        let whole = server.get(&format!("batches/a/thumbnails/{name}?size=60")).is(200);
        assert!(reply.status == 415 || look(reply) == look(whole), "{name} is shown in part");
    }

    let mut random = fastrand::Rng::with_seed(1);
    let mangle = |(name, mut bytes): (String, Vec<u8>)| {
        for _ in 0..6 {
            let at = random.usize(..bytes.len().min(400));
            let at = if random.bool() { at } else { bytes.len() - 1 - at };
            bytes[at] = random.u8(..);
        }
        (name, bytes)
    };
    let mangled: Files = read_folder(&folder).into_iter().map(mangle).collect();
    server.store("mangled", &mangled);
    assert!(server.get("batches/mangled/pdf").is(200).bytes.ends_with(b"%%EOF\n"));
    mangled
        .keys()
        .for_each(|name| drop(server.get(&format!("batches/mangled/thumbnails/{name}")).send().one_of([200, 415])));
}

#[test]
fn without_ffmpeg_a_video_says_why_it_has_no_poster() {
    let folder = temp_dir();
    let server = Process::spawn(cli(&folder, "serve").env("BATCHVAULT_ADMIN_TOKEN", TOKEN).env("PATH", folder.path()));
    server.store("a", [("v", b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom")]);
    server.get("batches/a/thumbnails/v").refused(415, "ffmpeg");
}

/// One page of 64 x 8 pixels, from its bits and its compression.
fn fax(bits: &str, compression: u32) -> Vec<u8> {
    let bits = bits.replace(' ', "");
    let data = bits
        .as_bytes()
        .chunks(8)
        .map(|byte| (0..8).fold(0, |sum, at| sum << 1 | u8::from(byte.get(at) == Some(&b'1'))));
    let tags = [(256, 64), (257, 8), (259, compression), (273, 62)];
    let entries = tags.map(|(tag, value): (u32, u32)| [tag | 4 << 16, 1, value].map(u32::to_le_bytes).concat());
    [b"II*\0\x08\0\0\0\x04\0".to_vec(), entries.concat(), vec![0; 4], data.collect()].concat()
}

#[test]
fn a_fax_is_read_past_runs_of_no_length_and_refused_where_it_breaks_off() {
    const WHITE_16: &str = "101010";
    const BLACK_0: &str = "0000110111";
    const BLACK_32: &str = "000001101010";
    const WHITE_32: &str = "00011011";
    const LINE_END: &str = "000000000001";
    let first = format!("001 {WHITE_16} {BLACK_0} 001 {WHITE_16} {BLACK_32}");
    let row = format!("{LINE_END} {WHITE_32} {BLACK_32}");
    let noise = format!("{LINE_END} {WHITE_16} 0000000011");
    let server = Server::start();
    server.store(
        "a",
        [
            ("empty-runs", fax(&format!("{first} 0001 11 {}", "11".repeat(6)), 4)),
            ("one-noisy-row", fax(&[row.repeat(5), noise.clone(), row.repeat(2)].concat(), 3)),
            ("ends-early", fax(&format!("{first} 0001 11 {LINE_END} {LINE_END}"), 4)),
            ("noisy", fax(&[row.repeat(2), noise.repeat(6)].concat(), 3)),
        ],
    );
    for name in ["empty-runs", "one-noisy-row"] {
        assert_eq!(
            look(server.get(&format!("batches/a/thumbnails/{name}")).is(200)).1,
            [[255; 3], [0; 3], [255; 3], [0; 3]]
        );
    }
    server.get("batches/a/thumbnails/ends-early").refused(415, "breaks off");
    server.get("batches/a/thumbnails/noisy").refused(415, "6 of its 8 rows");
}

#[test]
fn a_tiff_whose_directories_are_far_larger_than_any_pages_is_not_read_to_its_end() {
    const ENTRIES: u16 = 4000;
    let directory_bytes = 6 + 12 * u32::from(ENTRIES);
    let mut tiff = b"II*\0\x08\0\0\0".to_vec();
    for page in 1..=200 {
        tiff.extend(ENTRIES.to_le_bytes());
        for tag in [256, 257].into_iter().chain(1000..).take(ENTRIES.into()) {
            tiff.extend([tag, 3, 1, 0, 8, 0].map(u16::to_le_bytes).concat());
        }
        tiff.extend(if page < 200 { 8 + page * directory_bytes } else { 0 }.to_le_bytes());
    }
    let server = Server::start();
    let pages = server.store("a", [("f.tif", tiff)])["files"][0]["media"]["pages"].as_u64().unwrap();
    assert!(pages < 200, "{pages}");
}
