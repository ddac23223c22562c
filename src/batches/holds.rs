//! Named holds, on one batch or on many.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Committed, Heads, HoldChange, Mutation, Reader, commit::check_batch_tag, ids::IDS_AT_ONCE};
use crate::{
    collections::no_collection,
    db::{Db, Page, Paging, Plan, Write, cursor},
    error::{Refusal, Result},
    index::Direction,
    model::{
        Actor, Address, BatchId, CollectionName, Condition, HoldName, Incomparable, Origin, Precondition, Summary,
        TrashDelay, limits,
    },
    receipts::{Once, Receipts, unfit_receipt},
    schema::{Answer, COLLECTIONS, EndedLifeRow, Facet, HOLDS, LIVE_COLUMN},
};

pub struct Holds {
    pub db: Db,
    pub heads: Arc<Heads>,
    pub reader: Arc<Reader>,
    pub receipts: Receipts,
}

/// The batches that one call is about, in the trash or not.
#[derive(Debug)]
pub enum Chosen {
    Listed(BTreeSet<BatchId>),
    Matching { prefix: String, conditions: Vec<Condition> },
}

#[derive(Clone, Default)]
pub struct Held {
    /// The batches and entries of the trash that now have the hold, or that have been released from it.
    pub count: u64,
    /// The listed ids that stand for nothing.
    pub missing: Vec<BatchId>,
    /// The ids with a life that has as many other holds as it can.
    pub full: Vec<BatchId>,
    pub incomparable: Incomparable,
    pub next_cursor: Option<String>,
}

/// What a call did to one id.
struct Outcome {
    batch: BatchId,
    count: u64,
    is_full: bool,
    incomparable: Incomparable,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HoldInForce {
    pub name: HoldName,
    pub batch_count: i64,
    /// The entries of the trash that it is on.
    pub trash_count: i64,
}

/// What to do to each batch of a call.
struct Order<'a> {
    actor: &'a Actor,
    name: &'a HoldName,
    change: &'a HoldChange,
    conditions: &'a [Condition],
    delay: TrashDelay,
}

impl Mutation {
    /// Tells whether that changed anything. The head's life gets a version for it.
    fn apply_hold(&mut self, name: &HoldName, change: &HoldChange, actor: &Actor) -> Result<bool> {
        if !self.set_hold(name, change, actor)? {
            return Ok(false);
        } else if !self.ended.contains_key(&self.life().number) {
            self.add_version(actor, Summary { retention: Some(self.life().retention()), ..Summary::default() });
        }
        self.record(self.hold_event(name, change, actor));
        Ok(true)
    }
}

impl Holds {
    pub async fn change_one(
        &self,
        origin: &Origin,
        (address, name): (&Address, &HoldName),
        change: &HoldChange,
        precondition: &Precondition,
    ) -> Result<Committed> {
        let receipt =
            &self.receipts.of(origin, &address.collection, || ("hold", &address.batch, name, change, precondition));
        let changing = self.heads.mutate(address, |mut mutation| async move {
            receipt.check_unused().await?;
            check_batch_tag(precondition, address, Some(mutation.visible()?))?;
            let changed = mutation.apply_hold(name, change, &origin.actor)?;
            if !changed && matches!(change, HoldChange::Release) {
                return Err(Refusal::NoHold.because(format!("the batch {} has no hold {name}", address.batch)));
            }
            let committed = Committed::new(mutation.batch(), Vec::new(), changed);
            receipt.record(&mut mutation.write, committed.answer());
            Ok(if changed || receipt.is_wanted() { mutation.finish(committed) } else { Plan::Done(committed) })
        });
        Committed::first_or_repeated(&self.reader, &address.collection, receipt.once(changing).await?).await
    }

    /// Each batch is changed by itself. Only a call that ends leaves a receipt, and one that failed can be sent again.
    pub async fn change_many(
        &self,
        origin: &Origin,
        (collection, name): (&CollectionName, &HoldName),
        change: &HoldChange,
        chosen: &Chosen,
        paging: &Paging,
    ) -> Result<Held> {
        let receipt = self.receipts.of(origin, collection, || (name, change, format!("{chosen:?}"), &paging.cursor));
        let changing = async {
            receipt.check_unused().await?;
            let row = self.db.get(COLLECTIONS.rows().at(collection)).await?.ok_or_else(|| no_collection(collection))?;
            let order = Order { actor: &origin.actor, name, change, conditions: &[], delay: row.trash_delay() };
            let held = self.change_chosen(collection, order, chosen, paging).await?;
            let plan = || async {
                receipt.check_unused().await?;
                let Held { count, missing, full, incomparable, next_cursor } = held.clone();
                let mut write = Write::default();
                receipt.record(&mut write, Answer::Held { count, missing, full, incomparable, next_cursor });
                Ok(Plan::Write(write, held.clone()))
            };
            self.db.transact(plan).await
        };
        match receipt.once(changing).await? {
            Once::First(held) => Ok(held),
            Once::Repeat(Answer::Held { count, missing, full, incomparable, next_cursor }) => {
                Ok(Held { count, missing, full, incomparable, next_cursor })
            }
            Once::Repeat(_) => Err(unfit_receipt()),
        }
    }

