//! Puts a vault together from the places that an operator names.

use std::{
    fs::{File, TryLockError},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, bail};

use crate::{
    disk,
    index::{EmbeddedIndex, Index},
    packs::{LocalStorage, Packs, Spool},
    vault::{Settings, Vault},
};

/// Free space that uploads leave, beyond what the index asks for.
const MIN_RESERVE_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct Backend {
    /// Where the store lives
    #[arg(long, env = "BATCHVAULT_DATA_DIR", default_value = "batchvault-data", value_name = "DIR")]
    pub data_dir: PathBuf,
}

/// A vault, and the lock on its data directory.
pub struct Opened {
    pub vault: Arc<Vault>,
    _lock: File,
}

impl Backend {
    pub async fn open(&self, settings: Settings) -> anyhow::Result<Opened> {
        let lock = self.lock()?;
        let index: Arc<dyn Index> = Arc::new(EmbeddedIndex::open(&self.data_dir).await?);
        let packs = Packs { storage: Arc::new(LocalStorage::new(&self.data_dir)) };
        let reserving = index.clone();
        let spool = Spool::open(&self.data_dir.join("spool"), move || MIN_RESERVE_BYTES + reserving.reserve_bytes())?;
        match Vault::open(index.clone(), packs, spool, settings).await {
            Ok(vault) => Ok(Opened { vault, _lock: lock }),
            Err(error) => {
                index.close().await?;
                Err(error.into())
            }
        }
    }

    pub fn lock(&self) -> anyhow::Result<File> {
        let directory = self.data_dir.display();
        let file = disk::create_directory(&self.data_dir).and_then(|()| File::create(self.data_dir.join("lock")));
        let file = file.with_context(|| format!("cannot use {directory} as a data directory"))?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => bail!("{directory} is in use by another batchvault; stop that one first"),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {directory}")),
        }
    }
}
