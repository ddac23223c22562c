//! A file's type. Its name and the type that a client claims are both ignored: either can be wrong, or hostile.

/// How much of a file's start decides its type.
pub const SNIFF_BYTES: usize = 2048;

const UNKNOWN: &str = "application/octet-stream";

pub fn content_type(start: &[u8]) -> &'static str {
    // Text goes first, or a note that begins "BMW" would be a bitmap.
    match as_text(start) {
        Some(text) if !text.starts_with("%PDF-") => text_type(text),
        _ => match infer::get(start).map(|kind| kind.mime_type()) {
            Some("video/x-m4v") => "video/mp4",
            Some("audio/m4a") => "audio/mp4",
            known => known.unwrap_or(UNKNOWN),
        },
    }
}

/// Whether any content is given this type.
pub fn is_detected(content_type: &str) -> bool {
    [UNKNOWN, "text/plain", "image/svg+xml", "audio/mp4"].contains(&content_type)
        || infer::is_mime_supported(content_type)
}

/// Whether a browser may show this type on our origin: it cannot carry a script that would run there.
pub fn is_safe_inline(content_type: &str) -> bool {
    match content_type.split_once('/') {
        Some(("image", subtype)) => !subtype.contains("xml"),
        Some(("video" | "audio", _)) => true,
        _ => content_type == "application/pdf",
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
