//! `snapshot.json`, which is written last, and a snapshot opened by it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    disk::blocking,
    error::{Refusal, Result},
    model::{CollectionName, Digest, FORMAT_VERSION, PackId, SnapshotName, StoreId, Time},
    packs::{self, Packs, SpoolFile, Storage},
};

pub const MANIFEST: &str = "snapshot.json";
const COPY_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = SnapshotContents)]
pub struct Manifest {
    pub format: u32,
    pub name: SnapshotName,
    /// The store that it was taken of.
    #[schema(value_type = String)]
    pub store: StoreId,
    pub created_at: Time,
    pub collections: Vec<CollectionName>,
    pub batch_count: u64,
    pub file_count: u64,
    /// The bytes of the current files.
    pub size: u64,
    /// The Parquet files, by name.
    pub tables: BTreeMap<String, TableFile>,
    /// Packs that the store had already lost.
    #[schema(value_type = Vec<String>)]
    pub missing_packs: Vec<PackId>,
    /// Batches that could not be listed, and erasures that could not be finished first.
    #[serde(default)]
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableFile {
    pub size: u64,
    pub blake3: Digest,
}

impl TableFile {
    pub fn of(path: &Path) -> std::io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(path)?)?;
        Ok(Self { size: hasher.count(), blake3: hasher.finalize().into() })
    }
}

impl Manifest {
    /// `None` for a snapshot that is incomplete.
    pub(super) async fn read(storage: &dyn Storage, path: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Stamped {
            format: u32,
        }
        let Some(json) = storage.read_all(path).await? else { return Ok(None) };
        let unreadable = |finding: String| packs::Error::Unreadable(format!("{} {finding}", storage.location(path)));
        if let Ok(Stamped { format }) = serde_json::from_slice(&json)
            && format > FORMAT_VERSION
        {
            return Err(unreadable(format!("has format {format}, which needs a newer batchvault")).into());
        }
        Ok(Some(serde_json::from_slice(&json).map_err(|error| unreadable(format!("is damaged: {error}")))?))
    }
}

/// A complete snapshot, in a folder or a bucket. Reading it takes no lock and writes nothing there.
pub struct Snapshot {
    pub manifest: Manifest,
    pub packs: Packs,
}

/// A table on the local disk. One from a bucket is a temporary copy.
pub struct LocalTable {
    pub path: PathBuf,
    _copy: Option<SpoolFile>,
}

impl Snapshot {
    pub async fn open(location: &Path) -> Result<Self> {
        let packs = Packs::at(location)?;
        let Some(manifest) = Manifest::read(&*packs.storage, MANIFEST).await? else {
            let detail =
                format!("{} has no {MANIFEST}, so it is no snapshot, or an incomplete one", location.display());
            return Err(Refusal::NoSnapshot.because(detail));
        };
        Ok(Self { manifest, packs })
    }

    pub(super) async fn table(&self, name: &str, check_hash: bool) -> Result<LocalTable> {
        let storage = &self.packs.storage;
        let location = storage.location(name);
        let damaged =
            || packs::Error::Unreadable(format!("{location} is missing, or differs from what {MANIFEST} lists"));
        let size = storage.size(name).await?;
        let listed = *self.manifest.tables.get(name).filter(|listed| Some(listed.size) == size).ok_or_else(damaged)?;
        let mut table = LocalTable { path: location.clone().into(), _copy: None };
        if !table.path.is_absolute() {
            let copy = copy_out(&**storage, name, listed.size, SpoolFile::new()?).await?;
            table = LocalTable { path: copy.path().into(), _copy: Some(copy) };
        }
        let path = table.path.clone();
        if check_hash && blocking(move || TableFile::of(&path)).await? != listed {
            return Err(damaged().into());
        }
        Ok(table)
    }
}

pub async fn copy_out(storage: &dyn Storage, path: &str, size: u64, mut copy: SpoolFile) -> Result<SpoolFile> {
    for start in (0..size).step_by(COPY_BYTES as usize) {
        let bytes = storage.read(path, start..size.min(start + COPY_BYTES)).await?;
        copy = blocking(move || copy.write_all(&bytes).map(|()| copy)).await?;
    }
    Ok(copy)
}
