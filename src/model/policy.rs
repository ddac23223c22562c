//! What a collection keeps, and what holds a batch in place.

use std::{fmt, num::NonZeroU64, str::FromStr};

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, Time, json, quoted};

#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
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
}

impl Policy {
    pub fn changed_by(&self, change: &PolicyChange) -> Self {
        Self {
            ttl_seconds: change.ttl_seconds.unwrap_or(self.ttl_seconds),
            keep_versions: change.keep_versions.unwrap_or(self.keep_versions),
            quota_bytes: change.quota_bytes.unwrap_or(self.quota_bytes),
            charset: change.charset.unwrap_or(self.charset),
            audit_reads: change.audit_reads.unwrap_or(self.audit_reads),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Retention {
    pub expires_at: Option<Time>,
    pub retain_until: Option<Time>,
    pub hold: bool,
}

impl Retention {
    /// When the batch will expire, as things stand.
    pub fn due_at(&self) -> Option<Time> {
        self.expires_at.filter(|_| !self.hold).map(|expiry| expiry.max(self.retain_until.unwrap_or(expiry)))
    }

    pub fn has_expired(&self, now: Time) -> bool {
        self.due_at().is_some_and(|due| due <= now)
    }

    /// Why nothing may be erased now, if that is so.
    pub fn obstacle(&self, now: Time) -> Option<String> {
        let retained = self.retain_until.filter(|until| *until > now).map(|until| format!("retained until {until}"));
        self.hold.then(|| "on hold".into()).or(retained)
    }
}

/// A text encoding, by one of its WHATWG labels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, example = "gbk")]
pub struct Charset(&'static Encoding);

impl Charset {
    pub const UTF_8: Self = Self(encoding_rs::UTF_8);

    pub fn decode(self, bytes: &[u8]) -> Result<String, Invalid> {
        let text = self.0.decode_without_bom_handling_and_without_replacement(bytes);
        text.map(String::from).ok_or_else(|| {
            let shown = bytes[..bytes.len().min(200)].escape_ascii();
            Invalid(format!("\"{shown}\" is not {self} text; pass its encoding as charset, such as ?charset=gbk"))
        })
    }
}

impl FromStr for Charset {
    type Err = Invalid;

    fn from_str(label: &str) -> Result<Self, Invalid> {
        Encoding::for_label_no_replacement(label.as_bytes()).map(Self).ok_or_else(|| {
            Invalid(format!(
                "{} is not a charset; use one such as utf-8, gbk, shift_jis or windows-1252",
                quoted(label)
            ))
        })
    }
}

impl TryFrom<String> for Charset {
    type Error = Invalid;

    fn try_from(label: String) -> Result<Self, Invalid> {
        label.parse()
    }
}

impl fmt::Display for Charset {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.name().to_ascii_lowercase())
    }
}

impl From<Charset> for String {
    fn from(charset: Charset) -> Self {
        charset.to_string()
    }
}
