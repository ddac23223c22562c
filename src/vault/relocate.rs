//! Moves a batch's blobs to a new pack without changing any version. Repacking and healing both end here.

use std::{collections::HashSet, time::Duration};

use super::{
    Address, Result, Vault,
    keys::Tag,
    loose::{self, Published},
    mutation::Mutation,
    rows::{PackRow, decode, put},
};
use crate::{
    index::{Key, Op},
    model::{File, FileEntry, PackId},
};

/// Erased bytes must be off the disk within a day, whatever the grace.
const LONGEST_STAY: Duration = Duration::from_hours(23);

impl Vault {
    /// The file rows, of all versions, whose bytes are in these packs.
    pub(super) async fn rows_in(&self, address: &Address, packs: &HashSet<PackId>) -> Result<Vec<FileEntry>> {
        let path = address.rows(Tag::File);
        let (mut scan, mut entries) = (self.scan(path.range()), Vec::new());
        while let Some(rows) = scan.next().await? {
            for (key, value) in rows {
                let file: File = decode(&value)?;
                if file.location.is_some_and(|location| packs.contains(&location.pack)) {
                    let mut fields = path.rest(&key);
                    entries.push(FileEntry { version: fields.number()?, name: fields.name()?, file });
                }
            }
        }
        Ok(entries)
    }

    /// Points the rows in `old` at `new` wherever that has their blob, and lists each old pack that this empties as
    /// garbage. Returns the packs that are still in use.
    pub(super) async fn relocate(
        &self,
        mutation: &mut Mutation,
        old: &HashSet<PackId>,
        new: Option<&Published>,
    ) -> Result<HashSet<PackId>> {
        let (address, head, mut in_use) = (&mutation.address, &mut mutation.head, HashSet::new());
        for FileEntry { name, version, file } in self.rows_in(address, old).await? {
            match new.and_then(|pack| pack.location(&file.blob)) {
                // The sweeper may be deleting a pruned row just now, so a put must not bring it back.
                Some(location) => {
                    let key = address.file(version, &name);
                    mutation.ops.push(Op::Expect(key.clone(), Some(super::rows::encode(&file))));
                    mutation.ops.push(put(key, &File { location: Some(location), ..file }));
                }
                None => in_use.extend(file.location.map(|location| location.pack)),
            }
        }
        if let Some(pack) = new {
            mutation.ops.extend(pack.adoption());
            mutation.ops.push(put(address.pack(pack.id), &PackRow { bytes: pack.bytes, version: head.version }));
            head.stored_bytes += pack.bytes;
        }
        let emptied: Vec<PackId> = old.difference(&in_use).copied().collect();
        let keys: Vec<Key> = emptied.iter().map(|pack| address.pack(*pack)).collect();
        let mut fetched = self.fetch(keys).await?;
        let deadline = head.untidy.map_or(mutation.now, |untidy| untidy.since).plus(LONGEST_STAY);
        for pack in emptied {
            head.damaged_packs.retain(|damaged| *damaged != pack);
            let Some(row) = fetched.optional::<PackRow>()? else { continue };
            head.stored_bytes -= if row.version >= head.first_version { row.bytes } else { 0 };
            mutation.ops.push(Op::Delete(address.pack(pack)));
            mutation.ops.push(loose::garbage(pack, mutation.now.plus(self.settings.grace).min(deadline)));
        }
        Ok(in_use)
    }

    /// Runs [`Self::relocate`] until it lands, with `finish` adding to each try. Gives up, and releases the new
    /// pack, if the batch is deleted or the pack is claimed meanwhile.
    pub(super) async fn switch_packs(
        &self,
        address: &Address,
        first_version: u64,
        (old, new): (&HashSet<PackId>, Option<Published>),
        finish: impl Fn(&mut Mutation, &HashSet<PackId>) + Sync,
    ) -> Result<bool> {
        let attempts = async {
            let mut retries = super::turns::Retries::default();
            loop {
                let mut mutation = self.begin(address).await?;
                let was_claimed = match &new {
                    Some(pack) => self.fetch([loose::key(pack.id)]).await?.raw().as_ref() != Some(&pack.pending),
                    None => false,
                };
                if was_claimed || mutation.head.first_version != first_version {
                    return Ok(false);
                }
                let in_use = self.relocate(&mut mutation, old, new.as_ref()).await?;
                finish(&mut mutation, &in_use);
                if self.apply(mutation).await? {
                    return Ok(true);
                }
                retries.lost().await?;
            }
        };
        match attempts.await {
            Ok(false) => {
                self.release(new).await;
                Ok(false)
            }
            result => self.settle(new, result).await,
        }
    }
}
