//! Holds a life's packs and aliases against the file rows that it still has.
//!
//! The scan of those rows needs no snapshot. A commit can only reuse a blob from a row that is alive, and puts it under
//! a higher version, where the scan has yet to come. So what the scan finds dead stays dead.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use itertools::Itertools;

use super::Erase;
use crate::{
    batches::{Mutation, Usage},
    db::Plan,
    error::{Error, Result},
    model::{Address, Digest, FileEntry, FileName, PackId},
    packs,
    schema::{ALIASES, Backlog, Cause, Life, PACKS, Pace, PackRow},
};

const TRAILERS_AT_ONCE: usize = 8;
const CHANGES_AT_ONCE: usize = 1000;

/// A pack that holds something dead.
struct Finding {
    pack: PackId,
    live_bytes: u64,
    pace: Pace,
}

impl Erase {
    pub(super) async fn take_census(&self, address: &Address, life: &Life, backlog: Backlog) -> Result<()> {
        let _memory = self.memory.reserve(life.metadata_bytes).await?;
        // These are listed first, or one that is committed in between would seem to have no rows.
        let mut packs = self.db.scan(PACKS.of(address).all()).all().await?;
        packs.retain(|(_, row)| row.life == life.number);
        let aliases = self.db.scan(ALIASES.of_life(address, life.number).all()).all().await?;
        let mut unused_aliases: HashSet<_> = aliases.into_iter().map(|(alias, ())| alias).collect();

        let mut usage = Usage::default();
        let mut contents = HashSet::new();
        let mut files = self.heads.files_after(address, life.number, 0);
        while let Some(FileEntry { name, file, .. }) = files.next().await? {
            usage.add(&file);
            unused_aliases.remove(&(file.lineage, name.clone()));
            contents.extend((backlog.cause == Cause::Purge).then_some((name, file.blob.blake3)));
        }

        let judgements =
            packs.iter().map(|(pack, row)| self.judge(*pack, row, &usage, backlog.cause, &contents)).collect_vec();
        let judged: Vec<_> = stream::iter(judgements).buffered(TRAILERS_AT_ONCE).collect().await;
        // A pack that cannot be judged keeps the backlog open, and does not hold up the others.
        let (findings, errors): (Vec<Option<Finding>>, Vec<Error>) = judged.into_iter().partition_result();
        for few in findings.into_iter().flatten().collect_vec().chunks(CHANGES_AT_ONCE) {
            let rows = |_| few.iter().map(|finding| PACKS.of(address).at(&finding.pack)).collect_vec();
            let plan = |mutation, rows| async move { Ok(self.plan_marks(mutation, life, backlog, few, rows)) };
            self.heads.mutate_with(address, rows, plan).await?;
        }
        for few in unused_aliases.into_iter().collect_vec().chunks(CHANGES_AT_ONCE) {
            self.heads.mutate(address, |mutation| self.plan_alias_removal(mutation, life, backlog, few)).await?;
        }
        errors.into_iter().next().map_or(Ok(()), Err)
    }

    async fn judge(
        &self,
        pack: PackId,
        row: &PackRow,
        usage: &Usage,
        cause: Cause,
        contents: &HashSet<(FileName, Digest)>,
    ) -> Result<Option<Finding>> {
        let live_bytes = usage.of(pack);
        let pace = match cause {
            _ if live_bytes == 0 => Pace::Prompt,
            Cause::Prune if live_bytes == row.live_bytes => return Ok(None),
            // Once half of a pack is dead, copying the rest costs no more than writing that half did.
            Cause::Prune if live_bytes > row.bytes / 2 => Pace::Gathered,
            Cause::Purge if live_bytes == row.bytes && !self.lists_other_than(pack, contents).await? => {
                return Ok(None);
            }
            Cause::Prune | Cause::Purge => Pace::Prompt,
        };
        Ok(Some(Finding { pack, live_bytes, pace }))
    }

    /// A trailer can name a purged file though no byte has died: an empty one, or one that has a twin.
    async fn lists_other_than(&self, pack: PackId, contents: &HashSet<(FileName, Digest)>) -> Result<bool> {
        match self.blobs.packs.trailer(pack).await {
            Ok(trailer) => Ok(trailer.files.into_iter().any(|file| !contents.contains(&(file.name, file.blake3)))),
            Err(packs::Error::Unreadable(_)) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }

    fn plan_marks(
        &self,
        mut mutation: Mutation,
        life: &Life,
        backlog: Backlog,
        findings: &[Finding],
        rows: Vec<Option<PackRow>>,
    ) -> Plan<()> {
        if !mutation.is_in_life(life.number) {
            return Plan::Done(());
        }
        for (Finding { pack, live_bytes, pace }, row) in findings.iter().zip(rows) {
            let Some(row) = row else { continue };
            let marked = row.needing_repack(backlog.since, *pace);
            mutation.shrink_pack(
                &self.blobs,
                *pack,
                &row,
                PackRow { live_bytes: row.live_bytes.min(*live_bytes), ..marked },
            );
        }
        mutation.finish(())
    }

    async fn plan_alias_removal(
        &self,
        mut mutation: Mutation,
        life: &Life,
        backlog: Backlog,
        aliases: &[(u64, FileName)],
    ) -> Result<Plan<()>> {
        let mut unused: HashSet<_> = aliases.iter().cloned().collect();
        // A rename may have taken one up again since the scan.
        let mut newer = self.heads.files_after(&mutation.address, life.number, life.version);
        while let Some(FileEntry { name, file, .. }) = newer.next().await? {
            unused.remove(&(file.lineage, name));
        }
        let table = ALIASES.of_life(&mutation.address, life.number);
        unused.iter().for_each(|alias| mutation.write.delete(table.at(alias)));
        mutation.schedule_compaction(backlog.since);
        Ok(mutation.finish(()))
    }
}
