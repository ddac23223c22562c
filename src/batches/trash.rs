//! A collection's trash: what is in it, bringing an entry back, and erasing one before its time.

use std::sync::Arc;

use futures_util::future::try_join_all;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Committed, Heads, Mutation, Reader, Remover, removal::ENDED_AT_ONCE};
use crate::{
    collections::{Collections, Quota, no_collection, policy_of, trash_delay_of},
    db::{Db, Page, PageBudget, Paging, Plan, Seen, cursor},
    error::{Error, Refusal, Result},
    index::Direction,
    model::{Actor, Address, BatchId, CollectionName, Hold, Origin, Time, TrashDelay, TrashId, TrashReason, Version},
    receipts::{Receipt, Receipts},
    schema::{
        Answer, COLLECTIONS, CollectionRow, ENDED_LIVES, EndedLifeRow, Facet, LifeNumber, LifeOfBatch, TRASH_BY_BATCH,
        TRASH_BY_ID, TRASH_BY_TIME, Trashed,
    },
};

const ENTRIES_AT_ONCE: usize = 128;

type Position = (Time, LifeOfBatch);

pub struct Trash {
    pub db: Db,
    pub heads: Arc<Heads>,
    pub collections: Arc<Collections>,
    pub reader: Arc<Reader>,
    pub remover: Arc<Remover>,
    pub receipts: Receipts,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TrashEntry {
    #[schema(value_type = String, example = "5f0c1d9be2a84f67a3c09e1b7d246c58")]
    pub id: TrashId,
    pub batch: BatchId,
    /// Its last version.
    #[schema(value_type = u64, example = 3)]
    pub version: Version,
    pub reason: TrashReason,
    #[serde(flatten)]
    pub actor: Actor,
    pub deleted_at: Time,
    /// It is null while a hold stands.
    pub erase_at: Option<Time>,
    pub holds: Vec<Hold>,
    pub file_count: u64,
    pub size: u64,
}

impl TrashEntry {
    fn new(batch: &BatchId, trashed: &Trashed, delay: &TrashDelay) -> Self {
        let Trashed { id, reason, actor, deleted_at, life } = trashed;
        Self {
            id: *id,
            batch: batch.clone(),
            version: life.version,
            reason: (*reason).into(),
            actor: actor.clone().into(),
            deleted_at: *deleted_at,
            erase_at: trashed.erase_at(delay),
            holds: life.holds(),
            file_count: life.contents.file_count,
            size: life.contents.size,
        }
    }
}

fn no_entry(id: TrashId) -> Error {
    Refusal::NoTrashEntry.because(format!("the trash has no entry {id}; it may have been restored or erased"))
}

/// A life that has been restored and deleted again is another entry. One whose time is up has gone, swept or not.
fn entry_in<'a>(mutation: &'a Mutation, id: TrashId, delay: &TrashDelay) -> Result<&'a Trashed> {
    let is_kept = |trashed: &&Trashed| trashed.erase_at(delay).is_none_or(|erase_at| mutation.now < erase_at);
    let mut entries = mutation.ended.values().filter_map(EndedLifeRow::trashed);
    entries.find(|trashed| trashed.id == id).filter(is_kept).ok_or_else(|| no_entry(id))
}

impl Trash {
    /// Lists the entries, newest first.
    pub async fn list(
        &self,
        collection: &CollectionName,
        batch: Option<&BatchId>,
        paging: &Paging,
    ) -> Result<Page<TrashEntry>> {
        let row = self.db.get(COLLECTIONS.rows().at(collection)).await?.ok_or_else(|| no_collection(collection))?;
        let delay = row.trash_delay();
        self.remover.catch_up(collection).await?;
        let mut last = paging.position::<Position>("trash")?;
        let mut budget = PageBudget::new(paging);
        let mut items = Vec::new();
        loop {
            let positions = self.positions(collection, batch, last.as_ref()).await?;
            if positions.is_empty() {
                return Ok(Page::last(items));
            }
            let slot = |(_, (batch, life)): &Position| {
                ENDED_LIVES.of(&Address::new(collection.clone(), batch.clone())).at(life)
            };
            let rows = self.db.get(positions.iter().map(slot).collect_vec()).await?;
            for (position, row) in positions.into_iter().zip(rows) {
                if budget.is_spent() {
                    return Ok(Page { items, next_cursor: last.map(|position| cursor("trash", &position)) });
                }
                let (deleted_at, (batch, _)) = &position;
                if let Some(trashed) =
                    row.as_ref().and_then(EndedLifeRow::trashed).filter(|found| found.deleted_at == *deleted_at)
                {
                    let entry = TrashEntry::new(batch, trashed, &delay);
                    budget.add(entry.holds.iter().map(Hold::bytes).sum());
                    items.push(entry);
                }
                last = Some(position);
            }
        }
    }

