//! Takes annotations off every file row of an id, a page at a time.

use std::collections::BTreeSet;

use itertools::{Itertools, iproduct};

use super::Redactor;
use crate::{
    batches::Mutation,
    db::Rest,
    error::Result,
    index::Direction,
    model::{AnnotationKind, File, FileName, Version},
    schema::{ANNOTATIONS, AnnotationRow, FILES},
};

const ROWS_AT_ONCE: usize = 4000;

type FileKey = (Version, FileName);

impl Redactor {
    /// Returns the last file row that is done. A later commit adds only rows that come after it.
    pub(super) async fn redact_annotations(
        &self,
        mutation: &mut Mutation,
        kinds: &BTreeSet<AnnotationKind>,
        after: Option<&FileKey>,
    ) -> Result<(Option<FileKey>, Rest)> {
        if kinds.is_empty() {
            return Ok((None, Rest::None));
        }
        let mut scan = self.db.scan(FILES.of(&mutation.address).all().past(after, Direction::Forward));
        let files = scan.take(ROWS_AT_ONCE / kinds.len()).await?;
        let last = files.last().map(|(key, _)| key).or(after).cloned();
        let contents = files.into_iter().map(|(_, row)| (row.life, File::from(row).blob.blake3)).unique();
        let keys =
            iproduct!(contents, kinds).map(|((life, digest), kind)| (life, (digest, kind.clone()))).collect_vec();
        let table = ANNOTATIONS.of(&mutation.address);
        let rows = self.db.get(keys.iter().map(|key| table.at(key)).collect_vec()).await?;
        let is_done = |row: &AnnotationRow| row.was_redacted && row.bytes().is_none();
        for ((life, key), row) in keys.iter().zip(rows).filter(|(_, row)| !row.as_ref().is_some_and(is_done)) {
            if mutation.turn_to(*life) {
                mutation.redact_annotation(key, row.as_ref());
            }
        }
        mutation.turn_to_head();
        Ok((last, scan.rest()))
    }
}
