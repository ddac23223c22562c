//! Counts and times the index calls of one request.

use std::{
    cell::Cell,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::{Direction, Durability, Index, Key, KeyRange, Op, Outcome, Result, Row, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Calls {
    pub multi_gets: u32,
    pub scans: u32,
    pub writes: u32,
    pub elapsed: Duration,
}

tokio::task_local!(static CALLS: Cell<Calls>);

impl Calls {
    /// Runs `work`, and returns the calls that it made.
    pub async fn during<T>(work: impl Future<Output = T>) -> (T, Self) {
        CALLS.scope(Cell::default(), async { (work.await, CALLS.with(Cell::get)) }).await
    }

    pub fn total(&self) -> u32 {
        self.multi_gets + self.scans + self.writes
    }
}

/// An index whose calls are counted, and whose writes are announced.
#[derive(Clone)]
pub struct Metered {
    pub index: Arc<dyn Index>,
    pub written: Arc<Notify>,
}

impl Metered {
    pub async fn multi_get(&self, keys: Vec<Key>) -> Result<Vec<Option<Value>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        record(self.index.multi_get(keys), |calls| calls.multi_gets += 1).await
    }

    pub async fn scan(&self, range: KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
        record(self.index.scan(range, direction, limit), |calls| calls.scans += 1).await
    }

    pub async fn write(&self, ops: Vec<Op>, durability: Durability) -> Result<Outcome> {
        super::check_key_lengths(&ops);
        let outcome = record(self.index.write(ops, durability), |calls| calls.writes += 1).await;
        self.written.notify_waiters();
        outcome
    }
}

async fn record<T>(call: impl Future<Output = T>, count: fn(&mut Calls)) -> T {
    let started = Instant::now();
    let result = call.await;
    // Background work runs outside any request, and is not counted.
    let _ = CALLS.try_with(|cell| {
        let mut calls = cell.get();
        count(&mut calls);
        calls.elapsed += started.elapsed();
        cell.set(calls);
    });
    result
}
