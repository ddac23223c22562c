//! The proof that a log is unchanged: each entry's hash covers its record and the hash before.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use utoipa::ToSchema;

use crate::{
    model::{CollectionName, Digest, Invalid, Seq, quoted},
    schema::{EntryRow, LogHeadRow},
};

/// An entry's number and hash. Kept elsewhere, it vouches for that entry and all before it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    #[schema(value_type = u64, example = 1042)]
    pub seq: Seq,
    pub hash: Digest,
}

impl Checkpoint {
    pub const START: Self = Self { seq: 0, hash: Digest([0; 32]) };

    pub(super) fn followed_by(self, record: &str) -> Self {
        let hash = Sha256::new().chain_update(self.hash.0).chain_update(record).finalize();
        Self { seq: self.seq + 1, hash: Digest(hash.into()) }
    }
}

pub(super) fn hash_of_detail(detail: &str) -> Digest {
    Digest(Sha256::digest(detail).into())
}

impl From<LogHeadRow> for Checkpoint {
    fn from(LogHeadRow { seq, hash, .. }: LogHeadRow) -> Self {
        Self { seq, hash }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.seq, self.hash)
    }
}

impl FromStr for Checkpoint {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || Invalid(format!("{} is not a checkpoint; write it as SEQ:HASH", quoted(text)));
        let (seq, hash) = text.trim().split_once(':').ok_or_else(malformed)?;
        Ok(Self { seq: seq.parse().map_err(|_| malformed())?, hash: hash.parse()? })
    }
}

/// One line of an export. `record` and `detail` are strings that hold JSON, so they hash the same everywhere.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = ExportLine)]
pub struct Line {
    #[schema(value_type = u64, example = 1042)]
    pub seq: Seq,
    #[schema(example = r#"{"seq":1042,"collection":"claims","action":"write","detail_sha256":"…"}"#)]
    pub record: String,
    /// It is null once redacted.
    #[schema(example = r#"{"salt":"…","names":["front.jpg"]}"#)]
    pub detail: Option<String>,
    pub hash: Digest,
}

impl Line {
    pub(super) fn new(seq: Seq, EntryRow { record, detail, hash, .. }: EntryRow) -> Self {
        Self { seq, record, detail, hash }
    }
}

/// What a record says about its place in the proof.
#[derive(Deserialize)]
pub(super) struct Claims {
    collection: Option<CollectionName>,
    detail_sha256: Digest,
    #[serde(default)]
    pub blanked: Vec<Seq>,
}

#[derive(Debug, thiserror::Error)]
#[error("entry {seq} {fault}")]
pub struct Broken {
    pub seq: Seq,
    fault: String,
}

fn broken<T>(seq: Seq, fault: impl Into<String>) -> Result<T, Broken> {
    Err(Broken { seq, fault: fault.into() })
}

/// Checks the lines of a log, in their order.
pub struct Chain {
    /// It is `None` for the store's log.
    collection: Option<CollectionName>,
    /// The entries that the log must have.
    checkpoints: Vec<Checkpoint>,
    last: Checkpoint,
    /// The entries without a detail that no record has listed yet.
    unexplained: BTreeSet<Seq>,
}

impl Chain {
    pub fn new(collection: Option<CollectionName>, mut checkpoints: Vec<Checkpoint>) -> Self {
        checkpoints.sort_by_key(|checkpoint| std::cmp::Reverse(checkpoint.seq));
        Self { collection, checkpoints, last: Checkpoint::START, unexplained: BTreeSet::new() }
    }

    /// For a part of a log, whose first line follows this entry.
    pub fn after(self, last: Checkpoint) -> Self {
        Self { last, ..self }
    }

    pub fn follow(&mut self, Line { seq, record, detail, hash }: &Line) -> Result<(), Broken> {
        let last = self.reach(self.last)?;
        let next = last.followed_by(record);
        if *seq != next.seq {
            return broken(next.seq, format!("is missing or out of order: entry {seq} is in its place"));
        }
        let claims = serde_json::from_str::<Claims>(record).ok().filter(|_| next.hash == *hash);
        let Some(claims) = claims else { return broken(*seq, "was changed: its hash does not fit") };
        match detail {
            _ if claims.collection != self.collection => {
                let owner = claims.collection.map_or("the store".into(), |name| format!("the collection {name}"));
                return broken(*seq, format!("belongs to another log, that of {owner}"));
            }
            Some(detail) if hash_of_detail(detail) != claims.detail_sha256 => {
                return broken(*seq, "has a changed detail");
            }
            _ => {}
        }
        claims.blanked.iter().for_each(|blanked| _ = self.unexplained.remove(blanked));
        self.unexplained.extend(detail.is_none().then_some(*seq));
        self.reach(next).map(drop)
    }

    /// Returns the last entry.
    pub fn finish(mut self) -> Result<Checkpoint, Broken> {
        let last = self.reach(self.last)?;
        match (self.checkpoints.last(), self.unexplained.first()) {
            (Some(beyond), _) => broken(beyond.seq, format!("is missing: the log ends at entry {}", last.seq)),
            (None, Some(seq)) => broken(*seq, "has lost its detail, and no redaction accounts for that"),
            (None, None) => Ok(last),
        }
    }

    fn reach(&mut self, entry: Checkpoint) -> Result<Checkpoint, Broken> {
        while let Some(checkpoint) = self.checkpoints.pop_if(|checkpoint| checkpoint.seq == entry.seq) {
            if checkpoint != entry {
                return broken(entry.seq, "does not match the checkpoint: it, or an entry before it, was rewritten");
            }
        }
        self.last = entry;
        Ok(entry)
    }
}
