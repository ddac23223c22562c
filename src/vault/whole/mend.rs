//! Makes the rows agree again after a journal repair has dropped some writes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use itertools::Itertools;

use super::gather::BatchRows;
use crate::{
    index::{Index, Key, KeyRange, Metered, Op, Row},
    model::{Actor, BatchId, CollectionName, PackId, Policy, RandomId, StoreId},
    packs::{Packs, Spool},
    throttle::Throttle,
    vault::{
        Action, Result, Settings, Summary, Totals, Upload, Vault, VersionRow,
        collections::CollectionRow,
        keys::{self, Global, Kind},
        loose::{self, LoosePack},
        mutation::derived_rows,
        rows::{NameRow, PackRow, decode, encode, put},
        store::{Stage, store_row},
    },
};

/// A batch that lost something.
pub struct Mended {
    pub collection: CollectionName,
    pub batch: BatchId,
    pub loss: String,
}

impl Vault {
    /// Holds, under `packs/`, a copy of every pack that has bytes which a repair left without rows.
    pub const LOST_AND_FOUND: &str = "lost+found";

    /// The row that keeps servers from starting on this store until [`Self::mend`] has finished.
    pub fn repair_marker(store: StoreId) -> Row {
        let (key, row) = store_row(store, Stage::Repairing);
        (key, encode(&row))
    }

    pub async fn mend(index: Arc<dyn Index>, packs: Packs, spool: Spool, store: StoreId) -> Result<Vec<Mended>> {
        let vault = Self::assemble(Metered(index), packs, spool, Settings::default(), store);
        let mut mended = Vec::new();
        vault.set_stage(Stage::Repairing).await?;
        vault.delete_all(Global::Untidy.path().range()).await?;
        vault.delete_all(Global::Damaged.path().range()).await?;
        for collection in vault.collections_in_keys().await? {
            let mut batches = vault.whole_batches(&collection, Key::new());
            while let Some(page) = batches.next().await? {
                for rows in page {
                    mended.extend(vault.mend_batch(rows).await?);
                }
            }
            vault.derive_again(&collection).await?;
        }
        mended.extend(vault.set_pending_aside().await?);
        vault.set_stage(Stage::Ready).await.map(|()| mended)
    }

    /// The intact files become a new version. The older ones can no longer be trusted, and are pruned.
    async fn mend_batch(&self, mut rows: BatchRows) -> Result<Option<Mended>> {
        let Some(cause) = rows.contradiction() else { return Ok(None) };
        let (address, mut mutation) = (rows.address.clone(), self.begin(&rows.address).await?);
        let used = rows.files.values().filter_map(|file| Some(file.location?.pack));
        self.set_aside(used.chain(rows.packs.keys().copied()).unique().collect()).await?;
        let head = &mut mutation.head;
        let numbers = rows.names.values().map(|row| row.version).chain(rows.files.keys().map(|key| key.1));
        head.version = numbers.chain(rows.versions.iter().copied()).fold(head.version, Ord::max);
        if rows.head.is_none() {
            let last = self.fetch_one::<VersionRow>(address.version(head.version)).await?.value;
            (head.created_at, head.attributes) =
                last.map_or((mutation.now, Default::default()), |row| (row.at, row.attributes));
        }
        for (name, version) in rows.files.keys().rev().filter(|key| !rows.history.contains_key(key)) {
            rows.names.entry(name.clone()).or_insert(NameRow { version: *version, present: true });
        }
        let (before, next) = (head.clone(), head.version + 1);
        (head.file_count, head.size, head.file_attribute_bytes) = (0, 0, 0);
        let (mut kept, mut adopted) = (HashSet::new(), HashMap::<PackId, u64>::new());
        for (name, version, file) in rows.current(&before) {
            let row = NameRow { version: if file.is_some() { version } else { next }, present: file.is_some() };
            mutation.ops.push(put(address.name(name), &row));
            let Some(file) = file else { continue };
            head.count_in(file);
            kept.insert((name.clone(), version));
            if let Some(location) = file.location.filter(|location| !rows.packs.contains_key(&location.pack)) {
                *adopted.entry(location.pack).or_default() += file.blob.size;
            }
        }
        let dropped = rows.files.keys().filter(|key| !kept.contains(key));
        mutation.ops.extend(dropped.map(|(name, version)| Op::Delete(address.file(*version, name))));
        mutation
            .ops
            .extend(rows.history.keys().map(|(name, since)| Op::Delete(address.history(name).number(*since).0)));
        let owned = rows.packs.values().filter(|row| row.version >= head.first_version);
        head.stored_bytes = owned.map(|row| row.bytes).chain(adopted.values().copied()).sum();
        for (pack, bytes) in adopted {
            mutation
                .ops
                .extend([put(address.pack(pack), &PackRow { bytes, version: next }), Op::Delete(loose::key(pack))]);
        }
        (head.oldest_version, head.oldest_generation) = (next, head.generation);
        let loss = format!("{cause}; its {} intact files are now version {next}", head.file_count);
        mutation.add_version(&Actor::server(), Summary::default());
        mutation.leave_untidy();
        mutation.record(&mutation.event(Action::Damage, &Actor::server()).saying(loss.clone()));
        self.apply(mutation).await?;
        Ok(Some(Mended { collection: address.collection, batch: address.batch, loss }))
    }

