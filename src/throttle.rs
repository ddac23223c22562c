//! Holds background copying to a rate, so that it leaves the disk to requests.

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
