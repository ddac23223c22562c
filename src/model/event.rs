//! An entry of the log. It outlives erasure, so it holds names and never content.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Actor, AnnotationKind, BatchId, CollectionName, ColumnName, Counts, FileName, HoldName, HookName, Person, Reason,
    Right, Time, TrashId, Version, Via, limits,
};

/// Counts the entries of a log, from 1.
pub type Seq = u64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Action {
    Write,
    Read,
    Hold,
    Release,
    Retain,
    SetExpiry,
    Delete,
    Expire,
    Undelete,
    Erase,
    Purge,
    Prune,
    Redact,
    Copy,
    Annotate,
    AnnotateFailed,
    Link,
    Denied,
    Refused,
    Damage,
    Heal,
    CreateCollection,
    Policy,
    DeleteCollection,
    ClearCounters,
    CreateToken,
    RotateToken,
    RevokeToken,
    SignIn,
    SignOut,
    Snapshot,
    DeleteSnapshot,
    ReplayHook,
    Describe,
    Backup,
    AdoptBackups,
    Restore,
    SetRole,
    DeleteRole,
    EndSessions,
    FailedSignIns,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReadKind {
    Metadata,
    File,
    Archive,
    Thumbnail,
    Annotation,
    Search,
    Pdf,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub record: Record,
    pub detail: Detail,
}

/// The part of an event that is kept for ever.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = EventRecord)]
pub struct Record {
    pub at: Time,
    pub action: Action,
    /// A token's name, or a person as `Name <issuer#subject>`.
    #[schema(value_type = String, example = "claims-system")]
    pub actor: Arc<str>,
    pub on_behalf_of: Option<String>,
    pub via: Option<Via>,
    /// The request's `X-Request-Id`.
    #[schema(value_type = Option<String>)]
    pub request_id: Option<Arc<str>>,
    /// The address that the request came from.
    #[schema(value_type = Option<String>, example = "192.0.2.7")]
    pub address: Option<IpAddr>,
    pub batch: Option<BatchId>,
    #[schema(value_type = Option<u64>)]
    pub version: Option<Version>,
    #[serde(flatten)]
    pub facts: Box<Facts>,
}

impl Record {
    /// Tells whether it belongs in the feed. To its source, a copy is a read.
    pub fn is_change(&self) -> bool {
        match self.action {
            Action::Read | Action::Link | Action::Denied | Action::Refused | Action::AnnotateFailed => false,
            _ => self.facts.to.as_ref().is_none_or(|destination| destination.moved),
        }
    }
}

/// What only some actions have to say.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = EventFacts)]
#[serde(default)]
pub struct Facts {
    /// The parts of `actor`, where that is a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
    /// The server's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// What a read gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<ReadKind>,
    /// The files that a write added, changed, removed and renamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counts: Option<Counts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attributes_set: Vec<ColumnName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attributes_removed: Vec<ColumnName>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations_set: Vec<AnnotationKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations_removed: Vec<AnnotationKind>,
    /// The gate that refused, the processor that failed, or the hook that was replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hook: Option<HookName>,
    /// Where a write began the batch or changed its date.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Redating>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldName>,
    /// The entry of the trash.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub trash: Option<TrashId>,
    /// The source of a copy, in the log of its destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<OtherBatch>,
    /// The destination of a copy, in the log of its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<OtherBatch>,
    /// Ties the uses of a signed link to its making.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub link: Option<Arc<str>>,
    /// When a link ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// The right that a denied caller lacked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub right: Option<Right>,
    /// How many repeats of a denial or of a link's use this entry stands for, or how many sessions or failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// It concerns more files than it names, so a search for any name finds it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_more_names: bool,
    /// The entries whose detail a redaction has taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<u64>)]
    pub blanked: Vec<Seq>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Redating {
    pub before: Option<Time>,
    pub after: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OtherBatch {
    pub collection: CollectionName,
    pub batch: BatchId,
    #[schema(value_type = u64)]
    pub version: Version,
    /// The source has given the files up.
    pub moved: bool,
}

/// The part of an event that people have written, and that a redaction can take.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = EventDetail)]
#[serde(default)]
pub struct Detail {
    /// The first 100 files concerned.
    pub names: Vec<FileName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// What the entries that a redaction has blanked said apart from the redacted names, by their `seq`. Only an
    /// export has it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(ignore, value_type = Object)]
    pub kept: BTreeMap<Seq, Detail>,
}

impl Detail {
    pub fn all_names(&self) -> impl Iterator<Item = &FileName> {
        self.names.iter().chain(self.kept.values().flat_map(|kept| &kept.names))
    }
}

impl Event {
    pub fn new(action: Action, actor: &Actor, at: Time) -> Self {
        let request = actor.request.as_ref();
        let record = Record {
            at,
            action,
            actor: actor.name.clone(),
            on_behalf_of: actor.on_behalf_of.clone(),
            via: request.map(|request| request.via),
            request_id: request.map(|request| request.id.clone()),
            address: request.map(|request| request.address),
            batch: None,
            version: None,
            facts: Box::new(Facts {
                person: Person::of_actor(&actor.name),
                link: actor.link().cloned(),
                ..Facts::default()
            }),
        };
        Self { record, detail: Detail::default() }
    }

    pub fn read(kind: ReadKind, actor: &Actor, at: Time) -> Self {
        Self::new(Action::Read, actor, at).with(|facts| facts.kind = Some(kind))
    }

    pub fn about(mut self, batch: &BatchId, version: Option<Version>) -> Self {
        self.record.batch = Some(batch.clone());
        self.record.version = version;
        self
    }

    pub fn naming<'a>(mut self, names: impl IntoIterator<Item = &'a FileName>) -> Self {
        let mut names = names.into_iter();
        self.detail.names = names.by_ref().take(limits::LISTED_NAMES).cloned().collect();
        self.record.facts.has_more_names = names.next().is_some();
        self
    }

    /// The note is kept for ever, so it holds no file's name.
    pub fn saying(self, note: impl Into<String>) -> Self {
        self.with(|facts| facts.note = Some(note.into()))
    }

    pub fn because(mut self, reason: Option<&Reason>) -> Self {
        self.detail.reason = reason.cloned();
        self
    }

    pub fn with(mut self, state: impl FnOnce(&mut Facts)) -> Self {
        state(&mut self.record.facts);
        self
    }
}
