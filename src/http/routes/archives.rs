//! Many files in one answer: a batch as a zip or tar, and the multiget across batches.

use std::collections::{HashMap, HashSet};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Binary;
use crate::{
    access::Right,
    bundle::{Bundle, Format},
    disk::blocking,
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Caller,
        conditional,
        download::Download,
        params::{self, BatchPath, CollectionPath, Nothing, Params, Segments},
        urls,
        views::BatchView,
    },
    model::{BatchId, ColumnName, Columns, FileName, Time, Version, json, limits},
    vault::{self, At, Missing, Query, Reading, Selection},
};

/// Laying out more files than this takes long enough to hold up other requests.
const INLINE_LAYOUT_FILES: usize = 2000;
/// Longer headers break clients, so an archive of very many names is pinned by its ETag alone.
const MAX_PINNED_URL_BYTES: usize = 4000;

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
}

/// Download a batch as a zip or tar
///
/// A version gives the same bytes every time, so a download can resume with `Range`, given `version` or `If-Range`.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/archive", tag = "batches", params(BatchPath, ArchiveParams),
    responses(
        (status = 200, description = "`Content-Location` pins the version", content((Binary = "application/zip"), (Binary = "application/x-tar"))),
        (status = 206, description = "A range of it", content((Binary = "application/zip"), (Binary = "application/x-tar"))),
        (status = 304, description = "Not modified"),
    ),
)]
pub async fn get_archive(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<ArchiveParams>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response> {
    let BatchPath { collection, batch } = path;
    let actor = caller.reader(Right::Read, &collection)?;
    let (at, format) = (params::at(params.version, params.at)?, params.format.unwrap_or_default());
    let names = params.name.iter().map(|name| format!("&name={}", urls::escape(name.as_str()))).join("");
    let query = Query { batch: batch.clone(), at, files: Selection::of(params.name) };
    let reading = app.vault.read(actor, &collection, query).await?;
    let (files, version, extension) = (reading.files.clone(), reading.batch.version, format.extension());
    let Bundle { content, digest } = match files.entries.len() {
        ..=INLINE_LAYOUT_FILES => files.bundle(format),
        _ => blocking(move || files.bundle(format)).await,
    };
    let is_guarded = headers.contains_key(header::IF_RANGE) || headers.contains_key(header::IF_MATCH);
    let is_pinned =
        is_guarded || matches!(at, At::Version(_)) || matches!(at, At::Time(time) if time < app.vault.now());
    if !is_pinned
        && reading.has_other_versions
        && conditional::range(&headers, "", u64::MAX)?.is_some_and(|range| range.start > 0)
    {
        let detail = format!(
            "a resume could splice two versions; add ?version= with the one that you began (the latest is {version})"
        );
        return Err(Problem::new(StatusCode::PRECONDITION_REQUIRED, "version_required", detail));
    }
    let format_parameter = if format == Format::Zip { String::new() } else { format!("&format={extension}") };
    let url = format!("{}/archive?version={version}{format_parameter}{names}", urls::batch(&collection, &batch));
    let (file_name, pinned_url) =
        (&format!("{}.{extension}", batch.as_str()), (url.len() <= MAX_PINNED_URL_BYTES).then_some(url));
    let download = Download {
        readings: vec![reading],
        content,
        digest,
        content_type: format.content_type(),
        file_name,
        pinned_url,
    };
    download.send(&app, &method, &headers).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"items": [{"batch": "CL-2026-0042"}, {"batch": "CL-2026-0043", "names": ["photos/front.jpg"]}]}))]
pub struct Multiget {
    #[serde(deserialize_with = "json::bounded")]
    items: Vec<MultigetItem>,
    /// Only these attributes.
    columns: Option<Vec<ColumnName>>,
    #[serde(default)]
    #[schema(inline)]
    format: MultigetFormat,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MultigetItem {
    batch: BatchId,
    #[schema(value_type = Option<u64>)]
    version: Option<Version>,
    /// Only these files. Without it, all.
    names: Option<Vec<FileName>>,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum MultigetFormat {
    #[default]
    Json,
    Zip,
    Tar,
}

/// Both lists are in the order of the request.
#[derive(Serialize, ToSchema)]
struct MultigetAnswer<'a> {
    items: Vec<BatchView<'a>>,
    missing: Vec<Missing>,
}

/// Get several batches at once
///
/// As JSON, or as an archive with a folder per batch. An archive with anything missing is a 404 that lists it.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/multiget", tag = "batches", params(CollectionPath), request_body = Multiget,
    responses((status = 200, description = "The batches", content((MultigetAnswer = "application/json"), (Binary = "application/zip"), (Binary = "application/x-tar")))),
)]
pub async fn multiget(
    State(app): Shared,
    caller: Caller,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Response> {
    let actor = caller.reader(Right::Read, &collection)?;
    let Multiget { items, columns, format } = body.json("the multiget", limits::DOCUMENT_BYTES).await?;
    let query = |MultigetItem { batch, version, names }| Query {
        batch,
        at: version.map_or(At::Current, At::Version),
        files: names.map_or(Selection::All, Selection::named),
    };
    let queries: Vec<Query> = items.into_iter().map(query).collect();
    let (mut readings, mut missing) = (Vec::new(), Vec::new());
    for (outcome, Query { batch, at, .. }) in
        app.vault.read_many(actor, &collection, &queries).await?.into_iter().zip(queries)
    {
        let version = if let At::Version(version) = at { Some(version) } else { None };
        match outcome {
            Ok(reading) => {
                missing.extend(reading.missing.iter().map(|file| Missing { version, ..file.clone() }));
                readings.push(reading);
            }
            Err(_) => missing.push(Missing { batch, version, name: None }),
        }
    }
    let format = match format {
        MultigetFormat::Json => {
            let columns = columns.map(Columns);
            let items =
                readings.iter().map(|reading| BatchView::new(&reading.batch, &reading.files.entries, columns.as_ref()));
            return Ok(Json(MultigetAnswer { items: items.collect(), missing }).into_response());
        }
        _ if !missing.is_empty() => return Err(vault::Error::Missing(missing).into()),
        MultigetFormat::Zip => Format::Zip,
        MultigetFormat::Tar => Format::Tar,
    };
    let (Bundle { content, digest }, readings) = blocking(move || (in_folders(format, &readings), readings)).await;
    let file_name = &format!("{}.{}", collection.as_str(), format.extension());
    let download =
        Download { readings, content, digest, content_type: format.content_type(), file_name, pinned_url: None };
    download.send(&app, &Method::POST, &HeaderMap::new()).await
}

/// A batch that is asked for in several versions gets a folder `id@version` for each.
fn in_folders(format: Format, readings: &[Reading]) -> Bundle {
    let versions: HashMap<&BatchId, usize> =
        readings.iter().map(|reading| (&reading.batch.batch, reading.batch.version)).unique().counts_by(|(id, _)| id);
    let mut seen = HashSet::new();
    let entries = readings.iter().flat_map(|Reading { batch, files, .. }| {
        let suffix = if versions[&batch.batch] > 1 { format!("@{}", batch.version) } else { String::new() };
        let folder = batch.batch.folder_name() + &suffix;
        files.entries.iter().map(move |entry| (format!("{folder}/{}", entry.name.as_str()), &entry.file))
    });
    Bundle::new(format, entries.filter(|(path, _)| seen.insert(path.clone())).map(|(path, file)| (path.into(), file)))
}
