//! Any page of a TIFF. The library has no fill order, palette or Group 3, so those are dealt with around it.

use std::{
    io::{Cursor, Read, Seek},
    ops::Range,
};

use image::{DynamicImage, GrayImage, RgbImage, RgbaImage, metadata::Orientation};
use tiff::{
    ColorType,
    decoder::{Decoder, DecodingResult, ifd::Value},
    tags::{ByteOrder, Tag},
};

use super::{
    fax::Fax,
    thumbnail::{Decoded, Unviewable, check_size},
};

const MAX_PAGES: u32 = 10_000;
const BLACK_IS_ZERO: u16 = 1;
const PALETTE: u16 = 3;
const T4_OPTIONS: Tag = Tag::Unknown(292);

/// The first page's size, and the number of pages.
pub fn outline(file: impl Read + Seek) -> Option<((u32, u32), u32)> {
    let mut decoder = Decoder::new(file).ok()?;
    let size = decoder.dimensions().ok()?;
    let mut pages = 1;
    while pages < MAX_PAGES && decoder.more_images() && decoder.next_image().is_ok() {
        pages += 1;
    }
    Some((size, pages))
}

fn open(bytes: &[u8], page: u32) -> Result<Decoder<Cursor<&[u8]>>, Unviewable> {
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    decoder.seek_to_image(page as usize - 1)?;
    Ok(decoder)
}

pub fn decode(mut bytes: Vec<u8>, page: u32) -> Result<Decoded, Unviewable> {
    let mut tags = open(&bytes, page)?;
    let (width, height) = tags.dimensions()?;
    check_size(width, height, 1)?;
    let size = shown_size(&mut tags, (width, height));
    let mut number = |tag| tags.find_tag_unsigned::<u32>(tag).ok().flatten();
    let [orientation, compression, photometric, fill_order, fax_options, strip_rows] = [
        Tag::Orientation,
        Tag::Compression,
        Tag::PhotometricInterpretation,
        Tag::FillOrder,
        T4_OPTIONS,
        Tag::RowsPerStrip,
    ]
    .map(&mut number);
    let strips = strips(&mut tags, bytes.len());
    let palette = tags.find_tag_unsigned_vec::<u16>(Tag::ColorMap)?.filter(|_| photometric == Some(PALETTE.into()));
    let order = tags.byte_order();
    let directory = tags.ifd_pointer().map_or(0, |pointer| pointer.0 as usize);
    if fill_order == Some(2) {
        let span = strips.iter().map(|strip| strip.len()).sum::<usize>() <= bytes.len();
        strips.iter().filter(|_| span).flat_map(Range::clone).for_each(|at| bytes[at] = bytes[at].reverse_bits());
    }
    if palette.is_some() {
        call_palette_grey(&mut bytes[directory..], order);
    }
    let fax = Fax::of(compression, fax_options).filter(|_| !strips.is_empty());
    let pixels = match fax {
        Some(fax) => {
            let strips = strips.into_iter().map(|strip| &bytes[strip]);
            let mut page = fax.decode(strips, (width, height), strip_rows.unwrap_or(height))?;
            if photometric == Some(BLACK_IS_ZERO.into()) {
                image::imageops::invert(&mut page);
            }
            page.into()
        }
        None => read_pixels(open(&bytes, page)?, palette, compression == Some(7))?,
    };
    let orientation =
        orientation.and_then(|value| Orientation::from_exif(value as u8)).unwrap_or(Orientation::NoTransforms);
    Ok(Decoded { pixels, size, orientation, profile: None })
}

/// A fax in standard mode has half as many rows to the inch as columns.
fn shown_size(tags: &mut Decoder<Cursor<&[u8]>>, (width, height): (u32, u32)) -> (u32, u32) {
    let [across, down] = [Tag::XResolution, Tag::YResolution].map(|tag| match tags.find_tag(tag) {
        Ok(Some(Value::Rational(dots, length))) => f64::from(dots) / f64::from(length),
        _ => f64::NAN,
    });
    let stretch = Some(across / down).filter(|stretch| (0.25..=4.0).contains(stretch)).unwrap_or(1.0);
    (width, (f64::from(height) * stretch).round() as u32)
}

fn strips(tags: &mut Decoder<Cursor<&[u8]>>, file_bytes: usize) -> Vec<Range<usize>> {
    let [starts, lengths] = [Tag::StripOffsets, Tag::StripByteCounts]
        .map(|tag| tags.find_tag_unsigned_vec::<usize>(tag).ok().flatten().unwrap_or_default());
    let strips = starts.into_iter().zip(lengths);
    strips.map(|(start, length)| start.min(file_bytes)..start.saturating_add(length).min(file_bytes)).collect()
}

