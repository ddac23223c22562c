//! Capture times, in RFC 3339. They have an offset only where the file has one.

use jiff::{Timestamp, civil::DateTime, fmt::temporal::Pieces};
use nom_exif::{EntryValue, ExifDateTime};

const LOCAL: &str = "%Y-%m-%dT%H:%M:%S";
/// From the most to the least telling.
const XMP_PROPERTIES: [&str; 4] =
    ["exif:DateTimeOriginal", "photoshop:DateCreated", "xmp:CreateDate", "xap:CreateDate"];

pub fn of_exif(value: &EntryValue) -> Option<String> {
    Some(match value.as_datetime()? {
        ExifDateTime::Aware(time) => time.to_rfc3339(),
        ExifDateTime::Naive(time) => time.format(LOCAL).to_string(),
    })
}

/// A recorder without a clock counts from the start of its format's time.
pub fn of_recorder(unix_seconds: i64) -> Option<String> {
    let time =
        Timestamp::from_second(unix_seconds).ok().filter(|time| time.as_second() > 0)?.strftime(LOCAL).to_string();
    (!time.starts_with("1970-01-01T00") && !time.starts_with("2001-01-01T00")).then(|| time + "+00:00")
}

pub fn of_text(text: &str) -> Option<String> {
    let text = text.trim_matches(|letter: char| letter.is_whitespace() || letter == '\0');
    if let Ok(pieces) = Pieces::parse(text) {
        let offset = pieces.to_numeric_offset().map(|offset| offset.seconds() / 60).map(|minutes| {
            format!("{}{:02}:{:02}", if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60)
        });
        return Some(
            pieces.date().to_datetime(pieces.time()?).strftime(LOCAL).to_string() + &offset.unwrap_or_default(),
        );
    }
    let formats = ["%a %b %e %H:%M:%S %Y", "%Y:%m:%d %H:%M:%S", "%Y/%m/%d %H:%M:%S"];
    formats.into_iter().find_map(|format| Some(DateTime::strptime(format, text).ok()?.strftime(LOCAL).to_string()))
}

/// Finds a time in bytes that may have an XMP packet among them, as an attribute or an element.
pub fn of_xmp(bytes: &[u8]) -> Option<String> {
    XMP_PROPERTIES.into_iter().find_map(|property| {
        let rest = &bytes[memchr::memmem::find(bytes, property.as_bytes())? + property.len()..];
        let value = rest[..rest.len().min(80)].split(|byte| b"\"'<>".contains(byte)).nth(1)?;
        of_text(str::from_utf8(value).ok()?)
    })
}
