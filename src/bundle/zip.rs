//! A zip of stored entries, with zip64 only where it is needed.
//!
//! It has no data descriptors: Java's `ZipInputStream` refuses those on stored entries.

use bytes::BufMut;
use jiff::tz::Offset;

use super::Member;
use crate::{model::Time, packs::ContentBuilder};

/// In a 32-bit field, this means "see the zip64 record".
const WIDE: u64 = u32::MAX as u64;
const MANY: u64 = u16::MAX as u64;
const MADE_BY_UNIX: u16 = 3 << 8 | ZIP64_VERSION;
const PLAIN_VERSION: u16 = 10;
const ZIP64_VERSION: u16 = 45;
const UTF8_NAMES: u16 = 1 << 11;
const REGULAR_FILE: u32 = 0o100_644 << 16;

pub fn lay_out<'a>(entries: impl Iterator<Item = Member<'a>>, content: &mut ContentBuilder) {
    let mut directory = Vec::new();
    let mut count = 0;
    let mut local = Vec::new();
    let mut extra = Vec::new();
    for file in entries {
        let path = &file.path;
        let size = file.blob.size;
        let offset = content.size();
        let needs_zip64 = size >= WIDE || offset >= WIDE;

        local.clear();
        local.put_u32_le(0x0403_4b50);
        extra_fields(&mut extra, (size >= WIDE).then_some(&[size, size]), file.modified_at);
        shared_fields(&mut local, &file, needs_zip64, size.min(WIDE), [path.len(), extra.len()]);
        local.put_slice(path.as_bytes());
        local.put_slice(&extra);
        content.literal(&local);
        file.add_bytes_to(content);

        // All three go wide together: after an entry of 4 GiB, unzip misreads a record that has only the offset.
        let narrow = |number| if needs_zip64 { WIDE } else { number };
        directory.put_u32_le(0x0201_4b50);
        directory.put_u16_le(MADE_BY_UNIX);
        extra_fields(&mut extra, needs_zip64.then_some(&[size, size, offset]), file.modified_at);
        shared_fields(&mut directory, &file, needs_zip64, narrow(size), [path.len(), extra.len()]);
        directory.put_bytes(0, 6); // no comment, the first disk, binary
        directory.put_u32_le(REGULAR_FILE);
        directory.put_u32_le(narrow(offset) as u32);
        directory.put_slice(path.as_bytes());
        directory.put_slice(&extra);
        count += 1;
    }
    end_records(&mut directory, count, content.size());
    content.literal(&directory);
}

/// What a local header and a directory record have in common.
fn shared_fields(output: &mut Vec<u8>, file: &Member, needs_zip64: bool, size: u64, lengths: [usize; 2]) {
    output.put_u16_le(if needs_zip64 { ZIP64_VERSION } else { PLAIN_VERSION });
    output.put_u16_le(UTF8_NAMES);
    output.put_u16_le(0); // stored
    output.put_u32_le(dos_time(file.modified_at));
    output.put_u32_le(file.blob.crc32);
    output.put_u32_le(size as u32);
    output.put_u32_le(size as u32);
    lengths.into_iter().for_each(|length| output.put_u16_le(length as u16));
}

fn extra_fields(output: &mut Vec<u8>, zip64: Option<&[u64]>, modified_at: Time) {
    output.clear();
    if let Some(numbers) = zip64 {
        output.put_u16_le(0x0001);
        output.put_u16_le(8 * numbers.len() as u16);
        numbers.iter().for_each(|number| output.put_u64_le(*number));
    }
    // The Unix time, since a DOS time has no zone and only even seconds.
    if let Ok(seconds @ 0..) = i32::try_from(modified_at.seconds()) {
        output.put_slice(&[0x55, 0x54, 5, 0, 1]);
        output.put_i32_le(seconds);
    }
}

/// In UTC, within the years 1980 to 2107 that the field can hold.
fn dos_time(time: Time) -> u32 {
    let time =
        Offset::UTC.to_datetime(Time::from_seconds(time.seconds().clamp(315_532_800, 4_354_819_199)).timestamp());
    let date = (time.year() as u32 - 1980) << 9 | (time.month() as u32) << 5 | time.day() as u32;
    date << 16 | (time.hour() as u32) << 11 | (time.minute() as u32) << 5 | (time.second() as u32 / 2)
}

fn end_records(directory: &mut Vec<u8>, count: u64, offset: u64) {
    let size = directory.len() as u64;
    if count >= MANY || size >= WIDE || offset >= WIDE {
        directory.put_u32_le(0x0606_4b50);
        directory.put_u64_le(44);
        directory.put_u16_le(MADE_BY_UNIX);
        directory.put_u16_le(ZIP64_VERSION);
        [0, count, count, size, offset].into_iter().for_each(|number| directory.put_u64_le(number));
        directory.put_u32_le(0x0706_4b50);
        directory.put_u32_le(0);
        directory.put_u64_le(offset + size);
        directory.put_u32_le(1);
    }
    directory.put_u32_le(0x0605_4b50);
    directory.put_u32_le(0);
    directory.put_u16_le(count.min(MANY) as u16);
    directory.put_u16_le(count.min(MANY) as u16);
    directory.put_u32_le(size.min(WIDE) as u32);
    directory.put_u32_le(offset.min(WIDE) as u32);
    directory.put_u16_le(0);
}
