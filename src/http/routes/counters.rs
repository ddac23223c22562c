//! Counters.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    http::{
        Result, Shared,
        body::Body,
        caller::Authenticated,
        params::{self, CursorParams, Nothing, Params, Segments},
    },
    index::Durability,
    model::{CollectionName, ColumnName, CounterRow, json, limits},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RowPath {
    #[param(example = "claims")]
    collection: CollectionName,
    #[param(example = "CL-2026-0042")]
    row: CounterRow,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AddParams {
    /// `async` answers before the sync, so a crash can lose the last moment's additions.
    #[param(inline)]
    durability: Option<When>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum When {
    Sync,
    Async,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"add": {"views": 1, "open": -1}}))]
struct Additions {
    #[serde(deserialize_with = "json::unique_keys")]
    add: BTreeMap<ColumnName, i64>,
}

#[derive(Serialize, ToSchema)]
#[schema(example = json!({"values": {"views": 12, "open": 0}}))]
pub struct Counters {
    values: BTreeMap<ColumnName, i64>,
    /// Where the row has more than 1,000 columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_cursor: Option<String>,
}

/// Add to counters
///
/// All columns change at once, or none does. A column starts at 0.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/counters/{row}", tag = "counters", request_body = Additions,
    params(RowPath, AddParams, ("prefer" = Option<String>, Header, description = "`return=minimal` answers without values")),
    responses((status = 200, description = "The new values of these columns, or none without the `read` right", body = Counters), (status = 204, description = "Added")),
)]
pub async fn add_to_counters(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<RowPath>,
    Params(params): Params<AddParams>,
    body: Body,
) -> Result<Response> {
    let writer = app.vault.as_writer(&caller, &path.collection)?;
    let is_minimal = body.header("prefer").is_some_and(|preferences| preferences.contains("return=minimal"));
    let Additions { add } = body.json("the additions").await?;
    let durability = if params.durability == Some(When::Async) { Durability::Deferred } else { Durability::Synced };
    let values = writer.add_to_counters(&path.row, &add, durability).await?;
    Ok(match is_minimal {
        true => (StatusCode::NO_CONTENT, [("preference-applied", "return=minimal")]).into_response(),
        false => Json(Counters { values, next_cursor: None }).into_response(),
    })
}

/// Read a row of counters
#[utoipa::path(
    get, path = "/v1/collections/{collection}/counters/{row}", tag = "counters", params(RowPath, CursorParams),
    responses((status = 200, description = "A row that was never used has no values", body = Counters)),
)]
pub async fn get_counters(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<RowPath>,
    Params(params): Params<CursorParams>,
) -> Result<Json<Counters>> {
    let reader = app.vault.as_reader(&caller, &path.collection)?;
    let paging = params::paging(Some(limits::PAGE_ITEMS), params.cursor)?;
    let page = reader.counters(&path.row, &paging).await?;
    Ok(Json(Counters { values: page.items.into_iter().collect(), next_cursor: page.next_cursor }))
}

/// Clear a row of counters
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/counters/{row}", tag = "counters", params(RowPath),
    responses((status = 204, description = "Cleared")),
)]
pub async fn clear_counters(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<RowPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    app.vault.as_deleter(&caller, &path.collection)?.clear_counters(&path.row).await?;
    Ok(StatusCode::NO_CONTENT)
}
