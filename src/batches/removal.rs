//! Deleting, expiring, and erasing what the trash has kept for long enough. Each takes something out of every read at
//! once, and leaves its rows and bytes to the workers.

use std::sync::Arc;

use futures_util::future::try_join_all;
use itertools::Itertools;

use super::{Annotations, Heads, Mutation, commit::check_batch_tag, no_batch};
use crate::{
    collections::trash_delay_of,
    db::{Db, Plan, Range},
    error::{Refusal, Result},
    memory::Memory,
    model::{Actor, Address, Clock, CollectionName, Origin, Precondition, Time, TrashDelay, TrashReason},
    receipts::Receipts,
    schema::{Answer, BATCHES_BY_EXPIRY, COLLECTIONS, CollectionRow, LifeNumber, LifeOfBatch, TRASH_BY_WAIT},
};

/// So many batches are ended side by side, and share their syncs.
pub(super) const ENDED_AT_ONCE: usize = 16;

pub struct Remover {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub annotations: Annotations,
    pub receipts: Receipts,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    ToTrash,
    /// It also erases what the trash has under the id.
    Purge,
}

impl Remover {
    pub async fn delete(
        &self,
        origin: &Origin,
        address: &Address,
        deletion: Deletion,
        precondition: &Precondition,
    ) -> Result<()> {
        let verb = if deletion == Deletion::Purge { "purge batch" } else { "delete" };
        let receipt = &self.receipts.of(origin, &address.collection, || (verb, &address.batch, precondition));
        let collection = |_| COLLECTIONS.rows().at(&address.collection);
        let deleting = self.heads.mutate_with(address, collection, |mut mutation, collection| async move {
            receipt.check_unused().await?;
            if deletion == Deletion::ToTrash {
                mutation.visible()?;
            } else if !self.heads.read_ended(&mut mutation).await? {
                return Ok(Plan::Again);
            }
            mutation.kept_lives().next().ok_or_else(|| no_batch(address))?;
            check_batch_tag(precondition, address, mutation.visible().ok())?;
            mutation.check_all_erasable()?;

            let delay = trash_delay_of(collection.as_ref());
            if !mutation.trash_if_expired(&delay) && mutation.head.life.is_some() {
                mutation.trash(TrashReason::Deleted, &origin.actor, &delay);
            }
            if deletion == Deletion::Purge {
                let lives = mutation.kept_lives().map(|life| life.number).collect_vec();
                lives.into_iter().for_each(|life| mutation.erase(life, &origin.actor, mutation.now));
            }
            receipt.record(&mut mutation.write, Answer::Done);
            Ok(mutation.finish(()))
        });
        receipt.once(deleting).await.map(drop)
    }

    /// Moves a batch to the trash if its time is up, and tells whether it did.
    pub async fn expire(&self, address: &Address) -> Result<bool> {
        let plan = |mut mutation: Mutation, collection: Option<CollectionRow>| async move {
            let has_expired = mutation.trash_if_expired(&trash_delay_of(collection.as_ref()));
            Ok(if has_expired { mutation.finish(true) } else { Plan::Done(false) })
        };
        self.heads.mutate_with(address, |_| COLLECTIONS.rows().at(&address.collection), plan).await
    }

    /// Erases a life if its time in the trash is up, and tells whether it did.
    pub async fn erase_if_due(&self, address: &Address, life: LifeNumber) -> Result<bool> {
        let plan = |mut mutation: Mutation, collection: Option<CollectionRow>| async move {
            let delay = trash_delay_of(collection.as_ref());
            let erase_at = mutation.ended.get(&life).and_then(|row| row.trashed()?.erase_at(&delay));
            let Some(erase_at) = erase_at.filter(|erase_at| *erase_at <= mutation.now) else {
                return Ok(Plan::Done(false));
            };
            mutation.erase(life, &Actor::server(), erase_at);
            Ok(mutation.finish(true))
        };
        let collection = || COLLECTIONS.rows().at(&address.collection);
        Ok(self.heads.mutate_life((address, life), collection, plan).await?.unwrap_or(false))
    }

    /// Runs a write again for as long as it is refused and there is something due to go whose room it could have.
    pub async fn making_room<T, F>(&self, collection: &CollectionName, write: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut batches = ENDED_AT_ONCE;
        loop {
            let outcome = write().await;
            let refusal = outcome.as_ref().err().and_then(|error| error.refusal());
            let lacks_room = matches!(refusal, Some(Refusal::QuotaExceeded | Refusal::NotEmpty));
            if !lacks_room || Box::pin(self.end_some(collection, batches)).await? == 0 {
                return outcome;
            }
            batches = (2 * batches).min(4096);
        }
    }

    /// Does now what the clock has made due, so that the rows of the trash say what is in it.
    pub(super) async fn catch_up(&self, collection: &CollectionName) -> Result<()> {
        while self.end_some(collection, 4096).await? > 0 {}
        Ok(())
    }

    /// Returns how many batches it has expired or erased.
    async fn end_some(&self, collection: &CollectionName, limit: usize) -> Result<usize> {
        let now = self.clock.now();
        let address = |batch| Address::new(collection.clone(), batch);
        let expired = self.db.scan(BATCHES_BY_EXPIRY.of(collection).all().through(&now)).take(limit).await?;
        let mut due = expired.into_iter().map(|((_, batch), _)| (address(batch), None)).collect_vec();
        let delay = trash_delay_of(self.db.get(COLLECTIONS.rows().at(collection)).await?.as_ref());
        for entries in due_in_trash(collection, &delay, now) {
            let entries = self.db.scan(entries).take(limit).await?;
            due.extend(entries.into_iter().map(|((_, (batch, life)), ())| (address(batch), Some(life))));
        }
        let mut ended = 0;
        for few in due.chunks(ENDED_AT_ONCE) {
            let ending = few.iter().map(|(address, life)| self.end(address, *life)).collect_vec();
            ended += try_join_all(ending).await?.into_iter().filter(|has_ended| *has_ended).count();
        }
        Ok(ended)
    }

    async fn end(&self, address: &Address, trashed: Option<LifeNumber>) -> Result<bool> {
        if let Some(life) = trashed { self.erase_if_due(address, life).await } else { self.expire(address).await }
    }
}

/// Returns the stretches of a collection's trash whose time is up.
pub fn due_in_trash(collection: &CollectionName, delay: &TrashDelay, now: Time) -> Vec<Range<(Time, LifeOfBatch), ()>> {
    delay.due(now).iter().map(|due| TRASH_BY_WAIT.of(collection).all().within(due)).collect()
}
