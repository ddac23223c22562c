//! The rows of the index that list batches, read as one kind of thing.

use std::{cmp::Ordering, collections::VecDeque};

use serde::{Deserialize, Serialize};

use super::Order;
use crate::{
    db::Scan,
    error::Result,
    model::{BatchId, SortKey, Time},
    schema::{Life, ListingRow},
};

/// A batch's place in any order.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub batch: BatchId,
    pub created_at: Time,
    /// In the order of an attribute, the key of its value if it has one.
    pub key: Option<SortKey>,
}

impl Order {
    /// Numbers come before times and those before texts, in either direction.
    pub(super) fn compare(&self, left: &Position, right: &Position) -> Ordering {
        match (self, &left.key, &right.key) {
            (Self::Newest, ..) => (right.created_at, &right.batch).cmp(&(left.created_at, &left.batch)),
            (Self::Attribute { descends, .. }, Some(ours), Some(theirs)) => {
                let within_kind = (ours, &left.batch).cmp(&(theirs, &right.batch));
                ours.kind().cmp(&theirs.kind()).then(if *descends { within_kind.reverse() } else { within_kind })
            }
            _ => (left.key.is_none(), &left.batch).cmp(&(right.key.is_none(), &right.batch)),
        }
    }
}

/// It has the batch's life where the listing has a copy of that.
pub type Listed = (Position, Option<Life>);

pub enum Listing {
    ById(Scan<BatchId, ListingRow>),
    ByTime(Scan<(Time, BatchId), ()>),
    ByKey(Scan<(SortKey, BatchId), ListingRow>),
    /// Its rows can be of batches that have gone, and tell no time.
    ByContent(Scan<BatchId, ()>),
    Sorted(VecDeque<Listed>),
}

impl Listing {
    /// Returns fewer rows only at its end.
    pub async fn take(&mut self, rows: usize) -> Result<Vec<Listed>> {
        let place = |batch, created_at, key| Position { batch, created_at, key };
        Ok(match self {
            Self::ById(scan) => scan
                .take(rows)
                .await?
                .into_iter()
                .map(|(id, row)| (place(id, row.created_at, None), row.life))
                .collect(),
            Self::ByTime(scan) => {
                scan.take(rows).await?.into_iter().map(|((time, id), ())| (place(id, time, None), None)).collect()
            }
            Self::ByKey(scan) => {
                let listed = scan.take(rows).await?.into_iter();
                listed.map(|((key, id), row)| (place(id, row.created_at, Some(key)), None)).collect()
            }
            Self::ByContent(scan) => {
                scan.take(rows).await?.into_iter().map(|(id, ())| (place(id, Time::MIN, None), None)).collect()
            }
            Self::Sorted(listed) => listed.drain(..rows.min(listed.len())).collect(),
        })
    }
}
