//! What stands in for a font that is not embedded.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use fontdb::{Database, Style, Weight};
use hayro::hayro_interpret::{
    InterpreterSettings,
    font::{FontData, FontQuery, StandardFont},
};
use parking_lot::Mutex;
use skrifa::{FontRef, MetadataProvider};

use crate::media::{Unviewable, Viewed};

static INSTALLED: LazyLock<Database> = LazyLock::new(|| {
    let mut fonts = Database::new();
    fonts.load_system_fonts();
    fonts
});

#[derive(Clone, Default)]
pub struct Substitutes {
    /// It stands in for every font of text. Without it, the renderer's own Latin ones do.
    installed: Option<(FontData, u32)>,
    /// The addresses of those that the renderer has been given for text.
    given: Arc<Mutex<Vec<usize>>>,
}

fn address(font: &FontData) -> usize {
    (**font).as_ref().as_ptr().addr()
}

impl Substitutes {
    pub fn built_in() -> Self {
        Self::default()
    }

    /// Finds a font on this machine that has all of these letters.
    pub fn installed_with(letters: &BTreeSet<char>) -> Viewed<Self> {
        let if_complete = |bytes: &[u8], index| {
            let font = FontRef::from_index(bytes, index).ok()?;
            let map = font.charmap();
            letters
                .iter()
                .all(|letter| map.map(*letter).is_some())
                .then(|| (Arc::new(bytes.to_vec()) as FontData, index))
        };
        let mut faces: Vec<_> = INSTALLED.faces().collect();
        faces.sort_by_key(|face| {
            (
                face.style != Style::Normal,
                face.weight.0.abs_diff(Weight::NORMAL.0),
                face.monospaced,
                &face.post_script_name,
            )
        });
        let installed = faces.into_iter().find_map(|face| INSTALLED.with_face_data(face.id, if_complete)?);
        let cause = "a font of the page is not embedded, and no font on the server has its letters";
        Ok(Self { installed: Some(installed.ok_or_else(|| Unviewable::because(cause))?), ..Self::default() })
    }

    pub fn settings(&self) -> InterpreterSettings {
        let this = self.clone();
        let font_resolver = Arc::new(move |query: &FontQuery| {
            let standard = match query {
                FontQuery::Standard(font) => *font,
                FontQuery::Fallback(wanted) => wanted.pick_standard_font(),
            };
            if matches!(standard, StandardFont::Symbol | StandardFont::ZapfDingBats) {
                return Some(standard.get_font_data());
            }
            let font = this.installed.clone().unwrap_or_else(|| standard.get_font_data());
            this.given.lock().push(address(&font.0));
            Some(font)
        });
        InterpreterSettings { font_resolver, ..InterpreterSettings::default() }
    }

    pub fn are_in_use(&self) -> bool {
        !self.given.lock().is_empty()
    }

    pub fn include(&self, font: &FontData) -> bool {
        self.given.lock().contains(&address(font))
    }
}
