//! A page of a TIFF. No library reads all that scanners write.

mod colours;
mod compression;
mod old_jpeg;
mod samples;

use std::{borrow::Cow, io::Cursor};

use image::metadata::Orientation;
use itertools::iproduct;

pub use self::{
    colours::{BLACK_IS_ZERO, RGB, WHITE_IS_ZERO, YCBCR},
    compression::Compression,
};
use super::{check_size, jpeg, no_page};
use crate::media::{
    Unviewable, Viewed,
    picture::{Picture, Size},
    tiff::{Directory, Outline, tag},
};

/// More would hide a line of text.
const NOISY_ROWS_IN_1000: u64 = 10;

pub struct Page<'a> {
    file: &'a [u8],
    pub tags: &'a Directory,
    pub size: Size,
    pub compression: Compression,
    pub photometric: u32,
    pub channels: usize,
    bits: u32,
    pub is_planar: bool,
    is_tiled: bool,
    block_size: Size,
}

/// A strip or a tile.
pub struct Block<'a> {
    pub corner: Size,
    /// A tile may hang over the edge of its page.
    pub size: Size,
    plane: usize,
    pub bytes: Cow<'a, [u8]>,
}

pub fn outline(file: &[u8]) -> Viewed<Outline> {
    Outline::read(Cursor::new(file)).map_err(|_| Unviewable::damaged("its list of pages cannot be read"))
}

pub fn picture(file: &[u8], page: u32, side: u32) -> Viewed<Picture> {
    let Outline { pages, mut copies, .. } = outline(file)?;
    let tags = pages.get(page as usize - 1).ok_or_else(|| no_page(page))?;
    if copies.is_empty() {
        return Page::open(file, tags)?.picture();
    }
    // Of a raw file, the largest picture that the camera has developed is shown.
    let embedded = |copy: &Directory| {
        let start = copy.number(tag::OLD_JPEG_START).or(copy.number(tag::STRIP_OFFSETS))?;
        let bytes = file.get(start as usize..).filter(|_| !copy.has(tag::JPEG_TABLES))?;
        let is_developed = matches!(copy.number(tag::PHOTOMETRIC), None | Some(2 | 6));
        jpeg::Jpeg::open(bytes).ok().filter(|_| is_developed).map(|jpeg| (bytes, u64::from(jpeg.size.0 * jpeg.size.1)))
    };
    copies.retain(|copy| embedded(copy).is_some() || matches!(copy.number(tag::PHOTOMETRIC), Some(0..=6)));
    let largest = copies.iter().max_by_key(|copy| embedded(copy).map_or(copy.pixels(), |(_, pixels)| pixels));
    let largest = largest.ok_or_else(|| Unviewable::foreign("it is a raw file without a preview"))?;
    let picture = match embedded(largest) {
        Some((bytes, _)) => jpeg::picture(bytes, side)?,
        None => Page::open(file, largest)?.picture()?,
    };
    Ok(Picture { orientation: tags.orientation().unwrap_or(picture.orientation), ..picture })
}

impl<'a> Page<'a> {
    pub fn open(file: &'a [u8], tags: &'a Directory) -> Viewed<Self> {
        let size = tags.size().ok_or_else(|| Unviewable::damaged("a page has no size"))?;
        let compression = Compression::of(tags)?;
        let channels = tags.number(tag::CHANNELS).unwrap_or(if compression == Compression::OldJpeg { 3 } else { 1 });
        let depths = tags.numbers(tag::BITS, file);
        let bits = depths.first().map_or(if compression.is_jpeg() { 8 } else { 1 }, |bits| *bits as u32);
        if depths.iter().take(channels as usize).any(|other| *other != u64::from(bits)) || !(1..=64).contains(&bits) {
            return Err(Unviewable::foreign(format!("its samples have {depths:?} bits")));
        }
        check_size(size, channels.into())?;
        let tile = tags.number(tag::TILE_WIDTH).zip(tags.number(tag::TILE_HEIGHT));
        let strip_rows = tags.number(tag::STRIP_ROWS).filter(|rows| *rows > 0).map_or(size.1, |rows| rows.min(size.1));
        let block_size = tile.unwrap_or((size.0, strip_rows));
        check_size(block_size, u64::from(channels) * u64::from(bits.div_ceil(8)))?;
        let photometric = match (tags.number(tag::PHOTOMETRIC), compression, channels) {
            // Old-style writers call it RGB, and mean what JPEG usually holds.
            (_, Compression::OldJpeg, 3) => colours::YCBCR,
            (Some(colours::RGB | colours::YCBCR), _, 1) => colours::BLACK_IS_ZERO,
            (Some(stated), ..) => stated,
            (None, Compression::Fax(_), _) => colours::WHITE_IS_ZERO,
            (None, _, ..3) => colours::BLACK_IS_ZERO,
            (None, ..) => colours::RGB,
        };
        let is_planar = channels > 1 && tags.number(tag::PLANAR) == Some(2);
        let channels = channels as usize;
        Ok(Self {
            file,
            tags,
            size,
            compression,
            photometric,
            channels,
            bits,
            is_planar,
            is_tiled: tile.is_some(),
            block_size,
        })
    }

