//! A file's type. Its name and the type that a client claims are both ignored: either can be wrong, or hostile.

use super::PDF;

/// How much of a file's start decides its type.
pub const SNIFF_BYTES: usize = 2048;

const UNKNOWN: &str = "application/octet-stream";

/// The starts that the library does not know, or takes for something else.
const SIGNATURES: [(&[u8], &str); 14] = [
    (b"II*\0", "image/tiff"),
    (b"MM\0*", "image/tiff"),
    (b"II+\0", "image/tiff"),
    (b"MM\0+", "image/tiff"),
    (b"IIRO", "image/x-olympus-orf"),
    (b"IIRS", "image/x-olympus-orf"),
    (b"MMOR", "image/x-olympus-orf"),
    (b"IIU\0", "image/x-panasonic-rw2"),
    (b"FUJIFILMCCD-RAW", "image/x-fuji-raf"),
    (b"v/1\x01", "image/x-exr"),
    (b"#?RADIANCE", "image/vnd.radiance"),
    (b"#?RGBE", "image/vnd.radiance"),
    (b"qoif", "image/qoi"),
    (b"\xff\x4f\xff\x51", "image/jp2"),
];
/// By the start of the first brand. Each camera maker has a brand of its own for MP4.
const BRANDS: [(&[u8], &str); 12] = [
    (b"avi", "image/avif"),
    (b"hei", "image/heif"),
    (b"hev", "image/heif"),
    (b"mif", "image/heif"),
    (b"msf", "image/heif"),
    (b"crx", "image/x-canon-cr3"),
    (b"qt", "video/quicktime"),
    (b"3g2", "video/3gpp2"),
    (b"3g", "video/3gpp"),
    (b"M4A", "audio/mp4"),
    (b"M4B", "audio/mp4"),
    (b"M4P", "audio/mp4"),
];
const TRANSPORT_STREAM: &str = "video/mp2t";
const THEORA: &str = "video/ogg";
const ANYMAP: &str = "image/x-portable-anymap";

pub fn content_type(start: &[u8]) -> &'static str {
    // Scanners and web servers put a line break or a byte order mark before it.
    if start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().starts_with(b"%PDF-") {
        return PDF;
    }
    // Text goes first, or a note that begins "BMW" would be a bitmap.
    as_text(start).map(text_type).or_else(|| media_type(start)).unwrap_or_else(|| match infer::get(start) {
        Some(kind) => kind.mime_type(),
        None if memchr::memmem::find(&start[..start.len().min(1024)], b"%PDF-").is_some() => PDF,
        None => UNKNOWN,
    })
}

fn media_type(start: &[u8]) -> Option<&'static str> {
    let by = |table: &[(&[u8], &'static str)], bytes: &[u8]| {
        table.iter().find(|(sign, _)| bytes.starts_with(sign)).map(|(_, kind)| *kind)
    };
    match start {
        [b'I', b'I', b'*', 0, _, _, _, _, b'C', b'R', 2, 0, ..] => Some("image/x-canon-cr2"),
        [0, 0, _, length, b'f', b't', b'y', b'p', brands @ ..] => Some(match by(&BRANDS, brands) {
            Some("image/heif")
                if brands.chunks(4).take(usize::from(*length).saturating_sub(8) / 4).any(|brand| brand == b"avif") =>
            {
                "image/avif"
            }
            known => known.unwrap_or("video/mp4"),
        }),
        [b'P', b'4'..=b'6', b' ' | b'\n' | b'\r', ..] => Some(ANYMAP),
        [b'O', b'g', b'g', b'S', ..] if memchr::memmem::find(start, b"\x80theora").is_some() => Some(THEORA),
        // QuickTime from before brands.
        _ if matches!(start.get(4..8), Some(b"moov" | b"mdat" | b"free" | b"skip" | b"wide" | b"pnot")) => {
            Some("video/quicktime")
        }
        // A camcorder puts a time before each packet.
        _ => by(&SIGNATURES, start).or_else(|| {
            [0, 4].into_iter().find_map(|offset| transport_packet_bytes(start.get(offset..)?)).map(|_| TRANSPORT_STREAM)
        }),
    }
}

/// Returns the distance between the packets of an MPEG transport stream, if one starts here.
pub(super) fn transport_packet_bytes(bytes: &[u8]) -> Option<usize> {
    // A picture's flat grey can be the sync byte too.
    let is_header = |at: usize| matches!(bytes.get(at..at + 4), Some([0x47, 0..=0x7f, _, 0x10..=0x3f]));
    [188, 192].into_iter().find(|stride| (0..6).all(|packet| is_header(packet * stride)))
}

/// Whether any content is given this type.
pub fn is_detected(content_type: &str) -> bool {
    let listed = SIGNATURES.iter().chain(&BRANDS).map(|(_, kind)| *kind);
    let mut own = listed.chain([UNKNOWN, TRANSPORT_STREAM, THEORA, ANYMAP, "text/plain", "image/svg+xml"]);
    own.any(|kind| kind == content_type) || infer::is_mime_supported(content_type)
}

/// Whether a browser may show this type on our origin: it cannot carry a script that would run there.
pub fn is_safe_inline(content_type: &str) -> bool {
    match content_type.split_once('/') {
        Some(("image", subtype)) => !subtype.contains("xml"),
        Some(("video" | "audio", _)) => true,
        _ => content_type == PDF,
    }
}

fn as_text(start: &[u8]) -> Option<&str> {
    let text = start.utf8_chunks().next()?.valid();
    let cut_inside_a_character = start.len() == SNIFF_BYTES && start.len() - text.len() < 4;
    let printable = text.bytes().all(|byte| byte >= b' ' || byte.is_ascii_whitespace());
    (printable && (text.len() == start.len() || cut_inside_a_character)).then_some(text)
}

fn text_type(text: &str) -> &'static str {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    if infer::text::is_html(text.as_bytes()) && !text.starts_with("<!--") {
        "text/html"
    } else if text.starts_with('<') && text.contains("<svg") {
        "image/svg+xml"
    } else if text.starts_with("<?xml") {
        "text/xml"
    } else {
        "text/plain"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passive_types_are_inline() {
        let cases: [(&[u8], &str, bool); 8] = [
            (b"\xff\xd8\xff\xe0\0\x10JFIF", "image/jpeg", true),
            (b"%PDF-1.7\n", "application/pdf", true),
            (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "video/mp4", true),
            (b"BMW 320i, rear bumper\r\n", "text/plain", false),
            (b"<?xml version=\"1.0\"?>\n<svg onload=\"alert(1)\"/>", "image/svg+xml", false),
            (b"\xef\xbb\xbf <html><script>alert(1)</script>", "text/html", false),
            (b"\0\x01\x02", UNKNOWN, false),
            (b"", UNKNOWN, false),
        ];
        for (start, expected, inline) in cases {
            assert_eq!((content_type(start), is_safe_inline(expected)), (expected, inline));
        }
    }
}
