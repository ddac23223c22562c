//! The audit trail. It outlives erasure, so it holds names and never content.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Page, Paging, Result, Vault,
    cursor::cursor,
    keys::Kind,
    rows::{decode, encode},
};
use crate::{
    index::Op,
    model::{Actor, BatchId, CollectionName, FileName, Time, Version, limits},
};

/// Orders the events of one instant. Its random start keeps servers apart.
static SEQUENCE: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..1 << 63)));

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub at: Time,
    pub action: Action,
    pub actor: Actor,
    pub batch: Option<BatchId>,
    pub version: Option<Version>,
    /// The first few files concerned.
    pub names: Vec<FileName>,
    pub detail: Option<String>,
}

impl Event {
    pub(super) fn new(action: Action, actor: &Actor, at: Time) -> Self {
        Self { at, action, actor: actor.clone(), batch: None, version: None, names: Vec::new(), detail: None }
    }

    pub(super) fn naming<'a>(self, names: impl IntoIterator<Item = &'a FileName>) -> Self {
        Self { names: names.into_iter().take(limits::LISTED_NAMES).cloned().collect(), ..self }
    }

    pub(super) fn saying(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    pub(super) fn rows(&self, collection: &CollectionName) -> Vec<Op> {
        let (value, sequence) = (encode(self), SEQUENCE.fetch_add(1, Ordering::Relaxed));
        let by_batch = self.batch.as_ref().map(|batch| Kind::EventByBatch.of(collection).text(batch.as_str()));
        let paths = by_batch.into_iter().chain([Kind::Event.of(collection)]);
        paths.map(|path| Op::Put(path.time(self.at).number(sequence).0, value.clone())).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub batch: Option<BatchId>,
    /// A token's name, or whom it acted for.
    pub actor: Option<String>,
    pub action: Option<Action>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl EventFilter {
    fn accepts(&self, Event { actor, action, .. }: &Event) -> bool {
        self.action.is_none_or(|wanted| wanted == *action)
            && self.actor.as_ref().is_none_or(|name| *name == actor.name || Some(name) == actor.on_behalf_of.as_ref())
    }
}

impl Vault {
    /// Newest first.
    pub async fn events(
        &self,
        collection: &CollectionName,
        filter: &EventFilter,
        paging: &Paging,
    ) -> Result<Page<Event>> {
        if self.scan(Kind::Event.of(collection).range()).first().await?.is_none() {
            self.collection_row(collection).await?;
        }
        let path = match &filter.batch {
            Some(batch) => Kind::EventByBatch.of(collection).text(batch.as_str()),
            None => Kind::Event.of(collection),
        };
        let mut range = path.between(filter.since, filter.until);
        if let Some(position) = paging.position::<[u8; 16]>("events")? {
            range = range.before(path.clone().bytes(&position).0);
        }
        let mut scan = self.scan(range).backward().in_pages_of(paging.limit.max(limits::DEFAULT_PAGE_ITEMS) + 1);
        let (mut items, mut examined, mut position) = (Vec::new(), 0, [0; 16]);
        while let Some(rows) = scan.next().await? {
            for (key, value) in rows {
                if items.len() == paging.limit || examined == limits::PAGE_ROWS {
                    return Ok(Page { items, next_cursor: Some(cursor("events", &position)) });
                }
                items.extend(Some(decode(&value)?).filter(|event| filter.accepts(event)));
                (examined, position) = (examined + 1, path.rest(&key).array()?);
            }
        }
        Ok(Page { items, next_cursor: None })
    }
}
