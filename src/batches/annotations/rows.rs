//! How a mutation changes an annotation's rows, and keeps its life's size true.

use bytes::Bytes;

use crate::{
    batches::Mutation,
    error::{Refusal, Result},
    model::{Annotation, RandomId, Time, limits},
    schema::{
        ANNOTATION_PART_BYTES, ANNOTATION_PARTS, ANNOTATIONS, AnnotationKey, AnnotationPart, AnnotationRow,
        AnnotationState,
    },
};

pub fn check_kinds(count: usize) -> Result<()> {
    if count > limits::ANNOTATION_KINDS {
        let detail = format!("a file may have at most {} kinds of annotation", limits::ANNOTATION_KINDS);
        return Err(Refusal::TooLarge.because(detail));
    }
    Ok(())
}

/// In each of these, `before` is the row as it was read with the head or after it.
impl Mutation {
    pub fn set_annotation(&mut self, key: &AnnotationKey, before: Option<&AnnotationRow>, text: Option<&Annotation>) {
        self.put_annotation(key, before, text, false);
    }

    /// `was_redacted` adds that mark, as where an annotation comes from another batch.
    pub fn put_annotation(
        &mut self,
        key: &AnnotationKey,
        before: Option<&AnnotationRow>,
        text: Option<&Annotation>,
        was_redacted: bool,
    ) {
        let bytes = text.map_or(&[][..], |text| text.as_str().as_bytes());
        let parts = ANNOTATION_PARTS.of_life(&self.address, self.life().number).under(key);
        for (part, number) in bytes.chunks(ANNOTATION_PART_BYTES).zip(0..) {
            self.write.put(parts.at(&number), &AnnotationPart(Bytes::copy_from_slice(part)));
        }
        let state = text.map_or(AnnotationState::Absent, |_| AnnotationState::Stored { bytes: bytes.len() as u64 });
        self.replace_annotation(
            key,
            before,
            (state, was_redacted || before.is_some_and(|row| row.was_redacted)),
            self.now,
        );
    }

    pub fn fail_annotation(
        &mut self,
        key: &AnnotationKey,
        before: Option<&AnnotationRow>,
        run: RandomId,
        cause: String,
    ) {
        self.replace_annotation(key, before, (AnnotationState::Failed { run, cause }, false), self.now);
    }

    /// It leaves a row that bars processors, whether or not there was an annotation.
    pub fn redact_annotation(&mut self, key: &AnnotationKey, before: Option<&AnnotationRow>) {
        self.put_annotation(key, before, None, true);
    }

    /// Leaves nothing of an annotation whose content was erased at `since`.
    pub fn erase_annotation(&mut self, key: &AnnotationKey, before: &AnnotationRow, since: Time) {
        self.replace_annotation(key, Some(before), (AnnotationState::Absent, false), since);
    }

    fn replace_annotation(
        &mut self,
        key: &AnnotationKey,
        before: Option<&AnnotationRow>,
        (state, was_redacted): (AnnotationState, bool),
        erased_at: Time,
    ) {
        let after = AnnotationRow { at: self.now, state, was_redacted };
        let life = self.life_mut();
        life.annotation_bytes =
            (life.annotation_bytes + after.cost()).saturating_sub(before.map_or(0, AnnotationRow::cost));
        life.enriched_in = Some(life.version);
        let number = life.number;
        let slot = ANNOTATIONS.of_life(&self.address, number).at(key);
        if after.state == AnnotationState::Absent && !was_redacted {
            self.write.delete(slot);
        } else {
            self.write.put(slot, &after);
        }
        if let Some(before) = before {
            let parts = ANNOTATION_PARTS.of_life(&self.address, number).under(key);
            before.parts().skip(after.parts().len()).for_each(|part| self.write.delete(parts.at(&part)));
            self.schedule_compaction(erased_at);
        }
    }
}
