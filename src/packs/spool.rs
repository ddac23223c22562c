//! The folder where files are written before they are published. Nothing in it outlives its process.

use std::{
    fs,
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};

use super::{Caching, Error, Result};
use crate::{disk, threads, throttle::Traffic};

const PIECE_BYTES: u64 = 256 << 10;
const SMALL_UPLOAD_BYTES: u64 = 1 << 20;
/// That a larger upload is refused says little about the disk.
const ORDINARY_UPLOAD_BYTES: u64 = 64 << 20;

/// Removed when dropped, unless it was published.
pub type SpoolFile = tempfile::NamedTempFile;

#[derive(Clone)]
pub struct Spool {
    directory: Arc<Path>,
    /// The free space that writing here must leave.
    reserve_bytes: Arc<dyn Fn() -> u64 + Send + Sync>,
    /// The largest write that has been refused since there was last room for it.
    refused_bytes: Arc<AtomicU64>,
    /// A file that is sent on to a bucket is read again.
    pub caching: Caching,
    pub traffic: Traffic,
}

impl Spool {
    /// Clears what a crash left behind. The caller holds the lock on the data directory.
    pub fn open(directory: &Path, reserve_bytes: impl Fn() -> u64 + Send + Sync + 'static) -> io::Result<Self> {
        disk::create_directory(directory)?;
        disk::files_in(directory)?.iter().try_for_each(fs::remove_file)?;
        Ok(Self {
            directory: directory.into(),
            reserve_bytes: Arc::new(reserve_bytes),
            refused_bytes: Arc::default(),
            caching: Caching::Keep,
            traffic: Traffic::default(),
        })
    }

    /// Returns the place of another folder of this server.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.directory.with_file_name(name)
    }

    pub fn create(&self) -> Result<SpoolFile> {
        Ok(SpoolFile::new_in(&self.directory)?)
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        disk::free_bytes(&self.directory)
    }

    pub fn reserve_bytes(&self) -> u64 {
        (self.reserve_bytes)()
    }

    pub fn has_room(&self, bytes: u64) -> io::Result<bool> {
        Ok(self.free_bytes()? >= bytes.saturating_add(self.reserve_bytes()))
    }

    pub fn check_room(&self, bytes: u64) -> Result<()> {
        if self.has_room(bytes)? {
            return Ok(());
        }
        self.refused_bytes.fetch_max(bytes.min(ORDINARY_UPLOAD_BYTES), Relaxed);
        Err(Error::Full)
    }

    /// Tells whether ordinary uploads are being refused for lack of room.
    pub fn is_full(&self) -> io::Result<bool> {
        let is_full = !self.has_room(self.refused_bytes.load(Relaxed).max(SMALL_UPLOAD_BYTES))?;
        if !is_full {
            self.refused_bytes.store(0, Relaxed);
        }
        Ok(is_full)
    }

    /// Tells whether space is short enough that it should be freed as soon as it can be.
    pub fn is_short(&self) -> io::Result<bool> {
        Ok(!self.has_room(ORDINARY_UPLOAD_BYTES)?)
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

    /// Has the kernel read it in ahead of many small reads.
    pub fn prefetch(&self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(
            self.file.as_file(),
            self.range.start,
            self.size().try_into().ok(),
            rustix::fs::Advice::WillNeed,
        );
    }

    pub fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn part(&self, range: Range<u64>) -> Self {
        Self::new(self.file.clone(), self.range.start + range.start..self.range.start + range.end)
    }

    pub fn pieces(self) -> impl Stream<Item = io::Result<Bytes>> {
        self.pieces_of(PIECE_BYTES)
    }

    pub fn pieces_of(self, piece_bytes: u64) -> impl Stream<Item = io::Result<Bytes>> {
        let size = self.size();
        stream::iter((0..size).step_by(piece_bytes as usize)).then(move |start| {
            let mut part = self.part(start..size.min(start + piece_bytes));
            threads::blocking(move || {
                let mut piece = vec![0; part.size() as usize];
                part.read_exact(&mut piece).map(|()| piece.into())
            })
        })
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
