//! Signing in through the identity provider.

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::session::session_cookie;
use crate::{
    access::oidc::{Attempt, Provider},
    error::{self, Refusal},
    http::{
        App, Problem, Result, Shared,
        arrival::Arrival,
        caller::cookie,
        params::{Nothing, Params},
    },
    model::{Digest, RandomId, Via, quoted},
};

const CALLBACK: &str = "/v1/session/callback";
/// How long someone may take at the provider.
const ATTEMPT_SECONDS: u64 = 900;
/// It has to fit in a cookie.
const MAX_RETURN_BYTES: usize = 2000;

#[derive(Serialize, ToSchema)]
pub struct Methods {
    /// Whether `/v1/session/login` leads to an identity provider.
    provider: bool,
}

/// Ask how people sign in here
#[utoipa::path(
    get, path = "/v1/session/methods", tag = "access", security(()),
    responses((status = 200, description = "A token always works", body = Methods)),
)]
pub async fn sign_in_methods(State(app): Shared, _: Params<Nothing>) -> Json<Methods> {
    Json(Methods { provider: app.vault.credentials().provider.is_some() })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LoginParams {
    /// Where on this server to go afterwards; `/` by default.
    #[param(example = "/#/claims/CL-2026-0042")]
    return_to: Option<String>,
}

/// Send a browser to the identity provider
#[utoipa::path(
    get, path = "/v1/session/login", tag = "access", security(()), params(LoginParams),
    responses((status = 303, description = "To the provider's own page")),
)]
pub async fn begin_sign_in(
    State(app): Shared,
    Params(params): Params<LoginParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let base = app.options.base_url(&headers);
    let return_to = params.return_to.as_deref().map_or("/", |url| url.strip_prefix(&base).unwrap_or(url));
    if !is_ours(return_to) {
        return Err(Problem::invalid("return_to must be a path on this server, such as /#/claims"));
    }
    let attempt = Attempt(RandomId::generate());
    let url = provider(&app)?.authorization_url(&attempt, &format!("{base}{CALLBACK}")).await?;
    let kept = format!("{}.{}", attempt.0, BASE64URL_NOPAD.encode(return_to.as_bytes()));
    Ok(redirect(url.into(), [attempt_cookie(&app, &headers, &attempt.state(), &kept, ATTEMPT_SECONDS)]))
}

/// Providers add parameters of their own.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CallbackParams {
    code: Option<String>,
    state: Option<String>,
    iss: Option<String>,
    error: Option<String>,
}

/// Take a browser back from the identity provider
///
/// This is the redirect URI to register there. It sets the session's cookie.
#[utoipa::path(
    get, path = "/v1/session/callback", tag = "access", security(()), params(CallbackParams),
    responses((status = 303, description = "To the address that was asked for")),
)]
pub async fn finish_sign_in(
    State(app): Shared,
    Extension(arrival): Extension<Arrival>,
    uri: axum::http::Uri,
    headers: HeaderMap,
) -> Result<Response> {
    let request = arrival.request(Via::Session);
    let finish = async {
        let provider = provider(&app)?;
        let refused = |detail: String| Refusal::Unauthenticated.because(detail);
        let params = serde_html_form::from_str(uri.query().unwrap_or_default());
        let CallbackParams { code, state, iss, error } =
            params.map_err(|error| Refusal::Invalid.because(error.to_string()))?;
        let state = state.unwrap_or_default();
        let (attempt, return_to) = attempt_of(&app, &headers, &state).ok_or_else(|| {
            refused("this browser has not begun this sign-in, or took more than 15 minutes over it".into())
        })?;
        let code =
            code.ok_or_else(|| refused(format!("the identity provider says {}", quoted(&error.unwrap_or_default()))))?;
        let base = app.options.base_url(&headers);
        let identity = provider.finish(&attempt, &format!("{base}{CALLBACK}"), &code, iss.as_deref()).await?;
        let session = app.vault.credentials().sessions.begin_for(&identity, request.clone()).await?;
        let cookies = [session_cookie(&app, &session, &headers), attempt_cookie(&app, &headers, &state, "", 0)];
        error::Result::Ok(redirect(format!("{base}{return_to}"), cookies))
    };
    let finished = finish.await;
    if finished.as_ref().is_err_and(|error| error.refusal() == Some(Refusal::Unauthenticated)) {
        app.note_failure(request).await;
    }
    Ok(finished?)
}

fn provider(app: &App) -> error::Result<&Provider> {
    let none = || Refusal::NoProvider.because("the server has no identity provider; start it with --oidc-issuer");
    app.vault.credentials().provider.as_deref().ok_or_else(none)
}

/// A browser reads a backslash as a slash, and drops tabs and line breaks.
fn is_ours(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.len() <= MAX_RETURN_BYTES
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

fn redirect<const N: usize>(url: String, cookies: [(header::HeaderName, String); N]) -> Response {
    let headers = [(header::LOCATION, url), (header::CACHE_CONTROL, "no-store".into())];
    (StatusCode::SEE_OTHER, headers, AppendHeaders(cookies)).into_response()
}

/// Each tab can have a sign-in under way. With that prefix, no other host of the domain can plant one.
fn attempt_cookie_name(app: &App, request: &HeaderMap, state: &str) -> String {
    let prefix = if app.options.is_https(request) { "__Host-" } else { "" };
    format!("{prefix}batchvault_sign_in_{}", &Digest::of(state.as_bytes()).to_string()[..12])
}

/// It is `Lax`, since the browser comes back from another site.
fn attempt_cookie(
    app: &App,
    request: &HeaderMap,
    state: &str,
    value: &str,
    seconds: u64,
) -> (header::HeaderName, String) {
    let name = attempt_cookie_name(app, request, state);
    let secure = if app.options.is_https(request) { "; Secure" } else { "" };
    (header::SET_COOKIE, format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"))
}

/// Returns this browser's attempt with that state, and where it is to end.
fn attempt_of(app: &App, request: &HeaderMap, state: &str) -> Option<(Attempt, String)> {
    let kept = cookie(request, &attempt_cookie_name(app, request, state))?;
    let (secret, return_to) = kept.split_once('.')?;
    let attempt = Attempt(secret.parse().ok()?);
    let return_to = String::from_utf8(BASE64URL_NOPAD.decode(return_to.as_bytes()).ok()?).ok()?;
    (attempt.state() == state && is_ours(&return_to)).then_some((attempt, return_to))
}
