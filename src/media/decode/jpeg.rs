//! JPEG, at a fraction of its size where that will do.

use image::metadata::Orientation;
use zune_jpeg::{
    JpegDecoder,
    zune_core::{
        bytestream::ZCursor,
        colorspace::ColorSpace,
        options::{DecoderOptions, JpegScale},
    },
};

use super::check_size;
use crate::media::{
    Unviewable, Viewed,
    colour::Colours,
    jpeg::{END, Segments},
    picture::{Channels, Picture, Size},
};

/// Far above any camera. Even a reduced decode reads every block.
const MAX_PIXELS: u64 = 300_000_000;

pub struct Jpeg<'a> {
    bytes: &'a [u8],
    pub headers: JpegDecoder<ZCursor<&'a [u8]>>,
    pub size: Size,
    /// As its components are stored.
    pub space: ColorSpace,
}

fn lenient() -> DecoderOptions {
    DecoderOptions::default().set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into()).set_strict_mode(false)
}

impl<'a> Jpeg<'a> {
    pub fn open(bytes: &'a [u8]) -> Viewed<Self> {
        let mut headers = JpegDecoder::new_with_options(ZCursor::new(bytes), lenient());
        // This is where 12 bits and the lossless codings are refused.
        headers.decode_headers().map_err(|error| Unviewable::foreign(Unviewable::from(error).cause))?;
        let size = headers.dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32));
        Ok(Self { bytes, space: headers.input_colorspace().unwrap_or(ColorSpace::Unknown), headers, size })
    }

    pub fn orientation(&self) -> Orientation {
        self.headers.exif().and_then(|exif| Orientation::from_exif_chunk(exif)).unwrap_or(Orientation::NoTransforms)
    }

    pub fn decode(&self, space: ColorSpace, scale: Option<JpegScale>) -> Viewed<(Vec<u8>, Size)> {
        let pixels = u64::from(self.size.0) * u64::from(self.size.1);
        if self.headers.buffers_all_coefficients() == Some(true) || scale.is_none() || pixels > MAX_PIXELS {
            check_size(self.size, space.num_components().max(self.space.num_components()) as u64)?;
        }
        let options = lenient().jpeg_set_out_colorspace(space).jpeg_set_scale(scale);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(self.bytes), options);
        // Stray bytes between headers do no harm, but a scan that breaks off would be filled with grey.
        decoder.decode_headers()?;
        decoder.set_options(options.set_strict_mode(true));
        let samples = decoder.decode().map_err(Unviewable::damaged)?;
        Ok((samples, decoder.output_dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32))))
    }
}

pub fn picture(bytes: &[u8], side: u32) -> Viewed<Picture> {
    // A scan can be whole without its end marker. A progressive or arithmetic one could then pass for whole.
    let is_sequential = || Segments::new(bytes).any(|(marker, _)| matches!(marker, 0xc0 | 0xc1));
    let ended = (!bytes.ends_with(&END) && is_sequential()).then(|| [bytes, &END].concat());
    let jpeg = Jpeg::open(ended.as_deref().unwrap_or(bytes))?;
    let scale = match jpeg.size.0.max(jpeg.size.1) / side {
        ..2 => None,
        2..4 => Some(JpegScale::Half),
        4..8 => Some(JpegScale::Quarter),
        8.. => Some(JpegScale::Eighth),
    };
    let (space, channels) = match jpeg.space {
        ColorSpace::Luma => (ColorSpace::Luma, Channels::Grey),
        ColorSpace::CMYK | ColorSpace::YCCK => (ColorSpace::CMYK, Channels::Cmyk),
        _ => (ColorSpace::RGB, Channels::Rgb),
    };
    let (mut samples, size) = jpeg.decode(space, scale)?;
    if channels == Channels::Cmyk {
        // Photoshop stores inks inverted, and all others have followed it.
        samples.iter_mut().for_each(|ink| *ink = !*ink);
    }
    let colours = Colours::of_profile(jpeg.headers.icc_profile());
    Ok(Picture { shown: jpeg.size, orientation: jpeg.orientation(), colours, ..Picture::new(samples, channels, size) })
}
