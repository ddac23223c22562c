//! The web page, from `static/`, built into the binary.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};

use super::{
    App, Problem, Result,
    conditional::{etag, is_unmodified},
};
use crate::model::Digest;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; \
    connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(rust_embed::Embed)]
#[folder = "static"]
struct Static;

pub fn routes() -> Router<Arc<App>> {
    Router::new().route("/", get(async |headers| send("index.html", &headers))).route(
        "/static/{*path}",
        get(async |path: std::result::Result<Path<String>, _>, headers| {
            send(&path.map(|path| path.0).unwrap_or_default(), &headers)
        }),
    )
}

fn send(path: &str, request: &HeaderMap) -> Result<Response> {
    let file = Static::get(path).ok_or_else(Problem::no_route)?;
    let tag = Digest(file.metadata.sha256_hash()).to_string();
    if is_unmodified(request, &tag)? {
        return Ok((StatusCode::NOT_MODIFIED, [etag(tag)]).into_response());
    }
    let content_type = format!("{}; charset=utf-8", file.metadata.mimetype());
    let headers = [
        (header::CONTENT_TYPE, &*content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok(([etag(tag)], headers, file.data).into_response())
}
