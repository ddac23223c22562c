//! What a search looks for. The API and the scan of a snapshot both judge by these.

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;
use wildmatch::WildMatch;

use crate::{
    model::{Attributes, BatchId, Condition, FileEntry, HoldName, Invalid, Time, limits},
    schema::Facet,
};

#[derive(Clone, Debug, Default)]
pub struct BatchFilter {
    /// Of the id.
    pub prefix: String,
    /// Creation time. `until` is exclusive.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub hold: Option<bool>,
    pub held_by: Option<HoldName>,
    pub conditions: Vec<Condition>,
    pub order: Order,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    #[default]
    Id,
    Newest,
}

impl BatchFilter {
    pub fn new(prefix: &str, conditions: Vec<Condition>) -> Result<Self, Invalid> {
        if conditions.len() > limits::CONDITIONS {
            return Err(Invalid(format!("a search may have at most {} conditions", limits::CONDITIONS)));
        }
        let prefix: String = prefix.nfc().collect();
        if prefix.len() > limits::ID_BYTES || prefix.contains(char::is_control) {
            return Err(Invalid(format!("a prefix is at most {} bytes, without control characters", limits::ID_BYTES)));
        }
        Ok(Self { prefix, conditions, ..Self::default() })
    }

    pub fn covers(&self, batch: &BatchId, created_at: Time) -> bool {
        batch.as_str().starts_with(&self.prefix) && self.spans(created_at)
    }

    pub fn spans(&self, created_at: Time) -> bool {
        self.since.is_none_or(|since| since <= created_at) && self.until.is_none_or(|until| created_at < until)
    }

    /// A file's attributes lie over its batch's.
    pub fn accepts(&self, batch: &Attributes, file: Option<&Attributes>) -> bool {
        self.conditions.iter().all(|condition| condition.holds_for(batch, file))
    }

    pub fn accepts_holds<'a>(&self, mut names: impl ExactSizeIterator<Item = &'a HoldName>) -> bool {
        self.hold.is_none_or(|hold| hold == (names.len() > 0))
            && self.held_by.as_ref().is_none_or(|wanted| names.any(|name| name == wanted))
    }

    /// Returns the smallest listing that holds every batch whose own attributes match.
    pub(super) fn facet(&self) -> Facet {
        let equality =
            |condition: &Condition| Some(Facet::attribute(condition.name.as_str(), condition.required_value()?));
        self.conditions.iter().find_map(equality).unwrap_or_else(|| self.facet_for_files())
    }

    /// A file can match a condition that its batch does not, so attribute listings are no help.
    pub(super) fn facet_for_files(&self) -> Facet {
        self.held_by.as_ref().map_or(if self.hold == Some(true) { Facet::Held } else { Facet::All }, Facet::held_by)
    }

    pub(super) fn list_name(&self, items: &str) -> String {
        format!("{items} by {:?}", self.order)
    }
}

#[derive(Clone, Debug, Default)]
pub struct FileFilter {
    /// The start of the content type.
    pub content_type: Option<String>,
    pub name: Option<WildMatch>,
    pub min_size: Option<u64>,
    pub max_size: Option<u64>,
}

impl FileFilter {
    pub fn new(
        content_type: Option<String>,
        name: Option<&str>,
        min_size: Option<u64>,
        max_size: Option<u64>,
    ) -> Result<Self, Invalid> {
        if name.is_some_and(|pattern| pattern.len() > limits::FILE_NAME_BYTES) {
            return Err(Invalid(format!("a name pattern is at most {} bytes", limits::FILE_NAME_BYTES)));
        }
        let name = name.map(|pattern| WildMatch::new(&pattern.nfc().collect::<String>()));
        let content_type = content_type.map(|start| start.trim_end_matches('*').to_ascii_lowercase());
        Ok(Self { content_type, name, min_size, max_size })
    }

    pub fn accepts_type(&self, content_type: &str) -> bool {
        self.content_type.as_ref().is_none_or(|start| content_type.starts_with(start))
    }

    pub fn accepts_size(&self, size: u64) -> bool {
        (self.min_size.unwrap_or(0)..=self.max_size.unwrap_or(u64::MAX)).contains(&size)
    }

    pub fn accepts_name(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|glob| glob.matches(name))
    }

    pub(super) fn accepts(&self, FileEntry { name, file, .. }: &FileEntry) -> bool {
        self.accepts_type(&file.content_type) && self.accepts_size(file.blob.size) && self.accepts_name(name.as_str())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.content_type.is_none() && self.name.is_none() && self.min_size.or(self.max_size).is_none()
    }
}
