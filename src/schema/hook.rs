//! Where webhooks and processors are in the logs.

use serde::{Deserialize, Serialize};

use crate::{
    db::record,
    model::{HookName, RandomId, Seq, Time},
};

/// `w` for a webhook or `p` for a processor, and its name.
pub type HookKey = (u8, HookName);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PositionRow {
    /// Every change up to this entry is done with.
    pub last_seq: Seq,
    /// It is new with each replay.
    pub run: RandomId,
    pub failed: u64,
    /// It names no file, since no erasure reaches this row.
    pub last_error: Option<(Time, String)>,
    /// The server that is at work on it, and a number that this one keeps changing to show that it is alive.
    pub holder: Option<(RandomId, u64)>,
}
record!(PositionRow, version 1);

impl PositionRow {
    pub fn after(last_seq: Seq) -> Self {
        Self { last_seq, run: RandomId::generate(), failed: 0, last_error: None, holder: None }
    }
}
