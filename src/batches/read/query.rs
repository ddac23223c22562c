//! What a read asks for.

use super::Reading;
use crate::{
    db::Paging,
    error::{Error, Refusal, Result},
    memory::{Memory, Reserved},
    model::{BatchId, FileName, ReadKind, Time, Version, limits},
};

/// What a query takes in memory while its head is read, and what each name in it does.
const BYTES_PER_HEAD: u64 = 1500;
const BYTES_PER_NAME: u64 = 300;
/// Queries of less than this are not worth counting.
const NEGLIGIBLE_BYTES: u64 = 16 << 10;

#[derive(Clone, Debug)]
pub struct Query {
    pub batch: BatchId,
    pub at: At,
    pub files: Selection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum At {
    Current,
    Version(Version),
    /// The version that was current then.
    Time(Time),
}

#[derive(Clone, Debug)]
pub enum Selection {
    All,
    /// In name order, each once.
    Named(Vec<FileName>),
    Page {
        after: Option<FileName>,
        limit: usize,
    },
}

/// What the rows are read for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Metadata,
    /// The batch's attributes are not read.
    Content,
}

impl Selection {
    /// No names means all files.
    pub fn of(names: Vec<FileName>) -> Self {
        if names.is_empty() { Self::All } else { Self::named(names) }
    }

    pub fn named(mut names: Vec<FileName>) -> Self {
        names.sort_unstable();
        names.dedup();
        Self::Named(names)
    }

    /// Returns the names that it asks for one by one.
    pub fn names(&self) -> &[FileName] {
        if let Self::Named(names) = self { names } else { &[] }
    }
}

pub fn too_many_files() -> Error {
    Refusal::TooLarge.because(format!("a multiget may cover at most {} files", limits::FILES))
}

impl Query {
    /// A cursor pins the version of the first page.
    pub fn page(batch: BatchId, at: At, paging: &Paging) -> Result<Self> {
        let position = paging.position::<(Version, FileName)>(batch.as_str())?;
        let at = position.as_ref().map_or(at, |(version, _)| At::Version(*version));
        Ok(Self { batch, at, files: Selection::Page { after: position.map(|(_, name)| name), limit: paging.limit } })
    }

    /// Makes it ask for the version that it was answered with.
    pub fn pinned_to(self, reading: &Reading) -> Self {
        Self { at: At::Version(reading.batch.version), ..self }
    }

    /// Counts queries that an answer keeps while it waits for its client.
    pub fn hold(memory: &Memory, queries: Vec<Self>) -> Result<Reserved<Vec<Self>>> {
        let text = |text: &str| (2 * size_of::<FileName>() + text.len()) as u64;
        let bytes = |query: &Self| {
            let names: u64 = query.files.names().iter().map(|name| text(name.as_str())).sum();
            size_of::<Self>() as u64 + text(query.batch.as_str()) + names
        };
        let reservation = memory.keep(queries.iter().map(bytes).sum::<u64>().saturating_sub(NEGLIGIBLE_BYTES))?;
        Ok(reservation.holding(queries))
    }

    /// Returns the memory that reading the heads and the named rows of these queries takes.
    pub(super) fn lookup_bytes(queries: &[Self]) -> Result<u64> {
        let names = queries.iter().flat_map(|query| query.files.names());
        if names.clone().count() > limits::FILES {
            return Err(too_many_files());
        }
        let names: u64 = names.map(|name| BYTES_PER_NAME + name.as_str().len() as u64).sum();
        Ok(queries.len() as u64 * BYTES_PER_HEAD + names)
    }
}

impl From<ReadKind> for Wanted {
    fn from(kind: ReadKind) -> Self {
        if kind == ReadKind::Metadata { Self::Metadata } else { Self::Content }
    }
}
