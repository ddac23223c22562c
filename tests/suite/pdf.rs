//! The pages of stored PDFs, and a batch as one PDF.

use std::io::Write;

use hayro::hayro_syntax;
use itertools::Itertools;

use crate::{
    media::{COLOURS, look, look_at, png},
    support::*,
};

const QUARTERS: &str = "1 0 0 rg 0 100 150 100 re f 0 1 0 rg 150 100 150 100 re f 0 0 1 rg 0 0 150 100 re f";
const WHITE: [[u8; 3]; 4] = [[255; 3]; 4];

/// Each page is more entries of its dictionary, and its content. It has no table of objects, as after a bad transfer.
pub fn pdf(catalog: &str, pages: &[(&str, &[u8])]) -> Vec<u8> {
    let kids = (0..pages.len()).map(|page| format!("{} 0 R", 10 + 2 * page)).join(" ");
    let mut file = format!("%PDF-1.7\n1 0 obj <</Type/Catalog/Pages 2 0 R {catalog}>> endobj\n").into_bytes();
    writeln!(file, "2 0 obj <</Type/Pages/Kids[{kids}]/Count {}/MediaBox[0 0 300 200]>> endobj", pages.len()).unwrap();
    writeln!(file, "3 0 obj <</Type/OCG/Name(draft)>> endobj").unwrap();
    writeln!(file, "4 0 obj <</Type/Annot/Subtype/Widget/FT/Tx/T(sum)/V(PAID 500)/Rect[5 5 290 90]>> endobj").unwrap();
    writeln!(file, "5 0 obj <</Subtype/Image/Width 4/Height 4/BitsPerComponent 8/ColorSpace/DeviceGray/Length 8>>")
        .unwrap();
    writeln!(file, "stream\nhalf-way\nendstream endobj").unwrap();
    for ((entries, content), id) in pages.iter().zip((10..).step_by(2)) {
        let filter = if content.starts_with(b"x") { "/Filter/FlateDecode" } else { "" };
        writeln!(file, "{id} 0 obj <</Type/Page/Parent 2 0 R/Contents {} 0 R {entries}>> endobj", id + 1).unwrap();
        writeln!(file, "{} 0 obj <</Length {}{filter}>> stream", id + 1, content.len()).unwrap();
        file.extend([content, b"\nendstream endobj\n".as_slice()].concat());
    }
    [file, b"trailer <</Root 1 0 R>>\n%%EOF\n".into()].concat()
}

fn deflated(content: &str) -> Vec<u8> {
    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(content.as_bytes()).and_then(|()| encoder.finish()).unwrap()
}

fn with_font(encoding: &str, ordering: &str) -> String {
    let system = format!("/CIDSystemInfo<</Registry(Adobe)/Ordering({ordering})/Supplement 0>>");
    let inner = format!("<</Subtype/CIDFontType2/BaseFont/SimSun{system}/FontDescriptor<</Flags 4>> >>");
    format!(
        "/Resources<</Font<</F<</Subtype/Type0/BaseFont/SimSun/Encoding/{encoding}/DescendantFonts[{inner}]>> >> >>"
    )
}

#[test]
fn every_page_has_a_thumbnail_or_says_why_not() {
    let server = Server::start();
    let whole = deflated(QUARTERS);
    let nameless = with_font("Identity-H", "Identity");
    let file = pdf(
        "",
        &[
            ("", &whole),
            ("/Rotate 90", &whole),
            ("", &whole[..whole.len() - 12]),
            (&nameless, b"BT /F 90 Tf <0412 0513> Tj ET"),
            (&nameless, b"BT 3 Tr /F 90 Tf <0412 0513> Tj ET"),
            ("/Resources<</XObject<</Scan 99 0 R>> >>", b"/Scan Do"),
            ("/Resources<</XObject<</Scan 5 0 R>> >>", b"/Scan Do"),
            ("/Annots[4 0 R]", b""),
        ],
    );
    let stored = server.store("a", [("p", [b"\r\n".into(), file].concat())]);
    assert_eq!(
        (&stored["files"][0]["content_type"], &stored["files"][0]["media"]),
        (&json!("application/pdf"), &json!({"pages": 8}))
    );
    let page = |query: &str| server.get(&format!("batches/a/thumbnails/p?page={query}"));
    assert_eq!(look(page("1&size=900").is(200)), ((900, 600), COLOURS));
    assert_eq!(look(page("2&size=60").is(200)), ((40, 60), [2, 0, 3, 1].map(|quarter| COLOURS[quarter])));
    page("3").refused(415, "breaks off");
    page("4").refused(415, "font");
    assert_eq!(look(page("5").is(200)).1, WHITE);
    page("6").refused(415, "missing");
    page("7").refused(415, "breaks off");
    page("8").refused(415, "filled field");
    page("9").refused(404, "pages 1 to 8");
}

