//! Pages of a list, and the opaque cursors between them.

use data_encoding::BASE64URL_NOPAD;
use serde::{Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{Refusal, Result};
use crate::model::quoted;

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
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next_cursor: self.next_cursor }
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
    pub fn first(limit: usize) -> Self {
        Self { limit, cursor: None }
    }

    pub(super) fn position<T: DeserializeOwned>(&self, list: &str) -> Result<Option<T>> {
        let Some(cursor) = &self.cursor else { return Ok(None) };
        let bytes = BASE64URL_NOPAD.decode(cursor.as_bytes()).unwrap_or_default();
        let checked = bytes.split_first_chunk().filter(|(sum, position)| **sum == checksum(list, position));
        checked.and_then(|(_, position)| postcard::from_bytes(position).ok()).map(Some).ok_or_else(|| {
            let advice = "pass the next_cursor of the previous page unchanged, with the same parameters";
            Refusal::Invalid.because(format!("{} is not a cursor of this list; {advice}", quoted(cursor)))
        })
    }
}
