//! Pictures as pages. JPEG and fax data go in as they are, and all else is decoded.

use std::{borrow::Cow, io::Write};

use flate2::write::ZlibEncoder;
use image::metadata::Orientation;
use pdf_writer::{Content, Filter, Name, Ref};
use zune_jpeg::zune_core::colorspace::ColorSpace;

use super::{A4, Fragment};
use crate::media::{
    Unviewable, Viewed,
    decode::{
        self,
        fax::{self, Coding, Flaws},
        jpeg::Jpeg,
        tiff::{self, BLACK_IS_ZERO, Block, Compression, RGB, WHITE_IS_ZERO, YCBCR},
    },
    jpeg::{self, Segments},
    picture::{self, Picture, Size},
};

const PHOTO_QUALITY: u8 = 90;
const MAX_FRAGMENT_BYTES: u64 = 256 << 20;

/// A page, in pixels before it is turned.
struct Sheet<'a> {
    size: Size,
    /// Dots to the inch, across and down.
    resolution: Option<(f32, f32)>,
    orientation: Orientation,
    profile: Option<&'a [u8]>,
    channels: usize,
    is_inverted: bool,
}

/// A part of a sheet.
struct Part<'a> {
    corner: Size,
    size: Size,
    data: Data,
    bytes: Cow<'a, [u8]>,
}

#[derive(Clone, Copy)]
enum Data {
    Jpeg { is_ycbcr: bool },
    Fax(Coding),
    Deflated,
}

/// Returns `None` for a JPEG that not all viewers read, or that may be cut short. It reads only markers.
pub fn unchanged_jpeg(bytes: &[u8], first_id: i32) -> Option<Fragment> {
    let jpeg = Jpeg::open(bytes).ok().filter(|_| is_portable(bytes))?;
    let density = Segments::new(bytes).find_map(|segment| match segment {
        (0xe0, &[b'J', b'F', b'I', b'F', 0, _, _, unit @ (1 | 2), a, b, c, d, ..]) => {
            Some([[a, b], [c, d]].map(|dots| f32::from(u16::from_be_bytes(dots)) * if unit == 2 { 2.54 } else { 1.0 }))
        }
        _ => None,
    });
    let profile = jpeg.headers.icc_profile();
    let channels = Some(jpeg.space.num_components()).filter(|channels| *channels != 2)?;
    let sheet = Sheet {
        size: jpeg.size,
        resolution: density.filter(|[across, down]| across == down).map(Into::into),
        orientation: jpeg.orientation(),
        profile: profile.as_deref(),
        channels,
        is_inverted: channels == 4,
    };
    let data = Data::Jpeg { is_ycbcr: matches!(jpeg.space, ColorSpace::YCbCr | ColorSpace::YCCK) };
    let mut fragment = Fragment::new(first_id);
    fragment.bytes.reserve(bytes.len() + 1024);
    fragment.add_sheet(&sheet, vec![Part { corner: (0, 0), size: jpeg.size, data, bytes: bytes.into() }]);
    Some(fragment)
}

/// Huffman-coded, at 8 bits, and with a height.
fn is_portable(bytes: &[u8]) -> bool {
    let frame = Segments::new(bytes).find(|(marker, _)| jpeg::is_frame(*marker));
    matches!(frame, Some((0xc0..=0xc2, [8, high, low, ..])) if high | low != 0) && jpeg::is_whole(bytes)
}

impl Fragment {
    pub(super) fn add_decoded(&mut self, content_type: &str, bytes: Vec<u8>) -> Viewed<()> {
        let is_photo = matches!(content_type, "image/jpeg" | "image/heif" | "image/x-canon-cr2");
        let resolution = decode::raster::resolution(&bytes);
        self.add_pixels(decode::picture(content_type, bytes, 1, u32::MAX)?, resolution, is_photo)
    }

