//! A pack's life outside a batch: pending on its way in, and garbage on its way out.
//!
//! A pack is listed by the time that it is published, and claimed before it is deleted, each by a write that the other side
//! expects. So the index settles the race between a commit and the collector, and the clock does not.

mod leases;
mod recovery;
mod staging;

use std::{collections::HashMap, time::Duration};

pub use self::{
    leases::{Leases, is_in_force},
    recovery::{is_known, list_if_unknown},
    staging::{Staged, Staging, check_upload_size},
};
use crate::{
    db::{Db, Seen, Write},
    error::{Error, Result},
    index,
    model::{Address, BatchId, Blob, Clock, CollectionName, Digest, FileName, Location, PackId, StoreId, Time},
    packs::{Draft, Packs, Sealed, Spool, Trailer, TrailerFile},
    schema::{Garbage, LifeNumber, PackRow, UNOWNED_PACKS, UnownedPackRow},
};

pub struct Blobs {
    pub db: Db,
    pub clock: Clock,
    pub packs: Packs,
    pub spool: Spool,
    pub store: StoreId,
    /// How long garbage stays for downloads that are still reading it.
    pub grace: Duration,
}

/// Whom a pack is written for.
pub struct Destination {
    collection: CollectionName,
    batch: Option<BatchId>,
    erasures: u64,
}

impl Destination {
    /// `erasures` is the head's count from before the pack's contents were chosen.
    pub fn batch(address: &Address, erasures: u64) -> Self {
        Self { collection: address.collection.clone(), batch: Some(address.batch.clone()), erasures }
    }

    pub fn upload(collection: &CollectionName) -> Self {
        Self { collection: collection.clone(), batch: None, erasures: 0 }
    }
}

/// A pack that is durable, and waits for the write that adopts it.
pub struct Published {
    pub id: PackId,
    /// The size of its blobs.
    pub bytes: u64,
    offsets: HashMap<Digest, u64>,
    pending: Seen<UnownedPackRow>,
}

impl Published {
    pub fn location(&self, blob: &Blob) -> Option<Location> {
        self.offsets.get(&blob.blake3).map(|offset| Location { pack: self.id, offset: *offset })
    }

    /// Returns the row that makes it a life's.
    pub fn row(&self, life: LifeNumber) -> PackRow {
        PackRow::new(life, self.offsets.len() as u64, self.bytes)
    }

    pub fn holds_exactly(&self, blobs: &[Blob]) -> bool {
        self.offsets.len() == blobs.len() && blobs.iter().all(|blob| self.offsets.contains_key(&blob.blake3))
    }

    /// Takes it off the list of pending packs. The write is lost if the collector has claimed it.
    pub fn adopt(&self, write: &mut Write) {
        write.remove(&self.pending);
    }
}

pub fn trailer_file(name: &FileName, blob: Blob, offset: Option<u64>, written_at: Time) -> TrailerFile {
    let Blob { size, blake3, crc32 } = blob;
    TrailerFile { name: name.clone(), written_at, offset: offset.unwrap_or(0), size, blake3, crc32 }
}

impl Blobs {
    /// Seals a draft that holds exactly the blobs of `files`, lists it as pending, and publishes it.
    pub async fn publish(
        &self,
        destination: Destination,
        draft: &mut Draft,
        files: Vec<TrailerFile>,
    ) -> Result<Published> {
        let Destination { collection, batch, erasures } = destination;
        let id = PackId::generate();
        let since = self.clock.now();
        let mut listing = Write::default();
        let row = UnownedPackRow::Pending { since, collection: collection.clone(), batch: batch.clone(), erasures };
        let pending = listing.put_watched(UNOWNED_PACKS.rows().at(&id), row);
        let offsets = files.iter().filter(|file| file.size > 0).map(|file| (file.blake3, file.offset)).collect();
        let pack = Published { id, bytes: draft.blob_bytes(), offsets, pending };

        let trailer = Trailer { store: self.store, collection, batch, files };
        let sealed = draft.seal(&trailer).await?;
        let log = self.packs.storage.log().filter(|_| matches!(sealed, Sealed::Small(_)));
        let published = if let Some(log) = log {
            // The log stands for the listing until that is durable, so the two syncs can go side by side.
            let pin = log.pin(id);
            let list = async move { self.db.write(listing).await.map(|()| pin.release()) };
            let (listed, published) = tokio::join!(list, self.packs.publish(id, sealed));
            listed.map(|()| published)?
        } else {
            self.db.write(listing).await?;
            self.packs.publish(id, sealed).await
        };
        match published {
            Ok(()) => Ok(pack),
            Err(error) => {
                // The grace outlasts a publication that timed out here but is still under way.
                self.give_up(id, self.grace).await;
                Err(error.into())
            }
        }
    }

    /// Tells whether a write can still adopt the pack.
    pub async fn is_pending(&self, pack: &Published) -> Result<bool> {
        Ok(self.db.get(pack.pending.slot.clone().watched()).await?.is_same_as(&pack.pending))
    }

    /// Hands a pack to the collector. The caller knows that no write has adopted it.
    pub async fn release(&self, pack: Option<Published>) {
        if let Some(pack) = pack {
            self.give_up(pack.id, Duration::ZERO).await;
        }
    }

    /// Passes on the result of the write that was to adopt `pack`, and releases the pack if that surely failed.
    pub async fn settle<T>(&self, pack: Option<Published>, result: Result<T>) -> Result<T> {
        // An unknown write may have landed. While the index is away, a release would only wait on it.
        if !matches!(result, Ok(_) | Err(Error::Index(index::Error::Unknown(_) | index::Error::Unavailable(_)))) {
            self.release(pack).await;
        }
        result
    }

    /// Lists as garbage a pack that a batch has owned, and that holds what was erased at `erased_at`.
    pub fn retire(&self, write: &mut Write, pack: PackId, erased_at: Time) {
        self.list_garbage(write, pack, self.grace, Some(erased_at));
    }

    /// Lists as garbage a pack that no download can be reading.
    pub fn discard(&self, write: &mut Write, pack: PackId) {
        self.list_garbage(write, pack, Duration::ZERO, None);
    }

    fn list_garbage(&self, write: &mut Write, pack: PackId, grace: Duration, erased_at: Option<Time>) {
        let garbage = Garbage { since: self.clock.now(), grace_seconds: grace.as_secs(), erased_at };
        write.put(UNOWNED_PACKS.rows().at(&pack), &UnownedPackRow::Garbage(garbage));
    }

    async fn give_up(&self, pack: PackId, grace: Duration) {
        let mut write = Write::default();
        self.list_garbage(&mut write, pack, grace, None);
        if let Err(error) = self.db.write(write).await {
            tracing::warn!(%pack, %error, "an unused pack stays pending until the collector gives up on it");
        }
    }
}
