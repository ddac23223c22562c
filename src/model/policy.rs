//! What a collection keeps.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Charset, Declared, Invalid, json, limits};

const DEFAULT_TRASH_SECONDS: u64 = 7 * 24 * 3600;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Policy {
    /// New batches expire this long after their upload.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub ttl_seconds: Option<NonZeroU64>,
    /// How many versions to keep, counting the first and those that overwrote or removed a file.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub keep_versions: Option<NonZeroU64>,
    /// The most that `stored_bytes` may grow to.
    pub quota_bytes: Option<u64>,
    /// The encoding of names and fields in uploads that state none.
    pub charset: Option<Charset>,
    /// Record reads in the audit trail too.
    pub audit_reads: bool,
    /// How long a deleted or expired batch, and a version beyond `keep_versions`, can be brought back.
    #[schema(example = 604_800)]
    pub trash_seconds: u64,
    /// New batches are retained for this long after their upload.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub retain_seconds: Option<NonZeroU64>,
    pub attributes: Declared,
    /// Keep an index of where each content is, for a search by `blake3`.
    pub index_content: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            ttl_seconds: None,
            keep_versions: None,
            quota_bytes: None,
            charset: None,
            audit_reads: false,
            trash_seconds: DEFAULT_TRASH_SECONDS,
            retain_seconds: None,
            attributes: Declared::default(),
            index_content: false,
        }
    }
}

/// Any fields of a policy. `null` returns one to its default.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(example = json!({"keep_versions": 10}))]
pub struct PolicyChange {
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub ttl_seconds: Option<Option<NonZeroU64>>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub keep_versions: Option<Option<NonZeroU64>>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub quota_bytes: Option<Option<u64>>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Charset>)]
    pub charset: Option<Option<Charset>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_reads: Option<bool>,
    /// 7 days by default. A shorter time applies to later deletes only.
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, maximum = 3_155_760_000_u64)]
    pub trash_seconds: Option<Option<u64>>,
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>, minimum = 1, maximum = 3_155_760_000_u64)]
    pub retain_seconds: Option<Option<NonZeroU64>>,
    /// It replaces all earlier ones. What is stored already stays as it is.
    #[serde(deserialize_with = "json::nullable", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Declared>)]
    pub attributes: Option<Option<Declared>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_content: Option<bool>,
}

impl Policy {
    pub fn changed_by(&self, change: &PolicyChange) -> Result<Self, Invalid> {
        let policy = Self {
            ttl_seconds: change.ttl_seconds.unwrap_or(self.ttl_seconds),
            keep_versions: change.keep_versions.unwrap_or(self.keep_versions),
            quota_bytes: change.quota_bytes.unwrap_or(self.quota_bytes),
            charset: change.charset.unwrap_or(self.charset),
            audit_reads: change.audit_reads.unwrap_or(self.audit_reads),
            trash_seconds: change.trash_seconds.unwrap_or(Some(self.trash_seconds)).unwrap_or(DEFAULT_TRASH_SECONDS),
            retain_seconds: change.retain_seconds.unwrap_or(self.retain_seconds),
            attributes: change.attributes.clone().map_or_else(|| self.attributes.clone(), Option::unwrap_or_default),
            index_content: change.index_content.unwrap_or(self.index_content),
        };
        if policy.attributes.0.len() > limits::DECLARED_ATTRIBUTES {
            return Err(Invalid(format!("a policy may declare at most {} attributes", limits::DECLARED_ATTRIBUTES)));
        }
        let longest = limits::LONGEST_RETENTION.as_secs();
        if policy.trash_seconds.max(policy.retain_seconds.map_or(0, NonZeroU64::get)) > longest {
            return Err(Invalid(format!(
                "trash_seconds and retain_seconds may be at most {longest}, which is 100 years"
            )));
        }
        Ok(policy)
    }
}
