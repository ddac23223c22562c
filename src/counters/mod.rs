//! Counters: signed 64-bit columns in named rows, created on first use.

use std::collections::BTreeMap;

use crate::{
    collections,
    db::{Db, Page, Paging, Plan, Write},
    error::{Refusal, Result},
    index::{Direction, Durability},
    log,
    model::{Action, Clock, CollectionName, ColumnName, CounterRow, Event, Origin, limits},
    receipts::{Once, Receipts},
    schema::{Answer, COLLECTIONS, COUNTERS},
};

pub struct Counters {
    pub db: Db,
    pub clock: Clock,
    pub receipts: Receipts,
}

impl Counters {
    /// Adds to all columns at once, and returns their new values.
    pub async fn add(
        &self,
        origin: &Origin,
        (collection, row): (&CollectionName, &CounterRow),
        deltas: &BTreeMap<ColumnName, i64>,
        durability: Durability,
    ) -> Result<BTreeMap<ColumnName, i64>> {
        if !(1..=limits::COUNTER_COLUMNS).contains(&deltas.len()) {
            return Err(Refusal::Invalid.because(format!("add must name 1 to {} counters", limits::COUNTER_COLUMNS)));
        }
        let receipt = self.receipts.of(origin, collection, || ("add", row, deltas));
        let columns = COUNTERS.of(collection).under(row);
        let plan = || async {
            receipt.check_unused().await?;
            let seen = self.db.get(COLLECTIONS.rows().at(collection).watched()).await?;
            collections::policy_for_write(collection, &seen, origin)?;
            let mut write = Write::default().with(durability);
            collections::enter(&mut write, collection, &seen, origin, self.clock.now());
            for (position, (column, delta)) in deltas.iter().enumerate() {
                let overflow = Refusal::Overflow.because(format!("the counter {column} would not fit in 64 bits"));
                write.add_within(columns.at(column), *delta, i64::MAX, receipt.sum_slot(position), overflow);
            }
            receipt.record(&mut write, Answer::Counted);
            Ok(Plan::Write(write, ()))
        };
        let sums = match receipt.once(self.db.transact_with_sums(plan)).await? {
            Once::First(((), sums)) => sums,
            Once::Repeat(_) => {
                let slots: Vec<_> = (0..deltas.len()).filter_map(|position| receipt.sum_slot(position)).collect();
                self.db.get(slots).await?.into_iter().map(|sum| sum.unwrap_or_default().0).collect()
            }
        };
        Ok(deltas.keys().cloned().zip(sums).collect())
    }

    pub async fn page(
        &self,
        (collection, row): (&CollectionName, &CounterRow),
        paging: &Paging,
    ) -> Result<Page<(ColumnName, i64)>> {
        collections::policy_of(collection, self.db.get(COLLECTIONS.rows().at(collection)).await?)?;
        let last = paging.position::<ColumnName>("counters")?;
        let columns = COUNTERS.of(collection).under(row).all().past(last.as_ref(), Direction::Forward);
        let items = self.db.scan(columns).take(paging.limit + 1).await?;
        Ok(Page::cut(items, paging, "counters", |(column, _)| column.clone()).map(|(column, sum)| (column, sum.0)))
    }

    pub async fn clear(&self, origin: &Origin, (collection, row): (&CollectionName, &CounterRow)) -> Result<()> {
        let receipt = self.receipts.of(origin, collection, || ("clear", row));
        let plan = || async {
            receipt.check_unused().await?;
            collections::policy_of(collection, self.db.get(COLLECTIONS.rows().at(collection)).await?)?;
            let mut write = Write::default();
            let columns = || COUNTERS.of(collection).under(row).all();
            if self.db.scan(columns()).first().await?.is_some() {
                let event = Event::new(Action::ClearCounters, &origin.actor, self.clock.now());
                log::record(&mut write, collection, event.saying(row.as_str()));
            }
            self.db.delete_range(&mut write, columns()).await?;
            receipt.record(&mut write, Answer::Done);
            Ok(Plan::Write(write, ()))
        };
        receipt.once(self.db.transact(plan)).await.map(drop)
    }
}
