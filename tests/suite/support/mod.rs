//! What the tests share: a client, a server in this process, the real binary, and files.

mod api;
mod files;
mod hooks;
mod probe;
mod process;
mod raw;
mod server;
mod services;

pub use std::time::Duration;

pub use serde_json::{Value, json};

pub use self::{api::*, files::*, hooks::*, probe::*, process::*, raw::*, server::*, services::*};

pub const HOUR: Duration = Duration::from_hours(1);
pub const DAY: Duration = Duration::from_hours(24);
/// How long the trash keeps things by default.
pub const WEEK: Duration = Duration::from_hours(7 * 24);

/// Waits for something that another thread or process is about to do.
#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    while !has_happened() {
        assert!(std::time::Instant::now() < deadline, "this never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Runs `work` on this many threads at once.
pub fn in_parallel<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// One field of each object in a list.
pub fn pluck(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Runs even after a panic, so that other threads are not left waiting.
pub struct Finally<F: Fn()>(pub F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}
