//! Reading, changing and deleting a batch.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::WriteHeaders;
use crate::{
    access::Right,
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Caller,
        conditional::{etag, is_unmodified, precondition},
        params::{self, BatchPath, Nothing, Params, Segments},
        views::{BatchView, written},
    },
    model::{Change, FileName, Time, Version, limits},
    vault::{Mode, Query, Selection, Write},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BatchParams {
    #[param(value_type = Option<u64>)]
    version: Option<Version>,
    /// Picks the version that was current at this time.
    #[param(value_type = Option<String>)]
    at: Option<Time>,
    /// Only these files. One that is missing is a 404.
    #[serde(default)]
    #[param(value_type = Vec<String>)]
    name: Vec<FileName>,
    /// Only these attributes, of the batch and of its files.
    #[serde(default)]
    columns: Vec<String>,
    /// Pages the files. Without it, all are listed.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// The `next_cursor` of the page before. It pins that page's version.
    cursor: Option<String>,
}

/// Get a batch with its files
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches", params(BatchPath, BatchParams),
    responses((status = 200, description = "The ETag is the version", body = BatchView), (status = 304, description = "Not modified")),
)]
pub async fn get_batch(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<BatchParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let actor = caller.reader(Right::Read, &path.collection)?;
    let (at, columns) = (params::at(params.version, params.at)?, params::columns(&params.columns)?);
    let is_paged = params.limit.is_some() || params.cursor.is_some();
    let query = match is_paged {
        false => Query { batch: path.batch, at, files: Selection::of(params.name) },
        true if params.name.is_empty() => Query::page(path.batch, at, &params::paging(params.limit, params.cursor)?)?,
        true => return Err(Problem::invalid("name cannot be combined with limit or cursor")),
    };
    let reading = app.vault.read(actor, &path.collection, query).await?;
    let tag = [etag(reading.batch.version)];
    // A purge or a hold changes how an old version reads, but not its number.
    if is_unmodified(&headers, &reading.batch.version.to_string())? && reading.is_current {
        return Ok((StatusCode::NOT_MODIFIED, tag).into_response());
    }
    let mut view = BatchView::new(&reading.batch, &reading.files.entries, columns.as_ref());
    view.next_cursor = is_paged.then(|| reading.next_cursor());
    Ok((tag, Json(view)).into_response())
}

/// Apply a change document as one new version
///
/// With `upload` keys it also creates the batch if need be.
#[utoipa::path(
    patch, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches", params(BatchPath, WriteHeaders), request_body = Change,
    responses((status = 200, description = "The batch as it now is", body = BatchView)),
)]
pub async fn change_batch(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<BatchPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Response> {
    let (address, precondition) = (path.address(), precondition(&body.headers));
    let origin = caller
        .writer(Right::Delete, &address.collection)
        .or_else(|_| caller.writer(Right::Write, &address.collection))?;
    let change = body.json("the change document", limits::DOCUMENT_BYTES).await?;
    caller.token.grant.require_for(&change, &address.collection)?;
    let write = Write { precondition, change, ..Write::new(&address, Mode::Amend) };
    Ok(written(&app.vault.commit(&origin, &write, app.vault.staging()).await?, Vec::new(), false))
}

/// Erase a batch and all its versions
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches", params(BatchPath, WriteHeaders),
    responses((status = 204, description = "Gone from every read now, and from the disk within 24 hours")),
)]
pub async fn delete_batch(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<BatchPath>,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let origin = caller.writer(Right::Delete, &path.collection)?;
    app.vault.delete(&origin, &path.address(), &precondition(&headers)).await?;
    Ok(StatusCode::NO_CONTENT)
}
