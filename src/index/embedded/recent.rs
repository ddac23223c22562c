//! The latest writes, before sled has them.
//!
//! sled spends microseconds on each entry, and a write to its disk on each batch. Gathered here for a moment, a row
//! that is overwritten at once never reaches it, and neighbours from separate writes become one run.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::frame::records;
use crate::index::{Direction, KeyRange, Result, Row, Value, overlay};

#[derive(Default)]
pub struct Recent {
    rows: BTreeMap<Bytes, Option<Value>>,
    /// The size of the payloads that the rows are slices of.
    pub bytes: usize,
}

impl Recent {
    pub fn add(&mut self, payload: Bytes) {
        self.bytes += payload.len();
        self.rows.extend(records(payload));
    }

    pub fn changes(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.rows.iter().map(|(key, value)| (key.as_ref(), value.as_deref()))
    }

    /// The outer option says whether the key was written.
    pub fn get(&self, key: &[u8]) -> Option<Option<Value>> {
        self.rows.get(key).cloned()
    }

    /// `stored` scans what lies beneath, up to a limit.
    pub fn scan(
        &self,
        range: &KeyRange,
        direction: Direction,
        limit: usize,
        stored: impl FnOnce(usize) -> Result<Vec<Row>>,
    ) -> Result<Vec<Row>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let changes = self.rows.range::<[u8], _>(range.bounds());
        let deletes = changes.clone().filter(|(_, value)| value.is_none()).count();
        let changes = changes.map(|(key, value)| (key.to_vec(), value.clone()));
        Ok(overlay(stored(limit.saturating_add(deletes))?, changes, direction, limit))
    }
}
