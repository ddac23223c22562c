//! Reads whole blobs against their BLAKE3.

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::{ContentBuilder, Error, Packs, Result};
use crate::{
    model::{Blob, Digest, Location},
    throttle::Throttle,
};

impl Packs {
    /// Returns the damaged ones. `progress` gets the bytes as they are read.
    pub async fn check(
        &self,
        mut blobs: Vec<(Location, Blob)>,
        throttle: &Throttle,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Vec<(Location, Error)>> {
        blobs.sort_unstable_by_key(|(location, _)| *location);
        let mut sound = 0;
        let mut damaged = Vec::new();
        match self.check_run(&blobs, &mut sound, throttle, progress).await {
            Err(Error::Damaged { .. }) => {}
            other => return other.map(|()| damaged),
        }
        // Neighbours share a read and fail together, so the rest are read one by one.
        for blob in &blobs[sound..] {
            match self.check_run(&[*blob], &mut 0, throttle, progress).await {
                Err(error @ Error::Damaged { .. }) => damaged.push((blob.0, error)),
                other => other?,
            }
        }
        Ok(damaged)
    }

    async fn check_run(
        &self,
        blobs: &[(Location, Blob)],
        sound: &mut usize,
        throttle: &Throttle,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<()> {
        let mut content = ContentBuilder::default();
        blobs.iter().for_each(|(location, blob)| content.blob(*blob, Some(*location)));
        let size = content.size();
        let mut pieces = self.read(content.finish().into(), 0..size);
        let mut piece = Bytes::new();
        for (location, blob) in blobs {
            let mut hasher = blake3::Hasher::new();
            while let left @ 1.. = blob.size - hasher.count() {
                if piece.is_empty() {
                    piece = pieces.try_next().await?.expect("a read gives all its bytes or an error");
                    throttle.pass(piece.len() as u64).await;
                    // A cached read never waits, and would keep requests off this thread.
                    tokio::task::yield_now().await;
                }
                hasher.update(&piece.split_to(left.min(piece.len() as u64) as usize));
            }
            if Digest::from(hasher.finalize()) != blob.blake3 {
                return Err(Error::Damaged { location: *location, cause: "does not match its BLAKE3".into() });
            }
            progress(blob.size);
            *sound += 1;
        }
        Ok(())
    }
}
