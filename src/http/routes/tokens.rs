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
    access::Token,
    db::Page,
    http::{
        Result, Shared,
        body::Body,
        caller::Authenticated,
        params::{Nothing, PageParams, Params, Segments},
    },
    model::{Grant, Right, Scope, Time, TokenName},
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
        let collections = collections.into_iter().collect();
        let rights = rights.into_iter().collect();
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
pub async fn create_token(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    body: Body,
) -> Result<Response> {
    let tokens = app.vault.as_operator(&caller)?.tokens();
    let (token, secret) = tokens.create(body.json("the token").await?).await?;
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
    Authenticated(caller): Authenticated,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<TokenView>>> {
    let tokens = app.vault.as_operator(&caller)?.tokens();
    Ok(Json(tokens.list(&params.paging()?).await?.map(|token| TokenView::new(&token))))
}

/// Revoke a token, with its links and sessions
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", tag = "access", params(TokenPath),
    responses((status = 204, description = "Every server refuses it within 5 seconds")),
)]
pub async fn revoke_token(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<TokenPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    let tokens = app.vault.as_operator(&caller)?.tokens();
    tokens.revoke(&path.name).await?;
    tracing::info!(name = %path.name, by = caller.actor.name, "revoked a token");
    Ok(StatusCode::NO_CONTENT)
}
