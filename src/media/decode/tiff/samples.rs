//! From blocks of any depth and layout to a byte for each sample of the page.

use super::{Block, Page, colours::YCBCR, compression::Rows};
use crate::media::{Unviewable, Viewed, decode::check_size, tiff::tag};

const SIGNED: u64 = 2;
const FLOATING: u64 = 3;

impl Page<'_> {
    pub(super) fn samples(&self, mut decompress: impl FnMut(&Block) -> Viewed<Rows>) -> Viewed<Vec<u8>> {
        let order = self.tags.order;
        match (self.tags.numbers(tag::SAMPLE_FORMAT, self.file).first().copied(), self.bits, self.channels) {
            (Some(FLOATING), 32 | 64, 1) => {
                check_size(self.size, size_of::<f32>() as u64)?;
                let read = |bytes: &[u8]| match order.number(bytes) {
                    number if bytes.len() == 4 => f32::from_bits(number as u32),
                    number => f64::from_bits(number) as f32,
                };
                let convert =
                    |row: &[u8], bits: u32, out: &mut Vec<_>| out.extend(row.chunks(bits as usize / 8).map(read));
                Ok(stretched(&self.assemble(&mut decompress, convert)?))
            }
            (Some(FLOATING | 5..), ..) => Err(Unviewable::foreign("its samples are floating-point numbers")),
            (format, ..) => {
                let is_signed = format == Some(SIGNED) && self.photometric <= super::colours::RGB;
                let mut samples =
                    self.assemble(&mut decompress, |row, bits, out| to_bytes(row, bits, order.is_big_endian, out))?;
                samples.iter_mut().filter(|_| is_signed).for_each(|sample| *sample ^= 0x80);
                Ok(samples)
            }
        }
    }

    fn assemble<T: Copy + Default>(
        &self,
        mut decompress: impl FnMut(&Block) -> Viewed<Rows>,
        convert: impl Fn(&[u8], u32, &mut Vec<T>),
    ) -> Viewed<Vec<T>> {
        let stride = self.size.0 as usize * self.channels;
        let mut page = vec![T::default(); stride * self.size.1 as usize];
        let mut converted = Vec::new();
        for block in self.blocks()? {
            let Rows { bytes, row_bytes, bits } = decompress(&block)?;
            let (left, top) = block.corner;
            let columns = block.size.0.min(self.size.0 - left) as usize;
            let targets = page.chunks_mut(stride).skip(top as usize).take(block.size.1 as usize);
            for (row, target) in bytes.chunks(row_bytes).zip(targets) {
                converted.clear();
                convert(row, bits, &mut converted);
                let target = &mut target[left as usize * self.channels..][..columns * self.channels];
                if self.is_planar {
                    target
                        .chunks_mut(self.channels)
                        .zip(&converted)
                        .for_each(|(pixel, sample)| pixel[block.plane] = *sample);
                } else {
                    target.copy_from_slice(&converted[..target.len()]);
                }
            }
        }
        Ok(page)
    }

    /// Returns how many pixels share a colour, across and down, if several do.
    pub(super) fn subsampling(&self) -> Option<(u64, u64)> {
        let unit = self.tags.numbers(tag::SUBSAMPLING, self.file).try_into().map_or((2, 2), <[u64; 2]>::into);
        Some(unit).filter(|unit| self.photometric == YCBCR && *unit != (1, 1))
    }

    /// Each unit has the brightness of its pixels, and then their one colour.
    pub(super) fn with_full_chroma(&self, block: &Block, unit: (u64, u64)) -> Viewed<Rows> {
        let is_usual = |length| matches!(length, 1 | 2 | 4);
        if self.is_planar || self.bits != 8 || self.channels != 3 || !is_usual(unit.0) || !is_usual(unit.1) {
            return Err(Unviewable::foreign("its YCbCr has an unusual layout"));
        }
        let [across, down] = [unit.0, unit.1].map(|length| length as usize);
        let [width, height] = [block.size.0, block.size.1].map(|length| length as usize);
        let unit_bytes = across * down + 2;
        let units_across = width.div_ceil(across);
        let units = self.unpack(&block.bytes, units_across * height.div_ceil(down) * unit_bytes)?;
        let pixel = |(y, x): (usize, usize)| {
            let unit = &units[(y / down * units_across + x / across) * unit_bytes..][..unit_bytes];
            [unit[y % down * across + x % across], unit[unit_bytes - 2], unit[unit_bytes - 1]]
        };
        Ok(Rows {
            bytes: itertools::iproduct!(0..height, 0..width).flat_map(pixel).collect(),
            row_bytes: 3 * width,
            bits: 8,
        })
    }
}

fn to_bytes(row: &[u8], bits: u32, is_big_endian: bool, out: &mut Vec<u8>) {
    let bits = bits as usize;
    if bits == 8 {
        out.extend_from_slice(row);
    } else if bits == 1 {
        out.extend(row.iter().flat_map(|byte| [7, 6, 5, 4, 3, 2, 1, 0].map(|shift| (byte >> shift & 1) * 255)));
    } else if bits.is_multiple_of(8) {
        out.extend(row.iter().skip(if is_big_endian { 0 } else { bits / 8 - 1 }).step_by(bits / 8));
    } else {
        let kept = bits.min(8);
        out.extend((0..8 * row.len() / bits).map(|sample| {
            let start = sample * bits;
            let window = u16::from_be_bytes([row[start / 8], row.get(start / 8 + 1).copied().unwrap_or(0)]);
            ((window << (start % 8) >> (16 - kept)) * 255 / ((1 << kept) - 1)) as u8
        }));
    }
}

/// Floating-point greys go from 0 to 1, unless they are measurements with a range of their own.
fn stretched(greys: &[f32]) -> Vec<u8> {
    let finite = greys.iter().copied().filter(|grey| grey.is_finite());
    let (low, high) = finite.fold((0f32, 1f32), |(low, high), grey| (low.min(grey), high.max(grey)));
    greys.iter().map(|grey| ((grey - low) / (high - low) * 255.0).round() as u8).collect()
}
