//! A POSIX tar: ustar headers, with PAX records for what those cannot hold.

use tar::{EntryType, Header};

use super::Member;
use crate::packs::ContentBuilder;

const BLOCK_BYTES: u64 = 512;
const NAME_BYTES: usize = 100;
/// Eleven octal digits.
const MAX_NUMBER: u64 = (1 << 33) - 1;

pub fn lay_out<'a>(entries: impl Iterator<Item = Member<'a>>, content: &mut ContentBuilder) {
    for file in entries {
        let path = &file.path;
        let size = file.blob.size;
        let seconds = file.modified_at.seconds();
        let plain_seconds = seconds.clamp(0, MAX_NUMBER as i64);
        let records = [
            (path.len() > NAME_BYTES || !path.is_ascii()).then(|| pax_record("path", path)),
            (size > MAX_NUMBER).then(|| pax_record("size", &size.to_string())),
            (seconds != plain_seconds).then(|| pax_record("mtime", &seconds.to_string())),
        ];
        let records: String = records.into_iter().flatten().collect();
        if !records.is_empty() {
            content.literal(header("PaxHeader", EntryType::XHeader, records.len() as u64, 0).as_bytes());
            content.literal(records.as_bytes());
            pad(content);
        }
        content.literal(header(path, EntryType::Regular, size, plain_seconds as u64).as_bytes());
        file.add_bytes_to(content);
        pad(content);
    }
    content.literal(&[0; 2 * BLOCK_BYTES as usize]);
}

fn header(path: &str, kind: EntryType, size: u64, seconds: u64) -> Header {
    let mut header = Header::new_ustar();
    let name = &path.as_bytes()[..path.floor_char_boundary(NAME_BYTES)];
    let fields = header.as_old_mut();
    fields.name[..name.len()].copy_from_slice(name);
    fields.mode = *b"0000644\0";
    fields.uid = *b"0000000\0";
    fields.gid = *b"0000000\0";
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mtime(seconds);
    header.set_cksum();
    header
}

/// A record starts with its own length, those digits included.
fn pax_record(key: &str, value: &str) -> String {
    let digits = |number: usize| number.ilog10() as usize + 1;
    let rest = key.len() + value.len() + 3;
    format!("{} {key}={value}\n", rest + digits(rest + digits(rest)))
}

fn pad(content: &mut ContentBuilder) {
    let padding = content.size().next_multiple_of(BLOCK_BYTES) - content.size();
    content.literal(&[0; BLOCK_BYTES as usize][..padding as usize]);
}
