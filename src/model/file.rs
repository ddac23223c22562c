//! A file, and where its bytes are.

use serde::{Deserialize, Serialize};

use super::{Attributes, Digest, FileName, PackId, Time, Version};

/// One file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub size: u64,
    pub blake3: Digest,
    pub crc32: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    pub pack: PackId,
    pub offset: u64,
}

/// A file as one version left it.
#[derive(Clone, Debug, PartialEq)]
pub struct FileEntry {
    pub name: FileName,
    /// The version that last changed the file.
    pub version: Version,
    pub blob: Blob,
    /// `None` for an empty file.
    pub location: Option<Location>,
    pub content_type: String,
    pub modified_at: Time,
    pub attributes: Attributes,
    /// Stays the same through overwrites, renames and restores, so a purge finds the file under its old names.
    pub lineage: u64,
}
