//! Waiting in this process. It saves memory and wasted work; correctness rests on the index alone.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, MutexGuard, OwnedSemaphorePermit, Semaphore};

use super::{Address, Refusal, Result};

/// How many files the large requests may hold in memory between them.
const FILES_IN_MEMORY: u32 = 300_000;
/// Requests for up to this many files never wait.
const SMALL_REQUEST_FILES: u64 = 1000;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const LOCK_STRIPES: usize = 1024;
const MAX_LOSSES: u64 = 100;

pub struct Turns {
    files: Arc<Semaphore>,
    batches: Vec<Mutex<()>>,
    pub sweeping: Mutex<()>,
}

pub type Turn = Option<OwnedSemaphorePermit>;

impl Turns {
    pub fn new() -> Self {
        let batches = std::iter::repeat_with(Mutex::default).take(LOCK_STRIPES).collect();
        Self { files: Arc::new(Semaphore::new(FILES_IN_MEMORY as usize)), batches, sweeping: Mutex::default() }
    }

    /// Waits until there is room for this many files' rows.
    pub async fn for_files(&self, files: u64) -> Result<Turn> {
        if files <= SMALL_REQUEST_FILES {
            return Ok(None);
        }
        let room = self.files.clone().acquire_many_owned(files.min(FILES_IN_MEMORY.into()) as u32);
        let turn = tokio::time::timeout(LONGEST_WAIT, room).await.ok().and_then(std::result::Result::ok);
        turn.map(Some).ok_or_else(|| Refusal::Busy.because("too many very large batches are being served"))
    }

    /// Starts a mutation. Writers queue only once one of them has lost a race for this batch.
    pub async fn race(&self, address: &Address) -> Race<'_> {
        let queue = &self.batches[usize::from(u16::from_le_bytes([address.hash[0], address.hash[1]])) % LOCK_STRIPES];
        let contended = queue.try_lock().is_err();
        Race { queue, place: if contended { Some(queue.lock().await) } else { None }, retries: Retries::default() }
    }
}

pub struct Race<'a> {
    queue: &'a Mutex<()>,
    place: Option<MutexGuard<'a, ()>>,
    retries: Retries,
}

impl Race<'_> {
    /// Returns when it is time to try again.
    pub async fn lost(&mut self) -> Result<()> {
        if self.place.is_none() {
            self.place = Some(self.queue.lock().await);
        }
        self.retries.lost().await
    }
}

/// A bounded number of attempts, with pauses that part servers which keep colliding.
#[derive(Default)]
pub struct Retries(u64);

impl Retries {
    pub async fn lost(&mut self) -> Result<()> {
        self.0 += 1;
        match self.0 {
            ..=2 => {}
            losses @ ..MAX_LOSSES => tokio::time::sleep(Duration::from_millis(fastrand::u64(..losses))).await,
            _ => return Err(Refusal::Busy.because("too many other writers are changing the same thing")),
        }
        Ok(())
    }
}
