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
use serde::{Deserialize, Serialize};

use super::{
    extent::Extent,
    files::JournalFiles,
    frame::{Frame, FrameFile, sealed_frames},
};
use crate::{
    disk,
    index::{Error, Result},
    model::Digest,
};

/// A place between two frames, and the records beyond it that are on their way into the next.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Position {
    segment: u64,
    offset: u64,
    /// Tells this journal from a copy that has gone another way.
    history: u32,
    deferred_bytes: usize,
    deferred_checksum: u32,
}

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

    pub fn position(&self, deferred_bytes: usize, deferred_checksum: u32) -> Position {
        let segment = self.files.next_number() - 1;
        Position { segment, offset: self.tail.offset, history: self.tail.history, deferred_bytes, deferred_checksum }
    }

    /// Visits every payload after a position, and tells whether the journal has that position.
    pub fn read_since(&self, position: Position, visit: &mut dyn FnMut(Bytes) -> Result<()>) -> Result<bool> {
        let Some(first) = self.files.segments.iter().position(|number| *number == position.segment) else {
            return Ok(false);
        };
        let mut file = FrameFile::open(&self.files.segment_path(position.segment))?;
        while file.offset < position.offset && file.next_frame()?.is_some() {}
        if (file.offset, file.history) != (position.offset, position.history) {
            return Ok(false);
        }
        let next = file.next_frame()?.map(Frame::payload).transpose()?.unwrap_or_default();
        if next.get(..position.deferred_bytes).map(crc32fast::hash) != Some(position.deferred_checksum) {
            return Ok(false);
        }
        visit(next)?;
        let later =
            self.files.segments[first + 1..].iter().map(|number| FrameFile::open(&self.files.segment_path(*number)));
        for file in std::iter::once(Ok(file)).chain(later) {
            let mut file = file?;
            while let Some(frame) = file.next_frame()? {
                visit(frame.payload()?)?;
            }
            if file.offset != file.file.metadata()?.len() {
                return Err(file.damage());
            }
        }
        Ok(true)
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

/// Visits every frame, oldest first. Returns the last segment, positioned after its last intact frame, and
/// whether that frame is empty.
pub fn read_through(files: &JournalFiles, mut visit: impl FnMut(Frame) -> Result<()>) -> Result<(FrameFile, bool)> {
    let paths = files.paths();
    let (last, finished) = paths.split_last().expect("a journal has a segment");
    for path in finished {
        sealed_frames(path)?.try_for_each(|frame| visit(frame?))?;
    }
    let mut tail = FrameFile::open(last)?;
    let mut sealed = false;
    while let Some(frame) = tail.next_frame()? {
        sealed = frame.is_empty();
        visit(frame)?;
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
