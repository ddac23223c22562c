//! What a page's samples mean.

use super::Page;
use crate::media::{
    Unviewable, Viewed,
    colour::{Colours, lab_to_srgb},
    decode::check_size,
    picture::{Alpha, Channels, Picture, on_paper},
    tiff::tag,
};

pub const WHITE_IS_ZERO: u32 = 0;
pub const BLACK_IS_ZERO: u32 = 1;
pub const RGB: u32 = 2;
const PALETTE: u32 = 3;
const INKS: u32 = 5;
pub const YCBCR: u32 = 6;
const SIGNED_LAB: u32 = 8;
const LAB: u32 = 9;

impl Page<'_> {
    pub(super) fn interpret(&self, mut samples: Vec<u8>) -> Viewed<Picture> {
        let mut stride = self.channels;
        let alpha = match self.tags.numbers(tag::EXTRA_SAMPLES, self.file).first() {
            Some(0) => None,
            Some(1) => Some(Alpha::Premultiplied),
            _ => Some(Alpha::Straight),
        };
        let mut recolour = |convert: &dyn Fn([u8; 3]) -> [u8; 3]| {
            for pixel in samples.chunks_mut(self.channels).filter_map(|pixel| pixel.first_chunk_mut()) {
                *pixel = convert(*pixel);
            }
            Channels::Rgb
        };
        let channels = match (self.photometric, stride) {
            (WHITE_IS_ZERO, 1) => {
                samples.iter_mut().for_each(|grey| *grey = !*grey);
                Channels::Grey
            }
            (WHITE_IS_ZERO, _) => {
                let is_premultiplied = alpha == Some(Alpha::Premultiplied);
                let invert = |pixel: &mut [u8]| {
                    pixel[0] = if is_premultiplied { pixel[1] } else { 255 }.saturating_sub(pixel[0])
                };
                samples.chunks_mut(stride).for_each(invert);
                Channels::Grey
            }
            (BLACK_IS_ZERO, _) => Channels::Grey,
            (RGB, 3..) => Channels::Rgb,
            (PALETTE, _) if self.bits <= 8 => {
                stride += 2;
                check_size(self.size, stride as u64)?;
                let palette = self.palette()?;
                let pixels = samples.chunks(self.channels);
                samples = pixels
                    .flat_map(|pixel| palette[usize::from(pixel[0])].iter().chain(&pixel[1..]).copied())
                    .collect();
                Channels::Rgb
            }
            (INKS, 4..) if self.tags.number(tag::INK_SET) != Some(2) => Channels::Cmyk,
            (YCBCR, 3..) => recolour(&self.ycbcr()),
            (SIGNED_LAB | LAB, 3..) => recolour(&|[lightness, first, second]| {
                let signed =
                    |sample: u8| f32::from((sample ^ if self.photometric == LAB { 0x80 } else { 0 }).cast_signed());
                lab_to_srgb(f32::from(lightness) / 2.55, signed(first), signed(second))
            }),
            (other, _) => {
                return Err(Unviewable::foreign(format!("it has {stride} samples of the TIFF colour model {other}")));
            }
        };
        let colours = Colours::of_profile(self.profile().map(Vec::from));
        Ok(Picture { colours, ..Picture::new(on_paper(samples, channels, stride, alpha), channels, self.size) })
    }

    /// Returns the colour of each index, as that is scaled to a byte.
    fn palette(&self) -> Viewed<Vec<[u8; 3]>> {
        let values = self.tags.numbers(tag::PALETTE, self.file);
        let count = 1 << self.bits;
        if values.len() < 3 * count {
            return Err(Unviewable::damaged("its palette is missing"));
        }
        // Some scanners write values up to 255, not 65,535.
        let shift = if values.iter().any(|value| *value > 255) { 8 } else { 0 };
        let colour = |index: usize| [0, 1, 2].map(|band| (values[band * (values.len() / 3) + index] >> shift) as u8);
        Ok((0..256).map(|sample| colour((sample * (count - 1) + 127) / 255)).collect())
    }

    fn ycbcr(&self) -> impl Fn([u8; 3]) -> [u8; 3] + use<> {
        let stated = |tag| if self.compression.is_jpeg() { Vec::new() } else { self.tags.fractions(tag, self.file) };
        let [red, green, blue] = stated(tag::LUMA_WEIGHTS).try_into().unwrap_or([0.299, 0.587, 0.114]);
        let levels = stated(tag::BLACK_AND_WHITE).try_into().unwrap_or([0.0, 255.0, 128.0, 255.0, 128.0, 255.0]);
        move |pixel| {
            let [luma, to_blue, to_red] = [(0, 255.0), (1, 127.0), (2, 127.0)].map(|(band, range)| {
                (f32::from(pixel[band]) - levels[2 * band]) * range / (levels[2 * band + 1] - levels[2 * band])
            });
            let of_red = luma + to_red * (2.0 - 2.0 * red);
            let of_blue = luma + to_blue * (2.0 - 2.0 * blue);
            [of_red, (luma - red * of_red - blue * of_blue) / green, of_blue].map(|value| (value + 0.5) as u8)
        }
    }
}
