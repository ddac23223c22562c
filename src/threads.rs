//! Where work that blocks is done.

use std::{sync::LazyLock, time::Duration};

use tokio::runtime::{Builder, Runtime};

/// The allocator keeps megabytes for each thread. Idle threads take turns, so with a longer time the few calls of the
/// background work would keep all those of a past burst alive.
const IDLE_THREAD_TIME: Duration = Duration::from_millis(100);

pub fn runtime() -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().thread_keep_alive(IDLE_THREAD_TIME);
    builder
}

/// Runs blocking work off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// Does the same as [`blocking`] for one step of a long job that goes through megabytes at each.
///
/// The allocator keeps what a thread has used for that thread. Steps that took turns on the hundreds of the common pool
/// would leave those megabytes with every one.
pub async fn in_bulk<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    const THREADS: usize = 3;
    static POOL: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_current_thread().max_blocking_threads(THREADS).build().expect("it has no driver that could fail")
    });
    joined(POOL.spawn_blocking(work)).await
}

/// A task's result. Its panic becomes the caller's.
pub async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // Only a runtime that is shutting down cancels it, and that drops the caller next.
        Err(Err(_)) => std::future::pending().await,
    }
}
