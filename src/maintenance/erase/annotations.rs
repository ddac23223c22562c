//! The annotations of contents that no file row has any more.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::Erase;
use crate::{
    batches::Mutation,
    db::Plan,
    error::Result,
    model::{Address, Digest, FileEntry, Time},
    schema::{ANNOTATIONS, Life},
};

const CONTENTS_AT_ONCE: usize = 200;

/// A life's annotated contents with what each costs, until a scan of its files meets them.
#[derive(Default)]
pub struct Annotated {
    unmet: HashMap<Digest, u64>,
    only_in_surplus: HashMap<Digest, u64>,
}

impl Annotated {
    pub fn meet(&mut self, content: &Digest) {
        self.unmet.remove(content);
        self.only_in_surplus.remove(content);
    }

    pub fn meet_in_surplus(&mut self, content: &Digest) {
        self.only_in_surplus.extend(self.unmet.remove_entry(content));
    }

    pub fn surplus_bytes(&self) -> u64 {
        self.only_in_surplus.values().sum()
    }
}

impl Erase {
    /// The life is as it was read before its dead rows went, so it cannot tell whether there are any.
    pub(super) async fn annotated_contents(&self, address: &Address, life: &Life) -> Result<Annotated> {
        let mut annotated = Annotated::default();
        let mut rows = self.db.scan(ANNOTATIONS.of_life(address, life.number).all());
        while let Some(entry) = rows.next().await? {
            let ((content, _), row) = entry.decode()?;
            *annotated.unmet.entry(content).or_default() += row.cost();
        }
        Ok(annotated)
    }

    pub(super) async fn erase_annotations(
        &self,
        address: &Address,
        life: &Life,
        annotated: Annotated,
        since: Time,
    ) -> Result<()> {
        for few in annotated.unmet.into_keys().sorted().collect_vec().chunks(CONTENTS_AT_ONCE) {
            let plan = |mutation, ()| self.plan_annotation_removal(mutation, life, few, since);
            self.heads.mutate_life((address, life.number), || (), plan).await?;
        }
        Ok(())
    }

    async fn plan_annotation_removal(
        &self,
        mut mutation: Mutation,
        life: &Life,
        contents: &[Digest],
        since: Time,
    ) -> Result<Plan<()>> {
        let mut unused: HashSet<Digest> = contents.iter().copied().collect();
        // One may have been uploaded again since the scan.
        let mut newer = self.heads.files_after(&mutation.address, life.number, life.version);
        while let Some(FileEntry { file, .. }) = newer.next().await? {
            unused.remove(&file.blob.blake3);
        }
        for (key, row) in self.annotations.rows_of(&mutation.address, life.number, &unused).await? {
            mutation.erase_annotation(&key, &row, since);
        }
        Ok(mutation.finish(()))
    }
}
