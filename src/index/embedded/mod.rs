//! The embedded index. A journal is the truth, and sled answers the reads.

mod check;
mod checkpoint;
mod engine;
mod extent;
mod files;
mod frame;
mod health;
mod journal;
mod latency;
mod rebuilder;
mod recent;
mod repair;
mod reserve;
mod reuse;
mod runs;
mod summed;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering, mpsc},
    thread::{self, JoinHandle},
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

pub use self::repair::JournalRepair;
use self::{
    engine::{Engine, closed},
    latency::ReadLatency,
    table::Table,
    writer::Request,
};
use super::{
    Compaction, Direction, Durability, EXPORT_PAGE_BYTES, EXPORT_PAGE_ROWS, Error, Index, Key, KeyRange, Op, Outcome,
    Result, Row, Value,
};
use crate::{
    threads::{blocking, in_bulk},
    throttle::Throttle,
};

const QUEUED_WRITES: usize = 1024;
/// A read of up to this many rows is small.
const SMALL_READ_ROWS: usize = 64;

pub struct EmbeddedIndex {
    engine: Arc<Engine>,
    latency: Arc<ReadLatency>,
    queue_places: Arc<Semaphore>,
    /// `None` once closed.
    threads: Mutex<Option<Threads>>,
}

struct Threads {
    requests: mpsc::Sender<Request>,
    writer: JoinHandle<()>,
    rebuilder: JoinHandle<()>,
}

impl Threads {
    fn start(engine: &Arc<Engine>) -> Result<Self> {
        let (requests, received) = mpsc::channel();
        let shared = engine.clone();
        let writer = thread::Builder::new().name("journal".into()).spawn(move || writer::run(&shared, &received))?;
        let shared = engine.clone();
        let rebuilder = thread::Builder::new().name("sled-rebuilder".into()).spawn(move || rebuilder::run(&shared))?;
        Ok(Self { requests, writer, rebuilder })
    }

    /// Waits for the queued writes.
    fn stop(self) -> Result<()> {
        drop(self.requests);
        let stopped = self.writer.join().and(self.rebuilder.join());
        stopped.map_err(|_| Error::Unknown("a thread of the index panicked".into()))
    }
}

impl EmbeddedIndex {
    /// Opens or creates `journal/` and `index/` in a data directory that the caller has locked.
    pub async fn open(data_directory: &Path) -> Result<Self> {
        let data_directory = data_directory.to_owned();
        let engine = Arc::new(blocking(move || Engine::open(&data_directory)).await?);
        let threads = Mutex::new(Some(Threads::start(&engine)?));
        let queue_places = Arc::new(Semaphore::new(QUEUED_WRITES));
        Ok(Self { engine, latency: Arc::default(), queue_places, threads })
    }

    async fn with_engine<T: Send + 'static>(&self, call: impl FnOnce(&Engine) -> T + Send + 'static) -> T {
        let engine = self.engine.clone();
        blocking(move || call(&engine)).await
    }

    async fn small_read<T: Send + 'static>(&self, read: impl Fn(&Table) -> Result<T> + Send + 'static) -> Result<T> {
        // A task that only ever gets answers at once must still let others run.
        tokio::task::coop::consume_budget().await;
        if self.latency.is_quick()
            && let Some(result) = self.engine.try_read(|table| self.latency.timing(|| read(table)))
        {
            return result;
        }
        let latency = self.latency.clone();
        self.with_engine(move |engine| engine.read(|table| latency.timing(|| read(table)))).await
    }
}

/// The rebuilder would otherwise keep the engine, and sled's files, open.
impl Drop for EmbeddedIndex {
    fn drop(&mut self) {
        self.engine.health.begin_closing();
    }
}

#[async_trait]
impl Index for EmbeddedIndex {
    async fn multi_get(&self, keys: Vec<Key>) -> Result<Vec<Option<Value>>> {
        if keys.len() <= SMALL_READ_ROWS {
            return self.small_read(move |table| table.multi_get(&keys)).await;
        }
        self.with_engine(move |engine| engine.read(|table| table.multi_get(&keys))).await
    }

    async fn scan(&self, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        let first_rows = range.clone();
        let rows = self.small_read(move |table| table.scan(&first_rows, direction, limit.min(SMALL_READ_ROWS))).await?;
        if rows.len() < SMALL_READ_ROWS || rows.len() == limit {
            return Ok(rows);
        }
        // It starts again, since one call must see each write whole.
        self.with_engine(move |engine| engine.read(|table| table.scan(&range, direction, limit))).await
    }

    async fn write(&self, ops: Vec<Op>, durability: Durability) -> Result<Outcome> {
        let place = self.queue_places.clone().acquire_owned().await.map_err(|_| closed())?;
        let (reply, outcome) = oneshot::channel();
        let request = Request { ops, durability, reply, _queue_place: place };
        self.threads.lock().as_ref().and_then(|threads| threads.requests.send(request).ok()).ok_or_else(closed)?;
        outcome.await.map_err(|_| Error::Unknown("the journal's thread stopped".into()))?
    }

    async fn export(&self) -> Result<BoxStream<'static, Result<Vec<Row>>>> {
        let rows = self.with_engine(Engine::export).await?.map_ok(|(key, value)| (key.to_vec(), value));
        let pages = futures_util::stream::try_unfold(rows, |mut rows| {
            in_bulk(move || {
                let page = next_page(&mut rows)?;
                Ok((!page.is_empty()).then_some((page, rows)))
            })
        });
        Ok(pages.boxed())
    }

    async fn compact(&self, urgency: Compaction) -> Result<bool> {
        self.with_engine(move |engine| engine.compact(urgency)).await
    }

    async fn check(&self, throttle: &Throttle) -> Result<()> {
        check::run(&self.engine, throttle).await
    }

    fn failure(&self) -> Option<String> {
        let has_died = |threads: &Threads| threads.writer.is_finished() || threads.rebuilder.is_finished();
        if self.threads.lock().as_ref().is_some_and(has_died) {
            return Some("a thread of the index has died; restart".into());
        }
        self.engine.failure()
    }

    fn reserve_bytes(&self) -> u64 {
        self.engine.reserve_bytes.load(Ordering::Relaxed)
    }

    async fn close(&self) -> Result<()> {
        let threads = self.threads.lock().take();
        self.engine.health.begin_closing();
        self.with_engine(move |engine| {
            threads.map_or(Ok(()), Threads::stop)?;
            engine.close()
        })
        .await
    }
}

fn next_page(rows: impl Iterator<Item = Result<Row>>) -> Result<Vec<Row>> {
    let mut page = Vec::new();
    let mut page_bytes = 0;
    for row in rows.take(EXPORT_PAGE_ROWS) {
        let (key, value) = row?;
        page_bytes += key.len() + value.len();
        page.push((key, value));
        if page_bytes >= EXPORT_PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}
