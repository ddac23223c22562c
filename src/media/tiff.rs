//! The directories of a TIFF or a BigTIFF, and which of them are pages.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, Read, Seek, SeekFrom},
};

use image::metadata::Orientation;

use super::picture::Size;

pub mod tag {
    pub const SUBFILE_KIND: u16 = 254;
    pub const OLD_SUBFILE_KIND: u16 = 255;
    pub const WIDTH: u16 = 256;
    pub const HEIGHT: u16 = 257;
    pub const BITS: u16 = 258;
    pub const COMPRESSION: u16 = 259;
    pub const PHOTOMETRIC: u16 = 262;
    pub const FILL_ORDER: u16 = 266;
    pub const STRIP_OFFSETS: u16 = 273;
    pub const ORIENTATION: u16 = 274;
    pub const CHANNELS: u16 = 277;
    pub const STRIP_ROWS: u16 = 278;
    pub const STRIP_BYTES: u16 = 279;
    pub const X_RESOLUTION: u16 = 282;
    pub const Y_RESOLUTION: u16 = 283;
    pub const PLANAR: u16 = 284;
    pub const GROUP_3_OPTIONS: u16 = 292;
    pub const RESOLUTION_UNIT: u16 = 296;
    pub const PREDICTOR: u16 = 317;
    pub const PALETTE: u16 = 320;
    pub const TILE_WIDTH: u16 = 322;
    pub const TILE_HEIGHT: u16 = 323;
    pub const TILE_OFFSETS: u16 = 324;
    pub const TILE_BYTES: u16 = 325;
    pub const CHILDREN: u16 = 330;
    pub const INK_SET: u16 = 332;
    pub const EXTRA_SAMPLES: u16 = 338;
    pub const SAMPLE_FORMAT: u16 = 339;
    pub const JPEG_TABLES: u16 = 347;
    pub const OLD_JPEG_START: u16 = 513;
    pub const OLD_JPEG_BYTES: u16 = 514;
    pub const OLD_JPEG_RESTART_INTERVAL: u16 = 515;
    pub const OLD_JPEG_QUANTIZATION: u16 = 519;
    pub const OLD_JPEG_DC: u16 = 520;
    pub const OLD_JPEG_AC: u16 = 521;
    pub const LUMA_WEIGHTS: u16 = 529;
    pub const SUBSAMPLING: u16 = 530;
    pub const BLACK_AND_WHITE: u16 = 532;
    pub const XMP: u16 = 700;
    pub const PROFILE: u16 = 34675;
    pub const DNG_VERSION: u16 = 50706;
}

const MAX_DIRECTORIES: usize = 20_000;
const MAX_ENTRIES: u64 = 4096;
/// In all directories, which can overlap. It is 25 for each of the most that are read.
const MAX_FILE_ENTRIES: u64 = 500_000;
const MAX_CHILDREN: u64 = 16;

#[derive(Clone, Copy)]
pub struct Order {
    pub is_big_endian: bool,
}

impl Order {
    pub fn number(self, bytes: &[u8]) -> u64 {
        let append = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        if self.is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rev().fold(0, append) }
    }
}

#[derive(Clone, Copy)]
struct Entry {
    kind: u16,
    count: u64,
    /// Where its values are in the file.
    start: u64,
    /// The first of them, if they are in the directory itself.
    first: Option<u64>,
}

fn value_bytes(kind: u16) -> u64 {
    match kind {
        3 | 8 => 2,
        4 | 9 | 11 | 13 => 4,
        5 | 10 | 12 | 16..=18 => 8,
        _ => 1,
    }
}

#[derive(Clone)]
pub struct Directory {
    pub order: Order,
    entries: BTreeMap<u16, Entry>,
}

impl Directory {
    pub fn has(&self, tag: u16) -> bool {
        self.entries.contains_key(&tag)
    }

    /// For a tag that has one value.
    pub fn number(&self, tag: u16) -> Option<u32> {
        self.entries.get(&tag)?.first?.try_into().ok()
    }

    /// Returns the offset and the length of a tag's values.
    pub fn place(&self, tag: u16) -> Option<(u64, u64)> {
        self.entries.get(&tag).map(|entry| (entry.start, entry.count.saturating_mul(value_bytes(entry.kind))))
    }

    pub fn bytes<'a>(&self, tag: u16, file: &'a [u8]) -> Option<&'a [u8]> {
        let (start, length) = self.place(tag)?;
        file.get(start.try_into().ok()?..)?.get(..length.try_into().ok()?)
    }

    pub fn numbers(&self, tag: u16, file: &[u8]) -> Vec<u64> {
        let width = self.entries.get(&tag).map_or(1, |entry| value_bytes(entry.kind));
        self.bytes(tag, file).unwrap_or_default().chunks(width as usize).map(|bytes| self.order.number(bytes)).collect()
    }

    pub fn fractions(&self, tag: u16, file: &[u8]) -> Vec<f32> {
        if self.entries.get(&tag).is_none_or(|entry| entry.kind != 5) {
            return self.numbers(tag, file).into_iter().map(|number| number as f32).collect();
        }
        let halves = self.bytes(tag, file).unwrap_or_default().as_chunks::<8>().0.iter().map(|bytes| bytes.split_at(4));
        halves.map(|(above, below)| self.order.number(above) as f32 / self.order.number(below) as f32).collect()
    }

    pub fn size(&self) -> Option<Size> {
        self.number(tag::WIDTH).zip(self.number(tag::HEIGHT))
    }

    pub fn pixels(&self) -> u64 {
        self.size().map_or(0, |(width, height)| u64::from(width) * u64::from(height))
    }

    pub fn orientation(&self) -> Option<Orientation> {
        Orientation::from_exif(self.number(tag::ORIENTATION)?.try_into().ok()?)
    }

    /// A reduced copy of a page is none, and nor is a mask.
    pub fn is_page(&self) -> bool {
        self.number(tag::SUBFILE_KIND).unwrap_or(0) & 0b101 == 0
            && self.number(tag::OLD_SUBFILE_KIND) != Some(2)
            && self.size().is_some()
    }
}

