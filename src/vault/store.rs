//! The id that ties an index to its packs, and the format that both are in.

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::{
    Error, Result, Vault,
    keys::Global,
    rows::{Stored, put},
};
use crate::{
    index::{self, Durability, Metered},
    model::{FORMAT_VERSION, StoreId},
    packs::{Packs, Spool},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct StoreRow {
    pub format: u32,
    pub store: StoreId,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The packs may not have their stamp yet.
    New,
    Ready,
    /// A snapshot is being loaded.
    Restoring,
    /// The journal was repaired, and the rows may not agree yet.
    Repairing,
}

pub fn store_row(store: StoreId, stage: Stage) -> (index::Key, StoreRow) {
    (Global::Store.path().0, StoreRow { format: FORMAT_VERSION, store, stage })
}

/// The index gets the id first, so servers that start together agree on it.
pub async fn identify(index: &Metered, packs: &Packs, spool: &Spool) -> Result<StoreId> {
    let (key, location) = (Global::Store.path().0, packs.storage.location("packs"));
    loop {
        // Read in the opposite order to the writes, or a stamp written meanwhile would seem to have no index.
        let has_packs = std::pin::pin!(packs.list()).try_next().await?.is_some();
        let stamp = packs.stamp().await?;
        let row = Stored::<StoreRow>::new(key.clone(), index.multi_get(vec![key.clone()]).await?.remove(0))?;
        let format = stamp.as_ref().map(|stamp| stamp.format).max(row.value.as_ref().map(|row| row.format));
        if let Some(format) = format.filter(|format| *format > FORMAT_VERSION) {
            return Err(refuse(format!("the store has format {format}, which needs a newer batchvault")));
        }
        let next = match (row.value.clone(), stamp) {
            (None, None) if !has_packs => {
                StoreRow { format: FORMAT_VERSION, store: StoreId::generate(), stage: Stage::New }
            }
            (None, _) => {
                let advice = "put back its journal or database, restore a snapshot, or run batchvault salvage";
                return Err(refuse(format!("{location} holds a store, but the index is empty; {advice}")));
            }
            (Some(row), Some(stamp)) if row.store != stamp.store => {
                let (ours, theirs) = (row.store, stamp.store);
                return Err(refuse(format!("the index is of store {ours}, but {location} is of store {theirs}")));
            }
            (Some(StoreRow { stage: Stage::Restoring, .. }), _) => {
                return Err(refuse("a restore into this store did not finish; empty it and restore again".into()));
            }
            (Some(StoreRow { stage: Stage::Repairing, .. }), _) => {
                return Err(refuse("a repair of this store did not finish; run batchvault repair again".into()));
            }
            (Some(StoreRow { stage: Stage::Ready, store, .. }), Some(_)) => return Ok(store),
            (Some(StoreRow { stage: Stage::Ready, store, .. }), None) => {
                if packs.stamp().await?.is_none() {
                    return Err(refuse(format!("the index is of store {store}, but {location} has no store.json")));
                }
                continue;
            }
            (Some(row), _) => {
                packs.write_stamp(row.store, spool).await?;
                StoreRow { stage: Stage::Ready, ..row }
            }
        };
        index.write(vec![row.unchanged(), put(key.clone(), &next)], Durability::Synced).await?;
    }
}

fn refuse(finding: String) -> Error {
    index::Error::Damaged(finding).into()
}

impl Vault {
    /// Whether the index and the pack store each answer.
    pub async fn probe(&self) -> (Result<()>, Result<()>) {
        let (index, packs) = tokio::join!(self.fetch([Global::Store.path().0]), self.packs.stamp());
        (index.map(drop), packs.map(drop).map_err(Error::from))
    }
}
