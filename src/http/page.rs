//! The web page, from `static/`, built into the binary.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
    routing::get,
};
use quick_xml::escape::escape;

use super::{
    App, Problem, Result,
    conditional::{etag, is_unmodified},
    problem::Cause,
    urls,
};
use crate::{intake::LITTER, model::Digest};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; \
    connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(rust_embed::Embed)]
#[folder = "static"]
struct Static;

pub fn routes() -> Router<Arc<App>> {
    let litter = format!("export default {};\n", serde_json::json!(LITTER));
    let litter = get(([(header::CONTENT_TYPE, "text/javascript; charset=utf-8")], litter));
    Router::new()
        .route("/", get(async |headers| send("index.html", &headers)))
        .route("/static/litter.js", litter)
        .route(
            "/static/{*path}",
            get(async |path: std::result::Result<Path<String>, _>, headers| {
                send(&path.map(|path| path.0).unwrap_or_default(), &headers)
            }),
        )
}

/// Tells whether a browser is opening the URL itself. Java names HTML in every request, but never XHTML.
pub fn is_wanted(request: &HeaderMap) -> bool {
    let accepted = request.get(header::ACCEPT).and_then(|types| types.to_str().ok()).unwrap_or_default();
    accepted == "text/html" || accepted.starts_with("text/html") && accepted.contains("application/xhtml+xml")
}

/// Turns a problem into a page for a person, and leaves any other response as it is.
pub fn of_problem(response: Response, uri: &Uri) -> Response {
    const BACK: &str = r#"<a class="button" href="/">Back to batchvault</a>"#;
    let Some(cause) = response.extensions().get::<Cause>() else { return response };
    let is_link = uri.query().is_some_and(|query| query.contains(urls::LINK_PARAMETER));
    let (title, advice) = match is_link {
        true if response.status().is_server_error() => {
            ("This link does not work right now", "<p>Try it again later.</p>")
        }
        true => ("This link no longer works", "<p>Ask whoever sent it to you for a new one.</p>"),
        false if uri.path().starts_with("/v1/session/") => ("Signing in did not work", BACK),
        false => ("That did not work", BACK),
    };
    let template = Static::get("problem.html").expect("it is built in").data;
    let page = String::from_utf8_lossy(&template)
        .replace("{title}", title)
        .replace("{advice}", advice)
        .replace("{cause}", &escape(cause.sentence()));
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    let mut response = (headers, response.map(|_| axum::body::Body::from(page))).into_response();
    response.headers_mut().remove(header::CONTENT_LENGTH);
    response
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
