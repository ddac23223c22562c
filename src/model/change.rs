//! The change document: everything that a write can do besides sending bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attributes, BatchId, CollectionName, Digest, FileName, Time, UploadId, Version, json};

/// Applied as one version, in this order: restore, remove, rename, files, attributes. Every key is optional.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(example = json!({"attributes": {"status": "approved"}}))]
pub struct Change {
    /// Go back to this version's files and attributes. Retention stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub restore: Option<Version>,
    #[serde(deserialize_with = "json::bounded")]
    pub remove: Vec<FileName>,
    /// Old name to new name. All happen at once, so a swap works.
    #[serde(deserialize_with = "json::unique_keys")]
    pub rename: BTreeMap<FileName, FileName>,
    #[serde(deserialize_with = "json::unique_keys")]
    pub files: BTreeMap<FileName, FileChange>,
    pub attributes: Attributes,
    /// When the batch goes to the trash. It cannot be in the past, and `null` keeps it for ever.
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Time>)]
    pub expires_at: Option<Option<Time>>,
    /// Nothing is erased before this time. It only grows, up to 100 years ahead.
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Time>)]
    pub retain_until: Option<Option<Time>>,
    /// Sets or releases the hold named `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<bool>,
    /// Dates a migrated batch. A hold or retention fixes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Time>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileChange {
    /// Takes the file's bytes from this finished resumable upload.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub upload: Option<UploadId>,
    /// Takes only these of the upload's bytes, so that one upload can carry many files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<ByteRange>,
    /// Takes the file from another batch, with its attributes and its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Box<FileSource>>,
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    pub attributes: Attributes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified_at: Option<Time>,
    /// A mismatch refuses the whole write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blake3: Option<Digest>,
    /// A mismatch refuses the whole write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"offset": 48213, "size": 51007}))]
pub struct ByteRange {
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"batch": "CL-2026-0041", "name": "p1.jpg", "remove": true}))]
pub struct FileSource {
    /// That of this batch by default.
    pub collection: Option<CollectionName>,
    pub batch: BatchId,
    /// The same name by default.
    pub name: Option<FileName>,
    /// The current one by default.
    #[schema(value_type = Option<u64>)]
    pub version: Option<Version>,
    /// Also removes the file from that batch, in the same write.
    #[serde(default)]
    pub remove: bool,
}

impl FileChange {
    /// Tells whether it says where the file's bytes come from.
    pub fn has_content(&self) -> bool {
        self.upload.is_some() || self.from.is_some()
    }
}

impl Change {
    /// Tells whether it does more than remove files and attributes, and change dates and retention.
    pub fn adds_anything(&self) -> bool {
        let adds = |file: &FileChange| file.has_content() || file.modified_at.is_some() || file.attributes.sets_any();
        self.restore.is_some() || !self.rename.is_empty() || self.attributes.sets_any() || self.files.values().any(adds)
    }

    /// Returns each file that is taken from another batch.
    pub fn sources(&self) -> impl Iterator<Item = (&FileName, &FileSource)> {
        self.files.iter().filter_map(|(name, file)| Some((name, file.from.as_deref()?)))
    }
}
