//! Who is calling: by a bearer token, a signed link or the web page's cookie.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, Method, request::Parts},
};
use headers::{Authorization, Cookie, HeaderMapExt, authorization::Bearer};

use super::{App, Problem, Result, observe::Arrival, urls};
use crate::{
    access::Caller,
    error::Refusal,
    model::{Request, Via, limits},
};

pub const COOKIE: &str = "batchvault_session";
/// A page on another site can make a browser send our cookie, but never this header with it.
const PAGE_HEADER: &str = "x-requested-with";

pub struct Authenticated(pub Caller);

impl FromRequestParts<Arc<App>> for Authenticated {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let is_read = matches!(parts.method, Method::GET | Method::HEAD);
        let Arrival { id, address } = parts.extensions.get::<Arrival>().cloned().ok_or_else(Problem::internal)?;
        let request = |via| Request { id, address, via, link: None };
        let uri = parts.uri.clone();
        let link = uri.query().and_then(|query| query.rsplit_once(urls::LINK_PARAMETER)).filter(|_| is_read);
        let mut caller = if let Some((query, signed)) = link {
            let caller =
                app.vault.caller_by_link(signed, &urls::link_target(uri.path(), query), request(Via::Link)).await?;
            parts.uri = format!("{}?{query}", uri.path()).parse().map_err(|_| Problem::internal())?;
            caller
        } else if let Some(Authorization::<Bearer>(bearer)) = parts.headers.typed_get() {
            app.vault
                .caller_by_secret(bearer.token().trim(), text(&parts.headers, "On-Behalf-Of")?, request(Via::Token))
                .await?
        } else if let Some(secret) = session_cookie(&parts.headers) {
            // Another port or subdomain counts as the same site, and gets the cookie sent for its images.
            let is_foreign =
                parts.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
            if is_foreign || !is_read && !parts.headers.contains_key(PAGE_HEADER) {
                return Err(Problem::forbidden("the session cookie works only from this server's own page"));
            }
            app.vault.sessions().caller(&secret, request(Via::Session)).await?
        } else {
            return Err(Refusal::Unauthenticated
                .because("send a token, as the header Authorization: Bearer TOKEN")
                .into());
        };
        caller.idempotency_key = text(&parts.headers, "Idempotency-Key")?;
        Ok(Self(caller))
    }
}

pub fn session_cookie(headers: &HeaderMap) -> Option<String> {
    headers.typed_get::<Cookie>()?.get(COOKIE).map(str::to_owned)
}

fn text(headers: &HeaderMap, name: &str) -> Result<Option<String>> {
    let Some(value) = headers.get(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    match str::from_utf8(value.as_bytes()) {
        Ok(text) if text.len() <= limits::HEADER_TEXT_BYTES && !text.contains(char::is_control) => {
            Ok(Some(text.into()))
        }
        _ => Err(Problem::invalid(format!("{name} must be at most {} bytes of UTF-8 text", limits::HEADER_TEXT_BYTES))),
    }
}
