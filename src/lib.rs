//! An HTTP archive for versioned batches of images and videos.
//!
//! `docs/architecture.md` describes the layers. Each uses only those below it.

pub mod bundle;
pub mod disk;
pub mod index;
pub mod media;
pub mod model;
pub mod packs;
pub mod throttle;
pub mod vault;
