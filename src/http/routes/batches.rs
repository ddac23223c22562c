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
    batches::{Edit, Mode, Query, Reading, Redacted, Redaction, Selection},
    http::{
        Problem, Result, Shared, answer,
        body::Body,
        caller::Authenticated,
        conditional::{etag, is_unmodified, precondition},
        params::{self, BatchPath, Nothing, Params, PurgeParams, Segments},
        views::{BatchView, WriteKind, rendered, written},
    },
    memory::Reserved,
    model::{Change, FileName, ReadKind, Time, Version, limits},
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
    /// Gives each file its annotations of these kinds, such as `ocr,faces`, or of all with `*`.
    #[serde(default)]
    annotations: Vec<String>,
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
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<BatchParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &path.collection)?;
    let at = params::at(params.version, params.at)?;
    let columns = params::columns(&params.columns)?;
    let kinds = (params.annotations != ["*"]).then(|| params::annotation_kinds(&params.annotations)).transpose()?;
    let is_paged = params.limit.is_some() || params.cursor.is_some();
    let query = match is_paged {
        false => Query { batch: path.batch, at, files: Selection::of(params.name) },
        true if params.name.is_empty() => Query::page(path.batch, at, &params::paging(params.limit, params.cursor)?)?,
        true => return Err(Problem::invalid("name cannot be combined with limit or cursor")),
    };
    let mut reading = reader.read(&query, ReadKind::Metadata).await?;
    let tag = [etag(reading.batch.version)];
    // A purge or a hold changes how an old version reads, and an annotation how any does, but not its number.
    let is_as_made = reading.is_current && reading.enriched_in != Some(reading.batch.version);
    if is_unmodified(&headers, &reading.batch.version.to_string())? && is_as_made {
        return Ok((StatusCode::NOT_MODIFIED, tag).into_response());
    }
    let annotations = if params.annotations.is_empty() {
        None
    } else {
        Some(Box::pin(reader.annotations(&mut reading, kinds)).await?)
    };
    let next_cursor = is_paged.then(|| reading.next_cursor());
    let Reserved { value: Reading { batch, files, .. }, reservation } = reading;
    let text = rendered(files.entries.len(), move |text| {
        let mut view = BatchView::new(&batch, &files.entries, columns.as_ref());
        view.next_cursor = next_cursor;
        annotations.iter().for_each(|annotations| view.annotate(annotations));
        serde_json::to_writer(text, &view)
    });
    Ok((tag, answer::json(&app.vault, reservation.holding(text.await), ()).await?).into_response())
}

/// Apply a change document as one new version
///
/// With `upload` or `from` keys it also creates the batch if need be.
#[utoipa::path(
    patch, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches", params(BatchPath, WriteHeaders), request_body = Change,
    responses((status = 200, description = "The batch as it now is", body = BatchView)),
)]
pub async fn change_batch(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Response> {
    let editor = app.vault.as_editor(&caller, &path.collection)?;
    let mut edit = Edit::new(path.address(), Mode::Amend, precondition(&body.headers));
    let mut memory = app.vault.memory().for_work();
    edit.change = body.document("the change document", limits::DOCUMENT_BYTES, &mut memory).await?;
    let mut staging = editor.staging(edit.change.files.values().all(|file| !file.has_content()).then_some(0));
    staging.work = memory;
    Ok(written(editor.commit(&edit, staging).await?, Vec::new(), WriteKind::Change).await)
}

/// Move a batch to the trash, or erase it
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches", params(BatchPath, PurgeParams, WriteHeaders),
    responses((status = 204, description = "Gone from every read now. What is erased leaves the disk within 24 hours")),
)]
pub async fn delete_batch(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<PurgeParams>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let deleter = app.vault.as_deleter(&caller, &path.collection)?;
    deleter.delete(path.batch, params.deletion(), &precondition(&headers)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Redact attributes, annotations or the names of erased files
///
/// It applies to all that the id has, whether live, in the trash or erased, and cannot be undone.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/batches/{batch}/redact", tag = "records", params(BatchPath), request_body = Redaction,
    responses((status = 200, description = "Hidden from every read now, and off the disk within 24 hours", body = Redacted)),
)]
pub async fn redact(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Json<Redacted>> {
    let deleter = app.vault.as_deleter(&caller, &path.collection)?;
    let precondition = precondition(&body.headers);
    Ok(Json(deleter.redact(path.batch, &body.json("the redaction").await?, &precondition).await?))
}
