//! Taking a snapshot.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU64,
    sync::Arc,
};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use utoipa::ToSchema;

use super::{
    Listed, Manifest, Snapshots,
    export::{Export, Item},
    folder::{folder, manifest_path},
    tables::{ROWS, Tables},
};
use crate::{
    backup::{
        Holdings,
        parquet::{TableFile, table_fault},
    },
    collections::policy_of,
    error::{Refusal, Result},
    maintenance::Urgency,
    model::{CollectionName, FORMAT_VERSION, PackId, SnapshotName},
    packs::{Packs, Sealed, SpoolFile},
    schema::COLLECTIONS,
    threads::blocking,
    throttle::Throttle,
};

const PACKS_AT_ONCE: usize = 2000;
const MAX_WARNINGS: usize = 100;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = SnapshotRequest, example = json!({"name": "nightly-2026-03-01"}))]
pub struct Request {
    pub name: SnapshotName,
    /// All by default.
    pub collections: Option<BTreeSet<CollectionName>>,
    /// Limits what is written and copied. Hard links are free.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub bytes_per_second: Option<NonZeroU64>,
    /// `false` reads no file, so it is quick, and tells only of damage that was known and of missing packs.
    #[schema(default = true)]
    pub check: Option<bool>,
}

type WrittenTable = (&'static str, TableFile, SpoolFile);

impl Snapshots {
    pub async fn take(self: &Arc<Self>, request: Request) -> Result<Listed> {
        if request.collections.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err(Refusal::Invalid.because("collections is empty; leave it out to take all of them"));
        }
        for name in request.collections.iter().flatten() {
            policy_of(name, self.db.get(COLLECTIONS.rows().at(name)).await?)?;
        }
        let name = &request.name;
        let storage = &self.packs.storage;
        let throttle = Throttle::new(request.bytes_per_second);
        let warnings = self.erasers.finish(Urgency::Now, &throttle).await;
        let request = &request;
        self.leases
            .holding(name, |lease| async move {
                if self.is_complete(name).await? {
                    return Err(Refusal::Conflict.because(format!("there is already a snapshot {name}")));
                }
                storage.delete_folder(&folder(name)).await?;
                let filled = self.fill(request, throttle, warnings).await;
                if filled.is_err() {
                    drop(storage.delete_folder(&folder(name)).await);
                }
                let manifest = filled?;
                let json = serde_json::to_vec_pretty(&manifest).expect("a manifest is plain data");
                let file = Sealed::Small(json.into());
                self.leases.renew(lease).await?;
                storage.publish(&manifest_path(name), file).await?;
                Ok(Listed { location: storage.location(&folder(name)), manifest })
            })
            .await
    }

    async fn fill(self: &Arc<Self>, request: &Request, throttle: Throttle, warnings: Vec<String>) -> Result<Manifest> {
        let mut manifest = Manifest {
            format: FORMAT_VERSION,
            name: request.name.clone(),
            store: self.store,
            created_at: self.clock.now(),
            collections: Vec::new(),
            holdings: Holdings::default(),
            tables: BTreeMap::new(),
            missing_packs: Vec::new(),
            warnings,
            lacking_count: 0,
            lacking: Vec::new(),
        };
        let export = Export::new(manifest.created_at, request.collections.clone());
        let snapshots = self.clone();
        let runtime = Handle::current();
        let write =
            move || snapshots.write(&mut manifest, export, &throttle, &runtime).map(|tables| (manifest, tables));
        let (mut manifest, tables) = blocking(write).await?;
        for (name, listed, file) in tables {
            if name == ROWS {
                self.find_lacking(request, &file, &mut manifest).await?;
            }
            self.packs
                .storage
                .publish(&format!("{}/{name}", folder(&request.name)), Sealed::File(Arc::new(file)))
                .await?;
            manifest.tables.insert(name.into(), listed);
        }
        Ok(manifest)
    }

    /// Copies the packs, and returns the tables to publish. The lease keeps every pack that the rows name in place.
    fn write(
        &self,
        manifest: &mut Manifest,
        mut export: Export,
        throttle: &Throttle,
        runtime: &Handle,
    ) -> Result<Vec<WrittenTable>> {
        let mut pages = runtime.block_on(self.db.index().export())?;
        let spool = &self.spool;
        let mut tables =
            Tables::new([spool.create()?, spool.create()?, spool.create()?, spool.create()?, spool.create()?])
                .map_err(table_fault)?;
        let mut packs = Vec::new();
        let mut is_last = false;
        while !is_last {
            let mut page = runtime.block_on(pages.try_next())?.unwrap_or_default();
            is_last = page.is_empty();
            let items = if is_last { export.finish() } else { export.sift(&mut page)? };
            let bytes = page.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum();
            spool.check_room(bytes)?;
            runtime.block_on(throttle.pass(bytes));
            page.into_iter().try_for_each(|row| tables.add_row(row)).map_err(table_fault)?;
            items.into_iter().try_for_each(|item| add(item, manifest, &mut tables, &mut packs)).map_err(table_fault)?;
            if is_last || packs.len() >= PACKS_AT_ONCE {
                let missing =
                    runtime.block_on(self.copy_packs(&manifest.name, std::mem::take(&mut packs), throttle))?;
                manifest.missing_packs.extend(missing);
            }
        }
        let describe = |(name, file): (_, SpoolFile)| Ok((name, TableFile::of(file.path())?, file));
        tables.finish().map_err(table_fault)?.into_iter().map(describe).collect()
    }

    /// Returns those that are missing.
    async fn copy_packs(
        &self,
        name: &SnapshotName,
        mut packs: Vec<PackId>,
        throttle: &Throttle,
    ) -> Result<Vec<PackId>> {
        let pairs = packs.iter().map(|pack| (Packs::path(*pack), format!("{}/{}", folder(name), Packs::path(*pack))));
        let missing = self.packs.storage.copy(pairs.collect(), throttle).await?;
        packs.retain(|pack| missing.contains(&Packs::path(*pack)));
        Ok(packs)
    }
}

fn add(
    item: Item,
    manifest: &mut Manifest,
    tables: &mut Tables,
    packs: &mut Vec<PackId>,
) -> parquet::errors::Result<()> {
    match item {
        Item::Batch(batch, files) => {
            manifest.holdings.batch_count += 1;
            manifest.holdings.file_count += batch.file_count;
            manifest.holdings.size += batch.size;
            tables.add_batch(&batch, &files)?;
        }
        Item::Unreadable(address) if manifest.warnings.len() < MAX_WARNINGS => {
            manifest.warnings.push(format!("{address} has damaged rows, and is only in rows.parquet"));
        }
        Item::Unreadable(_) => {}
        Item::Annotation(annotated) => tables.add_annotation(&annotated)?,
        Item::Counter(collection, row, name, value) => tables.add_counter(&collection, &row, &name, value)?,
        Item::Pack(pack) => packs.push(pack),
        Item::Collection(name) => manifest.collections.push(name),
    }
    Ok(())
}
