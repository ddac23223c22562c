//! Why the vault did not do what was asked.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    index,
    model::{BatchId, FileName, Invalid, Version},
    packs,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be served as it stands. Nothing changed.
    #[error("{1}")]
    Refused(Refusal, String),
    /// Things that the request named are not there. Nothing changed.
    #[error("{}", describe(.0))]
    Missing(Vec<Missing>),
    #[error(transparent)]
    Index(#[from] index::Error),
    #[error(transparent)]
    Packs(#[from] packs::Error),
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Invalid,
    ChecksumMismatch,
    /// The body stopped arriving.
    Stalled,
    NoCollection,
    NoBatch,
    NoVersion,
    NoSnapshot,
    NoUpload,
    NoPage,
    /// The file is no picture, or none that can be decoded.
    NoThumbnail,
    /// Pruned or erased.
    Gone,
    Conflict,
    /// On hold, or before `retain_until`.
    Retained,
    Overflow,
    NotEmpty,
    PreconditionFailed,
    TooLarge,
    QuotaExceeded,
    /// An idempotency key that belongs to another request.
    KeyReused,
    /// Its stored bytes no longer read back. Upload it again.
    Damaged,
    /// Too many others want the same thing. Try again.
    Busy,
}

impl Refusal {
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error::Refused(self, detail.into())
    }
}

impl From<Invalid> for Error {
    fn from(Invalid(detail): Invalid) -> Self {
        Refusal::Invalid.because(detail)
    }
}

/// A batch, a version of it, or a file in it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Missing {
    pub batch: BatchId,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<u64>)]
    pub version: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<FileName>,
}

impl Missing {
    pub fn file(batch: &BatchId, name: &FileName) -> Self {
        Self { batch: batch.clone(), version: None, name: Some(name.clone()) }
    }
}

fn describe(missing: &[Missing]) -> String {
    const SHOWN: usize = 10;
    let sentences = missing.iter().take(SHOWN).map(|Missing { batch, version, name }| match (name, version) {
        (Some(name), _) => format!("the batch {batch} has no file {name}"),
        (None, Some(version)) => format!("there is no version {version} of a batch {batch}"),
        (None, None) => format!("there is no batch {batch}"),
    });
    let rest = (missing.len() > SHOWN).then(|| format!("and {} more are missing", missing.len() - SHOWN));
    sentences.chain(rest).collect::<Vec<_>>().join("; ")
}
