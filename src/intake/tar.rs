//! A tar body, read as it arrives.

use std::{
    cell::Cell,
    collections::HashMap,
    io::{self, BufRead, BufReader, Read},
};

use tar::{Archive, Entry, EntryType, Header};

use super::archive::{Repeat, Unpacker, broken, check_padding};
use crate::{
    error::{Refusal, Result},
    model::{Charset, Time, quoted},
};

const STAND_IN_BYTES: usize = 99;
const BLOCK_BYTES: usize = 512;
/// For one entry's headers, long names and sparse map. The tar crate would buffer them without limit.
const HEADER_BYTES: u64 = 1 << 20;

pub fn is_header(start: &[u8]) -> bool {
    start.get(..BLOCK_BYTES).map(Header::from_byte_slice).is_some_and(|stated| {
        let mut header = stated.clone();
        header.set_cksum();
        stated.cksum().is_ok_and(|sum| header.cksum().is_ok_and(|right| right == sum))
    })
}

/// What the tar crate does not tell: how much it reads, and whether the input ran out.
#[derive(Default)]
struct Gauge {
    allowance: Cell<u64>,
    ran_out: Cell<bool>,
}

struct Gauged<'a, R>(R, &'a Gauge);

impl<R: Read> Read for Gauged<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        let gauge = self.1;
        gauge.ran_out.set(read == 0 && !buffer.is_empty());
        let rest = gauge.allowance.get().checked_sub(read as u64);
        gauge.allowance.set(rest.ok_or_else(|| io::Error::other("an entry's headers are longer than 1 MiB"))?);
        Ok(read)
    }
}

pub fn unpack(input: impl Read, unpacker: &mut Unpacker) -> Result<()> {
    let gauge = Gauge::default();
    let mut place = "at its start".to_owned();
    let mut archive = Archive::new(Gauged(input, &gauge));
    let mut entries = archive.entries().map_err(|error| broken(&place, error))?;
    let mut long_names = LongNames::default();
    loop {
        gauge.allowance.set(HEADER_BYTES);
        let Some(mut entry) = entries.next().transpose().map_err(|error| broken(&place, error))? else { break };
        unpacker.count_entries(1)?;
        let is_long_name = long_names.take_in(&mut entry).map_err(|error| broken(&place, error))?;
        unpacker.count_bytes(HEADER_BYTES - gauge.allowance.replace(u64::MAX))?;
        if !is_long_name {
            place = format!("after {}", quoted(&unpack_entry(entry, std::mem::take(&mut long_names), unpacker)?));
        }
    }
    if gauge.ran_out.get() {
        return Err(broken(&place, io::Error::other("its end marker is missing")));
    }
    check_rest(BufReader::new(archive.into_inner().0), unpacker)
}

/// Reading on checks a gzip's CRC, and finds more entries, which would be dropped in silence. All else is padding.
fn check_rest(mut rest: impl Read, unpacker: &mut Unpacker) -> Result<()> {
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    while rest.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block).map_err(|error| broken("at its end", error))?
        > 0
    {
        if is_header(&block) {
            return Err(broken("at its end", io::Error::other("more entries follow its end marker")));
        }
        check_padding(&block).map_err(|error| broken("at its end", error))?;
        unpacker.count_bytes(block.len() as u64)?;
        block.clear();
    }
    Ok(())
}

/// GNU's long names, which the tar crate leaves to its caller where their header has no version, as Ant writes it.
#[derive(Default)]
struct LongNames {
    path: Option<Vec<u8>>,
    target: Option<Vec<u8>>,
}

impl LongNames {
    /// Tells whether the entry was one.
    fn take_in(&mut self, entry: &mut Entry<impl Read>) -> io::Result<bool> {
        let name = match entry.header().entry_type() {
            EntryType::GNULongName => self.path.insert(Vec::new()),
            EntryType::GNULongLink => self.target.insert(Vec::new()),
            EntryType::XHeader => return Err(io::Error::other("it has a PAX header that is not marked as POSIX")),
            _ => return Ok(false),
        };
        entry.read_to_end(name)?;
        name.truncate(memchr::memchr(0, name).unwrap_or(name.len()));
        Ok(true)
    }
}

