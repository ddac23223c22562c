//! The rows that still have redacted attributes. They are rewritten in mutations, a page at a time, and only then does
//! the life forget the redaction.

use itertools::Itertools;

use super::{Erase, pruned::shrink};
use crate::{
    batches::Mutation,
    db::Plan,
    error::Result,
    index::Direction,
    model::{Address, FileName, Time, Version},
    schema::{ATTRIBUTES, AttributesRow, FILES, FileRow, Life, NAMES},
};

const FILES_AT_ONCE: usize = 500;

impl Erase {
    pub(super) async fn rewrite_redacted_rows(&self, address: &Address, life: &Life, since: Time) -> Result<()> {
        let Some(&through) = life.redacted.values().max() else { return Ok(()) };
        self.page_by_page(address, life, |mutation, after| self.plan_attributes(mutation, after, through)).await?;
        self.page_by_page(address, life, |mutation, after| self.plan_files(mutation, after, through)).await?;
        let forget = |mut mutation: Mutation, ()| async move {
            mutation.life_mut().redacted.retain(|name, through| life.redacted.get(name) != Some(through));
            mutation.schedule_compaction(since);
            Ok(mutation.finish(()))
        };
        self.heads.mutate_life((address, life.number), || (), forget).await.map(drop)
    }

    /// `plan` gets the key that the last page ended with, and gives the next such key.
    async fn page_by_page<K: Clone, F>(
        &self,
        address: &Address,
        life: &Life,
        plan: impl Fn(Mutation, Option<K>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<Plan<Option<K>>>>,
    {
        let mut after = None;
        loop {
            let page = |mutation, ()| plan(mutation, after.clone());
            match self.heads.mutate_life((address, life.number), || (), page).await?.flatten() {
                Some(last) => after = Some(last),
                None => return Ok(()),
            }
        }
    }

    async fn plan_attributes(
        &self,
        mut mutation: Mutation,
        after: Option<Version>,
        through: Version,
    ) -> Result<Plan<Option<Version>>> {
        let rows = ATTRIBUTES.of_life(&mutation.address, mutation.life().number).all().through(&through);
        let mut last = None;
        for entry in self.db.scan(rows.past(after.as_ref(), Direction::Forward)).page().await? {
            let (version, AttributesRow(stored)) = entry.decode()?;
            let alive = mutation.life().unredacted(version, stored.clone());
            if alive != stored {
                shrink(&mut mutation, (stored.bytes() - alive.bytes()) as u64);
                mutation.write.put(entry.slot(), &AttributesRow(alive));
            }
            last = Some(version);
        }
        Ok(finish_if_changed(mutation, last))
    }

    async fn plan_files(
        &self,
        mut mutation: Mutation,
        after: Option<(Version, FileName)>,
        through: Version,
    ) -> Result<Plan<Option<(Version, FileName)>>> {
        let life = mutation.life().clone();
        let files = FILES.of(&mutation.address);
        let range = files.all().from(&life.first_version).through(&through).past(after.as_ref(), Direction::Forward);
        let rows = self.db.scan(range).take(FILES_AT_ONCE).await?;
        let last = rows.last().map(|(key, _)| key.clone());
        let rewrite = |(key @ (version, _), row): ((Version, FileName), FileRow)| {
            let stored_bytes = row.attributes().bytes();
            let file = life.file(version, row);
            let freed_bytes = (stored_bytes - file.attributes.bytes()) as u64;
            (freed_bytes > 0).then_some((key, file, freed_bytes))
        };
        let changed = rows.into_iter().filter(|(_, row)| row.life == life.number).filter_map(rewrite).collect_vec();
        let names = NAMES.of_life(&mutation.address, life.number);
        let current = self.db.get(changed.iter().map(|((_, name), ..)| names.at(name)).collect_vec()).await?;
        for ((key, file, freed_bytes), current) in changed.into_iter().zip(current) {
            mutation.write.put(files.at(&key), &FileRow::new(life.number, file));
            shrink(&mut mutation, freed_bytes);
            if current == Some(key.0) {
                let contents = &mut mutation.life_mut().contents;
                contents.attribute_bytes = contents.attribute_bytes.saturating_sub(freed_bytes);
            }
        }
        Ok(finish_if_changed(mutation, last))
    }
}

fn finish_if_changed<T>(mutation: Mutation, outcome: T) -> Plan<T> {
    if mutation.write.bytes() == 0 { Plan::Done(outcome) } else { mutation.finish(outcome) }
}
