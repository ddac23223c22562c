//! Holds background work back, so that it leaves the disk and the cores to requests.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// The timer cannot sleep for less, so shorter debts are carried forward.
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);

/// Clones share the rate. The default has no limit.
#[derive(Clone, Default)]
pub struct Throttle(Option<Arc<(NonZeroU64, Mutex<Instant>)>>);

impl Throttle {
    pub fn new(bytes_per_second: Option<NonZeroU64>) -> Self {
        Self(bytes_per_second.map(|rate| Arc::new((rate, Mutex::new(Instant::now())))))
    }

    pub async fn pass(&self, bytes: u64) {
        let Some((rate, busy_until)) = self.0.as_deref() else { return };
        let now = Instant::now();
        let cost = Duration::from_secs_f64((bytes as f64 / rate.get() as f64).min(1e9));
        let until = {
            let mut busy_until = busy_until.lock();
            *busy_until = now.max(*busy_until) + cost;
            *busy_until
        };
        if until > now + SHORTEST_SLEEP {
            tokio::time::sleep_until(until).await;
        }
    }
}

/// Tells whether uploads are keeping the server busy. One whose client is slow does not. Clones share their state.
#[derive(Clone, Default)]
pub struct Traffic(Arc<Mutex<Option<Instant>>>);

/// One upload's part in the traffic, until it is dropped.
pub struct Flow(Traffic);

impl Traffic {
    const BUSY_FOR: Duration = Duration::from_millis(20);
    const LONGEST_WAIT: Duration = Duration::from_millis(200);

    pub fn flow(&self) -> Flow {
        Flow(self.clone())
    }

    /// Waits for a gap between uploads, but not for long.
    pub async fn lull(&self) {
        let give_up = Instant::now() + Self::LONGEST_WAIT;
        let is_busy = || self.0.lock().is_some_and(|last_bytes| last_bytes.elapsed() < Self::BUSY_FOR);
        while is_busy() && Instant::now() < give_up {
            tokio::time::sleep(Self::BUSY_FOR).await;
        }
    }
}

impl Flow {
    pub fn note_bytes(&self) {
        *self.0.0.lock() = Some(Instant::now());
    }
}

/// Any other upload that is under way says so again with its next bytes.
impl Drop for Flow {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}
