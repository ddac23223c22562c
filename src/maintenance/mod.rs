//! The workers: expire, prune, erase, repack, merge, index, describe, collect, compact, and the one that numbers events.
//!
//! Each finds its work in rows and ends it with a conditional write, so it can be killed at any point, and several
//! servers can run it at once. One that fails stops no other, and one bad batch stops no other batch.

mod backlog;
mod collect;
mod compact;
mod content;
mod copier;
mod describe;
mod erase;
mod expire;
mod merge;
mod prune;
mod repack;
mod round;
mod sequence;
mod supervisor;

use std::time::Duration;

pub use self::{
    backlog::oldest_erasure,
    collect::Collect,
    compact::Compact,
    content::IndexContent,
    copier::Copier,
    describe::Describe,
    erase::Erase,
    expire::Expire,
    merge::Merge,
    prune::Prune,
    repack::Repack,
    round::{Failure, Round, SweepReport, Urgency},
    sequence::Sequence,
    supervisor::{Supervised, Worker},
};

/// Erased bytes must be off the disk within a day. No grace, setting or snapshot keeps them for longer than this.
const LONGEST_STAY: Duration = Duration::from_hours(23);
/// So many batches are worked on side by side, and share their syncs.
const AT_ONCE: usize = 16;
