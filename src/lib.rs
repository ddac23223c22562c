//! An HTTP archive for versioned batches of images and videos.
//!
//! `docs/architecture.md` describes the layers. Each uses only those below it.

pub mod access;
pub mod backend;
pub mod bundle;
pub mod cli;
pub mod disk;
pub mod http;
pub mod index;
pub mod intake;
pub mod media;
pub mod model;
pub mod packs;
pub mod snapshot;
pub mod throttle;
pub mod tls;
pub mod vault;
