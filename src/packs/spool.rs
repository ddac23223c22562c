//! The folder where files are written before they are published. Nothing in it outlives its process.

use std::{
    fs,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use super::{Error, Result};
use crate::disk::{self, blocking};

/// Removed when dropped, unless it was published.
pub type SpoolFile = tempfile::NamedTempFile;

#[derive(Clone)]
pub struct Spool {
    directory: Arc<Path>,
    /// The free space that writing here must leave.
    reserve_bytes: Arc<dyn Fn() -> u64 + Send + Sync>,
}

impl Spool {
    /// Clears what a crash left behind. The caller holds the lock on the data directory.
    pub fn open(directory: &Path, reserve_bytes: impl Fn() -> u64 + Send + Sync + 'static) -> io::Result<Self> {
        disk::create_directory(directory)?;
        fs::read_dir(directory)?.try_for_each(|entry| fs::remove_file(entry?.path()))?;
        Ok(Self { directory: directory.into(), reserve_bytes: Arc::new(reserve_bytes) })
    }

    pub fn create(&self) -> Result<SpoolFile> {
        Ok(SpoolFile::new_in(&self.directory)?)
    }

    /// A synced file with this content, ready to be published.
    pub async fn small_file(&self, content: Vec<u8>) -> Result<Arc<SpoolFile>> {
        let spool = self.clone();
        blocking(move || {
            let mut file = spool.create()?;
            file.write_all(&content)?;
            file.as_file().sync_all()?;
            Ok(Arc::new(file))
        })
        .await
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        disk::free_bytes(&self.directory)
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let needed = bytes.saturating_add((self.reserve_bytes)());
        if self.free_bytes()? < needed { Err(Error::Full) } else { Ok(()) }
    }
}

/// A part of a spool file, read as if it were a file of its own.
#[derive(Clone)]
pub struct FileSlice {
    file: Arc<SpoolFile>,
    range: Range<u64>,
    position: u64,
}

impl FileSlice {
    pub fn new(file: Arc<SpoolFile>, range: Range<u64>) -> Self {
        Self { file, range, position: 0 }
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Read for FileSlice {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size().saturating_sub(self.position).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let read = self.file.as_file().read_at(&mut buffer[..wanted], self.range.start + self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for FileSlice {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.size().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
