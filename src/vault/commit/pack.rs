//! Makes a plan's new bytes durable, as one pack.

use itertools::Itertools;

use super::{Commit, plan::Plan};
use crate::{
    model::{Blob, File},
    vault::{
        Result, Vault,
        mutation::Mutation,
        rows::{PackRow, put},
        totals::{Quota, over_quota},
    },
};

/// Downloads go in name order. Files that arrived in shorter runs of that order are sorted by one more copy.
const SHORTEST_RUN_BYTES: u64 = 64 << 10;
const FEW_RUNS: usize = 8;

fn is_new(file: &File) -> bool {
    file.blob.size > 0 && file.location.is_none()
}

impl Vault {
    /// Gives every new file its location, and adds the pack's adoption to the mutation.
    pub(super) async fn store_new_blobs(
        &self,
        commit: &mut Commit<'_>,
        plan: &mut Plan,
        mutation: &mut Mutation,
        quota: Option<Quota>,
    ) -> Result<()> {
        let new_files = plan.changes.values().flatten().filter(|file| is_new(file));
        let blobs: Vec<Blob> = new_files.map(|file| file.blob).unique_by(|blob| blob.blake3).collect();
        self.release(commit.pack.take_if(|pack| !pack.holds_exactly(&blobs))).await;
        if blobs.is_empty() {
            return Ok(());
        }
        let (address, bytes) = (&mutation.address, blobs.iter().map(|blob| blob.size).sum::<u64>());
        let reserved: u64 = commit.attached.iter().flatten().map(|upload| upload.length()).sum();
        if quota.is_some_and(|quota| bytes.saturating_sub(reserved) > quota.free_bytes) {
            return Err(over_quota(&address.collection));
        }
        let pack = match &mut commit.pack {
            Some(pack) => pack,
            None => {
                let spool = &mut commit.staging.draft;
                let runs = spool.runs(&blobs);
                let is_scattered = runs > FEW_RUNS && bytes / (runs as u64) < SHORTEST_RUN_BYTES;
                let mut copy = None;
                let draft = if commit.spool_is_sealed || bytes != spool.blob_bytes() || is_scattered {
                    copy.insert(spool.select(&blobs).await?)
                } else {
                    commit.spool_is_sealed = true;
                    spool
                };
                let written = plan.changes.iter().filter_map(|(name, file)| Some((name, file.as_ref()?)));
                let unplaced = written.filter(|(_, file)| file.location.is_none());
                let files = unplaced.map(|(name, file)| (name.clone(), file.blob, mutation.now)).collect();
                commit.pack.insert(self.publish((&address.collection, Some(&address.batch)), draft, files).await?)
            }
        };
        for file in plan.changes.values_mut().flatten().filter(|file| is_new(file)) {
            file.location = pack.location(&file.blob);
        }
        mutation.ops.extend(pack.adoption());
        mutation.ops.push(put(address.pack(pack.id), &PackRow { bytes, version: mutation.head.version + 1 }));
        mutation.head.stored_bytes += bytes;
        mutation.quota = quota;
        Ok(())
    }
}
