//! File entries to the byte layout of a zip or a tar. Pure: it reads no blob.
//!
//! The same entries give the same bytes, wherever their blobs are stored, so a download can resume.

mod tar;
mod zip;

use std::{borrow::Cow, sync::Arc};

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    model::{Digest, File},
    packs::{Content, ContentBuilder},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ArchiveFormat)]
pub enum Format {
    #[default]
    Zip,
    Tar,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Zip => "zip",
            Self::Tar => "tar",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Zip => "application/zip",
            Self::Tar => "application/x-tar",
        }
    }
}

/// A file, and its path in the archive.
pub type Entry<'a> = (Cow<'a, str>, &'a File);

#[derive(Clone)]
pub struct Bundle {
    pub content: Arc<Content>,
    /// Differs whenever the bytes do.
    pub digest: Digest,
}

impl Bundle {
    pub fn new<'a>(format: Format, entries: impl IntoIterator<Item = Entry<'a>>) -> Self {
        let mut content = ContentBuilder::default();
        let mut identity = format.extension().as_bytes().to_vec();
        let entries = entries.into_iter().inspect(|(path, file)| {
            for field in [path.as_bytes(), &[0], &file.blob.blake3.0, &file.modified_at.seconds().to_le_bytes()] {
                identity.extend_from_slice(field);
            }
        });
        match format {
            Format::Zip => zip::lay_out(entries, &mut content),
            Format::Tar => tar::lay_out(entries, &mut content),
        }
        Self { content: Arc::new(content.finish()), digest: Digest::of(&identity) }
    }
}
