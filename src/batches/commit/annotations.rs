//! The annotations that come with files from other batches.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Committer, Progress, sources::Source};
use crate::{
    batches::{
        At, Mutation, Place, Query, Selection,
        annotations::{check_kinds, room_for},
    },
    error::Result,
    model::{Address, Digest},
    schema::AnnotationRow,
};

impl Committer {
    /// Tells whether there were any. The batch's own stay, and so do its redactions. But a file that is moved back
    /// brings its annotations as they are now, in place of those that only old versions have, unless a hold or
    /// retention keeps those.
    pub(super) async fn carry_annotations(
        &self,
        sources: &[Source],
        mutation: &mut Mutation,
        progress: &mut Progress,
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
        let moved: HashSet<_> = sources.iter().flat_map(Source::moved_contents).collect();
        let contents = offered.iter().map(|(place, _)| place.key.0).chain(moved.iter().copied()).collect();
        let own = self.annotations.rows_of(&mutation.address, mutation.life().number, &contents).await?;
        let may_replace = mutation.life().retention().obstacle(mutation.now).is_none();
        let with_text = own.iter().filter(|(_, row)| may_replace && row.bytes().is_some());
        let mut outdated: HashSet<_> =
            with_text.map(|(key, _)| key).filter(|(digest, _)| moved.contains(digest)).collect();
        if !outdated.is_empty() {
            let current = self.current_contents(&mutation.address).await?;
            outdated.retain(|(digest, _)| !current.contains(digest));
        }
        let stays = |key| own.get(key).is_some_and(counts) && !outdated.contains(key);
        let new = offered.iter().filter(|(place, _)| !stays(&place.key)).unique_by(|(place, _)| &place.key);
        let new = new.cloned().collect_vec();

        let kept = own.iter().filter(|(key, _)| !outdated.contains(key));
        let all = kept.chain(new.iter().map(|(place, row)| (&place.key, row)));
        let kinds = all.filter(|(_, row)| row.bytes().is_some()).counts_by(|((digest, _), _)| digest);
        kinds.into_values().try_for_each(check_kinds)?;
        let bytes = new.iter().filter_map(|(_, row)| row.bytes()).sum();
        let needed_bytes = room_for((new.len(), bytes), "take fewer at a time")?;
        let memory = &mut progress.staging.work;
        memory.grow_to(memory.bytes() + needed_bytes.saturating_sub(progress.annotation_bytes)).await?;
        progress.annotation_bytes = progress.annotation_bytes.max(needed_bytes);
        let has_changed = !new.is_empty() || !outdated.is_empty();
        for ((Place { key, .. }, row), text) in new.iter().zip(self.annotations.texts(&new).await?) {
            outdated.remove(key);
            mutation.put_annotation(key, own.get(key), text.as_ref(), row.was_redacted);
        }
        outdated.into_iter().for_each(|key| mutation.set_annotation(key, own.get(key), None));
        Ok(has_changed)
    }

    async fn current_contents(&self, Address { collection, batch, .. }: &Address) -> Result<HashSet<Digest>> {
        let query = Query { batch: batch.clone(), at: At::Current, files: Selection::All };
        let reading = self.reader.look_up(collection, &query, |_| None).await?;
        Ok(reading.files.entries.iter().map(|entry| entry.file.blob.blake3).collect())
    }
}
