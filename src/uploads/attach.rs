//! Turns finished uploads into the files of a commit.

use futures_util::TryStreamExt;

use super::{Upload, Uploads, no_upload};
use crate::{
    blobs::Staging,
    db::Write,
    error::{Refusal, Result},
    model::{Actor, Change, CollectionName},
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
        let mut attached = std::collections::HashMap::new();
        for (name, id) in change.files.iter().filter_map(|(name, file)| Some((name, file.upload?))) {
            let upload = self.get(actor, collection, id).await?;
            let Upload { offset, length, .. } = upload;
            if offset < length {
                let detail = format!("the upload for {name} has {offset} of its {length} bytes");
                return Err(Refusal::Conflict.because(detail));
            }
            let found = self.with_segments(upload).await?;
            let copied = self.copy(&found, staging).await;
            // Another request may have used it up meanwhile, and then its segments have gone.
            self.check_unused(std::slice::from_ref(&found)).await?;
            copied?;
            staging.end_file(name.clone(), None).await?;
            attached.insert(id, found);
        }
        Ok(attached.into_values().collect())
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

    async fn copy(&self, attached: &Attached, staging: &mut Staging) -> Result<()> {
        for (_, SegmentRow { blob, location }) in &attached.segments {
            let mut pieces = self.blobs.packs.read_blob((*blob).into(), Some((*location).into()));
            while let Some(piece) = pieces.try_next().await? {
                staging.write(&piece).await?;
            }
        }
        Ok(())
    }
}
