//! The audit trail of a collection and of the store, and its proof.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    db::{Page, Paging},
    error,
    http::{
        Result, Shared,
        answer::{self, Rest},
        caller::Authenticated,
        params::{self, CollectionPath, Nothing, Params, Segments},
        spreadsheet::{self, text},
    },
    log::{Checkpoint, Entry, EventFilter, Export, Line},
    memory::{Memory, Reserved},
    model::{Action, BatchId, FileName, Record, Seq, Time, limits},
    vault::{AsAuditor, Vault},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventSearch {
    #[param(value_type = Option<String>)]
    batch: Option<BatchId>,
    /// A file's whole name.
    #[param(value_type = Option<String>)]
    name: Option<FileName>,
    /// A token's name, or whom it acted for.
    actor: Option<String>,
    #[param(inline)]
    action: Option<Action>,
    #[param(value_type = Option<String>)]
    since: Option<Time>,
    /// Exclusive.
    #[param(value_type = Option<String>)]
    until: Option<Time>,
    /// `csv` gives every event that matches in one answer, or the newest `limit` of them.
    #[param(inline)]
    format: Option<EventFormat>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum EventFormat {
    Json,
    Csv,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportParams {
    /// Only the entries after this one.
    #[param(value_type = Option<u64>)]
    after: Option<Seq>,
}

/// Read a collection's audit trail, newest first
///
/// It outlives erasure. It holds ids and file names, and never an attribute's value.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/events", tag = "audit", params(CollectionPath, EventSearch),
    responses((status = 200, description = "Who did what, and when", content((Page<Entry> = "application/json"), (String = "text/csv")))),
)]
pub async fn list_events(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    Params(search): Params<EventSearch>,
) -> Result<Response> {
    list(&app.vault, app.vault.as_auditor(&caller, Some(&path.collection))?, search).await
}

/// Export a collection's log with its proof, oldest first
#[utoipa::path(
    get, path = "/v1/collections/{collection}/events/export", tag = "audit", params(CollectionPath, ExportParams),
    responses((status = 200, description = "One entry a line", body = Line, content_type = "application/x-ndjson")),
)]
pub async fn export_events(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    Params(params): Params<ExportParams>,
) -> Result<Response> {
    export(&app.vault, app.vault.as_auditor(&caller, Some(&path.collection))?, params).await
}

/// Get the last entry of a collection's log, to keep elsewhere
#[utoipa::path(
    get, path = "/v1/collections/{collection}/events/checkpoint", tag = "audit", params(CollectionPath),
    responses((status = 200, description = "Its number and its hash", body = Checkpoint)),
)]
pub async fn get_checkpoint(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
) -> Result<Json<Checkpoint>> {
    Ok(Json(app.vault.as_auditor(&caller, Some(&path.collection))?.checkpoint().await?))
}

/// Read the store's audit trail, newest first
///
/// It has tokens, sign-ins, snapshots, and denials outside the caller's collections.
#[utoipa::path(
    get, path = "/v1/events", tag = "audit", params(EventSearch),
    responses((status = 200, description = "Who did what, and when", content((Page<Entry> = "application/json"), (String = "text/csv")))),
)]
pub async fn list_store_events(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(search): Params<EventSearch>,
) -> Result<Response> {
    list(&app.vault, app.vault.as_auditor(&caller, None)?, search).await
}

/// Export the store's log with its proof, oldest first
#[utoipa::path(
    get, path = "/v1/events/export", tag = "audit", params(ExportParams),
    responses((status = 200, description = "One entry a line", body = Line, content_type = "application/x-ndjson")),
)]
pub async fn export_store_events(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<ExportParams>,
) -> Result<Response> {
    export(&app.vault, app.vault.as_auditor(&caller, None)?, params).await
}

/// Get the last entry of the store's log, to keep elsewhere
#[utoipa::path(
    get, path = "/v1/events/checkpoint", tag = "audit",
    responses((status = 200, description = "Its number and its hash", body = Checkpoint)),
)]
pub async fn get_store_checkpoint(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
) -> Result<Json<Checkpoint>> {
    Ok(Json(app.vault.as_auditor(&caller, None)?.checkpoint().await?))
}

async fn list(vault: &Arc<Vault>, auditor: AsAuditor, search: EventSearch) -> Result<Response> {
    let EventSearch { batch, name, actor, action, since, until, format, limit, cursor } = search;
    Time::check_range(since, until)?;
    let filter = EventFilter { batch, name, actor, action, since, until };
    let paging = params::paging(limit, cursor)?;
    if format != Some(EventFormat::Csv) {
        return Ok(Json(&*auditor.events(&filter, &paging).await?).into_response());
    }
    let mut table = Table { auditor, filter, cursor: paging.cursor, rows_left: limit.unwrap_or(usize::MAX) };
    let mut heading = spreadsheet::BYTE_ORDER_MARK.into();
    spreadsheet::write_rows(&mut heading, [COLUMNS]);
    let first = table.advance().await?.map(|rows| [heading, rows].concat());
    let attachment = [(header::CONTENT_DISPOSITION, "attachment; filename=\"events.csv\"")];
    Ok((attachment, answer::texts(vault, spreadsheet::CONTENT_TYPE, first, table).await?).into_response())
}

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
    fn word(value: impl Serialize) -> String {
        serde_json::json!(value).as_str().unwrap_or_default().into()
    }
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

/// Renders the pages of a search as CSV.
struct Table {
    auditor: AsAuditor,
    filter: EventFilter,
    cursor: Option<String>,
    rows_left: usize,
}

impl Rest for Table {
    fn has_more(&self) -> bool {
        self.cursor.is_some() && self.rows_left > 0
    }

    async fn advance(&mut self) -> error::Result<Reserved<Vec<u8>>> {
        let paging = Paging { limit: self.rows_left.min(limits::PAGE_ITEMS), cursor: self.cursor.take() };
        Ok(self.auditor.events(&self.filter, &paging).await?.map(|Page { items, next_cursor }| {
            self.cursor = next_cursor;
            self.rows_left -= items.len();
            let mut text = Vec::new();
            spreadsheet::write_rows(&mut text, items.into_iter().map(cells));
            text
        }))
    }
}

async fn export(vault: &Arc<Vault>, auditor: AsAuditor, params: ExportParams) -> Result<Response> {
    let mut lines = Lines(auditor.export(params.after.unwrap_or(0)).await?, vault.memory().clone());
    Ok(answer::texts(vault, "application/x-ndjson", lines.advance().await?, lines).await?)
}

struct Lines(Export, Memory);

impl Rest for Lines {
    fn has_more(&self) -> bool {
        !self.0.is_finished()
    }

    async fn advance(&mut self) -> error::Result<Reserved<Vec<u8>>> {
        let reservation = self.1.reserve_page().await?;
        let mut text = Vec::new();
        for line in self.0.next().await? {
            serde_json::to_writer(&mut text, &line).expect("a line is plain data");
            text.push(b'\n');
        }
        Ok(reservation.holding(text))
    }
}
