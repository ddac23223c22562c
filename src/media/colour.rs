//! From a file's colours to sRGB.

use moxcms::{ColorProfile, DataColorSpace, Layout, TransformOptions};
use serde::{Deserialize, Serialize};

use super::picture::Channels;

/// The brightness at which HDR shows a white page, by ITU-R BT.2408.
const PAPER_NITS: f32 = 203.0;
/// In linear light, where paper is 1. What is brighter is compressed.
const KNEE: f32 = 0.5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Colours {
    Srgb,
    Icc(Vec<u8>),
    /// The samples give light when they are raised to this.
    Power(f32),
    /// As video and HEIF name them.
    Named(Primaries, Transfer),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Primaries {
    Bt709,
    DisplayP3,
    Bt2020,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transfer {
    Standard,
    Pq,
    Hlg,
}

impl Colours {
    pub fn of_profile(profile: Option<Vec<u8>>) -> Self {
        profile.map_or(Self::Srgb, Self::Icc)
    }

    /// From the code points of ITU-T H.273.
    pub fn of_codes(primaries: u16, transfer: u16) -> Self {
        let primaries = match primaries {
            9 => Primaries::Bt2020,
            11 | 12 => Primaries::DisplayP3,
            _ => Primaries::Bt709,
        };
        let transfer = match transfer {
            16 => Transfer::Pq,
            18 => Transfer::Hlg,
            _ => Transfer::Standard,
        };
        Self::Named(primaries, transfer)
    }

    /// Grey stays grey, and CMYK becomes RGB. As in a browser, a profile that is broken or for other channels counts
    /// as none.
    pub fn to_srgb(&self, samples: Vec<u8>, channels: Channels) -> Vec<u8> {
        let converted = match *self {
            Self::Icc(ref profile) => through_profile(profile, &samples, channels),
            Self::Power(power) => {
                let table: [u8; 256] = std::array::from_fn(|sample| srgb_sample((sample as f32 / 255.0).powf(power)));
                Some(samples.iter().map(|sample| table[usize::from(*sample)]).collect())
            }
            Self::Srgb | Self::Named(Primaries::Bt709, Transfer::Standard) => None,
            Self::Named(primaries, transfer) => {
                (channels == Channels::Rgb).then(|| named(&samples, primaries, transfer))
            }
        };
        converted.unwrap_or_else(|| match channels {
            Channels::Cmyk => samples.as_chunks().0.iter().flat_map(plain_inks).collect(),
            Channels::Grey | Channels::Rgb => samples,
        })
    }
}

fn plain_inks(&[cyan, magenta, yellow, black]: &[u8; 4]) -> [u8; 3] {
    [cyan, magenta, yellow].map(|ink| (u16::from(!ink) * u16::from(!black) / 255) as u8)
}

fn through_profile(profile: &[u8], samples: &[u8], channels: Channels) -> Option<Vec<u8>> {
    let profile = ColorProfile::new_from_slice(profile).ok()?;
    let layout = match (channels, profile.color_space) {
        (Channels::Grey, DataColorSpace::Gray) => Layout::Gray,
        (Channels::Rgb, DataColorSpace::Rgb) => Layout::Rgb,
        // The library's name for any four channels.
        (Channels::Cmyk, DataColorSpace::Cmyk) => Layout::Rgba,
        _ => return None,
    };
    let srgb = ColorProfile::new_srgb();
    let transform = profile.create_transform_8bit(layout, &srgb, Layout::Rgb, TransformOptions::default()).ok()?;
    let mut rgb = vec![0; samples.len() / channels as usize * 3];
    transform.transform(samples, &mut rgb).ok()?;
    Some(if channels == Channels::Grey { rgb.into_iter().skip(1).step_by(3).collect() } else { rgb })
}

fn named(samples: &[u8], primaries: Primaries, transfer: Transfer) -> Vec<u8> {
    let to_bt709 = match primaries {
        Primaries::Bt709 => [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
        Primaries::DisplayP3 => [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
        Primaries::Bt2020 => [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    };
    let light: [f32; 256] = std::array::from_fn(|sample| transfer.light(sample as f32 / 255.0));
    let convert = |pixel: &[u8; 3]| {
        let pixel = pixel.map(|sample| light[usize::from(sample)]);
        let pixel = to_bt709.map(|row| dot(row, pixel));
        let peak = pixel.into_iter().fold(KNEE, f32::max);
        let gain = if transfer == Transfer::Standard { 1.0 } else { (1.0 - (1.0 - KNEE) * KNEE / peak) / peak };
        pixel.map(|value| srgb_sample(value * gain))
    };
    samples.as_chunks().0.iter().flat_map(convert).collect()
}

impl Transfer {
    fn light(self, signal: f32) -> f32 {
        match self {
            Self::Standard if signal <= 0.04045 => signal / 12.92,
            Self::Standard => ((signal + 0.055) / 1.055).powf(2.4),
            Self::Pq => {
                let root = signal.powf(1.0 / 78.843_75);
                let ratio = (root - 0.835_937_5).max(0.0) / (18.851_562 - 18.6875 * root);
                ratio.powf(1.0 / 0.159_301_76) * 10_000.0 / PAPER_NITS
            }
            Self::Hlg => {
                let high = || (((signal - 0.559_910_7) / 0.178_832_77).exp() + 0.284_668_92) / 12.0;
                let scene = if signal <= 0.5 { signal * signal / 3.0 } else { high() };
                // As a screen of 1,000 nits shows it.
                scene.powf(1.2) * 1000.0 / PAPER_NITS
            }
        }
    }
}

fn dot(left: [f32; 3], right: [f32; 3]) -> f32 {
    left[0] * right[0] + left[1] * right[1] + left[2] * right[2]
}

fn srgb_sample(light: f32) -> u8 {
    let signal = if light <= 0.003_130_8 { 12.92 * light } else { 1.055 * light.powf(1.0 / 2.4) - 0.055 };
    (signal * 255.0).round() as u8
}

/// From CIE L*a*b* under D50, with L from 0 to 100.
pub fn lab_to_srgb(lightness: f32, red_green: f32, yellow_blue: f32) -> [u8; 3] {
    let middle = (lightness + 16.0) / 116.0;
    let expand = |root: f32| if root > 6.0 / 29.0 { root.powi(3) } else { (root - 4.0 / 29.0) * 108.0 / 841.0 };
    let xyz =
        [0.9642 * expand(middle + red_green / 500.0), expand(middle), 0.8249 * expand(middle - yellow_blue / 200.0)];
    [[3.1339, -1.6169, -0.4906], [-0.9788, 1.9161, 0.0335], [0.0719, -0.229, 1.4052]]
        .map(|row| srgb_sample(dot(row, xyz)))
}