    async fn change_chosen<'a>(
        &self,
        collection: &CollectionName,
        mut order: Order<'a>,
        chosen: &'a Chosen,
        paging: &Paging,
    ) -> Result<Held> {
        let mut held = Held::default();
        let prefix = match chosen {
            Chosen::Listed(batches) => {
                for few in batches.iter().cloned().collect_vec().chunks(IDS_AT_ONCE) {
                    let untouched = self.change_each(collection, few, &order, &mut held).await?;
                    held.missing.extend(untouched);
                }
                return Ok(held);
            }
            Chosen::Matching { prefix, conditions } => {
                order.conditions = conditions;
                prefix
            }
        };
        let facet = if let HoldChange::Release = order.change { Facet::held_by(order.name) } else { Facet::All };
        let mut after = paging.position::<BatchId>("held batches")?;
        for _ in 0..limits::BATCHES_HELD_AT_ONCE / IDS_AT_ONCE {
            let (batches, more_after) = self.heads.next_ids(collection, facet, prefix, after.as_ref()).await?;
            self.change_each(collection, &batches, &order, &mut held).await?;
            after = more_after;
            if after.is_none() {
                break;
            }
        }
        Ok(Held { next_cursor: after.map(|batch| cursor("held batches", &batch)), ..held })
    }

    /// Adds to `held`, and returns the ids that the order found nothing in.
    async fn change_each(
        &self,
        collection: &CollectionName,
        batches: &[BatchId],
        order: &Order<'_>,
        held: &mut Held,
    ) -> Result<Vec<BatchId>> {
        let addresses = batches.iter().map(|batch| Address::new(collection.clone(), batch.clone())).collect_vec();
        let outcomes = self.heads.mutate_each(&addresses, |mutation| self.plan_each_life(mutation, order)).await?;
        let mut untouched = Vec::new();
        for Outcome { batch, count, is_full, incomparable } in
            outcomes.into_iter().sorted_by(|a, b| a.batch.cmp(&b.batch))
        {
            held.count += count;
            held.incomparable.add_all(&incomparable);
            if is_full {
                held.full.push(batch);
            } else if count == 0 {
                untouched.push(batch);
            }
        }
        Ok(untouched)
    }

    async fn plan_each_life(&self, mut mutation: Mutation, order: &Order<'_>) -> Result<Plan<Outcome>> {
        if !self.heads.read_ended(&mut mutation).await? {
            return Ok(Plan::Again);
        }
        let mut has_changed = mutation.trash_if_expired(&order.delay);
        let mut outcome = Outcome {
            batch: mutation.address.batch.clone(),
            count: 0,
            is_full: false,
            incomparable: Incomparable::default(),
        };
        for life in mutation.kept_lives().map(|life| life.number).collect_vec() {
            mutation.turn_to(life);
            if !order.conditions.is_empty() {
                let attributes =
                    self.heads.attributes(&mutation.address, mutation.life(), mutation.before.revision).await?;
                let Some(attributes) = attributes else { return Ok(Plan::Again) };
                if !outcome.incomparable.sift(
                    order
                        .conditions
                        .iter()
                        .map(|condition| (&condition.name, condition.judge(&attributes, None, &TimeZone::UTC))),
                ) {
                    continue;
                }
            }
            let freed_at = mutation.life().freed_at;
            let waiting_since = |mutation: &Mutation| {
                mutation.ended.get(&life).and_then(EndedLifeRow::trashed).map(|row| row.life.delayed(row.deleted_at))
            };
            let promised = waiting_since(&mutation).map(|since| order.delay.erase_at(since));
            match mutation.apply_hold(order.name, order.change, order.actor) {
                Ok(changed) => {
                    has_changed |= changed;
                    outcome.count += u64::from(changed || matches!(order.change, HoldChange::Set(_)));
                }
                Err(refusal) if refusal.refusal() == Some(Refusal::Conflict) => outcome.is_full = true,
                Err(fault) => return Err(fault),
            }
            // Under a delay that has been shortened since, starting again would end sooner.
            if waiting_since(&mutation).map(|since| order.delay.erase_at(since)) < promised {
                mutation.life_mut().freed_at = freed_at;
            }
        }
        Ok(if has_changed { mutation.finish(outcome) } else { Plan::Done(outcome) })
    }

    /// Lists the holds that are on any batch, by name.
    pub async fn in_force(&self, collection: &CollectionName, paging: &Paging) -> Result<Page<HoldInForce>> {
        self.db.get(COLLECTIONS.rows().at(collection)).await?.ok_or_else(|| no_collection(collection))?;
        let last = paging.position::<HoldName>("holds")?;
        let mut counts = self.db.scan(HOLDS.of(collection).all().past(last.as_ref(), Direction::Forward));
        let mut items = Vec::<HoldInForce>::new();
        while items.len() <= paging.limit
            && let Some(entry) = counts.next().await?
        {
            let ((name, (_, column)), count) = entry.decode()?;
            let hold = match items.last_mut().filter(|hold| hold.name == name) {
                _ if count.0 == 0 => continue,
                Some(hold) => hold,
                None => items.push_mut(HoldInForce { name, batch_count: 0, trash_count: 0 }),
            };
            *if column == LIVE_COLUMN { &mut hold.batch_count } else { &mut hold.trash_count } += count.0;
        }
        Ok(Page::cut(items, paging, "holds", |hold| hold.name.clone()))
    }
}
