//! The embedded index. A journal is the truth, and sled answers the reads.

mod checkpoint;
mod engine;
mod files;
mod frame;
mod journal;
mod repair;
mod reserve;
mod runs;
mod table;
mod writer;

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering, mpsc},
    thread::JoinHandle,
};

use async_trait::async_trait;
use futures_util::{StreamExt, stream::BoxStream};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

pub use self::repair::JournalRepair;
use self::{engine::Engine, writer::Request};
use super::{
    Compaction, Direction, Durability, EXPORT_PAGE_BYTES, EXPORT_PAGE_ROWS, Error, Index, Key, KeyRange, Op, Outcome,
    Result, Row, Value,
};
use crate::disk::blocking;

const QUEUED_WRITES: usize = 1024;
/// A compaction needs its sorted runs, a checkpoint, and a second sled, which takes about 3.5 times its rows.
const RESERVE_PER_JOURNAL_BYTE: u64 = 6;

pub struct EmbeddedIndex {
    engine: Arc<Engine>,
    queue_places: Arc<Semaphore>,
    /// `None` once closed.
    writer: Mutex<Option<(mpsc::Sender<Request>, JoinHandle<()>)>>,
}

impl EmbeddedIndex {
    /// Opens or creates `journal/` and `index/` in a data directory that the caller has locked.
    pub async fn open(data_directory: &Path) -> Result<Self> {
        let data_directory = data_directory.to_owned();
        let engine = Arc::new(blocking(move || Engine::open(&data_directory)).await?);
        let (sender, requests) = mpsc::channel();
        let shared = engine.clone();
        let thread =
            std::thread::Builder::new().name("journal".into()).spawn(move || writer::run(&shared, &requests))?;
        let queue_places = Arc::new(Semaphore::new(QUEUED_WRITES));
        Ok(Self { engine, queue_places, writer: Mutex::new(Some((sender, thread))) })
    }

    async fn with_engine<T: Send + 'static>(&self, call: impl FnOnce(&Engine) -> T + Send + 'static) -> T {
        let engine = self.engine.clone();
        blocking(move || call(&engine)).await
    }
}

#[async_trait]
impl Index for EmbeddedIndex {
    async fn multi_get(&self, keys: Vec<Key>) -> Result<Vec<Option<Value>>> {
        self.with_engine(move |engine| engine.read(|table| table.multi_get(&keys))).await
    }

    async fn scan(&self, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        self.with_engine(move |engine| engine.read(|table| table.scan(&range, direction, limit))).await
    }

    async fn write(&self, ops: Vec<Op>, durability: Durability) -> Result<Outcome> {
        let closed = || Error::Unavailable("it is closed".into());
        let place = self.queue_places.clone().acquire_owned().await.map_err(|_| closed())?;
        let (reply, outcome) = oneshot::channel();
        let request = Request { ops, durability, reply, _queue_place: place };
        self.writer.lock().as_ref().and_then(|(sender, _)| sender.send(request).ok()).ok_or_else(closed)?;
        outcome.await.map_err(|_| Error::Unknown("the journal's thread stopped".into()))?
    }

    async fn export(&self) -> Result<BoxStream<'static, Result<Vec<Row>>>> {
        let rows = self.with_engine(Engine::export).await?.map_ok(|(key, value)| (key.to_vec(), value));
        let pages = futures_util::stream::try_unfold(rows, |mut rows| {
            blocking(move || {
                let page = next_page(&mut rows)?;
                Ok((!page.is_empty()).then_some((page, rows)))
            })
        });
        Ok(pages.boxed())
    }

    async fn compact(&self, urgency: Compaction) -> Result<bool> {
        self.with_engine(move |engine| engine.compact(urgency)).await
    }

    fn reserve_bytes(&self) -> u64 {
        self.engine.journal_bytes.load(Ordering::Relaxed) * RESERVE_PER_JOURNAL_BYTE
    }

    async fn close(&self) -> Result<()> {
        let thread = self.writer.lock().take().map(|(_, thread)| thread);
        self.with_engine(move |engine| {
            thread
                .map_or(Ok(()), JoinHandle::join)
                .map_err(|_| Error::Unknown("the journal's thread panicked".into()))?;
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
