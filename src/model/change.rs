//! The change document: everything that a write can do besides sending bytes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Attributes, Digest, FileName, Time, UploadId, Version, json};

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
    /// When the batch is erased. `null` keeps it for ever.
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Time>)]
    pub expires_at: Option<Option<Time>>,
    /// Nothing is erased before this time. It only grows.
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Time>)]
    pub retain_until: Option<Option<Time>>,
    /// Nothing is erased while this is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<bool>,
    /// Dates a migrated batch.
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

impl Change {
    /// Tells whether it does more than remove files and attributes, and change dates and retention.
    pub fn adds_anything(&self) -> bool {
        let adds =
            |file: &FileChange| file.upload.is_some() || file.modified_at.is_some() || file.attributes.sets_any();
        self.restore.is_some() || !self.rename.is_empty() || self.attributes.sets_any() || self.files.values().any(adds)
    }
}
