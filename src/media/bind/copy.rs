//! The pages of another PDF, with all that they refer to. Streams stay as they are coded.

use std::collections::HashMap;

use hayro::hayro_syntax::{
    Pdf,
    object::{Array, Dict, MaybeRef, Name as Key, Object, ObjectIdentifier},
};
use pdf_writer::{Name, Null, Obj, Ref, Str};

use super::{Form, Fragment, PAGES};
use crate::media::{
    Unviewable, Viewed,
    decode::pdf::{Jpegs, check_whole, form, lineage},
};

const INHERITED: [&str; 4] = ["Resources", "MediaBox", "CropBox", "Rotate"];
/// The rest of a page belongs to the structure of its own document, or runs actions.
const OWN: [&str; 4] = ["Contents", "Annots", "Group", "UserUnit"];
const OF_FIELD: [&str; 8] = ["FT", "Ff", "V", "DA", "DR", "Q", "Opt", "MaxLen"];

struct Copier {
    ids: HashMap<ObjectIdentifier, Ref>,
    /// Those that have an id and are still to be written.
    pending: Vec<(ObjectIdentifier, Ref)>,
    next_id: i32,
}

impl Fragment {
    pub(super) fn copy_pages(&mut self, name: &str, pdf: &Pdf) -> Viewed<()> {
        if pdf.pages().is_empty() {
            return Err(Unviewable::because("it has no pages"));
        }
        let ids: Vec<_> = pdf.pages().iter().map(|_| self.id()).collect();
        let of_pages = pdf.pages().iter().zip(&ids).filter_map(|(page, id)| Some((page.raw().obj_id()?, *id)));
        let mut copier = Copier { ids: of_pages.collect(), pending: Vec::new(), next_id: 0 };
        let form = form(&pdf.pages()[0]);
        let mut fields = Vec::new();
        for ((page, id), number) in pdf.pages().iter().zip(ids).zip(1..) {
            if let Err(refusal) = check_whole(page, Jpegs::ByTheirEnd) {
                self.write_notice(id, &format!("Page {number} of {name}"), &refusal.cause);
                continue;
            }
            copier.next_id = self.next_id;
            self.pages.push(id.get());
            self.write(id, |chunk| copier.page(page, chunk.indirect(id)));
            while let Some((source, id)) = copier.pending.pop() {
                self.write(id, |chunk| match pdf.xref().get::<Object>(source) {
                    Some(Object::Stream(stream)) => {
                        copier.entries(stream.dict(), &["Length"], &mut chunk.stream(id, &stream.raw_data()))
                    }
                    Some(Object::Dict(note)) if note.get::<Key>("Subtype").as_deref() == Some(b"Widget") => {
                        fields.push(id.get());
                        copier.field(&note, &form, id, chunk.indirect(id));
                    }
                    Some(object) if !is_structure(&object) => {
                        copier.object(MaybeRef::NotRef(object), chunk.indirect(id))
                    }
                    _ => chunk.indirect(id).primitive(Null),
                });
            }
            self.next_id = copier.next_id;
        }
        self.form = Form { needs_appearances: !fields.is_empty() && form.get("NeedAppearances") == Some(true), fields };
        self.layers = layers(pdf)
            .into_iter()
            .filter_map(|(source, is_shown)| Some((copier.ids.get(&source)?.get(), is_shown)))
            .collect();
        Ok(())
    }
}

/// Following a link to one of these would copy the whole document.
fn is_structure(object: &Object) -> bool {
    let Object::Dict(dictionary) = object else { return false };
    matches!(dictionary.get::<Key>("Type").as_deref(), Some(b"Catalog" | b"Pages" | b"Page"))
}

