//! A collection's totals, striped over several rows so that commits do not queue on one, and its quota.

use itertools::iproduct;
use serde::Serialize;
use utoipa::ToSchema;

use super::Collections;
use crate::{
    db::{Seen, Sum, Watched, Write},
    error::{Error, Refusal, Result},
    model::{CollectionName, Policy, Totals},
    schema::{
        BATCHES_BY_EXPIRY, COLUMNS, CollectionRow, QUOTA_STRIPE, STORED_BYTES_COLUMN, STRIPES, TOTALS,
        TRASH_BYTES_COLUMN, TRASH_COUNT_COLUMN, TotalsRow, stripe,
    },
};

/// So many expired batches are read in one instant with the stripes.
const EXPIRED_AT_ONCE: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct TrashTotals {
    /// The entries of the trash.
    pub trash_count: i64,
    /// What they take, with the versions that wait to be pruned. It is outside the quota.
    pub trash_bytes: i64,
}

#[derive(Clone, Copy)]
pub struct Quota {
    free_bytes: u64,
    /// The most that the quota's stripe may come to.
    ceiling: i64,
    /// The trash alone is larger than the quota.
    is_trash_full: bool,
}

impl Quota {
    /// A full trash is no reason to refuse what takes from it.
    pub fn for_restoring(self) -> Self {
        Self { is_trash_full: false, ..self }
    }

    /// Refuses early what the ceiling would refuse in the write.
    pub fn check(&self, collection: &CollectionName, growth: i64) -> Result<()> {
        if growth > 0 && self.is_trash_full {
            let advice = "erase some of it, or raise quota_bytes";
            let detail = format!("the trash of the collection {collection} alone is larger than its quota; {advice}");
            return Err(Refusal::QuotaExceeded.because(detail));
        }
        if growth > self.free_bytes.cast_signed() { Err(over_quota(collection)) } else { Ok(()) }
    }
}

fn over_quota(collection: &CollectionName) -> Error {
    let advice = "delete batches or raise its quota_bytes";
    Refusal::QuotaExceeded.because(format!("this would take the collection {collection} past its quota; {advice}"))
}

/// Adds differences to a collection's totals. `spread` picks the stripe. Growth past `quota` refuses the write.
pub fn add_totals(write: &mut Write, collection: &CollectionName, growth: Totals, spread: u8, quota: Option<Quota>) {
    let totals = TOTALS.of(collection);
    for (column, delta) in (0..).zip(growth.columns()).filter(|(_, delta)| *delta != 0) {
        match quota.filter(|_| column == STORED_BYTES_COLUMN && delta > 0) {
            Some(Quota { ceiling, .. }) => {
                write.add_within(totals.at(&(QUOTA_STRIPE, column)), delta, ceiling, None, over_quota(collection));
            }
            None => write.add(totals.at(&(stripe(spread), column)), delta),
        }
    }
}

/// Every row of a collection's totals, by stripe and then by column.
pub struct Stripes(Vec<Seen<Sum>>);

impl Stripes {
    fn slots(collection: &CollectionName) -> Vec<Watched<Sum>> {
        let totals = TOTALS.of(collection);
        iproduct!(0..STRIPES, 0..COLUMNS).map(|cell| totals.at(&cell).watched()).collect()
    }

    /// It includes the batches that have expired but are not swept yet.
    pub fn sum(&self) -> Totals {
        Totals::from_columns(std::array::from_fn(|column| self.column(column as u8)))
    }

    pub fn trash(&self) -> TrashTotals {
        TrashTotals { trash_count: self.column(TRASH_COUNT_COLUMN), trash_bytes: self.column(TRASH_BYTES_COLUMN) }
    }

    fn column(&self, column: u8) -> i64 {
        self.0.iter().skip(column.into()).step_by(COLUMNS.into()).map(|cell| cell.value.unwrap_or_default().0).sum()
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(ours, theirs)| ours.is_same_as(theirs))
    }

    pub(super) fn expect(&self, write: &mut Write) {
        self.0.iter().for_each(|cell| write.expect(cell));
    }
}

impl Collections {
    pub async fn stripes(&self, collection: &CollectionName) -> Result<Stripes> {
        self.db.get(Stripes::slots(collection)).await.map(Stripes)
    }

    /// Returns the totals as they will be once the batches that have expired are swept.
    pub(super) async fn totals(
        &self,
        collection: &CollectionName,
        row: &CollectionRow,
    ) -> Result<(Totals, TrashTotals)> {
        let now = self.clock.now();
        let mut expired =
            self.db.scan(BATCHES_BY_EXPIRY.of(collection).all().through(&now)).in_pages_of(EXPIRED_AT_ONCE);
        // These are read again with the stripes, or one that is swept meanwhile would be taken off twice.
        let first = expired.page().await?;
        let slots: Vec<_> = first.iter().map(|entry| entry.slot()).collect();
        let (stripes, rows) = self.db.get((Stripes::slots(collection), slots)).await?;
        let stripes = Stripes(stripes);
        let mut totals = stripes.sum();
        let mut trash = stripes.trash();
        let delay = row.trash_delay();
        let mut expire = |due, row: TotalsRow| {
            totals = totals - row.into();
            if delay.erase_at(due) > now {
                trash.trash_count += 1;
                trash.trash_bytes += row.stored_bytes;
            }
        };
        for (entry, row) in first.iter().zip(rows) {
            let (due, _) = entry.key()?;
            row.into_iter().for_each(|row| expire(due, row));
        }
        while let Some(entry) = expired.next().await? {
            let ((due, _), row) = entry.decode()?;
            expire(due, row);
        }
        Ok((totals, trash))
    }

    /// What is due to expire or to leave the trash counts until it is swept. Whoever is refused sweeps, and tries again.
    pub async fn quota(&self, collection: &CollectionName, policy: &Policy) -> Result<Option<Quota>> {
        let Some(quota_bytes) = policy.quota_bytes else { return Ok(None) };
        let quota_bytes = i64::try_from(quota_bytes).unwrap_or(i64::MAX);
        let totals = TOTALS.of(collection);
        let column = |column| (0..STRIPES).map(|stripe| totals.at(&(stripe, column))).collect::<Vec<_>>();
        let (stored, trash) = self.db.get((column(STORED_BYTES_COLUMN), column(TRASH_BYTES_COLUMN))).await?;
        let sum = |cells: &[Option<Sum>]| cells.iter().flatten().map(|cell| cell.0).sum::<i64>();
        let free = quota_bytes.saturating_sub(sum(&stored));
        let ceiling = stored[usize::from(QUOTA_STRIPE)].unwrap_or_default().0.saturating_add(free);
        Ok(Some(Quota { free_bytes: free.max(0).cast_unsigned(), ceiling, is_trash_full: sum(&trash) > quota_bytes }))
    }
}
