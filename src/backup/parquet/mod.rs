//! The Parquet files of snapshots and backups.

mod columns;
mod rows;
mod table;

use std::{fs::File, io, path::Path};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    columns::{Group, metadata},
    rows::{RowTable, RowWriter},
    table::{Cell, TableWriter},
};
use crate::{
    error::{Error, Result},
    model::Digest,
    packs::{self, SpoolFile, Storage},
    threads::blocking,
};

/// A file as a manifest lists it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableFile {
    pub size: u64,
    pub blake3: Digest,
}

impl TableFile {
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(File::open(path)?)?;
        Ok(Self { size: hasher.count(), blake3: hasher.finalize().into() })
    }

    /// Fails unless the stored file is this one.
    pub async fn check(&self, storage: &dyn Storage, path: &str) -> Result<()> {
        self.read_into(storage, path, io::sink()).await.map(drop)
    }

    /// Does the same as [`Self::check`], and keeps a copy.
    pub async fn copy_out(&self, storage: &dyn Storage, path: &str, copy: SpoolFile) -> Result<SpoolFile> {
        self.read_into(storage, path, copy).await
    }

    pub async fn check_size(&self, storage: &dyn Storage, path: &str) -> Result<()> {
        if storage.size(path).await? == Some(self.size) { Ok(()) } else { Err(differs(storage, path)) }
    }

    async fn read_into<W: io::Write + Send + 'static>(
        &self,
        storage: &dyn Storage,
        path: &str,
        mut output: W,
    ) -> Result<W> {
        self.check_size(storage, path).await?;
        let span_bytes = storage.read_shape().span_bytes;
        let mut hasher = blake3::Hasher::new();
        for start in (0..self.size).step_by(span_bytes as usize) {
            let bytes = storage.read(path, start..self.size.min(start + span_bytes)).await?;
            let take = move || {
                hasher.update(&bytes);
                output.write_all(&bytes).map(|()| (hasher, output))
            };
            (hasher, output) = blocking(take).await?;
        }
        if Digest::from(hasher.finalize()) == self.blake3 { Ok(output) } else { Err(differs(storage, path)) }
    }
}

pub fn differs(storage: &dyn Storage, path: &str) -> Error {
    packs::Error::Unreadable(format!("{} is missing, or differs from what its manifest lists", storage.location(path)))
        .into()
}

/// Reports a table that the Parquet library cannot read or write.
pub fn table_fault(error: parquet::errors::ParquetError) -> Error {
    match error {
        parquet::errors::ParquetError::External(cause) => match cause.downcast::<io::Error>() {
            Ok(error) => packs::Error::from(*error),
            Err(cause) => packs::Error::Unreadable(format!("a Parquet file is damaged: {cause}")),
        },
        error => packs::Error::Unreadable(format!("a Parquet file is damaged: {error}")),
    }
    .into()
}
