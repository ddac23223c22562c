//! A collection's totals, striped over several rows so that commits do not queue on one, and its quota.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Refusal, Result, Vault, keys::Kind, rows::decode};
use crate::{
    index::{Addition, Key, Op, number},
    model::{CollectionName, Policy},
};

const STRIPES: u8 = 16;
/// Takes all growth under a quota and nothing else, so one ceiling on it enforces the quota exactly.
const QUOTA_STRIPE: u8 = 0;
const COLUMNS: u8 = 4;
const STORED_BYTES_COLUMN: u8 = 3;
const EXPIRED_PAGE_ROWS: usize = 50_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Totals {
    pub batch_count: i64,
    /// The files of the batches' current versions.
    pub file_count: i64,
    /// Their bytes.
    pub size: i64,
    /// What the quota counts: the bytes of all kept versions, and of resumable uploads not yet attached.
    pub stored_bytes: i64,
}

impl Totals {
    fn columns(self) -> [i64; COLUMNS as usize] {
        [self.batch_count, self.file_count, self.size, self.stored_bytes]
    }

    fn from_columns([batch_count, file_count, size, stored_bytes]: [i64; COLUMNS as usize]) -> Self {
        Self { batch_count, file_count, size, stored_bytes }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self::from_columns(std::array::from_fn(|column| self.columns()[column] - other.columns()[column]))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        Self::from_columns(std::array::from_fn(|column| self.columns()[column] + other.columns()[column]))
    }

    /// Adds these differences to a collection. `spread` picks the stripe.
    pub(super) fn additions(self, collection: &CollectionName, spread: u8, quota: Option<Quota>) -> Vec<Op> {
        let changed = (0..COLUMNS).zip(self.columns()).filter(|(_, delta)| *delta != 0);
        let additions = changed.map(|(column, delta)| match quota {
            Some(Quota { ceiling, .. }) if column == STORED_BYTES_COLUMN && delta > 0 => {
                Addition { ceiling, ..Addition::new(key(collection, column, QUOTA_STRIPE), delta) }
            }
            _ => Addition::new(key(collection, column, 1 + spread % (STRIPES - 1)), delta),
        });
        additions.map(Op::Add).collect()
    }
}

fn key(collection: &CollectionName, column: u8, stripe: u8) -> Key {
    Kind::Total.of(collection).bytes(&[stripe, column]).0
}

#[derive(Clone, Copy)]
pub struct Quota {
    pub free_bytes: u64,
    ceiling: i64,
}

pub fn over_quota(collection: &CollectionName) -> Error {
    let advice = "delete batches or raise its quota_bytes";
    Refusal::QuotaExceeded.because(format!("this would take the collection {collection} past its quota; {advice}"))
}

pub struct Tally {
    pub totals: Totals,
    pub with_expired: Totals,
    quota_stripe: i64,
    /// Expectations that hold while the totals do.
    pub unchanged: Vec<Op>,
}

impl Vault {
    /// The totals, less the batches that have expired but are not swept yet.
    pub(super) async fn tally(&self, collection: &CollectionName) -> Result<Tally> {
        let mut expired = self.scan(Kind::ByExpiry.of(collection).up_to(self.now())).in_pages_of(EXPIRED_PAGE_ROWS);
        let due: Vec<Key> = expired.next().await?.into_iter().flatten().map(|(key, _)| key).collect();
        let cells = itertools::iproduct!(0..STRIPES, 0..COLUMNS);
        // The due rows are read again with the stripes, or one that is swept meanwhile would be taken off twice.
        let keys = cells.clone().map(|(stripe, column)| key(collection, column, stripe));
        let mut fetched = self.fetch(keys.chain(due.iter().cloned())).await?;
        let (mut columns, mut quota_stripe, mut unchanged) = ([0; COLUMNS as usize], 0, Vec::new());
        for (stripe, column) in cells {
            let value = fetched.raw();
            columns[usize::from(column)] += number(value.as_deref());
            if (column, stripe) == (STORED_BYTES_COLUMN, QUOTA_STRIPE) {
                quota_stripe = number(value.as_deref());
            }
            unchanged.push(Op::Expect(key(collection, column, stripe), value));
        }
        let mut totals = Totals::from_columns(columns);
        for _ in due {
            totals = totals.minus(fetched.optional()?.unwrap_or_default());
        }
        while let Some(page) = expired.next().await? {
            totals = page.iter().try_fold(totals, |totals, (_, value)| decode(value).map(|due| totals.minus(due)))?;
        }
        Ok(Tally { totals, with_expired: Totals::from_columns(columns), quota_stripe, unchanged })
    }

    pub(super) async fn quota(&self, collection: &CollectionName, policy: &Policy) -> Result<Option<Quota>> {
        let Some(quota_bytes) = policy.quota_bytes else { return Ok(None) };
        let tally = self.tally(collection).await?;
        let free = i64::try_from(quota_bytes).unwrap_or(i64::MAX).saturating_sub(tally.totals.stored_bytes);
        Ok(Some(Quota { free_bytes: free.max(0).cast_unsigned(), ceiling: tally.quota_stripe.saturating_add(free) }))
    }
}
