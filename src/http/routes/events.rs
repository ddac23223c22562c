//! The audit trail of a collection and of the store, and its proof.

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    db::Page,
    error,
    http::{
        Result, Shared,
        answer::{self, Rest},
        caller::Authenticated,
        params::{self, CollectionPath, Nothing, Params, Segments},
        sheets::{self, EventSheet, ListFormat},
    },
    log::{Checkpoint, Entry, EventFilter, Export, Line},
    memory::{Memory, Reserved},
    model::{Action, BatchId, FileName, Seq, Time, fold},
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
    /// Any part of the name of a token, a person or whom it acted for, ignoring case and width.
    who: Option<String>,
    #[param(inline)]
    action: Option<Action>,
    #[param(value_type = Option<String>)]
    since: Option<Time>,
    /// Exclusive.
    #[param(value_type = Option<String>)]
    until: Option<Time>,
    /// `csv` gives every event that matches in one answer, or the newest `limit` of them.
    #[param(inline)]
    format: Option<ListFormat>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    cursor: Option<String>,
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
    let EventSearch { batch, name, actor, who, action, since, until, format, limit, cursor } = search;
    Time::check_range(since, until)?;
    let filter = EventFilter { batch, name, actor, who: who.as_deref().map(fold), action, since, until };
    let paging = params::paging(limit, cursor)?;
    if format != Some(ListFormat::Csv) {
        return Ok(Json(&*auditor.events(&filter, &paging).await?).into_response());
    }
    Ok(sheets::send(vault, "events.csv", EventSheet { auditor, filter }, paging.cursor, limit).await?)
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
