//! The rows below a life's oldest version. They go in mutations, a page at a time, which keep its size true.

use itertools::Itertools;

use super::Erase;
use crate::{
    batches::{DeadRanges, Mutation},
    db::{Field, Plan, Range, Rest, Value},
    error::Result,
    model::{Address, FileName, Time, Version},
    schema::{FILES, FileRow, HISTORY, Life, ROW_BYTES, VERSIONS},
};

const REPLACED_AT_ONCE: usize = 500;

impl Erase {
    pub(super) async fn delete_pruned_rows(&self, address: &Address, life: &Life, since: Time) -> Result<()> {
        if life.oldest_version == life.first_version {
            return Ok(());
        }
        let plan = |mutation, ()| self.plan_page(mutation, since);
        while let Some(Rest::More) = self.heads.mutate_life((address, life.number), || (), plan).await? {}
        Ok(())
    }

    async fn plan_page(&self, mut mutation: Mutation, since: Time) -> Result<Plan<Rest>> {
        let address = mutation.address.clone();
        let life = mutation.life().clone();
        let Some(oldest) = self.db.get(VERSIONS.of_life(&address, life.number).at(&life.oldest_version)).await? else {
            return Ok(Plan::Again);
        };
        let DeadRanges { replaced, versions, attributes, times, purges } = life.dead_ranges(&address, &oldest);
        let rests = [
            self.delete_replaced(&mut mutation, replaced).await?,
            self.delete_page(&mut mutation, versions, |_| ROW_BYTES).await?,
            self.delete_page(&mut mutation, attributes, |row| row.0.bytes() as u64).await?,
            self.delete_page(&mut mutation, times, |_| 0).await?,
            self.delete_page(&mut mutation, purges, |_| 0).await?,
        ];
        if mutation.write.bytes() == 0 {
            return Ok(Plan::Done(Rest::None));
        }
        mutation.schedule_compaction(since);
        Ok(mutation.finish(rests.into_iter().find(|rest| matches!(rest, Rest::More)).unwrap_or(Rest::None)))
    }

    async fn delete_replaced(
        &self,
        mutation: &mut Mutation,
        range: Range<(Version, FileName), Version>,
    ) -> Result<Rest> {
        let files = FILES.of(&mutation.address);
        let history = HISTORY.of_life(&mutation.address, mutation.life().number);
        let mut scan = self.db.scan(range).in_pages_of(REPLACED_AT_ONCE);
        let page = scan.page().await?;
        let spans: Vec<_> = page.iter().map(|entry| entry.decode()).try_collect()?;
        let slots = spans.iter().map(|((_, name), since)| files.under(since).at(name)).collect_vec();
        let rows = self.db.get(slots.clone()).await?;
        for (((entry, ((_, name), since)), slot), row) in page.iter().zip(spans).zip(slots).zip(rows) {
            mutation.write.delete(entry.slot());
            mutation.write.delete(history.under(&name).at(&since));
            mutation.write.delete(slot);
            shrink(mutation, row.map_or(0, |row| FileRow::metadata_bytes(&name, &row.into())));
        }
        Ok(scan.rest())
    }

    async fn delete_page<K: Field, V: Value>(
        &self,
        mutation: &mut Mutation,
        range: Range<K, V>,
        cost: fn(V) -> u64,
    ) -> Result<Rest> {
        let mut scan = self.db.scan(range);
        for entry in scan.page().await? {
            mutation.write.delete(entry.slot());
            shrink(mutation, entry.value().map_or(0, cost));
        }
        Ok(scan.rest())
    }
}

pub(super) fn shrink(mutation: &mut Mutation, bytes: u64) {
    let life = mutation.life_mut();
    life.metadata_bytes = life.metadata_bytes.saturating_sub(bytes);
}
