//! Leases on snapshot names. No pack is claimed for deletion while one is held.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    model::{RandomId, SnapshotName, Time},
    vault::{Refusal, Result, Vault, keys::Global, rows::put, turns::Retries},
};

/// How long a holder that has died keeps the sweeper waiting.
pub const LEASE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    name: SnapshotName,
    holder: RandomId,
}

/// Each lease with its end.
pub type Fence = Vec<(Lease, Time)>;

impl Vault {
    /// `None` while someone else holds this name.
    pub async fn lease(&self, name: &SnapshotName) -> Result<Option<Lease>> {
        let lease = Lease { name: name.clone(), holder: RandomId::generate() };
        let taken = self.change_fence(|fence, now| {
            fence.retain(|(_, until)| *until > now);
            let is_free = fence.iter().all(|(held, _)| held.name != *name);
            fence.push((lease.clone(), now.plus(LEASE)));
            is_free
        });
        Ok(taken.await?.then_some(lease))
    }

    /// Fails if the lease has lapsed: packs may have gone, or the unfinished snapshot been cleaned up.
    pub async fn renew(&self, lease: &Lease) -> Result<()> {
        let renewed = self.change_fence(|fence, now| {
            let held = fence.iter_mut().find(|(held, until)| held == lease && *until > now);
            held.map(|(_, until)| *until = now.plus(LEASE)).is_some()
        });
        match renewed.await? {
            true => Ok(()),
            false => Err(Refusal::Busy.because("the server stalled for too long while it took the snapshot")),
        }
    }

    pub async fn end_lease(&self, lease: &Lease) -> Result<()> {
        let ended = self.change_fence(|fence, _| {
            fence.retain(|(held, _)| held != lease);
            true
        });
        ended.await.map(drop)
    }

    /// Writes nothing where `change` returns `false`.
    async fn change_fence(&self, change: impl Fn(&mut Fence, Time) -> bool) -> Result<bool> {
        let mut retries = Retries::default();
        loop {
            let stored = self.fetch_one::<Fence>(Global::Fence.path().0).await?;
            let mut fence = stored.value.clone().unwrap_or_default();
            if !change(&mut fence, self.now()) {
                return Ok(false);
            } else if self.write(vec![stored.unchanged(), put(stored.key.clone(), &fence)]).await? {
                return Ok(true);
            }
            retries.lost().await?;
        }
    }
}
