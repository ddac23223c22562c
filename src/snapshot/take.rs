//! Taking, listing and deleting the snapshots in a store's `snapshots/` folder.

use std::{collections::BTreeSet, num::NonZeroU64, sync::Arc};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use utoipa::ToSchema;

use super::{
    Manifest, Result, io,
    manifest::{MANIFEST, TableFile},
    table_fault,
    tables::Tables,
};
use crate::{
    disk::blocking,
    model::{CollectionName, FORMAT_VERSION, PackId, SnapshotName},
    packs::{Packs, SpoolFile},
    throttle::Throttle,
    vault::{Item, LEASE, Lease, Refusal, Sweep, Vault},
};

const FOLDER: &str = "snapshots";
const PACKS_AT_ONCE: usize = 2000;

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
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Snapshot)]
pub struct Listed {
    /// Its folder on the server, or its place in the bucket.
    #[schema(example = "/var/lib/batchvault/snapshots/nightly-2026-03-01")]
    pub location: String,
    #[serde(flatten)]
    pub manifest: Manifest,
}

fn folder(name: &SnapshotName) -> String {
    format!("{FOLDER}/{}", name.as_str())
}

fn manifest_path(name: &SnapshotName) -> String {
    format!("{}/{MANIFEST}", folder(name))
}

async fn is_complete(vault: &Vault, name: &SnapshotName) -> Result<bool> {
    Ok(vault.packs.storage.size(&manifest_path(name)).await?.is_some())
}

/// Runs `work` as the only one to touch this name, on any server.
async fn under_lease<T, F>(vault: &Vault, name: &SnapshotName, work: impl FnOnce(Lease) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let busy =
        || Refusal::Conflict.because(format!("the snapshot {name} is being taken or deleted; try again in a minute"));
    let lease = vault.lease(name).await?.ok_or_else(busy)?;
    let renew = async {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            // A lease that has lapsed fails the last renewal too, which is the one that counts.
            drop(vault.renew(&lease).await);
        }
    };
    let result = tokio::select! { result = work(lease.clone()) => result, never = renew => never };
    drop(vault.end_lease(&lease).await);
    result
}

pub async fn take(vault: &Arc<Vault>, request: Request) -> Result<Listed> {
    if request.collections.as_ref().is_some_and(BTreeSet::is_empty) {
        return Err(Refusal::Invalid.because("collections is empty; leave it out to take all of them"));
    }
    let (name, storage, throttle) = (&request.name, &vault.packs.storage, Throttle::new(request.bytes_per_second));
    // What has been erased must not live on in a snapshot that is taken afterwards.
    vault.sweep(&Sweep { throttle: throttle.clone(), ..Sweep::default() }).await?;
    under_lease(vault, name, async |lease| {
        if is_complete(vault, name).await? {
            return Err(Refusal::Conflict.because(format!("there is already a snapshot {name}")));
        }
        storage.delete_folder(&folder(name)).await?;
        let filled = fill(vault, &request, throttle).await;
        if filled.is_err() {
            drop(storage.delete_folder(&folder(name)).await);
        }
        let manifest = filled?;
        let json = serde_json::to_vec_pretty(&manifest).expect("a manifest is plain data");
        let file = vault.spool.small_file(json).await?;
        vault.renew(&lease).await?;
        storage.publish(&manifest_path(name), file).await?;
        Ok(Listed { location: storage.location(&folder(name)), manifest })
    })
    .await
}

async fn fill(vault: &Arc<Vault>, request: &Request, throttle: Throttle) -> Result<Manifest> {
    let (shared, chosen, runtime) = (vault.clone(), request.clone(), Handle::current());
    let (mut manifest, tables) = blocking(move || write(&shared, chosen, &throttle, &runtime)).await?;
    for (name, listed, file) in tables {
        vault.packs.storage.publish(&format!("{}/{name}", folder(&request.name)), Arc::new(file)).await?;
        manifest.tables.insert(name.into(), listed);
    }
    Ok(manifest)
}

