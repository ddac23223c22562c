//! Why a request was not served.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    index,
    model::{Actor, BatchId, CollectionName, FileName, Invalid, Right, Version},
    packs,
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be served as it stands. Nothing changed.
    #[error("{detail}")]
    Refused {
        refusal: Refusal,
        /// Says nothing of what is stored.
        detail: String,
        /// A fuller detail, which [`Error::revealed`] gives to a caller who may read.
        for_readers: Option<String>,
    },
    /// A known caller lacks a right. Nothing changed, and the denial belongs in the log.
    #[error("{}", .0.detail)]
    Denied(Box<Denial>),
    /// Things that the request named are not there. Nothing changed.
    #[error("{}", describe(.0))]
    Missing(Vec<Missing>),
    #[error(transparent)]
    Index(#[from] index::Error),
    #[error(transparent)]
    Packs(#[from] packs::Error),
}

#[derive(Clone, Debug)]
pub struct Denial {
    pub actor: Actor,
    pub right: Right,
    /// It is `None` where the right is needed on all collections.
    pub collection: Option<CollectionName>,
    /// Whether the caller has any right in that collection.
    pub is_member: bool,
    pub detail: String,
}

impl Denial {
    /// Denies a caller something that its other rights in a collection do not reach.
    pub fn of_member(actor: &Actor, right: Right, collection: &CollectionName, detail: String) -> Error {
        Self { actor: actor.clone(), right, collection: Some(collection.clone()), is_member: true, detail }.into()
    }
}

impl From<Denial> for Error {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Invalid,
    ChecksumMismatch,
    /// An attribute is not what the policy declares.
    BadAttribute,
    /// The credential proves nothing.
    Unauthenticated,
    /// The body stopped arriving.
    Stalled,
    NoCollection,
    NoBatch,
    NoVersion,
    NoSnapshot,
    NoBackup,
    /// The server has no repository.
    NoRepository,
    /// None of the identities opens the backup.
    WrongKey,
    /// The repository is away or refuses a write, or a pack cannot be read for now.
    BackupFailed,
    BackupFull,
    NoToken,
    NoRole,
    NoSession,
    /// The server has no identity provider.
    NoProvider,
    ProviderAway,
    NoUpload,
    NoHold,
    NoTrashEntry,
    NoPage,
    NoAnnotation,
    NoHook,
    /// The file is no picture, or none that can be decoded.
    NoThumbnail,
    /// An upload's body is neither a form nor an archive that can be unpacked.
    NoArchive,
    /// The version was pruned or erased.
    Gone,
    Conflict,
    /// A place in a log is from before a restore.
    Rewound,
    /// A gate has turned a file down.
    Rejected,
    /// A gate could not judge a file.
    GateFailed,
    /// The batch is on hold, or before its `retain_until`.
    Retained,
    Overflow,
    NotEmpty,
    PreconditionFailed,
    TooLarge,
    QuotaExceeded,
    /// The idempotency key belongs to another request.
    KeyReused,
    /// The file's stored bytes no longer read back.
    Damaged,
    /// Too many others want the same thing, and a later try may succeed.
    Busy,
}

impl Refusal {
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error::Refused { refusal: self, detail: detail.into(), for_readers: None }
    }

    /// Refuses with two details, of which only the second may tell what is stored.
    pub fn discreetly(self, detail: String, for_readers: String) -> Error {
        Error::Refused { refusal: self, detail, for_readers: Some(for_readers) }
    }
}

impl Error {
    /// Reports rows that cannot be decoded, or that contradict each other.
    pub fn damaged_index(finding: impl std::fmt::Display) -> Self {
        index::Error::Damaged(format!("the index is damaged: {finding}; run batchvault verify")).into()
    }

    pub fn refusal(&self) -> Option<Refusal> {
        if let Self::Refused { refusal, .. } = self { Some(*refusal) } else { None }
    }

    /// Tells whether any other work would fail too, for now.
    pub fn is_outage(&self) -> bool {
        self.is_fault() || self.refusal() == Some(Refusal::Busy)
    }

    /// Tells a fault of the server from a request that it turned down.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Index(_) | Self::Packs(_))
    }

    pub fn revealed(self) -> Self {
        match self {
            Self::Refused { refusal, for_readers: Some(detail), .. } => refusal.because(detail),
            other => other,
        }
    }
}

impl From<Invalid> for Error {
    fn from(Invalid(detail): Invalid) -> Self {
        Refusal::Invalid.because(detail)
    }
}

/// A failure of a local file outside the index is reported as one of the pack store.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Packs(error.into())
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
