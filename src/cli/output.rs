//! What commands print: results on standard output, and progress and warnings on standard error.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::{BatchId, Time, Version};

static HAS_READER_GONE: AtomicBool = AtomicBool::new(false);

/// The reader of a listing has all that it wants, as with `| head`.
#[derive(Debug, thiserror::Error)]
#[error("nobody reads the output")]
pub struct Unread;

/// A reader that has gone stops no work, and hides no failure.
pub fn bytes(bytes: &[u8]) -> anyhow::Result<()> {
    match io::stdout().lock().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => HAS_READER_GONE.store(true, Relaxed),
        written => written.context("cannot write the output")?,
    }
    Ok(())
}

/// Ends a command whose only work is to print.
pub fn check_is_read() -> Result<(), Unread> {
    if HAS_READER_GONE.load(Relaxed) { Err(Unread) } else { Ok(()) }
}

pub fn line(text: impl Display) -> anyhow::Result<()> {
    bytes(format!("{text}\n").as_bytes())
}

pub fn warn(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "batchvault: {}", crate::model::causes(error.as_ref()));
}

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    pub fn print(self, value: &impl Serialize, text: impl Display) -> anyhow::Result<()> {
        if self.json { line(serde_json::to_string(value)?) } else { line(text) }
    }

    /// Prints what only a person needs.
    pub fn remark(self, text: impl Display) -> anyhow::Result<()> {
        if self.json { Ok(()) } else { line(text) }
    }

    /// Prints the answer to a write of a batch, as it came or as what was done and the version that this made.
    pub async fn print_version(self, answer: reqwest::Response, done: impl Display) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Written {
            batch: BatchId,
            version: Version,
        }
        let json: Box<RawValue> = answer.json().await?;
        let Written { batch, version } = serde_json::from_str(json.get())?;
        self.print(&json, format_args!("{done}; {} is at version {version}", batch.as_str()))
    }
}

pub fn to_the_second(time: Time) -> Time {
    Time::from_seconds(time.seconds())
}

/// Drawn only on a terminal. Without a total it counts up.
pub fn progress(total_bytes: Option<u64>) -> ProgressBar {
    let template = match total_bytes {
        Some(_) => "{wide_bar} {bytes}/{total_bytes} {bytes_per_sec}, {eta} left",
        None => "{spinner} {bytes} {bytes_per_sec} {msg}",
    };
    let bar = total_bytes.map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.with_style(ProgressStyle::with_template(template).expect("a valid template"))
        .with_finish(ProgressFinish::AndClear)
}

pub fn count(number: u64, noun: &str) -> String {
    let ending = if number == 1 {
        ""
    } else if noun.ends_with("ch") {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{ending}")
}
