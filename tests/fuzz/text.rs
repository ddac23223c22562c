//! Headers, names, conditions, change documents and the log's export.

#![no_main]

mod properties;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| properties::text(bytes));
