//! Resumable uploads. Their bytes are small packs and their state is rows, so any server can continue one.

mod attach;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};

pub use self::attach::Attached;
use crate::{
    blobs::{Blobs, Destination, Published, Staging, trailer_file},
    collections::{self, Collections, add_totals},
    db::{Attempt, Db, Plan, Seen, Slot, Write},
    error::{Error, Refusal, Result},
    index::Durability,
    model::{Actor, Blob, Clock, CollectionName, FileName, Location, Origin, Time, Totals, UploadId},
    schema::{COLLECTIONS, SEGMENTS, SegmentRow, UPLOADS, UPLOADS_BY_EXPIRY, UploadRow},
};

/// A crash of the server loses at most this much of a request.
const SEGMENT_BYTES: u64 = 64 << 20;

pub struct Uploads {
    pub db: Db,
    pub clock: Clock,
    pub blobs: Arc<Blobs>,
    pub collections: Arc<Collections>,
    /// How long an upload lasts after its last bytes arrived.
    pub lifetime: Duration,
}

/// An upload as it was read.
pub struct Upload {
    pub id: UploadId,
    pub length: u64,
    pub offset: u64,
    /// The client's own description, kept as it was sent.
    pub metadata: Option<String>,
    pub expires_at: Time,
    collection: CollectionName,
    owner: String,
    seen: Seen<UploadRow>,
}

impl Upload {
    fn new(collection: &CollectionName, id: UploadId, seen: Seen<UploadRow>) -> Result<Self> {
        let UploadRow { owner, length, offset, metadata, expires_at } =
            seen.value.clone().ok_or_else(|| no_upload(id))?;
        Ok(Self { id, length, offset, metadata, expires_at, collection: collection.clone(), owner, seen })
    }

    fn timer(&self) -> Slot<()> {
        UPLOADS_BY_EXPIRY.rows().at(&(self.expires_at, (self.collection.clone(), self.id)))
    }
}

fn no_upload(id: UploadId) -> Error {
    Refusal::NoUpload.because(format!("there is no upload {id}; it may have expired or been attached already"))
}

impl Uploads {
    /// The whole length counts against the quota from now on.
    pub async fn create(
        &self,
        origin: &Origin,
        collection: &CollectionName,
        length: u64,
        metadata: Option<&str>,
    ) -> Result<Upload> {
        self.blobs.spool.check_room(length)?;
        let id = UploadId::generate();
        let plan = || async {
            let seen = self.db.get(COLLECTIONS.rows().at(collection).watched()).await?;
            let policy = collections::policy_for_write(collection, &seen, origin)?;
            let quota = self.collections.quota(collection, &policy).await?;
            quota.iter().try_for_each(|quota| quota.check(collection, length.cast_signed()))?;
            let mut write = Write::default();
            collections::enter(&mut write, collection, &seen, origin, self.clock.now());
            add_totals(&mut write, collection, Totals::of_stored_bytes(length.cast_signed()), id.0[0], quota);
            let owner = origin.actor.identity().into();
            let row =
                UploadRow { owner, length, offset: 0, metadata: metadata.map(Into::into), expires_at: self.expiry() };
            let upload = Upload::new(collection, id, write.put_watched(UPLOADS.of(collection).at(&id), row))?;
            write.put(upload.timer(), &());
            Ok(Plan::Write(write, upload))
        };
        self.db.transact(plan).await
    }

    /// Finds an upload of this actor's that has not expired.
    pub async fn get(&self, actor: &Actor, collection: &CollectionName, id: UploadId) -> Result<Upload> {
        let upload = Upload::new(collection, id, self.db.get(UPLOADS.of(collection).at(&id).watched()).await?)?;
        let is_usable = upload.owner == actor.identity() && upload.expires_at > self.clock.now();
        if is_usable { Ok(upload) } else { Err(no_upload(id)) }
    }

