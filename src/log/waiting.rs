//! Readers that wait for a change. They only sleep: one task watches the index for all of them, while there are any.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{Log, LogName};
use crate::{error::Result, model::Seq};

/// What another server commits is noticed within this time.
const POLL: Duration = Duration::from_millis(200);
/// Lets one pass number many commits, so that waiting readers do not slow writers down.
const PAUSE: Duration = Duration::from_millis(10);

/// The last change that is known of each log that someone waits for. The task runs while this is not empty.
#[derive(Default)]
pub struct Waiting(Mutex<HashMap<LogName, watch::Sender<Seq>>>);

impl Waiting {
    fn has(&self, log: &LogName) -> bool {
        self.0.lock().contains_key(log)
    }

    fn tell(&self, log: &LogName, last_change: Seq) {
        let raise = |known: &mut Seq| std::mem::replace(known, last_change.max(*known)) < last_change;
        self.0.lock().get(log).map(|known| known.send_if_modified(raise));
    }

    fn has_readers(&self) -> bool {
        let mut logs = self.0.lock();
        logs.retain(|_, known| !known.is_closed());
        !logs.is_empty()
    }
}

impl Log {
    /// Returns once the log has a change after this entry.
    pub async fn next_change(&self, log: &LogName, after: Seq) -> Result<()> {
        let mut known = {
            let mut logs = self.waiting.0.lock();
            if logs.is_empty() {
                tokio::spawn(self.clone().watch());
            }
            logs.entry(log.clone()).or_default().subscribe()
        };
        // A pass may have ended before anyone listened.
        self.wake_readers_of(log).await?;
        drop(known.wait_for(|last_change| *last_change > after).await);
        Ok(())
    }

    pub(super) async fn wake_readers_of(&self, log: &LogName) -> Result<()> {
        if self.waiting.has(log) {
            self.head_row(log).await?.inspect(|head| self.waiting.tell(log, head.block.last_change));
        }
        Ok(())
    }

    async fn watch(self) {
        let mut next_poll = Instant::now() + POLL;
        while self.waiting.has_readers() {
            let written = self.db.next_write();
            // A reader that waits through an outage meets it with its next request.
            drop(self.catch_up_all(|log| self.waiting.has(log)).await);
            if Instant::now() >= next_poll {
                next_poll = Instant::now() + POLL;
                let heads = self.heads().await.unwrap_or_default();
                heads.iter().for_each(|(log, head)| self.waiting.tell(log, head.block.last_change));
            }
            sleep(PAUSE).await;
            let _ = timeout_at(next_poll, written).await;
        }
    }
}
