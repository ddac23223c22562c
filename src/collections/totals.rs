//! A collection's totals, striped over several rows so that commits do not queue on one, and its quota.

use itertools::iproduct;

use super::Collections;
use crate::{
    db::{Seen, Sum, Watched, Write},
    error::{Error, Refusal, Result},
    model::{CollectionName, Policy, Totals},
    schema::{BATCHES_BY_EXPIRY, QUOTA_STRIPE, STORED_BYTES_COLUMN, STRIPES, TOTALS},
};

const COLUMNS: u8 = 4;
/// So many expired batches are read in one instant with the stripes.
const EXPIRED_AT_ONCE: usize = 10_000;

#[derive(Clone, Copy)]
pub struct Quota {
    pub free_bytes: u64,
    /// The most that the quota's stripe may come to.
    ceiling: i64,
}

pub fn over_quota(collection: &CollectionName) -> Error {
    let advice = "delete batches or raise its quota_bytes";
    Refusal::QuotaExceeded.because(format!("this would take the collection {collection} past its quota; {advice}"))
}

/// Adds differences to a collection's totals. `spread` picks the stripe. Growth past `quota` refuses the write.
pub fn add_totals(write: &mut Write, collection: &CollectionName, growth: Totals, spread: u8, quota: Option<Quota>) {
    let totals = TOTALS.of(collection);
    for (column, delta) in (0..COLUMNS).zip(growth.columns()).filter(|(_, delta)| *delta != 0) {
        match quota.filter(|_| column == STORED_BYTES_COLUMN && delta > 0) {
            Some(Quota { ceiling, .. }) => {
                write.add_within(totals.at(&(QUOTA_STRIPE, column)), delta, ceiling, None, over_quota(collection));
            }
            None => write.add(totals.at(&(QUOTA_STRIPE + 1 + spread % (STRIPES - 1), column)), delta),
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
        let stripe = |cells: &[Seen<Sum>]| std::array::from_fn(|column| cells[column].value.unwrap_or_default().0);
        self.0
            .chunks(COLUMNS.into())
            .map(stripe)
            .map(Totals::from_columns)
            .fold(Totals::default(), |sum, next| sum + next)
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

    /// Returns the totals, less the batches that have expired but are not swept yet.
    pub(super) async fn totals(&self, collection: &CollectionName) -> Result<Totals> {
        let expired = BATCHES_BY_EXPIRY.of(collection).all().through(&self.clock.now());
        let mut expired = self.db.scan(expired).in_pages_of(EXPIRED_AT_ONCE);
        // These are read again with the stripes, or one that is swept meanwhile would be taken off twice.
        let first: Vec<_> = expired.page().await?.iter().map(|entry| entry.slot()).collect();
        let (stripes, first) = self.db.get((Stripes::slots(collection), first)).await?;
        let mut totals = first.into_iter().flatten().fold(Stripes(stripes).sum(), |sum, row| sum - row.into());
        while let Some(entry) = expired.next().await? {
            totals = totals - entry.value()?.into();
        }
        Ok(totals)
    }

    /// A batch that has expired counts until it is swept. Whoever is refused sweeps some, and tries again.
    pub async fn quota(&self, collection: &CollectionName, policy: &Policy) -> Result<Option<Quota>> {
        let Some(quota_bytes) = policy.quota_bytes else { return Ok(None) };
        let totals = TOTALS.of(collection);
        let slots: Vec<_> = (0..STRIPES).map(|stripe| totals.at(&(stripe, STORED_BYTES_COLUMN))).collect();
        let stripes: Vec<i64> = self.db.get(slots).await?.into_iter().map(|sum| sum.unwrap_or_default().0).collect();
        let free = i64::try_from(quota_bytes).unwrap_or(i64::MAX).saturating_sub(stripes.iter().sum());
        let ceiling = stripes[usize::from(QUOTA_STRIPE)].saturating_add(free);
        Ok(Some(Quota { free_bytes: free.max(0).cast_unsigned(), ceiling }))
    }
}
