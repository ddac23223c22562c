//! The journal and sled together, with blocking calls. Locks are taken in the order of the fields.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::{
    checkpoint,
    files::JournalFiles,
    frame::sealed_payloads,
    health::{Condition, Health},
    journal::{Journal, Position, read_through},
    reserve::Reserve,
    reuse,
    table::{Table, without_panic},
    writer::BufferedJournal,
};
use crate::index::{Compaction, Error, Result};

/// Segments smaller than this are never worth a checkpoint.
const MIN_CHECKPOINT_BYTES: u64 = 64 << 20;
const SHORT_WAIT: Duration = Duration::from_micros(500);

pub struct Engine {
    /// Held while finished journal files are being read or replaced.
    maintenance: Mutex<()>,
    pub log: Mutex<BufferedJournal>,
    /// Readers share the lock and the writer takes it to apply a frame, so each call sees whole writes.
    table: RwLock<Option<Table>>,
    pub health: Health,
    journal_failure: Arc<OnceLock<String>>,
    /// The free disk that a compaction needs.
    pub reserve_bytes: AtomicU64,
    reserve: Reserve,
    table_directory: PathBuf,
}

impl Engine {
    pub fn open(data_directory: &Path) -> Result<Self> {
        if super::repair::was_interrupted(data_directory) {
            return Err(Error::Damaged("a repair of this store did not finish; run batchvault repair again".into()));
        }
        let reserve = Reserve::new(data_directory);
        reserve.tend();
        let journal = Journal::open(&data_directory.join("journal"))?;
        let table_directory = data_directory.join("index");
        let journal_bytes = journal.files.total_bytes()?;
        let mut table = match reuse::open(&table_directory, &journal)? {
            Some(table) => table,
            None => {
                if journal_bytes > super::frame::FILE_HEADER_BYTES {
                    tracing::info!(journal_bytes, "rebuilding the index from the journal");
                }
                let table = Table::create(&table_directory)?;
                table.replay(|visit| read_through(&journal.files, |frame| visit(frame.payload()?)).map(drop))?;
                table
            }
        };
        let journal_failure = journal.failure.clone();
        let log = BufferedJournal::new(journal);
        without_panic(|| table.catch_up(log.position()))?;
        let engine = Self {
            maintenance: Mutex::new(()),
            journal_failure,
            log: Mutex::new(log),
            table: RwLock::new(Some(table)),
            health: Health::default(),
            reserve_bytes: 0.into(),
            reserve,
            table_directory,
        };
        engine.measure_disk();
        Ok(engine)
    }

    /// A compaction first needs the journal's size twice, for sorted runs and a checkpoint, and then a second sled.
    pub fn measure_disk(&self) {
        self.reserve.tend();
        let journal_bytes = self.log.lock().journal.files.total_bytes();
        let table_bytes = self.table.read().as_ref().map_or(Ok(0), Table::bytes_on_disk);
        // A file that is being replaced fails this, and the last figure stands.
        if let (Ok(journal_bytes), Ok(table_bytes)) = (journal_bytes, table_bytes) {
            self.reserve_bytes.store(table_bytes.max(2 * journal_bytes), Ordering::Relaxed);
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        self.guarded(self.table.read().as_ref(), read)
    }

    /// Does the same as [`Self::read`], unless a large write is being applied.
    pub fn try_read<T>(&self, read: impl FnOnce(&Table) -> Result<T>) -> Option<Result<T>> {
        Some(self.guarded(self.table.try_read_for(SHORT_WAIT)?.as_ref(), read))
    }

    /// Shows a journalled frame to readers. The caller holds the log, so the table does not change in between.
    pub fn apply(&self, payload: Bytes, position: Position) -> Result<()> {
        let show = |write| self.guarded(self.table.write().as_mut(), |table| table.show(write, position));
        let applied = self.read(|table| table.prepare(payload)).and_then(show);
        applied.map_err(|error| Error::Unknown(error.to_string()))
    }

    fn guarded<R, T>(&self, table: Option<R>, call: impl FnOnce(R) -> Result<T>) -> Result<T> {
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
                    for frame in extent.frames(path)? {
                        if self.health.is_closing() {
                            return Err(closed());
                        }
                        visit(frame?.payload()?)?;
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
        self.measure_disk();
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
        // After a crash sled must stand at a place that the journal still has. A failed one is being seen to.
        let caught_up = {
            let log = self.log.lock();
            self.apply(Bytes::new(), log.position())
        };
        let _ = caught_up.and_then(|()| self.read(Table::flush));
        let files = {
            let files = &mut self.log.lock().journal.files;
            files.checkpoint = Some(number);
            files.segments.retain(|segment| *segment >= number);
            files.clone()
        };
        Ok(files.remove_replaced()?)
    }

    /// Leaves nothing waiting for more writes to come.
    pub fn settle(&self) -> Result<()> {
        let mut log = self.log.lock();
        log.settle()?;
        if self.read(|table| Ok(table.has_recent_writes()))? {
            self.apply(Bytes::new(), log.position())?;
        }
        Ok(())
    }

    /// Builds a new table beside the live one. Writers wait only while it takes in the last segment.
    fn rebuild_table(&self) -> Result<()> {
        let mut spare = Some(Table::create(&self.table_directory)?);
        let swapped = without_panic(|| self.fill_and_swap(&mut spare));
        spare.map_or(Ok(()), Table::remove).and(swapped)?;
        self.read(Table::flush)
    }

    fn fill_and_swap(&self, spare: &mut Option<Table>) -> Result<()> {
        let Some(table) = spare else { return Ok(()) };
        let replay = |paths: &[PathBuf]| {
            table.replay(|visit| {
                paths.iter().try_for_each(|path| sealed_payloads(path)?.try_for_each(|payload| visit(payload?)))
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
        table.catch_up(log.position())?;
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
            Some(mut table) if self.health.is_sound() => {
                settled.and_then(|()| without_panic(|| table.catch_up(log.position())))?;
                reuse::close(table, log.journal.fingerprint())
            }
            Some(table) => settled.and(table.remove()),
            None => settled,
        }
    }
}

pub fn closed() -> Error {
    Error::Unavailable("it is closed".into())
}
