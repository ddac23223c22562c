//! Makes a commit's new bytes durable, as one pack.

use itertools::Itertools;

use super::{Committer, Progress, plan::Changes};
use crate::{
    batches::Mutation,
    blobs::{Destination, Published, trailer_file},
    error::Result,
    model::{Blob, File},
};

/// Downloads go in name order. Files that arrived in shorter runs of that order are sorted by one more copy.
const SHORTEST_RUN_BYTES: u64 = 64 << 10;
const FEW_RUNS: usize = 8;

fn is_new(file: &File) -> bool {
    file.blob.size > 0 && file.location.is_none()
}

impl Committer {
    /// Gives every new file its location, and adds the pack's adoption to the mutation.
    pub(super) async fn store_new_blobs(
        &self,
        progress: &mut Progress,
        changes: &mut Changes,
        mutation: &mut Mutation,
    ) -> Result<()> {
        let new_files = changes.files.values().flatten().filter(|file| is_new(file));
        let blobs: Vec<Blob> = new_files.map(|file| file.blob).unique_by(|blob| blob.blake3).collect();
        self.blobs.release(progress.pack.take_if(|pack| !pack.holds_exactly(&blobs))).await;
        if blobs.is_empty() {
            return Ok(());
        }
        mutation.check_quota(blobs.iter().map(|blob| blob.size).sum())?;
        let pack = match progress.pack.take() {
            Some(pack) => pack,
            None => self.publish(progress, &blobs, changes, mutation).await?,
        };
        for file in changes.files.values_mut().flatten().filter(|file| is_new(file)) {
            file.location = pack.location(&file.blob);
        }
        pack.adopt(&mut mutation.write);
        mutation.set_pack(pack.id, None, Some(&pack.row(mutation.life().number)));
        progress.pack = Some(pack);
        Ok(())
    }

    async fn publish(
        &self,
        progress: &mut Progress,
        blobs: &[Blob],
        changes: &Changes,
        mutation: &Mutation,
    ) -> Result<Published> {
        let spool = &mut progress.staging.draft;
        let bytes: u64 = blobs.iter().map(|blob| blob.size).sum();
        let runs = spool.runs(blobs);
        let is_scattered = runs > FEW_RUNS && bytes / (runs as u64) < SHORTEST_RUN_BYTES;
        let mut copy = None;
        let draft = if progress.is_sealed || bytes != spool.blob_bytes() || is_scattered {
            copy.insert(spool.select(blobs).await?)
        } else {
            progress.is_sealed = true;
            spool
        };
        let written = changes.files.iter().filter_map(|(name, file)| Some((name, file.as_ref()?)));
        let unplaced = written.filter(|(_, file)| file.location.is_none());
        let written_at = mutation.ordering_time();
        let files =
            unplaced.map(|(name, file)| trailer_file(name, file.blob, draft.offset(&file.blob), written_at)).collect();
        self.blobs.publish(Destination::batch(&mutation.address, mutation.head.erasures), draft, files).await
    }
}
