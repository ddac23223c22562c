//! What is derived from a file. It makes no version, and belongs to a content in a life: so it follows a rename, is
//! absent after an overwrite, and shows again in the old version.

mod derive;
mod read;
mod rows;

use std::sync::Arc;

pub use self::{
    derive::{Derived, Underived},
    read::{Annotations, ByContent, Place},
};
pub(super) use self::{read::room_for, rows::check_kinds};
use super::{Heads, Mutation, Remover, commit::check_file_tag};
use crate::{
    collections::{Collections, policy_of},
    db::{Db, Plan},
    error::{Error, Missing, Refusal, Result},
    model::{Action, Address, Annotation, AnnotationKind, File, FileName, Origin, Precondition, Tags},
    receipts::Receipts,
    schema::{ANNOTATIONS, AnnotationKey, AnnotationRow, Answer, COLLECTIONS, FILES, NAMES},
};

pub struct Annotator {
    pub db: Db,
    pub heads: Arc<Heads>,
    pub collections: Arc<Collections>,
    pub remover: Arc<Remover>,
    pub annotations: Annotations,
    pub receipts: Receipts,
}

fn no_annotation(kind: &AnnotationKind, name: &FileName) -> String {
    format!("the file {name} has no annotation {kind}")
}

impl Annotator {
    /// Sets an annotation of a current file, or with `None` deletes it.
    pub async fn change(
        &self,
        origin: &Origin,
        (address, name): (&Address, &FileName),
        (kind, annotation): (&AnnotationKind, Option<&Annotation>),
        precondition: &Precondition,
    ) -> Result<()> {
        let request = || ("annotate", &address.batch, name, kind, annotation, precondition);
        let receipt = &self.receipts.of(origin, &address.collection, request);
        let rows = |life| (COLLECTIONS.rows().at(&address.collection), NAMES.of_life(address, life).at(name));
        let plan = |mut mutation: Mutation, (collection, version): (_, Option<_>)| async move {
            receipt.check_unused().await?;
            let policy = policy_of(&address.collection, collection)?;
            mutation.visible()?;
            let version = version.ok_or_else(|| Error::Missing(vec![Missing::file(&address.batch, name)]))?;
            // A purge has overtaken this if the row has gone.
            let Some(row) = self.db.get(FILES.of(address).under(&version).at(name)).await? else {
                return Ok(Plan::Again);
            };
            let file = File::from(row);
            let key = (file.blob.blake3, kind.clone());
            let (before, other_kinds) = self.row_and_other_kinds(&mutation, &key).await?;
            annotation.map_or(Ok(()), |_| check_kinds(other_kinds + 1))?;
            let exists = before.as_ref().is_some_and(|row| row.bytes().is_some());
            check_precondition(precondition, (name, &file), (kind, exists))?;
            if !exists && annotation.is_none() {
                return Err(Refusal::NoAnnotation.because(no_annotation(kind, name)));
            }
            if !self.is_stored(&mutation, (&key, before.as_ref()), annotation).await? {
                if exists {
                    mutation.life().check_erasable(address, mutation.now)?;
                }
                mutation.set_annotation(&key, before.as_ref(), annotation);
                mutation.quota = self.collections.quota(&address.collection, &policy).await?;
                mutation.check_quota(0)?;
                mutation.record(mutation.event(Action::Annotate, &origin.actor).naming([name]).with(|facts| {
                    let kinds =
                        if annotation.is_some() { &mut facts.annotations_set } else { &mut facts.annotations_removed };
                    kinds.push(kind.clone());
                }));
            } else if !receipt.is_wanted() {
                return Ok(Plan::Done(()));
            }
            receipt.record(&mut mutation.write, Answer::Annotated(address.batch.clone()));
            Ok(mutation.finish(()))
        };
        let changing = self.remover.making_room(&address.collection, || self.heads.mutate_with(address, rows, plan));
        receipt.once(changing).await.map(drop)
    }

    /// Returns an annotation's row, and how many other kinds its content has.
    async fn row_and_other_kinds(
        &self,
        mutation: &Mutation,
        (digest, kind): &AnnotationKey,
    ) -> Result<(Option<AnnotationRow>, usize)> {
        let life = mutation.life();
        if life.enriched_in.is_none() {
            return Ok((None, 0));
        }
        let mut rows =
            self.db.scan(ANNOTATIONS.of_life(&mutation.address, life.number).under(digest).all()).all().await?;
        let own = rows.iter().position(|(found, _)| found == kind).map(|position| rows.swap_remove(position).1);
        Ok((own, rows.iter().filter(|(_, row)| row.bytes().is_some()).count()))
    }

    async fn is_stored(
        &self,
        mutation: &Mutation,
        (key, row): (&AnnotationKey, Option<&AnnotationRow>),
        annotation: Option<&Annotation>,
    ) -> Result<bool> {
        let text = annotation.map(Annotation::as_str);
        let Some(row) = row.filter(|row| row.bytes() == text.map(|text| text.len() as u64)) else { return Ok(false) };
        let place = Place { address: &mutation.address, life: mutation.life().number, key: key.clone() };
        Ok(self.annotations.texts(&[(place, row.clone())]).await?[0].as_ref().map(Annotation::as_str) == text)
    }
}

/// A tag is the file's. `If-None-Match: *` is about the annotation, since the file is always there.
fn check_precondition(
    precondition: &Precondition,
    (name, file): (&FileName, &File),
    (kind, exists): (&AnnotationKind, bool),
) -> Result<()> {
    let mut on_file = precondition.clone();
    if on_file.must_not_match.take_if(|tags| matches!(tags, Tags::Any)).is_some() && exists {
        let detail = format!("the precondition failed: the file {name} has an annotation {kind}");
        return Err(Refusal::PreconditionFailed.because(detail));
    }
    check_file_tag(&on_file, name, Some(file))
}
