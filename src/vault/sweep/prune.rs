//! `keep_versions`: moves a batch's oldest readable version up.

use futures_util::future::try_join_all;

use super::AT_ONCE;
use crate::{
    index::KeyRange,
    model::{Actor, CollectionName},
    vault::{
        Action, Address, Result, Vault, VersionRow,
        collections::CollectionRow,
        keys::{self, Kind, Tag},
        rows::decode,
    },
};

impl Vault {
    /// Returns how many versions went.
    pub(super) async fn prune_collection(&self, collection: &CollectionName, keep: u64, dry_run: bool) -> Result<u64> {
        let path = &Kind::ByGenerations.of(collection);
        let over_limit = path.range().from(path.clone().number(keep).range().end);
        let (mut scan, mut pruned) = (self.scan(over_limit).in_pages_of(AT_ONCE), 0);
        while let Some(rows) = scan.next().await? {
            let prunes = rows.into_iter().map(|(key, _)| async move {
                let mut fields = path.rest(&key);
                fields.number()?;
                self.prune(&Address::new(collection.clone(), fields.batch()?), dry_run).await
            });
            pruned += try_join_all(prunes).await?.into_iter().sum::<u64>();
        }
        Ok(pruned)
    }

    async fn prune(&self, address: &Address, dry_run: bool) -> Result<u64> {
        let mut race = self.turns.race(address).await;
        loop {
            let mut mutation = self.begin(address).await?;
            let collection = self.fetch_one::<CollectionRow>(keys::collection(&address.collection)).await?;
            let Some(keep) = collection.value.as_ref().and_then(|row| row.policy.keep_versions) else { return Ok(0) };
            let (head, now) = (&mut mutation.head, mutation.now);
            let generation = (head.generation + 1).saturating_sub(keep.get());
            if generation <= head.oldest_generation || !head.is_visible(now) || head.retention.obstacle(now).is_some() {
                return Ok(0);
            }
            let (path, oldest) = (address.rows(Tag::Version), head.oldest_version);
            let mut versions =
                self.scan(KeyRange { start: address.version(oldest), end: address.version(head.version + 1) });
            while head.oldest_generation < generation
                && let Some(rows) = versions.next().await?
            {
                for (key, value) in rows {
                    if head.oldest_generation < generation {
                        head.oldest_version = path.rest(&key).number()?;
                        head.oldest_generation = decode::<VersionRow>(&value)?.generation;
                    }
                }
            }
            let kept = head.oldest_version;
            mutation.leave_untidy();
            mutation.ops.push(collection.unchanged());
            let event = mutation.event(Action::Prune, &Actor::server());
            mutation.record(&event.saying(format!("versions {oldest} to {}", kept - 1)));
            if dry_run || self.apply(mutation).await? {
                return Ok(kept - oldest);
            }
            race.lost().await?;
        }
    }
}
