//! Taking, listing and deleting snapshots.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Caller,
        params::{Nothing, PageParams, Params, Segments},
    },
    model::{SnapshotName, limits},
    snapshot::{self, Listed, Request},
    vault::Page,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct SnapshotPath {
    #[param(example = "nightly-2026-03-01")]
    name: SnapshotName,
}

/// Take a snapshot
///
/// It is one instant, taken while writes go on. The answer comes once it is complete.
#[utoipa::path(
    post, path = "/v1/snapshots", tag = "operations", request_body = Request,
    responses((status = 201, description = "It is complete", body = Listed)),
)]
pub async fn take_snapshot(
    State(app): Shared,
    caller: Caller,
    _: Params<Nothing>,
    body: Body,
) -> Result<(StatusCode, Json<Listed>)> {
    caller.require_operator()?;
    let taken = snapshot::take(&app.vault, body.json("the snapshot", limits::SMALL_DOCUMENT_BYTES).await?).await?;
    tracing::info!(name = %taken.manifest.name, by = caller.actor.name, "took a snapshot");
    Ok((StatusCode::CREATED, Json(taken)))
}

/// List snapshots
#[utoipa::path(
    get, path = "/v1/snapshots", tag = "operations", params(PageParams),
    responses((status = 200, description = "The complete ones, by name", body = Page<Listed>)),
)]
pub async fn list_snapshots(
    State(app): Shared,
    caller: Caller,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<Listed>>> {
    caller.require_operator()?;
    let paging = params.paging()?;
    let after = paging.cursor.map(|name| name.parse::<SnapshotName>()).transpose();
    let after = after.map_err(|_| Problem::invalid("pass the next_cursor of the previous page unchanged"))?;
    let mut items = snapshot::list(&app.vault, after.as_ref(), paging.limit + 1).await?;
    let has_more = items.len() > paging.limit;
    items.truncate(paging.limit);
    let next_cursor = items.last().filter(|_| has_more).map(|last| last.manifest.name.as_str().into());
    Ok(Json(Page { items, next_cursor }))
}

/// Delete a snapshot
#[utoipa::path(
    delete, path = "/v1/snapshots/{name}", tag = "operations", params(SnapshotPath),
    responses((status = 204, description = "Deleted")),
)]
pub async fn delete_snapshot(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<SnapshotPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    caller.require_operator()?;
    snapshot::delete(&app.vault, &path.name).await?;
    tracing::info!(name = %path.name, by = caller.actor.name, "deleted a snapshot");
    Ok(StatusCode::NO_CONTENT)
}
