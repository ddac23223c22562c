//! The audit trail as a sheet.

use itertools::Itertools;

use super::{Sheet, word};
use crate::{
    db::{Page, Paging},
    error::Result,
    http::spreadsheet::text,
    log::{Entry, EventFilter},
    memory::Reserved,
    model::{FileName, Record},
    vault::AsAuditor,
};

const COLUMNS: [&str; 15] = [
    "seq",
    "at",
    "action",
    "actor",
    "on_behalf_of",
    "via",
    "address",
    "request_id",
    "batch",
    "version",
    "names",
    "reason",
    "detail",
    "redacted",
    "facts",
];

fn cells(Entry { seq, record, written, detail, redacted }: Entry) -> [String; COLUMNS.len()] {
    let Record { at, action, actor, on_behalf_of, via, request_id, address, batch, version, facts } = record;
    [
        seq.to_string(),
        at.to_string(),
        word(action),
        text(&actor),
        text(&word(on_behalf_of)),
        word(via),
        word(address),
        text(&word(request_id)),
        text(&word(batch)),
        version.map(|version| version.to_string()).unwrap_or_default(),
        text(&written.names.iter().map(FileName::as_str).join("\n")),
        text(&word(written.reason)),
        text(&word(detail)),
        redacted.to_string(),
        serde_json::json!(facts).to_string(),
    ]
}

pub struct EventSheet {
    pub auditor: AsAuditor,
    pub filter: EventFilter,
}

impl Sheet for EventSheet {
    fn heading(&self) -> Vec<String> {
        COLUMNS.map(String::from).into()
    }

    async fn rows(&self, paging: &Paging) -> Result<Reserved<Page<Vec<String>>>> {
        Ok(self.auditor.events(&self.filter, paging).await?.map(|page| page.map(|entry| cells(entry).into())))
    }
}
