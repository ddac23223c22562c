//! The trash.

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    batches::TrashEntry,
    db::Page,
    http::{
        Result, Shared,
        caller::Authenticated,
        params::{self, CollectionPath, Nothing, Params, Segments},
        views::{BatchView, changed},
    },
    model::{BatchId, CollectionName, TrashId},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TrashParams {
    /// Only the entries of this id.
    #[param(value_type = Option<String>)]
    batch: Option<BatchId>,
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct EntryPath {
    #[param(example = "claims")]
    collection: CollectionName,
    #[param(value_type = String, example = "5f0c1d9be2a84f67a3c09e1b7d246c58")]
    id: TrashId,
}

/// List the trash, newest first
#[utoipa::path(
    get, path = "/v1/collections/{collection}/trash", tag = "records", params(CollectionPath, TrashParams),
    responses((status = 200, description = "The batches that were deleted or have expired", body = Page<TrashEntry>)),
)]
pub async fn list_trash(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    Params(params): Params<TrashParams>,
) -> Result<Response> {
    let deleter = app.vault.as_deleter(&caller, &path.collection)?;
    let page = deleter.trash(params.batch.as_ref(), &params::paging(params.limit, params.cursor)?).await?;
    Ok(Json(&*page).into_response())
}

/// Bring a batch back from the trash
///
/// It has every version, attribute and date again, and one new version. It loses an expiry that has passed.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/trash/{id}/restore", tag = "records", params(EntryPath),
    responses((status = 200, description = "The batch as it now is", body = BatchView)),
)]
pub async fn restore_from_trash(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<EntryPath>,
    _: Params<Nothing>,
) -> Result<Response> {
    Ok(changed(&app.vault, app.vault.as_deleter(&caller, &path.collection)?.restore(path.id).await?).await)
}

/// Erase an entry of the trash now
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/trash/{id}", tag = "records", params(EntryPath),
    responses((status = 204, description = "It leaves the disk within 24 hours")),
)]
pub async fn erase_from_trash(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<EntryPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    app.vault.as_deleter(&caller, &path.collection)?.erase(path.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
