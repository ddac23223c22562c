//! Work on the store as a whole: export, load, verify, scrub and mend.

mod export;
mod fence;
mod gather;
mod load;
mod mend;
mod scrub;
mod verify;

pub use self::{
    export::{Export, Item},
    fence::{Fence, LEASE, Lease},
    mend::Mended,
    scrub::ScrubStatus,
    verify::{Finding, Verification},
};
