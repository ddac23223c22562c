//! Packs: immutable files of blobs, each written once and owned by at most one life.

mod buffer;
mod check;
mod content;
mod copy;
mod draft;
mod format;
mod inspect;
mod local;
mod log;
mod reader;
mod s3;
mod spool;
mod storage;

use std::{io, sync::Arc};

use futures_util::{Stream, TryStreamExt};

pub use buffer::Caching;
pub use content::{Content, ContentBuilder};
pub use copy::IfUnreadable;
pub use draft::{BUFFER_BYTES, Draft};
pub use format::{Stamp, Trailer, TrailerFile};
pub use inspect::{Condition, IfDamaged, Inspection};
pub use local::LocalStorage;
pub use log::PackLog;
pub use s3::S3Storage;
pub use spool::{FileSlice, Spool, SpoolFile};
pub use storage::{Pieces, ReadShape, Sealed, Storage};

use crate::model::{Location, PackId};

/// The packs under `packs/` of a data directory, a bucket or a snapshot.
#[derive(Clone)]
pub struct Packs {
    pub storage: Arc<dyn Storage>,
}

impl Packs {
    /// `location` is a folder, or `s3://bucket/prefix`.
    pub fn at(location: &std::path::Path) -> Result<Self> {
        let storage: Arc<dyn Storage> = match location.to_str().filter(|text| text.starts_with("s3://")) {
            Some(url) => Arc::new(S3Storage::from_env(url)?),
            None => Arc::new(LocalStorage::new(&std::path::absolute(location)?)),
        };
        Ok(Self { storage })
    }

    /// The packs of a data directory that this process has locked, and is going to write to.
    pub async fn for_writing(directory: &std::path::Path) -> Result<Self> {
        let root = std::path::absolute(directory)?;
        Ok(Self { storage: Arc::new(crate::threads::blocking(move || LocalStorage::with_log(&root)).await?) })
    }

    /// 256 folders keep each one small.
    pub fn path(pack: PackId) -> String {
        format!("packs/{:02x}/{pack}.pack", pack.0[0])
    }

    pub fn id_at(path: &str) -> Option<PackId> {
        path.rsplit('/').next()?.strip_suffix(".pack")?.parse().ok()
    }

    pub async fn publish(&self, pack: PackId, sealed: Sealed) -> Result<()> {
        self.storage.publish(&Self::path(pack), sealed).await
    }

    pub async fn delete(&self, pack: PackId) -> Result<()> {
        self.storage.delete(&Self::path(pack)).await
    }

    /// Every pack that is there, in no order.
    pub fn list(&self) -> impl Stream<Item = Result<PackId>> + use<> {
        self.storage.list("packs").try_filter_map(|path| std::future::ready(Ok(Self::id_at(&path))))
    }
}

/// Named for what the caller does next.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Try again later.
    #[error("the pack store is unavailable: {0}")]
    Unavailable(String),
    /// Have S3 restore the object.
    #[error("a pack is in an archive class of S3, which cannot be read until it is restored: {0}")]
    Archived(String),
    /// Free some space.
    #[error("the disk is full")]
    Full,
    /// A file is missing, cut short, on a bad sector or not in our format. Restore it.
    #[error("{0}")]
    Unreadable(String),
    /// This blob cannot be read as it was written. Upload it again.
    #[error("the blob at byte {} of pack {} {cause}", location.offset, location.pack)]
    Damaged { location: Location, cause: String },
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if crate::disk::is_full(&error) { Self::Full } else { Self::Unavailable(error.to_string()) }
    }
}
