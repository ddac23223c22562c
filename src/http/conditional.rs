//! `If-Match`, `If-None-Match`, `Range` and `If-Range`.

use std::ops::Range;

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::{Problem, Result};
use crate::model::{Precondition, Tags};

pub fn etag(tag: impl std::fmt::Display) -> (HeaderName, HeaderValue) {
    (header::ETAG, format!("\"{tag}\"").try_into().expect("a tag is digits and letters"))
}

/// A shell often eats the quotes of a tag, so they are optional. A weak tag never satisfies `If-Match`.
pub fn precondition(headers: &HeaderMap) -> Precondition {
    let tags = |name: HeaderName, weak_prefix: &str| {
        let lists: Vec<_> = headers.get_all(name).iter().map(|list| String::from_utf8_lossy(list.as_bytes())).collect();
        let tags: Vec<&str> = lists.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        let bare = |tag: &&str| tag.strip_prefix(weak_prefix).unwrap_or(tag).trim_matches('"').to_owned();
        (!tags.is_empty()).then(|| if tags == ["*"] { Tags::Any } else { Tags::These(tags.iter().map(bare).collect()) })
    };
    Precondition { must_match: tags(header::IF_MATCH, ""), must_not_match: tags(header::IF_NONE_MATCH, "W/") }
}

/// Whether a read can be answered with 304.
pub fn is_unmodified(headers: &HeaderMap, tag: &str) -> Result<bool> {
    let Precondition { must_match, must_not_match } = precondition(headers);
    if must_match.is_some_and(|tags| !tags.include(tag)) {
        let detail = format!("the precondition failed: the ETag is \"{tag}\"");
        return Err(Problem::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", detail));
    }
    Ok(must_not_match.is_some_and(|tags| tags.include(tag)))
}

/// The one range to send. Several ranges, a malformed one or an outdated `If-Range` get the whole.
pub fn range(headers: &HeaderMap, tag: &str, size: u64) -> Result<Option<Range<u64>>> {
    let is_current = headers
        .get(header::IF_RANGE)
        .is_none_or(|stated| stated.to_str().is_ok_and(|stated| stated.trim_matches('"') == tag));
    match headers.get(header::RANGE).filter(|_| is_current).and_then(|range| parse_range(range.to_str().ok()?, size)) {
        Some(range) if range.is_empty() => {
            let problem = Problem::new(
                StatusCode::RANGE_NOT_SATISFIABLE,
                "range_not_satisfiable",
                format!("there are only {size} bytes"),
            );
            Err(problem.with(header::CONTENT_RANGE, format!("bytes */{size}").try_into().expect("digits")))
        }
        range => Ok(range),
    }
}

/// Tells whether a request goes on from the middle, and does not say which bytes it began with.
pub fn is_bare_resume(headers: &HeaderMap) -> Result<bool> {
    if !headers.contains_key(header::RANGE) || headers.contains_key(header::IF_RANGE) {
        return Ok(false);
    }
    let names_a_tag = matches!(precondition(headers).must_match, Some(Tags::These(_)));
    Ok(!names_a_tag && range(headers, "", u64::MAX)?.is_some_and(|range| range.start > 0))
}

/// The answer to a bare resume, where the same request may have given other bytes before.
pub fn could_splice() -> Problem {
    let advice = "use the URL in the first answer's Content-Location, which has ?version=, or send If-Range";
    let detail = format!("a resume could splice two different contents; {advice}");
    Problem::new(StatusCode::PRECONDITION_REQUIRED, "version_required", detail)
}

/// Cut to the size, so it can come out empty.
pub fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    let number = |digits: &str| {
        (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| digits.parse().unwrap_or(u64::MAX))
    };
    let (_, range) = header.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    match range.trim().split_once('-')? {
        ("", suffix) => Some(size.saturating_sub(number(suffix)?)..size),
        (first, "") => Some(number(first)?..size),
        (first, last) => {
            let first = number(first)?;
            let last = number(last)?;
            (first <= last).then(|| first..size.min(last.saturating_add(1)))
        }
    }
}
