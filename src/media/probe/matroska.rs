//! Matroska and WebM.

use std::{
    io::{Read, Seek},
    ops::Range,
};

use super::{
    headers::{Headers, big_endian},
    in_shape, time,
};
use crate::model::Media;

const SEGMENT: u64 = 0x1853_8067;
const INFO: u64 = 0x1549_a966;
const TRACKS: u64 = 0x1654_ae6b;
const CLUSTER: u64 = 0x1f43_b675;
const TRACK: u64 = 0xae;
const VIDEO: u64 = 0xe0;
const NANOS_A_TICK: u64 = 0x2a_d7b1;
const DURATION: u64 = 0x4489;
const DATE: u64 = 0x4461;
const PIXELS: [u64; 2] = [0xb0, 0xba];
const SHAPE: [u64; 2] = [0x54b0, 0x54ba];
const SECONDS_TO_2001: i64 = 978_307_200;
const MAX_FOUND: usize = 64;

impl<R: Read + Seek> Headers<R> {
    /// Returns a number whose leading zeros give its length, with that length.
    fn variable(&mut self, offset: u64) -> Option<(u64, u64)> {
        let length = u64::from(self.array_at::<1>(offset)?[0].leading_zeros()) + 1;
        (length <= 8).then_some((big_endian(&self.start_of(&(offset..offset + length), 8)?), length))
    }

    /// Returns the contents of the elements with an id, up to where the frames begin.
    fn elements(&mut self, mut range: Range<u64>, wanted: u64) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        while range.start < range.end
            && found.len() < MAX_FOUND
            && let Some((id, id_bytes)) = self.variable(range.start).filter(|(id, _)| *id != CLUSTER)
            && let Some((size, size_bytes)) = self.variable(range.start + id_bytes)
        {
            let start = range.start + id_bytes + size_bytes;
            let mask = (1 << (7 * size_bytes)) - 1;
            // A recorder that cannot go back leaves the size open.
            range.start = if size & mask == mask { range.end } else { start + (size & mask) };
            found.extend((id == wanted).then_some(start..range.start));
        }
        found
    }

    fn value(&mut self, range: &Range<u64>, id: u64) -> Option<Vec<u8>> {
        let content = self.elements(range.clone(), id).pop()?;
        self.start_of(&content, 8)
    }
}

pub fn media(file: &mut Headers<impl Read + Seek>) -> Option<Media> {
    let segment = file.elements(0..u64::MAX, SEGMENT).into_iter().next()?;
    let info = file.elements(segment.clone(), INFO).pop()?;
    let nanos_a_tick = file.value(&info, NANOS_A_TICK).map_or(1_000_000, |bytes| big_endian(&bytes));
    let ticks = file.value(&info, DURATION).map(|bytes| match bytes.len() {
        4 => f32::from_bits(big_endian(&bytes) as u32).into(),
        _ => f64::from_bits(big_endian(&bytes)),
    });
    let nanos = file.value(&info, DATE).map(|bytes| big_endian(&bytes).cast_signed());
    Some(Media {
        dimensions: dimensions(file, segment),
        pages: None,
        captured_at: nanos.and_then(|nanos| time::of_recorder(nanos / 1_000_000_000 + SECONDS_TO_2001)),
        duration_millis: ticks.map(|ticks| (ticks * nanos_a_tick as f64 / 1e6) as u64).filter(|millis| *millis > 0),
    })
}

fn dimensions(file: &mut Headers<impl Read + Seek>, segment: Range<u64>) -> Option<(u32, u32)> {
    let tracks = file.elements(segment, TRACKS).pop()?;
    let video = file.elements(tracks, TRACK).into_iter().find_map(|track| file.elements(track, VIDEO).pop())?;
    let [[width, height], [across, down]] =
        [PIXELS, SHAPE].map(|ids| ids.map(|id| Some(big_endian(&file.value(&video, id)?))));
    in_shape((width?.try_into().ok()?, height?.try_into().ok()?), across.or(width).zip(down.or(height)))
}
