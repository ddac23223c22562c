//! Blobs that no longer read back: marking them, and healing them from a new upload.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Action, Address, Error, Reading, Refusal, Result, Vault, keys::Global, rows::PackRow, turns::Retries};
use crate::{
    model::{Actor, Blob, FileEntry, FileName, Location, PackId, limits},
    packs::{self, Draft},
};

/// Keeps the head small. Healing some makes room for the rest.
const MAX_DAMAGED_PACKS: usize = 1000;

impl Vault {
    /// Turns a failed read into an error that names the file, and marks the damage.
    pub(super) async fn blame(&self, readings: &[Reading], error: packs::Error) -> Error {
        let packs::Error::Damaged { location, .. } = error else { return error.into() };
        for Reading { batch, files, .. } in readings {
            let Some(entry) = files.entries.iter().find(|entry| entry.file.location == Some(location)) else {
                continue;
            };
            let address = Address::new(batch.collection.clone(), batch.batch.clone());
            return match self.mark_damaged(&address, &entry.name, location, &error).await {
                Ok(false) => packs::Error::Unavailable("the batch was changed during this download".into()).into(),
                _ => {
                    let (name, batch) = (&entry.name, &batch.batch);
                    Refusal::Damaged.because(format!("the file {name} of {batch} is damaged; upload it again"))
                }
            };
        }
        error.into()
    }

    /// `false` if the pack is no longer the batch's: the read was only overtaken by the sweeper.
    pub(super) async fn mark_damaged(
        &self,
        address: &Address,
        name: &FileName,
        location: Location,
        cause: &packs::Error,
    ) -> Result<bool> {
        let mut retries = Retries::default();
        loop {
            let mut mutation = self.begin(address).await?;
            let owned = self.fetch_one::<PackRow>(address.pack(location.pack)).await?.value;
            if owned.is_none_or(|row| row.version < mutation.head.first_version) {
                return Ok(false);
            }
            tracing::error!(collection = %address.collection, batch = %address.batch, %name, %cause, "a file is damaged");
            let damaged = &mut mutation.head.damaged_packs;
            if damaged.contains(&location.pack) || damaged.len() == MAX_DAMAGED_PACKS {
                return Ok(true);
            }
            damaged.push(location.pack);
            mutation.record(&mutation.event(Action::Damage, &Actor::server()).naming([name]).saying(cause.to_string()));
            if self.apply(mutation).await? {
                return Ok(true);
            }
            retries.lost().await?;
        }
    }

    /// Replaces every blob of a damaged pack that the upload has too, in all versions.
    pub(super) async fn heal(&self, address: &Address, actor: &Actor, upload: &mut Draft) -> Result<()> {
        let head = self.begin(address).await?.before;
        let damaged: HashSet<PackId> = head.damaged_packs.into_iter().collect();
        let mut entries = self.rows_in(address, &damaged).await?;
        entries.retain(|entry| upload.offset(&entry.file.blob).is_some());
        if entries.is_empty() {
            return Ok(());
        }
        let blobs: Vec<Blob> = entries.iter().map(|entry| entry.file.blob).unique_by(|blob| blob.blake3).collect();
        let files = self.trailer_files(address, &entries).await?;
        let owner = (&address.collection, Some(&address.batch));
        let pack = self.publish(owner, &mut upload.select(&blobs).await?, files).await?;
        let names: Vec<&FileName> = entries.iter().map(|FileEntry { name, .. }| name).unique().collect();
        self.switch_packs(address, head.first_version, (&damaged, Some(pack)), |mutation, in_use| {
            if !in_use.is_empty() {
                mutation.leave_untidy();
            }
            mutation.record(&mutation.event(Action::Heal, actor).naming(names.iter().copied()));
        })
        .await
        .map(drop)
    }

    /// How many batches are marked as damaged, counting to a limit.
    pub async fn damaged_batches(&self) -> Result<usize> {
        let mut scan = self.scan(Global::Damaged.path().range()).in_pages_of(limits::PAGE_ROWS);
        Ok(scan.next().await?.map_or(0, |rows| rows.len()))
    }
}
