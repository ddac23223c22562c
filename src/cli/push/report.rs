//! What a push says when it is done.

use std::fmt;

use bytesize::ByteSize;
use serde::Serialize;

use crate::{
    cli::output::count,
    model::{BatchId, CollectionName, Version},
};

#[derive(Serialize)]
pub struct Report<'a> {
    pub collection: &'a CollectionName,
    pub batch: &'a BatchId,
    pub version: Version,
    /// Whether this made the version.
    pub changed: bool,
    pub sent_files: u64,
    pub sent_bytes: u64,
    pub unchanged_files: u64,
    pub removed_files: u64,
    /// The files whose damaged bytes on the server were replaced.
    pub healed_files: u64,
    pub skipped: &'a [String],
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(output, "{}/{}: version {}", self.collection.as_str(), self.batch.as_str(), self.version)?;
        if self.changed {
            let sent = count(self.sent_files, "file");
            write!(output, ", {sent} sent ({}), {} unchanged", ByteSize(self.sent_bytes), self.unchanged_files)?;
        } else if self.healed_files == 0 {
            write!(output, ", up to date")?;
        }
        if self.removed_files > 0 {
            write!(output, ", {} removed", self.removed_files)?;
        }
        if self.healed_files > 0 {
            write!(output, ", {} healed", count(self.healed_files, "file"))?;
        }
        self.skipped.iter().try_for_each(|path| write!(output, "\n  left out {path:?}"))
    }
}
