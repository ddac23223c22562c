//! A batch as a zip or tar.

use axum::{
    extract::State,
    http::{HeaderMap, Method},
    response::Response,
};
use itertools::Itertools;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Binary, ChosenFiles};
use crate::{
    batches::{At, Layout, Query, Selection},
    bundle::{Format, Names},
    error::Refusal,
    http::{
        App, Result, Shared,
        body::Body,
        caller::Authenticated,
        conditional,
        download::Attachment,
        params::{self, BatchPath, Params, Segments},
        urls,
    },
    model::{Digest, FileName, ReadKind, Time, Version},
    vault::AsReader,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ArchiveParams {
    /// `zip` by default.
    #[param(inline)]
    format: Option<Format>,
    #[param(value_type = Option<u64>)]
    version: Option<Version>,
    /// Picks the version that was current at this time.
    #[param(value_type = Option<String>)]
    at: Option<Time>,
    /// Only these files. One that is missing is a 404.
    #[serde(default)]
    #[param(value_type = Vec<String>)]
    name: Vec<FileName>,
    /// `portable` changes the names that Windows or macOS cannot unpack, and lists those in `renamed-files.txt`.
    #[param(inline)]
    names: Option<Names>,
    /// Gives the archive only if this is its ETag, and else a 412. `Content-Location` sets it.
    #[param(value_type = Option<String>)]
    etag: Option<Digest>,
}

/// Download a batch as a zip or tar
///
/// To resume with `Range`, use the URL in `Content-Location` or send `If-Range`.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/archive", tag = "batches", params(BatchPath, ArchiveParams),
    responses(
        (status = 200, description = "`Content-Location` pins these bytes", content((Binary = "application/zip"), (Binary = "application/x-tar"))),
        (status = 206, description = "A range of it", content((Binary = "application/zip"), (Binary = "application/x-tar"))),
        (status = 304, description = "Not modified"),
    ),
)]
pub async fn get_archive(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<ArchiveParams>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response> {
    send(&app, &app.vault.as_reader(&caller, &path.collection)?, path, params, method, headers).await
}

/// Download more files as a zip or tar than a URL can name
#[utoipa::path(
    post, path = "/v1/collections/{collection}/batches/{batch}/archive", tag = "batches", params(BatchPath, ArchiveParams),
    request_body = ChosenFiles,
    responses((status = 200, description = "As from a GET, but it cannot be resumed", content((Binary = "application/zip"), (Binary = "application/x-tar")))),
)]
pub async fn post_archive(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(mut params): Params<ArchiveParams>,
    body: Body,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &path.collection)?;
    params.name.extend(ChosenFiles::read(&app, body).await?);
    send(&app, &reader, path, params, Method::POST, HeaderMap::new()).await
}

async fn send(
    app: &App,
    reader: &AsReader,
    BatchPath { collection, batch }: BatchPath,
    params: ArchiveParams,
    method: Method,
    headers: HeaderMap,
) -> Result<Response> {
    let format = params.format.unwrap_or_default();
    let spelling = params.names.unwrap_or_default();
    let extension = format.extension();
    let names = params.name.iter().map(|name| format!("&name={}", urls::escape(name.as_str()))).join("");
    let query =
        Query { batch: batch.clone(), at: params::at(params.version, params.at)?, files: Selection::of(params.name) };
    let reading = reader.read(&query, ReadKind::Archive).await?;
    let version = reading.batch.version;
    let may_differ = if let At::Version(_) = query.at { reading.may_have_shrunk } else { reading.has_other_versions };
    if may_differ && params.etag.is_none() && conditional::is_bare_resume(&headers)? {
        return Err(conditional::could_splice());
    }
    let download =
        reader.download(vec![query], reading.map(|reading| vec![reading]), Layout::Archive(format, spelling)).await?;
    let digest = download.0.digest;
    if params.etag.is_some_and(|etag| etag != digest) {
        let detail = "a file has been purged from this archive since that download began; start it again";
        return Err(Refusal::PreconditionFailed.because(detail).into());
    }
    let format_parameter = if format == Format::Zip { String::new() } else { format!("&format={extension}") };
    let spelling_parameter = if spelling == Names::Portable { "&names=portable" } else { "" };
    let url = format!(
        "{}/archive?version={version}{format_parameter}{spelling_parameter}{names}&etag={digest}",
        urls::batch(&collection, &batch)
    );
    let file_name = &format!("{}.{extension}", batch.as_str());
    Attachment { content_type: format.content_type(), file_name, pinned_url: Some(url) }
        .send(app, download, &method, &headers)
        .await
}
