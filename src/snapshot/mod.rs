//! Snapshots: one instant of the store as a self-contained folder, to analyse without a server and to restore from.

mod columns;
mod manifest;
mod restore;
mod scan;
mod table;
mod tables;
mod take;

pub use self::{
    manifest::{Manifest, Snapshot},
    restore::restore,
    scan::{Found, Search, Shard},
    take::{Listed, Request, clean_up, delete, list, take},
};
use crate::{
    packs,
    vault::{Error, Result},
};

/// A table that the Parquet library cannot read or write.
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

fn io<T>(result: std::io::Result<T>) -> Result<T> {
    Ok(result.map_err(packs::Error::from)?)
}
