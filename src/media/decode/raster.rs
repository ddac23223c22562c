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
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(refusal)?;
    let size = decoder.dimensions();
    check_size(size, decoder.color_type().bytes_per_pixel().into())?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let colours = Colours::of_profile(decoder.icc_profile().ok().flatten());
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

fn refusal(error: ImageError) -> Unviewable {
    Unviewable { is_foreign: matches!(error, ImageError::Unsupported(_)), ..error.into() }
}
