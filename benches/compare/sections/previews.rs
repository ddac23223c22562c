//! Thumbnails beside libvips and Poppler, and a batch as one PDF beside img2pdf.

use std::{cell::Cell, fs};

use pdf_writer::{Content, Name, Pdf, Rect, Ref, Str};

use super::{tools::photo, upload::post};
use crate::{
    client::{Batch, FORM, noise},
    load::{Measured, in_turns, once},
    report::{Target, alone, figure, ratio},
    servers::{BATCHES, Server, command, output},
};

const SCANNED_PAGES: usize = 500;

fn run(server: &Server, line: &str) -> Measured {
    once(|| drop(output(command(line).current_dir(&server.folder))))
}

fn read(server: &Server, name: &str) -> Vec<u8> {
    fs::read(server.folder.path().join(name)).unwrap()
}

/// Writes `photo.jpg`, a page of text in an embedded font as `text.pdf`, and that page as a scanner gives it.
fn make_inputs(server: &Server) {
    let [catalog, pages, page, font, text] = [1, 2, 3, 4, 5].map(Ref::new);
    let mut pdf = Pdf::new();
    pdf.catalog(catalog).pages(pages);
    pdf.pages(pages).kids([page]).count(1);
    let paper = Rect::new(0.0, 0.0, 595.0, 842.0);
    pdf.page(page).parent(pages).media_box(paper).contents(text).resources().fonts().pair(Name(b"F"), font);
    pdf.type1_font(font).base_font(Name(b"Times-Roman"));
    let mut content = Content::new();
    content.begin_text().set_font(Name(b"F"), 11.0).set_leading(14.0).next_line(60.0, 790.0);
    let letters: Vec<u8> =
        noise(50 * 90).into_iter().map(|byte| if byte < 40 { b' ' } else { b'a' + byte % 26 }).collect();
    letters.chunks(90).for_each(|line| _ = content.next_line_show(Str(line)));
    content.end_text();
    pdf.stream(text, &content.finish());
    fs::write(server.folder.path().join("plain.pdf"), pdf.finish()).unwrap();
    fs::write(server.folder.path().join("photo.jpg"), photo(4000, 3000)).unwrap();
    for line in [
        "pdftocairo -pdf plain.pdf text.pdf",
        "pdftoppm -r 200 -jpeg -singlefile text.pdf scan",
        "pdftoppm -r 300 -mono -tiff -singlefile text.pdf strips",
        "tiffcp -c g4 -r 9999 strips.tif scan.tif",
        "img2pdf -o scan.pdf scan.jpg",
    ] {
        run(server, line);
    }
}

pub fn thumbnails() {
    let ours = Server::batchvault();
    make_inputs(&ours);
    run(&ours, "heif-enc -q 45 -p preset=fast -o photo.heic photo.jpg");
    run(&ours, "heif-enc -q 45 -p preset=fast -t 320 -o phone.heic photo.jpg");
    let next = Cell::new(0);
    for (what, name, side, target) in [
        ("A 12-megapixel JPEG", "photo.jpg", 256, 1.5),
        ("A 12-megapixel JPEG", "photo.jpg", 2048, 1.5),
        ("A 12-megapixel HEIC", "photo.heic", 256, 0.5),
        ("The same with a small copy inside, as from a phone,", "phone.heic", 256, 0.5),
        ("A PDF page of text", "text.pdf", 256, 0.5),
        ("A PDF page of text", "text.pdf", 2048, 0.5),
        ("A scanned PDF page", "scan.pdf", 256, 0.5),
        ("A scanned PDF page", "scan.pdf", 2048, 0.5),
    ] {
        let first = next.get();
        ours.store(5, &Batch(vec![(name.into(), read(&ours, name))]).form(), |number| (first + number).to_string());
        let get =
            |batch: usize| once(|| _ = ours.connect().get(&format!("{BATCHES}/{batch}/thumbnails/{name}?size={side}")));
        let line = match name.ends_with(".pdf") {
            true => format!("pdftoppm -scale-to {side} -jpeg -singlefile {name} small"),
            false => format!("vipsthumbnail {name} -s {side} -o small.jpg[Q=82]"),
        };
        let [cold, cached, theirs] =
            in_turns([&|| get(next.get()), &|| get(next.replace(next.get() + 1)), &|| run(&ours, &line)])
                .map(|measured| figure(measured.p50_millis, "ms"));
        ratio(
            &format!("{what} at {side} pixels, cold"),
            &cold,
            (line.split(' ').next().unwrap(), &theirs),
            Target::AtMost(target),
        );
        if first == 0 {
            alone("The same, cached", &cached, Target::None);
        }
    }
}

pub fn pdf() {
    let ours = Server::batchvault();
    make_inputs(&ours);
    for (what, extension) in [("JPEG", "jpg"), ("Group 4", "tif")] {
        let scan = read(&ours, &format!("scan.{extension}"));
        // Files that are the same would be stored once.
        let page = |number| (format!("{number:03}.{extension}"), [scan.clone(), noise(8)].concat());
        let batch = Batch((0..SCANNED_PAGES).map(page).collect());
        batch.write_to(ours.folder.path());
        ours.store(1, &batch.form(), |_| extension.into());
        let line = format!("img2pdf -o all.pdf {}", itertools::join(batch.0.iter().map(|(name, _)| name), " "));
        let get = || once(|| _ = ours.connect().get(&format!("{BATCHES}/{extension}/pdf")));
        let [bound, theirs] = in_turns([&get, &|| run(&ours, &line)])
            .map(|measured| figure(SCANNED_PAGES as f64 * 1000.0 / measured.p50_millis, "pages/s"));
        ratio(
            &format!("{SCANNED_PAGES} scans in {what} as one PDF"),
            &bound,
            ("img2pdf", &theirs),
            Target::AtLeast(2.0),
        );
    }
    alone(
        "The server's peak memory in that, without its decoder",
        &figure(ours.peak_mib(), "MiB"),
        Target::AtMost(256.0),
    );

    run(&ours, "img2pdf -o fax.pdf scan.tif");
    let fax = read(&ours, "fax.pdf");
    let file = |number| (format!("{number}.pdf"), [&fax, format!("%{number}\n").as_bytes()].concat());
    let [pdfs, others] = [Batch((0..100).map(file).collect()), Batch::new(100, fax.len())].map(|batch| batch.form());
    let servers = [(); 2].map(|()| Server::batchvault());
    servers[0].store(1, &pdfs, |_| "probed".into());
    assert_eq!(servers[0].connect().json(&format!("GET {BATCHES}/probed"), "")["files"][0]["media"]["pages"], 1);
    let [pdfs, others] = in_turns([&|| post(&servers[0], FORM, &pdfs), &|| post(&servers[1], FORM, &others)]);
    let work = format!("Upload 100 × {} KB PDFs, counting their pages", fax.len() / 1000);
    ratio(&work, &pdfs.files(100), ("other files", &others.files(100)), Target::AtLeast(0.9));
}
