//! A zip body. Only its last part says for sure what is in it, so it is spooled first.

use std::{
    io::{self, BufRead, Read, Write},
    os::unix::fs::FileExt,
};

use rawzip::{CompressionMethod, ZipArchive, ZipFileHeaderRecord, extra_fields::ExtraFieldId};

use super::archive::{Format, Input, Repeat, Unpacker, broken, check_padding, no_archive};
use crate::{
    error::{Error, Refusal, Result},
    model::{Charset, Time},
    packs::{self, Spool},
};

/// A zip that was to be split, and fitted one part, starts with this many.
const SPLIT_MARK_BYTES: u64 = 4;
const FILE_TYPE_BITS: u32 = 0o170_000;
const REGULAR_FILE: u32 = 0o100_000;
const DIRECTORY: u32 = 0o040_000;
/// What `zip` records for a file that it read from a pipe.
const PIPE: u32 = 0o010_000;
const TIME_FIELDS: [ExtraFieldId; 3] =
    [ExtraFieldId::NTFS, ExtraFieldId::EXTENDED_TIMESTAMP, ExtraFieldId::INFO_ZIP_UNIX_ORIGINAL];

pub fn unpack(mut input: Input, format: Format, spool: &Spool, unpacker: &mut Unpacker) -> Result<()> {
    let mut file = spool.create()?;
    while let chunk @ [_, ..] = input.fill_buf().map_err(|error| broken("on its way", error))? {
        spool.check_room(chunk.len() as u64)?;
        file.write_all(chunk).map_err(packs::Error::from)?;
        let bytes = chunk.len();
        input.consume(bytes);
    }
    let mut buffer = vec![0; rawzip::MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
    let file = file.into_file();
    let archive = ZipArchive::from_file(file.try_clone()?, &mut buffer);
    let archive =
        archive.map_err(|error| if format == Format::Zip { broken_directory(error) } else { no_archive() })?;

    // The directory alone refuses a bomb or a million entries, before anything is unpacked.
    let mut entries = archive.entries(&mut buffer);
    let mut count = 0;
    let mut bytes = 0u64;
    let mut start = archive.directory_offset();
    while let Some(entry) = entries.next_entry().map_err(broken_directory)? {
        count += 1;
        bytes = bytes.saturating_add(entry.uncompressed_size_hint());
        start = start.min(entry.local_header_offset());
        unpacker.count_entries(1)?;
        unpacker.check_growth(bytes)?;
    }
    // The directory is then that of a zip inside one that is cut short, or of the second of two.
    if format == Format::Zip && start > SPLIT_MARK_BYTES {
        return Err(broken("in its directory", io::Error::other("that leaves out its first entries")));
    }
    let mut rest = vec![0; file.metadata()?.len().saturating_sub(archive.end_offset()) as usize];
    file.read_exact_at(&mut rest, archive.end_offset())?;
    check_padding(&rest).map_err(|error| broken("at its end", error))?;
    // Old writers let the count wrap around.
    if count % (1 << 16) != archive.entries_hint() % (1 << 16) && archive.entries_hint() != u64::from(u16::MAX) {
        return Err(broken("in its directory", io::Error::other("entries are missing")));
    }

    let mut entries = archive.entries(&mut buffer);
    while let Some(entry) = entries.next_entry().map_err(broken_directory)? {
        let path = path(&entry, unpacker.charset)?;
        let kind = entry.mode().value() & FILE_TYPE_BITS;
        let size = entry.uncompressed_size_hint();
        if size == 0 && (path.ends_with(['/', '\\']) || kind == DIRECTORY) {
            continue;
        }
        let Some(name) =
            unpacker.admit(&path, matches!(kind, 0 | REGULAR_FILE) || kind == PIPE && size > 0, Repeat::IsRefused)?
        else {
            continue;
        };
        if entry.flags().is_encrypted() {
            return Err(Refusal::Invalid.because(format!("{name} is encrypted; send an archive without a password")));
        }
        let stored = archive.get_entry(entry.wayfinder());
        let stored = stored.map_err(|error| broken(&format!("at {name}"), io::Error::other(error)))?;
        let content: Box<dyn Read> = match entry.compression_method() {
            CompressionMethod::STORE => Box::new(stored.reader()),
            CompressionMethod::DEFLATE => Box::new(flate2::read::DeflateDecoder::new(stored.reader())),
            CompressionMethod::DEFLATE64 => Box::new(deflate64::Deflate64Decoder::new(stored.reader())),
            CompressionMethod::BZIP2 => Box::new(bzip2::read::BzDecoder::new(stored.reader())),
            other => {
                return Err(
                    Refusal::Invalid.because(format!("{name} is compressed with {other}; use Deflate, bzip2 or none"))
                );
            }
        };
        unpacker.store(name, modified_at(&entry), size, stored.verifying_reader(content))?;
    }
    Ok(())
}

fn broken_directory(error: rawzip::Error) -> Error {
    broken("in its directory", io::Error::other(error))
}

fn path(entry: &ZipFileHeaderRecord, charset: Charset) -> Result<String> {
    let raw = entry.file_path().as_bytes();
    // WinRAR and WinZip put the UTF-8 name in an extra field, with a checksum of the legacy name that it stands for.
    let prefix = [[1].as_slice(), &crc32fast::hash(raw).to_le_bytes()].concat();
    let mut extras = entry.extra_fields().filter(|(id, _)| *id == ExtraFieldId::INFO_ZIP_UNICODE_PATH);
    Ok(match extras.find_map(|(_, field)| field.strip_prefix(prefix.as_slice()).filter(|name| !name.is_empty())) {
        Some(unicode) => Charset::UTF_8.decode(unicode)?,
        None if entry.flags().is_utf8() => Charset::UTF_8.decode(raw)?,
        None => charset.decode(raw)?,
    })
}

/// A time without a zone is taken as UTC. One that the zip could not hold is left out.
fn modified_at(entry: &ZipFileHeaderRecord) -> Option<Time> {
    const WRAP_SECONDS: i64 = 1 << 32;
    let time = entry.last_modified();
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(u8::cast_signed);
    let civil = jiff::civil::DateTime::new(time.year().cast_signed(), month, day, hour, minute, second, 0).ok()?;
    let seconds = jiff::tz::Offset::UTC.to_timestamp(civil).ok()?.as_second();
    let is_unix =
        entry.extra_fields().filter(|(id, _)| TIME_FIELDS.contains(id)).last().map(|(id, _)| id != ExtraFieldId::NTFS);
    let dos_year = 1980 + (entry.last_modified_dos().packed_date() >> 9);
    match is_unix {
        // Its 32 bits are read with a sign or without one, and the DOS date tells which was meant.
        Some(true) if seconds >= WRAP_SECONDS / 2 && dos_year < 2038 => Time::try_from_seconds(seconds - WRAP_SECONDS),
        Some(true) if dos_year > 2105 => None,
        // The library gives this for any earlier time.
        Some(false) if seconds == 0 => None,
        None if civil == jiff::civil::datetime(2107, 12, 31, 23, 59, 58, 0) => None,
        // Writers put the first day that there is for an earlier one, or for none.
        None if civil.date() == jiff::civil::date(1980, 1, 1) && civil.time() == jiff::civil::Time::MIN => None,
        _ => Time::try_from_seconds(seconds),
    }
}
