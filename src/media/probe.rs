//! Size, pages, capture time and duration, from a file's headers. Nothing is decoded.

use std::{
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    panic::{AssertUnwindSafe, catch_unwind},
};

use nom_exif::{EntryValue, ExifDateTime, ExifTag, IfdIndex, MediaParser, MediaSource, TrackInfoTag};

use crate::model::Media;

/// The most that is read of one file, whatever its headers claim.
const BUDGET_BYTES: u64 = 32 << 20;
const BUFFER_BYTES: usize = 8 << 10;

pub fn has_media(content_type: &str) -> bool {
    super::is_safe_inline(content_type) && content_type != "application/pdf"
}

/// `None` where the file says nothing that can be read.
pub fn probe(content_type: &str, file: impl Read + Seek) -> Option<Media> {
    let mut file = Headers { file: BufReader::with_capacity(BUFFER_BYTES, file), position: 0, left: BUDGET_BYTES };
    // An upload never fails because a picture cannot be read, even if a parser panics on it.
    let read = AssertUnwindSafe(|| {
        if content_type.starts_with("image/") { picture(content_type, &mut file) } else { track(&mut file) }
    });
    catch_unwind(read).ok().flatten().filter(|media| *media != Media::default())
}

fn picture(content_type: &str, file: &mut (impl BufRead + Seek)) -> Option<Media> {
    let ((width, height), pages) = match content_type {
        "image/tiff" => super::tiff::outline(&mut *file).map(|(size, pages)| (size, Some(pages)))?,
        _ => imagesize::reader_size(&mut *file).ok().map(|size| ((size.width as u32, size.height as u32), None))?,
    };
    file.rewind().ok()?;
    let exif = match content_type {
        "image/jpeg" => {
            jpeg_exif(file).and_then(|exif| MediaParser::new().parse_exif(MediaSource::from_memory(exif).ok()?).ok())
        }
        _ => MediaSource::seekable(file).and_then(|source| MediaParser::new().parse_exif(source)).ok(),
    };
    let mut is_turned = false;
    let mut captured_at = None;
    for entry in exif.into_iter().flatten().filter(|entry| entry.ifd() == IfdIndex::MAIN) {
        match (entry.tag().tag(), entry.value()) {
            (Some(ExifTag::Orientation), Some(value)) => is_turned = matches!(value.try_as_integer(), Some(5..=8)),
            (Some(ExifTag::DateTimeOriginal), Some(value)) => captured_at = time(value),
            _ => {}
        }
    }
    // A HEIF container has a rotation of its own, which its size already has.
    let is_turned = is_turned && !matches!(content_type, "image/heif" | "image/avif");
    let dimensions = Some(if is_turned { (height, width) } else { (width, height) });
    Some(Media { dimensions, pages, captured_at, duration_millis: None })
}

/// The EXIF parser would give up at an XMP segment that comes first, as some editors write it.
fn jpeg_exif(file: impl BufRead + Seek) -> Option<Vec<u8>> {
    let mut decoder = zune_jpeg::JpegDecoder::new(file);
    // A kind of JPEG that it cannot decode is refused only after the EXIF.
    let _ = decoder.decode_headers();
    decoder.exif().cloned()
}

fn track(file: &mut (impl Read + Seek)) -> Option<Media> {
    let track = MediaParser::new().parse_track(MediaSource::seekable(&mut *file).ok()?).ok()?;
    let number = |tag| track.get(tag)?.try_as_integer().filter(|number| *number > 0);
    let dimensions = number(TrackInfoTag::Width).zip(number(TrackInfoTag::Height)).map(|(width, height)| {
        let width = width as u32;
        let height = height as u32;
        if is_turned(file, 0..u64::MAX, &[b"moov", b"trak", b"tkhd"]).unwrap_or(false) {
            (height, width)
        } else {
            (width, height)
        }
    });
    // A recorder without a clock writes the start of its format's epoch.
    let is_set = |time: &String| {
        !["1904-01-01T00", "1970-01-01T00", "2001-01-01T00"].iter().any(|epoch| time.starts_with(epoch))
    };
    let captured_at = track.get(TrackInfoTag::CreateDate).and_then(time).filter(is_set);
    Some(Media {
        dimensions,
        pages: None,
        captured_at,
        duration_millis: number(TrackInfoTag::DurationMs).map(i64::cast_unsigned),
    })
}

fn time(value: &EntryValue) -> Option<String> {
    Some(match value.as_datetime()? {
        ExifDateTime::Aware(time) => time.to_rfc3339(),
        ExifDateTime::Naive(time) => time.format("%Y-%m-%dT%H:%M:%S").to_string(),
    })
}

/// Whether a track of an MP4 is shown a quarter turn round, as an upright phone records. `path` leads to its header.
fn is_turned(file: &mut (impl Read + Seek), mut range: std::ops::Range<u64>, path: &[&[u8; 4]]) -> io::Result<bool> {
    let mut read = |offset: u64| {
        let mut bytes = [0; 8];
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)).map(|()| u64::from_be_bytes(bytes))
    };
    let Some((wanted, deeper)) = path.split_first() else {
        // The matrix is 44 bytes from the end, and a quarter turn makes its first entry 0.
        return Ok(read(range.end.saturating_sub(44))? >> 32 == 0);
    };
    let mut found = Vec::new();
    while range.start < range.end
        && let Ok(header) = read(range.start)
    {
        let (size, header_bytes) = if header >> 32 == 1 { (read(range.start + 8)?, 16) } else { (header >> 32, 8) };
        let end = if size < header_bytes { range.end } else { range.start.saturating_add(size).min(range.end) };
        found.extend(((header as u32).to_be_bytes() == **wanted).then_some(range.start + header_bytes..end));
        range.start = end;
    }
    found.into_iter().try_fold(false, |turned, inside| Ok(turned || is_turned(file, inside, deeper)?))
}

/// A file under a budget, for parsers that hop from header to header: a short seek keeps the buffer.
struct Headers<R> {
    file: BufReader<R>,
    position: u64,
    left: u64,
}

impl<R: Read> BufRead for Headers<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.file.buffer().is_empty() && self.left > 0 {
            self.left = self.left.saturating_sub(self.file.fill_buf()?.len() as u64);
        }
        Ok(self.file.buffer())
    }

    fn consume(&mut self, bytes: usize) {
        self.file.consume(bytes);
        self.position += bytes as u64;
    }
}

impl<R: Read> Read for Headers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}

impl<R: Seek> Seek for Headers<R> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(_) => None,
        };
        self.position =
            match position.and_then(|position| Some((position, position.checked_signed_diff(self.position)?))) {
                Some((position, distance)) => self.file.seek_relative(distance).map(|()| position)?,
                None => self.file.seek(target)?,
            };
        Ok(self.position)
    }
}