    /// Returns the dots to the inch, across and down.
    pub fn resolution(&self) -> Option<(f32, f32)> {
        let per_inch = if self.tags.number(tag::RESOLUTION_UNIT) == Some(3) { 2.54 } else { 1.0 };
        let dots = |tag| self.tags.fractions(tag, self.file).first().map(|dots| dots * per_inch);
        dots(tag::X_RESOLUTION)
            .zip(dots(tag::Y_RESOLUTION))
            .filter(|(across, down)| (0.25..=4.0).contains(&(across / down)))
    }

    pub fn orientation(&self) -> Orientation {
        self.tags.orientation().unwrap_or(Orientation::NoTransforms)
    }

    pub fn profile(&self) -> Option<&[u8]> {
        self.tags.bytes(tag::PROFILE, self.file)
    }

    pub fn blocks(&self) -> Viewed<impl Iterator<Item = Block<'a>>> {
        let either = |of_tiles, of_strips| {
            self.tags.numbers(if self.tags.has(of_tiles) { of_tiles } else { of_strips }, self.file)
        };
        let mut starts = either(tag::TILE_OFFSETS, tag::STRIP_OFFSETS);
        let mut lengths = either(tag::TILE_BYTES, tag::STRIP_BYTES);
        let (width, height) = self.size;
        let (block_width, mut block_height) = self.block_size;
        if self.compression == Compression::OldJpeg && starts.len() <= 1 && !self.is_tiled {
            // Such a file's strips are often described wrongly, or not at all.
            starts.retain(|start| *start > 0);
            starts.extend(self.tags.number(tag::OLD_JPEG_START).map(u64::from));
            lengths.clear();
            block_height = height;
        }
        let planes = if self.is_planar { self.channels } else { 1 };
        let count = planes as u64 * u64::from(width.div_ceil(block_width)) * u64::from(height.div_ceil(block_height));
        if (starts.len() as u64) < count {
            return Err(Unviewable::damaged("a part of the page is missing"));
        }
        let is_reversed = self.tags.number(tag::FILL_ORDER) == Some(2) && !self.compression.is_jpeg();
        let Self { file, is_tiled, .. } = *self;
        let places =
            iproduct!(0..planes, (0..height).step_by(block_height as usize), (0..width).step_by(block_width as usize));
        Ok(places.zip(starts).enumerate().map(move |(number, ((plane, top, left), start))| {
            let rest = file.get(start as usize..).filter(|_| start > 0).unwrap_or_default();
            let length =
                lengths.get(number).filter(|length| **length > 0).map_or(rest.len(), |length| *length as usize);
            let bytes = &rest[..length.min(rest.len())];
            let bytes = if is_reversed { bytes.iter().map(|byte| byte.reverse_bits()).collect() } else { bytes.into() };
            let rows = if is_tiled { block_height } else { block_height.min(height - top) };
            Block { corner: (left, top), size: (block_width, rows), plane, bytes }
        }))
    }

    pub fn picture(&self) -> Viewed<Picture> {
        let (width, height) = self.size;
        let mut noisy_rows = 0;
        let samples = self.samples(|block| self.decompress(block, &mut noisy_rows))?;
        if u64::from(noisy_rows) * 1000 > NOISY_ROWS_IN_1000 * u64::from(height.max(100)) {
            return Err(Unviewable::damaged(format!("{noisy_rows} of its {height} rows are unreadable")));
        }
        // A fax in standard mode has half as many rows to the inch as columns.
        let stretch = self.resolution().map_or(1.0, |(across, down)| across / down);
        let shown = (width, ((height as f32 * stretch).round() as u32).max(1));
        Ok(Picture { shown, orientation: self.orientation(), ..self.interpret(samples)? })
    }
}