/// Rewrites the directory's entry, so that the library hands over a palette's indexes as if they were greys.
fn call_palette_grey(directory: &mut [u8], order: ByteOrder) {
    let entry = |value: u16| match order {
        ByteOrder::LittleEndian => [262, 3, 1, 0, value].map(u16::to_le_bytes).concat(),
        ByteOrder::BigEndian => [262, 3, 0, 1, value].map(u16::to_be_bytes).concat(),
    };
    if let Some(at) = memchr::memmem::find(directory, &entry(PALETTE)) {
        directory[at..at + 10].copy_from_slice(&entry(BLACK_IS_ZERO));
    }
}

fn read_pixels(
    mut decoder: Decoder<Cursor<&[u8]>>,
    palette: Option<Vec<u16>>,
    is_jpeg: bool,
) -> Result<DynamicImage, Unviewable> {
    let ((width, height), colour) = (decoder.dimensions()?, decoder.colortype()?);
    let unsupported = || Unviewable(format!("its colours, {colour:?}, are not supported"));
    let channels = usize::from(colour.num_samples());
    let bits = colour.bit_depth();
    check_size(
        width,
        height,
        (channels as u64 * u64::from(bits.div_ceil(8))).max(if palette.is_some() { 3 } else { 1 }),
    )?;
    let is_planar = channels > 1 && decoder.find_tag_unsigned::<u16>(Tag::PlanarConfiguration)? == Some(2);
    let mut result = DecodingResult::U8(Vec::new());
    decoder.read_image_to_buffer(&mut result)?;
    let mut samples = match result {
        DecodingResult::U8(packed) if matches!(bits, 1 | 2 | 4) && channels == 1 => {
            unpack(&packed, width as usize, bits)
        }
        DecodingResult::U8(samples) if bits == 8 => samples,
        DecodingResult::U16(samples) if bits == 16 => samples.into_iter().map(|sample| (sample >> 8) as u8).collect(),
        _ => return Err(unsupported()),
    };
    if is_planar {
        let plane = samples.len() / channels;
        samples = (0..plane * channels).map(|at| samples[at % channels * plane + at / channels]).collect();
    }
    let map = |convert: &dyn Fn(&[u8]) -> [u8; 3]| {
        RgbImage::from_raw(width, height, samples.chunks_exact(channels).flat_map(convert).collect()).map(Into::into)
    };
    let top = (1u16 << bits.min(8)) - 1;
    let pixels = match (colour, palette) {
        (ColorType::Gray(..=8), Some(palette)) if palette.len() == 3 << bits => {
            map(&|index| [0, 1, 2].map(|band| (palette[(band << bits) + usize::from(index[0])] >> 8) as u8))
        }
        (ColorType::Gray(_), None) => {
            samples.iter_mut().for_each(|grey| *grey = (u16::from(*grey) * 255 / top) as u8);
            GrayImage::from_raw(width, height, samples).map(Into::into)
        }
        (ColorType::GrayA(_) | ColorType::Multiband { .. }, _) => map(&|pixel| [pixel[0]; 3]),
        (ColorType::RGB(_), _) => RgbImage::from_raw(width, height, samples).map(Into::into),
        (ColorType::RGBA(_), _) => RgbaImage::from_raw(width, height, samples).map(Into::into),
        (ColorType::CMYK(_) | ColorType::CMYKA(_), _) => {
            map(&|ink| [0, 1, 2].map(|band| (u16::from(!ink[band]) * u16::from(!ink[3]) / 255) as u8))
        }
        (ColorType::YCbCr(_), _) if is_jpeg => map(&|pixel| {
            let luma = f32::from(pixel[0]);
            let blue = f32::from(pixel[1]) - 128.0;
            let red = f32::from(pixel[2]) - 128.0;
            [luma + 1.402 * red, luma - 0.344 * blue - 0.714 * red, luma + 1.772 * blue]
                .map(|value| value.round() as u8)
        }),
        _ => None,
    };
    pixels.ok_or_else(unsupported)
}

/// One byte for each sample. Every row starts on a whole byte.
fn unpack(packed: &[u8], width: usize, bits: u8) -> Vec<u8> {
    let mask = (1 << bits) - 1;
    let bits = usize::from(bits);
    let rows = packed.chunks_exact((width * bits).div_ceil(8));
    rows.flat_map(|row| (0..width).map(move |x| row[x * bits / 8] >> (8 - bits - x * bits % 8) & mask)).collect()
}
