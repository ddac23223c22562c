//! Puts a vault together from the places that an operator names.

use std::{
    fs::{File, TryLockError},
    num::NonZeroU16,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};

use crate::{
    disk,
    index::{EmbeddedIndex, Index, PostgresIndex},
    model::FORMAT_VERSION,
    packs::{Caching, Packs, Spool},
    schema::{self, STORE},
    vault::{Settings, Vault},
};

/// Free space that uploads leave, beyond what the index asks for.
const MIN_RESERVE_BYTES: u64 = 16 << 20;

#[derive(Clone, clap::Args)]
pub struct Backend {
    /// Where the store lives; with --index and --packs, only this server's scratch files
    #[arg(long, env = "BATCHVAULT_DATA_DIR", default_value = "batchvault-data", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Keep the rows in PostgreSQL, shared by any number of servers; needs --packs
    #[arg(long, env = "BATCHVAULT_INDEX", hide_env_values = true, value_name = "postgres://…")]
    pub index: Option<String>,
    /// This server's most connections to PostgreSQL
    #[arg(long, env = "BATCHVAULT_INDEX_CONNECTIONS", default_value = "16", value_name = "N")]
    pub index_connections: NonZeroU16,
    /// Keep the files in an S3 bucket, reached by the usual AWS_* variables
    #[arg(long, env = "BATCHVAULT_PACKS", value_name = "s3://BUCKET/PREFIX")]
    pub packs: Option<String>,
}

/// The parts of a store, and the lock on its data directory.
pub struct Parts {
    pub index: Arc<dyn Index>,
    pub packs: Packs,
    pub spool: Spool,
    pub lock: File,
}

/// A vault, and the lock on its data directory.
pub struct Opened {
    pub vault: Arc<Vault>,
    _lock: File,
}

impl Parts {
    pub async fn open(self, settings: Settings) -> anyhow::Result<Opened> {
        match Vault::open(self.index.clone(), self.packs, self.spool, settings).await {
            Ok(vault) => Ok(Opened { vault, _lock: self.lock }),
            Err(error) => {
                self.index.close().await?;
                Err(error.into())
            }
        }
    }
}

impl Backend {
    pub async fn open(&self, settings: Settings) -> anyhow::Result<Opened> {
        self.check()?;
        self.parts(self.lock()?).await?.open(settings).await
    }

    pub async fn parts(&self, lock: File) -> anyhow::Result<Parts> {
        let packs = self.packs()?;
        let index: Arc<dyn Index> = match &self.index {
            Some(url) => Arc::new(self.open_postgres(url, &packs).await?),
            None => Arc::new(EmbeddedIndex::open(&self.data_dir).await?),
        };
        // On a full disk the index has now given up its reserve, which recovering packs may need.
        let packs = if self.packs.is_some() { packs } else { Packs::for_writing(&self.data_dir).await? };
        let reserving = index.clone();
        let spool = self.spool(move || reserving.reserve_bytes())?;
        Ok(Parts { index, packs, spool, lock })
    }

    /// Opening stops the servers of an older format, so a start that is going to be refused must not get that far.
    async fn open_postgres(&self, url: &str, packs: &Packs) -> anyhow::Result<PostgresIndex> {
        if let Some(row) = PostgresIndex::format_1_row(url, STORE.rows().only().key()).await? {
            schema::check_upgradable(&row, packs, &self.spool(|| 0)?).await?;
        }
        Ok(PostgresIndex::open(url, self.index_connections.get().into()).await?)
    }

    fn spool(&self, index_reserve_bytes: impl Fn() -> u64 + Send + Sync + 'static) -> anyhow::Result<Spool> {
        let mut spool = Spool::open(&self.data_dir.join("spool"), move || MIN_RESERVE_BYTES + index_reserve_bytes())?;
        spool.caching = if self.packs.is_some() { Caching::Keep } else { Caching::Bypass };
        Ok(spool)
    }

    /// Returns the store's format, if opening it would upgrade it.
    pub async fn older_format(&self) -> anyhow::Result<Option<u32>> {
        Ok(self.packs()?.stamp().await?.map(|stamp| stamp.format).filter(|format| *format < FORMAT_VERSION))
    }

    pub fn packs(&self) -> anyhow::Result<Packs> {
        self.check()?;
        Ok(Packs::at(self.packs.as_ref().map_or(&self.data_dir, Path::new))?)
    }

    /// For commands that must not start a new store where a path was mistyped.
    pub async fn check_exists(&self) -> anyhow::Result<()> {
        let packs = self.packs()?;
        let exists = self.data_dir.join("journal").is_dir() || packs.stamp().await?.is_some();
        ensure!(exists, "there is no store at {}", packs.storage.location(""));
        Ok(())
    }

    fn check(&self) -> anyhow::Result<()> {
        let is_postgres = |url: &String| url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(self.index.iter().all(is_postgres), "write --index as postgres://user@host/database");
        ensure!(self.packs.iter().all(|url| url.starts_with("s3://")), "write --packs as s3://bucket/prefix");
        ensure!(
            self.index.is_none() || self.packs.is_some(),
            "--index needs --packs s3://…: other servers on this index could not read packs on this one's disk"
        );
        Ok(())
    }

    pub fn lock(&self) -> anyhow::Result<File> {
        lock(&self.data_dir)
    }
}

pub fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let directory = data_dir.display();
    let file = disk::create_directory(data_dir).and_then(|()| File::create(data_dir.join("lock")));
    let file = file.with_context(|| format!("cannot use {directory} as a data directory"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("{directory} is in use by another batchvault; stop that one first"),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {directory}")),
    }
}
