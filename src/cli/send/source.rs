//! Reading a local file that another program may be rewriting.

use std::{
    fs::{File, Metadata},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use anyhow::{Context, ensure};

use super::local::LocalFile;
use crate::model::{Digest, Time};

const CHUNK_BYTES: u64 = 256 << 10;

/// What a write changes. A program can put a file's modification time back, but not its change time.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// An open file. Reading it fails once its stamp shows that it has changed.
pub struct Source {
    file: File,
    path: PathBuf,
    stamp: Stamp,
}

impl Source {
    /// Fails if the file no longer has the size and time that it was listed with.
    pub fn open(listed: &LocalFile) -> anyhow::Result<Self> {
        let path = listed.path.clone();
        let file = File::open(&path).with_context(|| format!("cannot read {path:?}"))?;
        let metadata = file.metadata().with_context(|| format!("cannot read {path:?}"))?;
        let source = Self { file, path, stamp: Stamp::of(&metadata) };
        source.require(metadata.len() == listed.size && Time::from(metadata.modified()?) == listed.modified_at)?;
        Ok(source)
    }

    /// Visits the bytes from `offset` on. Each chunk is checked after it is read and before it is visited.
    pub fn read(&mut self, offset: u64, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> anyhow::Result<()> {
        self.file.seek(SeekFrom::Start(offset)).with_context(|| self.unreadable())?;
        let mut left = self.stamp.size.saturating_sub(offset);
        let mut chunk = Vec::with_capacity(left.min(CHUNK_BYTES) as usize);
        loop {
            // The last read asks for more than is left, which shows a file that is longer than it says.
            let wanted = CHUNK_BYTES.min(left + 1);
            chunk.clear();
            let read = (&self.file).take(wanted).read_to_end(&mut chunk).with_context(|| self.unreadable())? as u64;
            let stamp = Stamp::of(&self.file.metadata().with_context(|| self.unreadable())?);
            self.require(stamp == self.stamp && read == wanted.min(left))?;
            visit(&chunk)?;
            if read < wanted {
                return Ok(());
            }
            left -= read;
        }
    }

    pub fn hash(&mut self) -> anyhow::Result<Digest> {
        let mut hasher = blake3::Hasher::new();
        self.read(0, |chunk| hasher.write_all(chunk))?;
        Ok(hasher.finalize().into())
    }

    /// Reads the file again, and fails unless it has this hash. Two readings that agree show a state that the file
    /// really had. A stamp alone misses writes within one tick of a coarse clock, and writes through a memory map.
    pub fn confirm(&mut self, blake3: Digest) -> anyhow::Result<()> {
        let again = self.hash()?;
        self.require(again == blake3)
    }

    fn require(&self, is_unchanged: bool) -> anyhow::Result<()> {
        ensure!(is_unchanged, "{:?} changed while it was read; try again once it is finished", self.path);
        Ok(())
    }

    fn unreadable(&self) -> String {
        format!("cannot read {:?}", self.path)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use tempfile::NamedTempFile;

    use super::*;

    fn open() -> (NamedTempFile, Source) {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(2 * CHUNK_BYTES).unwrap();
        let modified_at = file.as_file().metadata().unwrap().modified().unwrap().into();
        let listed =
            LocalFile { name: "f".parse().unwrap(), path: file.path().into(), size: 2 * CHUNK_BYTES, modified_at };
        (file, Source::open(&listed).unwrap())
    }

    #[test]
    fn a_rewrite_that_puts_the_time_back_fails_the_hash() {
        let (file, mut source) = open();
        let file = file.as_file();
        let modified = file.metadata().unwrap().modified().unwrap();
        // A coarse clock takes a while to tick.
        while Stamp::of(&file.metadata().unwrap()) == source.stamp {
            file.write_all_at(b"new", 0).unwrap();
            file.set_modified(modified).unwrap();
        }
        assert!(source.hash().unwrap_err().to_string().contains("changed"));
    }

    #[test]
    fn a_rewrite_that_leaves_no_trace_in_the_stamp_fails_the_second_reading() {
        let (file, mut source) = open();
        let first = source.hash().unwrap();
        source.confirm(first).unwrap();
        file.as_file().write_all_at(b"new", 0).unwrap();
        source.stamp = Stamp::of(&file.as_file().metadata().unwrap());
        assert!(source.confirm(first).unwrap_err().to_string().contains("changed"));
    }
}
