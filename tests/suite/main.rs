//! Every integration test, in one binary so that they link once.
//!
//! Those that need more than Rust are ignored, with what they need as the reason. `.ci/run` runs them all, and then
//! runs the suite again on PostgreSQL and S3, which `BATCHVAULT_TEST_BACKEND=shared` selects.

mod access;
mod annotations;
mod archives_in;
mod audit;
mod backups;
mod batches;
mod client;
mod clock;
mod cluster;
mod conformance;
mod costs;
mod counters;
mod downloads;
mod erasure;
mod examples;
mod faults;
mod feed;
mod format;
mod holds;
mod hooks;
mod import;
mod indexed;
mod media;
mod memory;
mod model;
mod moves;
mod multipart;
mod page;
mod parsers;
mod pdf;
mod postgres;
mod previews;
mod proxy;
mod push;
mod races;
mod recovery;
mod redaction;
mod retention;
mod rights;
mod s3;
mod search;
mod serving;
mod sign_in;
mod sled;
mod small_uploads;
mod snapshots;
mod support;
mod tls;
mod trash;
mod tus;
mod upgrade;
