//! Group commit. One thread gathers the waiting writes, decides them, journals them as one frame with one sync,
//! and only then shows them to readers.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use itertools::Itertools;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{
    engine::Engine,
    frame::{encode_record, record_bytes},
    journal::{Journal, Position},
    table::Table,
};
use crate::index::{Addition, Durability, Key, Op, Outcome, Result, Value};

/// A group takes no further write once it has this many operations or bytes.
const GROUP_OPS: usize = 20_000;
const GROUP_BYTES: usize = 8 << 20;
/// A payload of this size gets a frame of its own at once, and is not copied behind the deferred writes.
const OWN_FRAME_BYTES: usize = 4 << 20;
/// The longest that a deferred write stays unsynced, and the pause after which the journal is sealed.
const SETTLE_AFTER: Duration = Duration::from_millis(200);
const MEASURE_EVERY: Duration = Duration::from_millis(20);
const MEASURE_AFTER_BYTES: usize = 1 << 20;

pub struct Request {
    pub ops: Vec<Op>,
    pub durability: Durability,
    pub reply: oneshot::Sender<Result<Outcome>>,
    pub _queue_place: OwnedSemaphorePermit,
}

impl Request {
    /// The most that it adds to a frame.
    fn payload_bytes(&self) -> usize {
        let bytes = |op: &Op| match op {
            Op::Expect(..) => 0,
            Op::Put(key, value) => record_bytes(key, value.len()),
            Op::Delete(key) => record_bytes(key, 0),
            Op::Add(Addition { key, copy_to, .. }) => {
                std::iter::once(key).chain(copy_to).map(|key| record_bytes(key, size_of::<i64>())).sum()
            }
        };
        self.ops.iter().map(bytes).sum()
    }
}

/// The journal, and the deferred writes that are visible but not yet in it.
pub struct BufferedJournal {
    pub journal: Journal,
    deferred: Vec<u8>,
    deferred_checksum: crc32fast::Hasher,
    deferred_since: Instant,
}

impl BufferedJournal {
    pub fn new(journal: Journal) -> Self {
        Self { journal, deferred: Vec::new(), deferred_checksum: Default::default(), deferred_since: Instant::now() }
    }

    fn record(&mut self, payload: &[u8], durability: Durability) -> Result<()> {
        self.journal.check_working()?;
        if payload.len() >= OWN_FRAME_BYTES {
            self.flush()?;
            return self.journal.append(payload);
        }
        let earlier_bytes = self.deferred.len();
        if earlier_bytes == 0 {
            if durability == Durability::Synced {
                return self.journal.append(payload);
            }
            self.deferred_since = Instant::now();
        }
        self.deferred.extend_from_slice(payload);
        if durability == Durability::Synced || self.deferred_since.elapsed() >= SETTLE_AFTER {
            return self.flush().inspect_err(|_| self.deferred.truncate(earlier_bytes));
        }
        self.deferred_checksum.update(payload);
        Ok(())
    }

    /// The place that readers have come to.
    pub fn position(&self) -> Position {
        self.journal.position(self.deferred.len(), self.deferred_checksum.clone().finalize())
    }

    /// The records that readers have seen and the journal does not have yet.
    pub fn deferred(&self) -> Bytes {
        Bytes::copy_from_slice(&self.deferred)
    }

    pub fn flush(&mut self) -> Result<()> {
        if !self.deferred.is_empty() {
            self.journal.append(&self.deferred)?;
            self.deferred = Vec::new();
            self.deferred_checksum.reset();
        }
        Ok(())
    }

    pub fn settle(&mut self) -> Result<()> {
        self.flush()?;
        self.journal.seal()
    }
}

