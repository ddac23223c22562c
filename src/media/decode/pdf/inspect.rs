//! Looks for what would leave a part of a page blank: data that is missing or breaks off, and letters without a font.

use std::{
    collections::{BTreeSet, HashSet},
    io,
};

use hayro::{
    hayro_interpret::{
        BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps, InterpreterCache, SoftMask,
        font::{Glyph, GlyphId, GlyphRun, OutlineGlyph},
        hayro_cmap::BfString,
        interpret_page,
    },
    hayro_syntax::{
        Filter,
        content::{TypedIter, ops::TypedInstruction},
        object::{Array, Dict, Name, Object, ObjectIdentifier, Stream},
        page::{Page, Resources},
    },
    kurbo::{Affine, BezPath, Rect},
};

use super::fonts::Substitutes;
use crate::media::{
    Unviewable, Viewed,
    decode::{
        self,
        fax::{self, Coding},
    },
    jpeg,
};

/// How closely a JPEG is looked at.
#[derive(Clone, Copy, PartialEq)]
pub enum Jpegs {
    ByTheirEnd,
    Decoded,
}

/// Checks the streams of a page, and of all that it draws.
pub fn check_whole(page: &Page, jpegs: Jpegs) -> Viewed<()> {
    let contents = match page.raw().get::<Object>("Contents") {
        Some(Object::Stream(only)) => Some(vec![only]),
        Some(Object::Array(all)) => {
            Some(all.iter::<Stream>().collect()).filter(|found: &Vec<_>| found.len() == all.raw_iter().count())
        }
        _ => page.raw().get_ref("Contents").is_none().then(Vec::new),
    };
    contents.ok_or_else(missing)?.iter().try_for_each(|stream| check_stream(stream, jpegs))?;
    if page.resources().x_objects.is_empty() {
        return Ok(());
    }
    check_drawn(page.typed_operations(), page.resources(), jpegs, &mut HashSet::new())
}

fn missing() -> Unviewable {
    Unviewable::damaged("a part of the page is missing")
}

fn check_drawn(
    mut operations: TypedIter,
    resources: &Resources,
    jpegs: Jpegs,
    seen: &mut HashSet<ObjectIdentifier>,
) -> Viewed<()> {
    while let Some(operation) = operations.next() {
        let TypedInstruction::XObject(name) = operation else { continue };
        let Some(stream) = resources.get_x_object(name.0) else {
            if resources.x_objects.contains_key(name.0) { return Err(missing()) } else { continue }
        };
        if seen.insert(stream.obj_id()) {
            check_stream(&stream, jpegs)?;
            if stream.dict().get::<Name>("Subtype").as_deref() == Some(b"Form") {
                let own = stream.dict().get::<Dict>("Resources").map(Resources::new);
                let content = stream.decoded().map_err(|_| missing())?;
                check_drawn(TypedIter::new(&content), own.as_ref().unwrap_or(resources), jpegs, seen)?;
            }
        }
    }
    Ok(())
}

fn check_stream(stream: &Stream, jpegs: Jpegs) -> Viewed<()> {
    let bytes = stream.raw_data();
    let least = least_bytes(stream.dict());
    let is_whole = match stream.filters()[..] {
        // Many writers get the checksum wrong, and some flush the last block without ending it.
        [Filter::FlateDecode] if bytes.len() > 2 => {
            let mut inflated = flate2::bufread::DeflateDecoder::new(&bytes[2..]);
            let has_ended = io::copy(&mut inflated, &mut io::sink()).is_ok();
            match least {
                Some(least) => inflated.total_out() >= least,
                None => has_ended || bytes.trim_ascii_end().ends_with(&[0, 0, 0xff, 0xff]),
            }
        }
        [Filter::DctDecode] if jpegs == Jpegs::ByTheirEnd && jpeg::is_whole(&bytes) => true,
        [Filter::DctDecode] => decode::jpeg::picture(&bytes, 1).err().is_none_or(|refusal| refusal.is_foreign),
        [Filter::CcittFaxDecode] => is_whole_fax(stream.dict(), &bytes),
        [.., Filter::DctDecode | Filter::CcittFaxDecode | Filter::Jbig2Decode | Filter::JpxDecode] => true,
        _ => least.is_none_or(|least| stream.decoded().is_ok_and(|samples| samples.len() as u64 >= least)),
    };
    if is_whole { Ok(()) } else { Err(Unviewable::damaged("data of the page breaks off")) }
}

