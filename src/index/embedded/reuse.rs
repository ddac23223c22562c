//! Whether the sled that the last process left can serve again.
//!
//! sled's flush does not survive a power cut, and damage can make it panic or hang. So nothing that it says is taken
//! on trust. After a clean stop its folder must be, byte for byte, what that left. After a crash it is opened under
//! guard. Either way its entries must add up to the checksum of those that were written.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    journal::Journal,
    table::{Table, without_panic},
};
use crate::{
    disk,
    index::Result,
    model::{Digest, RandomId},
};

const MARKER: &str = "clean-stop.json";
/// It is there while a crashed sled is being opened, so one that takes the process down is not tried twice.
const ATTEMPT: &str = "opening";
const PATIENCE: Duration = Duration::from_secs(5);
const SLOWEST_BYTES_PER_SECOND: u64 = 20 << 20;

#[derive(Serialize, Deserialize)]
struct Marker {
    folder: String,
    journal: Digest,
    content: Digest,
    /// Format 1 kept no checksum of the entries.
    entries: Option<u64>,
}

/// Closes sled, and marks its folder as matching this state of the journal.
pub fn close(table: Table, journal: Digest) -> Result<()> {
    let entries = Some(table.checksum());
    let folder = table.close()?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy().into();
    let marker = Marker { folder: name, journal, content: hash_folder(&folder)?, entries };
    Ok(fs::write(folder.with_file_name(MARKER), serde_json::to_vec(&marker).map_err(io::Error::from)?)?)
}

/// Returns a table that has every row of the journal, if one was left. All else in the directory is removed.
pub fn open(directory: &Path, journal: &Journal) -> Result<Option<Table>> {
    let table = match directory.join(MARKER).exists() {
        true => after_clean_stop(directory, journal.fingerprint()),
        false => after_crash(directory, journal)?,
    };
    for path in entries(directory)? {
        if table.as_ref().is_none_or(|table| table.folder != path) {
            if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
        }
    }
    Ok(table)
}

pub fn after_clean_stop(directory: &Path, journal: Digest) -> Option<Table> {
    let marker: Marker = serde_json::from_slice(&fs::read(directory.join(MARKER)).ok()?).ok()?;
    let folder = directory.join(marker.folder.parse::<RandomId>().ok()?.to_string());
    if marker.journal != journal || hash_folder(&folder).ok()? != marker.content {
        return None;
    }
    let table = Table::open(folder).ok()?;
    if marker.entries.is_some_and(|checksum| checksum != table.checksum()) {
        let _ = table.remove();
        return None;
    }
    Some(table)
}

/// A second entry means that a compaction or an earlier attempt was cut short.
fn after_crash(directory: &Path, journal: &Journal) -> Result<Option<Table>> {
    let Ok(folder) = entries(directory)?.into_iter().exactly_one() else { return Ok(None) };
    let Some(table) = File::create(directory.join(ATTEMPT)).ok().and_then(|_| open_in_time(folder)) else {
        return Ok(None);
    };
    let catch_up = || {
        let Some(position) = table.position()? else { return Ok(false) };
        let mut is_found = false;
        table.replay(|visit| journal.read_since(position, visit).map(|found| is_found = found))?;
        Ok(is_found)
    };
    match without_panic(catch_up) {
        Ok(true) => Ok(Some(table)),
        Ok(false) | Err(_) => table.remove().map(|()| None),
    }
}

fn open_in_time(folder: PathBuf) -> Option<Table> {
    let bytes = fs::metadata(folder.join("db")).ok()?.len();
    let (opened, outcome) = mpsc::channel();
    std::thread::Builder::new().name("sled-open".into()).spawn(move || drop(opened.send(Table::open(folder)))).ok()?;
    outcome.recv_timeout(PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)).ok()?.ok()
}

fn entries(directory: &Path) -> io::Result<Vec<PathBuf>> {
    disk::if_present(fs::read_dir(directory))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

fn hash_folder(folder: &Path) -> io::Result<Digest> {
    let mut hasher = blake3::Hasher::new();
    for path in entries(folder)?.into_iter().sorted() {
        // sled's own threads can still be removing files that it has done with.
        let Some(file) = disk::if_present(File::open(&path))? else { continue };
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        if path.is_dir() {
            hasher.update(&hash_folder(&path)?.0);
        } else {
            hasher.update_reader(file)?;
        }
    }
    Ok(hasher.finalize().into())
}
