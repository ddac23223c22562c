//! Snapshots: one instant of the store as a self-contained folder, to analyse without a server and to restore from.

mod columns;
mod export;
mod folder;
mod manifest;
mod restore;
mod scan;
mod table;
mod tables;
mod take;

use std::sync::Arc;

pub use self::{
    folder::{Listed, RemoveIncomplete},
    manifest::{Manifest, Snapshot},
    restore::Restorer,
    scan::{Found, Search, Shard},
    take::Request,
};
use crate::{
    blobs::Leases,
    db::Db,
    error::Error,
    maintenance::Supervised,
    model::{Clock, StoreId},
    packs::{self, Packs, Spool},
};

/// The snapshots in a store's `snapshots/` folder.
pub struct Snapshots {
    pub db: Db,
    pub clock: Clock,
    pub packs: Packs,
    pub spool: Spool,
    pub store: StoreId,
    pub leases: Leases,
    /// The workers that take what has been erased out of the rows and the packs, in the order that they run.
    pub erasers: Vec<Arc<Supervised>>,
}

/// Reports a table that the Parquet library cannot read or write.
fn table_fault(error: parquet::errors::ParquetError) -> Error {
    match error {
        parquet::errors::ParquetError::External(cause) => match cause.downcast::<std::io::Error>() {
            Ok(error) => packs::Error::from(*error),
            Err(cause) => packs::Error::Unreadable(format!("a Parquet file is damaged: {cause}")),
        },
        error => packs::Error::Unreadable(format!("a Parquet file is damaged: {error}")),
    }
    .into()
}
