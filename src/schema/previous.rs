//! The earlier versions of stored types, and the step from each to the next.

use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use super::{
    Answer, CollectionRow, Garbage, ReceiptRow, Secret, StoredPolicy, StoredRetention, StoredRight, TokenRow,
    TotalsRow, UnownedPackRow, VersionAnswer,
};
use crate::{
    db::record,
    model::{BatchId, Charset, CollectionName, Digest, Policy, Time, TokenName, Version},
};

#[derive(Serialize, Deserialize)]
pub struct CollectionRowV1 {
    created_at: Time,
    ttl_seconds: Option<NonZeroU64>,
    keep_versions: Option<NonZeroU64>,
    quota_bytes: Option<u64>,
    charset: Option<Charset>,
    audit_reads: bool,
}
record!(CollectionRowV1, version 1);

impl From<CollectionRowV1> for CollectionRow {
    fn from(row: CollectionRowV1) -> Self {
        let CollectionRowV1 { created_at, ttl_seconds, keep_versions, quota_bytes, charset, audit_reads } = row;
        let defaults = Policy::default().into();
        let policy = StoredPolicy { ttl_seconds, keep_versions, quota_bytes, charset, audit_reads, ..defaults };
        Self { policy, ..Self::new(created_at) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct TokenRowV1 {
    name: TokenName,
    collections: Vec<String>,
    rights: Vec<StoredRight>,
    expires_at: Option<Time>,
    created_at: Time,
    hash: Digest,
    signing_key: [u8; 32],
}
record!(TokenRowV1, version 1);

impl From<TokenRowV1> for TokenRow {
    fn from(TokenRowV1 { name, collections, rights, expires_at, created_at, hash, signing_key }: TokenRowV1) -> Self {
        let secrets = vec![Secret { hash, signing_key, until: None }];
        Self { name, collections, rights, expires_at, created_at, last_used_at: None, secrets }
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReceiptRowV1 {
    request: Digest,
    expires_at: Time,
    answer: AnswerV1,
}
record!(ReceiptRowV1, version 1);

#[derive(Serialize, Deserialize)]
enum AnswerV1 {
    Done,
    Version {
        batch: BatchId,
        version: Version,
        changed: bool,
        created_at: Time,
        retention: StoredRetention,
        files: u64,
    },
    Collection {
        row: CollectionRowV1,
        totals: TotalsRow,
        created: bool,
    },
    Counted,
}

impl From<ReceiptRowV1> for ReceiptRow {
    fn from(ReceiptRowV1 { request, expires_at, answer }: ReceiptRowV1) -> Self {
        let answer = match answer {
            AnswerV1::Done => Answer::Done,
            AnswerV1::Version { batch, version, changed, created_at, retention, files } => {
                let holds = Vec::new();
                Answer::Version(VersionAnswer { batch, version, changed, created_at, retention, holds, files })
            }
            AnswerV1::Collection { row, totals, created } => {
                Answer::Collection { row: row.into(), totals, trash_count: 0, trash_bytes: 0, created }
            }
            AnswerV1::Counted => Answer::Counted,
        };
        Self { request: Some(request), expires_at, answer }
    }
}

#[derive(Serialize, Deserialize)]
pub enum UnownedPackRowV1 {
    Pending { since: Time, collection: CollectionName, batch: Option<BatchId> },
    Garbage { due: Time },
    Claimed,
}
record!(UnownedPackRowV1, version 1);

impl From<UnownedPackRowV1> for UnownedPackRow {
    fn from(row: UnownedPackRowV1) -> Self {
        match row {
            UnownedPackRowV1::Pending { since, collection, batch } => {
                Self::Pending { since, collection, batch, erasures: 0 }
            }
            UnownedPackRowV1::Garbage { due } => {
                Self::Garbage(Garbage { since: due, grace_seconds: 0, erased_at: Some(due) })
            }
            UnownedPackRowV1::Claimed => Self::Claimed { erased_at: None },
        }
    }
}
