//! The CCITT codings of faxes and cheques, as TIFF wraps them.

use hayro_ccitt::{DecodeSettings, EncodingMode};
use image::GrayImage;

use super::Unviewable;

pub struct Fax {
    encoding: EncodingMode,
    end_of_line: bool,
    rows_are_byte_aligned: bool,
}

/// The rows of one strip that are still to be painted.
struct Painter<'a>(std::slice::ChunksExactMut<'a, u8>);

impl hayro_ccitt::Decoder for Painter<'_> {
    fn push_row(&mut self, changes: &[u32]) {
        let Some(row) = self.0.next() else { return };
        for black in changes.chunks(2) {
            let end = black.get(1).map_or(row.len(), |end| row.len().min(*end as usize));
            row[end.min(black[0] as usize)..end].fill(0);
        }
    }
}

impl Fax {
    /// From the tags Compression and T4Options. `None` for any other compression.
    pub fn of(compression: Option<u32>, options: Option<u32>) -> Option<Self> {
        let (encoding, end_of_line, rows_are_byte_aligned) = match compression? {
            2 => (EncodingMode::Group3_1D, false, true),
            3 if options.unwrap_or(0) & 1 == 0 => (EncodingMode::Group3_1D, true, false),
            3 => (EncodingMode::Group3_2D, true, false),
            4 => (EncodingMode::Group4, false, false),
            _ => return None,
        };
        Some(Self { encoding, end_of_line, rows_are_byte_aligned })
    }

    /// Line noise is common, so a strip that breaks off leaves its remaining rows white.
    pub fn decode<'a>(
        &self,
        strips: impl Iterator<Item = &'a [u8]>,
        (width, height): (u32, u32),
        strip_rows: u32,
    ) -> Result<GrayImage, Unviewable> {
        let mut page = GrayImage::from_pixel(width, height, [255].into());
        let row_bytes = width as usize;
        let mut failure = None;
        let Self { encoding, end_of_line, rows_are_byte_aligned } = *self;
        for (strip, area) in strips.zip(page.chunks_mut(row_bytes * strip_rows.clamp(1, height) as usize)) {
            let columns = width;
            let rows = (area.len() / row_bytes) as u32;
            let end_of_block = false;
            let strict = false;
            let cancel = None;
            let settings = DecodeSettings {
                columns,
                rows,
                end_of_block,
                end_of_line,
                rows_are_byte_aligned,
                encoding,
                strict,
                cancel,
            };
            failure =
                hayro_ccitt::decode(strip, &mut Painter(area.chunks_exact_mut(row_bytes)), &settings).err().or(failure);
        }
        match failure {
            Some(error) if !page.contains(&0) => Err(error.into()),
            _ => Ok(page),
        }
    }
}
