//! Work on the store as a whole: snapshots, restoring from one, verifying, scrubbing and repairing.

mod batch_rows;
mod finding;
mod repair;
mod scrub;
pub mod snapshot;
mod verify;

pub use self::{
    finding::{Finding, Verification},
    repair::{LOST_AND_FOUND, Loss, Repairer},
    scrub::{Scrub, ScrubStatus},
    verify::Verifier,
};
