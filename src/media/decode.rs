//! Decoding JPEG, at a fraction of its size where that will do, and the formats that need no special care.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageReader, Limits, RgbImage, metadata::Orientation};
use zune_jpeg::{
    JpegDecoder,
    zune_core::{
        bytestream::ZCursor,
        colorspace::ColorSpace,
        options::{DecoderOptions, JpegScale},
    },
};

use super::thumbnail::{Decoded, MAX_DECODED_BYTES, Unviewable, check_size};

/// Far above any camera. Even a reduced decode reads every block.
const MAX_JPEG_PIXELS: u64 = 300_000_000;

pub fn jpeg(bytes: &[u8], side: u32) -> Result<Decoded, Unviewable> {
    let options = DecoderOptions::default().set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
    let options = options.set_strict_mode(false).jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut headers = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    headers.decode_headers()?;
    let (width, height) = headers.dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32));
    if headers.buffers_all_coefficients() == Some(true) || u64::from(width) * u64::from(height) > MAX_JPEG_PIXELS {
        check_size(width, height, 4)?;
    }
    let scale = match width.max(height) / side {
        ..2 => None,
        2..4 => Some(JpegScale::Half),
        4..8 => Some(JpegScale::Quarter),
        8.. => Some(JpegScale::Eighth),
    };
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.jpeg_set_scale(scale));
    let samples = decoder.decode()?;
    let pixels = decoder
        .output_dimensions()
        .and_then(|(width, height)| RgbImage::from_raw(width as u32, height as u32, samples));
    let orientation = headers.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok(Decoded {
        pixels: pixels.ok_or_else(|| Unviewable("its colours cannot be decoded".into()))?.into(),
        size: (width, height),
        orientation: orientation.unwrap_or(Orientation::NoTransforms),
        profile: headers.icc_profile(),
    })
}

pub fn other(bytes: &[u8]) -> Result<Decoded, Unviewable> {
    let mut reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder()?;
    let size = decoder.dimensions();
    check_size(size.0, size.1, decoder.color_type().bytes_per_pixel().into())?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let profile = decoder.icc_profile();
    Ok(Decoded { pixels: DynamicImage::from_decoder(decoder)?, size, orientation, profile: profile.ok().flatten() })
}
