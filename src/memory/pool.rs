//! One share of the budget.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

const MODEST_SHARE: u64 = 16;
const IDLE_SHARE: u64 = 4;

pub struct Pool {
    pub capacity: u64,
    used: AtomicU64,
    pub freed: Notify,
    overdraft: Arc<Semaphore>,
}

impl Pool {
    pub fn new(capacity: u64) -> Self {
        Self { capacity, used: AtomicU64::new(0), freed: Notify::new(), overdraft: Arc::new(Semaphore::new(1)) }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    /// Tells whether a request is small enough for this pool to go ahead of larger ones.
    pub fn is_modest(&self, bytes: u64) -> bool {
        bytes <= self.capacity / MODEST_SHARE
    }

    pub fn try_take(&self, bytes: u64) -> bool {
        self.try_take_if(bytes, |used| used.saturating_add(bytes) <= self.capacity)
    }

    /// Does the same as [`Self::try_take`], but a pool that is all but idle takes any amount, or work of about its size
    /// would never begin.
    pub fn try_take_or_fill(&self, bytes: u64) -> bool {
        self.try_take(bytes) || self.try_take_if(bytes, |used| used <= self.capacity / IDLE_SHARE)
    }

    fn try_take_if(&self, bytes: u64, fits: impl Fn(u64) -> bool) -> bool {
        self.used.fetch_update(Relaxed, Relaxed, |used| fits(used).then(|| used + bytes)).is_ok()
    }

    /// Succeeds if `permit` is, or can become, the pool's only one.
    pub fn try_overdraw(&self, bytes: u64, permit: &mut Option<OwnedSemaphorePermit>) -> bool {
        if permit.is_none() {
            *permit = self.overdraft.clone().try_acquire_owned().ok();
        }
        permit.as_ref().inspect(|_| self.overdraw(bytes)).is_some()
    }

    pub fn overdraw(&self, bytes: u64) {
        self.used.fetch_add(bytes, Relaxed);
    }

    pub fn give_back(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
        self.freed.notify_waiters();
    }
}
