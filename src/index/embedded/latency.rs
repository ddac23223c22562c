//! Whether a small read may run on the async thread that asks for it.
//!
//! A trip to a blocking thread costs more than such a read does, as long as sled finds its pages in memory. sled
//! cannot say beforehand whether it will, so this goes by how long the last reads took.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

const QUICK: Duration = Duration::from_micros(100);
/// A read that was merely descheduled counts as no more than this.
const LONGEST_COUNTED: Duration = Duration::from_millis(1);
const READS_AVERAGED: u64 = 32;

#[derive(Default)]
pub struct ReadLatency {
    average_nanos: AtomicU64,
}

impl ReadLatency {
    pub fn is_quick(&self) -> bool {
        Duration::from_nanos(self.average_nanos.load(Relaxed)) < QUICK
    }

    pub fn timing<T>(&self, read: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = read();
        let nanos = started.elapsed().min(LONGEST_COUNTED).as_nanos() as u64;
        // An update that is lost to another thread's does no harm.
        let average = self.average_nanos.load(Relaxed);
        self.average_nanos.store((average * (READS_AVERAGED - 1) + nanos) / READS_AVERAGED, Relaxed);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_that_wait_leave_the_async_threads_and_come_back_when_they_no_longer_do() {
        let latency = ReadLatency::default();
        (0..8).for_each(|_| latency.timing(|| std::thread::sleep(LONGEST_COUNTED)));
        assert!(!latency.is_quick());
        (0..1000).for_each(|_| latency.timing(|| ()));
        assert!(latency.is_quick());
    }
}
