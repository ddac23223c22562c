//! The one budget that all requests draw on.
//!
//! It is split into pools, so that no kind of request can take what another kind needs. Memory that an answer holds
//! while it waits for its client is [parked](Parked), and is taken back when a request needs it.

mod parked;
mod pool;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{Mutex, OwnedSemaphorePermit};

pub use self::parked::{Loss, Parked};
use self::{parked::Parking, pool::Pool};
use crate::{
    error::{Refusal, Result},
    model::limits,
};

pub const DEFAULT_BYTES: u64 = 1 << 30;
pub const MIN_BYTES: u64 = 256 << 20;
/// A request is refused once it has been next in line for this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How often a waiting request looks for parked memory that has become idle.
const RECLAIM_EVERY: Duration = Duration::from_millis(50);
/// A request for up to this fraction of a pool is modest for that pool.
const MODEST_SHARE: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    SmallWork,
    LargeWork,
    /// What a request has sent so far, which cannot be given back while its client is slow.
    Intake,
    /// The items of a list, which are kept while more are read.
    Pages,
    /// Buffers that only add speed. Whoever gets none goes on with small ones.
    Buffers,
}

/// Clones share the budget.
#[derive(Clone)]
pub struct Memory(Arc<Budget>);

struct Budget {
    total_bytes: u64,
    /// One for each [`Purpose`], in its order.
    pools: [Pool; 5],
    /// Large requests are served in the order that they came.
    large_queue: Mutex<()>,
    parking: Parking,
}

impl Memory {
    /// The pools and caches take 26/32. The rest is for the index, the sockets and an overdraft.
    pub fn new(total_bytes: u64) -> Self {
        let pools = [3, 10, 2, 2, 4].map(|share| Pool::new(total_bytes / 32 * share));
        Self(Arc::new(Budget { total_bytes, pools, large_queue: Mutex::default(), parking: Parking::default() }))
    }

    pub fn version_cache_bytes(&self) -> u64 {
        self.0.total_bytes / 32 * 3
    }

    pub fn preview_cache_bytes(&self) -> u64 {
        self.0.total_bytes / 32 * 2
    }

    /// The largest request that never waits for a large one.
    pub fn small_request_bytes(&self) -> u64 {
        self.pool(Purpose::SmallWork).capacity / MODEST_SHARE
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.0.pools.iter().map(Pool::used).sum()
    }

    /// An empty reservation, for work that does not wait on a client.
    pub fn for_work(&self) -> Reservation {
        self.empty(Purpose::SmallWork)
    }

    /// An empty reservation, for what a request holds while it waits on its client.
    pub fn for_intake(&self) -> Reservation {
        self.empty(Purpose::Intake)
    }

    /// Waits until there is room for this much work.
    pub async fn reserve(&self, bytes: u64) -> Result<Reservation> {
        let mut reservation = self.for_work();
        reservation.grow_to(bytes).await?;
        Ok(reservation)
    }

    /// Waits until there is room for one page of a list, and for the rows that it is picked from.
    pub async fn reserve_page(&self) -> Result<Reservation> {
        let mut reservation = self.empty(Purpose::Pages);
        reservation.grow_to(3 * limits::PAGE_BYTES as u64).await?;
        Ok(reservation)
    }

    /// Counts memory that is taken already. Later requests wait until the pool is within its bounds again.
    pub fn charge(&self, bytes: u64) -> Reservation {
        let purpose = self.purpose_of_work(bytes);
        self.pool(purpose).overdraw(bytes);
        Reservation { memory: self.clone(), purpose, bytes, overdraft: None }
    }

    /// Returns room for buffers if there is some now. It never waits.
    pub fn try_buffers(&self, bytes: u64) -> Option<Reservation> {
        let purpose = Purpose::Buffers;
        self.pool(purpose).try_take(bytes).then(|| Reservation {
            memory: self.clone(),
            purpose,
            bytes,
            overdraft: None,
        })
    }

    fn empty(&self, purpose: Purpose) -> Reservation {
        Reservation { memory: self.clone(), purpose, bytes: 0, overdraft: None }
    }

    fn pool(&self, purpose: Purpose) -> &Pool {
        &self.0.pools[purpose as usize]
    }

    fn purpose_of_work(&self, bytes: u64) -> Purpose {
        if bytes <= self.small_request_bytes() { Purpose::SmallWork } else { Purpose::LargeWork }
    }

