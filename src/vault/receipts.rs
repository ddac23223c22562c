//! Idempotency. A write leaves a receipt in its own commit, and a repeat is answered from it.
//!
//! A receipt points at a version and holds no content, so erasure has nothing to find in it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Batch, Refusal, Result, Totals, Vault,
    collections::CollectionRow,
    keys::{Global, Kind, Path},
    rows::{Stored, mark, put},
};
use crate::{
    index::{Key, Op},
    model::{Actor, BatchId, CollectionName, Digest, Retention, Time, Version},
};

const LIFETIME: Duration = Duration::from_hours(24);

/// Who sends a write, and how.
#[derive(Clone, Debug)]
pub struct Origin {
    pub actor: Actor,
    pub idempotency_key: Option<String>,
    pub may_create_collection: bool,
    /// Otherwise the answer to a write must not show what was stored before.
    pub may_read: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReceiptRow {
    request: Digest,
    expires_at: Time,
    answer: Answer,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Version {
        batch: BatchId,
        version: Version,
        changed: bool,
        created_at: Time,
        retention: Retention,
        files: u64,
    },
    Collection {
        row: CollectionRow,
        totals: Totals,
        created: bool,
    },
    /// The sums are in rows under the receipt's key.
    Counted,
}

impl Answer {
    pub fn version(batch: &Batch, files: usize, changed: bool) -> Self {
        let Batch { version, created_at, retention, .. } = *batch;
        Self::Version { batch: batch.batch.clone(), version, changed, created_at, retention, files: files as u64 }
    }
}

/// The place of a request's receipt. It is empty where the request has no key.
pub struct Receipt(Option<Slot>);

struct Slot {
    stored: Stored<ReceiptRow>,
    request: Digest,
    expires_at: Time,
}

/// A key belongs to one token in one collection.
pub fn key(origin: &Origin, collection: &CollectionName) -> Option<Key> {
    let owned = [origin.actor.name.as_bytes(), &[0], origin.idempotency_key.as_ref()?.as_bytes()].concat();
    Some(Kind::Receipt.of(collection).bytes(&Digest::of(&owned).0).0)
}

impl Receipt {
    pub fn earlier_answer(&self) -> Result<Option<Answer>> {
        let Some(Slot { stored: Stored { value: Some(row), .. }, request, .. }) = &self.0 else { return Ok(None) };
        if row.request != *request {
            return Err(Refusal::KeyReused.because("this Idempotency-Key was used for a different request"));
        }
        Ok(Some(row.answer.clone()))
    }

    pub fn record(&self, answer: Answer) -> Vec<Op> {
        let Some(Slot { stored, request, expires_at }) = &self.0 else { return Vec::new() };
        let row = ReceiptRow { request: *request, expires_at: *expires_at, answer };
        vec![stored.unchanged(), put(stored.key.clone(), &row), mark(timer(*expires_at, &stored.key))]
    }

    /// Where the sum of a request's nth counter is kept.
    pub fn sum_key(&self, position: usize) -> Option<Key> {
        self.0.as_ref().map(|slot| Path(slot.stored.key.clone()).number(position as u64).0)
    }
}

fn timer(expires_at: Time, key: &[u8]) -> Key {
    Global::ReceiptTimer.path().time(expires_at).bytes(key).0
}

impl Vault {
    /// `request` holds everything that makes this request differ from another.
    pub(super) async fn receipt(
        &self,
        origin: &Origin,
        collection: &CollectionName,
        request: &(impl Serialize + Sync),
    ) -> Result<Receipt> {
        let Some(key) = key(origin, collection) else { return Ok(Receipt(None)) };
        let mut stored = self.fetch_one::<ReceiptRow>(key.clone()).await?;
        if let Some(row) = stored.value.as_ref().filter(|row| row.expires_at <= self.now()) {
            self.write(self.forgetting(&stored, row.expires_at).await?).await?;
            stored = self.fetch_one(key).await?;
        }
        let request = Digest::of(&serde_json::to_vec(request).expect("a request is plain data"));
        Ok(Receipt(Some(Slot { stored, request, expires_at: self.now().plus(LIFETIME) })))
    }

    async fn forgetting(&self, stored: &Stored<ReceiptRow>, expires_at: Time) -> Result<Vec<Op>> {
        let mut ops = vec![stored.unchanged(), Op::Delete(timer(expires_at, &stored.key))];
        match stored.value.as_ref().filter(|row| row.expires_at == expires_at).map(|row| &row.answer) {
            Some(Answer::Counted) => {
                let rows = self.scan(Path(stored.key.clone()).range()).all().await?;
                ops.extend(rows.into_iter().map(|(key, _)| Op::Delete(key)));
            }
            Some(_) => ops.push(Op::Delete(stored.key.clone())),
            None => {}
        }
        Ok(ops)
    }

    pub(super) async fn forget_old_receipts(&self) -> Result<()> {
        let timers = Global::ReceiptTimer.path();
        let mut scan = self.scan(timers.up_to(self.now()));
        while let Some(rows) = scan.next().await? {
            let due = rows.iter().map(|(key, _)| {
                let mut fields = timers.rest(key);
                Ok((fields.time()?, fields.0.to_vec()))
            });
            let due = due.collect::<Result<Vec<_>>>()?;
            let keys: Vec<Key> = due.iter().map(|(_, key)| key.clone()).collect();
            let (mut fetched, mut ops) = (self.fetch(keys).await?, Vec::new());
            for (expires_at, key) in due {
                ops.extend(self.forgetting(&fetched.stored(key)?, expires_at).await?);
            }
            self.write(ops).await?;
        }
        Ok(())
    }
}
