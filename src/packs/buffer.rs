//! The bytes of a pack on their way to its file.
//!
//! Filling the page cache costs more than hashing does, and an archive seldom reads what it has just written. So whole
//! pages go to the disk directly, which needs them at the same place within a page in memory as in the file.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

pub const PAGE_BYTES: usize = 4096;
/// Less than this is not worth waiting for the disk.
const DIRECT_BYTES: usize = 64 << 10;
/// Room for a small trailer or a table, so that adding one moves nothing.
const SPARE_BYTES: usize = 2 * PAGE_BYTES;

#[derive(Clone, Copy, PartialEq)]
pub enum Caching {
    /// The file is about to be read again.
    Keep,
    Bypass,
}

#[derive(Default)]
pub struct WriteBuffer {
    /// Padding, and then the content.
    bytes: Vec<u8>,
    padding: usize,
    /// Where the content goes in the file.
    pub offset: u64,
}

impl WriteBuffer {
    pub fn content(&self) -> &[u8] {
        &self.bytes[self.padding..]
    }

    /// Returns the offset in the file at which the content ends.
    pub fn end(&self) -> u64 {
        self.offset + self.content().len() as u64
    }

    /// Returns how much more it takes before it has about `limit` bytes, and ends at the end of a page.
    pub fn room(&self, limit: usize) -> usize {
        limit.saturating_sub(self.offset as usize % PAGE_BYTES + self.content().len())
    }

    /// Returns the vector to add content to.
    pub fn tail(&mut self, limit: usize) -> &mut Vec<u8> {
        if self.content().is_empty() {
            self.bytes.clear();
            self.bytes.reserve(limit + SPARE_BYTES);
            self.padding = (self.offset as usize).wrapping_sub(self.bytes.as_ptr().addr()) % PAGE_BYTES;
            self.bytes.resize(self.padding, 0);
        }
        &mut self.bytes
    }

    /// Drops all from this offset in the file on. What is added next goes there.
    pub fn rewind_to(&mut self, offset: u64) {
        self.bytes.truncate(self.padding + offset.saturating_sub(self.offset) as usize);
        self.offset = self.offset.min(offset);
    }

    /// Writes the content, and empties it.
    pub fn write_to(&mut self, file: &File, path: &Path, caching: Caching) -> io::Result<()> {
        let content = self.content();
        let head_bytes = (self.offset.next_multiple_of(PAGE_BYTES as u64) - self.offset) as usize;
        let (head, rest) = content.split_at(head_bytes.min(content.len()));
        let (pages, tail) = rest.split_at(rest.len() / PAGE_BYTES * PAGE_BYTES);
        let start = self.offset + head.len() as u64;
        if caching == Caching::Bypass && pages.len() >= DIRECT_BYTES && write_directly(path, pages, start)? {
            file.write_all_at(head, self.offset)?;
            file.write_all_at(tail, start + pages.len() as u64)?;
        } else {
            file.write_all_at(content, self.offset)?;
        }
        self.bytes.truncate(self.padding);
        Ok(())
    }
}

/// Tells whether it could. Not every file system can.
#[cfg(target_os = "linux")]
fn write_directly(path: &Path, pages: &[u8], offset: u64) -> io::Result<bool> {
    use std::os::unix::fs::OpenOptionsExt;
    if !pages.as_ptr().addr().is_multiple_of(PAGE_BYTES) {
        return Ok(false);
    }
    let flags = rustix::fs::OFlags::DIRECT.bits().cast_signed();
    let direct = std::fs::OpenOptions::new().write(true).custom_flags(flags).open(path);
    match direct.and_then(|direct| direct.write_all_at(pages, offset)) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(false),
        written => written.map(|()| true),
    }
}

#[cfg(not(target_os = "linux"))]
fn write_directly(_: &Path, _: &[u8], _: u64) -> io::Result<bool> {
    Ok(false)
}
