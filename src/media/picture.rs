//! Decoded pixels, and their way to a JPEG that is small, upright and sRGB.

use bytes::Bytes;
use fast_image_resize::{
    FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer,
    images::{TypedImage, TypedImageRef},
    pixels::{U8, U8x3, U8x4},
};
use image::{DynamicImage, GrayImage, RgbImage, metadata::Orientation};
use jpeg_encoder::{ChromaSubsamplingMethod, ColorType, Encoder, SamplingFactor};

use super::{Unviewable, Viewed, colour::Colours};

const QUALITY: u8 = 82;

pub type Size = (u32, u32);

/// The samples of a pixel, by their number. In `Cmyk`, 0 is no ink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channels {
    Grey = 1,
    Rgb = 3,
    Cmyk = 4,
}

pub struct Picture {
    /// A byte each, in rows from the top.
    pub samples: Vec<u8>,
    pub channels: Channels,
    pub size: Size,
    /// The size to show it in, before it is turned. A fax's pixels are not square, and a decoder may have reduced it.
    pub shown: Size,
    pub orientation: Orientation,
    pub colours: Colours,
}

/// Scales a shape so that its longer side is `side`.
pub fn scaled((width, height): (f64, f64), side: u32) -> Size {
    let scale = f64::from(side) / width.max(height);
    [width, height].map(|length| ((length * scale).round() as u32).max(1)).into()
}

/// Drops the samples that follow a pixel's colours. Where the first of them is `alpha`, what is transparent becomes
/// paper, as in a scan or a signature.
pub fn on_paper(mut samples: Vec<u8>, channels: Channels, stride: usize, alpha: Option<Alpha>) -> Vec<u8> {
    let colours = channels as usize;
    if stride == colours {
        return samples;
    }
    let paper = if channels == Channels::Cmyk { 0 } else { 255 };
    let pixels = samples.len() / stride;
    for pixel in 0..pixels {
        let opacity = alpha.map_or(255, |_| u32::from(samples[pixel * stride + colours]));
        let weight = if alpha == Some(Alpha::Premultiplied) { 255 } else { opacity };
        for channel in 0..colours {
            let blend = u32::from(samples[pixel * stride + channel]) * weight + paper * (255 - opacity);
            samples[pixel * colours + channel] = ((blend + 127) / 255).min(255) as u8;
        }
    }
    samples.truncate(pixels * colours);
    samples
}

#[derive(Clone, Copy, PartialEq)]
pub enum Alpha {
    Straight,
    Premultiplied,
}

impl Picture {
    pub fn new(samples: Vec<u8>, channels: Channels, size: Size) -> Self {
        Self { samples, channels, size, shown: size, orientation: Orientation::NoTransforms, colours: Colours::Srgb }
    }

    /// Fits it into a square of `side` pixels. It is never enlarged.
    pub fn thumbnail(self, side: u32) -> Viewed<Bytes> {
        let (width, height) = self.shown;
        let size = scaled((width.into(), height.into()), side.min(width.max(height)));
        let may_be_dithered = 2 * self.size.0 < 3 * size.0;
        let (mut small, orientation) = self.resized(size)?.into_srgb()?;
        small.apply_orientation(orientation);
        jpeg(&small, QUALITY, may_be_dithered).map(Into::into)
    }

    fn resized(self, size: Size) -> Viewed<Self> {
        let samples = match self.channels {
            _ if size == self.size => return Ok(self),
            Channels::Grey => self.samples_at::<U8>(size)?,
            Channels::Rgb => self.samples_at::<U8x3>(size)?,
            Channels::Cmyk => self.samples_at::<U8x4>(size)?,
        };
        Ok(Self { samples, size, ..self })
    }

    /// The untyped `resize` would be compiled for a dozen kinds of pixel.
    fn samples_at<P: PixelTrait>(&self, (width, height): Size) -> Viewed<Vec<u8>> {
        let source = TypedImageRef::<P>::from_buffer(self.size.0, self.size.1, &self.samples)?;
        let mut samples = vec![0; width as usize * height as usize * self.channels as usize];
        let mut small = TypedImage::<P>::from_buffer(width, height, &mut samples)?;
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::CatmullRom)).use_alpha(false);
        Resizer::new().resize_typed(&source, &mut small, &options)?;
        Ok(samples)
    }

    /// Returns it in grey or RGB, with the turn that it still needs.
    pub fn into_srgb(self) -> Viewed<(DynamicImage, Orientation)> {
        let (width, height) = self.size;
        let samples = self.colours.to_srgb(self.samples, self.channels);
        let image = match self.channels {
            Channels::Grey => GrayImage::from_raw(width, height, samples).map(Into::into),
            Channels::Rgb | Channels::Cmyk => RgbImage::from_raw(width, height, samples).map(Into::into),
        };
        Ok((image.ok_or_else(|| Unviewable::damaged("pixels are missing"))?, self.orientation))
    }
}

pub fn jpeg(image: &DynamicImage, quality: u8, may_be_dithered: bool) -> Viewed<Vec<u8>> {
    let mut jpeg = Vec::new();
    let mut encoder = Encoder::new(&mut jpeg, quality);
    encoder.set_sampling_factor(SamplingFactor::R_4_2_0);
    if may_be_dithered {
        // The quicker default takes every other pixel's colour, which loses one ink of a pair.
        encoder.set_chroma_subsampling_method(ChromaSubsamplingMethod::Average);
    }
    let colour = if image.color().has_color() { ColorType::Rgb } else { ColorType::Luma };
    encoder.encode(image.as_bytes(), image.width().try_into()?, image.height().try_into()?, colour)?;
    Ok(jpeg)
}
