//! The web page's sign-in. It trades a token for a cookie that scripts cannot read.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};

use super::tokens::TokenView;
use crate::{
    access::SESSION_LIFETIME,
    http::{
        Result, Shared,
        caller::{Authenticated, COOKIE, session_cookie},
        params::{Nothing, Params},
    },
};

/// Sign the web page in
///
/// Sets an HttpOnly, SameSite cookie for 12 hours. A write made with it must carry `X-Requested-With`.
#[utoipa::path(post, path = "/v1/session", tag = "access", responses((status = 200, description = "The token's rights", body = TokenView)))]
pub async fn sign_in(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<Response> {
    let secret = app.vault.sessions().begin(&caller).await?;
    Ok((cookie(&secret, SESSION_LIFETIME.as_secs(), &headers), Json(TokenView::new(&caller.token))).into_response())
}

/// Ask who is calling
#[utoipa::path(get, path = "/v1/session", tag = "access", responses((status = 200, description = "The token's rights", body = TokenView)))]
pub async fn get_session(Authenticated(caller): Authenticated, _: Params<Nothing>) -> Json<TokenView> {
    Json(TokenView::new(&caller.token))
}

/// Sign the web page out
///
/// The session ends on every server, so a copy of its cookie is worth nothing.
#[utoipa::path(delete, path = "/v1/session", tag = "access", responses((status = 204, description = "The cookie is cleared")))]
pub async fn sign_out(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(secret) = session_cookie(&headers) {
        app.vault.sessions().end(&caller.actor, &secret).await?;
    }
    Ok((StatusCode::NO_CONTENT, cookie("", 0, &headers), [("clear-site-data", "\"cache\"")]).into_response())
}

fn cookie(value: &str, seconds: u64, request: &HeaderMap) -> [(header::HeaderName, String); 1] {
    let is_https = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_https { "; Secure" } else { "" };
    [(header::SET_COOKIE, format!("{COOKIE}={value}; Path=/v1; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"))]
}
