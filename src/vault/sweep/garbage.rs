//! The only place where a published pack is deleted.

use std::time::Duration;

use futures_util::future::try_join_all;

use super::{AT_ONCE, SweepReport};
use crate::{
    index::Op,
    model::{PackId, RandomId},
    packs::Packs,
    vault::{
        Address, Result, Vault,
        head::Head,
        keys::Global,
        loose::{self, LoosePack},
        rows::{Stored, encode, put},
        whole::Fence,
    },
};

/// A lost journal tail would make a committed pack look abandoned, so there is time to notice.
const ABANDONED_AFTER: Duration = Duration::from_hours(7 * 24);

impl Vault {
    pub(super) async fn delete_garbage(&self, dry_run: bool, report: &mut SweepReport) -> Result<()> {
        let path = Global::LoosePack.path();
        let mut scan = self.scan(path.range());
        while let Some(rows) = scan.next().await? {
            let mut due = Vec::new();
            for (key, value) in rows {
                let (pack, stored) = (RandomId(path.rest(&key).array()?), Stored::new(key, Some(value))?);
                match &stored.value {
                    Some(state) if self.is_due(state).await? => due.push((pack, stored)),
                    Some(LoosePack::Garbage { .. }) => report.waiting_packs += 1,
                    _ => {}
                }
            }
            for group in due.chunks(AT_ONCE) {
                let fence = self.fetch_one::<Fence>(Global::Fence.path().0).await?;
                if fence.value.iter().flatten().any(|(_, until)| *until > self.now()) {
                    report.waiting_packs += group.len() as u64;
                    continue;
                }
                let deletions = group.iter().map(|(pack, stored)| self.delete_pack(*pack, stored, &fence, dry_run));
                for freed in try_join_all(deletions).await?.into_iter().flatten() {
                    report.deleted_packs += 1;
                    report.freed_bytes += freed;
                }
            }
        }
        Ok(())
    }

    async fn is_due(&self, state: &LoosePack) -> Result<bool> {
        let now = self.now();
        Ok(match state {
            LoosePack::Claimed => true,
            LoosePack::Garbage { due } => *due <= now,
            LoosePack::Pending { since, .. } if since.plus(ABANDONED_AFTER) <= now => true,
            // What an interrupted upload left must not outlast the erasure of its batch.
            LoosePack::Pending { since, collection, batch: Some(batch) } if since.plus(self.settings.grace) <= now => {
                let head = self.fetch_one::<Head>(Address::new(collection.clone(), batch.clone()).head()).await?;
                head.value.and_then(|head| head.erased_at) > Some(*since)
            }
            LoosePack::Pending { .. } => false,
        })
    }

    /// Returns the bytes freed, or `None` if a commit or a snapshot came first.
    async fn delete_pack(
        &self,
        pack: PackId,
        row: &Stored<LoosePack>,
        fence: &Stored<Fence>,
        dry_run: bool,
    ) -> Result<Option<u64>> {
        let (key, claimed) = (loose::key(pack), LoosePack::Claimed);
        if !dry_run && !self.write(vec![fence.unchanged(), row.unchanged(), put(key.clone(), &claimed)]).await? {
            return Ok(None);
        }
        let size = self.packs.storage.size(&Packs::path(pack)).await?;
        if !dry_run {
            self.packs.delete(pack).await?;
            self.write(vec![Op::Expect(key.clone(), Some(encode(&claimed))), Op::Delete(key)]).await?;
        }
        Ok(size)
    }
}
