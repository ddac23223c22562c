//! Pictures.

use std::io::{Read, Seek};

use heic_rs::{
    Rotation, Transform,
    meta::{Meta, iref::RefKind},
    props,
    transform::transformed_size,
};
use image::metadata::Orientation;
use nom_exif::{ExifTag, IfdIndex, MediaParser, MediaSource};
use zune_jpeg::JpegDecoder;

use super::{boxes::WHOLE, headers::Headers, time};
use crate::{
    media::{
        colour::Colours,
        picture::Size,
        tiff::{Directory, Outline, tag},
    },
    model::Media,
};

/// Other formats have their XMP near one end.
const XMP_END_BYTES: u64 = 32 << 10;
const MAX_METADATA_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct Exif {
    orientation: Option<Orientation>,
    taken: Option<String>,
    digitized: Option<String>,
}

impl Exif {
    fn read(source: nom_exif::Result<MediaSource<impl Read>>) -> Self {
        let mut exif = Self::default();
        let entries = source.and_then(|source| MediaParser::new().parse_exif(source)).into_iter().flatten();
        for entry in entries.filter(|entry| entry.ifd() == IfdIndex::MAIN) {
            match (entry.tag().tag(), entry.value()) {
                (Some(ExifTag::Orientation), Some(value)) => {
                    exif.orientation =
                        value.try_as_integer().and_then(|code| Orientation::from_exif(code.try_into().ok()?));
                }
                (Some(ExifTag::DateTimeOriginal), Some(value)) => exif.taken = time::of_exif(value),
                (Some(ExifTag::CreateDate), Some(value)) => exif.digitized = time::of_exif(value),
                _ => {}
            }
        }
        exif
    }

    fn of_file(file: &mut (impl Read + Seek)) -> Self {
        file.rewind().map(|()| Self::read(MediaSource::seekable(file))).unwrap_or_default()
    }

    fn media(self, (width, height): Size, xmp_time: impl FnOnce() -> Option<String>) -> Media {
        let is_turned = self.orientation.is_some_and(|orientation| orientation.to_exif() >= 5);
        let dimensions =
            Some(if is_turned { (height, width) } else { (width, height) }).filter(|_| width > 0 && height > 0);
        Media { dimensions, captured_at: self.taken.or(self.digitized).or_else(xmp_time), ..Media::default() }
    }
}

pub fn media(content_type: &str, file: &mut Headers<impl Read + Seek>) -> Option<Media> {
    match content_type {
        "image/jpeg" => jpeg(file),
        "image/tiff" | "image/x-canon-cr2" => tiff(file),
        "image/bmp" => Some(Exif::default().media(bitmap_size(file.array_at(14)?), || None)),
        "image/jp2" => {
            let header = file.fields_at(&WHOLE, &[b"jp2h", b"ihdr"])?;
            let [height, width] = header.as_chunks().0.first_chunk()?.map(u32::from_be_bytes);
            Some(Exif::default().media((width, height), || xmp_at_ends(file)))
        }
        "image/heif" | "image/avif" => {
            let size = with_heif(file, |meta| {
                let properties = props::gather(&meta.props, meta.primary).ok()?;
                transformed_size(properties.ispe?.width, properties.ispe?.height, &properties.transforms).ok()
            })?;
            // The container has a turn of its own, and only that counts.
            Some(Exif { orientation: None, ..Exif::of_file(file) }.media(size, || xmp_at_ends(file)))
        }
        _ => {
            let size = stated_size(file)?;
            Some(Exif::of_file(file).media(size, || xmp_at_ends(file)))
        }
    }
}

fn stated_size(file: &mut Headers<impl Read + Seek>) -> Option<Size> {
    file.rewind().ok()?;
    let size = imagesize::reader_size(file).ok()?;
    Some((size.width.try_into().ok()?, size.height.try_into().ok()?))
}

