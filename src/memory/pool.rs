//! One share of the budget.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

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

    pub fn try_take(&self, bytes: u64) -> bool {
        let taken = |used: u64| used.checked_add(bytes).filter(|sum| *sum <= self.capacity);
        self.used.fetch_update(Relaxed, Relaxed, taken).is_ok()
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
