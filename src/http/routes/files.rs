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
    batches::{Edit, Layout, Mode, Query, Selection},
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Authenticated,
        conditional::{could_splice, etag, is_bare_resume, precondition},
        download::Attachment,
        params::{self, FilePath, Params, Segments, add_attributes},
        urls,
        views::{BatchView, WriteKind, changed, written},
    },
    intake::Received,
    model::{BatchId, FileName, ReadKind, Time, Version},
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

impl VersionParams {
    pub fn query(&self, batch: BatchId, name: FileName) -> Result<Query> {
        Ok(Query { batch, at: params::at(self.version, self.at)?, files: Selection::Named(vec![name]) })
    }
}

/// Download one file
///
/// Its ETag is its BLAKE3. It honours `Range`, `If-Range` and `If-None-Match`. A range from the middle needs
/// `version` or `If-Range` where the name has had another content, or may have had one that is erased.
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
    Authenticated(caller): Authenticated,
    Segments(path): Segments<FilePath>,
    Params(params): Params<VersionParams>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response> {
    let FilePath { collection, batch, name } = path;
    let reader = app.vault.as_reader(&caller, &collection)?;
    let url = urls::file(&collection, &batch, &name);
    let query = params.query(batch, name.clone())?;
    let reading = reader.read(&query, ReadKind::File).await?;
    let is_unpinned = params.version.is_none() && reading.has_other_versions;
    if is_unpinned && is_bare_resume(&headers)? && reader.may_have_differed(&reading).await? {
        return Err(could_splice());
    }
    let files = reading.files.clone();
    let pinned_url = Some(format!("{url}?version={}", reading.batch.version));
    let download = reader.download(vec![query], reading.map(|reading| vec![reading]), Layout::File).await?;
    let attachment =
        Attachment { content_type: &files.entries[0].file.content_type, file_name: name.base(), pinned_url };
    attachment.send(&app, download, &method, &headers).await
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
    Authenticated(caller): Authenticated,
    Segments(path): Segments<FilePath>,
    Params(params): Params<PutParams>,
    body: Body,
) -> Result<Response> {
    let (address, name) = path.split();
    let writer = app.vault.as_appender(&caller, &address.collection)?;
    if body.is_form() {
        return Err(Problem::unsupported("send the file's bytes as the body (curl -T), or POST the form to the batch"));
    } else if body.headers.contains_key("content-range") {
        return Err(Problem::invalid("a file cannot be sent in ranges; use a resumable upload"));
    }
    let mut edit = Edit { subject: Some(name.clone()), ..Edit::new(address, Mode::Add, precondition(&body.headers)) };
    add_attributes(&params.attribute, &mut edit.change.attributes)?;
    writer.admit(&edit, body.length).await?;
    let received = Received::file(writer.staging(body.length), name, body.chunks).await?;
    let committed = writer.commit(&edit, received.staging).await?;
    let file_tag = HeaderMap::from_iter(committed.files.iter().map(|entry| etag(entry.file.blob.blake3)));
    let mut response = written(committed, Vec::new(), WriteKind::Upload).await;
    response.headers_mut().extend(file_tag);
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
    Authenticated(caller): Authenticated,
    Segments(path): Segments<FilePath>,
    Params(params): Params<DeleteParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let (address, name) = path.split();
    let precondition = precondition(&headers);
    if params.purge == Some(true) {
        let deleter = app.vault.as_deleter(&caller, &address.collection)?;
        return Ok(changed(&app.vault, deleter.purge(address.batch, &name, &precondition).await?).await);
    }
    let writer = app.vault.as_writer(&caller, &address.collection)?;
    let mut edit = Edit { subject: Some(name.clone()), ..Edit::new(address, Mode::Amend, precondition) };
    edit.change.remove.push(name);
    let editor = writer.editor();
    Ok(written(editor.commit(&edit, editor.staging(Some(0))).await?, Vec::new(), WriteKind::Change).await)
}
