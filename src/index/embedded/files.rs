//! Which files make up the journal: the newest checkpoint, and the segments after it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::frame::journal_damage;
use crate::index::Result;

#[derive(Clone, Debug)]
pub struct JournalFiles {
    pub directory: PathBuf,
    /// Checkpoint N holds the live rows of all segments before segment N.
    pub checkpoint: Option<u64>,
    pub segments: Vec<u64>,
}

impl JournalFiles {
    /// Lists what is there, whether or not it is complete.
    pub fn list(directory: &Path) -> io::Result<Self> {
        let checkpoint = numbered(directory, "checkpoint")?.pop();
        let mut segments = numbered(directory, "segment")?;
        segments.retain(|number| Some(*number) >= checkpoint);
        Ok(Self { directory: directory.into(), checkpoint, segments })
    }

    pub fn check_complete(&self) -> Result<()> {
        self.missing().next().map_or(Ok(()), |path| Err(journal_damage(&format!("{} is missing", path.display()))))
    }

    pub fn missing(&self) -> impl Iterator<Item = PathBuf> {
        let first = self.checkpoint.unwrap_or(1);
        let last = self.segments.last().copied().or(self.checkpoint).unwrap_or(0);
        (first..=last).filter(|number| !self.segments.contains(number)).map(|number| self.segment_path(number))
    }

    pub fn next_number(&self) -> u64 {
        self.segments.last().copied().max(self.checkpoint).unwrap_or(0) + 1
    }

    pub fn segment_path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{number:010}.segment"))
    }

    pub fn checkpoint_path(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{number:010}.checkpoint"))
    }

    /// Where a file is written before it gets its name.
    pub fn draft_path(&self, purpose: &str) -> PathBuf {
        self.directory.join(format!("{purpose}.draft"))
    }

    /// Every file, oldest first.
    pub fn paths(&self) -> Vec<PathBuf> {
        let checkpoint = self.checkpoint.map(|number| self.checkpoint_path(number));
        checkpoint.into_iter().chain(self.segments.iter().map(|number| self.segment_path(*number))).collect()
    }

    pub fn checkpoint_bytes(&self) -> io::Result<u64> {
        self.checkpoint.map_or(Ok(0), |number| Ok(fs::metadata(self.checkpoint_path(number))?.len()))
    }

    pub fn total_bytes(&self) -> io::Result<u64> {
        self.paths().iter().map(|path| Ok(fs::metadata(path)?.len())).sum()
    }

    /// Removes the files that the checkpoint has replaced.
    pub fn remove_replaced(&self) -> io::Result<()> {
        let replaced = |number: &u64| Some(*number) < self.checkpoint;
        for number in numbered(&self.directory, "segment")?.into_iter().filter(replaced) {
            fs::remove_file(self.segment_path(number))?;
        }
        for number in numbered(&self.directory, "checkpoint")?.into_iter().filter(replaced) {
            fs::remove_file(self.checkpoint_path(number))?;
        }
        crate::disk::sync_directory(&self.directory)
    }

    /// Removes what an interrupted checkpoint left.
    pub fn remove_drafts(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "draft") {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

fn numbered(directory: &Path, extension: &str) -> io::Result<Vec<u64>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        let stem = name.to_str().and_then(|name| name.strip_suffix(extension)?.strip_suffix('.'));
        numbers.extend(stem.and_then(|stem| stem.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    Ok(numbers)
}
