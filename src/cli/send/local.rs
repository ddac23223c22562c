//! The local files that a push covers, and the names that they get.

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use itertools::Itertools;
use walkdir::WalkDir;

use crate::{
    cli::folder::PARTIAL_SUFFIX,
    intake::is_litter,
    model::{BatchId, Charset, FileName, Time, limits},
};

#[derive(Clone)]
pub struct LocalFile {
    pub name: FileName,
    pub path: PathBuf,
    pub size: u64,
    pub modified_at: Time,
}

#[derive(Default)]
pub struct Listing {
    /// In name order, which is how they will be read back.
    pub files: Vec<LocalFile>,
    /// Links, devices and the litter of file managers.
    pub skipped: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the name {name:?} is not {charset} text")]
pub struct Undecodable {
    name: OsString,
    charset: Charset,
}

impl Undecodable {
    pub fn is_utf8(&self) -> bool {
        self.name.to_str().is_some()
    }
}

pub fn decode(name: &OsStr, charset: Charset) -> Result<String, Undecodable> {
    charset.decode(name.as_encoded_bytes()).map_err(|_| Undecodable { name: name.into(), charset })
}

impl LocalFile {
    pub fn new(name: FileName, path: &Path, metadata: &fs::Metadata) -> std::io::Result<Self> {
        Ok(Self { name, path: path.into(), size: metadata.len(), modified_at: metadata.modified()?.into() })
    }

    /// Returns the name that it would have if its path were read as UTF-8, where that is another one.
    pub fn name_as_utf8(&self) -> Option<FileName> {
        let depth = self.name.as_str().split('/').count();
        let inside: PathBuf = self.path.iter().tail(depth).collect();
        inside.to_str()?.parse().ok().filter(|name| *name != self.name)
    }
}

/// Finds a file among some that are in name order.
pub fn find<'a>(files: &'a [LocalFile], name: &FileName) -> Option<&'a LocalFile> {
    files.binary_search_by(|file| file.name.cmp(name)).ok().map(|position| &files[position])
}

impl Listing {
    pub fn of(paths: &[PathBuf], charset: Charset) -> anyhow::Result<Self> {
        let mut listing = Self::default();
        for root in paths {
            let metadata = fs::metadata(root).with_context(|| format!("cannot read {root:?}"))?;
            if metadata.is_file() {
                listing.add(&decode(root.file_name().unwrap_or_default(), charset)?, root, &metadata)?;
                continue;
            }
            anyhow::ensure!(metadata.is_dir(), "{root:?} is neither a file nor a folder");
            for entry in WalkDir::new(root).min_depth(1) {
                let entry = entry?;
                let name = decode(entry.path().strip_prefix(root)?.as_os_str(), charset)?;
                if entry.file_type().is_file() && !is_litter(&name) && !name.ends_with(PARTIAL_SUFFIX) {
                    let metadata =
                        fs::metadata(entry.path()).with_context(|| format!("cannot read {:?}", entry.path()))?;
                    listing.add(&name, entry.path(), &metadata)?;
                } else if !entry.file_type().is_dir() {
                    listing.skipped.push(name);
                }
            }
        }
        listing.skipped.sort();
        listing.files.sort_by(|left, right| left.name.cmp(&right.name));
        listing.files.dedup_by(|left, right| left.path == right.path && left.name == right.name);
        match listing.files.iter().tuple_windows().find(|(left, right)| left.name == right.name) {
            Some((left, right)) => bail!("{:?} and {:?} would both be stored as {}", left.path, right.path, left.name),
            None => Ok(listing),
        }
    }

    fn add(&mut self, name: &str, path: &Path, metadata: &fs::Metadata) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.files.len() < limits::FILES,
            "a batch may hold at most {} files; try --each-dir",
            limits::FILES
        );
        self.files.push(LocalFile::new(name.parse()?, path, metadata)?);
        Ok(())
    }
}

/// In name order. `stray` gets everything else that is not litter.
pub fn subfolders(root: &Path, stray: impl Fn(&Path)) -> anyhow::Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for entry in fs::read_dir(root).with_context(|| format!("cannot read the folder {root:?}"))? {
        match entry? {
            entry if is_litter(&entry.file_name().to_string_lossy()) => {}
            entry if entry.file_type()?.is_dir() => folders.push(entry.path()),
            entry => stray(&entry.path()),
        }
    }
    folders.sort();
    Ok(folders)
}

/// Two folders that share an id would be merged in silence.
pub fn check_distinct(folders: &[PathBuf]) -> anyhow::Result<()> {
    let id = |folder: &&PathBuf| {
        let name = folder.file_name().unwrap_or_default();
        name.to_str().and_then(|name| name.parse::<BatchId>().ok()).ok_or(name.to_owned())
    };
    folders
        .iter()
        .duplicates_by(id)
        .next()
        .map_or(Ok(()), |folder| bail!("{folder:?} has the same name as another folder"))
}
