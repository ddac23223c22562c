//! Resumable uploads. Their bytes are small packs and their state is rows, so any server can continue one.

use std::collections::HashSet;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{
    Error, Origin, Refusal, Result, Staging, Totals, Vault, Write, collections,
    keys::{self, Global, Kind, Path},
    loose::{self, Published},
    rows::{Stored, decode, mark, put},
    staging::check_upload_size,
    totals::over_quota,
    turns::Retries,
};
use crate::{
    index::{Durability, Key, Op, Outcome},
    model::{Actor, Blob, CollectionName, FileName, Location, RandomId, Time, UploadId},
    packs::Draft,
};

/// A crash of the server loses at most this much of a request.
const SEGMENT_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    /// The name of the token that began it.
    owner: String,
    pub length: u64,
    pub offset: u64,
    /// The client's own description, kept as it was sent.
    pub metadata: Option<String>,
    pub expires_at: Time,
}

pub type Segment = (Blob, Location);

/// An upload with its segments, as they were read.
pub struct Attached {
    collection: CollectionName,
    id: UploadId,
    stored: Stored<Upload>,
    upload: Upload,
    segments: Vec<(Key, Segment)>,
}

/// The upload's row. Its segments' rows go on with their offsets.
fn path(collection: &CollectionName, id: UploadId) -> Path {
    Kind::Upload.of(collection).bytes(&id.0)
}

/// The row of the segment that a pack's trailer calls `id/offset`.
pub fn segment_key(collection: &CollectionName, name: &FileName) -> Option<Key> {
    let (id, offset) = name.as_str().split_once('/')?;
    Some(path(collection, id.parse().ok()?).number(offset.parse().ok()?).0)
}

fn timer(collection: &CollectionName, id: UploadId, upload: &Upload) -> Key {
    Global::UploadTimer.path().time(upload.expires_at).text(collection.as_str()).bytes(&id.0).0
}

fn no_upload(id: UploadId) -> Error {
    Refusal::NoUpload.because(format!("there is no upload {id}; it may have expired or been attached already"))
}

fn reservation(bytes: i64) -> Totals {
    Totals { stored_bytes: bytes, ..Totals::default() }
}

impl Attached {
    pub fn length(&self) -> u64 {
        self.upload.length
    }

    /// Ends the upload. The caller gives back its quota.
    pub fn consumption(&self, now: Time) -> Vec<Op> {
        let mut ops = vec![self.stored.unchanged(), Op::Delete(self.stored.key.clone())];
        ops.push(Op::Delete(timer(&self.collection, self.id, &self.upload)));
        for (key, (_, location)) in &self.segments {
            ops.extend([Op::Delete(key.clone()), loose::garbage(location.pack, now)]);
        }
        ops
    }
}

impl Vault {
    /// The whole length counts against the quota from now on.
    pub async fn create_upload(
        &self,
        origin: &Origin,
        collection: &CollectionName,
        length: u64,
        metadata: Option<String>,
    ) -> Result<(UploadId, Upload)> {
        check_upload_size(length, self.settings.max_upload_bytes)?;
        self.spool.check_room(length)?;
        let (id, owner, expires_at) = (UploadId::generate(), origin.actor.name.clone(), self.upload_expiry());
        let (upload, mut retries) = (Upload { owner, length, offset: 0, metadata, expires_at }, Retries::default());
        loop {
            let stored = self.fetch_one(keys::collection(collection)).await?;
            let (policy, mut ops) = collections::enter(collection, &stored, origin, self.now())?;
            let quota = self.quota(collection, &policy).await?;
            ops.extend(reservation(length.cast_signed()).additions(collection, id.0[0], quota));
            ops.extend([put(path(collection, id).0, &upload), mark(timer(collection, id, &upload))]);
            match self.index.write(ops, Durability::Synced).await? {
                Outcome::Applied(_) => return Ok((id, upload)),
                Outcome::Refused => retries.lost().await?,
                Outcome::OutOfRange(_) => return Err(over_quota(collection)),
            }
        }
    }

    pub async fn upload(&self, actor: &Actor, collection: &CollectionName, id: UploadId) -> Result<Upload> {
        let upload: Option<Upload> = self.fetch_one(path(collection, id).0).await?.value;
        upload
            .filter(|upload| upload.owner == actor.name && upload.expires_at > self.now())
            .ok_or_else(|| no_upload(id))
    }

