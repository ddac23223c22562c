//! One follower at work in one log, until it has caught up. Batches go side by side, and each one's changes in order.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{Follower, Hooks, dispatch::POLL};
use crate::{
    db::{Attempt, Plan, Seen, Write},
    error::Result,
    index::Durability,
    log::FeedItem,
    model::{BatchId, Clock, CollectionName, Digest, RandomId, Seq},
    schema::PositionRow,
};

/// How often a holder saves its position, which also shows that it is alive.
const BEAT: Duration = Duration::from_secs(1);
/// A holder stops when a save has taken this long, which is before another server takes it for dead.
const LONGEST_SAVE: Duration = Duration::from_secs(4);
pub const PATIENCE: Duration = Duration::from_secs(6);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
/// A change that has come to this pause may be refused for good, so it lets other batches pass.
const STUCK_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// More changes are read while fewer than this many wait.
const WINDOW: usize = 1000;

type Change = (FeedItem, Digest);

/// A position as it is in memory, ahead of its row. Clones share it.
#[derive(Clone)]
pub struct Progress {
    row: Arc<Mutex<PositionRow>>,
    clock: Clock,
}

impl Progress {
    pub fn run(&self) -> RandomId {
        self.row.lock().run
    }

    pub fn count_failures(&self, more: u64) {
        self.row.lock().failed += more;
    }

    pub fn note_error(&self, error: String) {
        self.row.lock().last_error = Some((self.clock.now(), error));
    }
}

/// The changes that have been read and are not done with.
#[derive(Default)]
struct Window {
    unfinished: BTreeSet<Seq>,
    /// Those that no earlier change of their batch is ahead of.
    ready: BTreeMap<Seq, Change>,
    /// For each batch with an unfinished change, those after that one.
    queued: HashMap<Option<BatchId>, VecDeque<Change>>,
}

impl Window {
    fn add(&mut self, change: Change) {
        self.unfinished.insert(change.0.seq);
        match self.queued.entry(change.0.batch.clone()) {
            Entry::Occupied(mut queue) => queue.get_mut().push_back(change),
            Entry::Vacant(place) => {
                place.insert(VecDeque::new());
                self.ready.insert(change.0.seq, change);
            }
        }
    }

    fn finish(&mut self, FeedItem { seq, batch, .. }: FeedItem) {
        self.unfinished.remove(&seq);
        match self.queued.get_mut(&batch).and_then(VecDeque::pop_front) {
            Some(next) => drop(self.ready.insert(next.0.seq, next)),
            None => drop(self.queued.remove(&batch)),
        }
    }
}

impl Hooks {
    /// Takes a position as it was seen, unless another server is quicker, and gives it back at the end.
    pub(super) async fn hold_and_follow(
        &self,
        follower: &Arc<dyn Follower>,
        collection: &CollectionName,
        stop: CancellationToken,
        seen: Seen<PositionRow>,
    ) -> Result<()> {
        let row = PositionRow {
            holder: Some((self.holder, fastrand::u64(..))),
            ..seen.value.clone().unwrap_or_else(|| PositionRow::after(0))
        };
        let mut write = Write::default().with(Durability::Deferred);
        write.replace(&seen, row.clone());
        if self.db.attempt(write).await? == Attempt::Lost {
            return Ok(());
        }
        let progress = Progress { row: Arc::new(Mutex::new(row)), clock: self.clock.clone() };
        let save = |holder| {
            let row = PositionRow { holder, ..progress.row.lock().clone() };
            timeout(LONGEST_SAVE, self.save(&seen, row))
        };
        let beating = async {
            sleep(BEAT).await;
            while let Ok(Ok(Saving::Saved)) = save(Some((self.holder, fastrand::u64(..)))).await {
                sleep(BEAT).await;
            }
        };
        let outcome = tokio::select! {
            outcome = self.follow(follower, collection, &progress) => outcome,
            () = beating => Ok(()),
            () = stop.cancelled() => Ok(()),
        };
        // A position that is not saved only makes for repeats.
        drop(save(None).await);
        outcome
    }

    async fn save(&self, position: &Seen<PositionRow>, row: PositionRow) -> Result<Saving> {
        let plan = || async {
            let seen = self.db.get(position.slot.clone().watched()).await?;
            let is_ours = |stored: &PositionRow| {
                stored.run == row.run && stored.holder.is_some_and(|(holder, _)| holder == self.holder)
            };
            if !seen.value.as_ref().is_some_and(is_ours) {
                return Ok(Plan::Done(Saving::Superseded));
            }
            let mut write = Write::default().with(Durability::Deferred);
            write.replace(&seen, row.clone());
            Ok(Plan::Write(write, Saving::Saved))
        };
        self.db.transact(plan).await
    }

    async fn follow(
        &self,
        follower: &Arc<dyn Follower>,
        collection: &CollectionName,
        progress: &Progress,
    ) -> Result<()> {
        let mut window = Window::default();
        let mut running = JoinSet::new();
        let places = Arc::new(Semaphore::new(follower.hook().concurrency));
        let mut read_to = progress.row.lock().last_seq;
        let mut next_read = Instant::now();
        loop {
            if window.unfinished.is_empty() || Instant::now() >= next_read {
                if window.unfinished.len() < WINDOW {
                    let changes = self.log.changes(&collection.into(), read_to, WINDOW).await?;
                    read_to = changes.last_seq;
                    changes.items.into_iter().for_each(|change| window.add(change));
                }
                next_read = Instant::now() + POLL;
            }
            progress.row.lock().last_seq = window.unfinished.first().map_or(read_to, |seq| seq - 1);
            if window.unfinished.is_empty() {
                return Ok(());
            }
            while let Ok(place) = places.clone().try_acquire_owned()
                && let Some((_, change)) = window.ready.pop_first()
            {
                running.spawn(retry_until_done(
                    follower.clone(),
                    collection.clone(),
                    (change, place),
                    progress.clone(),
                ));
            }
            if let Ok(Some(ended)) = timeout_at(next_read, running.join_next()).await {
                // After a panic, the next run begins again from the saved position.
                let Ok(change) = ended else { return Ok(()) };
                window.finish(change);
            }
        }
    }
}

enum Saving {
    Saved,
    /// A replay or another server has taken the position.
    Superseded,
}

async fn retry_until_done(
    follower: Arc<dyn Follower>,
    collection: CollectionName,
    (change, place): (Change, OwnedSemaphorePermit),
    progress: Progress,
) -> FeedItem {
    let mut place = Some(place);
    let mut backoff = FIRST_BACKOFF;
    while let Err(error) = follower.clone().follow(&collection, &change, &progress).await {
        let hook = follower.hook().name.as_str();
        tracing::warn!(
            hook,
            collection = collection.as_str(),
            seq = change.0.seq,
            error,
            "a hook failed, and will be tried again"
        );
        progress.note_error(format!("entry {}: {error}", change.0.seq));
        // One at a time is a promise of order.
        place.take_if(|_| backoff >= STUCK_BACKOFF && follower.hook().concurrency > 1);
        sleep(backoff.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
        backoff = (2 * backoff).min(LONGEST_BACKOFF);
    }
    change.0
}
