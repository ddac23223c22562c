//! `keep_versions`. The versions beyond it are a life's *surplus*, and each is pruned once it has been superseded for
//! as long as the trash keeps things.

use super::{Mutation, Remover, heads::lost_row};
use crate::{
    collections::trash_delay_of,
    db::{Plan, Seen},
    error::Result,
    model::{Action, Actor, Address, Time, Version},
    schema::{COLLECTIONS, Cause, CollectionRow, Life, Surplus, VERSIONS, VersionRow},
};

/// A version and its generation.
type Mark = (Version, u64);

impl Remover {
    /// Returns how many versions went. A dry run only counts them.
    pub async fn prune(&self, address: &Address, is_dry_run: bool) -> Result<u64> {
        let collection = |_| COLLECTIONS.rows().at(&address.collection).watched();
        let plan = |mutation, collection| async move {
            Ok(match self.plan_prune(mutation, collection).await? {
                Plan::Write(_, versions) if is_dry_run => Plan::Done(versions),
                plan => plan,
            })
        };
        self.heads.mutate_with(address, collection, plan).await
    }

    async fn plan_prune(&self, mut mutation: Mutation, collection: Seen<CollectionRow>) -> Result<Plan<u64>> {
        let Mutation { ref address, now, .. } = mutation;
        let Some(life) = mutation.visible().ok().filter(|life| life.check_erasable(address, now).is_ok()) else {
            return Ok(Plan::Done(0));
        };
        let keep_versions = collection.value.as_ref().map_or(u64::MAX, CollectionRow::keep_versions);
        let delay = trash_delay_of(collection.value.as_ref());
        let (kept_version, kept_generation) = self.first_kept(address, life, keep_versions).await?;
        let is_due = |superseded_at| life.erase_at(superseded_at, &delay) <= now;
        let ((oldest, oldest_generation), waiting_since) =
            self.first_waiting(address, life, kept_version, is_due).await?;
        let cost = life.surplus.map(|surplus| surplus.cost).unwrap_or_default();
        let surplus = waiting_since.map(|since| Surplus { keep_versions, kept_version, kept_generation, since, cost });
        let pruned = life.versions_before(oldest);
        if pruned == 0 && surplus == life.surplus {
            return Ok(Plan::Done(0));
        }

        let note = format!("versions {} to {}", life.oldest_version, oldest - 1);
        let life = mutation.life_mut();
        life.oldest_version = oldest;
        life.oldest_generation = oldest_generation;
        life.surplus = surplus;
        // The erase worker also counts what the surplus costs.
        mutation.schedule_erasure(Cause::Prune, now);
        mutation.write.expect(&collection);
        if pruned > 0 {
            mutation.head.erasures += 1;
            mutation.record(mutation.event(Action::Prune, &Actor::server()).saying(note));
        }
        Ok(mutation.finish(pruned))
    }

    /// Returns the first version that is within `keep_versions`.
    async fn first_kept(&self, address: &Address, life: &Life, keep_versions: u64) -> Result<Mark> {
        let generation = (life.generation + 1).saturating_sub(keep_versions);
        let known = life.surplus.filter(|surplus| surplus.kept_generation <= generation);
        let start = known.map_or(life.oldest_version, |surplus| surplus.kept_version);
        let mut versions = self.db.scan(VERSIONS.of_life(address, life.number).all().from(&start));
        while let Some(entry) = versions.next().await? {
            let (version, row) = entry.decode()?;
            if row.generation >= generation {
                return Ok((version, row.generation));
            }
        }
        Err(lost_row(address))
    }

    /// Returns the first version that may not go yet, and when it was superseded if it is below `kept`.
    async fn first_waiting(
        &self,
        address: &Address,
        life: &Life,
        kept: Version,
        is_due: impl Fn(Time) -> bool,
    ) -> Result<(Mark, Option<Time>)> {
        let mut oldest = (life.oldest_version, life.oldest_generation);
        let mut later = self.db.scan(VERSIONS.of_life(address, life.number).all().after(&oldest.0).through(&kept));
        while let Some(entry) = later.next().await? {
            let (version, VersionRow { at, clock, generation, .. }) = entry.decode()?;
            let made_at = clock.unwrap_or(at);
            if !is_due(made_at) {
                return Ok((oldest, Some(made_at)));
            }
            oldest = (version, generation);
        }
        Ok((oldest, None))
    }
}
