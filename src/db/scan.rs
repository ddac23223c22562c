//! A range of rows, read a page at a time.

use std::marker::PhantomData;

use bytes::Bytes;

use super::{Db, Field, Range, Seen, Slot, Value, read_field};
use crate::{
    error::Result,
    index::{Direction, Key, KeyRange},
};

/// One row of a scan. It is decoded on demand, so a damaged row need not end the scan.
pub struct Entry<K, V> {
    key: Key,
    prefix_bytes: usize,
    value: Bytes,
    types: PhantomData<fn(K) -> V>,
}

impl<K: Field, V: Value> Entry<K, V> {
    pub fn key(&self) -> Result<K> {
        read_field(&mut &self.key[self.prefix_bytes..])
    }

    pub fn value(&self) -> Result<V> {
        V::decode(&self.value)
    }

    pub fn decode(&self) -> Result<(K, V)> {
        Ok((self.key()?, self.value()?))
    }

    pub fn slot(&self) -> Slot<V> {
        Slot::new(self.key.clone())
    }

    pub fn seen(&self) -> Result<Seen<V>> {
        Seen::new(self.slot(), Some(self.value.clone()))
    }

    /// The whole key and the value, as the index has them.
    pub fn raw(&self) -> (&[u8], &[u8]) {
        (&self.key, &self.value)
    }
}

/// Whether work that goes a page at a time has another one.
#[derive(Clone, Copy, PartialEq)]
pub enum Rest {
    More,
    None,
}

/// Pages share no snapshot: each sees the writes that came before it.
pub struct Scan<K, V> {
    db: Db,
    rest: KeyRange,
    prefix_bytes: usize,
    direction: Direction,
    page_rows: usize,
    page: std::vec::IntoIter<Entry<K, V>>,
}

impl Db {
    pub fn scan<K, V: Value>(&self, range: Range<K, V>) -> Scan<K, V> {
        Scan {
            db: self.clone(),
            rest: range.keys,
            prefix_bytes: range.prefix.len(),
            direction: Direction::Forward,
            page_rows: V::PAGE_ROWS,
            page: Default::default(),
        }
    }
}

impl<K: Field, V: Value> Scan<K, V> {
    pub fn backward(self) -> Self {
        Self { direction: Direction::Backward, ..self }
    }

    pub fn in_pages_of(self, page_rows: usize) -> Self {
        Self { page_rows, ..self }
    }

    pub fn is_finished(&self) -> bool {
        self.rest.is_empty() && self.page.len() == 0
    }

    pub fn rest(&self) -> Rest {
        if self.is_finished() { Rest::None } else { Rest::More }
    }

    /// Returns the next page, which is empty only at the end.
    pub async fn page(&mut self) -> Result<Vec<Entry<K, V>>> {
        if self.page.len() > 0 || self.rest.is_empty() {
            return Ok(std::mem::take(&mut self.page).collect());
        }
        let rows = self.db.read_rows(self.rest.clone(), self.direction, self.page_rows).await?;
        match rows.last().filter(|_| rows.len() == self.page_rows) {
            Some((key, _)) => self.rest = self.rest.clone().past(key, self.direction),
            None => self.rest.end.clear(),
        }
        let prefix_bytes = self.prefix_bytes;
        Ok(rows.into_iter().map(|(key, value)| Entry { key, prefix_bytes, value, types: PhantomData }).collect())
    }

    pub async fn next(&mut self) -> Result<Option<Entry<K, V>>> {
        if self.page.len() == 0 {
            self.page = self.page().await?.into_iter();
        }
        Ok(self.page.next())
    }

    pub async fn first(self) -> Result<Option<Entry<K, V>>> {
        self.in_pages_of(1).next().await
    }

    /// Returns up to this many more rows, from one call.
    pub async fn take(&mut self, rows: usize) -> Result<Vec<(K, V)>> {
        self.page_rows = rows;
        let page = self.page().await?;
        let mut decoded = Vec::with_capacity(page.len());
        for entry in page {
            decoded.push(entry.decode()?);
        }
        Ok(decoded)
    }

    pub async fn all(mut self) -> Result<Vec<(K, V)>> {
        let mut rows = Vec::new();
        while let Some(entry) = self.next().await? {
            rows.push(entry.decode()?);
        }
        Ok(rows)
    }
}