/// Returns the entry's path.
fn unpack_entry(mut entry: Entry<impl Read>, long: LongNames, unpacker: &mut Unpacker) -> Result<String> {
    let kind = entry.header().entry_type();
    let size = entry.size();
    if kind == EntryType::XGlobalHeader {
        return unpacker.discard("a global header", size, entry).map(|()| "a global header".into());
    }
    let mut pax = HashMap::new();
    let mut is_complete = true;
    for record in entry.pax_extensions().map_err(|error| broken("in a header", error))?.into_iter().flatten() {
        is_complete = record.is_ok();
        pax.extend(
            record.map(|record| {
                (String::from_utf8_lossy(record.key_bytes()).into_owned(), record.value_bytes().to_vec())
            }),
        );
    }
    // The tar crate can stop at a line break in a value, and then has only a stand-in for a long or foreign name.
    let is_stand_in = |name: &[u8]| name.len() >= STAND_IN_BYTES || name.contains(&b'?');
    if !is_complete && !pax.contains_key("path") && long.path.is_none() && is_stand_in(&entry.path_bytes()) {
        return Err(broken("in a header", io::Error::other("a PAX value with a line break hides the entry's name")));
    }
    // PAX names are UTF-8, unless the header says that they are raw bytes.
    let is_unicode = |key: &str| pax.contains_key(key) && !pax.contains_key("hdrcharset");
    let charset_of = |key: &str| if is_unicode(key) { Charset::UTF_8 } else { unpacker.charset };
    let path = match pax.get("GNU.sparse.name") {
        Some(name) => charset_of("GNU.sparse.name").decode(name)?,
        None => charset_of("path").decode(&long.path.map_or_else(|| entry.path_bytes(), Into::into))?,
    };
    let target = long.target.map(Into::into).or_else(|| entry.link_name_bytes()).filter(|_| kind == EntryType::Link);
    let target = target.map(|target| charset_of("linkpath").decode(&target)).transpose()?;
    let is_file = matches!(kind, EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse | EntryType::Link);
    let is_folder = kind == EntryType::Directory || size == 0 && path.ends_with('/');
    let Some(name) = (if is_folder { None } else { unpacker.admit(&path, is_file, Repeat::Replaces)? }) else {
        return unpacker.discard(&path, size, entry).map(|()| path);
    };
    let number = |key: &str| str::from_utf8(pax.get(key)?).ok()?.parse::<i64>().ok();
    let seconds = match pax.get("mtime") {
        Some(text) => str::from_utf8(text).ok().and_then(whole_seconds),
        None => entry.header().mtime().ok().filter(|seconds| is_complete || *seconds > 0).map(u64::cast_signed),
    };
    let modified_at = seconds.and_then(Time::try_from_seconds);
    if kind == EntryType::Link {
        unpacker.discard(&path, size, entry)?;
        unpacker.link(name, &target.unwrap_or_default())?;
    } else if let (Some(1), Some(size @ 0..)) = (number("GNU.sparse.major"), number("GNU.sparse.realsize")) {
        let content = Sparse::new(entry, size.cast_unsigned()).map_err(|error| broken(&format!("in {name}"), error))?;
        unpacker.store(name, modified_at, size.cast_unsigned(), content)?;
    } else if pax.keys().any(|key| key.starts_with("GNU.sparse.")) {
        return Err(
            Refusal::Invalid.because(format!("{name} is in an old sparse format; make the tar without --sparse"))
        );
    } else {
        unpacker.store(name, modified_at, size, entry)?;
    }
    Ok(path)
}

fn whole_seconds(time: &str) -> Option<i64> {
    let (whole, fraction) = time.split_once('.').unwrap_or((time, ""));
    whole.parse::<i64>().ok()?.checked_sub((time.starts_with('-') && fraction.contains(|digit| digit != '0')).into())
}

/// A file with holes, as bsdtar writes one unasked: a map of its data in decimal lines, then that data.
struct Sparse<R> {
    data: BufReader<R>,
    /// Offsets and lengths, the last first.
    extents: Vec<(u64, u64)>,
    position: u64,
}

impl<R: Read> Sparse<R> {
    fn new(entry: R, size: u64) -> io::Result<Self> {
        let mut map = BufReader::new(entry).take(HEADER_BYTES);
        let mut number =
            || map.by_ref().lines().next().unwrap_or(Ok(String::new()))?.parse::<u64>().map_err(io::Error::other);
        let mut extents = (0..number()?).map(|_| Ok((number()?, number()?))).collect::<io::Result<Vec<_>>>()?;
        extents.push((size, 0));
        if !extents.windows(2).all(|pair| pair[0].0.checked_add(pair[0].1).is_some_and(|end| end <= pair[1].0)) {
            return Err(io::Error::other("its sparse map is out of order"));
        }
        extents.reverse();
        let padding = map.limit() as usize % BLOCK_BYTES;
        map.read_exact(&mut [0; BLOCK_BYTES][..padding])?;
        Ok(Self { data: map.into_inner(), extents, position: 0 })
    }
}

impl<R: Read> Read for Sparse<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.extents.pop_if(|(offset, length)| *offset + *length <= self.position).is_some() {}
        let read = match self.extents.last() {
            Some((offset, _)) if self.position < *offset => io::repeat(0).take(offset - self.position).read(buffer)?,
            Some((offset, length)) => self.data.by_ref().take(offset + length - self.position).read(buffer)?,
            None => 0,
        };
        self.position += read as u64;
        Ok(read)
    }
}
