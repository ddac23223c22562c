//! The steps that make a change to the file system survive a power cut.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use parking_lot::Mutex;

/// Makes the creations, renames and removals inside `directory` durable.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    File::open(directory)?.sync_all()
}

/// Tells whether [`sync_file_system`] can be relied on: Linux before 5.8 would not report a write that has failed.
pub fn can_sync_file_system() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        release.split(['.', '-']).map_while(|number| number.trim().parse::<u32>().ok()).ge([5, 8])
    });
    cfg!(target_os = "linux") && *CAN
}

/// Syncs all of the file system that a file is on, and fails if any write there has failed since the file was opened.
#[cfg(target_os = "linux")]
pub fn sync_file_system(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

#[cfg(not(target_os = "linux"))]
pub fn sync_file_system(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Starts to write a file's new pages, and takes those that are written out of the page cache.
#[cfg(target_os = "linux")]
pub fn write_behind(file: &File) {
    let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
pub fn write_behind(_: &File) {}

/// Creates a directory and any missing parents, durably, and for their owner alone.
pub fn create_directory(directory: &Path) -> io::Result<()> {
    // Nobody may rely on a directory that is visible but not yet durable.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    create_with_parents(directory)
}

fn create_with_parents(directory: &Path) -> io::Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    create_with_parents(parent(directory))?;
    fs::DirBuilder::new().mode(0o700).recursive(true).create(directory)?;
    sync_directory(parent(directory))
}

/// Replaces a small file in one step. Only its owner can read it.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(parent(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_directory(parent(path))
}

/// It succeeds for a missing file too.
pub fn remove_durably(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path))?;
    if_present(sync_directory(parent(path))).map(drop)
}

/// Lists no folder, since a mounted disk has its `lost+found`. A missing directory has no files.
pub fn files_in(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = if_present(fs::read_dir(directory))?.into_iter().flatten().map_ok(|entry| entry.path());
    paths.filter_ok(|path| !path.is_dir()).collect()
}

pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub fn free_bytes(directory: &Path) -> io::Result<u64> {
    let usage = rustix::fs::statvfs(directory)?;
    Ok(usage.f_bavail.saturating_mul(usage.f_frsize))
}
