//! What happens around every request: its id, its log line, its metrics and the headers that all answers share.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use percent_encoding::percent_decode_str;

use super::{
    App, Problem, Shared,
    answer::pace_if_long,
    arrival::{Arrival, REQUEST_ID},
    page,
    problem::Cause,
};
use crate::{error::Denial, index::Calls, threads::joined};

const A_YEAR_OF_HTTPS: HeaderValue = HeaderValue::from_static("max-age=31536000");
const SERVER_TIMING: HeaderName = HeaderName::from_static("server-timing");
/// nginx takes 4 KiB by default, with the status line and the date.
const MAX_HEADER_BYTES: usize = 3950;
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub async fn observe(State(app): Shared, request: Request, next: Next) -> Response {
    let started = Instant::now();
    let method = request.method().clone();
    let uri = request.uri().clone();
    let route = request.extensions().get::<MatchedPath>().cloned();
    let arrival = request.extensions().get::<Arrival>().map(|arrival| (arrival.id.clone(), arrival.places.clone()));
    let (id, places) = arrival.unwrap_or_default();
    let is_https = app.options.is_https(request.headers());
    let is_for_person = method == Method::GET && page::is_wanted(request.headers());

    let handling = Calls::during(next.run(request));
    let (mut response, calls) = match method {
        Method::GET | Method::HEAD => handling.await,
        // A write runs to its end even if its client goes, so that it never stops between two steps.
        _ => joined(app.tasks.spawn(async { (handling.await, places).0 })).await,
    };

    if let Some(denial) = response.extensions_mut().remove::<Denial>() {
        let route = format!("{method} {}", route.as_ref().map_or("", MatchedPath::as_str).replace("{*", "{"));
        if let Err(fault) = Box::pin(record_denial(&app, &denial, &route, uri.path())).await {
            response = fault.into_response();
        }
    }
    if is_for_person {
        response = page::of_problem(response, &uri);
    }
    let mut response = pace_if_long(&app.vault, response).await;
    let status = response.status();
    let elapsed = started.elapsed();
    let method = METHODS.into_iter().find(|known| method == *known).unwrap_or("other");
    app.metrics.record(method, route.as_ref().map_or("none", MatchedPath::as_str), status.as_str(), elapsed, calls);
    let code = response.extensions().get::<Cause>().map(|cause| cause.code);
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
    headers.insert(REQUEST_ID, id.as_ref().try_into().expect("plain text"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("private, no-cache"));
    headers.extend(is_https.then_some((header::STRICT_TRANSPORT_SECURITY, A_YEAR_OF_HTTPS)));
    fit_for_proxies(headers);
    response
}

/// Leaves out a URL that would make the headers too long. The ETag still pins a download, and the body of a write's
/// answer still names what it made.
fn fit_for_proxies(headers: &mut HeaderMap) {
    let bytes = |headers: &HeaderMap| -> usize {
        headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
    };
    for name in [header::CONTENT_LOCATION, header::LOCATION] {
        if headers.contains_key(&name) && bytes(headers) > MAX_HEADER_BYTES {
            headers.remove(name);
        }
    }
}

/// The path's batch counts only where the denial is about the path's collection, and not about the source of a copy.
async fn record_denial(app: &App, denial: &Denial, route: &str, path: &str) -> Result<(), Problem> {
    let segments: Vec<_> = path.split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    let batch = match (segments.as_slice(), &denial.collection) {
        ([_, _, _, collection, kind, batch, ..], Some(denied))
            if collection == denied.as_str() && kind == "batches" =>
        {
            batch.parse().ok()
        }
        _ => None,
    };
    Ok(app.vault.record_denial(denial, route, batch.as_ref()).await?)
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
