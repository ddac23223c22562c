//! A file, and where its bytes are.

use super::{Attributes, Digest, FileName, PackId, Time, Version};

/// One file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blob {
    pub size: u64,
    pub blake3: Digest,
    pub crc32: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub pack: PackId,
    pub offset: u64,
}

/// What a picture or a video says about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Media {
    /// Width and height as shown, after any rotation.
    pub dimensions: Option<(u32, u32)>,
    pub pages: Option<u32>,
    /// RFC 3339, without an offset where the camera recorded none.
    pub captured_at: Option<String>,
    pub duration_millis: Option<u64>,
}

/// A file without its name.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub blob: Blob,
    /// `None` for an empty file.
    pub location: Option<Location>,
    pub content_type: String,
    pub modified_at: Time,
    pub attributes: Attributes,
    pub media: Option<Media>,
    /// Stays the same through overwrites, renames and restores, so a purge finds the file under its old names.
    pub lineage: u64,
}

impl File {
    /// Tells whether this is the same file in the same state. An identical twin is another file.
    pub fn is_unchanged_from(&self, other: &Self) -> bool {
        self.lineage == other.lineage
            && self.blob == other.blob
            && self.modified_at == other.modified_at
            && self.attributes == other.attributes
    }
}

/// A file as one version left it.
#[derive(Clone, Debug, PartialEq)]
pub struct FileEntry {
    pub name: FileName,
    /// The version that last changed the file.
    pub version: Version,
    pub file: File,
}
