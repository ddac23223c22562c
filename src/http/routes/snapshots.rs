//! Taking, listing and deleting snapshots.

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    backup::snapshot::{Listed, Request},
    db::Page,
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Authenticated,
        params::{Nothing, PageParams, Params, Segments},
    },
    model::SnapshotName,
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
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    body: Body,
) -> Result<(StatusCode, Json<Listed>)> {
    let operator = app.vault.as_operator(&caller)?;
    let taken = operator.take_snapshot(body.json("the snapshot").await?).await?;
    Ok((StatusCode::CREATED, Json(taken)))
}

/// List snapshots
#[utoipa::path(
    get, path = "/v1/snapshots", tag = "operations", params(PageParams),
    responses((status = 200, description = "The complete ones, by name", body = Page<Listed>)),
)]
pub async fn list_snapshots(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<Listed>>> {
    let operator = app.vault.as_operator(&caller)?;
    let paging = params.paging()?;
    let after = paging.cursor.map(|name| name.parse::<SnapshotName>()).transpose();
    let after = after.map_err(|_| Problem::invalid("pass the next_cursor of the previous page unchanged"))?;
    let mut items = operator.snapshots(after.as_ref(), paging.limit + 1).await?;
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
    Authenticated(caller): Authenticated,
    Segments(path): Segments<SnapshotPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    let operator = app.vault.as_operator(&caller)?;
    operator.delete_snapshot(&path.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
