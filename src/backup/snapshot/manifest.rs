//! `snapshot.json`, which is written last, and a snapshot opened by it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::tables::ROWS;
use crate::{
    backup::{
        Finding, Holdings, Source,
        parquet::{TableFile, differs},
        source::SourceKind,
    },
    error::{Refusal, Result},
    model::{CollectionName, FORMAT_VERSION, PackId, SnapshotName, StoreId, Time},
    packs::{self, Packs, SpoolFile, Storage},
};

pub const MANIFEST: &str = "snapshot.json";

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
    #[serde(flatten)]
    pub holdings: Holdings,
    /// The Parquet files, by name.
    pub tables: BTreeMap<String, TableFile>,
    /// Packs that the store had already lost.
    #[schema(value_type = Vec<String>)]
    pub missing_packs: Vec<PackId>,
    /// Batches that could not be listed, and erasures that could not be finished first.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The files that were damaged in the store, and the batches with damaged rows.
    #[serde(default)]
    pub lacking_count: u64,
    /// The first 100 of them.
    #[serde(default)]
    pub lacking: Vec<Finding>,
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

    pub fn source(&self) -> Result<Source> {
        let Manifest { name, format, store, created_at, holdings, .. } = self.manifest.clone();
        Ok(Source {
            name,
            format,
            store,
            created_at,
            holdings,
            packs: self.packs.clone(),
            kind: SourceKind::Snapshot,
            rows_path: ROWS.into(),
            rows_file: self.listed(ROWS)?,
            rows: Default::default(),
        })
    }

    fn listed(&self, name: &str) -> Result<TableFile> {
        self.manifest.tables.get(name).copied().ok_or_else(|| differs(&*self.packs.storage, name))
    }

    pub(super) async fn table(&self, name: &str, check_hash: bool) -> Result<LocalTable> {
        let storage = &*self.packs.storage;
        let listed = self.listed(name)?;
        let path = PathBuf::from(storage.location(name));
        if !path.is_absolute() {
            let copy = listed.copy_out(storage, name, SpoolFile::new()?).await?;
            return Ok(LocalTable { path: copy.path().into(), _copy: Some(copy) });
        }
        if check_hash { listed.check(storage, name).await } else { listed.check_size(storage, name).await }?;
        Ok(LocalTable { path, _copy: None })
    }
}