#[test]
fn a_batch_is_bound_in_name_order_with_a_notice_for_what_cannot_be_shown() {
    let server = Server::start();
    server.store("a", [("0", png())]);
    let jpeg = server.get("batches/a/thumbnails/0").is(200).bytes;
    let layer = ("/Resources<</Properties<</L 3 0 R>> >>", &*format!("/OC /L BDC {QUARTERS} EMC").into_bytes());
    let layered = pdf("/OCProperties<</OCGs[3 0 R]/D<</OFF[3 0 R]>> >>", &[("", QUARTERS.as_bytes()), layer]);
    server
        .store("a", [("1 证", jpeg.clone()), ("2", layered), ("3 (note)", b"text".into()), ("4", jpeg[..900].into())]);
    let reply = server.get("batches/a/pdf").is(200);
    assert_eq!(reply.header("content-type"), "application/pdf");
    let has = |part: &[u8]| memchr::memmem::find(&reply.bytes, part).is_some();
    assert!(has(&jpeg) && has(b"its type is text/plain") && has(b"it is damaged") && has(b"<FEFF003100208BC1>"));
    assert_eq!(server.store("bound", [("p", &reply.bytes)])["files"][0]["media"]["pages"], 6);
    let colours = |page| look(server.get(&format!("batches/bound/thumbnails/p?page={page}")).is(200)).1;
    assert_eq!([1, 2, 3, 4].map(colours), [COLOURS, COLOURS, COLOURS, WHITE]);

    let pages = |query: &str| {
        hayro_syntax::Pdf::new(server.get(&format!("batches/a/pdf?{query}")).is(200).bytes).unwrap().pages().len()
    };
    assert_eq!(["version=1", "name=2&name=0"].map(pages), [1, 3]);
    server.get("batches/a/pdf?name=absent").is(404);
    server.put("").json(json!({"audit_reads": true})).is(200);
    pages("");
    assert_eq!(server.all("events?action=read")[0]["kind"], "pdf");
}

#[test]
#[ignore = "needs qpdf, Poppler, libtiff and a Chinese font"]
fn installed_fonts_stand_in_a_password_is_named_and_fax_data_stays_as_it_is() {
    let server = Server::start();
    let folder = temp_dir();
    // A black square fills the top left quarter.
    let chinese = pdf("", &[(&with_font("UniGB-UCS2-H", "GB1"), b"BT /F 120 Tf 15 105 Td <25A0 7406> Tj ET")]);
    write_folder(&folder, &files([("chinese.pdf", chinese), ("plain.pdf", pdf("", &[("", QUARTERS.as_bytes())]))]));
    let script = "qpdf --warning-exit-0 --encrypt secret owner 256 -- plain.pdf locked.pdf
        pdftoppm -mono -tiff -singlefile plain.pdf raw; tiffcp -c g4 -r 999 raw.tif fax.tif; rm raw.tif";
    shell(&folder, script).succeeds();
    let stored = read_folder(&folder);
    server.store("a", &stored);
    assert_eq!(look(server.get("batches/a/thumbnails/chinese.pdf").is(200)).1[0], [0; 3]);
    server.get("batches/a/thumbnails/locked.pdf").refused(415, "password");

    cli(&folder, "pdf claims/a all.pdf").against(&server).succeeds();
    let text =
        shell(&folder, "qpdf --check all.pdf; pdftoppm -f 4 -jpeg -singlefile all.pdf last; pdftotext all.pdf -")
            .succeeds();
    let written = read_folder(&folder);
    assert!(text.contains("locked.pdf\nis not shown here: it needs a password"), "{text}");
    assert!(memchr::memmem::find(&written["all.pdf"], &stored["fax.tif"][8..400]).is_some());
    server.store(
        "a",
        [("form", pdf("/AcroForm<</Fields[4 0 R]/DA(/Helv 20 Tf)/NeedAppearances true>>", &[("/Annots[4 0 R]", b"")]))],
    );
    cli(&folder, "pdf claims/a form.pdf --name form").against(&server).succeeds();
    assert_eq!(shell(&folder, "pdftotext form.pdf -").succeeds().trim(), "PAID 500");
    assert_eq!(look_at(written["last.jpg"].clone()).1, COLOURS);
}
