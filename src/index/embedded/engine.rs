//! The journal and sled together, with blocking calls. Locks are taken in the order of the fields.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::{
    checkpoint,
    files::JournalFiles,
    frame::sealed_frames,
    health::{Condition, Health},
    journal::{Journal, read_through},
    reserve::Reserve,
    table::{Table, without_panic},
    writer::Log,
};
use crate::index::{Compaction, Error, Result};

/// Segments smaller than this are never worth a checkpoint.
const MIN_CHECKPOINT_BYTES: u64 = 64 << 20;

pub struct Engine {
    /// Held while finished journal files are being read or replaced.
    maintenance: Mutex<()>,
    pub log: Mutex<Log>,
    /// Readers share the lock and the writer takes it to apply a frame, so each call sees whole writes.
    table: RwLock<Option<Table>>,
    pub health: Health,
    journal_failure: Arc<OnceLock<String>>,
    pub journal_bytes: AtomicU64,
    pub reserve: Reserve,
    table_directory: PathBuf,
}

impl Engine {
    pub fn open(data_directory: &Path) -> Result<Self> {
        let reserve = Reserve::new(data_directory);
        reserve.tend();
        let journal = Journal::open(&data_directory.join("journal"))?;
        let table_directory = data_directory.join("index");
        let journal_bytes = journal.files.total_bytes()?;
        let table = match Table::reuse(&table_directory, journal.fingerprint())? {
            Some(table) => table,
            None => {
                if journal_bytes > super::frame::FILE_HEADER_BYTES {
                    tracing::info!(journal_bytes, "rebuilding the index from the journal");
                }
                let table = Table::create(&table_directory)?;
                table.replay(|visit| read_through(&journal.files, visit).map(drop))?;
                table
            }
        };
        Ok(Self {
            maintenance: Mutex::new(()),
            journal_failure: journal.failure.clone(),
            log: Mutex::new(Log::new(journal)),
            table: RwLock::new(Some(table)),
            health: Health::default(),
            journal_bytes: journal_bytes.into(),
            reserve,
            table_directory,
        })
    }

    pub fn read<T>(&self, read: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        self.guarded(self.table.read().as_ref(), read)
    }

    /// Shows a journalled frame to readers.
    pub fn apply(&self, payload: &[u8]) -> Result<()> {
        self.journal_bytes.fetch_add(payload.len() as u64, Ordering::Relaxed);
        let applied = self.guarded(self.table.write().as_ref(), |table| table.apply(payload));
        applied.map_err(|error| Error::Unknown(error.to_string()))
    }

    fn guarded<T>(&self, table: Option<&Table>, call: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        if !self.health.is_sound() {
            return Err(Error::Unavailable("sled failed, and is being rebuilt from the journal".into()));
        }
        let table = table.ok_or_else(closed)?;
        without_panic(|| call(table)).inspect_err(|error| {
            tracing::error!(%error, "sled failed; rebuilding it from the journal");
            self.health.set(Condition::Failed);
        })
    }

    /// Says what has gone wrong that has not mended by itself. It waits for no lock that is held across I/O.
    pub fn failure(&self) -> Option<String> {
        self.journal_failure.get().cloned().or_else(|| match self.health.condition() {
            Condition::RebuildFailed(cause) => Some(format!("sled failed, and could not be rebuilt: {cause}")),
            Condition::Sound | Condition::Failed => None,
        })
    }

    /// Builds a new table in place of one that has failed, and leaves the outcome in `health`.
    pub fn replace_failed_table(&self) {
        let _maintenance = self.maintenance.lock();
        // A compaction may have replaced it meanwhile.
        if self.health.is_sound() {
            return;
        }
        // The old one goes first, since a full disk may be why it failed.
        let failed = self.table.write().take();
        if let Some(Err(error)) = failed.map(Table::remove) {
            tracing::warn!(%error, "the failed sled's folder stays until the next start");
        }
        match without_panic(|| self.table_from_log()) {
            Ok(table) => {
                let mut live = self.table.write();
                *live = Some(table);
                self.health.set(Condition::Sound);
                tracing::info!("sled was rebuilt from the journal");
            }
            Err(_) if self.health.is_closing() => {}
            Err(error) => {
                tracing::error!(%error, "sled could not be rebuilt; it will be tried again");
                self.health.set(Condition::RebuildFailed(error.to_string()));
            }
        }
    }

