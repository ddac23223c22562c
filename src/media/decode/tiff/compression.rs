//! From a block's bytes to its rows.

use std::io::Read;

use weezl::{BitOrder, LzwStatus};

use super::{Block, Page};
use crate::media::{
    Unviewable, Viewed,
    decode::{
        fax::{self, Coding},
        jpeg::Jpeg,
    },
    jpeg,
    tiff::{Directory, tag},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Fax(Coding),
    Lzw,
    OldJpeg,
    Jpeg,
    Deflate,
    PackBits,
}

impl Compression {
    pub(super) fn of(tags: &Directory) -> Viewed<Self> {
        Ok(match tags.number(tag::COMPRESSION).unwrap_or(1) {
            0 | 1 => Self::None,
            2 => Self::Fax(Coding::Runs { alignment: 8 }),
            3 => Self::Fax(Coding::Group3 {
                is_two_dimensional: tags.number(tag::GROUP_3_OPTIONS).unwrap_or(0) & 1 == 1,
            }),
            4 => Self::Fax(Coding::Group4 { alignment: 1 }),
            5 => Self::Lzw,
            6 => Self::OldJpeg,
            7 => Self::Jpeg,
            8 | 32946 => Self::Deflate,
            32771 => Self::Fax(Coding::Runs { alignment: 16 }),
            32773 => Self::PackBits,
            other => return Err(Unviewable::foreign(format!("it has the TIFF compression {other}"))),
        })
    }

    pub fn is_jpeg(self) -> bool {
        matches!(self, Self::OldJpeg | Self::Jpeg)
    }
}

/// Interleaved samples. There are at least as many as the page takes of the block.
pub struct Rows {
    pub bytes: Vec<u8>,
    pub row_bytes: usize,
    pub bits: u32,
}

