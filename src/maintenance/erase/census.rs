//! Holds a life's packs, aliases and annotations against the file rows that it still has, and counts what its surplus costs.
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
    model::{Address, Digest, FileEntry, FileName, PackId, Version},
    packs,
    schema::{
        ALIASES, ATTRIBUTES, Backlog, Cause, Cost, FileRow, Life, PACKS, Pace, PackRow, REPLACED, ROW_BYTES, VERSIONS,
    },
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
    /// Returns what only the surplus needs.
    pub(super) async fn take_census(&self, address: &Address, life: &Life, backlog: Backlog) -> Result<Cost> {
        let _memory = self.memory.reserve(life.metadata_bytes).await?;
        // These are listed first, or one that is committed in between would seem to have no rows.
        let mut packs = self.db.scan(PACKS.of(address).all()).all().await?;
        packs.retain(|(_, row)| row.life == life.number);
        let aliases = self.db.scan(ALIASES.of_life(address, life.number).all()).all().await?;
        let mut unused_aliases: HashSet<_> = aliases.into_iter().map(|(alias, ())| alias).collect();
        let mut annotated = self.annotated_contents(address, life).await?;

        let (surplus, mut cost) = self.surplus_rows(address, life).await?;
        let mut surplus_files = Vec::new();
        let mut usage = Usage::default();
        let mut contents = HashSet::new();
        let mut files = self.heads.files_after(address, life.number, 0);
        while let Some(FileEntry { name, version, file }) = files.next().await? {
            if surplus.contains(&(version, name.clone())) {
                cost.metadata_bytes += FileRow::metadata_bytes(&name, &file);
                surplus_files.push((file.location, file.blob.size));
                annotated.meet_in_surplus(&file.blob.blake3);
            } else {
                usage.add(&file);
                annotated.meet(&file.blob.blake3);
            }
            unused_aliases.remove(&(file.lineage, name.clone()));
            contents.extend((backlog.cause == Cause::Purge).then_some((name, file.blob.blake3)));
        }

        cost.blob_bytes = surplus_files.into_iter().map(|(location, size)| usage.add_blob(location, size)).sum();
        cost.blob_bytes += annotated.surplus_bytes();
        self.erase_annotations(address, life, annotated, backlog.since).await?;

        let judgements =
            packs.iter().map(|(pack, row)| self.judge(*pack, row, &usage, backlog.cause, &contents)).collect_vec();
        let judged: Vec<_> = stream::iter(judgements).buffered(TRAILERS_AT_ONCE).collect().await;
        // A pack that cannot be judged keeps the backlog open, and does not hold up the others.
        let (findings, errors): (Vec<Option<Finding>>, Vec<Error>) = judged.into_iter().partition_result();
        for few in findings.into_iter().flatten().collect_vec().chunks(CHANGES_AT_ONCE) {
            let rows = || few.iter().map(|finding| PACKS.of(address).at(&finding.pack)).collect_vec();
            let plan = |mutation, rows| async move { Ok(self.plan_marks(mutation, backlog, few, rows)) };
            self.heads.mutate_life((address, life.number), rows, plan).await?;
        }
        for few in unused_aliases.into_iter().collect_vec().chunks(CHANGES_AT_ONCE) {
            let plan = |mutation, ()| self.plan_alias_removal(mutation, life, backlog, few);
            self.heads.mutate_life((address, life.number), || (), plan).await?;
        }
        errors.into_iter().next().map_or(Ok(cost), Err)
    }

    /// Returns the file rows that only the surplus shows, and what its other rows cost.
    async fn surplus_rows(&self, address: &Address, life: &Life) -> Result<(HashSet<(Version, FileName)>, Cost)> {
        let Some(kept) = life.surplus.map(|surplus| surplus.kept_version) else { return Ok(Default::default()) };
        let mut metadata_bytes = life.versions_before(kept) * ROW_BYTES;
        let first_kept = self.db.get(VERSIONS.of_life(address, life.number).at(&kept)).await?;
        let kept_attributes = first_kept.map_or(0, |row| row.attributes.version);
        let mut attributes = self.db.scan(ATTRIBUTES.of_life(address, life.number).all().before(&kept_attributes));
        while let Some(entry) = attributes.next().await? {
            metadata_bytes += entry.value()?.0.bytes() as u64;
        }
        let replaced = self.db.scan(REPLACED.of_life(address, life.number).all().through(&kept)).all().await?;
        let files = replaced.into_iter().map(|((_, name), since)| (since, name)).collect();
        Ok((files, Cost { blob_bytes: 0, metadata_bytes }))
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
        backlog: Backlog,
        findings: &[Finding],
        rows: Vec<Option<PackRow>>,
    ) -> Plan<()> {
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
