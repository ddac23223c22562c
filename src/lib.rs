//! An HTTP archive for versioned batches of images and videos.
//!
//! `docs/architecture.md` describes the layers. Each uses only those below it.

pub mod access;
pub mod backend;
pub mod backup;
pub mod batches;
pub mod blobs;
pub mod bundle;
pub mod cli;
pub mod collections;
pub mod counters;
pub mod db;
pub mod disk;
pub mod error;
pub mod hooks;
pub mod http;
pub mod index;
pub mod intake;
pub mod log;
pub mod maintenance;
pub mod media;
pub mod memory;
pub mod model;
pub mod packs;
pub mod previews;
pub mod receipts;
pub mod schema;
pub mod search;
pub mod threads;
pub mod throttle;
pub mod tls;
pub mod uploads;
pub mod vault;
