//! The operations of one atomic write.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{Db, Field, Range, Seen, Slot, Sum, Value};
use crate::{
    error::{Error, Result},
    index::{Addition, Durability, Key, Op, Row},
};

const LARGE_WRITE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Write {
    ops: Vec<Op>,
    /// Plain additions. A write may change a key only once, so those to one key are added up here.
    deltas: BTreeMap<Key, i64>,
    /// What to answer if the sum under a key goes out of range.
    pub(super) refusals: Vec<(Key, Error)>,
    pub(super) durability: Durability,
    bytes: usize,
}

impl Write {
    pub fn is_empty(&self) -> bool {
        self.ops.is_empty() && self.deltas.is_empty()
    }

    /// Returns its operations. The plain additions come last.
    pub(super) fn ops(&mut self) -> &mut Vec<Op> {
        let deltas = std::mem::take(&mut self.deltas).into_iter().filter(|(_, delta)| *delta != 0);
        self.ops.extend(deltas.map(|(key, delta)| Op::Add(Addition::new(key, delta))));
        &mut self.ops
    }

    /// Makes one write of two, which put and delete different rows.
    pub fn join(&mut self, other: Self) {
        self.ops.extend(other.ops);
        other.deltas.into_iter().for_each(|(key, delta)| self.add(Slot::new(key), delta));
        self.refusals.extend(other.refusals);
        self.bytes += other.bytes;
    }

    /// The size of the keys and values that it puts and deletes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn with(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// The write is applied only if this row is still as it was seen.
    pub fn expect<V>(&mut self, seen: &Seen<V>) {
        self.ops.push(Op::Expect(seen.slot.key.clone(), seen.bytes.clone()));
    }

    pub fn put<V: Value>(&mut self, slot: Slot<V>, value: &V) {
        self.put_raw((slot.key, value.encode()));
    }

    /// Puts a row, and returns it as a later read would see it.
    pub fn put_watched<V: Value>(&mut self, slot: Slot<V>, value: V) -> Seen<V> {
        let bytes = value.encode();
        self.put_raw((slot.key.clone(), bytes.clone()));
        Seen { slot, bytes: Some(bytes), value: Some(value) }
    }

    /// Puts a row of any table, as an export gave it.
    pub fn put_raw(&mut self, (key, value): Row) {
        self.bytes += key.len() + value.len();
        self.ops.push(Op::Put(key, value));
    }

    pub fn delete<V>(&mut self, slot: Slot<V>) {
        self.bytes += slot.key.len();
        self.ops.push(Op::Delete(slot.key));
    }

    /// Puts a row in the place of the one that was seen.
    pub fn replace<V: Value>(&mut self, seen: &Seen<V>, value: V) -> Seen<V> {
        self.expect(seen);
        self.put_watched(seen.slot.clone(), value)
    }

    /// Deletes the row that was seen.
    pub fn remove<V>(&mut self, seen: &Seen<V>) {
        self.expect(seen);
        self.delete(seen.slot.clone());
    }

    pub fn add(&mut self, slot: Slot<Sum>, delta: i64) {
        *self.deltas.entry(slot.key).or_default() += delta;
    }

    /// Adds, and fails with `refusal` if the sum would pass `ceiling` or overflow. `copy` gets the sum too.
    pub fn add_within(&mut self, slot: Slot<Sum>, delta: i64, ceiling: i64, copy: Option<Slot<Sum>>, refusal: Error) {
        self.refusals.push((slot.key.clone(), refusal));
        self.ops.push(Op::Add(Addition { key: slot.key, delta, ceiling, copy_to: copy.map(|slot| slot.key) }));
    }

    /// Turns one set of rows into another, and leaves alone those that both have.
    pub fn update(&mut self, mut before: RowSet, after: RowSet) {
        for (key, value) in after.rows {
            if before.rows.remove(&key).as_ref() != Some(&value) {
                self.put_raw((key, value));
            }
        }
        before.rows.into_keys().for_each(|key| self.delete(Slot::<()>::new(key)));
        before.shares.into_iter().for_each(|(slot, share)| self.add(slot, -share));
        after.shares.into_iter().for_each(|(slot, share)| self.add(slot, share));
    }
}

/// Rows of any tables and shares of sums, for comparing with others.
#[derive(Default)]
pub struct RowSet {
    rows: BTreeMap<Key, Bytes>,
    shares: Vec<(Slot<Sum>, i64)>,
}

impl RowSet {
    pub fn insert<V: Value>(&mut self, slot: Slot<V>, value: &V) {
        self.rows.insert(slot.key, value.encode());
    }

    pub fn add(&mut self, slot: Slot<Sum>, share: i64) {
        self.shares.push((slot, share));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Bytes)> {
        self.rows.iter()
    }

    pub fn extend(&mut self, other: Self) {
        self.rows.extend(other.rows);
        self.shares.extend(other.shares);
    }
}

impl Db {
    /// Tells whether every one of these rows is there.
    pub async fn has_all(&self, RowSet { rows, .. }: RowSet) -> Result<bool> {
        let (keys, values): (Vec<Key>, Vec<Bytes>) = rows.into_iter().unzip();
        Ok(self.0.multi_get(keys).await?.into_iter().eq(values.into_iter().map(Some)))
    }

    /// Adds to `write` the deletion of a range that nobody writes to any more. A long range is deleted in parts.
    pub async fn delete_range<K: Field, V: Value>(&self, write: &mut Write, range: Range<K, V>) -> Result<()> {
        let mut scan = self.scan(range);
        while let Some(entry) = scan.next().await? {
            write.delete(entry.slot());
            self.write_if_large(write).await?;
        }
        Ok(())
    }

    /// Applies and empties a write that expects nothing and need not be atomic, once it is large enough to be worth a
    /// sync of its own.
    pub async fn write_if_large(&self, write: &mut Write) -> Result<()> {
        if write.bytes < LARGE_WRITE_BYTES { Ok(()) } else { self.write(std::mem::take(write)).await }
    }
}
