//! Creating, listing and revoking tokens.

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    access::{Grant, Right, Scope, Token},
    http::{
        Result, Shared,
        body::Body,
        caller::Caller,
        params::{Nothing, PageParams, Params, Segments},
    },
    model::{Time, TokenName, limits},
    vault::Page,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Token)]
pub struct TokenView {
    name: TokenName,
    collections: Vec<Scope>,
    rights: Vec<Right>,
    created_at: Time,
    expires_at: Option<Time>,
    /// The secret. It is shown once, when the token is created.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl TokenView {
    pub fn new(token: &Token) -> Self {
        let Grant { name, collections, rights, expires_at } = token.grant.clone();
        let (collections, rights) = (collections.into_iter().collect(), rights.into_iter().collect());
        Self { name, collections, rights, created_at: token.created_at, expires_at, token: None }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct TokenPath {
    #[param(example = "claims-system")]
    name: TokenName,
}

/// Create a token
#[utoipa::path(
    post, path = "/v1/tokens", tag = "access", request_body = Grant,
    responses((status = 201, description = "Keep `token`: it is not shown again", body = TokenView)),
)]
pub async fn create_token(State(app): Shared, caller: Caller, _: Params<Nothing>, body: Body) -> Result<Response> {
    caller.require_operator()?;
    let (token, secret) = app.access.create(body.json("the token", limits::SMALL_DOCUMENT_BYTES).await?).await?;
    tracing::info!(name = %token.grant.name, by = caller.actor.name, "created a token");
    let view = TokenView { token: Some(secret), ..TokenView::new(&token) };
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], Json(view)).into_response())
}

/// List tokens
#[utoipa::path(
    get, path = "/v1/tokens", tag = "access", params(PageParams),
    responses((status = 200, description = "Without their secrets", body = Page<TokenView>)),
)]
pub async fn list_tokens(
    State(app): Shared,
    caller: Caller,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<TokenView>>> {
    caller.require_operator()?;
    Ok(Json(app.access.list(&params.paging()?).await?.map(|token| TokenView::new(&token))))
}

/// Revoke a token, with its links and sessions
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", tag = "access", params(TokenPath),
    responses((status = 204, description = "Every server refuses it within 5 seconds")),
)]
pub async fn revoke_token(
    State(app): Shared,
    caller: Caller,
    Segments(path): Segments<TokenPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    caller.require_operator()?;
    app.access.revoke(&path.name).await?;
    tracing::info!(name = %path.name, by = caller.actor.name, "revoked a token");
    Ok(StatusCode::NO_CONTENT)
}
