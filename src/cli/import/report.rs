//! What became of each row.

use std::{
    fs::File,
    io::{BufWriter, Read, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use serde::Serialize;

use super::rows::Row;
use crate::{
    http::spreadsheet::{self, BYTE_ORDER_MARK},
    model::{BatchId, Digest},
};

pub enum Outcome<'a> {
    Imported(Digest),
    /// The archive had it already.
    Present(Digest),
    /// A dry run has found nothing wrong.
    Ready,
    Failed(&'a str),
}

/// Rows, by their outcome.
#[derive(Default, Serialize)]
pub struct Counts {
    pub imported: u64,
    pub present: u64,
    pub ready: u64,
    pub failed: u64,
    /// Files under the root that no row names.
    pub unnamed_files: u64,
}

pub struct Report {
    file: Option<BufWriter<File>>,
    pub counts: Counts,
}

impl Report {
    pub fn create(path: Option<&Path>) -> anyhow::Result<Self> {
        let start = format!("{BYTE_ORDER_MARK}row,batch,file,name,outcome,blake3,problem\r\n");
        let create = |path: &Path| {
            let mut present = Vec::new();
            if path.is_file() {
                File::open(path)?.take(start.len() as u64).read_to_end(&mut present)?;
            }
            ensure!(present.is_empty() || present == start.as_bytes(), "it exists, and is no earlier report");
            let mut file = BufWriter::new(File::create(path)?);
            Ok(file.write_all(start.as_bytes()).map(|()| file)?)
        };
        let file = path.map(|path| create(path).with_context(|| format!("cannot write {path:?}"))).transpose()?;
        Ok(Self { file, counts: Counts::default() })
    }

    pub fn add(&mut self, row: &Row, name: &str, outcome: Outcome) -> anyhow::Result<()> {
        let (count, word, blake3, problem) = match outcome {
            Outcome::Imported(blake3) => (&mut self.counts.imported, "imported", Some(blake3), ""),
            Outcome::Present(blake3) => (&mut self.counts.present, "present", Some(blake3), ""),
            Outcome::Ready => (&mut self.counts.ready, "ready", None, ""),
            Outcome::Failed(problem) => (&mut self.counts.failed, "failed", None, problem),
        };
        *count += 1;
        let Some(file) = &mut self.file else { return Ok(()) };
        let [batch, path, name, problem] =
            [row.batch.as_ref().map_or("", BatchId::as_str), &row.path, name, problem].map(spreadsheet::text);
        let blake3 = blake3.as_ref().map(Digest::to_string).unwrap_or_default();
        let mut line = Vec::new();
        spreadsheet::write_rows(&mut line, [[row.number.to_string(), batch, path, name, word.into(), blake3, problem]]);
        file.write_all(&line).context("cannot write the report")
    }

    pub fn flush(&mut self) -> anyhow::Result<()> {
        self.file.iter_mut().try_for_each(Write::flush).context("cannot write the report")
    }
}
