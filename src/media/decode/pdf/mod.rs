//! A page of a PDF.

mod fonts;
mod inspect;
mod notes;

use std::sync::{Arc, OnceLock};

use hayro::{
    PixmapSettings, RenderCache, RenderSettings,
    hayro_interpret::{InterpreterSettings, InterpreterWarning},
    hayro_syntax::{DecryptionError, LoadPdfError, Pdf, page::Page},
    vello_cpu::color::palette::css::WHITE,
};

use self::fonts::Substitutes;
pub use self::{
    inspect::{Jpegs, check_whole},
    notes::{form, lineage},
};
use super::no_page;
use crate::media::{
    Unviewable, Viewed,
    picture::{Channels, Picture, scaled},
};

pub fn open(bytes: Vec<u8>) -> Viewed<Pdf> {
    Pdf::new(bytes).map_err(|error| match error {
        LoadPdfError::Decryption(DecryptionError::PasswordProtected) => Unviewable::because("it needs a password"),
        LoadPdfError::Decryption(_) => Unviewable::because("it is encrypted in a way that cannot be read"),
        LoadPdfError::Invalid => Unviewable::damaged("its pages cannot be found"),
    })
}

pub fn page(bytes: Vec<u8>, number: u32, side: u32) -> Viewed<Picture> {
    let pdf = open(bytes)?;
    let page = pdf.pages().get(number as usize - 1).ok_or_else(|| no_page(number))?;
    let built_in = Substitutes::built_in();
    // The renderer passes over most faults in silence, so a second pass looks for them meanwhile.
    let (picture, missing) = std::thread::scope(|scope| {
        let inspection = scope.spawn(|| inspect::missing_letters(page, &built_in));
        (render(page, side, &built_in), inspection.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    match missing? {
        letters if letters.is_empty() => picture,
        letters => render(page, side, &Substitutes::installed_with(&letters)?),
    }
}

fn render(page: &Page, side: u32, substitutes: &Substitutes) -> Viewed<Picture> {
    let failure = Arc::new(OnceLock::new());
    let noted = failure.clone();
    let warning_sink = Arc::new(move |warning| match warning {
        InterpreterWarning::ImageDecodeFailure => _ = noted.set("a picture on the page cannot be decoded"),
        InterpreterWarning::UnsupportedFont => _ = noted.set("a font of the page cannot be read"),
        _ => {}
    });
    let settings = InterpreterSettings { warning_sink, ..substitutes.settings() };
    let (width, height) = page.render_dimensions();
    let size = scaled((width.into(), height.into()), side);
    // The renderer rounds its size down.
    let [x_scale, y_scale] =
        [(size.0, width), (size.1, height)].map(|(pixels, points)| (pixels as f32 + 0.01) / points);
    let canvas = PixmapSettings { x_scale, y_scale, bg_color: WHITE };
    let pixmap = hayro::render(page, &RenderCache::new(), &settings, &RenderSettings::default(), &canvas);
    if let Some(cause) = failure.get() {
        return Err(Unviewable::because(*cause));
    }
    let (pixels, _) = pixmap.data_as_u8_slice().as_chunks::<4>();
    // Most pages have no colour, and a JPEG of those takes half the time.
    let is_grey =
        |few: &[[u8; 4]]| few.iter().fold(0, |seen, [red, green, blue, _]| seen | red ^ green | green ^ blue) == 0;
    Ok(match pixels.chunks(1024).all(is_grey) {
        true => Picture::new(pixels.iter().map(|pixel| pixel[0]).collect(), Channels::Grey, size),
        false => {
            let colours: Vec<_> = pixels.iter().map(|&[red, green, blue, _]| [red, green, blue]).collect();
            Picture::new(colours.into_flattened(), Channels::Rgb, size)
        }
    })
}
