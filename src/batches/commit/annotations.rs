//! The annotations that come with files from other batches.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Committer, sources::Source};
use crate::{
    batches::{
        Mutation, Place,
        annotations::{check_kinds, make_room},
    },
    error::Result,
    memory::Reservation,
    schema::AnnotationRow,
};

impl Committer {
    /// Tells whether there were any. One that the batch has of its own stays, and so does a redaction of that.
    pub(super) async fn carry_annotations(
        &self,
        sources: &[Source],
        mutation: &mut Mutation,
        memory: &mut Reservation,
    ) -> Result<bool> {
        let mut offered = Vec::new();
        for source @ Source { address, .. } in sources {
            for (life, contents) in source.contents() {
                let rows = self.annotations.rows_of(address, life, &contents).await?;
                offered.extend(rows.into_iter().map(|(key, row)| (Place { address, life, key }, row)));
            }
        }
        // A processor's failure is neither carried nor in the way.
        let counts = |row: &AnnotationRow| row.bytes().is_some() || row.was_redacted;
        offered.retain(|(_, row)| counts(row));
        let contents: HashSet<_> = offered.iter().map(|(place, _)| place.key.0).collect();
        let own = self.annotations.rows_of(&mutation.address, mutation.life().number, &contents).await?;
        let new = offered.into_iter().filter(|(place, _)| !own.get(&place.key).is_some_and(counts));
        let new = new.unique_by(|(place, _)| place.key.clone()).collect_vec();

        let all = own.iter().chain(new.iter().map(|(place, row)| (&place.key, row)));
        let kinds = all.filter(|(_, row)| row.bytes().is_some()).counts_by(|((digest, _), _)| digest);
        kinds.into_values().try_for_each(check_kinds)?;
        let bytes = new.iter().filter_map(|(_, row)| row.bytes()).sum();
        make_room(memory, (new.len(), bytes), "take fewer at a time").await?;
        for ((Place { key, .. }, row), text) in new.iter().zip(self.annotations.texts(&new).await?) {
            match text {
                Some(text) => mutation.set_annotation(key, own.get(key), Some(&text)),
                None if row.was_redacted => mutation.redact_annotation(key, own.get(key)),
                None => {}
            }
        }
        Ok(!new.is_empty())
    }
}
