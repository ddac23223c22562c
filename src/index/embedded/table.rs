//! sled, as a disposable copy of the journal that answers reads.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::mpsc,
    time::Duration,
};

use bytes::Bytes;
use itertools::Itertools;
use quick_cache::{Weighter, sync::Cache};

use super::{
    journal::Position,
    recent::Recent,
    runs,
    summed::{Edits, SummedTree},
};
use crate::{
    disk,
    index::{Direction, Error, Key, KeyRange, Result, Row, Value},
    model::RandomId,
};

const CACHE_BYTES: u64 = 32 << 20;
const ROW_CACHE_BYTES: u64 = 8 << 20;
/// The rows of a larger multi-get would only push others out of the cache.
const CACHED_KEYS: usize = 64;
/// Readers wait while sled takes this much in.
const RECENT_BYTES: usize = 512 << 10;
const REPLAY_BYTES: usize = 16 << 20;
const DROP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct RowBytes;

impl Weighter<Key, Option<Value>> for RowBytes {
    fn weight(&self, key: &Key, value: &Option<Value>) -> u64 {
        (128 + key.len() + value.as_ref().map_or(0, Value::len)) as u64
    }
}

/// A journalled write, ready to be shown.
pub enum Prepared {
    Small(Bytes),
    /// It goes to sled, with the recent writes.
    Edits(Edits, Bytes),
}

pub struct Table {
    recent: Recent,
    /// What sled has, or has not, under keys that were looked up.
    cache: Cache<Key, Option<Value>, RowBytes>,
    entries: SummedTree,
    db: sled::Db,
    pub folder: PathBuf,
}

impl Table {
    pub fn create(directory: &Path) -> Result<Self> {
        disk::create_directory(directory)?;
        let folder = directory.join(RandomId::generate().to_string());
        Self::open(folder.clone()).inspect_err(|_| drop(fs::remove_dir_all(folder)))
    }

    /// Reads every entry.
    pub fn open(folder: PathBuf) -> Result<Self> {
        let db = without_panic(|| Ok(sled::Config::new().path(&folder).cache_capacity(CACHE_BYTES).open()?))?;
        match without_panic(|| SummedTree::new(sled::Tree::clone(&db))) {
            Ok(entries) => {
                let cache = Cache::with_weighter(ROW_CACHE_BYTES as usize / 256, ROW_CACHE_BYTES, RowBytes);
                Ok(Self { recent: Recent::default(), cache, entries, db, folder })
            }
            Err(error) => drop_aside(db).and(Err(error)),
        }
    }

    pub fn multi_get(&self, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Value>>> {
        let uses_cache = keys.len() <= CACHED_KEYS;
        let at_hand = |key| self.recent.get(key).or_else(|| uses_cache.then(|| self.cache.get(key))?);
        let values = keys.iter().map(|key| at_hand(key.as_ref())).collect_vec();
        let others = keys.iter().zip(&values).filter(|(_, value)| value.is_none()).map(|(key, _)| key).collect_vec();
        let stored = runs::multi_get(&self.entries, &others)?;
        if uses_cache {
            others.iter().zip(&stored).for_each(|(key, value)| self.cache.insert(key.as_ref().into(), value.clone()));
        }
        let mut stored = stored.into_iter();
        Ok(values.into_iter().map(|value| value.or_else(|| stored.next()).flatten()).collect())
    }

    pub fn scan(&self, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        self.recent.scan(range, direction, limit, |limit| runs::scan(&self.entries, range, direction, limit))
    }

    /// It has had no write since it was opened.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        runs::all(&self.entries)
    }

    pub fn checksum(&self) -> u64 {
        self.entries.checksum()
    }

    /// Returns the place in the journal whose rows it has, if it can vouch for one.
    pub fn position(&self) -> Result<Option<Position>> {
        self.entries.position()
    }

    /// Does the part of a write that readers may go on beside. An empty one hands sled the recent writes.
    pub fn prepare(&self, payload: Bytes) -> Result<Prepared> {
        if !payload.is_empty() && self.recent.bytes + payload.len() < RECENT_BYTES {
            return Ok(Prepared::Small(payload));
        }
        let edits = runs::edits(&self.entries, self.recent.changes().chain(runs::changes_in(&payload)))?;
        Ok(Prepared::Edits(edits, payload))
    }

    /// Shows a write, after which the journal stood at `position`.
    pub fn show(&mut self, write: Prepared, position: Position) -> Result<()> {
        match write {
            Prepared::Small(payload) => self.recent.add(payload),
            Prepared::Edits(edits, payload) => {
                let recent = std::mem::take(&mut self.recent);
                recent.changes().chain(runs::changes_in(&payload)).for_each(|(key, _)| drop(self.cache.remove(key)));
                self.entries.advance(edits, position)?;
            }
        }
        Ok(())
    }

    /// Hands sled all that it lacks.
    pub fn catch_up(&mut self, position: Position) -> Result<()> {
        self.show(self.prepare(Bytes::new())?, position)
    }

    pub fn has_recent_writes(&self) -> bool {
        self.recent.bytes > 0
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.db.flush().map(drop)?)
    }

    pub fn bytes_on_disk(&self) -> Result<u64> {
        Ok(self.db.size_on_disk()?)
    }

    fn load(&self, payload: &[u8]) -> Result<()> {
        self.entries.load(runs::edits(&self.entries, runs::changes_in(payload))?)
    }

    /// Applies the payloads that `read` visits, many at a time, so that overwritten rows never reach sled.
    /// It goes past the recent writes and the cache of rows, so both must be empty.
    pub fn replay(&self, read: impl FnOnce(&mut dyn FnMut(Bytes) -> Result<()>) -> Result<()>) -> Result<()> {
        let mut gathered = Vec::new();
        read(&mut |payload| {
            if gathered.len() + payload.len() > REPLAY_BYTES {
                self.load(&gathered)?;
                gathered.clear();
            }
            if payload.len() > REPLAY_BYTES {
                return self.load(&payload);
            }
            gathered.extend_from_slice(&payload);
            Ok(())
        })?;
        self.load(&gathered)
    }

    /// Returns its folder.
    pub fn close(self) -> Result<PathBuf> {
        self.flush().map(|()| self.folder)
    }

    pub fn remove(self) -> Result<()> {
        let Self { entries, db, folder, .. } = self;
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

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => error.into(),
            other => Self::Unavailable(format!("sled failed: {other}")),
        }
    }
}
