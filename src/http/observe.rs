//! What happens around every request: its id, its log line, its metrics and the headers that all answers share.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, Method, header},
    middleware::Next,
    response::Response,
};

use super::{Shared, answer::pace_if_long, problem::Code};
use crate::{disk::joined, index::Calls};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub async fn observe(State(app): Shared, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let method = request.method().clone();
    let uri = request.uri().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let is_plain = |id: &&HeaderValue| (1..=64).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
    let id = request.headers().get(REQUEST_ID).filter(is_plain).cloned();
    let id = id.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)).try_into().expect("hex digits"));

    let handling = Calls::during(next.run(request));
    let (response, calls) = match method {
        Method::GET | Method::HEAD => handling.await,
        // A write runs to its end even if its client goes, so that it never stops between two steps.
        _ => joined(app.tasks.spawn(handling)).await,
    };

    let mut response = pace_if_long(&app.vault, response).await;
    let status = response.status();
    let elapsed = started.elapsed();
    let method = METHODS.into_iter().find(|known| method == *known).unwrap_or("other");
    app.metrics.record(method, route.as_ref().map_or("none", MatchedPath::as_str), status.as_str(), elapsed, calls);
    let code = response.extensions().get::<Code>().map(|Code(code)| *code);
    let path = loggable(uri.path(), route.as_ref());
    let micros = elapsed.as_micros() as u64;
    tracing::info!(target: "request", ?id, %method, path, status = status.as_u16(), code, micros);

    let Calls { multi_gets, scans, writes, elapsed } = calls;
    let total = calls.total();
    let millis = elapsed.as_secs_f64() * 1000.0;
    let timing =
        format!("index;dur={millis:.3};desc=\"calls={total} multi_gets={multi_gets} scans={scans} writes={writes}\"");
    let headers = response.headers_mut();
    headers.insert(SERVER_TIMING, timing.try_into().expect("plain text"));
    headers.insert(REQUEST_ID, id);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));
    response
}

/// Erasure cannot reach the log, so a path is cut before a file's name, and before whatever might be one where no
/// route matched. The query stays out too: it can hold names, attributes and a link's signature.
fn loggable<'a>(path: &'a str, route: Option<&MatchedPath>) -> &'a str {
    let slashes = match route.map(MatchedPath::as_str) {
        Some(route) if route.ends_with("{*name}") => route.matches('/').count(),
        Some(_) => return path,
        None => "/v1/collections/".matches('/').count(),
    };
    path.match_indices('/').nth(slashes - 1).map_or(path, |(end, _)| &path[..=end])
}