    /// Waits until `take` succeeds, and meanwhile takes back what is parked in the pool.
    async fn wait_for(&self, purpose: Purpose, mut take: impl FnMut(&Pool) -> bool) -> Result<()> {
        let pool = self.pool(purpose);
        let started = Instant::now();
        loop {
            let freed = pool.freed.notified();
            if take(pool) {
                return Ok(());
            } else if self.0.parking.reclaim(purpose, started.elapsed()) {
                continue;
            } else if started.elapsed() > LONGEST_WAIT {
                return Err(Refusal::Busy.because("the server's memory is taken up by other requests"));
            }
            let _ = tokio::time::timeout(RECLAIM_EVERY, freed).await;
        }
    }
}

/// A part of the budget, which is given back when this is dropped.
pub struct Reservation {
    memory: Memory,
    purpose: Purpose,
    bytes: u64,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Waits until this much is reserved. Work that is larger than its pool gets the whole pool.
    pub async fn grow_to(&mut self, bytes: u64) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let memory = self.memory.clone();
        let purpose = if self.purpose == Purpose::SmallWork { memory.purpose_of_work(bytes) } else { self.purpose };
        let pool = memory.pool(purpose);
        let bytes = bytes.min(pool.capacity).max(self.bytes);
        let held = if purpose == self.purpose { self.bytes } else { 0 };
        let more = bytes - held;
        let must_queue = purpose == Purpose::LargeWork && held == 0;
        let may_go_first = !must_queue || more <= pool.capacity / MODEST_SHARE;
        if !(may_go_first && pool.try_take(more)) {
            let _place = if must_queue { Some(memory.0.large_queue.lock().await) } else { None };
            // Holders that all wait for more would wait for ever, so one of them at a time may overdraw.
            let take = |pool: &Pool| pool.try_take(more) || held > 0 && pool.try_overdraw(more, &mut self.overdraft);
            memory.wait_for(purpose, take).await?;
        }
        if purpose != self.purpose {
            self.shrink_to(0);
        }
        self.purpose = purpose;
        self.bytes = bytes;
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: u64) {
        if bytes < self.bytes {
            self.overdraft = None;
            self.memory.pool(self.purpose).give_back(self.bytes - bytes);
            self.bytes = bytes;
        }
    }

    pub fn holding<T>(self, value: T) -> Reserved<T> {
        Reserved { value, reservation: self }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

/// A value, and the memory that is reserved for it.
pub struct Reserved<T> {
    pub value: T,
    pub reservation: Reservation,
}

impl<T> Reserved<T> {
    /// Gives the memory back at once, as taking `value` out by itself would not.
    pub fn into_value(self) -> T {
        self.value
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Reserved<U> {
        self.reservation.holding(convert(self.value))
    }
}

impl<T> Deref for Reserved<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Reserved<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: u64 = 1 << 20;

    #[tokio::test]
    async fn a_small_request_passes_large_ones_that_wait() {
        let memory = Memory::new(DEFAULT_BYTES);
        let first = memory.reserve(u64::MAX).await.unwrap();
        let mut second = Box::pin(memory.reserve(100 * MIB));
        assert!((&mut second).now_or_never().is_none());
        assert!(memory.reserve(MIB).now_or_never().is_some());
        drop(first);
        assert_eq!(second.await.unwrap().bytes(), 100 * MIB);
        assert_eq!(memory.reserved_bytes(), 0);
    }

    #[tokio::test]
    async fn of_holders_that_all_need_more_one_at_a_time_goes_on() {
        let memory = Memory::new(DEFAULT_BYTES);
        let mut first = memory.reserve(160 * MIB).await.unwrap();
        let mut second = memory.reserve(160 * MIB).await.unwrap();
        first.grow_to(300 * MIB).await.unwrap();
        assert!(second.grow_to(300 * MIB).now_or_never().is_none());
        drop(first);
        second.grow_to(300 * MIB).await.unwrap();
    }

    #[tokio::test]
    async fn parked_memory_is_taken_back_only_when_it_is_needed() {
        let memory = Memory::new(DEFAULT_BYTES);
        let parked = Parked::new(&memory, Loss::Redo);
        parked.put(memory.reserve(200 * MIB).await.unwrap().holding(()));
        drop(memory.reserve(100 * MIB).await.unwrap());
        parked.put(parked.take().unwrap());
        drop(memory.reserve(200 * MIB).await.unwrap());
        assert!(parked.take().is_none());
    }
}
