//! Creating, listing and revoking tokens.

use std::time::Duration;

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
    /// The start of the hour in which it was last used.
    last_used_at: Option<Time>,
    /// The secret. It is shown once, when the token is created or rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl TokenView {
    pub fn new(token: &Token) -> Self {
        let Grant { name, collections, rights, expires_at } = token.grant.clone();
        let collections = collections.into_iter().collect();
        let rights = rights.into_iter().collect();
        Self {
            name,
            collections,
            rights,
            created_at: token.created_at,
            expires_at,
            last_used_at: token.last_used_at,
            token: None,
        }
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
    let created = tokens.create(&caller.actor, body.json("the token").await?).await?;
    Ok(with_secret(StatusCode::CREATED, created))
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(example = json!({"overlap_seconds": 3600}))]
struct Rotation {
    /// How long the old secret, with its links and sessions, goes on working. 0 by default.
    #[schema(maximum = 7_776_000)]
    overlap_seconds: u64,
}

/// Give a token a new secret
#[utoipa::path(
    post, path = "/v1/tokens/{name}/rotate", tag = "access", params(TokenPath), request_body = Option<Rotation>,
    responses((status = 200, description = "Keep `token`: it is not shown again", body = TokenView)),
)]
pub async fn rotate_token(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<TokenPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Response> {
    let tokens = app.vault.as_operator(&caller)?.tokens();
    let Rotation { overlap_seconds } = body.json_or_default("the rotation").await?;
    Ok(with_secret(
        StatusCode::OK,
        tokens.rotate(&caller.actor, &path.name, Duration::from_secs(overlap_seconds)).await?,
    ))
}

fn with_secret(status: StatusCode, (token, secret): (Token, String)) -> Response {
    let view = TokenView { token: Some(secret), ..TokenView::new(&token) };
    (status, [(header::CACHE_CONTROL, "no-store")], Json(view)).into_response()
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
    responses((status = 204, description = "Every server refuses its next request")),
)]
pub async fn revoke_token(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<TokenPath>,
    _: Params<Nothing>,
) -> Result<StatusCode> {
    let tokens = app.vault.as_operator(&caller)?.tokens();
    tokens.revoke(&caller.actor, &path.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