/// Serves requests until their channel closes.
pub fn run(engine: &Arc<Engine>, requests: &std::sync::mpsc::Receiver<Request>) {
    use std::sync::mpsc::RecvTimeoutError::{Disconnected, Timeout};
    let mut measured_at = Instant::now();
    let mut unmeasured_bytes = 0;
    loop {
        let received = requests.recv_timeout(SETTLE_AFTER);
        if measured_at.elapsed() >= MEASURE_EVERY || unmeasured_bytes >= MEASURE_AFTER_BYTES {
            engine.measure_disk();
            measured_at = Instant::now();
            unmeasured_bytes = 0;
        }
        let first = match received {
            Ok(request) => request,
            Err(Timeout) => {
                // A failure here meets the next write again, and is reported to its caller.
                let _ = engine.settle();
                continue;
            }
            Err(Disconnected) => return,
        };
        let mut ops = first.ops.len();
        let mut bytes = first.payload_bytes();
        let mut group = vec![first];
        while ops < GROUP_OPS
            && bytes < GROUP_BYTES
            && let Ok(request) = requests.try_recv()
        {
            ops += request.ops.len();
            bytes += request.payload_bytes();
            group.push(request);
        }
        unmeasured_bytes += bytes;
        let outcomes = commit(engine, &mut group, bytes);
        for (position, request) in group.into_iter().enumerate() {
            let outcome = outcomes.as_ref().map(|outcomes| outcomes[position].clone()).map_err(Clone::clone);
            // A caller that has gone needs no answer.
            let _ = request.reply.send(outcome);
        }
    }
}

fn commit(engine: &Engine, requests: &mut [Request], payload_bytes: usize) -> Result<Vec<Outcome>> {
    let mut log = engine.log.lock();
    let (outcomes, payload) = engine.read(|table| {
        let mut group = Group::new(table, requests, payload_bytes)?;
        let outcomes = requests.iter().map(|request| group.decide(&request.ops)).collect();
        Ok((outcomes, group.payload))
    })?;
    // sled is about to copy the rows again, and the payload has all that it needs.
    requests.iter_mut().for_each(|request| request.ops = Vec::new());
    if !payload.is_empty() {
        let synced = requests.iter().any(|request| request.durability == Durability::Synced);
        log.record(&payload, if synced { Durability::Synced } else { Durability::Deferred })?;
        engine.apply(payload.into(), log.position())?;
    }
    Ok(outcomes)
}

/// The writes of one frame. Each sees the results of those before it.
struct Group<'a> {
    /// The keys that any write of the group reads, with their values so far.
    watched: HashMap<&'a [u8], Option<Value>>,
    payload: Vec<u8>,
}

impl<'a> Group<'a> {
    fn new(table: &Table, requests: &'a [Request], payload_bytes: usize) -> Result<Self> {
        let read_keys = requests.iter().flat_map(|request| &request.ops).filter_map(|op| match op {
            Op::Expect(key, _) | Op::Add(Addition { key, .. }) => Some(key.as_slice()),
            Op::Put(..) | Op::Delete(_) => None,
        });
        let keys: Vec<&[u8]> = read_keys.sorted_unstable().dedup().collect();
        let values = table.multi_get(&keys)?;
        Ok(Self { watched: keys.into_iter().zip(values).collect(), payload: Vec::with_capacity(payload_bytes) })
    }

    fn decide(&mut self, ops: &[Op]) -> Outcome {
        if ops.iter().any(|op| matches!(op, Op::Expect(key, expected) if self.watched[key.as_slice()] != *expected)) {
            return Outcome::Refused;
        }
        let additions = || ops.iter().filter_map(|op| if let Op::Add(addition) = op { Some(addition) } else { None });
        let mut sums = Vec::new();
        for addition in additions() {
            match addition.applied_to(self.watched[addition.key.as_slice()].as_deref()) {
                Some(sum) => sums.push(sum),
                None => return Outcome::OutOfRange(addition.key.clone()),
            }
        }
        for (addition, sum) in additions().zip(&sums) {
            let value = Bytes::copy_from_slice(&sum.to_be_bytes());
            std::iter::once(&addition.key).chain(&addition.copy_to).for_each(|key| self.set(key, Some(&value)));
        }
        for op in ops {
            match op {
                Op::Put(key, value) => self.set(key, Some(value)),
                Op::Delete(key) => self.set(key, None),
                Op::Expect(..) | Op::Add(_) => {}
            }
        }
        Outcome::Applied(sums)
    }

    fn set(&mut self, key: &Key, value: Option<&Value>) {
        if let Some(slot) = self.watched.get_mut(key.as_slice()) {
            *slot = value.cloned();
        }
        encode_record(&mut self.payload, key, value.map(AsRef::as_ref));
    }
}
