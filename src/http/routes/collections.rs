//! Collections: their totals and their policy.

use axum::{Json, extract::State, http::StatusCode};

use crate::{
    access::Right,
    http::{
        Result, Shared,
        body::Body,
        caller::Caller,
        params::{CollectionPath, Nothing, PageParams, Params, Segments},
    },
    model::{PolicyChange, limits},
    vault::{Collection, Page},
};

/// List the collections that the token may read
#[utoipa::path(
    get, path = "/v1/collections", tag = "collections", params(PageParams),
    responses((status = 200, description = "With totals and policy", body = Page<Collection>)),
)]
pub async fn list_collections(
    State(app): Shared,
    caller: Caller,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<Collection>>> {
    Ok(Json(app.vault.collections(|name| caller.token.grant.allows(Right::Read, name), &params.paging()?).await?))
}

/// Get a collection's totals and policy
#[utoipa::path(
    get, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath),
    responses((status = 200, description = "The collection", body = Collection)),
)]
pub async fn get_collection(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
) -> Result<Json<Collection>> {
    caller.reader(Right::Read, &path.collection)?;
    Ok(Json(app.vault.collection(&path.collection).await?))
}

/// Create a collection, or replace its policy
///
/// Fields that are left out return to their defaults.
#[utoipa::path(
    put, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath), request_body = Option<PolicyChange>,
    responses((status = 201, description = "Created", body = Collection), (status = 200, description = "Replaced", body = Collection)),
)]
pub async fn put_collection(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<(StatusCode, Json<Collection>)> {
    let origin = caller.writer(Right::Admin, &path.collection)?;
    let change = body.optional_json("the policy", limits::SMALL_DOCUMENT_BYTES).await?.unwrap_or_default();
    let (collection, created) = app.vault.set_policy(&origin, &path.collection, &change, true).await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(collection)))
}

/// Change some fields of a policy
#[utoipa::path(
    patch, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath), request_body = PolicyChange,
    responses((status = 200, description = "The collection", body = Collection)),
)]
pub async fn change_collection(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Json<Collection>> {
    let origin = caller.writer(Right::Admin, &path.collection)?;
    let change = body.json("the policy", limits::SMALL_DOCUMENT_BYTES).await?;
    Ok(Json(app.vault.set_policy(&origin, &path.collection, &change, false).await?.0))
}

/// Delete an empty collection
#[utoipa::path(
    delete, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath),
    responses((status = 204, description = "Deleted. Its audit trail stays")),
)]
pub async fn delete_collection(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    app.vault.delete_collection(&caller.writer(Right::Admin, &path.collection)?, &path.collection).await?;
    Ok(StatusCode::NO_CONTENT)
}
