//! Request bodies, as real clients send them, turned into staged files and a change document.

mod archive;
mod compressed;
mod disposition;
mod document;
mod feed;
mod litter;
mod multipart;
mod tar;
mod zip;

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};

pub use self::{
    archive::Format,
    disposition::Disposition,
    document::Document,
    litter::{LITTER, is_litter},
};
use crate::{
    blobs::Staging,
    error::{Refusal, Result},
    model::{Change, Charset, FileName},
};

pub type Body = BoxStream<'static, Result<Bytes>>;

/// Like `tar` and `unzip`, this drops a leading `/` or `./`. A `..` stays, and is refused.
pub fn tidy_path(path: &str) -> String {
    path.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

pub struct Received {
    pub staging: Staging,
    pub change: Change,
    /// The paths that were left out.
    pub skipped: Vec<String>,
}

impl Received {
    pub fn new(staging: Staging) -> Self {
        Self { staging, change: Change::default(), skipped: Vec::new() }
    }

    /// A body that is one file.
    pub async fn file(staging: Staging, name: FileName, mut body: Body) -> Result<Self> {
        let mut received = Self::new(staging);
        while let Some(chunk) = body.try_next().await? {
            received.staging.write(&chunk).await?;
        }
        received.staging.end_file(name, None).await.map(|()| received)
    }

    pub async fn multipart(staging: Staging, content_type: &str, charset: Charset, body: Body) -> Result<Self> {
        let boundary = multer::parse_boundary(content_type).ok().filter(|boundary| !boundary.is_empty());
        let boundary = boundary.ok_or_else(|| {
            Refusal::Invalid.because("the Content-Type names no boundary; let your HTTP library set that header")
        })?;
        let mut received = Self::new(staging);
        multipart::read(body, &boundary, charset, &mut received).await.map(|()| received)
    }

    /// A zip or a tar, told by its content. The type that the client states only makes it look for a zip at the end.
    pub async fn archive(staging: Staging, content_type: &str, charset: Charset, mut body: Body) -> Result<Self> {
        let mut start = BytesMut::new();
        while start.len() < Format::SIGNATURE_BYTES
            && let Some(chunk) = body.try_next().await?
        {
            start.extend_from_slice(&chunk);
        }
        let is_called_zip = ["application/zip", "application/x-zip"].iter().any(|kind| content_type.starts_with(kind));
        let format = Format::of(&start, is_called_zip)?.ok_or_else(archive::no_archive)?;
        let body = stream::iter([Ok(start.freeze())]).chain(body).boxed();
        archive::unpack(staging, format, charset, body).await
    }
}
