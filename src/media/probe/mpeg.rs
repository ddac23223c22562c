//! MPEG transport and program streams, which camcorders and dashcams write. They have no index, so the facts come from
//! the frames at both ends.

use h264_reader::{nal::sps::SeqParameterSet, rbsp};
use itertools::Itertools;
use memchr::memmem;
use scuffle_h265::{AspectRatioInfo, SpsNALUnit};

use super::{headers::big_endian, in_shape, millis, time};
use crate::{media::sniff::transport_packet_bytes, model::Media};

pub const END_BYTES: u64 = 2 << 20;
const START_CODE: [u8; 3] = [0, 0, 1];
const PACKET_BYTES: usize = 188;
const TICKS_A_SECOND: u64 = 90_000;
/// Time stamps have 33 bits.
const TICKS_TO_WRAP: u64 = 1 << 33;
/// By their code in HEVC, from 1.
#[rustfmt::skip]
const PIXEL_SHAPES: [(u16, u16); 16] = [
    (1, 1), (12, 11), (10, 11), (16, 11), (40, 33), (24, 11), (20, 11), (32, 11),
    (80, 33), (18, 11), (15, 11), (64, 33), (160, 99), (4, 3), (3, 2), (2, 1),
];

pub fn media(start: &[u8], end: &[u8]) -> Option<Media> {
    let [start, end] = [start, end].map(|bytes| video_packets(bytes).unwrap_or_else(|| bytes.into()));
    let first = stamps(&start).next()?;
    // Frames are not stored in the order in which they are shown, so some are before the first.
    let since_first = |stamp: u64| (stamp + TICKS_TO_WRAP + 10 * TICKS_A_SECOND - first) % TICKS_TO_WRAP;
    let [at_start, at_end] = [&start, &end].map(|bytes| stamps(bytes).map(since_first).sorted().dedup().collect_vec());
    // A packet with one stamp can hold several frames of MPEG-1 or 2.
    let frame = at_end.windows(2).map(|pair| pair[1] - pair[0]).fold(0, common_divisor);
    let count =
        |frames, unit: &[u8]| if stamp(unit).is_some() { 0 } else { frames + u64::from(unit.first() == Some(&0)) };
    let last_frames = units(&end).fold(0, count).max(1);
    let ticks = at_end.last().and_then(|last| (last + last_frames * frame).checked_sub(at_start[0]));
    Some(Media {
        dimensions: units(&start).find_map(dimensions),
        pages: None,
        captured_at: recorded_at(&start),
        duration_millis: ticks.and_then(|ticks| millis(ticks, TICKS_A_SECOND)),
    })
}

/// Joins what the packets of a transport stream's first video carry. The bytes may start inside a packet.
fn video_packets(bytes: &[u8]) -> Option<Vec<u8>> {
    let (first, stride) = (0..192).find_map(|offset| Some((offset, transport_packet_bytes(bytes.get(offset..)?)?)))?;
    let packets = bytes[first..].chunks(stride).filter_map(|packet| {
        let packet = packet.get(..PACKET_BYTES).filter(|packet| packet[3] & 0x10 != 0)?;
        let payload = packet.get(if packet[3] & 0x20 == 0 { 4 } else { 5 + usize::from(packet[4]) }..)?;
        Some((big_endian(&packet[1..3]) & 0x1fff, payload))
    });
    let (video, _) = packets.clone().find(|(_, payload)| matches!(payload, [0, 0, 1, 0xe0..=0xef, ..]))?;
    Some(packets.filter(|(id, _)| *id == video).flat_map(|(_, payload)| payload).copied().collect())
}

/// Yields what follows each start code.
fn units(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    memmem::find_iter(bytes, &START_CODE).map(|at| &bytes[at + START_CODE.len()..])
}

fn common_divisor(left: u64, right: u64) -> u64 {
    if right == 0 { left } else { common_divisor(right, left % right) }
}

fn stamps(bytes: &[u8]) -> impl Iterator<Item = u64> {
    units(bytes).filter_map(stamp)
}

fn stamp(unit: &[u8]) -> Option<u64> {
    let stamp = match unit {
        [0xe0..=0xef, _, _, 0x80..=0xbf, 0x80..=0xff, _, rest @ ..] => rest,
        // MPEG-1 has stuffing and the size of a buffer before it.
        [0xe0..=0xef, _, _, rest @ ..] => match &rest[rest.iter().take_while(|byte| **byte == 0xff).count()..] {
            [0x40..=0x7f, _, rest @ ..] | rest => rest,
        },
        _ => return None,
    };
    let bits = big_endian(stamp.get(..5).filter(|stamp| stamp[0] >> 5 == 1)?);
    Some((bits >> 33 & 7) << 30 | (bits >> 17 & 0x7fff) << 15 | bits >> 1 & 0x7fff)
}

fn dimensions(unit: &[u8]) -> Option<(u32, u32)> {
    let whole = || &unit[..memmem::find(unit, &START_CODE).unwrap_or(unit.len())];
    let with_pixel = |(width, height): (u32, u32), pixel: Option<(u16, u16)>| {
        let shape =
            pixel.map(|(across, down)| (u64::from(across) * u64::from(width), u64::from(down) * u64::from(height)));
        in_shape((width, height), shape)
    };
    match *unit {
        [0xb3, high, middle, low, aspect, ..] => {
            let size = big_endian(&[high, middle, low]) as u32;
            let shape = [(2, (4, 3)), (3, (16, 9)), (4, (221, 100))].into_iter().find(|(code, _)| *code == aspect >> 4);
            in_shape((size >> 12, size & 0xfff), shape.map(|(_, shape)| shape))
        }
        [0x27 | 0x47 | 0x67, ..] => {
            let unit = whole();
            let content = rbsp::decode_nal(unit.strip_suffix(&[0]).unwrap_or(unit)).ok()?;
            let parameters = SeqParameterSet::from_bits(rbsp::BitReader::new(&*content)).ok()?;
            let pixel = parameters.vui_parameters.as_ref().and_then(|video| video.aspect_ratio_info.as_ref()?.get());
            with_pixel(parameters.pixel_dimensions().ok()?, pixel)
        }
        [0x42, 0x01, ..] => {
            let parameters = SpsNALUnit::parse(whole()).ok()?.rbsp;
            let pixel = parameters.vui_parameters.as_ref().and_then(|video| match video.aspect_ratio_info {
                AspectRatioInfo::ExtendedSar { sar_width, sar_height } => Some((sar_width, sar_height)),
                AspectRatioInfo::Predefined(code) => PIXEL_SHAPES.get(usize::from(code.0).checked_sub(1)?).copied(),
            });
            with_pixel(
                (parameters.cropped_width().try_into().ok()?, parameters.cropped_height().try_into().ok()?),
                pixel,
            )
        }
        _ => None,
    }
}

/// AVCHD has the time among a frame's notes, in decimal digits of four bits.
fn recorded_at(bytes: &[u8]) -> Option<String> {
    let notes = bytes[memmem::find(bytes, b"MDPM")?..].get(..24)?;
    match *rbsp::decode_nal(notes).ok()? {
        [_, _, _, _, 0x18, _, century, year, month, 0x19, day, hour, minute, second, ..] => time::of_text(&format!(
            "{century:02x}{year:02x}-{month:02x}-{day:02x}T{hour:02x}:{minute:02x}:{second:02x}"
        )),
        _ => None,
    }
}