pub struct Outline {
    /// There is at least one. In a camera's raw file it is the first directory, whatever that holds.
    pub pages: Vec<Directory>,
    /// Only for a raw file: its sensor's data and its previews.
    pub copies: Vec<Directory>,
    /// The list of pages leads to a directory that cannot be read.
    pub breaks_off: bool,
}

struct Reader<R> {
    file: R,
    order: Order,
    offset_bytes: usize,
    entries_left: u64,
}

impl Outline {
    pub fn read(mut file: impl Read + Seek) -> io::Result<Self> {
        let mut header = [0; 16];
        file.rewind().and_then(|()| file.read_exact(&mut header))?;
        let order = Order { is_big_endian: header[0] == b'M' };
        let offset_bytes = if order.number(&header[2..4]) == 43 { 8 } else { 4 };
        let mut reader = Reader { file, order, offset_bytes, entries_left: MAX_FILE_ENTRIES };
        let (first, mut next) = reader.directory(order.number(&header[offset_bytes..2 * offset_bytes]))?;
        let mut all = vec![first];
        let mut seen = HashSet::from([0, order.number(&header[offset_bytes..2 * offset_bytes])]);
        let mut breaks_off = false;
        while seen.insert(next) && !breaks_off {
            match reader.directory(next).ok().filter(|_| all.len() < MAX_DIRECTORIES) {
                Some((directory, following)) => {
                    all.push(directory);
                    next = following;
                }
                None => breaks_off = true,
            }
        }
        let is_raw = header[8..11] == *b"CR\x02" || all[0].has(tag::DNG_VERSION) || !all.iter().any(Directory::is_page);
        if !is_raw {
            all.retain(Directory::is_page);
            return Ok(Self { pages: all, copies: Vec::new(), breaks_off });
        }
        let pages = vec![all[0].clone()];
        all.extend(reader.children(&pages[0]));
        Ok(Self { pages, copies: all, breaks_off: false })
    }

    /// Counts a page that cannot be read too, so that a file which is cut short does not pass for a shorter one.
    pub fn page_count(&self) -> u32 {
        self.pages.len() as u32 + u32::from(self.breaks_off)
    }
}

impl<R: Read + Seek> Reader<R> {
    fn number(&mut self, bytes: usize) -> io::Result<u64> {
        let number = &mut [0; 8][..bytes];
        self.file.read_exact(number).map(|()| self.order.number(number))
    }

    /// Returns it with the offset of the next.
    fn directory(&mut self, offset: u64) -> io::Result<(Directory, u64)> {
        let Self { order, offset_bytes, .. } = *self;
        self.file.seek(SeekFrom::Start(offset))?;
        let count_bytes = if offset_bytes == 8 { 8 } else { 2 };
        let count = self.number(count_bytes)?;
        if !(1..=MAX_ENTRIES.min(self.entries_left)).contains(&count) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.entries_left -= count;
        let entry_bytes = 4 + 2 * offset_bytes;
        let mut table = vec![0; count as usize * entry_bytes];
        self.file.read_exact(&mut table)?;
        let mut entries = BTreeMap::new();
        for (entry, entry_start) in table.chunks(entry_bytes).zip((offset + count_bytes as u64..).step_by(entry_bytes))
        {
            let kind = order.number(&entry[2..4]) as u16;
            let (count, field) = entry[4..].split_at(offset_bytes);
            let count = order.number(count);
            let is_inline = count.saturating_mul(value_bytes(kind)) <= offset_bytes as u64;
            let start = if is_inline { entry_start + 4 + offset_bytes as u64 } else { order.number(field) };
            let first = (is_inline && count > 0).then(|| order.number(&field[..value_bytes(kind) as usize]));
            entries.entry(order.number(&entry[..2]) as u16).or_insert(Entry { kind, count, start, first });
        }
        // Some writers end the file before the last link.
        Ok((Directory { order, entries }, self.number(offset_bytes).unwrap_or(0)))
    }

    fn children(&mut self, parent: &Directory) -> Vec<Directory> {
        let Some(&Entry { kind, count, start, .. }) = parent.entries.get(&tag::CHILDREN) else { return Vec::new() };
        let child = |number| {
            self.file.seek(SeekFrom::Start(start.checked_add(number * value_bytes(kind))?)).ok()?;
            let offset = self.number(value_bytes(kind) as usize).ok()?;
            Some(self.directory(offset).ok()?.0)
        };
        (0..count.min(MAX_CHILDREN)).filter_map(child).collect()
    }
}
