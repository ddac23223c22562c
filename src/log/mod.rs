//! The logs: one for each collection, and one for the store.
//!
//! A number taken inside a commit would make all commits queue on one row. So a write puts its events in an outbox, and
//! a sequencer numbers them and chains their hashes afterwards. A reader first waits for it to catch up.

mod blanking;
mod chain;
mod export;
mod feed;
mod listing;
mod mending;
mod repeats;
mod sequencer;
mod waiting;

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicU64, Ordering},
};

pub use self::{
    blanking::Named,
    chain::{Broken, Chain, Checkpoint, Line},
    export::Export,
    feed::{After, ChangePage, Changes, FeedItem, FeedQuery},
    listing::{Entry, EventFilter},
};
use self::{repeats::Repeats, sequencer::Passes, waiting::Waiting};
pub use crate::schema::LogName;
use crate::{
    db::{Attempt, Db, Plan, Seen, Write},
    error::Result,
    model::{Action, Clock, CollectionName, Event, Time},
    schema::{CollectionRow, LOG_HEADS, LogHeadRow, put_event},
};

/// Orders the events of one instant. Its random start keeps servers apart.
static TIE_BREAKER: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(fastrand::u64(..1 << 62)));

/// Adds an event to the write that does what it tells.
pub fn record(write: &mut Write, log: impl Into<LogName>, event: Event) {
    record_in_order(write, log, event.record.at, event);
}

/// Does the same as [`record`]. The event is numbered after all that were committed before it with an earlier `order`.
pub fn record_in_order(write: &mut Write, log: impl Into<LogName>, order: Time, event: Event) {
    put_event(write, log.into(), (order, TIE_BREAKER.fetch_add(1, Ordering::Relaxed)), event);
}

/// Clones share their state.
#[derive(Clone)]
pub struct Log {
    db: Db,
    clock: Clock,
    passes: Arc<Passes>,
    repeats: Arc<Repeats>,
    waiting: Arc<Waiting>,
}

impl Log {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { db, clock, passes: Arc::default(), repeats: Arc::default(), waiting: Arc::default() }
    }

    /// Makes durable events that belong to no change, such as reads. A repeat of a denial or of a link's use is only
    /// counted.
    pub async fn append(&self, log: impl Into<LogName>, events: impl IntoIterator<Item = Event>) -> Result<()> {
        self.try_append(log.into(), events, None).await.map(drop)
    }

    /// Does the same as [`Self::append`], for events that name files which were found under this row of their
    /// collection. Where a redaction may have missed them, the files must be looked up again.
    pub async fn append_found<T>(
        &self,
        (collection, row): (&CollectionName, &Seen<CollectionRow>),
        events: Vec<Event>,
        found: T,
    ) -> Result<Plan<T>> {
        let has_names = events.iter().any(|event| !event.detail.names.is_empty());
        Ok(match self.try_append(collection.into(), events, has_names.then_some(row)).await? {
            Attempt::Applied(_) => Plan::Done(found),
            Attempt::Lost => Plan::Again,
        })
    }

    async fn try_append(
        &self,
        log: LogName,
        events: impl IntoIterator<Item = Event>,
        expected: Option<&Seen<CollectionRow>>,
    ) -> Result<Attempt> {
        let mut write = Write::default();
        let mut firsts = Vec::new();
        for event in events {
            if event.record.action == Action::Denied
                || event.record.action == Action::Read && event.record.facts.link.is_some()
            {
                let Some(first) = self.repeats.unless_repeat(&log, &event, &mut write) else { continue };
                firsts.push(first);
            }
            record(&mut write, log.clone(), event);
        }
        expected.filter(|_| !write.is_empty()).inspect(|row| write.expect(row));
        let attempt = self.db.attempt(write).await?;
        firsts.into_iter().filter(|_| attempt != Attempt::Lost).for_each(|first| self.repeats.begin(first));
        Ok(attempt)
    }

    /// Records the counts of repeats whose minute is over by this time.
    pub async fn record_repeats(&self, until: Time) -> Result<()> {
        let mut write = Write::default();
        self.repeats.end(until, &mut write);
        self.db.write(write).await
    }

    /// Returns the last entry, once all that was acknowledged before has one.
    pub async fn checkpoint(&self, log: &LogName) -> Result<Checkpoint> {
        self.catch_up(log).await?;
        self.head(log).await
    }

    async fn head(&self, log: &LogName) -> Result<Checkpoint> {
        Ok(self.head_row(log).await?.map_or(Checkpoint::START, Into::into))
    }

    async fn head_row(&self, log: &LogName) -> Result<Option<LogHeadRow>> {
        self.db.get(LOG_HEADS.rows().at(log)).await
    }

    /// Returns the head of every log that has an entry, in the order of their names.
    pub async fn heads(&self) -> Result<Vec<(LogName, LogHeadRow)>> {
        self.db.scan(LOG_HEADS.rows().all()).all().await
    }
}
