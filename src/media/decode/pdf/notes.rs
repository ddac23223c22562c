//! A page's notes and form fields. The renderer draws only those that bring their own appearance.

use hayro::hayro_syntax::{
    object::{Array, Dict, Name, Stream, String as Text},
    page::Page,
};

use crate::media::{Unviewable, Viewed};

/// Those that change what a page says.
const MARKS: [&str; 9] = ["FreeText", "Ink", "Square", "Circle", "Line", "Polygon", "PolyLine", "Stamp", "StrikeOut"];
const HIDDEN_FLAGS: u32 = 0b10_0010;
const DEEPEST: usize = 64;

/// Yields a page or a field, and then all that it inherits from.
pub fn lineage<'a>(node: &Dict<'a>) -> impl Iterator<Item = Dict<'a>> + Clone + use<'a> {
    std::iter::successors(Some(node.clone()), |node| node.get("Parent")).take(DEEPEST)
}

pub fn form<'a>(page: &Page<'a>) -> Dict<'a> {
    page.xref().get::<Dict>(page.xref().root_id()).and_then(|catalog| catalog.get("AcroForm")).unwrap_or_default()
}

pub(super) fn check_drawable(page: &Page) -> Viewed<()> {
    let is_left_to_viewers = form(page).get("NeedAppearances") == Some(true);
    let is_lost = |note: Dict| match note.get::<Name>("Subtype").as_ref().map(Name::as_str) {
        _ if note.get::<u32>("F").unwrap_or(0) & HIDDEN_FLAGS != 0 => false,
        Some("Widget") => {
            let value = lineage(&note).find_map(|field| field.get::<Text>("V"));
            let has_value = value.is_some_and(|text| text.iter().any(|byte| !b"\0 \xfe\xff".contains(byte)));
            let appearance = note.get::<Dict>("AP").and_then(|states| states.get::<Stream>("N"));
            let has_text = |stream: Stream| {
                stream.decoded().is_ok_and(|content| {
                    content.windows(2).any(|pair| [b"Tj", b"TJ", b"Do"].iter().any(|show| pair == *show))
                })
            };
            has_value && appearance.is_none_or(|stream| is_left_to_viewers && !has_text(stream))
        }
        kind => kind.is_some_and(|kind| MARKS.contains(&kind)) && !note.contains_key("AP"),
    };
    match page.raw().get::<Array>("Annots").unwrap_or_default().filter_iter().any(is_lost) {
        true => {
            Err(Unviewable::because("the page has a filled field or a note that it leaves to a PDF viewer to draw"))
        }
        false => Ok(()),
    }
}
