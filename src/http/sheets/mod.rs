//! Lists as CSV, sent a page at a time.

mod batches;
mod events;

use std::sync::Arc;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{batches::BatchSheet, events::EventSheet};
use super::{
    answer::{self, Rest},
    download::{Showing, disposition},
    spreadsheet,
};
use crate::{
    db::{Page, Paging},
    error::Result,
    memory::Reserved,
    model::limits,
    vault::Vault,
};

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ListFormat {
    Json,
    Csv,
}

pub trait Sheet: Send + Sync + 'static {
    fn heading(&self) -> Vec<String>;

    fn rows(&self, paging: &Paging) -> impl Future<Output = Result<Reserved<Page<Vec<String>>>>> + Send;
}

/// Returns the string that a value is in JSON, or nothing for a null.
fn word(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

pub async fn send(
    vault: &Arc<Vault>,
    file_name: &str,
    sheet: impl Sheet,
    cursor: Option<String>,
    limit: Option<usize>,
) -> Result<Response> {
    let mut heading = spreadsheet::BYTE_ORDER_MARK.into();
    spreadsheet::write_rows(&mut heading, [sheet.heading()]);
    let mut pages = Pages { sheet, cursor, rows_left: limit.unwrap_or(usize::MAX) };
    let first = pages.advance().await?.map(|rows| [heading, rows].concat());
    let attachment = [(header::CONTENT_DISPOSITION, disposition(Showing::Attachment, file_name))];
    Ok((attachment, answer::texts(vault, spreadsheet::CONTENT_TYPE, first, pages).await?).into_response())
}

struct Pages<S> {
    sheet: S,
    cursor: Option<String>,
    rows_left: usize,
}

impl<S: Sheet> Rest for Pages<S> {
    fn has_more(&self) -> bool {
        self.cursor.is_some() && self.rows_left > 0
    }

    async fn advance(&mut self) -> Result<Reserved<Vec<u8>>> {
        let paging = Paging { limit: self.rows_left.min(limits::PAGE_ITEMS), cursor: self.cursor.take() };
        Ok(self.sheet.rows(&paging).await?.map(|Page { items, next_cursor }| {
            self.cursor = next_cursor;
            self.rows_left -= items.len();
            let mut text = Vec::new();
            spreadsheet::write_rows(&mut text, items);
            text
        }))
    }
}
