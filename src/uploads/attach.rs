//! Turns finished uploads into the files of a commit.

use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};
use itertools::Itertools;

use super::{Upload, Uploads, no_upload};
use crate::{
    blobs::Staging,
    db::Write,
    error::{Error, Refusal, Result},
    model::{Actor, ByteRange, Change, CollectionName, FileName, UploadId},
    schema::{SEGMENTS, SegmentRow},
};

/// An upload with its segments, by their offsets.
pub struct Attached {
    pub upload: Upload,
    segments: Vec<(u64, SegmentRow)>,
}

impl Uploads {
    /// Copies the uploads that a change names into its staging, so that the batch gets one pack of its own.
    pub async fn attach(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        change: &Change,
        staging: &mut Staging,
    ) -> Result<Vec<Attached>> {
        let mut attached = Vec::new();
        for Cut { id, files } in Cut::all(change)? {
            let upload = self.get(actor, collection, id).await?;
            let Upload { offset, length, .. } = upload;
            if offset < length {
                let detail = format!("the upload for {} has {offset} of its {length} bytes", files[0].1);
                return Err(Refusal::Conflict.because(detail));
            }
            let found = self.with_segments(upload).await?;
            let copied = self.copy(&found, &files, staging).await;
            // Another request may have used it up meanwhile, and then its segments have gone.
            self.check_unused(std::slice::from_ref(&found)).await?;
            copied?;
            attached.push(found);
        }
        Ok(attached)
    }

    /// Fails if one of these has been attached elsewhere, or has ended.
    pub async fn check_unused(&self, attached: &[Attached]) -> Result<()> {
        let rows = self.db.get(attached.iter().map(|found| found.upload.seen.slot.clone()).collect::<Vec<_>>()).await?;
        attached.iter().zip(rows).try_for_each(|(found, row)| row.map(drop).ok_or_else(|| no_upload(found.upload.id)))
    }

    /// Ends an upload. The caller gives back its quota.
    pub fn consume(&self, write: &mut Write, Attached { upload, segments }: &Attached) {
        write.remove(&upload.seen);
        write.delete(upload.timer());
        for (offset, segment) in segments {
            write.delete(SEGMENTS.of(&upload.collection).at(&(upload.id, *offset)));
            self.blobs.discard(write, segment.location.pack);
        }
    }

    pub(super) async fn with_segments(&self, upload: Upload) -> Result<Attached> {
        let segments = self.db.scan(SEGMENTS.of(&upload.collection).under(&upload.id).all()).all().await?;
        Ok(Attached { upload, segments })
    }

    /// Reads the upload once for all of its ranges.
    async fn copy(&self, attached: &Attached, files: &[CutFile<'_>], staging: &mut Staging) -> Result<()> {
        let length = attached.upload.length;
        let read = |(_, SegmentRow { blob, location }): &(u64, SegmentRow)| {
            self.blobs.packs.read_blob((*blob).into(), Some((*location).into()))
        };
        let open = || Cursor::new(stream::iter(&attached.segments).flat_map(read).err_into().boxed());
        let mut cursor = open();
        for (range, name) in files {
            let ByteRange { offset, size } = range.unwrap_or(ByteRange { offset: 0, size: length });
            let end = offset.checked_add(size).filter(|end| *end <= length).ok_or_else(|| {
                Refusal::Invalid.because(format!("the range of {name} ends after its upload's {length} bytes"))
            })?;
            if offset < cursor.position && size > 0 {
                std::mem::replace(&mut cursor, open()).finish().await?;
            }
            while cursor.next_before(offset).await?.is_some() {}
            while let Some(piece) = cursor.next_before(end).await? {
                staging.write(&piece).await?;
            }
            staging.end_file((*name).clone(), None).await?;
        }
        cursor.finish().await
    }
}

type CutFile<'a> = (Option<ByteRange>, &'a FileName);

/// The files that a change takes from one upload, in the order of their bytes.
struct Cut<'a> {
    id: UploadId,
    files: Vec<CutFile<'a>>,
}

impl<'a> Cut<'a> {
    fn all(change: &'a Change) -> Result<Vec<Self>> {
        if let Some((name, _)) = change.files.iter().find(|(_, file)| file.range.is_some() && file.upload.is_none()) {
            return Err(Refusal::Invalid.because(format!("{name} has a range, but no upload to take it from")));
        }
        let taken = change.files.iter().filter_map(|(name, file)| Some((file.upload?, (file.range, name))));
        let ids = taken.clone().map(|(id, _)| id).unique();
        let mut by_id = taken.into_group_map();
        ids.map(|id| Self::new(id, by_id.remove(&id).unwrap_or_default())).collect()
    }

    fn new(id: UploadId, mut files: Vec<CutFile<'a>>) -> Result<Self> {
        files.sort_unstable();
        // Each overlap would cost another reading of the upload.
        let ranges = files.iter().filter_map(|(range, name)| Some((range.filter(|range| range.size > 0)?, name)));
        match ranges.tuple_windows().find(|((left, _), (right, _))| right.offset - left.offset < left.size) {
            Some(((_, left), (_, right))) => {
                Err(Refusal::Invalid.because(format!("the ranges of {left} and {right} overlap")))
            }
            None => Ok(Self { id, files }),
        }
    }
}

/// A place in an upload's bytes.
struct Cursor<'a> {
    pieces: BoxStream<'a, Result<Bytes>>,
    unread: Bytes,
    position: u64,
}

impl<'a> Cursor<'a> {
    fn new(pieces: BoxStream<'a, Result<Bytes>>) -> Self {
        Self { pieces: pieces.fuse().boxed(), unread: Bytes::new(), position: 0 }
    }

    async fn next_before(&mut self, end: u64) -> Result<Option<Bytes>> {
        if self.position >= end {
            return Ok(None);
        }
        if self.unread.is_empty() {
            let short = || Error::damaged_index("an upload has fewer bytes than its row says");
            self.unread = self.pieces.try_next().await?.ok_or_else(short)?;
        }
        let piece = self.unread.split_to((end - self.position).min(self.unread.len() as u64) as usize);
        self.position += piece.len() as u64;
        Ok(Some(piece))
    }

    /// A segment's checksum is known only at its end.
    async fn finish(self) -> Result<()> {
        self.pieces.try_for_each(|_| future::ok(())).await
    }
}
