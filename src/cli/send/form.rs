//! A multipart body. Its manifest comes last, with the hash of every byte that went.

use std::io::Write;

use indicatif::ProgressBar;

use super::{
    body::{self, BodyWriter},
    local::LocalFile,
    source::Source,
};
use crate::{
    http::urls,
    model::{Change, RandomId},
};

/// Returns the `Content-Type`, the body, and how reading the files went.
pub fn stream(
    files: Vec<LocalFile>,
    change: Change,
    progress: ProgressBar,
) -> (String, reqwest::Body, impl Future<Output = anyhow::Result<()>>) {
    let boundary = RandomId::generate();
    let (body, writing) = body::stream(move |body| write(body, boundary, files, change, &progress));
    (format!("multipart/form-data; boundary={boundary}"), body, writing)
}

fn write(
    body: &mut BodyWriter,
    boundary: RandomId,
    files: Vec<LocalFile>,
    mut change: Change,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let part = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
    for file in files {
        // The ./ keeps a folder called C: from reading as a drive.
        write!(body, "{part}file; filename*=utf-8''./{}\r\n\r\n", urls::escape(file.name.as_str()))?;
        let mut source = Source::open(&file)?;
        let mut hasher = blake3::Hasher::new();
        source.read(0, |chunk| {
            hasher.update(chunk);
            progress.inc(chunk.len() as u64);
            body.write_all(chunk)
        })?;
        let blake3 = hasher.finalize().into();
        source.confirm(blake3)?;
        body.write_all(b"\r\n")?;
        let described = change.files.entry(file.name).or_default();
        described.modified_at = Some(file.modified_at);
        described.blake3 = Some(blake3);
    }
    Ok(write!(body, "{part}manifest\r\n\r\n{}\r\n--{boundary}--\r\n", serde_json::to_string(&change)?)?)
}