    /// Writes the listings and totals anew from the heads.
    async fn derive_again(&self, collection: &CollectionName) -> Result<()> {
        for kind in [Kind::ByGenerations, Kind::ById, Kind::ByTime, Kind::ByExpiry, Kind::Total] {
            self.delete_all(kind.of(collection).range()).await?;
        }
        let (mut batches, mut totals) = (self.whole_batches(collection, Key::new()), Totals::default());
        while let Some(page) = batches.next().await? {
            let mut ops = Vec::new();
            for (rows, head) in page.iter().filter_map(|rows| Some((rows, rows.head.as_ref()?))) {
                totals = totals.plus(head.totals());
                ops.extend(derived_rows(&rows.address, head).into_iter().map(|(key, value)| Op::Put(key, value)));
                ops.extend(rows.packs.keys().map(|pack| Op::Delete(loose::key(*pack))));
            }
            self.write(ops).await?;
        }
        let uploads = Kind::Upload.of(collection);
        for (key, value) in self.scan(uploads.range()).all().await? {
            if uploads.rest(&key).0.len() == size_of::<RandomId>() {
                totals.stored_bytes += decode::<Upload>(&value)?.length.cast_signed();
            }
        }
        let (mut ops, key) = (totals.additions(collection, 0, None), keys::collection(collection));
        if totals.batch_count > 0 && self.fetch([key.clone()]).await?.raw().is_none() {
            ops.push(put(key, &CollectionRow { created_at: self.now(), policy: Policy::default() }));
        }
        self.write(ops).await.map(drop)
    }

    /// A pack that is still pending may be one whose commit was lost.
    async fn set_pending_aside(&self) -> Result<Vec<Mended>> {
        let (path, mut mended) = (Global::LoosePack.path(), Vec::new());
        for (key, value) in self.scan(path.range()).all().await? {
            if let LoosePack::Pending { since, collection, batch: Some(batch) } = decode(&value)? {
                self.set_aside(vec![RandomId(path.rest(&key).array()?)]).await?;
                mended.push(Mended { collection, batch, loss: format!("the upload of {since} has no commit") });
            }
        }
        Ok(mended)
    }

    async fn set_aside(&self, packs: Vec<PackId>) -> Result<()> {
        let pairs =
            packs.into_iter().map(Packs::path).map(|path| (path.clone(), format!("{}/{path}", Self::LOST_AND_FOUND)));
        Ok(self.packs.storage.copy(pairs.collect(), &Throttle::default()).await.map(drop)?)
    }

    async fn delete_all(&self, range: KeyRange) -> Result<()> {
        let mut scan = self.scan(range);
        while let Some(rows) = scan.next().await? {
            self.write(rows.into_iter().map(|(key, _)| Op::Delete(key)).collect()).await?;
        }
        Ok(())
    }
}
