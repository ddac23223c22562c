//! Replaces a damaged journal with one that holds what is intact. The old one is kept beside it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use itertools::Itertools;

use super::{
    EmbeddedIndex, checkpoint,
    files::JournalFiles,
    frame::{FrameFile, encode_record},
    journal::{Journal, read_through},
    reuse,
    table::Table,
};
use crate::{
    disk,
    index::{Error, Result, Row},
    model::RandomId,
};

const DRAFT: &str = "journal.repairing";

/// Tells whether a repair has moved the damaged journal away, which it does once its draft is whole, and no more.
pub(super) fn was_interrupted(data_directory: &Path) -> bool {
    !data_directory.join("journal").exists() && data_directory.join(DRAFT).exists()
}

#[derive(Default)]
pub struct JournalRepair {
    /// Where the damaged journal is now. `None` if it was sound.
    pub kept_at: Option<PathBuf>,
    /// What could not be read. Empty where sled's copy stood in for it.
    pub gaps: Vec<String>,
}

impl EmbeddedIndex {
    /// The caller holds the lock on the data directory. `marker` is written into the new journal as its last row.
    pub fn repair(data_directory: &Path, marker: Row) -> Result<JournalRepair> {
        let directory = data_directory.join("journal");
        let draft = data_directory.join(DRAFT);
        if was_interrupted(data_directory) {
            fs::rename(&draft, &directory)?;
            disk::sync_directory(data_directory)?;
        }
        let listed = directory.exists().then(|| JournalFiles::list(&directory)).transpose()?;
        let Some(files) = listed.filter(|files| !files.paths().is_empty()) else {
            return Err(Error::Damaged("the journal is gone; restore a snapshot, or run batchvault salvage".into()));
        };
        match files.check_complete().and_then(|()| read_through(&files, |_| Ok(()))) {
            Err(Error::Damaged(_)) => {}
            other => return other.map(|_| JournalRepair::default()),
        }
        disk::if_present(fs::remove_dir_all(&draft))?;
        let mut output = FrameFile::open(&Journal::open(&draft)?.files.segment_path(1))?;
        let mut gaps = Vec::new();
        match clean_copy(&files, &data_directory.join("index"))? {
            Some(table) => {
                _ = checkpoint::write_run(&mut output, table.rows().map_ok(|(key, value)| (key.into(), Some(value))))?
            }
            None => gaps = copy_intact(&files, |payload| Ok(output.append(&payload)?))?,
        }
        let mut payload = Vec::new();
        encode_record(&mut payload, &marker.0, Some(&marker.1));
        output.append(&payload)?;
        Journal::open(&draft)?.seal()?;

        let kept_at = data_directory.join(format!("journal.damaged-{}", RandomId::generate()));
        fs::rename(&directory, &kept_at)?;
        fs::rename(&draft, &directory)?;
        disk::sync_directory(data_directory)?;
        Ok(JournalRepair { kept_at: Some(kept_at), gaps })
    }
}

/// After a clean stop, sled has every row that the journal had.
fn clean_copy(files: &JournalFiles, table_directory: &Path) -> Result<Option<Table>> {
    let Some(mut tail) = files.paths().last().and_then(|path| FrameFile::open(path).ok()) else { return Ok(None) };
    tail.offset = tail.file.metadata()?.len();
    Ok(reuse::after_clean_stop(table_directory, tail.fingerprint()))
}

fn copy_intact(files: &JournalFiles, mut keep: impl FnMut(Bytes) -> Result<()>) -> Result<Vec<String>> {
    let mut gaps: Vec<String> = files.missing().map(|path| format!("all of {}", path.display())).collect();
    for path in files.paths() {
        let mut file = FrameFile::open_damaged(&path)?;
        let length = file.file.metadata()?.len();
        let mut sealed = false;
        while file.offset < length {
            if let Some(frame) = file.next_frame()? {
                sealed = frame.is_empty();
                keep(frame.payload()?)?;
                continue;
            }
            let next = file.find_later_frame()?.unwrap_or(length);
            gaps.push(format!("bytes {} to {next} of {}", file.offset, path.display()));
            file.offset = next;
            sealed = true;
        }
        if !sealed && Some(&path) != files.paths().last() {
            gaps.push(format!("the end of {}", path.display()));
        }
    }
    Ok(gaps)
}
