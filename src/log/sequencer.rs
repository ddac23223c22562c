//! Moves events from the outbox into the numbered log. Any server may do it.
//!
//! Each write takes the *first* events of the outbox as one scan saw them, and expects the log's head. A batch's events
//! are committed one after another under rising keys, so none is numbered before an earlier one, however late its own
//! transaction commits.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Instant,
};

use parking_lot::Mutex;

use super::{Checkpoint, Log, LogName, chain::hash_of_detail};
use crate::{
    db::{Plan, Write},
    disk::joined,
    error::Result,
    model::{Action, Actor, BatchId, Event, RandomId, Time},
    schema::{EntryRow, LOG, LOG_BLOCK, LOG_BY_BATCH, LOG_HEAD, LOG_TIMES, LogHeadRow, OUTBOX, OutboxRow, TimesRow},
};

const WRITE_BYTES: usize = 1 << 20;

/// When the last pass that has finished began.
type LastPass = tokio::sync::Mutex<Option<Instant>>;

/// Lets the readers that wait together share a pass. Only logs that someone waits for are here.
#[derive(Default)]
pub struct Passes(Mutex<HashMap<LogName, Weak<LastPass>>>);

impl Passes {
    fn of(&self, log: &LogName) -> Arc<LastPass> {
        let mut passes = self.0.lock();
        passes.retain(|_, pass| pass.strong_count() > 0);
        passes.get(log).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pass = Arc::default();
            passes.insert(log.clone(), Arc::downgrade(&pass));
            pass
        })
    }
}

enum Rest {
    More,
    None,
}

impl Log {
    /// Returns once every event that was acknowledged before the call has its number.
    pub async fn catch_up(&self, log: &LogName) -> Result<()> {
        self.record_repeats(self.clock.now()).await?;
        let asked_at = Instant::now();
        let this = self.clone();
        let log = log.clone();
        // A task of its own finishes for the others even if this caller goes.
        joined(tokio::spawn(async move {
            let mut last_pass = this.passes.of(&log).lock_owned().await;
            if last_pass.is_none_or(|began| began <= asked_at) {
                let began = Instant::now();
                this.pass(&log).await?;
                *last_pass = Some(began);
            }
            Ok(())
        }))
        .await
    }

    /// Returns the next log, in the order of their names, that has events waiting.
    pub async fn next_behind(&self, after: Option<&LogName>) -> Result<Option<LogName>> {
        let outbox = after.into_iter().fold(OUTBOX.rows().all(), |outbox, log| outbox.after(log));
        self.db.scan(outbox).first().await?.map(|entry| Ok(entry.key()?.0)).transpose()
    }

    async fn pass(&self, log: &LogName) -> Result<()> {
        let Some(last) = self.db.scan(OUTBOX.rows().under(log).all()).backward().first().await? else { return Ok(()) };
        let last = last.key()?;
        while let Rest::More = self.db.transact(|| self.plan_numbering(log, &last)).await? {}
        Ok(())
    }

    async fn plan_numbering(&self, log: &LogName, last: &(Time, u64)) -> Result<Plan<Rest>> {
        // The head is read first, so that the write is lost if anyone has numbered any of these events.
        let head = self.db.get(LOG_HEAD.of(log).only().watched()).await?;
        let mut outbox = self.db.scan(OUTBOX.rows().under(log).all().through(last));
        let events = outbox.page().await?;
        if events.is_empty() {
            return Ok(Plan::Done(Rest::None));
        }
        let mut rest = if outbox.is_finished() { Rest::None } else { Rest::More };
        let mut tail = Tail::new(log, head.value);
        for event in events {
            if tail.write.bytes() > WRITE_BYTES {
                rest = Rest::More;
                break;
            }
            tail.add(event.value().unwrap_or_else(|_| lost(self.clock.now()).into()));
            tail.write.delete(event.slot());
        }
        let mut write = tail.take_write();
        write.expect(&head);
        Ok(Plan::Write(write, rest))
    }
}

/// Takes the place of an event that damage has destroyed.
pub fn lost(now: Time) -> Event {
    Event::new(Action::Damage, &Actor::server(), now).saying("an event was lost here")
}

/// The end of a log, and the write that extends it.
pub struct Tail<'a> {
    log: &'a LogName,
    head: Option<LogHeadRow>,
    pub write: Write,
}

impl<'a> Tail<'a> {
    pub fn new(log: &'a LogName, head: Option<LogHeadRow>) -> Self {
        Self { log, head, write: Write::default() }
    }

    pub fn last(&self) -> Checkpoint {
        self.head.map_or(Checkpoint::START, Into::into)
    }

    /// The salt keeps a redacted detail from being guessed from its hash.
    pub fn add(&mut self, OutboxRow { at, batch, record, detail }: OutboxRow) {
        let seq = self.last().seq + 1;
        let collection = serde_json::json!(self.log.collection());
        let detail = format!(r#"{{"salt":"{}",{}}}"#, RandomId::generate(), members(&detail));
        let hash = hash_of_detail(&detail);
        let record =
            format!(r#"{{"seq":{seq},"collection":{collection},{},"detail_sha256":"{hash}"}}"#, members(&record));
        self.chain(at, batch, record, Some(detail));
    }

    /// Adds an entry whose record has its number already.
    pub fn chain(&mut self, at: Time, batch: Option<BatchId>, record: String, detail: Option<String>) {
        let Checkpoint { seq, hash } = self.last().followed_by(&record);
        self.write.put(LOG.of(self.log).at(&seq), &EntryRow { record, detail, hash, remains: None });
        if let Some(batch) = batch {
            self.write.put(LOG_BY_BATCH.of(self.log).at(&(batch, seq)), &());
        }
        let mut times = TimesRow { earliest: at, latest: at };
        match self.head.map(|head| head.times) {
            Some(full) if seq % LOG_BLOCK == 0 => {
                self.write.put(LOG_TIMES.of(self.log).at(&(seq / LOG_BLOCK - 1)), &full)
            }
            Some(TimesRow { earliest, latest }) => {
                times = TimesRow { earliest: earliest.min(at), latest: latest.max(at) }
            }
            None => {}
        }
        self.head = Some(LogHeadRow { seq, hash, times });
    }

    pub fn take_write(&mut self) -> Write {
        if let Some(head) = &self.head {
            self.write.put(LOG_TIMES.of(self.log).at(&(head.seq / LOG_BLOCK)), &head.times);
            self.write.put(LOG_HEAD.of(self.log).only(), head);
        }
        std::mem::take(&mut self.write)
    }
}

/// Returns a JSON object without its braces.
fn members(object: &str) -> &str {
    object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(object)
}