    async fn positions(
        &self,
        collection: &CollectionName,
        batch: Option<&BatchId>,
        last: Option<&Position>,
    ) -> Result<Vec<Position>> {
        let Some(batch) = batch else {
            let entries = TRASH_BY_TIME.of(collection).all().past(last, Direction::Backward);
            let entries = self.db.scan(entries).backward().take(ENTRIES_AT_ONCE).await?;
            return Ok(entries.into_iter().map(|(position, ())| position).collect());
        };
        let last = last.map(|(deleted_at, (_, life))| (*deleted_at, *life));
        let entries = TRASH_BY_BATCH
            .of(collection)
            .under(&Facet::All)
            .under(batch)
            .all()
            .past(last.as_ref(), Direction::Backward);
        let entries = self.db.scan(entries).backward().take(ENTRIES_AT_ONCE).await?;
        Ok(entries.into_iter().map(|((deleted_at, life), ())| (deleted_at, (batch.clone(), life))).collect())
    }

    async fn find(&self, collection: &CollectionName, id: TrashId) -> Result<(Address, LifeNumber)> {
        let entry = self.db.scan(TRASH_BY_ID.of(collection).under(&id).all()).first().await?;
        let (batch, life) = entry.ok_or_else(|| no_entry(id))?.key()?;
        Ok((Address::new(collection.clone(), batch), life))
    }

    pub async fn restore(&self, origin: &Origin, collection: &CollectionName, id: TrashId) -> Result<Committed> {
        let receipt = &self.receipts.of(origin, collection, || ("undelete", id));
        let restore = || async {
            let (address, life) = self.find(collection, id).await?;
            let row = || COLLECTIONS.rows().at(collection).watched();
            let plan = |mutation, row| self.plan_restore(mutation, row, id, &origin.actor, receipt);
            self.heads.mutate_life((&address, life), row, plan).await?.ok_or_else(|| no_entry(id))
        };
        let outcome = receipt.once(self.remover.making_room(collection, restore)).await?;
        Committed::first_or_repeated(&self.reader, collection, outcome).await
    }

    async fn plan_restore(
        &self,
        mut mutation: Mutation,
        collection: Seen<CollectionRow>,
        id: TrashId,
        actor: &Actor,
        receipt: &Receipt<'_>,
    ) -> Result<Plan<Committed>> {
        receipt.check_unused().await?;
        let address = mutation.address.clone();
        let delay = trash_delay_of(collection.value.as_ref());
        let trashed = entry_in(&mutation, id, &delay)?.clone();
        if mutation.visible().is_ok() {
            let advice = "delete that one first, which moves it to the trash";
            return Err(Refusal::Conflict.because(format!("there is another batch {} now; {advice}", address.batch)));
        }
        let Some(attributes) = self.heads.attributes(&address, &trashed.life, mutation.before.revision).await? else {
            return Ok(Plan::Again);
        };
        mutation.trash_if_expired(&delay);
        mutation.undelete(trashed, attributes, actor);
        mutation.write.expect(&collection);
        let policy = policy_of(&address.collection, collection.value)?;
        mutation.quota = self.collections.quota(&address.collection, &policy).await?.map(Quota::for_restoring);
        mutation.check_quota(0)?;
        let committed = Committed::new(mutation.batch(), Vec::new(), true);
        receipt.record(&mut mutation.write, committed.answer());
        Ok(mutation.finish(committed))
    }

    pub async fn erase(&self, origin: &Origin, collection: &CollectionName, id: TrashId) -> Result<()> {
        let receipt = &self.receipts.of(origin, collection, || ("erase", id));
        let erasing = async {
            let (address, life) = self.find(collection, id).await?;
            let plan = |mut mutation: Mutation, row: Option<CollectionRow>| async move {
                receipt.check_unused().await?;
                let trashed = entry_in(&mutation, id, &trash_delay_of(row.as_ref()))?;
                trashed.life.check_erasable(&mutation.address, mutation.now)?;
                mutation.erase(life, &origin.actor, mutation.now);
                receipt.record(&mut mutation.write, Answer::Done);
                Ok(mutation.finish(()))
            };
            let row = || COLLECTIONS.rows().at(collection);
            self.heads.mutate_life((&address, life), row, plan).await?.ok_or_else(|| no_entry(id))
        };
        receipt.once(erasing).await.map(drop)
    }

    /// Erases every entry, unless any is held.
    pub async fn empty(&self, actor: &Actor, collection: &CollectionName) -> Result<()> {
        let entries = TRASH_BY_BATCH.of(collection);
        if let Some(held) = self.db.scan(entries.under(&Facet::Held).all()).first().await? {
            return Err(Refusal::Retained.because(format!("the batch {} in the trash is on hold", held.key()?.0)));
        }
        let mut entries = self.db.scan(entries.under(&Facet::All).all());
        while !entries.is_finished() {
            let few = entries.take(ENDED_AT_ONCE).await?;
            let erase =
                |((batch, (_, life)), ())| self.erase_life(actor, Address::new(collection.clone(), batch), life);
            try_join_all(few.into_iter().map(erase).collect_vec()).await?;
        }
        Ok(())
    }

    async fn erase_life(&self, actor: &Actor, address: Address, life: LifeNumber) -> Result<()> {
        let plan = |mut mutation: Mutation, ()| async move {
            if !mutation.ended.contains_key(&life) {
                return Ok(Plan::Done(()));
            }
            mutation.life().check_erasable(&mutation.address, mutation.now)?;
            mutation.erase(life, actor, mutation.now);
            Ok(mutation.finish(()))
        };
        self.heads.mutate_life((&address, life), || (), plan).await.map(drop)
    }
}
