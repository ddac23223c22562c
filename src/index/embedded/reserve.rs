//! Disk space held back for the moment when something else fills the disk. The journal and sled then get it, so
//! reads, deletes and a restart still work.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use crate::disk;

const RESERVE_BYTES: u64 = 16 << 20;

pub struct Reserve(PathBuf);

impl Reserve {
    pub fn new(data_directory: &Path) -> Self {
        Self(data_directory.join("reserve"))
    }

    /// Gives the space up when the disk is nearly full, and takes it back once there is room to spare.
    pub fn tend(&self) {
        // A file system that cannot set space aside goes without.
        let _ = self.try_tend();
    }

    fn try_tend(&self) -> io::Result<()> {
        let free = disk::free_bytes(disk::parent(&self.0))?;
        if free < RESERVE_BYTES / 2 {
            fs::remove_file(&self.0)?;
            tracing::warn!("the disk is full; the index is using its reserve");
        } else if free > 2 * RESERVE_BYTES && !self.0.exists() {
            rustix::fs::fallocate(File::create(&self.0)?, rustix::fs::FallocateFlags::empty(), 0, RESERVE_BYTES)?;
        }
        Ok(())
    }
}
