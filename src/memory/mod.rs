//! The one budget that all requests draw on.
//!
//! It is split into pools, so that no kind of request can take what another kind needs. Memory that an answer holds
//! while it waits for its client is [parked](Parked), and is taken back when a request needs it.
//!
//! Only work, which never waits on a client, is reserved while something else is held. So no two requests wait for
//! each other across pools.

mod parked;
mod pool;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use tokio::sync::{Mutex, OwnedSemaphorePermit};

pub use self::parked::Parked;
use self::{parked::Parking, pool::Pool};
use crate::{
    error::{Error, Refusal, Result},
    model::limits,
};

pub const DEFAULT_BYTES: u64 = 1 << 30;
pub const MIN_BYTES: u64 = 256 << 20;
/// A request is refused once it has been next in line for this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How often a waiting request looks for parked memory that has become idle.
const RECLAIM_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    SmallWork,
    LargeWork,
    /// What a request has sent so far, which cannot be given back while its client is slow.
    SmallIntake,
    LargeIntake,
    /// The items of a list, which are kept while more are read.
    Pages,
    /// The same for a search of files, which may wait for large work in between.
    Searches,
    /// Buffers that only add speed. Whoever gets none goes on with small ones.
    Buffers,
}

/// Each purpose's share of the budget, in 32nds.
const SHARES: [u64; 7] = [3, 10, 1, 2, 1, 1, 4];

/// Clones share the budget.
#[derive(Clone)]
pub struct Memory(Arc<Budget>);

struct Budget {
    total_bytes: u64,
    /// One for each [`Purpose`], in its order.
    pools: [Pool; SHARES.len()],
    /// Large requests are served in the order that they came.
    large_queue: Mutex<()>,
    parking: Parking,
}

impl Memory {
    /// The pools and caches take 27/32. The rest is for the index, the sockets and an overdraft.
    pub fn new(total_bytes: u64) -> Self {
        let pools = SHARES.map(|share| Pool::new(total_bytes / 32 * share));
        Self(Arc::new(Budget { total_bytes, pools, large_queue: Mutex::default(), parking: Parking::default() }))
    }

    pub fn version_cache_bytes(&self) -> u64 {
        self.0.total_bytes / 32 * 3
    }

    pub fn preview_cache_bytes(&self) -> u64 {
        self.0.total_bytes / 32 * 2
    }

    /// Refuses work that could not stay within the budget even with all of it.
    pub fn check_fits(&self, what: &str, bytes: u64) -> Result<()> {
        if bytes > self.0.total_bytes {
            let needed = ByteSize(bytes);
            return Err(
                Refusal::TooLarge.because(format!("{what} needs a server with a --memory of {needed}; split it"))
            );
        }
        Ok(())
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
        self.empty(Purpose::SmallIntake)
    }

    /// Waits until there is room for this much work.
    pub async fn reserve(&self, bytes: u64) -> Result<Reservation> {
        let mut reservation = self.for_work();
        reservation.grow_to(bytes).await?;
        Ok(reservation)
    }

    /// Waits until there is room for one page of a list, and for the rows that it is picked from.
    pub async fn reserve_page(&self) -> Result<Reservation> {
        self.reserve_page_in(Purpose::Pages).await
    }

    /// Does the same as [`Self::reserve_page`], for a page that is picked from whole batches.
    pub async fn reserve_search(&self) -> Result<Reservation> {
        self.reserve_page_in(Purpose::Searches).await
    }

    async fn reserve_page_in(&self, purpose: Purpose) -> Result<Reservation> {
        let mut reservation = self.empty(purpose);
        reservation.grow_to(3 * limits::PAGE_BYTES as u64).await?;
        Ok(reservation)
    }

    /// Counts what a request has in memory already, and will keep while it waits on its client. The caller may hold
    /// work, so it is refused where it would have to wait.
    pub fn keep(&self, bytes: u64) -> Result<Reservation> {
        let mut reservation = self.empty(self.sized(Purpose::SmallIntake, bytes));
        let pool = self.pool(reservation.purpose);
        if bytes > 0 && !pool.try_take_or_fill(bytes) && !pool.try_overdraw(bytes, &mut reservation.overdraft) {
            return Err(busy());
        }
        reservation.bytes = bytes;
        Ok(reservation)
    }

    /// Counts work that is in memory already. Later requests wait until the pool is within its bounds again.
    pub fn charge_work(&self, bytes: u64) -> Reservation {
        self.charge(self.sized(Purpose::SmallWork, bytes), bytes)
    }

    /// Counts what a worker holds through a long job. Requests go on meanwhile, with smaller buffers if need be.
    pub fn charge_background(&self, bytes: u64) -> Reservation {
        self.charge(Purpose::Buffers, bytes)
    }

    fn charge(&self, purpose: Purpose, bytes: u64) -> Reservation {
        self.pool(purpose).overdraw(bytes);
        Reservation { memory: self.clone(), purpose, bytes, overdraft: None }
    }

