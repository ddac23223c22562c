//! Uploading a version as a form, a zip or a tar.

use axum::{extract::State, response::Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{Binary, WriteHeaders};
use crate::{
    access::Caller,
    batches::{Edit, Mode},
    http::{
        App, Result, Shared,
        body::Body,
        caller::Authenticated,
        conditional::precondition,
        params::{BatchPath, CollectionPath, Params, Segments, add_attributes},
        views::{BatchView, WriteKind, written},
    },
    intake::Received,
    model::{Attributes, BatchId, Change, Charset, CollectionName},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UploadParams {
    /// `key=value`, to set an attribute of the batch in the same version.
    #[serde(default)]
    attribute: Vec<String>,
    /// The encoding of names and fields, where it is neither UTF-8 nor the collection's.
    #[param(value_type = Option<String>)]
    charset: Option<Charset>,
}

/// Every part with a file name is a file, whatever its field. Any other field is a string attribute of the batch.
#[derive(ToSchema)]
#[expect(dead_code, reason = "only the OpenAPI document uses it")]
struct UploadForm {
    // Without a default, Swagger UI sends the word "string" as a field.
    #[schema(inline, default = json!([]))]
    files: Vec<Binary>,
    /// A change document, as JSON text.
    #[schema(required = false, example = "{}")]
    manifest: String,
}

/// Add files as one new version
///
/// Creates the batch if need be. Files of the same name are overwritten, and all others stay.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches",
    params(BatchPath, UploadParams, WriteHeaders),
    request_body(content((UploadForm = "multipart/form-data"), (Binary = "application/zip"), (Binary = "application/x-tar"), (Binary = "application/gzip"))),
    responses((status = 201, description = "A new version", body = BatchView), (status = 200, description = "Nothing changed", body = BatchView)),
)]
pub async fn add_files(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<UploadParams>,
    body: Body,
) -> Result<Response> {
    upload(&app, &caller, (path.collection, Some(path.batch)), Mode::Add, params, body).await
}

/// Replace all files as one new version
///
/// The new version has only the files that this upload names.
#[utoipa::path(
    put, path = "/v1/collections/{collection}/batches/{batch}", tag = "batches",
    params(BatchPath, UploadParams, WriteHeaders),
    request_body(content((UploadForm = "multipart/form-data"), (Binary = "application/zip"), (Binary = "application/x-tar"), (Binary = "application/gzip"))),
    responses((status = 201, description = "A new version", body = BatchView), (status = 200, description = "Nothing changed", body = BatchView)),
)]
pub async fn replace_files(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<UploadParams>,
    body: Body,
) -> Result<Response> {
    upload(&app, &caller, (path.collection, Some(path.batch)), Mode::Replace, params, body).await
}

/// Store a batch under the next serial number
#[utoipa::path(
    post, path = "/v1/collections/{collection}/batches", tag = "batches",
    params(CollectionPath, UploadParams, WriteHeaders),
    request_body(content((UploadForm = "multipart/form-data"), (Binary = "application/zip"), (Binary = "application/x-tar"), (Binary = "application/gzip"))),
    responses((status = 201, description = "The new batch", body = BatchView)),
)]
pub async fn create_batch(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    Params(params): Params<UploadParams>,
    body: Body,
) -> Result<Response> {
    upload(&app, &caller, (path.collection, None), Mode::Add, params, body).await
}

async fn upload(
    app: &App,
    caller: &Caller,
    (collection, batch): (CollectionName, Option<BatchId>),
    mode: Mode,
    params: UploadParams,
    body: Body,
) -> Result<Response> {
    let writer = app.vault.as_appender(caller, &collection)?;
    let mut attributes = Attributes::default();
    add_attributes(&params.attribute, &mut attributes)?;
    let precondition = precondition(&body.headers);
    let mut edit = Edit { collection, batch, mode, precondition, subject: None, change: Change::default() };
    let policy = writer.admit(&edit, body.length).await?;
    let charset = params.charset.or(policy.charset).unwrap_or(Charset::UTF_8);
    let content_type = body.header("content-type").unwrap_or_default().to_owned();
    let staging = writer.staging(body.length);
    let Received { staging, change, skipped } = if body.is_form() {
        Received::multipart(staging, &content_type, charset, body.chunks).await?
    } else {
        Received::archive(staging, &content_type, charset, body.chunks).await?
    };
    edit.change = change;
    edit.change.attributes.add_all(attributes)?;
    Ok(written(writer.commit(&edit, staging).await?, skipped, WriteKind::Upload).await)
}
