//! The API's URLs, with users' text escaped.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{
    access::LinkTarget,
    model::{AnnotationKind, BatchId, CollectionName, FileName},
};

/// Ends a signed link's query.
pub const LINK_PARAMETER: &str = "&link=";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// For one path segment, or one value of a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

pub fn collection(name: &CollectionName) -> String {
    format!("/v1/collections/{}", name.as_str())
}

pub fn batch(name: &CollectionName, batch: &BatchId) -> String {
    format!("{}/batches/{}", collection(name), escape(batch.as_str()))
}

pub fn file(collection: &CollectionName, id: &BatchId, name: &FileName) -> String {
    format!("{}/files/{}", batch(collection, id), path(name))
}

pub fn annotation(collection: &CollectionName, id: &BatchId, kind: &AnnotationKind, name: &FileName) -> String {
    format!("{}/annotations/{}/{}", batch(collection, id), kind.as_str(), path(name))
}

fn path(name: &FileName) -> String {
    itertools::join(name.as_str().split('/').map(escape), "/")
}

/// The path is decoded, since mail clients and proxies change its escapes.
pub fn link_target<'a>(path: &str, query: &'a str) -> LinkTarget<'a> {
    LinkTarget { path: path.split('/').map(|segment| percent_decode_str(segment).collect()).collect(), query }
}
