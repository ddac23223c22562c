//! The thread that rebuilds sled from the journal when it fails.

use std::time::{Duration, Instant};

use super::engine::Engine;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Runs until the index is closed.
pub fn run(engine: &Engine) {
    let mut pause = Duration::ZERO;
    loop {
        let last_attempt = Instant::now();
        engine.health.wait_for_failure();
        // A new sled that soon fails again backs off as a failed rebuild does.
        if last_attempt.elapsed() > LONGEST_PAUSE {
            pause = Duration::ZERO;
        }
        engine.health.sleep(pause);
        if engine.health.is_closing() {
            return;
        }
        engine.replace_failed_table();
        pause = (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
    }
}
