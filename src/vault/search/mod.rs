//! Scans of batches and files. A page examines a bounded number of rows, so a wide scan cannot starve downloads.

mod aggregate;
mod files;
mod walk;

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;
use utoipa::ToSchema;

use self::walk::Position;
pub use self::{
    aggregate::{Group, GroupBy},
    files::{FileFilter, FoundFile},
    walk::Listed,
};
use super::{
    Action, Batch, Event, Page, Paging, Result, Vault,
    cursor::cursor,
    keys::{Kind, Path},
};
use crate::model::{Actor, Attributes, BatchId, CollectionName, ColumnName, Condition, Digest, Invalid, Time, limits};

#[derive(Clone, Debug, Default)]
pub struct BatchFilter {
    /// Of the id.
    pub prefix: String,
    /// Creation time. `until` is exclusive.
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub hold: Option<bool>,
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
    pub fn new(prefix: &str, conditions: Vec<Condition>) -> std::result::Result<Self, Invalid> {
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
        self.conditions.iter().all(|condition| {
            let value = file.and_then(|file| file.text(&condition.name)).or_else(|| batch.text(&condition.name));
            condition.accepts(value.as_deref())
        })
    }

    /// The smallest listing that holds every batch whose own attributes match.
    fn facet(&self) -> Facet {
        let equality = |condition: &Condition| Some(Facet::attribute(&condition.name, condition.required_value()?));
        self.conditions.iter().find_map(equality).unwrap_or_else(|| self.facet_for_files())
    }

    /// A file can match a condition that its batch does not, so attribute listings are no help.
    fn facet_for_files(&self) -> Facet {
        if self.hold == Some(true) { Facet::Held } else { Facet::All }
    }

    fn list_name(&self, items: &str) -> String {
        format!("{items} by {:?}", self.order)
    }
}

/// A set of batches that has listing rows, by id and by time.
#[derive(Clone, Copy)]
pub enum Facet {
    All,
    Held,
    /// A hash keeps keys short, and values out of them. A hit is checked against the head.
    Attribute([u8; 16]),
}

impl Facet {
    pub fn attribute(name: &ColumnName, value: &str) -> Self {
        let digest = Digest::of(&[name.as_str().as_bytes(), &[0], value.as_bytes()].concat());
        Self::Attribute(*digest.0.first_chunk().expect("a digest has 32 bytes"))
    }

    pub fn path(self, kind: Kind, collection: &CollectionName) -> Path {
        match self {
            Self::All => kind.of(collection).bytes(&[0]),
            Self::Held => kind.of(collection).bytes(&[1]),
            Self::Attribute(hash) => kind.of(collection).bytes(&[2]).bytes(&hash),
        }
    }
}

impl Vault {
    pub async fn batches(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filter: &BatchFilter,
        paging: &Paging,
    ) -> Result<Page<Batch>> {
        self.begin_search(actor, collection, "batches").await?;
        let list = filter.list_name("batches");
        let mut walk = self.walk(collection, filter, filter.facet(), paging.position(&list)?, paging.limit + 1).await?;
        let (mut items, mut last) = (Vec::new(), None::<Position>);
        while let Some(step) = walk.next().await? {
            if items.len() == paging.limit || walk.examined > limits::PAGE_ROWS {
                return Ok(Page { items, next_cursor: Some(cursor(&list, &last.unwrap_or(step.position))) });
            }
            items.extend(step.batch.filter(|batch| filter.accepts(&batch.attributes, None)));
            last = Some(step.position);
        }
        Ok(Page { items, next_cursor: None })
    }

    /// The event says what was searched, but not for what: a condition holds an attribute's value.
    async fn begin_search(&self, actor: &Actor, collection: &CollectionName, what: &str) -> Result<()> {
        if self.collection_row(collection).await?.policy.audit_reads {
            self.write(
                Event::new(Action::Read, actor, self.now()).saying(format!("search of {what}")).rows(collection),
            )
            .await?;
        }
        Ok(())
    }
}
