//! Where an answer leaves its memory while it waits for its client.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Memory, Purpose, Reserved};

/// A client that takes nothing for this long has stalled.
const STALLED_AFTER: Duration = Duration::from_millis(250);
/// A request that has waited this long also takes from clients that are merely slow.
const IMPATIENT_AFTER: Duration = Duration::from_secs(2);

/// A place for one value, which may be empty when its owner comes back. The owner then works it out again.
pub struct Parked<T> {
    memory: Memory,
    place: Arc<Place<T>>,
}

struct Place<T> {
    occupant: Mutex<Option<(Instant, Reserved<T>)>>,
}

impl<T: Send + 'static> Parked<T> {
    pub fn new(memory: &Memory) -> Self {
        let place = Arc::new(Place { occupant: Mutex::new(None) });
        memory.0.parking.0.lock().insert(Arc::as_ptr(&place).addr(), place.clone());
        Self { memory: memory.clone(), place }
    }

    pub fn put(&self, value: Reserved<T>) {
        *self.place.occupant.lock() = Some((Instant::now(), value));
    }

    pub fn take(&self) -> Option<Reserved<T>> {
        self.place.occupant.lock().take().map(|(_, value)| value)
    }
}

impl<T> Drop for Parked<T> {
    fn drop(&mut self) {
        self.memory.0.parking.0.lock().remove(&Arc::as_ptr(&self.place).addr());
    }
}

trait Reclaimable: Send + Sync {
    /// Returns how long it has been idle, if a request that has `waited` for this pool may take it.
    fn idle(&self, purpose: Purpose, waited: Duration) -> Option<Duration>;

    fn clear(&self);
}

impl<T: Send> Reclaimable for Place<T> {
    fn idle(&self, purpose: Purpose, waited: Duration) -> Option<Duration> {
        let patience = if waited > IMPATIENT_AFTER { Duration::ZERO } else { STALLED_AFTER };
        let occupant = self.occupant.lock();
        let (since, _) = occupant
            .as_ref()
            .filter(|(_, value)| value.reservation.purpose == purpose && value.reservation.bytes > 0)?;
        Some(since.elapsed()).filter(|idle| *idle >= patience)
    }

    fn clear(&self) {
        let occupant = self.occupant.lock().take();
        drop(occupant);
    }
}

/// Every place, by its address.
#[derive(Default)]
pub struct Parking(Mutex<HashMap<usize, Arc<dyn Reclaimable>>>);

impl Parking {
    /// Takes back the value that has been idle for longest, and tells whether there was one.
    pub(super) fn reclaim(&self, purpose: Purpose, waited: Duration) -> bool {
        let places = self.0.lock();
        let idle = places.values().filter_map(|place| Some((place.idle(purpose, waited)?, place)));
        let idlest = idle.max_by_key(|(idle, _)| *idle).map(|(_, place)| place.clone());
        drop(places);
        idlest.inspect(|place| place.clear()).is_some()
    }
}
