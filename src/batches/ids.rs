//! Steps through the ids that have a life, whether live or in the trash.

use itertools::Itertools;

use super::Heads;
use crate::{
    error::Result,
    index::Direction,
    model::{BatchId, CollectionName},
    schema::{BATCHES_BY_ID, Facet, TRASH_BY_BATCH},
};

/// So many batches share a read, and a few writes.
pub const IDS_AT_ONCE: usize = 500;

impl Heads {
    /// Returns the next ids of a facet, live or in the trash, and the last of them if there may be more.
    pub async fn next_ids(
        &self,
        collection: &CollectionName,
        facet: Facet,
        prefix: &str,
        after: Option<&BatchId>,
    ) -> Result<(Vec<BatchId>, Option<BatchId>)> {
        let in_trash = || async {
            let entries =
                TRASH_BY_BATCH.of(collection).under(&facet).starting_with(prefix).past(after, Direction::Forward);
            let entries = self.db.scan(entries).take(IDS_AT_ONCE).await?;
            Result::Ok(entries.into_iter().map(|((batch, _), ())| batch).collect_vec())
        };
        // The trash is read on both sides, so a batch that enters or leaves it meanwhile is found.
        let earlier = in_trash().await?;
        let live = BATCHES_BY_ID.of(collection).under(&facet).starting_with(prefix).past(after, Direction::Forward);
        let live = self.db.scan(live).in_pages_of(IDS_AT_ONCE).page().await?;
        let lists = [earlier, live.iter().map(|entry| entry.key()).try_collect()?, in_trash().await?];
        let horizon = lists.iter().filter_map(|list| list.get(IDS_AT_ONCE - 1)).min().cloned();
        let ids =
            lists.into_iter().kmerge().dedup().take_while(|batch| horizon.as_ref().is_none_or(|last| batch <= last));
        Ok((ids.collect(), horizon))
    }
}
