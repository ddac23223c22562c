//! What holds the fragments together: the list of pages, the bookmarks, and the table of objects.

use pdf_writer::{Name, Ref, TextStr, types::PageMode};

use super::{CATALOG, Form, Fragment, PAGES};

const HEADER: &[u8] = b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n";

pub struct Document {
    written_bytes: u64,
    /// Where each object starts, by its id.
    offsets: Vec<u64>,
    pages: Vec<Ref>,
    bookmarks: Vec<(String, Ref)>,
    layers: Vec<(i32, bool)>,
    form: Form,
}

impl Document {
    /// Returns it with its first bytes.
    pub fn start() -> (Self, Vec<u8>) {
        let offsets = vec![0; PAGES.get() as usize + 1];
        let written_bytes = HEADER.len() as u64;
        (
            Self {
                written_bytes,
                offsets,
                pages: Vec::new(),
                bookmarks: Vec::new(),
                layers: Vec::new(),
                form: Form::default(),
            },
            HEADER.into(),
        )
    }

    /// The next fragment starts with it.
    pub fn next_id(&self) -> i32 {
        self.offsets.len() as i32
    }

    /// Returns the bytes to send.
    pub fn add(&mut self, fragment: Fragment, bookmark: Option<&str>) -> Vec<u8> {
        let Fragment { bytes, objects, next_id, pages, layers, form } = fragment;
        self.offsets.resize(next_id as usize, 0);
        objects.into_iter().for_each(|(id, offset)| self.offsets[id as usize] = self.written_bytes + offset);
        self.bookmarks.extend(bookmark.zip(pages.first()).map(|(title, page)| (title.into(), Ref::new(*page))));
        self.pages.extend(pages.into_iter().map(Ref::new));
        self.layers.extend(layers);
        self.form.fields.extend(form.fields);
        self.form.needs_appearances |= form.needs_appearances;
        self.written_bytes += bytes.len() as u64;
        bytes
    }

    /// Returns the last bytes.
    pub fn finish(&mut self, title: &str) -> Vec<u8> {
        let mut end = Fragment::new(self.next_id());
        if self.pages.is_empty() {
            end.add_notice(title, "it has no files");
        }
        let pages: Vec<_> = self.pages.iter().copied().chain(end.pages.drain(..).map(Ref::new)).collect();
        end.write(PAGES, |chunk| _ = chunk.pages(PAGES).count(pages.len() as i32).kids(pages));
        let outline = self.write_bookmarks(&mut end);
        end.write(CATALOG, |chunk| {
            let mut catalog: pdf_writer::writers::Catalog = chunk.indirect(CATALOG).start();
            catalog.pages(PAGES).outlines(outline).page_mode(PageMode::UseOutlines);
            if !self.form.fields.is_empty() {
                let mut form = catalog.form();
                form.fields(self.form.fields.iter().copied().map(Ref::new));
                form.pair(Name(b"NeedAppearances"), self.form.needs_appearances);
            }
            if !self.layers.is_empty() {
                let mut layers = catalog.insert(Name(b"OCProperties")).dict();
                layers.insert(Name(b"OCGs")).array().items(self.layers.iter().map(|(id, _)| Ref::new(*id)));
                let hidden = self.layers.iter().filter(|(_, is_shown)| !is_shown).map(|(id, _)| Ref::new(*id));
                layers.insert(Name(b"D")).dict().insert(Name(b"OFF")).array().items(hidden);
            }
        });
        let info = end.add(|chunk, id| _ = chunk.indirect(id).dict().pair(Name(b"Title"), TextStr(title)));
        let mut bytes = self.add(end, None);

        // As a stream, the table can point past 10 GB.
        let mut table = Fragment::new(self.next_id());
        self.offsets.push(self.written_bytes);
        let rows = self
            .offsets
            .iter()
            .flat_map(|offset| std::iter::once(u8::from(*offset > 0)).chain(offset.to_be_bytes()).chain([0]));
        let rows: Vec<u8> = rows.collect();
        table.add(|chunk, id| {
            let mut stream = chunk.stream(id, &rows);
            stream.pair(Name(b"Type"), Name(b"XRef")).pair(Name(b"Size"), id.get() + 1);
            stream.pair(Name(b"Root"), CATALOG).pair(Name(b"Info"), info).insert(Name(b"W")).array().items([1, 8, 1]);
        });
        bytes.extend(table.bytes);
        bytes.extend(format!("startxref\n{}\n%%EOF\n", self.written_bytes).bytes());
        bytes
    }

    fn write_bookmarks(&self, end: &mut Fragment) -> Ref {
        let outline = end.id();
        let ids: Vec<_> = self.bookmarks.iter().map(|_| end.id()).collect();
        for (position, (title, page)) in self.bookmarks.iter().enumerate() {
            end.write(ids[position], |chunk| {
                let mut item = chunk.outline_item(ids[position]);
                item.title(TextStr(title)).parent(outline).dest().page(*page).fit();
                position.checked_sub(1).map(|before| item.prev(ids[before]));
                ids.get(position + 1).map(|next| item.next(*next));
            });
        }
        end.write(outline, |chunk| {
            let mut root = chunk.outline(outline);
            ids.first().zip(ids.last()).map(|(first, last)| root.first(*first).last(*last).count(ids.len() as i32));
        });
        outline
    }
}