type Written = (&'static str, TableFile, SpoolFile);

/// Copies the packs, and returns the tables to publish.
fn write(vault: &Vault, request: Request, throttle: &Throttle, runtime: &Handle) -> Result<(Manifest, Vec<Written>)> {
    let (mut export, mut pages) = runtime.block_on(vault.export(request.collections))?;
    let (collections, batch_count, file_count, size, tables, missing_packs) = Default::default();
    let (format, name, store, created_at) = (FORMAT_VERSION, request.name, vault.store, export.at);
    let mut manifest =
        Manifest { format, name, store, created_at, collections, batch_count, file_count, size, tables, missing_packs };
    let spool = &vault.spool;
    let mut tables =
        Tables::new([spool.create()?, spool.create()?, spool.create()?, spool.create()?]).map_err(table_fault)?;
    let (mut packs, mut is_last) = (Vec::new(), false);
    while !is_last {
        let mut page = runtime.block_on(pages.try_next())?.unwrap_or_default();
        is_last = page.is_empty();
        let items = if is_last { export.finish() } else { export.sift(&mut page) }?;
        let bytes = page.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum();
        spool.check_room(bytes)?;
        runtime.block_on(throttle.pass(bytes));
        page.into_iter().try_for_each(|row| tables.add_row(row)).map_err(table_fault)?;
        for item in items {
            match item {
                Item::Batch(batch, files) => {
                    manifest.batch_count += 1;
                    manifest.file_count += batch.file_count;
                    manifest.size += batch.size;
                    tables.add_batch(&batch, &files).map_err(table_fault)?;
                }
                Item::Counter(collection, row, name, value) => {
                    tables.add_counter(&collection, &row, &name, value).map_err(table_fault)?;
                }
                Item::Pack(pack) => packs.push(pack),
                Item::Collection(name) => manifest.collections.push(name),
            }
        }
        if is_last || packs.len() >= PACKS_AT_ONCE {
            let missing = runtime.block_on(copy_packs(vault, &manifest.name, std::mem::take(&mut packs), throttle))?;
            manifest.missing_packs.extend(missing);
        }
    }
    let describe = |(name, file): (_, SpoolFile)| Ok((name, io(TableFile::of(file.path()))?, file));
    Ok((manifest, tables.finish().map_err(table_fault)?.into_iter().map(describe).collect::<Result<_>>()?))
}

/// Returns those that are missing.
async fn copy_packs(
    vault: &Vault,
    name: &SnapshotName,
    mut packs: Vec<PackId>,
    throttle: &Throttle,
) -> Result<Vec<PackId>> {
    let pairs = packs.iter().map(|pack| (Packs::path(*pack), format!("{}/{}", folder(name), Packs::path(*pack))));
    let missing = vault.packs.storage.copy(pairs.collect(), throttle).await?;
    packs.retain(|pack| missing.contains(&Packs::path(*pack)));
    Ok(packs)
}

async fn names(vault: &Vault) -> Result<BTreeSet<SnapshotName>> {
    Ok(vault.packs.storage.folders(FOLDER).await?.iter().filter_map(|name| name.parse().ok()).collect())
}

/// The complete ones, in name order.
pub async fn list(vault: &Vault, after: Option<&SnapshotName>, limit: usize) -> Result<Vec<Listed>> {
    let (storage, mut listed) = (&vault.packs.storage, Vec::new());
    for name in names(vault).await? {
        if listed.len() < limit && Some(&name) > after {
            let manifest = Manifest::read(&**storage, &manifest_path(&name)).await?;
            listed.extend(manifest.map(|manifest| Listed { location: storage.location(&folder(&name)), manifest }));
        }
    }
    Ok(listed)
}

pub async fn delete(vault: &Vault, name: &SnapshotName) -> Result<()> {
    under_lease(vault, name, async |_| {
        if !names(vault).await?.contains(name) {
            return Err(Refusal::NoSnapshot.because(format!("there is no snapshot {name}")));
        }
        // The manifest goes first, so a half-deleted snapshot never passes for a whole one.
        vault.packs.storage.delete(&manifest_path(name)).await?;
        Ok(vault.packs.storage.delete_folder(&folder(name)).await?)
    })
    .await
}

/// Deletes the incomplete snapshots that nobody is working on.
pub async fn clean_up(vault: &Vault) -> Result<()> {
    for name in names(vault).await? {
        if !is_complete(vault, &name).await?
            && let Some(lease) = vault.lease(&name).await?
        {
            if !is_complete(vault, &name).await? {
                tracing::warn!(%name, "deleting an incomplete snapshot");
                vault.packs.storage.delete_folder(&folder(&name)).await?;
            }
            vault.end_lease(&lease).await?;
        }
    }
    Ok(())
}
