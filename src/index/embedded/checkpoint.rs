//! The live rows of finished journal files, by an external merge sort.
//!
//! sled has no part in this, so a fault in sled cannot become lost rows, and writers carry on meanwhile.

use std::{collections::BTreeMap, fs, path::Path};

use bytes::Bytes;
use itertools::Itertools;

use super::{
    files::JournalFiles,
    frame::{FrameFile, Record, encode_record, records, sealed_payloads},
};
use crate::{
    disk,
    index::{Error, Result},
    model::RandomId,
};

/// How much of the segments is sorted in memory at a time.
const RUN_BYTES: usize = 8 << 20;
const FRAME_BYTES: usize = 64 << 10;

type Run = Box<dyn Iterator<Item = Result<Record>> + Send>;

/// The live rows in key order. All files are open on return, so a later checkpoint may remove them.
pub fn live_rows(files: &JournalFiles) -> Result<impl Iterator<Item = Result<(Bytes, Bytes)>> + Send + use<>> {
    let mut runs = Vec::from_iter(files.checkpoint.map(|number| read_run(&files.checkpoint_path(number))).transpose()?);
    let mut sorted = BTreeMap::new();
    let mut sorted_bytes = 0;
    for number in &files.segments {
        for payload in sealed_payloads(&files.segment_path(*number))? {
            let payload = payload?;
            sorted_bytes += payload.len();
            sorted.extend(records(payload));
            if sorted_bytes >= RUN_BYTES {
                runs.push(spill(files, std::mem::take(&mut sorted))?);
                sorted_bytes = 0;
            }
        }
    }
    runs.push(Box::new(sorted.into_iter().map(Ok)));

    // Of equal keys the newest run's comes first, and is the one kept. An error overtakes every row.
    let aged = runs.into_iter().rev().enumerate().map(|(age, run)| run.map_ok(move |(key, value)| (key, age, value)));
    Ok(aged
        .kmerge_by(|left, right| match (left, right) {
            (Ok(left), Ok(right)) => (&left.0, left.1) < (&right.0, right.1),
            _ => left.is_err(),
        })
        .dedup_by(|left, right| matches!((left, right), (Ok(left), Ok(right)) if left.0 == right.0))
        .filter_map_ok(|(key, _, value)| Some((key, value?))))
}

/// Writes the checkpoint that replaces `files`, and reads it back before giving it its name.
pub fn write(files: &JournalFiles, number: u64) -> Result<()> {
    let draft = files.draft_path("checkpoint");
    let written = write_checked(files, &draft);
    if written.is_err() {
        disk::if_present(fs::remove_file(&draft))?;
    }
    written?;
    fs::rename(&draft, files.checkpoint_path(number))?;
    Ok(disk::sync_directory(&files.directory)?)
}

fn write_checked(files: &JournalFiles, draft: &Path) -> Result<()> {
    let mut file = FrameFile::create(draft)?;
    let rows = write_run(&mut file, live_rows(files)?.map_ok(|(key, value)| (key, Some(value))))?;
    file.file.sync_all()?;
    // Dropping the cached pages makes the check read the disk.
    disk::write_behind(&file.file);
    match read_run(draft).and_then(|run| run.process_results(|records| records.count())) {
        Ok(read) if read == rows => Ok(()),
        _ => Err(Error::Unavailable("a new checkpoint did not read back as written; check the disk".into())),
    }
}

fn spill(files: &JournalFiles, sorted: BTreeMap<Bytes, Option<Bytes>>) -> Result<Run> {
    let path = files.draft_path(&RandomId::generate().to_string());
    let run = write_run(&mut FrameFile::create(&path)?, sorted.into_iter().map(Ok)).and_then(|_| read_run(&path));
    fs::remove_file(&path)?;
    run
}

pub fn write_run(file: &mut FrameFile, run: impl Iterator<Item = Result<Record>>) -> Result<usize> {
    let mut payload = Vec::new();
    let mut count = 0;
    for record in run {
        let (key, value) = record?;
        if payload.len() >= FRAME_BYTES {
            file.append(&payload)?;
            payload.clear();
        }
        encode_record(&mut payload, &key, value.as_deref());
        count += 1;
    }
    file.append(&payload)?;
    file.append(&[])?;
    Ok(count)
}

fn read_run(path: &Path) -> Result<Run> {
    Ok(Box::new(sealed_payloads(path)?.map_ok(records).flatten_ok()))
}
