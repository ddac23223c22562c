//! Who is calling: by a bearer token, a signed link or the web page's cookie.

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, Method, request::Parts},
};
use headers::{Authorization, Cookie, HeaderMapExt, authorization::Bearer};

use super::{App, Problem, Result, urls};
use crate::{
    access::{self, Purpose, Right, Token},
    model::{Actor, CollectionName, limits},
    vault::Origin,
};

pub const COOKIE: &str = "batchvault_session";
/// A page on another site can make a browser send our cookie, but never this header with it.
const PAGE_HEADER: &str = "x-requested-with";

pub struct Caller {
    pub token: Arc<Token>,
    pub actor: Actor,
    idempotency_key: Option<String>,
}

impl Caller {
    /// Who to record for a read that needs this right.
    pub fn reader(&self, right: Right, collection: &CollectionName) -> Result<&Actor> {
        self.token.grant.require(right, collection)?;
        Ok(&self.actor)
    }

    /// The origin of a write that needs this right.
    pub fn writer(&self, right: Right, collection: &CollectionName) -> Result<Origin> {
        self.token.grant.require(right, collection)?;
        let (actor, idempotency_key) = (self.actor.clone(), self.idempotency_key.clone());
        let [may_create_collection, may_read] =
            [Right::Admin, Right::Read].map(|right| self.token.grant.allows(right, collection));
        Ok(Origin { actor, idempotency_key, may_create_collection, may_read })
    }

    pub fn require_operator(&self) -> Result<()> {
        Ok(self.token.grant.require_operator()?)
    }
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let is_read = matches!(parts.method, Method::GET | Method::HEAD);
        let uri = parts.uri.clone();
        let link = uri.query().and_then(|query| query.rsplit_once(urls::LINK_PARAMETER)).filter(|_| is_read);
        let (token, on_behalf_of) = if let Some((query, proof)) = link {
            let verified = app.access.verify(proof, &urls::link_purpose(uri.path(), query)).await?;
            parts.uri = format!("{}?{query}", uri.path()).parse().map_err(|_| Problem::internal())?;
            verified
        } else if let Some(Authorization::<Bearer>(bearer)) = parts.headers.typed_get() {
            (app.access.authenticate(bearer.token().trim()).await?, text(&parts.headers, "On-Behalf-Of")?)
        } else if let Some(proof) = parts.headers.typed_get::<Cookie>().as_ref().and_then(|cookies| cookies.get(COOKIE))
        {
            // Another port or subdomain counts as the same site, and gets the cookie sent for its images.
            let is_foreign =
                parts.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
            if is_foreign || !is_read && !parts.headers.contains_key(PAGE_HEADER) {
                return Err(access::Error::Forbidden(
                    "the session cookie works only from this server's own page".into(),
                )
                .into());
            }
            app.access.verify(proof, &Purpose::Session).await?
        } else {
            return Err(
                access::Error::Unauthenticated("send a token, as the header Authorization: Bearer TOKEN").into()
            );
        };
        let actor = Actor { name: token.grant.name.as_str().into(), on_behalf_of };
        Ok(Self { token, actor, idempotency_key: text(&parts.headers, "Idempotency-Key")? })
    }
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