    /// Stores the body from `offset` on. If it breaks off, what arrived is kept.
    pub async fn append(
        &self,
        mut upload: Upload,
        offset: u64,
        mut body: impl Stream<Item = Result<Bytes>> + Unpin,
        new_staging: impl Fn() -> Staging,
    ) -> Result<Upload> {
        if offset != upload.offset {
            return Err(Refusal::Conflict.because(format!("the upload is at byte {}, not {offset}", upload.offset)));
        }
        // An earlier request may have died unnoticed. Once the row has changed, what it holds can no longer be stored.
        if upload.offset < upload.length {
            upload = self.advance(&upload, 0, Write::default().with(Durability::Deferred)).await?;
        }
        let mut segment = new_staging();
        loop {
            let piece = body.next().await.transpose();
            if let Ok(Some(piece)) = &piece {
                if segment.bytes() + piece.len() as u64 > upload.length - upload.offset {
                    return Err(Refusal::TooLarge.because(format!("the upload is only {} bytes long", upload.length)));
                }
                segment.write(piece).await?;
            }
            let has_ended = !matches!(piece, Ok(Some(_)));
            if segment.bytes() >= SEGMENT_BYTES || has_ended && segment.bytes() > 0 {
                upload = self.store_segment(upload, segment).await?;
                segment = new_staging();
            }
            if piece?.is_none() {
                return Ok(upload);
            }
        }
    }

    async fn store_segment(&self, upload: Upload, mut segment: Staging) -> Result<Upload> {
        let blob = segment.draft.end_blob();
        let name = FileName::stored(&format!("{}/{}", upload.id, upload.offset));
        let files = vec![trailer_file(&name, blob, Some(0), self.clock.now())];
        let pack = self.blobs.publish(Destination::upload(&upload.collection), &mut segment.draft, files).await?;
        let added = self.add_segment(upload, &pack, blob).await;
        self.blobs.settle(Some(pack), added).await
    }

    async fn add_segment(&self, before: Upload, pack: &Published, blob: Blob) -> Result<Upload> {
        let mut write = Write::default();
        pack.adopt(&mut write);
        let segment = SegmentRow { blob: blob.into(), location: Location { pack: pack.id, offset: 0 }.into() };
        write.put(SEGMENTS.of(&before.collection).at(&(before.id, before.offset)), &segment);
        self.advance(&before, blob.size, write).await
    }

    /// Moves the offset and the expiry on, together with `write`.
    async fn advance(&self, before: &Upload, bytes: u64, mut write: Write) -> Result<Upload> {
        let Upload { id, length, offset, collection, .. } = before;
        let row = UploadRow {
            owner: before.owner.clone(),
            length: *length,
            offset: offset + bytes,
            metadata: before.metadata.clone(),
            expires_at: self.expiry(),
        };
        let after = Upload::new(collection, *id, write.replace(&before.seen, row))?;
        if after.expires_at != before.expires_at {
            write.delete(before.timer());
            write.put(after.timer(), &());
        }
        match self.db.attempt(write).await? {
            Attempt::Applied(_) => Ok(after),
            Attempt::Lost => {
                Err(Refusal::Conflict.because("another request changed the upload; ask for its offset again"))
            }
        }
    }

    pub async fn terminate(&self, actor: &Actor, collection: &CollectionName, id: UploadId) -> Result<()> {
        self.db.transact(|| async { self.plan_discard(self.get(actor, collection, id).await?).await }).await
    }

    /// Discards an upload if its time is up, and tells whether it did.
    pub async fn expire(&self, collection: &CollectionName, id: UploadId) -> Result<bool> {
        let plan = || async {
            match Upload::new(collection, id, self.db.get(UPLOADS.of(collection).at(&id).watched()).await?) {
                Ok(upload) if upload.expires_at <= self.clock.now() => {
                    Ok(self.plan_discard(upload).await?.map(|()| true))
                }
                _ => Ok(Plan::Done(false)),
            }
        };
        self.db.transact(plan).await
    }

    async fn plan_discard(&self, upload: Upload) -> Result<Plan<()>> {
        let mut write = Write::default();
        let refund = Totals::of_stored_bytes(-upload.length.cast_signed());
        add_totals(&mut write, &upload.collection, refund, upload.id.0[0], None);
        self.consume(&mut write, &self.with_segments(upload).await?);
        Ok(Plan::Write(write, ()))
    }

    fn expiry(&self) -> Time {
        self.clock.now().plus(self.lifetime)
    }
}
