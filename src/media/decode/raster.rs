//! PNG, WebP, GIF and BMP.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, metadata::Orientation};

use super::{MAX_DECODED_BYTES, check_size};
use crate::media::{
    Unviewable, Viewed,
    colour::Colours,
    picture::{Alpha, Channels, Picture, on_paper},
};

pub fn picture(bytes: &[u8]) -> Viewed<Picture> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    let is_bitmap = reader.format() == Some(ImageFormat::Bmp);
    // A WebP has its orientation last, and the library does not miss that.
    if let [b'R', b'I', b'F', b'F', a, b, c, d, rest @ ..] = bytes
        && rest.len() + 1 < u32::from_le_bytes([*a, *b, *c, *d]) as usize
    {
        return Err(Unviewable::damaged("it breaks off"));
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(refusal)?;
    let size = decoder.dimensions();
    check_size(size, decoder.color_type().bytes_per_pixel().into())?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let colours = png_colours(bytes).unwrap_or_else(|| Colours::of_profile(decoder.icc_profile().ok().flatten()));
    let image = DynamicImage::from_decoder(decoder).map_err(refusal)?;
    let stride = usize::from(image.color().channel_count());
    let (samples, channels) = match stride {
        1 => (image.into_luma8().into_raw(), Channels::Grey),
        2 => (image.into_luma_alpha8().into_raw(), Channels::Grey),
        3 => (image.into_rgb8().into_raw(), Channels::Rgb),
        _ => (image.into_rgba8().into_raw(), Channels::Rgb),
    };
    // Many programs declare an alpha in a bitmap, and leave it at 0.
    let is_unused = is_bitmap && samples.iter().skip(3).step_by(4).all(|alpha| *alpha == 0);
    let samples = on_paper(samples, channels, stride, (!is_unused).then_some(Alpha::Straight));
    Ok(Picture { orientation, colours, ..Picture::new(samples, channels, size) })
}

/// Returns the content of a chunk that comes before a PNG's pixels.
fn png_chunk<'a>(file: &'a [u8], wanted: &[u8; 4]) -> Option<&'a [u8]> {
    let mut rest = file.strip_prefix(b"\x89PNG\r\n\x1a\n")?;
    loop {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        match rest.get(4..8).filter(|kind| *kind != b"IDAT")? {
            kind if kind == wanted => return rest.get(8..8 + length),
            _ => rest = rest.get(12 + length..)?,
        }
    }
}

/// For a PNG that states them otherwise than by a profile.
fn png_colours(file: &[u8]) -> Option<Colours> {
    if let Some([primaries, transfer, ..]) = png_chunk(file, b"cICP") {
        return Some(Colours::of_codes((*primaries).into(), (*transfer).into()));
    }
    let gamma = png_chunk(file, b"gAMA").filter(|_| png_chunk(file, b"iCCP").or(png_chunk(file, b"sRGB")).is_none())?;
    let power = 100_000.0 / u32::from_be_bytes(*gamma.first_chunk()?) as f32;
    // Writers say 2.2 for sRGB.
    ((0.1..10.0).contains(&power) && (power - 2.2).abs() > 0.1).then_some(Colours::Power(power))
}

/// Returns a PNG's dots to the inch, across and down.
pub fn resolution(file: &[u8]) -> Option<(f32, f32)> {
    let ([across, down], [1]) = png_chunk(file, b"pHYs")?.as_chunks() else { return None };
    Some([across, down].map(|per_metre| u32::from_be_bytes(*per_metre) as f32 * 0.0254).into())
        .filter(|_| across == down && *across != [0; 4])
}

fn refusal(error: ImageError) -> Unviewable {
    Unviewable { is_foreign: matches!(error, ImageError::Unsupported(_)), ..error.into() }
}
