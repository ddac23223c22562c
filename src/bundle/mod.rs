//! File entries to the byte layout of a zip or a tar. Pure: it reads no blob.
//!
//! The same entries give the same bytes, wherever their blobs are stored, so a download can resume.

mod tar;
mod zip;

use std::{borrow::Cow, sync::Arc};

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    model::{Blob, Digest, File, Location, Time, portable_names},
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ArchiveNames)]
pub enum Names {
    #[default]
    Exact,
    /// Those that some system cannot unpack are changed, and listed in one more entry.
    Portable,
}

const LIST_OF_CHANGES: &str = "renamed-files.txt";

/// A file, and its path in the archive.
pub type Entry<'a> = (Cow<'a, str>, &'a File);

/// What a format needs of an entry.
struct Member<'a> {
    path: Cow<'a, str>,
    blob: Blob,
    modified_at: Time,
    source: Source<'a>,
}

enum Source<'a> {
    Stored(Option<Location>),
    Text(&'a str),
}

impl<'a> Member<'a> {
    fn stored((path, file): Entry<'a>) -> Self {
        Self { path, blob: file.blob, modified_at: file.modified_at, source: Source::Stored(file.location) }
    }

    fn add_bytes_to(&self, content: &mut ContentBuilder) {
        match self.source {
            Source::Stored(location) => content.blob(self.blob, location),
            Source::Text(text) => content.literal(text.as_bytes()),
        }
    }
}

#[derive(Clone)]
pub struct Bundle {
    pub content: Arc<Content>,
    /// Differs whenever the bytes do.
    pub digest: Digest,
}

impl Bundle {
    pub fn new<'a>(format: Format, names: Names, entries: impl IntoIterator<Item = Entry<'a>>) -> Self {
        let members = entries.into_iter().map(Member::stored);
        match names {
            Names::Exact => Self::of(format, members),
            Names::Portable => Self::portable(format, members.collect()),
        }
    }

    fn portable(format: Format, members: Vec<Member>) -> Self {
        let mut paths = portable_names(members.iter().map(|member| &*member.path).chain([LIST_OF_CHANGES]));
        let list_path = paths.pop().expect("the list has a path too");
        let changed = members.iter().zip(&paths).filter(|(member, path)| member.path != **path);
        // No name has a tab or a line break.
        let text: String = changed.map(|(member, path)| format!("{}\t{path}\r\n", member.path)).collect();
        let list =
            members.iter().map(|member| member.modified_at).max().filter(|_| !text.is_empty()).map(|modified_at| {
                let bytes = text.as_bytes();
                let blob = Blob { size: bytes.len() as u64, blake3: Digest::of(bytes), crc32: crc32fast::hash(bytes) };
                Member { path: list_path.into(), blob, modified_at, source: Source::Text(&text) }
            });
        let renamed = members.into_iter().zip(paths).map(|(member, path)| Member { path: path.into(), ..member });
        Self::of(format, renamed.chain(list))
    }

    fn of<'a>(format: Format, members: impl Iterator<Item = Member<'a>>) -> Self {
        let mut content = ContentBuilder::default();
        let mut identity = format.extension().as_bytes().to_vec();
        let members = members.inspect(|Member { path, blob, modified_at, .. }| {
            for field in [path.as_bytes(), &[0], &blob.blake3.0, &modified_at.seconds().to_le_bytes()] {
                identity.extend_from_slice(field);
            }
        });
        match format {
            Format::Zip => zip::lay_out(members, &mut content),
            Format::Tar => tar::lay_out(members, &mut content),
        }
        Self { content: Arc::new(content.finish()), digest: Digest::of(&identity) }
    }
}
