//! Counts the repeats of a denial or of a link's use, so that a client in a loop adds one entry a minute.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;

use super::{LogName, record};
use crate::{
    db::Write,
    model::{Detail, Digest, Event, Record, Time},
};

const WINDOW: Duration = Duration::from_mins(1);
/// Beyond this many different events in a minute, each repeat gets its own entry.
const WINDOWS: usize = 10_000;

#[derive(Default)]
pub struct Repeats(Mutex<HashMap<Digest, Window>>);

/// An event whose repeats will be counted once it is durable.
pub struct First(Digest, Window);

struct Window {
    log: LogName,
    since: Time,
    count: u64,
    last: Option<Record>,
}

impl Window {
    /// The entry names no file, since a redaction may have come in between.
    fn close(self, write: &mut Write) {
        if let Some(last) = self.last {
            let event = Event { record: last, detail: Detail::default() };
            record(write, self.log, event.with(|facts| facts.count = Some(self.count)));
        }
    }
}

impl Repeats {
    /// Returns `None` where it has counted the event. `write` gets the count of an earlier minute, if that is due.
    pub fn unless_repeat(&self, log: &LogName, event: &Event, write: &mut Write) -> Option<First> {
        let Record { at, actor, on_behalf_of, via, address, batch, facts, .. } = &event.record;
        let likeness = serde_json::to_vec(&(log.collection(), actor, on_behalf_of, via, address, batch, facts));
        let key = Digest::of(&likeness.expect("an event is plain data"));
        let mut windows = self.0.lock();
        if let Some(window) = windows.get_mut(&key).filter(|window| !window.since.has_lasted(WINDOW, *at)) {
            window.count += 1;
            window.last = Some(event.record.clone());
            return None;
        }
        windows.remove(&key).into_iter().for_each(|window| window.close(write));
        Some(First(key, Window { log: log.clone(), since: *at, count: 0, last: None }))
    }

    pub fn begin(&self, First(key, window): First) {
        let mut windows = self.0.lock();
        if windows.len() < WINDOWS {
            windows.entry(key).or_insert(window);
        }
    }

    pub fn end(&self, until: Time, write: &mut Write) {
        let mut windows = self.0.lock();
        windows
            .extract_if(|_, window| window.since.has_lasted(WINDOW, until))
            .for_each(|(_, window)| window.close(write));
    }
}
