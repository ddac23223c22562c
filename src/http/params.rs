//! Paths and queries, parsed into types. An unknown query parameter is an error.

use std::collections::BTreeSet;

use axum::{
    extract::{self, FromRequestParts, path::ErrorKind, rejection::PathRejection},
    http::request::Parts,
};
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::IntoParams;

use super::{Problem, Result};
use crate::{
    batches::{At, Deletion},
    db::Paging,
    model::{
        Address, AnnotationKind, Attributes, BatchId, CollectionName, Columns, FileName, Time, Version, limits, quoted,
    },
};

pub struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        match extract::Path::from_request_parts(parts, state).await {
            Ok(extract::Path(segments)) => Ok(Self(segments)),
            Err(PathRejection::FailedToDeserializePathParams(error)) => {
                Err(Problem::invalid(match error.into_kind() {
                    ErrorKind::Message(message) | ErrorKind::DeserializeError { message, .. } => message,
                    other => format!("the path must be percent-encoded UTF-8: {other}"),
                }))
            }
            Err(_) => Err(Problem::internal()),
        }
    }
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default();
        if percent_decode_str(query).decode_utf8().is_err() {
            return Err(Problem::invalid("the query must be percent-encoded UTF-8"));
        }
        // An unset shell variable leaves a parameter empty, and that must not read as "any".
        let mut empty = query
            .split('&')
            .filter_map(|pair| pair.split_once('=').map_or(Some(pair), |(key, value)| value.is_empty().then_some(key)));
        if let Some(key) = empty.find(|key| !matches!(*key, "" | "columns" | "prefix" | "cursor")) {
            return Err(Problem::invalid(format!("the parameter {} has no value", quoted(key))));
        }
        let parsed = serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(query.as_bytes()));
        parsed.map(Self).map_err(|error| {
            let cause = error
                .to_string()
                .replace("unknown field", "unknown parameter")
                .replace("there are no fields", "this route takes none");
            Problem::invalid(format!("the query is not valid: {}", &cause[..cause.floor_char_boundary(1000)]))
        })
    }
}

/// For a route that takes no parameters.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct CollectionPath {
    #[param(example = "claims")]
    pub collection: CollectionName,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct BatchPath {
    #[param(example = "claims")]
    pub collection: CollectionName,
    /// Type it here as it is. Your own code must percent-encode it, slashes too.
    #[param(example = "CL-2026-0042")]
    pub batch: BatchId,
}

impl BatchPath {
    pub fn address(self) -> Address {
        Address::new(self.collection, self.batch)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct FilePath {
    #[param(example = "claims")]
    pub collection: CollectionName,
    #[param(example = "CL-2026-0042")]
    pub batch: BatchId,
    #[param(example = "photos/front.jpg")]
    pub name: FileName,
}

impl FilePath {
    pub fn split(self) -> (Address, FileName) {
        (Address::new(self.collection, self.batch), self.name)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageParams {
    /// 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

impl PageParams {
    pub fn paging(self) -> Result<Paging> {
        paging(self.limit, self.cursor)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CursorParams {
    /// The `next_cursor` of the answer before.
    pub cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PurgeParams {
    /// Erase it for good, with what the trash has of it.
    purge: Option<bool>,
}

impl PurgeParams {
    pub fn deletion(&self) -> Deletion {
        if self.purge == Some(true) { Deletion::Purge } else { Deletion::ToTrash }
    }
}

pub fn paging(limit: Option<usize>, cursor: Option<String>) -> Result<Paging> {
    match limit.unwrap_or(limits::DEFAULT_PAGE_ITEMS) {
        limit @ 1..=limits::PAGE_ITEMS => Ok(Paging { limit, cursor: cursor.filter(|cursor| !cursor.is_empty()) }),
        _ => Err(Problem::invalid(format!("limit must be from 1 to {}", limits::PAGE_ITEMS))),
    }
}

pub fn at(version: Option<Version>, time: Option<Time>) -> Result<At> {
    match (version, time) {
        (None, None) => Ok(At::Current),
        (Some(version), None) => Ok(At::Version(version)),
        (None, Some(time)) => Ok(At::Time(time)),
        (Some(_), Some(_)) => Err(Problem::invalid("give version or at, not both")),
    }
}

/// Each value is a list with commas. No value at all picks every attribute.
pub fn columns(lists: &[String]) -> Result<Option<Columns>> {
    Ok((!lists.is_empty()).then(|| lists.join(",").parse()).transpose()?)
}

/// Each value is a list with commas.
pub fn annotation_kinds(lists: &[String]) -> Result<BTreeSet<AnnotationKind>> {
    let kinds: BTreeSet<_> =
        lists.iter().flat_map(|list| list.split(',')).map(|kind| kind.trim().parse()).try_collect()?;
    if kinds.len() > limits::ANNOTATION_KINDS {
        return Err(Problem::invalid(format!("ask for at most {} kinds of annotation", limits::ANNOTATION_KINDS)));
    }
    Ok(kinds)
}

/// Adds each `key=value` as a string.
pub fn add_attributes(pairs: &[String], attributes: &mut Attributes) -> Result<()> {
    for pair in pairs {
        let malformed = || Problem::invalid(format!("write attribute=key=value, not attribute={}", quoted(pair)));
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        attributes.add_text(name.parse()?, value)?;
    }
    Ok(())
}