    /// Returns room for buffers if there is some now. It never waits.
    pub fn try_buffers(&self, bytes: u64) -> Option<Reservation> {
        let purpose = Purpose::Buffers;
        let is_taken = self.pool(purpose).try_take(bytes);
        is_taken.then(|| Reservation { memory: self.clone(), purpose, bytes, overdraft: None })
    }

    fn empty(&self, purpose: Purpose) -> Reservation {
        Reservation { memory: self.clone(), purpose, bytes: 0, overdraft: None }
    }

    fn pool(&self, purpose: Purpose) -> &Pool {
        &self.0.pools[purpose as usize]
    }

    /// What outgrows a pool for small things moves to the one for large things.
    fn sized(&self, purpose: Purpose, bytes: u64) -> Purpose {
        match purpose {
            _ if self.pool(purpose).is_modest(bytes) => purpose,
            Purpose::SmallWork => Purpose::LargeWork,
            Purpose::SmallIntake => Purpose::LargeIntake,
            _ => purpose,
        }
    }

    /// Waits until `take` succeeds, and meanwhile takes back what is parked in the pool.
    async fn wait_for(&self, purpose: Purpose, mut take: impl FnMut(&Pool) -> bool) -> Result<()> {
        let pool = self.pool(purpose);
        if take(pool) {
            return Ok(());
        }
        let started = Instant::now();
        loop {
            let freed = pool.freed.notified();
            if take(pool) {
                return Ok(());
            } else if self.0.parking.reclaim(purpose, started.elapsed()) {
                continue;
            } else if started.elapsed() > LONGEST_WAIT && purpose != Purpose::LargeIntake {
                // A large upload waits for as long as the ones before it take.
                return Err(busy());
            }
            let _ = tokio::time::timeout(RECLAIM_EVERY, freed).await;
        }
    }
}

fn busy() -> Error {
    Refusal::Busy.because("the server's memory is taken up by other requests")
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

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Waits until this much is reserved.
    pub async fn grow_to(&mut self, bytes: u64) -> Result<()> {
        if bytes <= self.bytes {
            return Ok(());
        }
        let purpose = self.memory.sized(self.purpose, bytes);
        if purpose == self.purpose && self.bytes > 0 {
            self.take_more(bytes - self.bytes).await?;
        } else {
            // Requests that wait to become large would otherwise fill the pool of small ones.
            self.shrink_to(0);
            self.take_first(purpose, bytes).await?;
            self.purpose = purpose;
        }
        self.bytes = bytes;
        Ok(())
    }

    /// Large work is served in the order that it came, but a modest amount takes any gap.
    async fn take_first(&self, purpose: Purpose, bytes: u64) -> Result<()> {
        let must_queue = purpose == Purpose::LargeWork && !self.memory.pool(purpose).is_modest(bytes);
        let _place = if must_queue { Some(self.memory.0.large_queue.lock().await) } else { None };
        self.memory.wait_for(purpose, |pool| pool.try_take_or_fill(bytes)).await
    }

    /// Holders that all wait for more would wait for ever, so one of them at a time may overdraw.
    async fn take_more(&mut self, bytes: u64) -> Result<()> {
        let take = |pool: &Pool| pool.try_take(bytes) || pool.try_overdraw(bytes, &mut self.overdraft);
        self.memory.wait_for(self.purpose, take).await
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
        let first = memory.reserve(400 * MIB).await.unwrap();
        let mut second = Box::pin(memory.reserve(100 * MIB));
        assert!((&mut second).now_or_never().is_none());
        assert!(memory.reserve(MIB).now_or_never().is_some());
        drop(first);
        assert_eq!(second.await.unwrap().bytes(), 100 * MIB);
        assert_eq!(memory.reserved_bytes(), 0);
    }

    #[tokio::test]
    async fn neither_slow_uploads_nor_a_long_repack_hold_up_other_requests() {
        let memory = Memory::new(MIN_BYTES);
        let mut slow_upload = memory.for_intake();
        slow_upload.grow_to(40 * MIB).await.unwrap();
        let _repack = memory.charge_background(100 * MIB);
        let _download = memory.reserve(10 * MIB).await.unwrap();
        assert!(memory.for_intake().grow_to(400 << 10).now_or_never().is_some());
        assert!(memory.keep(400 << 10).is_ok() && memory.keep(5 * MIB).is_ok());
        assert!(memory.reserve(120 * MIB).now_or_never().is_some());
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
        let parked = Parked::new(&memory);
        parked.put(memory.reserve(200 * MIB).await.unwrap().holding(()));
        drop(memory.reserve(100 * MIB).await.unwrap());
        parked.put(parked.take().unwrap());
        drop(memory.reserve(200 * MIB).await.unwrap());
        assert!(parked.take().is_none());
    }
}
