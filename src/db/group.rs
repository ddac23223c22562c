//! Writes that are planned one on top of another, and applied as one.
//!
//! Writers of one batch all expect its head, so each would have to wait for the sync of the one before. Instead the
//! next one plans as if the group so far had been applied, and they share a sync. Whatever a member concludes holds
//! only if the group is then applied.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use super::{Attempt, Db, Sum, Value, Write};
use crate::{
    error::Result,
    index::{self, Addition, Direction, Key, KeyRange, Op, Row},
};

/// A larger write gains little from sharing a sync.
const GROUP_BYTES: usize = 256 << 10;

tokio::task_local!(static BENEATH: Arc<Group>);

#[derive(Clone, Default)]
pub struct Group {
    /// What its members expect of the index itself.
    expected: BTreeMap<Key, Option<Bytes>>,
    changed: BTreeMap<Key, Option<Bytes>>,
    added: BTreeMap<Key, Addition>,
    bytes: usize,
}

impl Group {
    /// Tells whether a write that was planned on top of the group can join it.
    pub fn admits(&self, write: &mut Write) -> bool {
        let fits = |op: &Op| match op {
            Op::Expect(key, value) => {
                let known = self.changed.get(key).or_else(|| self.expected.get(key));
                !self.added.contains_key(key) && known.is_none_or(|known| known == value)
            }
            Op::Put(key, _) | Op::Delete(key) => !self.added.contains_key(key),
            Op::Add(Addition { key, ceiling, copy_to, .. }) => {
                let shares_ceiling = self.added.get(key).is_none_or(|earlier| earlier.ceiling == *ceiling);
                shares_ceiling && copy_to.is_none() && !self.changed.contains_key(key)
            }
        };
        self.bytes + write.bytes() <= GROUP_BYTES && write.ops().iter().all(fits)
    }

    pub fn add(&mut self, mut write: Write) {
        self.bytes += write.bytes();
        // A write's expectations are of the state before it, wherever they stand in it.
        let (expectations, changes): (Vec<_>, Vec<_>) =
            write.ops().drain(..).partition(|op| matches!(op, Op::Expect(..)));
        for op in expectations.into_iter().chain(changes) {
            match op {
                Op::Expect(key, _) if self.changed.contains_key(&key) => {}
                Op::Expect(key, value) => drop(self.expected.insert(key, value)),
                Op::Put(key, value) => drop(self.changed.insert(key, Some(value))),
                Op::Delete(key) => drop(self.changed.insert(key, None)),
                Op::Add(addition) => {
                    let delta = addition.delta;
                    self.added.entry(addition.key.clone()).and_modify(|sum| sum.delta += delta).or_insert(addition);
                }
            }
        }
    }

    /// Runs work whose reads see the index as if the group had been applied. Its writes go to the index as ever.
    pub async fn beneath<T>(self: Arc<Self>, work: impl Future<Output = T>) -> T {
        BENEATH.scope(self, work).await
    }

    fn over(&self, key: &Key, stored: Option<Bytes>) -> Option<Bytes> {
        match (self.changed.get(key), self.added.get(key)) {
            (Some(value), _) => value.clone(),
            (None, Some(addition)) => Some(Sum(index::number(stored.as_deref()) + addition.delta).encode()),
            (None, None) => stored,
        }
    }
}

impl Db {
    /// A sum that would pass its ceiling loses the group too. Its members then find out which of them is refused.
    pub async fn attempt_group(&self, Group { expected, changed, added, .. }: Group) -> Result<Attempt> {
        let expectations = expected.into_iter().map(|(key, value)| Op::Expect(key, value));
        let changes = changed.into_iter().map(|(key, value)| match value {
            Some(value) => Op::Put(key, value),
            None => Op::Delete(key),
        });
        let ops: Vec<Op> = expectations.chain(changes).chain(added.into_values().map(Op::Add)).collect();
        if ops.is_empty() {
            return Ok(Attempt::Applied(Vec::new()));
        }
        Ok(match self.0.write(ops, index::Durability::Synced).await? {
            index::Outcome::Applied(sums) => Attempt::Applied(sums),
            index::Outcome::Refused | index::Outcome::OutOfRange(_) => Attempt::Lost,
        })
    }

    pub(super) async fn read_values(&self, keys: Vec<Key>) -> Result<Vec<Option<Bytes>>> {
        let Ok(group) = BENEATH.try_get() else { return Ok(self.0.multi_get(keys).await?) };
        let stored = self.0.multi_get(keys.clone()).await?;
        Ok(keys.iter().zip(stored).map(|(key, stored)| group.over(key, stored)).collect())
    }

    pub(super) async fn read_rows(&self, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        let Some(group) = BENEATH.try_get().ok().filter(|_| !range.is_empty()) else {
            return Ok(self.0.scan(range, direction, limit).await?);
        };
        // No planner scans sums, so the additions play no part.
        let changes = group.changed.range::<[u8], _>(range.bounds());
        let deletes = changes.clone().filter(|(_, value)| value.is_none()).count();
        let stored = self.0.scan(range, direction, limit.saturating_add(deletes)).await?;
        Ok(index::overlay(stored, changes.map(|(key, value)| (key.clone(), value.clone())), direction, limit))
    }
}
