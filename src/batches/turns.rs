//! Gives each writer of a busy batch its turn. It saves wasted work; correctness rests on the head alone.
//!
//! A writer that has lost a race queues behind the others in this process. If it loses at the front of that queue,
//! it has lost to another server, and writes a claim that the others read with the head and give way to.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::{
    db::{Db, Plan, Write},
    error::Result,
    index::Durability,
    model::{Address, Clock, RandomId, Time},
    schema::{TURNS, TurnRow},
};

const PATIENCE: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);
const POLL: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(50);

type Queue = tokio::sync::Mutex<()>;

pub struct Turns {
    db: Db,
    clock: Clock,
    /// Only batches that have a writer in their queue are here.
    queues: Mutex<HashMap<Address, Weak<Queue>>>,
}

pub struct Turn<'a> {
    turns: &'a Turns,
    address: &'a Address,
    waiting_since: Time,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    attempts: u64,
    attempt_began: Option<Instant>,
    place: Option<OwnedMutexGuard<()>>,
    has_met_claim: bool,
    /// Its name in the claim that it has written.
    claimant: Option<RandomId>,
}

impl Turns {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { db, clock, queues: Mutex::default() }
    }

    pub fn writer<'a>(&'a self, address: &'a Address) -> Turn<'a> {
        Turn { turns: self, address, waiting_since: self.clock.now(), state: Mutex::default() }
    }

    fn queue(&self, address: &Address) -> Arc<Queue> {
        let mut queues = self.queues.lock();
        queues.retain(|_, queue| queue.strong_count() > 0);
        queues.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::default();
            queues.insert(address.clone(), Arc::downgrade(&queue));
            queue
        })
    }

    fn has_queue(&self, address: &Address) -> bool {
        self.queues.lock().get(address).is_some_and(|queue| queue.strong_count() > 0)
    }
}

impl Turn<'_> {
    /// Returns when it is time to read the head. A first attempt never waits, so uploads store their packs side by side.
    pub async fn begin_attempt(&self) -> Result<()> {
        let mut state = std::mem::take(&mut *self.state.lock());
        let waited = self.wait(&mut state).await;
        state.attempts += 1;
        state.attempt_began = Some(Instant::now());
        *self.state.lock() = state;
        waited
    }

    async fn wait(&self, state: &mut State) -> Result<()> {
        let Some(last_attempt) = state.attempt_began.map(|began| began.elapsed()) else { return Ok(()) };
        let has_lost_at_the_front = state.place.is_some();
        if state.place.is_none() {
            state.place = Some(self.turns.queue(self.address).lock_owned().await);
        }
        if !has_lost_at_the_front && !state.has_met_claim {
            return Ok(());
        }
        let writer = *state.claimant.get_or_insert_with(RandomId::generate);
        self.outwait_older_claims(writer).await?;
        let patience_millis = (2 * last_attempt).clamp(*PATIENCE.start(), *PATIENCE.end()).as_millis() as u64;
        let claim = TurnRow { waiting_since: self.waiting_since, writer, attempt: state.attempts, patience_millis };
        let mut write = Write::default().with(Durability::Deferred);
        write.put(TURNS.of(self.address).only(), &claim);
        self.turns.db.write(write).await
    }

    /// Patience is measured here and not by the claim's time, since the servers' clocks differ.
    async fn outwait_older_claims(&self, writer: RandomId) -> Result<()> {
        let mut watched: Option<(TurnRow, Instant)> = None;
        while let Some(claim) = self.turns.db.get(TURNS.of(self.address).only()).await?
            && self.gives_way_to(&claim, Some(writer))
        {
            watched.take_if(|(earlier, _)| *earlier != claim);
            let (claim, first_seen) = watched.get_or_insert((claim, Instant::now()));
            if first_seen.elapsed() > Duration::from_millis(claim.patience_millis) {
                break;
            }
            tokio::time::sleep((first_seen.elapsed() / 4).clamp(*POLL.start(), *POLL.end())).await;
        }
        Ok(())
    }

    fn gives_way_to(&self, claim: &TurnRow, ours: Option<RandomId>) -> bool {
        ours != Some(claim.writer) && claim.waiting_since <= self.waiting_since
    }

    /// Holds a planned write back if it would overtake a writer that has waited longer. `claim` was read with the head.
    pub fn end_attempt<T>(&self, claim: Option<TurnRow>, plan: Plan<T>) -> Plan<T> {
        let Plan::Write(mut write, value) = plan else { return plan };
        let mut state = self.state.lock();
        state.has_met_claim = claim.as_ref().is_some_and(|claim| self.gives_way_to(claim, state.claimant));
        if state.has_met_claim || state.place.is_none() && self.turns.has_queue(self.address) {
            return Plan::Again;
        }
        if claim.is_some_and(|claim| Some(claim.writer) == state.claimant) {
            write.delete(TURNS.of(self.address).only());
        }
        Plan::Write(write, value)
    }

    /// Takes back a claim that no write has used. One that stays only costs the next writer its patience.
    pub async fn end(self) {
        let State { claimant, place, .. } = self.state.into_inner();
        let Some(writer) = claimant else { return };
        let db = &self.turns.db;
        if let Ok(seen) = db.get(TURNS.of(self.address).only().watched()).await
            && seen.value.as_ref().is_some_and(|claim| claim.writer == writer)
        {
            let mut write = Write::default().with(Durability::Deferred);
            write.remove(&seen);
            drop(db.attempt(write).await);
        }
        drop(place);
    }
}
