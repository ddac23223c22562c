//! Pages of a list, and the opaque cursors between them.

use data_encoding::BASE64URL_NOPAD;
use serde::{Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use crate::{
    error::{Refusal, Result},
    model::{limits, quoted},
};

#[derive(Clone, Debug)]
pub struct Paging {
    pub limit: usize,
    pub cursor: Option<String>,
}

/// A page can be short, or empty, and still have a cursor. The list ends where `next_cursor` is null.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    pub fn last(items: Vec<T>) -> Self {
        Self { items, next_cursor: None }
    }

    /// Makes a page from up to one item more than the limit. The cursor is the position of the last that stays.
    pub fn cut<P: Serialize>(mut items: Vec<T>, paging: &Paging, list: &str, position: impl Fn(&T) -> P) -> Self {
        let has_more = items.len() > paging.limit;
        items.truncate(paging.limit);
        let next_cursor = items.last().filter(|_| has_more).map(|last| cursor(list, &position(last)));
        Self { items, next_cursor }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next_cursor: self.next_cursor }
    }
}

/// What one page may still take, so that no list costs much time or memory, however wide its items or its filter.
pub struct PageBudget {
    items: usize,
    rows: usize,
    bytes: usize,
}

impl PageBudget {
    pub fn new(paging: &Paging) -> Self {
        Self { items: paging.limit, rows: limits::PAGE_ROWS, bytes: limits::PAGE_BYTES }
    }

    pub fn examine(&mut self, rows: usize) {
        self.rows = self.rows.saturating_sub(rows);
    }

    /// Counts an item that has this many bytes of names and attributes.
    pub fn add(&mut self, bytes: usize) {
        self.items = self.items.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    pub fn is_full(&self) -> bool {
        self.items == 0 || self.bytes == 0
    }

    pub fn is_spent(&self) -> bool {
        self.is_full() || self.rows == 0
    }
}

/// The checksum covers the list's name, so a cursor that was cut short or comes from another list is noticed.
pub fn cursor(list: &str, position: &impl Serialize) -> String {
    let position = postcard::to_stdvec(position).expect("a position is plain data");
    BASE64URL_NOPAD.encode(&[&checksum(list, &position), position.as_slice()].concat())
}

fn checksum(list: &str, position: &[u8]) -> [u8; 4] {
    crc32fast::hash(&[list.as_bytes(), position].concat()).to_le_bytes()
}

impl Paging {
    pub fn position<T: DeserializeOwned>(&self, list: &str) -> Result<Option<T>> {
        let Some(cursor) = &self.cursor else { return Ok(None) };
        let bytes = BASE64URL_NOPAD.decode(cursor.as_bytes()).unwrap_or_default();
        let checked = bytes.split_first_chunk().filter(|(sum, position)| **sum == checksum(list, position));
        checked.and_then(|(_, position)| postcard::from_bytes(position).ok()).map(Some).ok_or_else(|| {
            let advice = "pass the next_cursor of the previous page unchanged, with the same parameters";
            Refusal::Invalid.because(format!("{} is not a cursor of this list; {advice}", quoted(cursor)))
        })
    }
}
