//! Deleting, expiring and pruning. Each takes something out of every read at once, and leaves its rows and bytes to
//! the workers.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::{Heads, commit::check_batch_tag, heads::lost_row};
use crate::{
    db::{Db, Plan},
    error::{Refusal, Result},
    memory::Memory,
    model::{Action, Actor, Address, Clock, CollectionName, Origin, Precondition, Version},
    receipts::Receipts,
    schema::{Answer, BATCHES_BY_EXPIRY, COLLECTIONS, Cause, Life, VERSIONS},
};

/// So many batches are expired side by side, and share their syncs.
const EXPIRED_AT_ONCE: usize = 16;

pub struct Remover {
    pub db: Db,
    pub clock: Clock,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub receipts: Receipts,
}

impl Remover {
    pub async fn delete(&self, origin: &Origin, address: &Address, precondition: &Precondition) -> Result<()> {
        let receipt = &self.receipts.of(origin, &address.collection, || ("delete", &address.batch, precondition));
        let deleting = self.heads.mutate(address, |mut mutation| async move {
            receipt.check_unused().await?;
            let life = mutation.visible()?;
            check_batch_tag(precondition, address, Some(life))?;
            life.check_erasable(address, mutation.now)?;
            mutation.end_life(Action::Delete, &origin.actor);
            receipt.record(&mut mutation.write, Answer::Done);
            Ok(mutation.finish(()))
        });
        receipt.once(deleting).await.map(drop)
    }

    /// Ends a batch if its time is up, and tells whether it did.
    pub async fn expire(&self, address: &Address) -> Result<bool> {
        self.heads
            .mutate(address, |mut mutation| async move {
                if mutation.before.life.is_none() || mutation.visible().is_ok() {
                    return Ok(Plan::Done(false));
                }
                mutation.end_life(Action::Expire, &Actor::server());
                Ok(mutation.finish(true))
            })
            .await
    }

    /// Runs a write again for as long as it is refused and there are expired batches whose room it could have.
    pub async fn making_room<T, F>(&self, collection: &CollectionName, write: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut batches = EXPIRED_AT_ONCE;
        loop {
            let outcome = write().await;
            let refusal = outcome.as_ref().err().and_then(|error| error.refusal());
            let lacks_room = matches!(refusal, Some(Refusal::QuotaExceeded | Refusal::NotEmpty));
            if !lacks_room || self.expire_some(collection, batches).await? == 0 {
                return outcome;
            }
            batches = (2 * batches).min(4096);
        }
    }

    /// Returns how many were due.
    async fn expire_some(&self, collection: &CollectionName, limit: usize) -> Result<usize> {
        let due = self.db.scan(BATCHES_BY_EXPIRY.of(collection).all().through(&self.clock.now())).take(limit).await?;
        let addresses: Vec<_> =
            due.into_iter().map(|((_, batch), _)| Address::new(collection.clone(), batch)).collect();
        for few in addresses.chunks(EXPIRED_AT_ONCE) {
            try_join_all(few.iter().map(|address| self.expire(address))).await?;
        }
        Ok(addresses.len())
    }

    /// Applies `keep_versions`, and returns how many versions went. A dry run only counts them.
    pub async fn prune(&self, address: &Address, is_dry_run: bool) -> Result<u64> {
        let collection = |_| COLLECTIONS.rows().at(&address.collection).watched();
        self.heads
            .mutate_with(address, collection, |mut mutation, collection| async move {
                let keep = collection.value.as_ref().and_then(|row| row.policy.keep_versions);
                let (Some(keep), Ok(life)) = (keep, mutation.visible()) else { return Ok(Plan::Done(0)) };
                let generation = (life.generation + 1).saturating_sub(keep.get());
                if generation <= life.oldest_generation || life.check_erasable(address, mutation.now).is_err() {
                    return Ok(Plan::Done(0));
                }
                let oldest = life.oldest_version;
                let (kept, generation) = self.first_version_from(address, life, generation).await?;
                if is_dry_run {
                    return Ok(Plan::Done(kept - oldest));
                }
                mutation.life_mut().oldest_version = kept;
                mutation.life_mut().oldest_generation = generation;
                mutation.head.erasures += 1;
                mutation.schedule_erasure(Cause::Prune, mutation.now);
                mutation.write.expect(&collection);
                let event = mutation.event(Action::Prune, &Actor::server());
                mutation.record(event.saying(format!("versions {oldest} to {}", kept - 1)));
                Ok(mutation.finish(kept - oldest))
            })
            .await
    }

    /// Returns the first version that is of this generation or a later one, and its generation.
    async fn first_version_from(&self, address: &Address, life: &Life, generation: u64) -> Result<(Version, u64)> {
        let mut versions = self.db.scan(VERSIONS.of_life(address, life.number).all().from(&life.oldest_version));
        while let Some(entry) = versions.next().await? {
            let (version, row) = entry.decode()?;
            if row.generation >= generation {
                return Ok((version, row.generation));
            }
        }
        Err(lost_row(address))
    }
}
