//! Collections: their policy, their totals and their quota.

mod totals;

use serde::Serialize;
use utoipa::ToSchema;

pub use self::totals::{Quota, TrashTotals, add_totals};
use crate::{
    db::{Db, Page, Paging, Plan, Seen, Write},
    error::{Error, Refusal, Result},
    index::Direction,
    log,
    model::{Action, Clock, CollectionName, Event, Origin, Policy, PolicyChange, Time, Totals, TrashDelay},
    receipts::{Once, Receipts, unfit_receipt},
    schema::{Answer, COLLECTIONS, COUNTERS, CollectionRow, UPLOADS},
};

pub struct Collections {
    pub db: Db,
    pub clock: Clock,
    pub receipts: Receipts,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Collection {
    pub collection: CollectionName,
    pub created_at: Time,
    #[serde(flatten)]
    pub policy: Policy,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub trash: TrashTotals,
}

impl Collection {
    fn new(name: &CollectionName, row: CollectionRow, (totals, trash): (Totals, TrashTotals)) -> Self {
        Self { collection: name.clone(), created_at: row.created_at, policy: row.policy.into(), totals, trash }
    }
}

/// What a policy change starts from.
#[derive(Clone, Copy, PartialEq)]
pub enum Basis {
    /// The default policy. The collection is created if need be.
    Defaults,
    Present,
}

pub struct PolicySet {
    pub collection: Collection,
    pub was_created: bool,
}

pub fn no_collection(name: &CollectionName) -> Error {
    Refusal::NoCollection.because(format!("there is no collection {name}"))
}

/// Returns the policy of a collection whose row has been looked for.
pub fn policy_of(name: &CollectionName, row: Option<CollectionRow>) -> Result<Policy> {
    row.map(|row| row.policy.into()).ok_or_else(|| no_collection(name))
}

/// A collection that does not exist has the default delay.
pub fn trash_delay_of(row: Option<&CollectionRow>) -> TrashDelay {
    row.unwrap_or(&CollectionRow::new(Time::MIN)).trash_delay()
}

/// Returns the policy that a write into a collection is under.
pub fn policy_for_write(name: &CollectionName, seen: &Seen<CollectionRow>, origin: &Origin) -> Result<Policy> {
    match &seen.value {
        Some(row) => Ok(row.policy.clone().into()),
        None if origin.may_create_collection => Ok(Policy::default()),
        None => {
            let advice = "an admin creates it, with a PUT or a first upload";
            Err(Refusal::NoCollection.because(format!("there is no collection {name}; {advice}")))
        }
    }
}

/// Makes a write expect its collection as it was seen, and create it if it is not there.
pub fn enter(write: &mut Write, name: &CollectionName, seen: &Seen<CollectionRow>, origin: &Origin, now: Time) {
    write.expect(seen);
    if seen.value.is_none() {
        write.put(seen.slot.clone(), &CollectionRow::new(now));
        log::record(write, name, Event::new(Action::CreateCollection, &origin.actor, now));
    }
}

impl Collections {
    pub async fn policy(&self, name: &CollectionName) -> Result<Policy> {
        policy_of(name, self.db.get(COLLECTIONS.rows().at(name)).await?)
    }

    pub async fn exists(&self, name: &CollectionName) -> Result<bool> {
        Ok(self.db.get(COLLECTIONS.rows().at(name).presence()).await?.is_some())
    }

    pub async fn get(&self, name: &CollectionName) -> Result<Collection> {
        let row = self.db.get(COLLECTIONS.rows().at(name)).await?.ok_or_else(|| no_collection(name))?;
        let totals = self.totals(name, &row).await?;
        Ok(Collection::new(name, row, totals))
    }

    /// Lists the collections that `is_visible` lets through. The cursor names no other.
    pub async fn list(
        &self,
        is_visible: impl Fn(&CollectionName) -> bool,
        paging: &Paging,
    ) -> Result<Page<Collection>> {
        let last = paging.position::<CollectionName>("collections")?;
        let mut scan = self.db.scan(COLLECTIONS.rows().all().past(last.as_ref(), Direction::Forward));
        let mut items = Vec::new();
        while items.len() <= paging.limit
            && let Some(entry) = scan.next().await?
        {
            let (name, row) = entry.decode()?;
            if is_visible(&name) {
                let totals = self.totals(&name, &row).await?;
                items.push(Collection::new(&name, row, totals));
            }
        }
        Ok(Page::cut(items, paging, "collections", |last| last.collection.clone()))
    }

