//! An entry of the audit trail. It outlives erasure, so it holds names and never content.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Actor, BatchId, FileName, Time, Version, limits};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Any new version but a purge.
    Write,
    Read,
    Hold,
    Release,
    /// `retain_until` grew.
    Retain,
    SetExpiry,
    Delete,
    Purge,
    Expire,
    Prune,
    Damage,
    Heal,
    CreateCollection,
    Policy,
    DeleteCollection,
    ClearCounters,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Event {
    pub at: Time,
    pub action: Action,
    #[serde(flatten)]
    pub actor: Actor,
    pub batch: Option<BatchId>,
    #[schema(value_type = Option<u64>)]
    pub version: Option<Version>,
    /// The first 100 files concerned.
    pub names: Vec<FileName>,
    pub detail: Option<String>,
}

impl Event {
    pub fn new(action: Action, actor: &Actor, at: Time) -> Self {
        Self { at, action, actor: actor.clone(), batch: None, version: None, names: Vec::new(), detail: None }
    }

    pub fn about(self, batch: &BatchId, version: Option<Version>) -> Self {
        Self { batch: Some(batch.clone()), version, ..self }
    }

    pub fn naming<'a>(self, names: impl IntoIterator<Item = &'a FileName>) -> Self {
        Self { names: names.into_iter().take(limits::LISTED_NAMES).cloned().collect(), ..self }
    }

    pub fn saying(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }
}
