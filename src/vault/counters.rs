//! Counters: signed 64-bit columns in named rows, created on first use.

use std::collections::BTreeMap;

use super::{
    Action, Event, Origin, Page, Paging, Refusal, Result, Vault, collections,
    cursor::cursor,
    keys::{self, Kind, Path},
    receipts::Answer,
    turns::Retries,
};
use crate::{
    index::{Addition, Direction, Durability, Op, Outcome, number},
    model::{BatchId, CollectionName, ColumnName, CounterRow, limits},
};

fn columns(collection: &CollectionName, row: &CounterRow) -> Path {
    Kind::Counter.of(collection).text(row.as_str())
}

impl Vault {
    /// Adds to all columns at once, and returns their new values in the same order.
    pub async fn add(
        &self,
        origin: &Origin,
        (collection, row): (&CollectionName, &CounterRow),
        deltas: &BTreeMap<ColumnName, i64>,
        durability: Durability,
    ) -> Result<Vec<i64>> {
        if !(1..=limits::COUNTER_COLUMNS).contains(&deltas.len()) {
            return Err(Refusal::Invalid.because(format!("add must name 1 to {} counters", limits::COUNTER_COLUMNS)));
        }
        let (path, mut retries) = (columns(collection, row), Retries::default());
        loop {
            let receipt = self.receipt(origin, collection, &("add", row, deltas)).await?;
            if receipt.earlier_answer()?.is_some() {
                let mut sums = self.fetch((0..deltas.len()).filter_map(|position| receipt.sum_key(position))).await?;
                return Ok(deltas.iter().map(|_| number(sums.raw().as_deref())).collect());
            }
            let stored = self.fetch_one(keys::collection(collection)).await?;
            let (_, mut ops) = collections::enter(collection, &stored, origin, self.now())?;
            ops.extend(deltas.iter().enumerate().map(|(position, (column, delta))| {
                let key = path.clone().text(column.as_str()).0;
                Op::Add(Addition { copy_to: receipt.sum_key(position), ..Addition::new(key, *delta) })
            }));
            ops.extend(receipt.record(Answer::Counted));
            match self.index.write(ops, durability).await? {
                Outcome::Applied(sums) => return Ok(sums),
                Outcome::Refused => retries.lost().await?,
                Outcome::OutOfRange(key) => {
                    let column = ColumnName::stored(path.rest(&key).text()?);
                    return Err(Refusal::Overflow.because(format!("the counter {column} would not fit in 64 bits")));
                }
            }
        }
    }

    pub async fn counters(
        &self,
        (collection, row): (&CollectionName, &CounterRow),
        paging: &Paging,
    ) -> Result<Page<(ColumnName, i64)>> {
        self.collection_row(collection).await?;
        let path = columns(collection, row);
        let after = paging.position::<ColumnName>("counters")?.map(|column| path.clone().text(column.as_str()).0);
        let range = path.range().past(&after.unwrap_or_default(), Direction::Forward);
        let rows = self.index.scan(range, Direction::Forward, paging.limit + 1).await?;
        let page = rows.iter().take(paging.limit);
        let items = page.map(|(key, value)| Ok((ColumnName::stored(path.rest(key).text()?), number(Some(value)))));
        let items = items.collect::<Result<Vec<_>>>()?;
        let last = items.last().filter(|_| rows.len() > paging.limit);
        Ok(Page { next_cursor: last.map(|(column, _)| cursor("counters", column)), items })
    }

    pub async fn clear_counters(
        &self,
        origin: &Origin,
        (collection, row): (&CollectionName, &CounterRow),
    ) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            let receipt = self.receipt(origin, collection, &("clear", row)).await?;
            if receipt.earlier_answer()?.is_some() {
                return Ok(());
            }
            self.collection_row(collection).await?;
            let rows = self.scan(columns(collection, row).range()).all().await?;
            let mut ops: Vec<Op> = rows.into_iter().map(|(key, _)| Op::Delete(key)).collect();
            if !ops.is_empty() {
                let event = Event::new(Action::ClearCounters, &origin.actor, self.now());
                ops.extend(event.saying(row.as_str().into()).rows(collection));
            }
            ops.extend(receipt.record(Answer::Done));
            if self.write(ops).await? {
                return Ok(());
            }
            retries.lost().await?;
        }
    }

    /// Ten digits, so that ids sort in the order they were given out. A number is never given twice.
    pub(super) async fn next_serial(&self, collection: &CollectionName) -> Result<BatchId> {
        let addition = Op::Add(Addition::new(Kind::Serial.of(collection).0, 1));
        // The commit that uses the number comes later in the log, and its sync covers this write too.
        match self.index.write(vec![addition], Durability::Deferred).await? {
            Outcome::Applied(sums) => Ok(BatchId::stored(&format!("{:010}", sums[0]))),
            _ => Err(Refusal::Overflow.because("the serial numbers are used up")),
        }
    }
}
