//! The versions of a batch, and of one file.

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    batches::{FileVersion, PurgePreview, VersionFilter, VersionItem},
    db::Page,
    http::{
        Result, Shared,
        caller::Authenticated,
        params::{self, BatchPath, FilePath, Nothing, PageParams, Params, Segments},
        views::FileView,
    },
    memory::Reserved,
    model::{Actor, Attributes, ColumnName, FileName, Summary, Time, Version},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct VersionsParams {
    #[param(value_type = Option<String>)]
    since: Option<Time>,
    /// Exclusive.
    #[param(value_type = Option<String>)]
    until: Option<Time>,
    /// Only the versions that set or removed this attribute. With `limit`, that gives its last values.
    #[param(value_type = Option<String>)]
    changed: Option<ColumnName>,
    /// Only these attributes.
    #[serde(default)]
    columns: Vec<String>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Version)]
pub struct VersionView {
    #[schema(example = 3)]
    version: u64,
    at: Time,
    #[serde(flatten)]
    actor: Actor,
    /// The batch's attributes in this version.
    attributes: Attributes,
    file_count: u64,
    size: u64,
    changes: Summary,
}

/// List a batch's versions, newest first
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/versions", tag = "batches", params(BatchPath, VersionsParams),
    responses((status = 200, description = "Who changed what, and when", body = Page<VersionView>)),
)]
pub async fn list_versions(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchPath>,
    Params(params): Params<VersionsParams>,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &path.collection)?;
    let VersionsParams { since, until, changed, columns, limit, cursor } = params;
    Time::check_range(since, until)?;
    let columns = params::columns(&columns)?;
    let page =
        reader.versions(path.batch, &VersionFilter { since, until, changed }, &params::paging(limit, cursor)?).await?;
    let view = |VersionItem { version, at, actor, attributes, file_count, size, changes }| VersionView {
        version,
        at,
        actor,
        attributes: attributes.select(columns.as_ref()),
        file_count,
        size,
        changes,
    };
    Ok(Json(page.value.map(view)).into_response())
}

/// `at` and `actor` are absent where the version is pruned and only its file lives on.
#[derive(Serialize, ToSchema)]
#[schema(as = FileVersion)]
struct HistoryView<'a> {
    #[serde(flatten)]
    step: Step<'a>,
    removed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    actor: Option<&'a str>,
    on_behalf_of: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[schema(as = FileOrRemoval)]
enum Step<'a> {
    Written(FileView<'a>),
    Removed {
        name: &'a FileName,
        #[schema(value_type = u64)]
        version: Version,
        #[schema(schema_with = null)]
        size: (),
    },
}

fn null() -> utoipa::openapi::Object {
    utoipa::openapi::Object::with_type(utoipa::openapi::Type::Null)
}

/// List one file's versions, newest first
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/history/{*name}", tag = "files", params(FilePath, PageParams),
    responses((status = 200, description = "Each version that wrote or removed the file", body = Page<HistoryView>)),
)]
pub async fn file_history(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<FilePath>,
    Params(params): Params<PageParams>,
) -> Result<Response> {
    let (address, name) = path.split();
    let reader = app.vault.as_reader(&caller, &address.collection)?;
    let Reserved { value: Page { items, next_cursor }, .. } =
        &reader.file_history(address.batch, &name, &params.paging()?).await?;
    let items = items.iter().map(|FileVersion { version, written, entry }| HistoryView {
        step: match entry {
            Some(entry) => Step::Written(FileView::new(entry, None)),
            None => Step::Removed { name: &name, version: *version, size: () },
        },
        removed: entry.is_none(),
        at: written.as_ref().map(|(at, _)| *at),
        actor: written.as_ref().map(|(_, actor)| &*actor.name),
        on_behalf_of: written.as_ref().and_then(|(_, actor)| actor.on_behalf_of.as_deref()),
    });
    Ok(Json(Page { items: items.collect(), next_cursor: next_cursor.clone() }).into_response())
}

/// See what a purge of a file would erase
///
/// It needs both `delete` and `read`, and changes nothing.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/purge-preview/{*name}", tag = "records", params(FilePath),
    responses((status = 200, description = "The file's names and contents, in all kept versions", body = PurgePreview)),
)]
pub async fn preview_purge(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(FilePath { collection, batch, name }): Segments<FilePath>,
    _: Params<Nothing>,
) -> Result<Json<PurgePreview>> {
    Ok(Json(app.vault.as_deleter(&caller, &collection)?.preview_purge(batch, &name).await?))
}
