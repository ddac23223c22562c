//! Packs that no batch owns: on their way in, or on their way out.
//!
//! A pack is listed before it is published and claimed before it is deleted, each by a write that the other side
//! expects. So the index settles the race between a commit and the sweeper, and the clock does not.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{
    Error, Result, Vault,
    keys::Global,
    rows::{encode, put},
};
use crate::{
    index::{self, Key, Op, Value},
    model::{BatchId, Blob, CollectionName, Digest, FileName, Location, PackId, Time},
    packs::{Draft, Trailer, TrailerFile},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LoosePack {
    /// Its commit has not been seen.
    Pending { since: Time, collection: CollectionName, batch: Option<BatchId> },
    /// No row points into it. Downloads that began earlier may read it until it is due.
    Garbage { due: Time },
    /// The sweeper is deleting it.
    Claimed,
}

pub fn key(pack: PackId) -> Key {
    Global::LoosePack.path().bytes(&pack.0).0
}

pub fn garbage(pack: PackId, due: Time) -> Op {
    put(key(pack), &LoosePack::Garbage { due })
}

/// A pack that is durable, and waits for its commit.
pub struct Published {
    pub id: PackId,
    pub bytes: u64,
    offsets: HashMap<Digest, u64>,
    pub pending: Value,
}

impl Published {
    pub fn location(&self, blob: &Blob) -> Option<Location> {
        self.offsets.get(&blob.blake3).map(|offset| Location { pack: self.id, offset: *offset })
    }

    pub fn holds_exactly(&self, blobs: &[Blob]) -> bool {
        self.offsets.len() == blobs.len() && blobs.iter().all(|blob| self.offsets.contains_key(&blob.blake3))
    }

    /// Takes it off the list, unless the sweeper has claimed it.
    pub fn adoption(&self) -> [Op; 2] {
        [Op::Expect(key(self.id), Some(self.pending.clone())), Op::Delete(key(self.id))]
    }
}

/// A file for a pack's trailer: its name, its bytes and when they were written.
pub type Packed = (FileName, Blob, Time);

impl Vault {
    /// Seals a draft that holds exactly the blobs of `files`, lists it as pending, and publishes it.
    pub(super) async fn publish(
        &self,
        (collection, batch): (&CollectionName, Option<&BatchId>),
        draft: &mut Draft,
        files: Vec<Packed>,
    ) -> Result<Published> {
        let (collection, batch) = (collection.clone(), batch.cloned());
        let files = files.into_iter().map(|(name, blob @ Blob { size, blake3, crc32 }, written_at)| TrailerFile {
            name,
            written_at,
            offset: draft.offset(&blob).unwrap_or(0),
            size,
            blake3,
            crc32,
        });
        let files: Vec<TrailerFile> = files.collect();
        let offsets = files.iter().filter(|file| file.size > 0).map(|file| (file.blake3, file.offset)).collect();
        let pending = LoosePack::Pending { since: self.now(), collection: collection.clone(), batch: batch.clone() };
        let pack = Published { id: PackId::generate(), bytes: draft.blob_bytes(), offsets, pending: encode(&pending) };
        let trailer = Trailer { store: self.store, collection, batch, files };
        let listing = self.write(vec![Op::Put(key(pack.id), pack.pending.clone())]);
        let (listed, sealed) = tokio::join!(listing, draft.seal(&trailer));
        listed?;
        match async { self.packs.publish(pack.id, sealed?).await }.await {
            Ok(()) => Ok(pack),
            Err(error) => {
                // The grace outlasts a publication that timed out here but is still under way.
                self.give_up(pack.id, self.now().plus(self.settings.grace)).await;
                Err(error.into())
            }
        }
    }

    /// Hands a pack to the sweeper. The caller knows that no commit has adopted it.
    pub(super) async fn release(&self, pack: Option<Published>) {
        if let Some(pack) = pack {
            self.give_up(pack.id, self.now()).await;
        }
    }

    async fn give_up(&self, pack: PackId, due: Time) {
        if let Err(error) = self.write(vec![garbage(pack, due)]).await {
            tracing::warn!(%pack, %error, "an unused pack stays pending until the sweeper gives up on it");
        }
    }

    /// Passes on the result of the write that was to adopt `pack`, and releases the pack if that surely failed.
    pub(super) async fn settle<T>(&self, pack: Option<Published>, result: Result<T>) -> Result<T> {
        // An unknown write may have landed. While the index is away, a release would only wait on it.
        if !matches!(result, Ok(_) | Err(Error::Index(index::Error::Unknown(_) | index::Error::Unavailable(_)))) {
            self.release(pack).await;
        }
        result
    }
}
