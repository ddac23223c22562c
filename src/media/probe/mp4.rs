//! MP4, QuickTime and 3GP.

use std::{
    io::{Read, Seek},
    ops::Range,
};

use nom_exif::{MediaParser, MediaSource, TrackInfoTag};

use super::{
    boxes::WHOLE,
    headers::{Headers, big_endian},
    in_shape, millis, time,
};
use crate::model::Media;

const SECONDS_FROM_1904: i64 = 2_082_844_800;
/// From the start of a list of sample descriptions to the first one's width, and to its boxes.
const SAMPLE_WIDTH: u64 = 40;
const SAMPLE_BOXES: u64 = 94;

fn field(fields: &[u8], start: usize, bytes: usize) -> Option<u64> {
    fields.get(start..start + bytes).map(big_endian)
}

/// Times take 8 bytes in a box of version 1.
fn time_bytes(fields: &[u8]) -> usize {
    if fields.first() == Some(&1) { 8 } else { 4 }
}

/// Reads the field that follows the two times of a header: a time scale, or a track's id.
fn after_times(fields: &[u8]) -> Option<u64> {
    field(fields, 4 + 2 * time_bytes(fields), 4)
}

pub fn media(file: &mut Headers<impl Read + Seek>) -> Option<Media> {
    let movie = file.box_at(&WHOLE, &[b"moov"])?;
    let header = file.fields_at(&movie, &[b"mvhd"])?;
    let width = time_bytes(&header);
    let is_video = |file: &mut Headers<_>, track: &Range<u64>| {
        file.fields_at(track, &[b"mdia", b"hdlr"]).is_some_and(|handler| handler.get(8..12) == Some(b"vide"))
    };
    let tracks = file.boxes(movie.clone(), b"trak");
    let video = tracks.iter().find(|track| is_video(file, track));
    let stated =
        field(&header, 8 + 2 * width, width).filter(|ticks| *ticks != u64::from(u32::MAX) && *ticks != u64::MAX);
    let stated = stated.zip(after_times(&header)).and_then(|(ticks, scale)| millis(ticks, scale));
    let duration_millis = video.or(tracks.first()).and_then(|track| end_of_fragments(file, &movie, track)).or(stated);
    let dimensions = video.and_then(|track| dimensions(file, track));
    let created = field(&header, 4, width)
        .and_then(|seconds| time::of_recorder(i64::try_from(seconds).ok()? - SECONDS_FROM_1904));
    // A phone adds the local time.
    let local =
        file.rewind().ok().and_then(|()| MediaParser::new().parse_track(MediaSource::seekable(file).ok()?).ok());
    let local = local
        .and_then(|track| time::of_exif(track.get(TrackInfoTag::CreateDate)?))
        .filter(|time| !time.ends_with("+00:00"));
    Some(Media { dimensions, pages: None, captured_at: local.or(created), duration_millis })
}

fn dimensions(file: &mut Headers<impl Read + Seek>, track: &Range<u64>) -> Option<(u32, u32)> {
    let header = file.fields_at(track, &[b"tkhd"])?;
    let matrix = 28 + 3 * time_bytes(&header);
    let descriptions = file.box_at(track, &[b"mdia", b"minf", b"stbl", b"stsd"])?;
    let coded: [u8; 4] = file.array_at(descriptions.start + SAMPLE_WIDTH)?;
    let width = big_endian(&coded[..2]);
    let height = big_endian(&coded[2..]);
    let shape = match file.fields_at(&(descriptions.start + SAMPLE_BOXES..descriptions.end), &[b"pasp"]) {
        Some(pixel) => (field(&pixel, 0, 4)? * width, field(&pixel, 4, 4)? * height),
        None => (field(&header, matrix + 36, 4)?, field(&header, matrix + 40, 4)?),
    };
    let (width, height) = in_shape((width as u32, height as u32), Some(shape))?;
    // An upright phone records a quarter turn, which makes the matrix start with 0.
    let is_turned = field(&header, matrix, 4)? == 0 && field(&header, matrix + 4, 4)? != 0;
    Some(if is_turned { (height, width) } else { (width, height) })
}

/// A recorder that must survive a loss of power writes fragments, and leaves them out of the stated duration.
fn end_of_fragments(file: &mut Headers<impl Read + Seek>, movie: &Range<u64>, track: &Range<u64>) -> Option<u64> {
    let extension = file.box_at(movie, &[b"mvex"])?;
    let id = after_times(&file.fields_at(track, &[b"tkhd"])?)?;
    let scale = after_times(&file.fields_at(track, &[b"mdia", b"mdhd"])?)?;
    let of_track = |file: &mut Headers<_>, outer, kind, header: &[&[u8; 4]]| {
        let mut all =
            file.boxes(outer, kind).into_iter().filter_map(|found| Some((file.fields_at(&found, header)?, found)));
        all.find(|(fields, _)| field(fields, 4, 4) == Some(id))
    };
    let (defaults, _) = of_track(file, extension, b"trex", &[])?;
    let (header, last) = file
        .boxes(WHOLE, b"moof")
        .into_iter()
        .rev()
        .find_map(|fragment| of_track(file, fragment, b"traf", &[b"tfhd"]))?;
    // Each flag stands for a field that is there.
    let bytes_of = |fields: &[u8], flags: u64| Some(4 * (field(fields, 0, 4)? & flags).count_ones() as usize);
    let usual = match bytes_of(&header, 0x8)? {
        0 => field(&defaults, 12, 4)?,
        _ => field(&header, 8 + 2 * bytes_of(&header, 0x1)? + bytes_of(&header, 0x2)?, 4)?,
    };
    let start = file.fields_at(&last, &[b"tfdt"])?;
    let mut ticks = field(&start, 4, time_bytes(&start))?;
    for run in file.boxes(last, b"trun") {
        let run = file.start_of(&run, 1 << 20)?;
        let samples = run.get(8 + bytes_of(&run, 0x5)?..)?;
        ticks = ticks.checked_add(match bytes_of(&run, 0x100)? {
            0 => field(&run, 4, 4)? * usual,
            _ => samples.chunks(bytes_of(&run, 0xf00)?).filter_map(|sample| field(sample, 0, 4)).sum(),
        })?;
    }
    millis(ticks, scale)
}
