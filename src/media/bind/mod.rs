//! Many files as one PDF, which is written a file at a time.

mod copy;
mod document;
mod pictures;

use encoding_rs::WINDOWS_1252;
use itertools::Itertools;
use pdf_writer::{Chunk, Content, Name, Rect, Ref, Str};
use serde::{Deserialize, Serialize};

pub use self::{document::Document, pictures::unchanged_jpeg};
use super::{PDF, Viewed, decode};

const CATALOG: Ref = Ref::new(1);
const PAGES: Ref = Ref::new(2);
const A4: (f32, f32) = (595.0, 842.0);
const NOTICE_LINE_LETTERS: usize = 65;

/// The objects of some pages, ready to stand anywhere in a document.
#[derive(Default, Serialize, Deserialize)]
pub struct Fragment {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// The id of each object, and where it starts.
    objects: Vec<(i32, u64)>,
    next_id: i32,
    pages: Vec<i32>,
    /// Optional content, and whether it is shown.
    layers: Vec<(i32, bool)>,
    form: Form,
}

#[derive(Default, Serialize, Deserialize)]
struct Form {
    fields: Vec<i32>,
    /// The viewer must draw their values.
    needs_appearances: bool,
}

/// Decodes a file as far as it must, so it runs in a child.
pub fn file(content_type: &str, name: &str, bytes: Vec<u8>, first_id: i32) -> Viewed<Fragment> {
    let mut fragment = Fragment::new(first_id);
    match content_type {
        PDF => fragment.copy_pages(name, &decode::pdf::open(bytes)?)?,
        "image/tiff" => fragment.add_tiff(name, &bytes)?,
        _ => fragment.add_decoded(content_type, bytes)?,
    }
    Ok(fragment)
}

impl Fragment {
    pub fn new(first_id: i32) -> Self {
        Self { next_id: first_id, ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn id(&mut self) -> Ref {
        self.next_id += 1;
        Ref::new(self.next_id - 1)
    }

    fn write(&mut self, id: Ref, object: impl FnOnce(&mut Chunk)) {
        let mut chunk = Chunk::new();
        object(&mut chunk);
        self.objects.push((id.get(), self.size()));
        self.bytes.extend_from_slice(chunk.as_bytes());
    }

    fn add(&mut self, object: impl FnOnce(&mut Chunk, Ref)) -> Ref {
        let id = self.id();
        self.write(id, |chunk| object(chunk, id));
        id
    }

    /// The content calls the images by their position, as `/0`, and Helvetica `/F`.
    fn add_page(&mut self, id: Ref, (width, height): (f32, f32), content: Content, images: &[Ref]) {
        let content = self.add(|chunk, id| _ = chunk.stream(id, &content.finish()));
        self.pages.push(id.get());
        self.write(id, |chunk| {
            let mut page = chunk.page(id);
            page.parent(PAGES).media_box(Rect::new(0.0, 0.0, width, height)).contents(content);
            let mut resources = page.resources();
            if images.is_empty() {
                let entries = [
                    ("Type", "Font"),
                    ("Subtype", "Type1"),
                    ("BaseFont", "Helvetica"),
                    ("Encoding", "WinAnsiEncoding"),
                ];
                resources
                    .fonts()
                    .insert(Name(b"F"))
                    .dict()
                    .pairs(entries.map(|(key, value)| (Name(key.as_bytes()), Name(value.as_bytes()))));
            } else {
                let mut named = resources.x_objects();
                images
                    .iter()
                    .enumerate()
                    .for_each(|(position, image)| _ = named.pair(Name(position.to_string().as_bytes()), *image));
            }
        });
    }

    /// Adds a page in the place of one that cannot be shown.
    pub fn add_notice(&mut self, subject: &str, cause: &str) {
        let id = self.id();
        self.write_notice(id, subject, cause);
    }

    fn write_notice(&mut self, id: Ref, subject: &str, cause: &str) {
        // The bookmark has the exact name.
        let in_helvetica = |letter: char| match WINDOWS_1252.encode(letter.encode_utf8(&mut [0; 4])) {
            (bytes, _, false) => bytes[0],
            _ => b'?',
        };
        let mut content = Content::new();
        content.begin_text().set_font(Name(b"F"), 12.0).set_leading(18.0).next_line(72.0, A4.1 - 72.0);
        for paragraph in [subject, &format!("is not shown here: {cause}.")] {
            let letters = paragraph.chars().map(in_helvetica).collect_vec();
            let mut rest = letters.as_slice();
            while !rest.is_empty() {
                let line = rest.get(..NOTICE_LINE_LETTERS);
                let end = line.map_or(rest.len(), |line| {
                    line.iter().rposition(|letter| *letter == b' ').unwrap_or(line.len() - 1) + 1
                });
                content.next_line_show(Str(rest.split_off(..end).unwrap_or_default()));
            }
        }
        content.end_text();
        self.add_page(id, A4, content, &[]);
    }
}
