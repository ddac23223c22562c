//! Batches and files as JSON.

use std::collections::BTreeMap;

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{conditional::etag, urls};
use crate::{
    batches::{ByContent, Committed},
    memory::Reserved,
    model::{
        Annotation, AnnotationKind, Attributes, Batch, BatchId, Columns, Digest, FileEntry, FileName, Media, Time,
        Version,
    },
    search::FoundFile,
    threads::blocking,
    vault::Vault,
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
    /// After a write: the files whose stored bytes were damaged, and have been replaced by those that it sent.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    #[schema(required = false, value_type = Vec<FileName>)]
    healed: &'a [FileName],
    /// Where `limit` or `cursor` was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub next_cursor: Option<Option<String>>,
}

impl<'a> BatchView<'a> {
    pub fn new(batch: &Batch, files: &'a [FileEntry], columns: Option<&Columns>) -> Self {
        let files = files.iter().map(|entry| FileView::new(entry, columns)).collect();
        Self { batch: select(batch.clone(), columns), files, skipped: None, healed: &[], next_cursor: None }
    }

    pub fn annotate(&mut self, annotations: &'a ByContent) {
        for file in &mut self.files {
            file.annotations = Some(annotations.get(&file.blake3).unwrap_or(const { &BTreeMap::new() }));
        }
    }
}

pub fn select(batch: Batch, columns: Option<&Columns>) -> Batch {
    Batch { attributes: batch.attributes.select(columns), ..batch }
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
    attributes: Attributes,
    media: Option<MediaView<'a>>,
    /// Where `annotations` was given: those that it has, by kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<HashMap<String, Annotation>>)]
    annotations: Option<&'a BTreeMap<AnnotationKind, Annotation>>,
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
            annotations: None,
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

/// What kind of request a write was.
#[derive(PartialEq)]
pub enum WriteKind {
    /// It answers 201 where it made a version.
    Upload,
    Change,
}

pub async fn written(committed: Reserved<Committed>, skipped: Vec<String>, kind: WriteKind) -> Response {
    let Reserved { value: Committed { batch, files, changed, healed, .. }, reservation: _reservation } = committed;
    let status = if kind == WriteKind::Upload && changed { StatusCode::CREATED } else { StatusCode::OK };
    let tag = [etag(batch.version)];
    let headers = [
        (header::LOCATION, urls::batch(&batch.collection, &batch.batch)),
        (header::CONTENT_TYPE, "application/json".into()),
    ];
    let text = rendered(files.len(), move |text| {
        let view = BatchView { skipped: Some(skipped), healed: &healed, ..BatchView::new(&batch, &files, None) };
        serde_json::to_writer(text, &view)
    });
    (status, tag, headers, text.await).into_response()
}

/// Answers a write that names no files.
pub async fn changed(vault: &Vault, committed: Committed) -> Response {
    written(vault.memory().for_work().holding(committed), Vec::new(), WriteKind::Change).await
}

/// Renders JSON of about this many files, off the async threads if that would hold up other requests.
pub async fn rendered(
    files: usize,
    render: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()> + Send + 'static,
) -> Vec<u8> {
    const INLINE_FILES: usize = 2000;
    const BYTES_PER_FILE: usize = 256;
    let work = move || {
        let mut text = Vec::with_capacity((files + 2) * BYTES_PER_FILE);
        render(&mut text).expect("a view is plain data");
        text
    };
    if files <= INLINE_FILES { work() } else { blocking(work).await }
}

#[derive(Serialize, ToSchema)]
#[schema(as = FoundFile)]
pub struct FoundView<'a> {
    batch: &'a BatchId,
    #[serde(flatten)]
    file: FileView<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_attributes: Option<&'a Attributes>,
}

impl<'a> FoundView<'a> {
    pub fn new(FoundFile { batch, entry, batch_attributes }: &'a FoundFile, columns: Option<&Columns>) -> Self {
        Self { batch, file: FileView::new(entry, columns), batch_attributes: batch_attributes.as_ref() }
    }
}
