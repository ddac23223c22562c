//! One file of a batch.

use axum::{
    extract::State,
    http::{HeaderMap, Method},
    response::Response,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Binary, WriteHeaders};
use crate::{
    access::Right,
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Caller,
        conditional::{etag, precondition},
        download::Download,
        params::{self, FilePath, Params, Segments, add_attributes},
        urls,
        views::{BatchView, written},
    },
    intake::Received,
    model::{Time, Version},
    packs::Content,
    vault::{Mode, Query, Selection, Write},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct VersionParams {
    /// Any version of the batch.
    #[param(value_type = Option<u64>)]
    version: Option<Version>,
    /// Picks the version that was current at this time.
    #[param(value_type = Option<String>)]
    at: Option<Time>,
}

/// Download one file
///
/// Its ETag is its BLAKE3. It honours `Range`, `If-Range` and `If-None-Match`.
#[utoipa::path(
    method(get, head), path = "/v1/collections/{collection}/batches/{batch}/files/{*name}", tag = "files", params(FilePath, VersionParams),
    responses(
        (status = 200, description = "The file", body = Binary, content_type = "*/*"),
        (status = 206, description = "A range of it", body = Binary, content_type = "*/*"),
        (status = 304, description = "Not modified"),
    ),
)]
pub async fn get_file(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<FilePath>,
    Params(params): Params<VersionParams>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response> {
    let FilePath { collection, batch, name } = path;
    let actor = caller.reader(Right::Read, &collection)?;
    let (url, at) = (urls::file(&collection, &batch, &name), params::at(params.version, params.at)?);
    let reading =
        app.vault.read(actor, &collection, Query { batch, at, files: Selection::Named(vec![name.clone()]) }).await?;
    let files = reading.files.clone();
    let file = &files.entries[0].file;
    let download = Download {
        content: Content::of(file.blob, file.location).into(),
        digest: file.blob.blake3,
        content_type: &file.content_type,
        file_name: name.base(),
        pinned_url: Some(format!("{url}?version={}", reading.batch.version)),
        readings: vec![reading],
    };
    download.send(&app, &method, &headers).await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PutParams {
    /// `key=value`, to set an attribute of the batch in the same version.
    #[serde(default)]
    attribute: Vec<String>,
}

/// Store one file as a new version
#[utoipa::path(
    put, path = "/v1/collections/{collection}/batches/{batch}/files/{*name}", tag = "files", params(FilePath, PutParams, WriteHeaders),
    request_body(content = Binary, content_type = "application/octet-stream"),
    responses((status = 201, description = "A new version", body = BatchView), (status = 200, description = "Nothing changed", body = BatchView)),
)]
pub async fn put_file(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<FilePath>,
    Params(params): Params<PutParams>,
    body: Body,
) -> Result<Response> {
    let (address, name) = path.split();
    let origin = caller.writer(Right::Write, &address.collection)?;
    if body.header("content-type").is_some_and(|kind| kind.starts_with("multipart/form-data")) {
        return Err(Problem::unsupported("send the file's bytes as the body (curl -T), or POST the form to the batch"));
    } else if body.headers.contains_key("content-range") {
        return Err(Problem::invalid("a file cannot be sent in ranges; use a resumable upload"));
    }
    let mut write = Write {
        precondition: precondition(&body.headers),
        subject: Some(name.clone()),
        ..Write::new(&address, Mode::Add)
    };
    add_attributes(&params.attribute, &mut write.change.attributes)?;
    app.vault.admit(&origin, &write, body.length).await?;
    let received = Received::file(&app.vault, name, body.chunks).await?;
    let committed = app.vault.commit(&origin, &write, received.staging).await?;
    let mut response = written(&committed, Vec::new(), true);
    response
        .headers_mut()
        .extend(HeaderMap::from_iter(committed.files.iter().map(|entry| etag(entry.file.blob.blake3))));
    Ok(response)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteParams {
    /// Erase the file from every version, under its earlier names too. Needs the `delete` right.
    purge: Option<bool>,
}

/// Remove one file as a new version
///
/// Earlier versions keep it, unless it is purged.
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/batches/{batch}/files/{*name}", tag = "files", params(FilePath, DeleteParams, WriteHeaders),
    responses((status = 200, description = "The batch as it now is", body = BatchView)),
)]
pub async fn delete_file(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<FilePath>,
    Params(params): Params<DeleteParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let ((address, name), precondition) = (path.split(), precondition(&headers));
    let committed = if params.purge == Some(true) {
        app.vault.purge(&caller.writer(Right::Delete, &address.collection)?, &address, &name, &precondition).await?
    } else {
        let mut write = Write { precondition, subject: Some(name.clone()), ..Write::new(&address, Mode::Amend) };
        write.change.remove.push(name);
        app.vault.commit(&caller.writer(Right::Write, &address.collection)?, &write, app.vault.staging()).await?
    };
    Ok(written(&committed, Vec::new(), false))
}
