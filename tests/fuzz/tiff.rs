//! A TIFF as a thumbnail and as pages of a PDF. The other decoders are not ours.

#![no_main]

use batchvault::media::Job;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Job::Thumbnail { content_type: "image/tiff".into(), side: 16, page: 1 }.run(bytes.into());
    Job::Bind { content_type: "image/tiff".into(), name: "f".into(), first_id: 10 }.run(bytes.into());
});