/// Returns what an image's samples take at least.
fn least_bytes(image: &Dict) -> Option<u64> {
    let of_profile = || image.get::<Array>("ColorSpace")?.filter_iter::<Stream>().next()?.dict().get::<u32>("N");
    let channels = match image.get::<Name>("ColorSpace").as_deref() {
        Some(b"DeviceRGB") => 3,
        Some(b"DeviceCMYK") => 4,
        _ => of_profile().unwrap_or(1),
    };
    let row_bits = [image.get("Width")?, channels, image.get("BitsPerComponent").unwrap_or(1)].map(u64::from);
    Some(
        row_bits
            .into_iter()
            .fold(1, u64::saturating_mul)
            .div_ceil(8)
            .saturating_mul(image.get::<u32>("Height")?.into()),
    )
}

fn is_whole_fax(image: &Dict, bytes: &[u8]) -> bool {
    let first_of_list = || image.get::<Array>("DecodeParms")?.iter::<Dict>().next();
    let parameters = image.get::<Dict>("DecodeParms").or_else(first_of_list).unwrap_or_default();
    let alignment = if parameters.get("EncodedByteAlign") == Some(true) { 8 } else { 1 };
    let size = (parameters.get("Columns").unwrap_or(1728), image.get("Height").unwrap_or(0));
    // Group 3 finds its place again after an error.
    parameters.get::<i32>("K").unwrap_or(0) >= 0
        || fax::decode(Coding::Group4 { alignment }, bytes, size, |_| {}).is_ok()
}

/// Checks the page, and returns those of its letters that the built-in substitutes lack.
pub fn missing_letters(page: &Page, substitutes: &Substitutes) -> Viewed<BTreeSet<char>> {
    check_whole(page, Jpegs::Decoded)?;
    super::notes::check_drawable(page)?;
    let mut letters = Letters { substitutes, missing: BTreeSet::new(), has_unknown: false, seen: HashSet::new() };
    let everywhere = Rect::new(-1e6, -1e6, 1e6, 1e6);
    let mut context =
        Context::new(Affine::IDENTITY, everywhere, &InterpreterCache::new(), page.xref(), substitutes.settings());
    interpret_page(page, &mut context, &mut letters);
    if letters.has_unknown {
        return Err(Unviewable::because(
            "a font of the page is not embedded, and the page does not say what its letters are",
        ));
    }
    Ok(letters.missing)
}

struct Letters<'s> {
    substitutes: &'s Substitutes,
    missing: BTreeSet<char>,
    has_unknown: bool,
    /// By font and code.
    seen: HashSet<(u128, u32)>,
}

impl Letters<'_> {
    fn look_at(&mut self, glyph: &OutlineGlyph) {
        let is_absent = glyph.glyph_id() == GlyphId::NOTDEF;
        // The renderer does not tell which Type 1 font it uses.
        let is_substitute = glyph.font_data().map(|font| self.substitutes.include(&font.data));
        let letter = glyph.as_unicode().and_then(|text| match text {
            BfString::Char(letter) => Some(letter),
            BfString::String(text) => text.chars().next(),
        });
        // A letter that a substitute lacks can also come out as another one.
        let is_latin = |letter| matches!(letter, ..'\u{250}' | '\u{2010}'..='\u{2122}' | '\u{fb01}' | '\u{fb02}');
        match (is_substitute, letter) {
            (_, Some(letter)) if letter.is_whitespace() || letter.is_control() || letter == '\u{ad}' => {}
            (Some(true), Some(letter)) if is_absent || !is_latin(letter) => _ = self.missing.insert(letter),
            (Some(true), None) => self.has_unknown |= glyph.char_code() > 255 || !is_absent && glyph.char_code() < 32,
            (None, Some(letter)) if is_absent => _ = self.missing.insert(letter),
            _ => {}
        }
    }
}

impl<'a> Device<'a> for Letters<'_> {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, _: DrawProps<'a>, mode: &DrawMode) {
        // What OCR has recognised lies invisibly over a scan.
        for glyph in run.glyphs().iter().filter(|_| !matches!(mode, DrawMode::Invisible)) {
            if let Glyph::Outline(glyph) = &**glyph
                // The renderer asks for a substitute before it draws with one.
                && self.substitutes.are_in_use()
                && self.seen.insert((glyph.identifier().font_key(), glyph.char_code()))
            {
                self.look_at(glyph);
            }
        }
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {}
    fn draw_image(&mut self, _: Image<'a, '_>, _: ImageDrawProps<'a>) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn pop_clip(&mut self) {}
    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode, _: bool, _: bool) {}
    fn pop_transparency_group(&mut self) {}
}
