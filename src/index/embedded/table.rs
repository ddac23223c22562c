//! sled, as a disposable copy of the journal that answers reads.
//!
//! sled's flush does not survive a power cut and damage can panic it, so its folder is reused only when a marker
//! shows that it is, byte for byte, what a clean stop left at the journal's present position. It may have
//! been damaged before that stop, so its entries must also add up to the checksum of those that were written.

use std::{
    fs::{self, File},
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{runs, summed::SummedTree};
use crate::{
    disk,
    index::{Direction, Error, KeyRange, Result, Row, Value},
    model::{Digest, RandomId},
};

const CACHE_BYTES: u64 = 32 << 20;
const REPLAY_BYTES: usize = 16 << 20;
const DROP_PATIENCE: Duration = Duration::from_secs(5);
const MARKER: &str = "clean-stop.json";

#[derive(Serialize, Deserialize)]
struct Marker {
    folder: String,
    journal: Digest,
    content: Digest,
    /// Older versions kept no checksum of the entries.
    entries: Option<u64>,
}

pub struct Table {
    entries: SummedTree,
    db: sled::Db,
    folder: PathBuf,
}

impl Table {
    pub fn create(directory: &Path) -> Result<Self> {
        disk::create_directory(directory)?;
        let folder = directory.join(RandomId::generate().to_string());
        Self::open(folder.clone()).inspect_err(|_| drop(fs::remove_dir_all(folder)))
    }

    /// Opens what the last clean stop left, if that is sound. Otherwise empties the directory.
    pub fn reuse(directory: &Path, journal: Digest) -> Result<Option<Self>> {
        let marker =
            fs::read(directory.join(MARKER)).ok().and_then(|json| serde_json::from_slice::<Marker>(&json).ok());
        let table = marker.filter(|marker| marker.journal == journal).and_then(|marker| {
            let folder = directory.join(marker.folder.parse::<RandomId>().ok()?.to_string());
            let table = (hash_folder(&folder).ok()? == marker.content).then(|| Self::open(folder).ok())??;
            if marker.entries.is_some_and(|checksum| checksum != table.entries.checksum()) {
                let _ = table.remove();
                return None;
            }
            Some(table)
        });
        for entry in disk::if_present(fs::read_dir(directory))?.into_iter().flatten() {
            let path = entry?.path();
            if table.as_ref().is_none_or(|table| table.folder != path) {
                if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
            }
        }
        Ok(table)
    }

    fn open(folder: PathBuf) -> Result<Self> {
        let db = without_panic(|| Ok(sled::Config::new().path(&folder).cache_capacity(CACHE_BYTES).open()?))?;
        match without_panic(|| SummedTree::new(sled::Tree::clone(&db))) {
            Ok(entries) => Ok(Self { entries, db, folder }),
            Err(error) => drop_aside(db).and(Err(error)),
        }
    }

    pub fn multi_get(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Value>>> {
        runs::multi_get(&self.db, keys)
    }

    pub fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        runs::scan(&self.db, range, direction, limit)
    }

    pub fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        runs::all(&self.db)
    }

    pub fn apply(&self, payload: &[u8]) -> Result<()> {
        runs::apply(&self.entries, payload)
    }

    /// Applies the payloads that `read` visits, many at a time, so that overwritten rows never reach sled.
    pub fn replay(&self, read: impl FnOnce(&mut dyn FnMut(Bytes) -> Result<()>) -> Result<()>) -> Result<()> {
        let mut gathered = Vec::new();
        read(&mut |payload| {
            if gathered.len() + payload.len() > REPLAY_BYTES {
                self.apply(&gathered)?;
                gathered.clear();
            }
            if payload.len() > REPLAY_BYTES {
                return self.apply(&payload);
            }
            gathered.extend_from_slice(&payload);
            Ok(())
        })?;
        self.apply(&gathered)
    }

    /// Closes sled, and marks its folder as matching this state of the journal.
    pub fn close(self, journal: Digest) -> Result<()> {
        let Self { entries, db, folder } = self;
        let checksum = entries.checksum();
        db.flush()?;
        drop((entries, db));
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into();
        let marker = Marker { folder: name, journal, content: hash_folder(&folder)?, entries: Some(checksum) };
        Ok(fs::write(folder.with_file_name(MARKER), serde_json::to_vec(&marker).map_err(io::Error::from)?)?)
    }

    pub fn remove(self) -> Result<()> {
        let Self { entries, db, folder } = self;
        drop_aside((entries, db))?;
        disk::if_present(fs::remove_dir_all(folder))?;
        Ok(())
    }
}

pub fn without_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err(Error::Unavailable("sled panicked".into())))
}

/// Dropping a sled that has failed can panic or never return, so another thread does it.
fn drop_aside(sled: impl Send + 'static) -> Result<()> {
    let (dropping, dropped) = mpsc::channel::<()>();
    std::thread::Builder::new().name("sled-drop".into()).spawn(move || drop((sled, dropping)))?;
    let _ = dropped.recv_timeout(DROP_PATIENCE);
    Ok(())
}

fn hash_folder(folder: &Path) -> io::Result<Digest> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    let mut hasher = blake3::Hasher::new();
    for path in paths {
        hasher.update(path.file_name().unwrap_or_default().as_encoded_bytes());
        if path.is_dir() {
            hasher.update(&hash_folder(&path)?.0);
        } else {
            hasher.update_reader(File::open(path)?)?;
        }
    }
    Ok(hasher.finalize().into())
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => error.into(),
            other => Self::Unavailable(format!("sled failed: {other}")),
        }
    }
}
