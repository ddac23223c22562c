//! Batches and files as JSON.

use std::borrow::Cow;

use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{conditional::etag, urls};
use crate::{
    model::{Attributes, Columns, Digest, FileEntry, FileName, Media, Time, Version},
    vault::{Batch, Committed},
};

#[derive(Serialize, ToSchema)]
#[schema(as = BatchWithFiles)]
pub struct BatchView<'a> {
    #[serde(flatten)]
    batch: Batch,
    /// In name order. After a write, only the files that it named.
    files: Vec<FileView<'a>>,
    /// After a write: the archive entries that were left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<Vec<String>>,
    /// Where `limit` or `cursor` was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub next_cursor: Option<Option<String>>,
}

impl<'a> BatchView<'a> {
    pub fn new(batch: &Batch, files: &'a [FileEntry], columns: Option<&Columns>) -> Self {
        let files = files.iter().map(|entry| FileView::new(entry, columns)).collect();
        Self { batch: select(batch.clone(), columns), files, skipped: None, next_cursor: None }
    }
}

pub fn select(batch: Batch, columns: Option<&Columns>) -> Batch {
    if columns.is_none() { batch } else { Batch { attributes: batch.attributes.select(columns).into_owned(), ..batch } }
}

#[derive(Serialize, ToSchema)]
#[schema(as = File)]
pub struct FileView<'a> {
    name: &'a FileName,
    /// The version that last changed the file.
    #[schema(value_type = u64, example = 2)]
    version: Version,
    #[schema(example = 48213)]
    size: u64,
    blake3: Digest,
    /// Judged by the file's content.
    #[schema(example = "image/jpeg")]
    content_type: &'a str,
    modified_at: Time,
    #[schema(value_type = Attributes)]
    attributes: Cow<'a, Attributes>,
    media: Option<MediaView<'a>>,
}

impl<'a> FileView<'a> {
    pub fn new(FileEntry { name, version, file }: &'a FileEntry, columns: Option<&Columns>) -> Self {
        Self {
            name,
            version: *version,
            size: file.blob.size,
            blake3: file.blob.blake3,
            content_type: &file.content_type,
            modified_at: file.modified_at,
            attributes: file.attributes.select(columns),
            media: file.media.as_ref().map(MediaView::new),
        }
    }
}

/// What a picture or a video says about itself. Width and height are as shown, after any rotation.
#[derive(Serialize, ToSchema)]
#[schema(as = Media, example = json!({"width": 1200, "height": 800}))]
struct MediaView<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    width: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    height: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pages: Option<u32>,
    /// RFC 3339, without an offset where the camera recorded none.
    #[serde(skip_serializing_if = "Option::is_none")]
    captured_at: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_seconds: Option<f64>,
}

impl<'a> MediaView<'a> {
    fn new(media: &'a Media) -> Self {
        let (width, height) = media.dimensions.unzip();
        let duration_seconds = media.duration_millis.map(|millis| millis as f64 / 1000.0);
        Self { width, height, pages: media.pages, captured_at: media.captured_at.as_deref(), duration_seconds }
    }
}

/// The answer to a write: 201 where it `creates` and made a version, else 200.
pub fn written(Committed { batch, files, changed }: &Committed, skipped: Vec<String>, creates: bool) -> Response {
    let status = if creates && *changed { StatusCode::CREATED } else { StatusCode::OK };
    let location = [(header::LOCATION, urls::batch(&batch.collection, &batch.batch))];
    let view = BatchView { skipped: Some(skipped), ..BatchView::new(batch, files, None) };
    (status, [etag(batch.version)], location, Json(view)).into_response()
}
