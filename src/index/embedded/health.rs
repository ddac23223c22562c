//! Whether sled can be trusted, shared between those who see it fail and the thread that rebuilds it.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Default, PartialEq)]
pub enum Condition {
    #[default]
    Sound,
    /// sled has failed, and answers nothing until it is rebuilt.
    Failed,
    /// The last rebuild failed too, for this reason.
    RebuildFailed(String),
}

#[derive(Default)]
struct State {
    condition: Condition,
    is_closing: bool,
}

#[derive(Default)]
pub struct Health {
    state: Mutex<State>,
    changed: Condvar,
}

impl Health {
    pub fn condition(&self) -> Condition {
        self.state.lock().condition.clone()
    }

    pub fn is_sound(&self) -> bool {
        self.state.lock().condition == Condition::Sound
    }

    pub fn set(&self, condition: Condition) {
        self.state.lock().condition = condition;
        self.changed.notify_all();
    }

    pub fn is_closing(&self) -> bool {
        self.state.lock().is_closing
    }

    pub fn begin_closing(&self) {
        self.state.lock().is_closing = true;
        self.changed.notify_all();
    }

    /// Returns when sled has failed or the index is closing.
    pub fn wait_for_failure(&self) {
        self.changed
            .wait_while(&mut self.state.lock(), |state| state.condition == Condition::Sound && !state.is_closing);
    }

    /// Returns early if the index is closing.
    pub fn sleep(&self, duration: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| !state.is_closing, duration);
    }
}