/// Without these, a layer that the author has hidden would show.
fn layers(pdf: &Pdf) -> Vec<(ObjectIdentifier, bool)> {
    let catalog = pdf.xref().get::<Dict>(pdf.xref().root_id()).unwrap_or_default();
    let all = catalog.get::<Dict>("OCProperties").unwrap_or_default();
    let usual = all.get::<Dict>("D").unwrap_or_default();
    let listed = |dictionary: &Dict, key| -> Vec<ObjectIdentifier> {
        dictionary
            .get::<Array>(key)
            .unwrap_or_default()
            .raw_iter()
            .filter_map(|item| Some(item.as_obj_ref()?.into()))
            .collect()
    };
    let [shown, hidden] = ["ON", "OFF"].map(|key| listed(&usual, key));
    let starts_shown = usual.get::<Key>("BaseState").as_deref() != Some(b"OFF");
    listed(&all, "OCGs")
        .into_iter()
        .map(|id| (id, !hidden.contains(&id) && (starts_shown || shown.contains(&id))))
        .collect()
}

impl Copier {
    fn page(&mut self, page: &hayro::hayro_syntax::page::Page, target: Obj) {
        let mut target = target.dict();
        target.pair(Name(b"Type"), Name(b"Page")).pair(Name(b"Parent"), PAGES);
        let ancestors = lineage(page.raw());
        for (key, depth) in INHERITED.map(|key| (key, usize::MAX)).into_iter().chain(OWN.map(|key| (key, 1))) {
            match (ancestors.clone().take(depth).find_map(|node| node.get_raw(key)), key) {
                (Some(value), _) => self.object(value, target.insert(Name(key.as_bytes()))),
                (None, "Resources") => _ = target.insert(Name(b"Resources")).dict(),
                (None, "MediaBox") => {
                    _ = target.insert(Name(b"MediaBox")).array().items([0.0, 0.0, super::A4.0, super::A4.1])
                }
                (None, _) => {}
            }
        }
    }

    /// Makes a field that stands alone, since those of two files would share one value if they had the same name.
    fn field(&mut self, widget: &Dict, form: &Dict, id: Ref, target: Obj) {
        let mut target = target.dict();
        self.entries(widget, &[OF_FIELD.as_slice(), &["Parent", "T", "AA"]].concat(), &mut target);
        target.pair(Name(b"T"), Str(id.get().to_string().as_bytes()));
        for key in OF_FIELD {
            if let Some(value) = lineage(widget).chain([form.clone()]).find_map(|node| node.get_raw(key)) {
                self.object(value, target.insert(Name(key.as_bytes())));
            }
        }
    }

    fn entries(&mut self, source: &Dict, left_out: &[&str], target: &mut pdf_writer::Dict) {
        for (key, value) in source.entries().filter(|(key, _)| !left_out.contains(&key.as_str())) {
            self.object(value, target.insert(Name(&key)));
        }
    }

    fn object(&mut self, source: MaybeRef<Object>, target: Obj) {
        match source {
            MaybeRef::Ref(link) => target.primitive(*self.ids.entry(link.into()).or_insert_with(|| {
                let id = Ref::new(self.next_id);
                self.next_id += 1;
                self.pending.push((link.into(), id));
                id
            })),
            MaybeRef::NotRef(Object::Null(_) | Object::Stream(_)) => target.primitive(Null),
            MaybeRef::NotRef(Object::Boolean(value)) => target.primitive(value),
            MaybeRef::NotRef(Object::Number(number)) => match i32::try_from(number.as_i64()) {
                Ok(whole) if f64::from(whole) == number.as_f64() => target.primitive(whole),
                _ => target.primitive(number.as_f32()),
            },
            MaybeRef::NotRef(Object::String(text)) => target.primitive(Str(&text)),
            MaybeRef::NotRef(Object::Name(name)) => target.primitive(Name(&name)),
            MaybeRef::NotRef(Object::Dict(source)) => self.entries(&source, &[], &mut target.dict()),
            MaybeRef::NotRef(Object::Array(source)) => {
                let mut target = target.array();
                source.raw_iter().for_each(|item| self.object(item, target.push()));
            }
        }
    }
}