impl Page<'_> {
    pub(super) fn block_channels(&self) -> usize {
        if self.is_planar { 1 } else { self.channels }
    }

    /// Returns the block as a file of its own.
    pub fn jpeg_of(&self, block: &Block) -> Viewed<Vec<u8>> {
        if self.compression == Compression::OldJpeg {
            return self.old_jpeg(block);
        }
        Ok(match self.tags.bytes(tag::JPEG_TABLES, self.file).and_then(|tables| tables.strip_suffix(&jpeg::END)) {
            Some(tables) => [tables, block.bytes.strip_prefix(&jpeg::START).unwrap_or(&block.bytes)].concat(),
            None => block.bytes.to_vec(),
        })
    }

    pub(super) fn decompress(&self, block: &Block, noisy_rows: &mut u32) -> Viewed<Rows> {
        let width = block.size.0 as usize;
        let channels = self.block_channels();
        match self.compression {
            Compression::Fax(_) if self.bits != 1 || channels != 1 => {
                Err(Unviewable::damaged("a fax has several bits"))
            }
            Compression::Fax(coding) => {
                let mut bytes = vec![0; width * block.size.1 as usize];
                let mut rows = bytes.chunks_mut(width);
                let paint = |changes: &[u32]| rows.next().into_iter().for_each(|row| fax::paint(changes, row));
                *noisy_rows += fax::decode(coding, &block.bytes, block.size, paint)?.noisy_rows;
                Ok(Rows { bytes, row_bytes: width, bits: 8 })
            }
            Compression::Jpeg | Compression::OldJpeg => {
                let file = self.jpeg_of(block)?;
                let jpeg = Jpeg::open(&file)?;
                let (left, top) = block.corner;
                let needed = (block.size.0.min(self.size.0 - left), block.size.1.min(self.size.1 - top));
                if jpeg.space.num_components() != channels || jpeg.size.0 < needed.0 || jpeg.size.1 < needed.1 {
                    return Err(Unviewable::damaged("its JPEG data does not fit the page"));
                }
                // The page's tags say what the components mean.
                let (bytes, (width, _)) = jpeg.decode(jpeg.space, None)?;
                Ok(Rows { bytes, row_bytes: width as usize * channels, bits: 8 })
            }
            _ => match self.subsampling() {
                Some(unit) => self.with_full_chroma(block, unit),
                None => {
                    let row_bytes = (width * channels * self.bits as usize).div_ceil(8);
                    let mut bytes = self.unpack(&block.bytes, row_bytes * block.size.1 as usize)?;
                    bytes.chunks_mut(row_bytes).try_for_each(|row| self.undo_prediction(row))?;
                    Ok(Rows { bytes, row_bytes, bits: self.bits })
                }
            },
        }
    }

    pub(super) fn unpack(&self, packed: &[u8], length: usize) -> Viewed<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        match self.compression {
            Compression::Lzw => bytes = lzw(packed, length)?,
            Compression::Deflate => {
                let mut inflated = flate2::bufread::ZlibDecoder::new(packed).take(length as u64);
                inflated.read_to_end(&mut bytes).map_err(Unviewable::damaged)?;
            }
            Compression::PackBits => pack_bits(packed, length, &mut bytes),
            _ => bytes.extend_from_slice(&packed[..length.min(packed.len())]),
        }
        bytes.truncate(length);
        if bytes.len() == length { Ok(bytes) } else { Err(Unviewable::damaged("its pixels break off")) }
    }

    fn undo_prediction(&self, row: &mut [u8]) -> Viewed<()> {
        let order = self.tags.order;
        let width = self.bits as usize / 8;
        let channels = self.block_channels();
        let add_up =
            |row: &mut [u8]| (channels..row.len()).for_each(|at| row[at] = row[at].wrapping_add(row[at - channels]));
        let is_predicted = matches!(self.compression, Compression::Lzw | Compression::Deflate);
        match (self.tags.number(tag::PREDICTOR).filter(|_| is_predicted), self.bits) {
            (None | Some(0 | 1), _) => {}
            (Some(2), 8) => add_up(row),
            (Some(2), 16 | 32 | 64) => {
                for at in (channels * width..row.len()).step_by(width) {
                    let left = order.number(&row[at - channels * width..][..width]);
                    let sample = &mut row[at..at + width];
                    sample.copy_from_slice(&order.number(sample).wrapping_add(left).to_le_bytes()[..width]);
                    order.is_big_endian.then(|| sample.reverse());
                }
            }
            // The bytes of floating-point numbers stand in groups by their significance.
            (Some(3), 16 | 32 | 64) => {
                add_up(row);
                let groups = row.to_vec();
                let count = row.len() / width;
                for (at, byte) in row.iter_mut().enumerate() {
                    let rank = if order.is_big_endian { at % width } else { width - 1 - at % width };
                    *byte = groups[rank * count + at / width];
                }
            }
            (Some(other), bits) => {
                return Err(Unviewable::foreign(format!("it has the predictor {other} at {bits} bits")));
            }
        }
        Ok(())
    }
}

fn lzw(mut packed: &[u8], length: usize) -> Viewed<Vec<u8>> {
    // Before 1992, codes were packed from the other end of a byte.
    let mut decoder = match packed {
        [0, second, ..] if second & 1 == 1 => weezl::decode::Decoder::new(BitOrder::Lsb, 8),
        _ => weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8),
    };
    let mut bytes = vec![0; length];
    let mut filled = 0;
    while filled < length {
        let step = decoder.decode_bytes(packed, &mut bytes[filled..]);
        packed = &packed[step.consumed_in..];
        filled += step.consumed_out;
        if filled < length && !matches!(step.status.map_err(Unviewable::damaged)?, LzwStatus::Ok) {
            break;
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

fn pack_bits(mut packed: &[u8], length: usize, bytes: &mut Vec<u8>) {
    while bytes.len() < length
        && let [code, rest @ ..] = packed
    {
        let (data, copies) = match usize::from(*code) {
            literal @ ..128 => (literal + 1, 1),
            128 => (0, 0),
            repeat => (1, 257 - repeat),
        };
        let (data, rest) = rest.split_at(data.min(rest.len()));
        (0..copies).for_each(|_| bytes.extend_from_slice(data));
        packed = rest;
    }
}