    pub(super) fn add_tiff(&mut self, name: &str, file: &[u8]) -> Viewed<()> {
        let outline = tiff::outline(file)?;
        if !outline.copies.is_empty() {
            return self.add_pixels(tiff::picture(file, 1, u32::MAX)?, None, true);
        }
        for number in 1..=outline.page_count() {
            let tags = outline.pages.get(number as usize - 1).ok_or_else(|| Unviewable::damaged("the file breaks off"));
            match tags.and_then(|tags| self.add_tiff_page(&tiff::Page::open(file, tags)?)) {
                Err(refusal) if refusal.is_foreign => return Err(refusal),
                Err(refusal) => self.add_notice(&format!("Page {number} of {name}"), &refusal.cause),
                Ok(()) if self.size() > MAX_FRAGMENT_BYTES => {
                    return Err(Unviewable::because("its pages take more than 256 MiB"));
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    fn add_tiff_page(&mut self, page: &tiff::Page) -> Viewed<()> {
        let is_plain =
            matches!((page.photometric, page.channels), (WHITE_IS_ZERO | BLACK_IS_ZERO, 1) | (RGB | YCBCR, 3));
        let parts = match is_plain && !page.is_planar {
            true => page.blocks()?.map(|block| unchanged_block(page, block)).collect(),
            false => None,
        };
        let Some(parts) = parts else {
            return self.add_pixels(page.picture()?, page.resolution(), page.compression.is_jpeg());
        };
        // A fax's white runs come out white, whatever number they stand for.
        let is_inverted = page.photometric == if page.compression.is_jpeg() { WHITE_IS_ZERO } else { BLACK_IS_ZERO };
        let sheet = Sheet {
            size: page.size,
            resolution: page.resolution(),
            orientation: page.orientation(),
            profile: page.profile(),
            channels: page.channels,
            is_inverted,
        };
        self.add_sheet(&sheet, parts);
        Ok(())
    }

    fn add_pixels(&mut self, picture: Picture, resolution: Option<(f32, f32)>, is_photo: bool) -> Viewed<()> {
        let size = picture.size;
        let (image, orientation) = picture.into_srgb()?;
        let channels = image.color().channel_count().into();
        let (data, bytes) = if is_photo {
            (Data::Jpeg { is_ycbcr: channels == 3 }, picture::jpeg(&image, PHOTO_QUALITY, false)?)
        } else {
            let mut deflater = ZlibEncoder::new(Vec::new(), flate2::Compression::new(2));
            deflater.write_all(image.as_bytes())?;
            (Data::Deflated, deflater.finish()?)
        };
        let sheet = Sheet { size, resolution, orientation, profile: None, channels, is_inverted: false };
        self.add_sheet(&sheet, vec![Part { corner: (0, 0), size, data, bytes: bytes.into() }]);
        Ok(())
    }

    fn add_sheet(&mut self, sheet: &Sheet, parts: Vec<Part>) {
        let space: &[u8] = [b"GRAY", b"    ", b"RGB ", b"CMYK"][sheet.channels - 1];
        let profile = sheet.profile.filter(|profile| profile.get(16..20) == Some(space));
        let profile =
            profile.map(|profile| self.add(|chunk, id| _ = chunk.icc_profile(id, profile).n(sheet.channels as i32)));
        let (points, placement) = sheet.placement();
        let mut content = Content::new();
        content.transform(placement);
        let mut images = Vec::new();
        for part in parts {
            let [left, top, width, height] =
                [part.corner.0, part.corner.1, part.size.0, part.size.1].map(|pixels| pixels as f32);
            content.save_state().transform([width, 0.0, 0.0, -height, left, top + height]);
            content.x_object(Name(images.len().to_string().as_bytes())).restore_state();
            images.push(self.add_image(sheet, profile, &part));
        }
        let id = self.id();
        self.add_page(id, points, content, &images);
    }

    fn add_image(
        &mut self,
        sheet: &Sheet,
        profile: Option<Ref>,
        Part { size: (width, height), data, bytes, .. }: &Part,
    ) -> Ref {
        self.add(|chunk, id| {
            let mut image = chunk.image_xobject(id, bytes);
            image.width(*width as i32).height(*height as i32).bits_per_component(if let Data::Fax(_) = data {
                1
            } else {
                8
            });
            match (profile, sheet.channels) {
                (Some(profile), _) => image.color_space().icc_based(profile),
                (None, 1) => image.color_space().device_gray(),
                (None, 3) => image.color_space().device_rgb(),
                (None, _) => image.color_space().device_cmyk(),
            }
            if sheet.is_inverted {
                image.decode([1.0, 0.0].repeat(sheet.channels));
            }
            match *data {
                Data::Deflated => _ = image.filter(Filter::FlateDecode),
                Data::Jpeg { is_ycbcr } => _ = image.filter(Filter::DctDecode).decode_parms().color_transform(is_ycbcr),
                Data::Fax(coding) => {
                    let mut parameters = image.filter(Filter::CcittFaxDecode).decode_parms();
                    parameters.columns(*width as i32).rows(*height as i32).end_of_block(false);
                    match coding {
                        Coding::Runs { .. } => parameters.encoded_byte_align(true),
                        Coding::Group3 { is_two_dimensional } => {
                            parameters.k(is_two_dimensional.into()).end_of_line(true)
                        }
                        Coding::Group4 { .. } => parameters.k(-1),
                    };
                }
            }
        })
    }
}

fn unchanged_block<'a>(page: &tiff::Page, block: Block<'a>) -> Option<Part<'a>> {
    let Block { corner, size, .. } = block;
    match page.compression {
        Compression::Fax(coding) if coding != (Coding::Runs { alignment: 16 }) && page.channels == 1 => {
            let is_flawless = fax::decode(coding, &block.bytes, size, |_| {}).ok()? == Flaws::default();
            is_flawless.then_some(Part { corner, size, data: Data::Fax(coding), bytes: block.bytes })
        }
        Compression::Jpeg | Compression::OldJpeg => {
            let bytes = page.jpeg_of(&block).ok().filter(|bytes| is_portable(bytes))?;
            // An old-style strip is given its end, so only decoding tells whether it is whole.
            (page.compression == Compression::Jpeg || decode::jpeg::picture(&bytes, 1).is_ok()).then_some(())?;
            let jpeg = Jpeg::open(&bytes).ok().filter(|jpeg| jpeg.space.num_components() == page.channels)?;
            let size = Some(jpeg.size).filter(|coded| coded.0 >= size.0 && coded.1 >= size.1)?;
            Some(Part { corner, size, data: Data::Jpeg { is_ycbcr: page.photometric == YCBCR }, bytes: bytes.into() })
        }
        _ => None,
    }
}

impl Sheet<'_> {
    /// Returns the page's size in points, and the matrix that takes pixels there, counted from the top left.
    fn placement(&self) -> ((f32, f32), [f32; 6]) {
        let (across, down) = self.resolution.unwrap_or((72.0, 72.0));
        let [columns, rows] = [self.size.0, self.size.1].map(|pixels| pixels as f32);
        let [width, height] = [72.0 * columns / across, 72.0 * rows / down];
        // A camera states 72 or 96 dots to the inch, which means nothing.
        let is_scan = across >= 100.0 && (72.0..=3600.0).contains(&width.max(height));
        let scale = if is_scan { 1.0 } else { A4.1 / width.max(height) };
        let [width, height] = [width, height].map(|points| (points * scale).max(3.0));
        let x = width / columns;
        let y = height / rows;
        match self.orientation {
            Orientation::NoTransforms => ((width, height), [x, 0.0, 0.0, -y, 0.0, height]),
            Orientation::FlipHorizontal => ((width, height), [-x, 0.0, 0.0, -y, width, height]),
            Orientation::Rotate180 => ((width, height), [-x, 0.0, 0.0, y, width, 0.0]),
            Orientation::FlipVertical => ((width, height), [x, 0.0, 0.0, y, 0.0, 0.0]),
            Orientation::Rotate90FlipH => ((height, width), [0.0, -x, y, 0.0, 0.0, width]),
            Orientation::Rotate90 => ((height, width), [0.0, -x, -y, 0.0, height, width]),
            Orientation::Rotate270FlipH => ((height, width), [0.0, x, -y, 0.0, height, 0.0]),
            Orientation::Rotate270 => ((height, width), [0.0, x, y, 0.0, 0.0, 0.0]),
        }
    }
}
