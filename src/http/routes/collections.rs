//! Collections: their totals and their policy.

use axum::{Json, extract::State, http::StatusCode};

use crate::{
    collections::{Basis, Collection, PolicySet},
    db::Page,
    http::{
        Result, Shared,
        body::Body,
        caller::Authenticated,
        params::{CollectionPath, Nothing, PageParams, Params, PurgeParams, Segments},
    },
    model::PolicyChange,
};

/// List the collections that the token may read
#[utoipa::path(
    get, path = "/v1/collections", tag = "collections", params(PageParams),
    responses((status = 200, description = "With totals and policy", body = Page<Collection>)),
)]
pub async fn list_collections(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<Collection>>> {
    Ok(Json(app.vault.collections(&caller, &params.paging()?).await?))
}

/// Get a collection's totals and policy
#[utoipa::path(
    get, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath),
    responses((status = 200, description = "The collection", body = Collection)),
)]
pub async fn get_collection(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
) -> Result<Json<Collection>> {
    Ok(Json(app.vault.as_reader(&caller, &path.collection)?.collection().await?))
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
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<(StatusCode, Json<Collection>)> {
    let admin = app.vault.as_admin(&caller, &path.collection)?;
    let PolicySet { collection, was_created } =
        admin.set_policy(&body.json_or_default("the policy").await?, Basis::Defaults).await?;
    Ok((if was_created { StatusCode::CREATED } else { StatusCode::OK }, Json(collection)))
}

/// Change some fields of a policy
#[utoipa::path(
    patch, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath), request_body = PolicyChange,
    responses((status = 200, description = "The collection", body = Collection)),
)]
pub async fn change_collection(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Json<Collection>> {
    let admin = app.vault.as_admin(&caller, &path.collection)?;
    Ok(Json(admin.set_policy(&body.json("the policy").await?, Basis::Present).await?.collection))
}

/// Delete an empty collection
///
/// Its trash must be empty too, unless `purge` is set.
#[utoipa::path(
    delete, path = "/v1/collections/{collection}", tag = "collections", params(CollectionPath, PurgeParams),
    responses((status = 204, description = "Deleted. Its log stays")),
)]
pub async fn delete_collection(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    Params(params): Params<PurgeParams>,
) -> Result<StatusCode> {
    app.vault.as_admin(&caller, &path.collection)?.delete_collection(params.deletion()).await?;
    Ok(StatusCode::NO_CONTENT)
}
