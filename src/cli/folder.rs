//! Writing stored files into a local folder: never outside it, and never half a file under its own name.

use std::{
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};

use crate::{
    disk,
    model::{Digest, FileName, Time},
};

/// Ends the name of a file that is still being written.
pub const PARTIAL_SUFFIX: &str = ".batchvault-part";

/// What is at a file's path.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Nothing,
    Same,
    Different,
}

/// One file's place in a folder.
pub struct Target {
    pub path: PathBuf,
    root: PathBuf,
    name: FileName,
}

/// The hidden file that a target's bytes gather in. Its errors name the target.
pub struct Partial {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {path:?}")
}

impl Partial {
    /// Hashes what an earlier try left, after which writes go on from its end.
    pub fn hash_so_far(&mut self, hasher: &mut blake3::Hasher) -> anyhow::Result<()> {
        hasher.update_reader(&self.file).map(drop).with_context(|| format!("cannot read {:?}", self.path))
    }

    pub fn clear(&mut self) -> anyhow::Result<()> {
        // ext4 writes a file out at once when it is closed after a truncation.
        let mut clear = || {
            if self.file.metadata()?.len() == 0 {
                Ok(())
            } else {
                self.file.set_len(0).and_then(|()| self.file.rewind())
            }
        };
        clear().with_context(|| cannot_write(&self.target))
    }

    pub fn write(&mut self, bytes: &[u8]) -> anyhow::Result<()> {
        self.file.write_all(bytes).with_context(|| cannot_write(&self.target))
    }

    /// Gives the file its name.
    pub fn finish(self, modified_at: Time, overwrite: bool) -> anyhow::Result<()> {
        let place = || {
            self.file.set_modified(modified_at.into())?;
            let path = tempfile::TempPath::try_from_path(&self.path)?;
            let placed = if overwrite { path.persist(&self.target) } else { path.persist_noclobber(&self.target) };
            placed.map_err(|error| error.error)
        };
        place().with_context(|| cannot_write(&self.target))
    }

    /// Removes the file after a failure, which is the one to report.
    pub fn discard(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn hash_file(path: &Path) -> io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into())
}

impl Target {
    pub fn new(root: &Path, name: &FileName) -> Self {
        Self { path: root.join(name.as_str()), root: root.into(), name: name.clone() }
    }

    /// Tells two paths that a file system takes for one from two that it keeps apart.
    /// Hard links are left out, since they are rightly one file under two names.
    pub fn identity(&self) -> Option<(u64, u64)> {
        fs::symlink_metadata(&self.path).ok().filter(|found| found.nlink() == 1).map(|found| (found.dev(), found.ino()))
    }

    pub fn existing(&self, size: u64, blake3: Digest) -> anyhow::Result<Existing> {
        let look = || match disk::if_present(fs::symlink_metadata(&self.path))? {
            None => io::Result::Ok(Existing::Nothing),
            Some(found) if found.is_file() && found.len() == size && hash_file(&self.path)? == blake3 => {
                Ok(Existing::Same)
            }
            Some(_) => Ok(Existing::Different),
        };
        look().with_context(|| format!("cannot read {:?}", self.path))
    }

    /// Opens the file that these bytes gather in, with whatever an earlier try left there.
    pub fn open_partial(&self, blake3: Digest) -> anyhow::Result<Partial> {
        let mut folder = self.root.clone();
        fs::create_dir_all(&folder).with_context(|| format!("cannot make the folder {folder:?}"))?;
        for inside in self.name.folders() {
            folder = self.root.join(inside);
            if !fs::symlink_metadata(&folder).is_ok_and(|found| found.is_dir()) {
                let made = fs::create_dir(&folder);
                let is_folder =
                    fs::symlink_metadata(&folder).map(|found| found.is_dir()).or_else(|_| made.map(|()| false));
                // A link could lead anywhere.
                ensure!(
                    is_folder.with_context(|| format!("cannot make {folder:?}"))?,
                    "{folder:?} is a link or a file, and not a folder"
                );
            }
        }
        let tag = Digest::of(&[self.name.as_str().as_bytes(), &blake3.0].concat()).to_string();
        let path = folder.join(format!(".{}{PARTIAL_SUFFIX}", &tag[..24]));
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::CREATE | rustix::fs::OFlags::NOFOLLOW;
        let file = rustix::fs::open(&path, flags, 0o666.into()).with_context(|| cannot_write(&self.path))?;
        Ok(Partial { file: file.into(), path, target: self.path.clone() })
    }
}
