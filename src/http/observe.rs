//! What happens around every request: its id, its log line, its metrics and the headers that all answers share.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderName, HeaderValue, Method, header},
    middleware::Next,
    response::Response,
};

use super::{Shared, problem::Code};
use crate::{disk::joined, index::Calls};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub async fn observe(State(app): Shared, request: Request, next: Next) -> Response {
    let (started, method, uri) = (Instant::now(), request.method().clone(), request.uri().clone());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let is_plain = |id: &&HeaderValue| (1..=64).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
    let id = request.headers().get(REQUEST_ID).filter(is_plain).cloned();
    let id = id.unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)).try_into().expect("hex digits"));

    let handling = Calls::during(next.run(request));
    let (mut response, calls) = match method {
        Method::GET | Method::HEAD => handling.await,
        // A write runs to its end even if its client goes, so that it never stops between two steps.
        _ => joined(app.tasks.spawn(handling)).await,
    };

    let (status, elapsed) = (response.status(), started.elapsed());
    let method = METHODS.into_iter().find(|known| method == *known).unwrap_or("other");
    app.metrics.record(method, route.as_ref().map_or("none", MatchedPath::as_str), status.as_str(), elapsed, calls);
    // The query stays out of the log: it can hold a link's signature, or an attribute's value.
    let code = response.extensions().get::<Code>().map(|Code(code)| *code);
    let (path, micros) = (uri.path(), elapsed.as_micros() as u64);
    tracing::info!(target: "request", ?id, %method, path, status = status.as_u16(), code, micros);

    let Calls { multi_gets, scans, writes, elapsed } = calls;
    let (total, millis) = (calls.total(), elapsed.as_secs_f64() * 1000.0);
    let timing =
        format!("index;dur={millis:.3};desc=\"calls={total} multi_gets={multi_gets} scans={scans} writes={writes}\"");
    let headers = response.headers_mut();
    headers.insert(SERVER_TIMING, timing.try_into().expect("plain text"));
    headers.insert(REQUEST_ID, id);
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));
    response
}
