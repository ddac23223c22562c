//! The append side of the journal.
//!
//! At most one frame is ever unsynced. So a bad frame with no frame after it is a write that a crash tore, and a
//! bad frame anywhere else is damage.

use std::{
    fs, io,
    path::Path,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;

use super::{
    extent::Extent,
    files::JournalFiles,
    frame::{FrameFile, sealed_frames},
};
use crate::{
    disk,
    index::{Error, Result},
    model::Digest,
};

pub struct Journal {
    pub files: JournalFiles,
    tail: FrameFile,
    /// Whether an empty frame follows the last records. Damage to them then cannot pass for a torn write.
    sealed: bool,
    /// After a failed sync the kernel may have dropped the pages, so a later success would prove nothing.
    /// It is shared so that a health check need not wait for the journal.
    pub failure: Arc<OnceLock<String>>,
}

impl Journal {
    /// Checks every frame, and drops a torn last one.
    pub fn open(directory: &Path) -> Result<Self> {
        disk::create_directory(directory)?;
        let mut files = JournalFiles::list(directory)?;
        files.check_complete()?;
        files.remove_drafts()?;
        if files.segments.is_empty() {
            create_segment(&files, 1)?;
            files.segments.push(1);
        }
        let (tail, sealed) = read_through(&files, |_| Ok(()))?;
        tail.file.set_len(tail.offset)?;
        // What a killed process left in the page cache is about to be served as stored.
        tail.file.sync_all()?;
        disk::sync_directory(directory)?;
        files.remove_replaced()?;
        Ok(Self { files, tail, sealed, failure: Arc::default() })
    }

    /// Appends one frame and syncs it.
    pub fn append(&mut self, payload: &[u8]) -> Result<()> {
        self.check_working()?;
        if let Err(error) = self.tail.append(payload) {
            let undone = self.tail.file.set_len(self.tail.offset).and_then(|()| self.tail.file.sync_all());
            return Err(undone.map_or_else(|second| self.fail(&second), |()| error.into()));
        }
        self.tail.file.sync_data().map_err(|error| self.fail(&error))?;
        self.sealed = payload.is_empty();
        Ok(())
    }

    pub fn seal(&mut self) -> Result<()> {
        if self.sealed { self.check_working() } else { self.append(&[]) }
    }

    /// Starts a new segment. Returns the files before it, which no longer change.
    pub fn roll(&mut self) -> Result<JournalFiles> {
        self.seal()?;
        let finished = self.files.clone();
        let number = self.files.next_number();
        self.tail = create_segment(&self.files, number).map_err(|error| {
            // Once the new segment may exist, a torn frame in the old one would look like damage.
            if self.files.segment_path(number).exists() { self.fail(&error) } else { error.into() }
        })?;
        self.files.segments.push(number);
        self.sealed = false;
        Ok(finished)
    }

    /// Identifies this journal at its present length.
    pub fn fingerprint(&self) -> Digest {
        self.tail.fingerprint()
    }

    /// All that has been synced so far.
    pub fn extent(&self) -> Result<Extent> {
        self.check_working()?;
        Ok(Extent { paths: self.files.paths(), end: self.tail.offset })
    }

    pub fn check_working(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(Error::Unavailable(failure.clone())))
    }

    fn fail(&mut self, error: &io::Error) -> Error {
        tracing::error!(%error, "the journal could not be synced; writes are refused until a restart");
        self.failure.get_or_init(|| format!("the journal failed ({error}); check the disk and restart"));
        Error::Unknown(error.to_string())
    }
}

/// Visits every payload, oldest first. Returns the last segment, positioned after its last intact frame, and
/// whether that frame is empty.
pub fn read_through(files: &JournalFiles, mut visit: impl FnMut(Bytes) -> Result<()>) -> Result<(FrameFile, bool)> {
    let paths = files.paths();
    let (last, finished) = paths.split_last().expect("a journal has a segment");
    for path in finished {
        sealed_frames(path)?.try_for_each(|payload| visit(payload?))?;
    }
    let mut tail = FrameFile::open(last)?;
    let mut sealed = false;
    while let Some(payload) = tail.next_frame()? {
        sealed = payload.is_empty();
        visit(payload)?;
    }
    match tail.find_later_frame()? {
        Some(_) => Err(tail.damage()),
        None => Ok((tail, sealed)),
    }
}

fn create_segment(files: &JournalFiles, number: u64) -> io::Result<FrameFile> {
    let mut segment = FrameFile::create(&files.draft_path("segment"))?;
    segment.file.sync_all()?;
    fs::rename(&segment.path, files.segment_path(number))?;
    segment.path = files.segment_path(number);
    disk::sync_directory(&files.directory)?;
    Ok(segment)
}
