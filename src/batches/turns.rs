//! Gives each writer of a busy batch its turn. It saves wasted work; correctness rests on the head alone.
//!
//! A writer that has lost a race queues behind the others in this process. Those in the queue plan one on top of
//! another, and their writes go as one [`Group`]. If that loses, it has lost to another server, and its first writer
//! makes a claim that the others read with the head and give way to.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use crate::{
    db::{Attempt, Db, Group, Plan, Write},
    error::Result,
    index::{self, Durability},
    model::{Address, Clock, RandomId, Time},
    schema::{TURNS, TurnRow},
};

const PATIENCE: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);
const POLL: std::ops::RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_millis(50);

type Queue = tokio::sync::Mutex<Option<Forming>>;
type Place = OwnedMutexGuard<Option<Forming>>;

/// The writes that wait to be sent together.
#[derive(Default)]
struct Forming {
    group: Arc<Group>,
    outcome: Arc<OnceLock<Result<Attempt>>>,
}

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
    state: tokio::sync::Mutex<State>,
}

#[derive(Default)]
struct State {
    attempts: u64,
    last_attempt: Duration,
    place: Option<Place>,
    /// It has lost at the front of the queue, or has met an older claim.
    must_claim: bool,
    /// Its name in the claim that it has written.
    claimant: Option<RandomId>,
}

impl Turns {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { db, clock, queues: Mutex::default() }
    }

    pub fn writer<'a>(&'a self, address: &'a Address) -> Turn<'a> {
        Turn { turns: self, address, waiting_since: self.clock.now(), state: Default::default() }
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
    /// Makes one attempt when it is this writer's turn. `plan` also returns the claim that it read with the head.
    /// A first attempt never waits, so uploads store their packs side by side.
    pub async fn attempt<T>(&self, plan: impl Future<Output = Result<(Option<TurnRow>, Plan<T>)>>) -> Result<Plan<T>> {
        let state = &mut *self.state.lock().await;
        if state.attempts > 0 && state.place.is_none() {
            state.place = Some(self.turns.queue(self.address).lock_owned().await);
        }
        let beneath = state.place.as_ref().and_then(|place| Some(place.as_ref()?.group.clone()));
        if state.must_claim && beneath.is_none() {
            self.claim(state).await?;
        }
        state.attempts += 1;
        let began = Instant::now();
        let mut planned = match beneath {
            Some(group) => {
                let planned = Box::pin(group.beneath(plan)).await.map(|(_, plan)| plan);
                return self.join_group(state, planned).await;
            }
            None => plan.await.map(|(claim, plan)| self.in_turn(state, claim, plan))?,
        };
        state.last_attempt = began.elapsed();
        let has_followers = state.place.as_ref().is_some_and(|place| Arc::strong_count(Place::mutex(place)) > 1);
        if has_followers
            && let Plan::Write(write, _) = &mut planned
            && Group::default().admits(write)
        {
            return self.join_group(state, Ok(planned)).await;
        }
        Ok(planned)
    }

    /// Adds a planned write to the group, lets those who wait add theirs, and returns once the group has been sent.
    async fn join_group<T>(&self, state: &mut State, planned: Result<Plan<T>>) -> Result<Plan<T>> {
        let mut place = state.place.take().expect("only the front of the queue joins a group");
        let Forming { group, outcome } = place.get_or_insert_default();
        let outcome = outcome.clone();
        let concluded = planned.map(|plan| match plan {
            Plan::Write(mut write, value) => match group.admits(&mut write) {
                true => {
                    Arc::make_mut(group).add(write);
                    Plan::Done(value)
                }
                false => Plan::Again,
            },
            unwritten => unwritten,
        });
        let queue = Place::mutex(&place).clone();
        drop(place);
        // The lock is fair, so the first member gets it back when all who waited have planned.
        let place = state.place.insert(queue.lock_owned().await);
        if let Some(Forming { group, .. }) = place.take_if(|forming| Arc::ptr_eq(&forming.outcome, &outcome)) {
            let sent = self.turns.db.attempt_group(Arc::unwrap_or_clone(group)).await;
            outcome.get_or_init(|| sent);
        }
        let cancelled = || index::Error::Unknown("the request that was sending it has gone".into());
        let attempt = outcome.get().ok_or_else(cancelled)?.clone()?;
        state.must_claim = attempt == Attempt::Lost;
        if attempt == Attempt::Lost { Ok(Plan::Again) } else { concluded }
    }

    /// Asks the batch's writers to wait, for a write that is planned in another batch's turn and changes this one too.
    pub async fn retry_until_done(&self) -> Result<()> {
        let state = &mut *self.state.lock().await;
        state.attempts += 1;
        self.claim(state).await
    }

    async fn claim(&self, state: &mut State) -> Result<()> {
        let writer = *state.claimant.get_or_insert_with(RandomId::generate);
        self.outwait_older_claims(writer).await?;
        let patience_millis = (2 * state.last_attempt).clamp(*PATIENCE.start(), *PATIENCE.end()).as_millis() as u64;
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

    /// Holds a planned write back if it would overtake a writer that has waited longer.
    fn in_turn<T>(&self, state: &mut State, claim: Option<TurnRow>, plan: Plan<T>) -> Plan<T> {
        let has_met_claim = claim.as_ref().is_some_and(|claim| self.gives_way_to(claim, state.claimant));
        state.must_claim = has_met_claim || state.place.is_some();
        let Plan::Write(mut write, value) = plan else { return plan };
        if has_met_claim || state.place.is_none() && self.turns.has_queue(self.address) {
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
