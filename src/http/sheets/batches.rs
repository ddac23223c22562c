//! The results of a search as a sheet, with a column for each attribute.

use itertools::Itertools;

use super::Sheet;
use crate::{
    db::{Page, Paging},
    error::{Refusal, Result},
    http::spreadsheet,
    memory::Reserved,
    model::{Batch, ColumnName, Columns, Moment},
    search::BatchFilter,
    vault::AsReader,
};

const FIXED_COLUMNS: [&str; 9] =
    ["batch", "created_at", "updated_at", "version", "file_count", "size", "holds", "retain_until", "expires_at"];
const MOST_ATTRIBUTES: usize = 1000;
/// Empty cells take memory too, which a page's budget does not count.
const CELLS_AT_ONCE: usize = 50_000;

pub struct BatchSheet {
    reader: AsReader,
    filter: BatchFilter,
    attributes: Vec<ColumnName>,
}

impl BatchSheet {
    /// Without `columns`, it has every attribute of the collection's batches.
    pub async fn new(reader: AsReader, filter: BatchFilter, columns: Option<Columns>) -> Result<Self> {
        let mut attributes = columns.iter().flat_map(Columns::names).collect_vec();
        let mut paging = columns.is_none().then_some(Paging { limit: MOST_ATTRIBUTES, cursor: None });
        while let Some(rest) = paging.filter(|_| attributes.len() <= MOST_ATTRIBUTES) {
            let Page { items, next_cursor } = reader.attributes(&rest).await?;
            attributes.extend(items.into_iter().map(|attribute| attribute.name));
            paging = next_cursor.map(|cursor| Paging { cursor: Some(cursor), ..rest });
        }
        if attributes.len() > MOST_ATTRIBUTES {
            let detail = format!("a sheet may have at most {MOST_ATTRIBUTES} attributes; choose them with columns");
            return Err(Refusal::TooLarge.because(detail));
        }
        Ok(Self { reader, filter, attributes })
    }

    fn cells(&self, batch: &Batch) -> Vec<String> {
        let fixed: [String; FIXED_COLUMNS.len()] = [
            spreadsheet::text(batch.batch.as_str()),
            batch.created_at.to_string(),
            batch.updated_at.to_string(),
            batch.version.to_string(),
            batch.file_count.to_string(),
            batch.size.to_string(),
            spreadsheet::text(&batch.holds.iter().map(|hold| hold.name.as_str()).join("\n")),
            super::word(batch.retention.retain_until),
            super::word(batch.retention.expires_at),
        ];
        let value = |name: &ColumnName| {
            let text = batch.attributes.text(name)?;
            let is_string = batch.attributes.json(name.as_str())?.starts_with('"');
            Some(match is_string {
                true if Moment::parse(&text).is_some() && !text.contains('[') => text.into(),
                true => spreadsheet::text(&text),
                false => spreadsheet::json(&text),
            })
        };
        fixed.into_iter().chain(self.attributes.iter().map(|name| value(name).unwrap_or_default())).collect()
    }
}

impl Sheet for BatchSheet {
    fn heading(&self) -> Vec<String> {
        let attribute = |name: &ColumnName| match FIXED_COLUMNS.contains(&name.as_str()) {
            true => format!("attribute:{}", name.as_str()),
            false => spreadsheet::text(name.as_str()),
        };
        FIXED_COLUMNS.into_iter().map(String::from).chain(self.attributes.iter().map(attribute)).collect()
    }

    async fn rows(&self, paging: &Paging) -> Result<Reserved<Page<Vec<String>>>> {
        let limit = paging.limit.min(CELLS_AT_ONCE / (FIXED_COLUMNS.len() + self.attributes.len()));
        let found = self.reader.batches(&self.filter, &Paging { limit, cursor: paging.cursor.clone() }).await?;
        Ok(found.map(|found| Page {
            items: found.items.iter().map(|batch| self.cells(batch)).collect(),
            next_cursor: found.next_cursor,
        }))
    }
}