    pub async fn set_policy(
        &self,
        origin: &Origin,
        name: &CollectionName,
        change: &PolicyChange,
        basis: Basis,
    ) -> Result<PolicySet> {
        let receipt = self.receipts.of(origin, name, || ("policy", change, basis == Basis::Defaults));
        let plan = || async {
            receipt.check_unused().await?;
            let seen = self.db.get(COLLECTIONS.rows().at(name).watched()).await?;
            let now = self.clock.now();
            let policy = match basis {
                Basis::Defaults => Policy::default().changed_by(change)?,
                Basis::Present => policy_of(name, seen.value.clone())?.changed_by(change)?,
            };
            let before = seen.value.as_ref();
            let created = before.is_none();
            let row = CollectionRow {
                policy: policy.clone().into(),
                longer_delays: before
                    .map_or(Vec::new(), |row| row.trash_delay().changed_to(policy.trash_seconds, now).longer),
                content_index_switched: before.and_then(|row| {
                    (row.policy.index_content != policy.index_content).then_some(now).or(row.content_index_switched)
                }),
                ..before.cloned().unwrap_or(CollectionRow::new(now))
            };
            let mut write = Write::default();
            write.replace(&seen, row.clone());
            if before.is_none_or(|before| before.policy != row.policy) {
                let action = if created { Action::CreateCollection } else { Action::Policy };
                let detail = serde_json::to_string(&policy).expect("a policy is plain data");
                log::record(&mut write, name, Event::new(action, &origin.actor, now).saying(detail));
            }
            let (totals, TrashTotals { trash_count, trash_bytes }) = self.totals(name, &row).await?;
            let answer = Answer::Collection { row, totals: totals.into(), trash_count, trash_bytes, created };
            receipt.record(&mut write, answer.clone());
            Ok(Plan::Write(write, answer))
        };
        let (Once::First(answer) | Once::Repeat(answer)) = receipt.once(self.db.transact(plan)).await?;
        let Answer::Collection { row, totals, trash_count, trash_bytes, created } = answer else {
            return Err(unfit_receipt());
        };
        let totals = (totals.into(), TrashTotals { trash_count, trash_bytes });
        Ok(PolicySet { collection: Collection::new(name, row, totals), was_created: created })
    }

    /// Its log and its last serial number stay. A batch that has expired counts until it is swept.
    ///
    /// `empty_trash` runs once nothing else is in the way.
    pub async fn delete<F>(
        &self,
        origin: &Origin,
        name: &CollectionName,
        empty_trash: Option<impl Fn() -> F>,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let receipt = self.receipts.of(origin, name, || "delete collection");
        let not_empty = |what: &str| Err(Refusal::NotEmpty.because(format!("the collection {name} still has {what}")));
        let plan = || async {
            receipt.check_unused().await?;
            let seen = self.db.get(COLLECTIONS.rows().at(name).watched()).await?;
            seen.value.as_ref().ok_or_else(|| no_collection(name))?;
            let stripes = self.stripes(name).await?;
            if stripes.sum().batch_count > 0 {
                return not_empty("batches");
            } else if self.db.scan(COUNTERS.of(name).all()).first().await?.is_some() {
                return not_empty("counters");
            } else if self.db.scan(UPLOADS.of(name).all()).first().await?.is_some() {
                return not_empty("resumable uploads");
            } else if stripes.trash().trash_count > 0 {
                return match &empty_trash {
                    Some(empty_trash) => empty_trash().await.map(|()| Plan::Again),
                    None => not_empty("batches in its trash; ?purge=true erases them"),
                };
            }
            let mut write = Write::default();
            write.remove(&seen);
            stripes.expect(&mut write);
            log::record(&mut write, name, Event::new(Action::DeleteCollection, &origin.actor, self.clock.now()));
            receipt.record(&mut write, Answer::Done);
            Ok(Plan::Write(write, ()))
        };
        receipt.once(self.db.transact(plan)).await.map(drop)
    }
}