/// The EXIF parser would give up at an XMP segment that comes first, as some editors write it.
fn jpeg(file: &mut Headers<impl Read + Seek>) -> Option<Media> {
    let mut decoder = JpegDecoder::new(&mut *file);
    // A kind of JPEG that it cannot decode is refused only after the EXIF.
    let size =
        decoder.decode_headers().ok().and(decoder.dimensions()).map(|(width, height)| (width as u32, height as u32));
    let exif = decoder.exif().map(|exif| Exif::read(MediaSource::from_memory(exif.clone()))).unwrap_or_default();
    let xmp = decoder.xmp().cloned();
    Some(exif.media(size.or_else(|| stated_size(file))?, || time::of_xmp(&xmp?)))
}

fn tiff(file: &mut Headers<impl Read + Seek>) -> Option<Media> {
    let outline = Outline::read(&mut *file).ok()?;
    let first = &outline.pages[0];
    // Canon's first picture has the size of the photo, and others' is a small copy.
    let size = first
        .size()
        .filter(|_| first.is_page())
        .or_else(|| outline.copies.iter().max_by_key(|copy| copy.pixels()).and_then(Directory::size))?;
    let exif = Exif { orientation: first.orientation(), ..Exif::of_file(file) };
    let xmp_time = || {
        let (start, length) = first.place(tag::XMP)?;
        time::of_xmp(&file.start_of(&(start..start.checked_add(length)?), MAX_METADATA_BYTES)?)
    };
    Some(Media { pages: Some(outline.page_count()), ..exif.media(size, xmp_time) })
}

/// The oldest header has 12 bytes. In the others, rows that go from the top down make the height negative.
fn bitmap_size(header: [u8; 12]) -> Size {
    let [length, width, height] = [0, 1, 2].map(|field| u32::from_le_bytes(header.as_chunks().0[field]));
    if length == 12 { (width & 0xffff, width >> 16) } else { (width, height.cast_signed().unsigned_abs()) }
}

fn xmp_at_ends(file: &mut Headers<impl Read + Seek>) -> Option<String> {
    let size = file.size()?;
    let starts = std::iter::once(0).chain(size.checked_sub(XMP_END_BYTES));
    starts.filter_map(|start| time::of_xmp(&file.start_of(&(start..size), XMP_END_BYTES)?)).next()
}

fn with_heif<T>(file: &mut Headers<impl Read + Seek>, read: impl FnOnce(Meta) -> Option<T>) -> Option<T> {
    let content = file.box_at(&WHOLE, &[b"meta"])?;
    read(heic_rs::meta::parse(&file.start_of(&(content.start - 8..content.end), MAX_METADATA_BYTES)?).ok()?)
}

/// Returns how a HEIF is turned, if that is all that its container does: it has no tiles, alpha, crop or mirror.
pub fn plain_heif_turn(file: impl Read + Seek) -> Option<Orientation> {
    with_heif(&mut Headers::new(file), |meta| {
        let is_composed = meta.refs.iter().any(|link| matches!(link.kind, RefKind::Dimg | RefKind::Auxl));
        match props::gather(&meta.props, meta.primary).ok().filter(|_| !is_composed)?.transforms[..] {
            [] | [Transform::Rotate(Rotation::None)] => Some(Orientation::NoTransforms),
            [Transform::Rotate(Rotation::Ccw90)] => Some(Orientation::Rotate270),
            [Transform::Rotate(Rotation::Ccw180)] => Some(Orientation::Rotate180),
            [Transform::Rotate(Rotation::Ccw270)] => Some(Orientation::Rotate90),
            _ => None,
        }
    })
}

/// Returns the colours that a HEIF names, unless it has a profile for them.
pub fn named_heif_colours(file: impl Read + Seek) -> Option<Colours> {
    with_heif(&mut Headers::new(file), |meta| {
        let properties = props::gather(&meta.props, meta.primary).ok()?;
        properties
            .nclx
            .filter(|_| properties.icc.is_none())
            .map(|named| Colours::of_codes(named.primaries, named.transfer))
    })
}
