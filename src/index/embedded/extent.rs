//! The journal as far as it had been written at one instant, which can be read without a lock or a write.

use std::path::{Path, PathBuf};

use itertools::Either;

use super::frame::{Frame, FrameFile, sealed_frames};
use crate::index::Result;

pub struct Extent {
    /// Every file, oldest first. The last one may still grow.
    pub paths: Vec<PathBuf>,
    /// Where the last file's last frame ended.
    pub end: u64,
}

impl Extent {
    /// The frames of one of its files. The caller stops at the first error.
    pub fn frames(&self, path: &Path) -> Result<impl Iterator<Item = Result<Frame>> + Send + use<>> {
        if self.paths.last().is_none_or(|last| last != path) {
            return Ok(Either::Left(sealed_frames(path)?));
        }
        let mut file = FrameFile::open(path)?;
        let end = self.end;
        Ok(Either::Right(std::iter::from_fn(move || (file.offset < end).then(|| file.expect_frame()))))
    }
}
