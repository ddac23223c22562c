//! Collections and their policies.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Action, Error, Event, Origin, Page, Paging, Refusal, Result, Totals, Vault,
    cursor::cursor,
    keys::{self, Global, Kind},
    receipts::Answer,
    rows::{Stored, decode, put},
    turns::Retries,
};
use crate::{
    index::{Direction, Op},
    model::{CollectionName, Policy, PolicyChange, Time},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CollectionRow {
    pub created_at: Time,
    pub policy: Policy,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Collection {
    pub collection: CollectionName,
    pub created_at: Time,
    #[serde(flatten)]
    pub policy: Policy,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Collection {
    fn new(name: &CollectionName, row: CollectionRow, totals: Totals) -> Self {
        Self { collection: name.clone(), created_at: row.created_at, policy: row.policy, totals }
    }
}

pub fn no_collection(name: &CollectionName) -> Error {
    Refusal::NoCollection.because(format!("there is no collection {name}"))
}

/// What a write into a collection must do about it: expect it as it was read, or create it.
pub fn enter(
    name: &CollectionName,
    row: &Stored<CollectionRow>,
    origin: &Origin,
    now: Time,
) -> Result<(Policy, Vec<Op>)> {
    let mut ops = vec![row.unchanged()];
    match &row.value {
        Some(row) => return Ok((row.policy.clone(), ops)),
        None if origin.may_create_collection => {
            ops.push(put(row.key.clone(), &CollectionRow { created_at: now, policy: Policy::default() }));
            ops.extend(Event::new(Action::CreateCollection, &origin.actor, now).rows(name));
        }
        None => {
            let advice = "an admin creates it, with a PUT or a first upload";
            return Err(Refusal::NoCollection.because(format!("there is no collection {name}; {advice}")));
        }
    }
    Ok((Policy::default(), ops))
}

impl Vault {
    pub(super) async fn collection_row(&self, name: &CollectionName) -> Result<CollectionRow> {
        self.fetch_one(keys::collection(name)).await?.value.ok_or_else(|| no_collection(name))
    }

    pub async fn collection(&self, name: &CollectionName) -> Result<Collection> {
        Ok(Collection::new(name, self.collection_row(name).await?, self.tally(name).await?.totals))
    }

    /// The collections that `visible` lets through. The cursor names no other.
    pub async fn collections(
        &self,
        visible: impl Fn(&CollectionName) -> bool,
        paging: &Paging,
    ) -> Result<Page<Collection>> {
        let (path, mut items) = (Global::Collection.path(), Vec::<Collection>::new());
        let after = paging.position::<CollectionName>("collections")?.map(|name| keys::collection(&name));
        let mut scan = self.scan(path.range().past(&after.unwrap_or_default(), Direction::Forward));
        while let Some(rows) = scan.next().await? {
            for (key, value) in rows {
                let name = CollectionName::stored(path.rest(&key).text()?);
                if !visible(&name) {
                    continue;
                }
                if items.len() == paging.limit {
                    let next_cursor = items.last().map(|last| cursor("collections", &last.collection));
                    return Ok(Page { items, next_cursor });
                }
                items.push(Collection::new(&name, decode(&value)?, self.tally(&name).await?.totals));
            }
        }
        Ok(Page { items, next_cursor: None })
    }

    /// With `replace`, the change applies to the default policy, and creates the collection if need be.
    /// Also tells whether it did that.
    pub async fn set_policy(
        &self,
        origin: &Origin,
        name: &CollectionName,
        change: &PolicyChange,
        replace: bool,
    ) -> Result<(Collection, bool)> {
        let mut retries = Retries::default();
        loop {
            let receipt = self.receipt(origin, name, &("policy", change, replace)).await?;
            if let Some(Answer::Collection { row, totals, created }) = receipt.earlier_answer()? {
                return Ok((Collection::new(name, row, totals), created));
            }
            let (stored, now) = (self.fetch_one::<CollectionRow>(keys::collection(name)).await?, self.now());
            let before = stored.value.as_ref();
            let policy = match before {
                _ if replace => Policy::default().changed_by(change),
                Some(row) => row.policy.changed_by(change),
                None => return Err(no_collection(name)),
            };
            let row = CollectionRow { created_at: before.map_or(now, |row| row.created_at), policy };
            let (totals, created) = (self.tally(name).await?.totals, before.is_none());
            let mut ops = vec![stored.unchanged(), put(stored.key.clone(), &row)];
            if before.is_none_or(|before| before.policy != row.policy) {
                let action = if created { Action::CreateCollection } else { Action::Policy };
                let detail = serde_json::to_string(&row.policy).ok();
                ops.extend(Event { detail, ..Event::new(action, &origin.actor, now) }.rows(name));
            }
            ops.extend(receipt.record(Answer::Collection { row: row.clone(), totals, created }));
            if self.write(ops).await? {
                return Ok((Collection::new(name, row, totals), created));
            }
            retries.lost().await?;
        }
    }

    /// Its audit trail and its next serial number stay.
    pub async fn delete_collection(&self, origin: &Origin, name: &CollectionName) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            let receipt = self.receipt(origin, name, &"delete collection").await?;
            if receipt.earlier_answer()?.is_some() {
                return Ok(());
            }
            let stored = self.fetch_one::<CollectionRow>(keys::collection(name)).await?;
            stored.value.as_ref().ok_or_else(|| no_collection(name))?;
            let not_empty = |what: &str| Refusal::NotEmpty.because(format!("the collection {name} still has {what}"));
            let tally = self.tally(name).await?;
            if tally.totals.batch_count > 0 {
                return Err(not_empty("batches"));
            }
            for (kind, what) in [(Kind::Counter, "counters"), (Kind::Upload, "resumable uploads")] {
                if self.scan(kind.of(name).range()).first().await?.is_some() {
                    return Err(not_empty(what));
                }
            }
            // The sweeper finds expired batches through their collection.
            if self.expire_due(name, false).await? == 0 {
                let mut ops = [vec![stored.unchanged(), Op::Delete(stored.key)], tally.unchanged].concat();
                ops.extend(Event::new(Action::DeleteCollection, &origin.actor, self.now()).rows(name));
                ops.extend(receipt.record(Answer::Done));
                if self.write(ops).await? {
                    return Ok(());
                }
            }
            retries.lost().await?;
        }
    }
}