    /// Stores the body from `offset` on. If it breaks off, what arrived is kept.
    pub async fn append(
        &self,
        actor: &Actor,
        (collection, id): (&CollectionName, UploadId),
        offset: u64,
        mut body: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<Upload> {
        let mut upload = self.upload(actor, collection, id).await?;
        if offset != upload.offset {
            return Err(Refusal::Conflict.because(format!("the upload is at byte {}, not {offset}", upload.offset)));
        }
        let (mut draft, mut drafted) = (Draft::new(self.spool.clone()), 0);
        loop {
            let piece = body.next().await.transpose();
            if let Ok(Some(piece)) = &piece {
                drafted += piece.len() as u64;
                if drafted > upload.length - upload.offset {
                    return Err(Refusal::TooLarge.because(format!("the upload is only {} bytes long", upload.length)));
                }
                draft.write(piece).await?;
            }
            if drafted >= SEGMENT_BYTES || drafted > 0 && !matches!(piece, Ok(Some(_))) {
                let blob = draft.end_blob();
                let files = vec![(FileName::stored(&format!("{id}/{}", upload.offset)), blob, self.now())];
                let pack = self.publish((collection, None), &mut draft, files).await?;
                let added = self.add_segment((collection, id), upload, &pack, blob).await;
                (upload, draft, drafted) = (self.settle(Some(pack), added).await?, Draft::new(self.spool.clone()), 0);
            }
            if piece?.is_none() {
                return Ok(upload);
            }
        }
    }

    async fn add_segment(
        &self,
        (collection, id): (&CollectionName, UploadId),
        before: Upload,
        pack: &Published,
        blob: Blob,
    ) -> Result<Upload> {
        let (path, expires_at) = (path(collection, id), self.upload_expiry());
        let after = Upload { offset: before.offset + blob.size, expires_at, ..before.clone() };
        let segment: Segment = (blob, Location { pack: pack.id, offset: 0 });
        let mut ops = vec![Op::Expect(path.0.clone(), Some(super::rows::encode(&before))), put(path.0.clone(), &after)];
        ops.extend(pack.adoption().into_iter().chain([put(path.number(before.offset).0, &segment)]));
        if expires_at != before.expires_at {
            ops.extend([Op::Delete(timer(collection, id, &before)), mark(timer(collection, id, &after))]);
        }
        if !self.write(ops).await? {
            return Err(Refusal::Conflict.because("another request changed the upload; ask for its offset again"));
        }
        Ok(after)
    }

    pub async fn terminate_upload(&self, actor: &Actor, collection: &CollectionName, id: UploadId) -> Result<()> {
        let mut retries = Retries::default();
        loop {
            self.upload(actor, collection, id).await?;
            if self.discard(&self.load_upload(collection, id).await?.ok_or_else(|| no_upload(id))?).await? {
                return Ok(());
            }
            retries.lost().await?;
        }
    }

    pub(super) async fn expire_uploads(&self, dry_run: bool) -> Result<u64> {
        let (timers, now, mut expired) = (Global::UploadTimer.path(), self.now(), 0);
        let mut scan = self.scan(timers.up_to(now));
        while let Some(rows) = scan.next().await? {
            for (key, _) in rows {
                let mut fields = timers.rest(&key);
                let (_, collection, id) =
                    (fields.time()?, CollectionName::stored(fields.text()?), RandomId(fields.array()?));
                if let Some(due) = self.load_upload(&collection, id).await?.filter(|due| due.upload.expires_at <= now) {
                    expired += u64::from(dry_run || self.discard(&due).await?);
                }
            }
        }
        Ok(expired)
    }

    /// Copies the uploads that a write names into its staging, so that the batch gets one pack of its own.
    pub(super) async fn attach_uploads(
        &self,
        origin: &Origin,
        write: &Write,
        staging: &mut Staging,
    ) -> Result<Vec<Attached>> {
        let (mut attached, mut seen) = (Vec::new(), HashSet::new());
        for (name, id) in write.change.files.iter().filter_map(|(name, file)| Some((name, file.upload?))) {
            let found = self.load_upload(&write.collection, id).await?;
            let is_ours =
                |found: &Attached| found.upload.owner == origin.actor.name && found.upload.expires_at > self.now();
            let found = found.filter(is_ours).ok_or_else(|| no_upload(id))?;
            let Upload { offset, length, .. } = found.upload;
            if offset < length {
                return Err(
                    Refusal::Conflict.because(format!("the upload for {name} has {offset} of its {length} bytes"))
                );
            }
            for (_, (blob, location)) in &found.segments {
                let mut pieces = self.packs.read_blob(*blob, Some(*location));
                while let Some(piece) = pieces.try_next().await.transpose() {
                    if piece.is_err() {
                        self.check_attached(std::slice::from_ref(&found)).await?;
                    }
                    staging.write(&piece?).await?;
                }
            }
            staging.end_file(name.clone(), None).await?;
            attached.extend(seen.insert(id).then_some(found));
        }
        Ok(attached)
    }

    /// Fails if one has been attached elsewhere, or has ended.
    pub(super) async fn check_attached(&self, attached: &[Attached]) -> Result<()> {
        let keys: Vec<Key> = attached.iter().map(|upload| upload.stored.key.clone()).collect();
        let mut fetched = self.fetch(keys).await?;
        attached.iter().find(|_| fetched.raw().is_none()).map_or(Ok(()), |gone| Err(no_upload(gone.id)))
    }

    async fn load_upload(&self, collection: &CollectionName, id: UploadId) -> Result<Option<Attached>> {
        let mut rows = self.scan(path(collection, id).range()).all().await?.into_iter();
        let Some((key, value)) = rows.next() else { return Ok(None) };
        let segments = rows.map(|(key, value)| Ok((key, decode(&value)?))).collect::<Result<_>>()?;
        let (upload, stored) = (decode(&value)?, Stored::new(key, Some(value))?);
        Ok(Some(Attached { collection: collection.clone(), id, stored, upload, segments }))
    }

    async fn discard(&self, upload: &Attached) -> Result<bool> {
        let refund = reservation(-upload.length().cast_signed()).additions(&upload.collection, upload.id.0[0], None);
        self.write([upload.consumption(self.now()), refund].concat()).await
    }

    fn upload_expiry(&self) -> Time {
        self.now().plus(self.settings.upload_lifetime)
    }
}
