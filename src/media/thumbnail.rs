//! A picture as a small JPEG, the right way up.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer, images::Image};
use image::{DynamicImage, GrayImage, RgbImage, metadata::Orientation};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

use super::{decode, tiff};

/// The most memory that a decoded picture may take.
pub const MAX_DECODED_BYTES: u64 = 256 << 20;
const QUALITY: u8 = 82;
/// A larger profile would outweigh the picture.
const MAX_PROFILE_BYTES: usize = 8 << 10;

/// Why a file has no thumbnail.
#[derive(Clone, Debug)]
pub struct Unviewable(pub String);

impl<E: std::error::Error> From<E> for Unviewable {
    fn from(error: E) -> Self {
        Self(format!("it cannot be decoded: {}", error.to_string().trim()))
    }
}

pub struct Decoded {
    pub pixels: DynamicImage,
    /// The shape to show it in, before it is turned. A fax's pixels are not square.
    pub size: (u32, u32),
    pub orientation: Orientation,
    pub profile: Option<Vec<u8>>,
}

pub fn check_size(width: u32, height: u32, bytes_per_pixel: u64) -> Result<(), Unviewable> {
    match (u64::from(width) * u64::from(height)).saturating_mul(bytes_per_pixel) {
        1..=MAX_DECODED_BYTES => Ok(()),
        _ => Err(Unviewable(format!("a picture of {width} x {height} pixels cannot be decoded within 256 MiB"))),
    }
}

pub fn can_decode(content_type: &str) -> bool {
    matches!(content_type, "image/jpeg" | "image/png" | "image/webp" | "image/gif" | "image/bmp" | "image/tiff")
}

/// Fits page `page`, counted from 1, into a square of `side` pixels. It is never enlarged.
pub fn thumbnail(content_type: &str, bytes: Vec<u8>, side: u32, page: u32) -> Result<Vec<u8>, Unviewable> {
    let make = AssertUnwindSafe(|| {
        let decoded = match content_type {
            "image/jpeg" => decode::jpeg(&bytes, side),
            "image/tiff" => tiff::decode(bytes, page),
            _ => decode::other(&bytes),
        };
        encode(decoded?, side)
    });
    catch_unwind(make).unwrap_or_else(|_| Err(Unviewable("it cannot be decoded".into())))
}

fn encode(
    Decoded { pixels, size: (width, height), orientation, profile }: Decoded,
    side: u32,
) -> Result<Vec<u8>, Unviewable> {
    let scale = (f64::from(side) / f64::from(width.max(height))).min(1.0);
    let [width, height] = [width, height].map(|length| ((f64::from(length) * scale).round() as u32).max(1));
    let has_colour = pixels.color().has_color() || pixels.has_alpha();
    let from = (pixels.width(), pixels.height());
    let (samples, pixel_type, colour) = match has_colour {
        true => (on_white(pixels).into_raw(), PixelType::U8x3, ColorType::Rgb),
        false => (pixels.into_luma8().into_raw(), PixelType::U8, ColorType::Luma),
    };
    let source = Image::from_vec_u8(from.0, from.1, samples, pixel_type)?;
    let mut small = Image::new(width, height, pixel_type);
    let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom));
    Resizer::new().resize(&source, &mut small, &options)?;
    let small: Option<DynamicImage> = match has_colour {
        true => RgbImage::from_raw(width, height, small.into_vec()).map(Into::into),
        false => GrayImage::from_raw(width, height, small.into_vec()).map(Into::into),
    };
    let mut small = small.expect("the buffer was made for this size");
    let mut jpeg = Vec::new();
    small.apply_orientation(orientation);
    let mut encoder = Encoder::new(&mut jpeg, QUALITY);
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    let fits =
        |profile: &Vec<u8>| has_colour && profile.len() <= MAX_PROFILE_BYTES && profile.get(16..20) == Some(b"RGB ");
    profile.filter(fits).map(|profile| encoder.add_icc_profile(&profile)).transpose()?;
    encoder.encode(small.as_bytes(), small.width() as u16, small.height() as u16, colour)?;
    Ok(jpeg)
}

/// JPEG has no transparency, and what is transparent in a scan or a signature is paper.
fn on_white(pixels: DynamicImage) -> RgbImage {
    if !pixels.has_alpha() {
        return pixels.into_rgb8();
    }
    let pixels = pixels.into_rgba8();
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue, alpha] = pixels.get_pixel(x, y).0.map(u32::from);
        [red, green, blue].map(|value| (255 - (255 - value) * alpha / 255) as u8).into()
    })
}
