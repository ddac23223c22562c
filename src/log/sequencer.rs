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

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::{Checkpoint, Log, LogName, chain::hash_of_detail};
use crate::{
    db::{Plan, Rest, Write},
    error::Result,
    model::{Action, Actor, BatchId, Event, RandomId, Time},
    schema::{BlockRow, EntryRow, LOG, LOG_BLOCK, LOG_BLOCKS, LOG_BY_BATCH, LOG_HEADS, LogHeadRow, OUTBOX, OutboxRow},
    threads::joined,
};

const WRITE_BYTES: usize = 1 << 20;
const PASSES_AT_ONCE: usize = 8;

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

    /// Does the same as [`Self::catch_up`] for the wanted logs. One that fails stops no other.
    pub async fn catch_up_all(&self, is_wanted: impl Fn(&LogName) -> bool) -> Result<()> {
        let logs: Vec<_> = self.behind().await?.into_iter().filter(is_wanted).collect();
        let passes = stream::iter(logs).map(|log| async move { self.catch_up(&log).await });
        passes.buffer_unordered(PASSES_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Returns the logs that have events waiting.
    pub async fn behind(&self) -> Result<Vec<LogName>> {
        let mut logs = Vec::new();
        loop {
            let rest = logs.last().into_iter().fold(OUTBOX.rows().all(), |outbox, log: &LogName| outbox.after(log));
            let Some(entry) = self.db.scan(rest).first().await? else { return Ok(logs) };
            logs.push(entry.key()?.0);
        }
    }

    async fn pass(&self, log: &LogName) -> Result<()> {
        let Some(last) = self.db.scan(OUTBOX.rows().under(log).all()).backward().first().await? else { return Ok(()) };
        let last = last.key()?;
        while let Rest::More = self.db.transact(|| self.plan_numbering(log, &last)).await? {}
        self.wake_readers_of(log).await
    }

    async fn plan_numbering(&self, log: &LogName, last: &(Time, u64)) -> Result<Plan<Rest>> {
        // The head is read first, so that the write is lost if anyone has numbered any of these events.
        let head = self.db.get(LOG_HEADS.rows().at(log).watched()).await?;
        let mut outbox = self.db.scan(OUTBOX.rows().under(log).all().through(last));
        let events = outbox.page().await?;
        if events.is_empty() {
            return Ok(Plan::Done(Rest::None));
        }
        let mut rest = outbox.rest();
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
    pub fn add(&mut self, OutboxRow { at, batch, is_change, record, detail }: OutboxRow) {
        let seq = self.last().seq + 1;
        let collection = serde_json::json!(self.log.collection());
        let detail = format!(r#"{{"salt":"{}",{}}}"#, RandomId::generate(), members(&detail));
        let hash = hash_of_detail(&detail);
        let record =
            format!(r#"{{"seq":{seq},"collection":{collection},{},"detail_sha256":"{hash}"}}"#, members(&record));
        self.chain((at, batch, is_change), record, Some(detail));
    }

    /// Adds an entry whose record has its number already.
    pub fn chain(
        &mut self,
        (at, batch, is_change): (Time, Option<BatchId>, bool),
        record: String,
        detail: Option<String>,
    ) {
        let Checkpoint { seq, hash } = self.last().followed_by(&record);
        self.write.put(LOG.of(self.log).at(&seq), &EntryRow { record, detail, hash, remains: None, is_change });
        if let Some(batch) = batch {
            self.write.put(LOG_BY_BATCH.of(self.log).at(&(batch, seq)), &());
        }
        let last_change = if is_change { seq } else { self.head.map_or(0, |head| head.block.last_change) };
        let mut block = BlockRow { earliest: at, latest: at, last_change };
        match self.head.map(|head| head.block) {
            Some(full) if seq % LOG_BLOCK == 0 => {
                self.write.put(LOG_BLOCKS.of(self.log).at(&(seq / LOG_BLOCK - 1)), &full)
            }
            Some(BlockRow { earliest, latest, .. }) => {
                block = BlockRow { earliest: earliest.min(at), latest: latest.max(at), last_change }
            }
            None => {}
        }
        self.head = Some(LogHeadRow { seq, hash, block });
    }

    pub fn take_write(&mut self) -> Write {
        if let Some(head) = &self.head {
            self.write.put(LOG_BLOCKS.of(self.log).at(&(head.seq / LOG_BLOCK)), &head.block);
            self.write.put(LOG_HEADS.rows().at(self.log), head);
        }
        std::mem::take(&mut self.write)
    }
}

/// Returns a JSON object without its braces.
fn members(object: &str) -> &str {
    object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(object)
}
