//! Loads a snapshot into an empty store of either kind. No server starts on that until it has finished.

use std::sync::Arc;

use futures_util::TryStreamExt;
use itertools::izip;

use super::{
    Snapshot,
    columns::{Group, metadata},
    manifest::copy_out,
    table_fault,
    tables::ROWS,
};
use crate::{
    backup::{Verification, Verifier},
    db::{Db, Write},
    disk::blocking,
    error::{Refusal, Result},
    model::{Clock, FORMAT_VERSION, PackId, StoreId},
    packs::{Packs, Sealed, Spool},
    schema::{Stage, collections_in_keys, set_stage, upgrade},
};

const PACKS_AT_ONCE: usize = 8;

pub struct Restorer {
    pub db: Db,
    pub clock: Clock,
    pub packs: Packs,
    pub spool: Spool,
    pub store: StoreId,
    pub verifier: Arc<Verifier>,
}

impl Restorer {
    /// Ends by verifying the new store. Damage is reported and marked, and everything else is restored.
    pub async fn restore(&self, snapshot: &Snapshot, check: &Verification<'_>) -> Result<()> {
        let table = snapshot.table(ROWS, true).await?;
        if let Some(name) = collections_in_keys(&self.db).await?.first() {
            return Err(Refusal::NotEmpty.because(format!("the store is not empty: it has the collection {name}")));
        }
        set_stage(&self.db, self.store, Stage::Restoring).await?;
        let copy = |pack| self.copy_pack(snapshot, pack, check);
        snapshot.packs.list().err_into().try_for_each_concurrent(PACKS_AT_ONCE, copy).await?;
        for group in metadata(&table.path).map_err(table_fault)?.row_groups() {
            let path = table.path.clone();
            let group = group.clone();
            let read = move || {
                let group = Group::open(&path, group)?;
                let mut write = Write::default();
                for (key, value) in izip!(group.bytes("key")?, group.bytes("value")?) {
                    write.put_raw((key.data().into(), value.data().to_vec().into()));
                }
                Ok(write)
            };
            self.db.write(blocking(read).await.map_err(table_fault)?).await?;
        }
        if snapshot.manifest.format < FORMAT_VERSION {
            upgrade(&self.db, &self.packs, &self.spool, &self.clock, self.store).await?;
        }
        self.verifier.verify(check).await?;
        set_stage(&self.db, self.store, Stage::Ready).await
    }

    /// It is a real copy, never a link: the new store must not share a bad sector with its backup.
    async fn copy_pack(&self, snapshot: &Snapshot, pack: PackId, check: &Verification<'_>) -> Result<()> {
        let storage = &*snapshot.packs.storage;
        let path = Packs::path(pack);
        let size = storage.size(&path).await?.unwrap_or(0);
        self.spool.check_room(size)?;
        let copy = copy_out(storage, &path, size, self.spool.create()?).await?;
        self.packs.publish(pack, Sealed::File(copy.into())).await?;
        (check.progress)(size);
        Ok(())
    }
}
