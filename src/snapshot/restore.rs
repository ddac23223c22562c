//! Loads a snapshot into an empty store of either kind.

use std::sync::Arc;

use futures_util::TryStreamExt;
use itertools::izip;

use super::{
    Result, Snapshot,
    columns::{Group, metadata},
    io,
    manifest::copy_out,
    table_fault,
    tables::ROWS,
};
use crate::{
    disk::blocking,
    index::Row,
    model::PackId,
    packs::Packs,
    vault::{Vault, Verification},
};

const PACKS_AT_ONCE: usize = 8;

/// Ends by verifying the new store. Damage is reported and marked, and everything else is restored.
pub async fn restore(snapshot: &Snapshot, vault: &Vault, check: &Verification<'_>) -> Result<()> {
    let table = snapshot.table(ROWS, true).await?;
    vault.begin_load().await?;
    let copy = |pack| copy_pack(snapshot, vault, pack, check);
    snapshot.packs.list().err_into().try_for_each_concurrent(PACKS_AT_ONCE, copy).await?;
    for group in metadata(&table.path).map_err(table_fault)?.row_groups() {
        let (path, group) = (table.path.clone(), group.clone());
        let read = move || {
            let group = Group::open(&path, group)?;
            let rows = izip!(group.bytes("key")?, group.bytes("value")?);
            Ok(rows.map(|(key, value)| (key.data().into(), value.data().to_vec().into())).collect::<Vec<Row>>())
        };
        vault.load_rows(blocking(read).await.map_err(table_fault)?).await?;
    }
    vault.verify(check).await?;
    vault.finish_load().await
}

/// A real copy, never a link: the new store must not share a bad sector with its backup.
async fn copy_pack(snapshot: &Snapshot, vault: &Vault, pack: PackId, check: &Verification<'_>) -> Result<()> {
    let (storage, path) = (&snapshot.packs.storage, Packs::path(pack));
    let size = storage.size(&path).await?.unwrap_or(0);
    vault.spool.check_room(size)?;
    let copy = copy_out(&**storage, &path, size, vault.spool.create()?).await?;
    let copy = io(blocking(move || copy.as_file().sync_all().map(|()| copy)).await)?;
    vault.packs.publish(pack, Arc::new(copy)).await?;
    (check.progress)(size);
    Ok(())
}