    /// No write is accepted without a table, so the log gains no record meanwhile, and writers are refused at once.
    fn table_from_log(&self) -> Result<Table> {
        let log = self.log.lock();
        let extent = log.journal.extent()?;
        let deferred = log.deferred();
        drop(log);
        let table = Table::create(&self.table_directory)?;
        let filled = without_panic(|| {
            table.replay(|visit| {
                for path in &extent.paths {
                    for payload in extent.frames(path)? {
                        if self.health.is_closing() {
                            return Err(closed());
                        }
                        visit(payload?)?;
                    }
                }
                visit(deferred)
            })
        });
        match filled {
            Ok(()) => Ok(table),
            Err(error) => {
                // The first error is the one to report, and the next start clears the folder.
                let _ = table.remove();
                Err(error)
            }
        }
    }

    pub fn export(&self) -> Result<impl Iterator<Item = Result<(Bytes, Bytes)>> + Send + use<>> {
        let _maintenance = self.maintenance.lock();
        checkpoint::live_rows(&self.roll()?)
    }

    pub fn compact(&self, urgency: Compaction) -> Result<bool> {
        let _maintenance = self.maintenance.lock();
        if self.health.is_closing() {
            return Err(closed());
        }
        let rebuild = urgency == Compaction::Erase;
        let files = self.log.lock().journal.files.clone();
        let checkpoint_bytes = files.checkpoint_bytes()?;
        if !rebuild && files.total_bytes()? - checkpoint_bytes < checkpoint_bytes.max(MIN_CHECKPOINT_BYTES) {
            return Ok(false);
        }
        self.checkpoint()?;
        if rebuild {
            self.rebuild_table()?;
        }
        Ok(true)
    }

    fn roll(&self) -> Result<JournalFiles> {
        let mut log = self.log.lock();
        log.flush()?;
        log.journal.roll()
    }

    fn checkpoint(&self) -> Result<()> {
        let finished = self.roll()?;
        let number = finished.next_number();
        checkpoint::write(&finished, number)?;
        let files = {
            let files = &mut self.log.lock().journal.files;
            files.checkpoint = Some(number);
            files.segments.retain(|segment| *segment >= number);
            files.clone()
        };
        self.journal_bytes.store(files.total_bytes()?, Ordering::Relaxed);
        Ok(files.remove_replaced()?)
    }

    /// Builds a new table beside the live one. Writers wait only while it takes in the last segment.
    fn rebuild_table(&self) -> Result<()> {
        let mut spare = Some(Table::create(&self.table_directory)?);
        let swapped = without_panic(|| self.fill_and_swap(&mut spare));
        spare.map_or(Ok(()), Table::remove).and(swapped)
    }

    fn fill_and_swap(&self, spare: &mut Option<Table>) -> Result<()> {
        let Some(table) = spare else { return Ok(()) };
        let replay = |paths: &[PathBuf]| {
            table.replay(|visit| {
                paths.iter().try_for_each(|path| sealed_frames(path)?.try_for_each(|payload| visit(payload?)))
            })
        };
        let mut replayed = 0;
        for _ in 0..2 {
            let finished = self.roll()?.paths();
            replay(&finished[replayed..])?;
            replayed = finished.len();
        }
        let mut log = self.log.lock();
        log.flush()?;
        replay(&log.journal.roll()?.paths()[replayed..])?;
        let mut live = self.table.write();
        std::mem::swap(&mut *live, spare);
        self.health.set(Condition::Sound);
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        let _maintenance = self.maintenance.lock();
        let mut log = self.log.lock();
        let table = self.table.write().take();
        // Deferred writes reach the journal whatever has become of sled.
        let settled = log.settle();
        match table {
            Some(table) if self.health.is_sound() => settled.and_then(|()| table.close(log.journal.fingerprint())),
            Some(table) => settled.and(table.remove()),
            None => settled,
        }
    }
}

pub fn closed() -> Error {
    Error::Unavailable("it is closed".into())
}
