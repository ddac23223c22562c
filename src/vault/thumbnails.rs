//! Thumbnails on demand, by a few workers. They are cached in memory alone, so none outlives an erasure on disk.

use std::{
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::TryStreamExt;
use quick_cache::{Weighter, sync::Cache};
use tokio::sync::Semaphore;

use super::{Address, Reading, Refusal, Result, Vault};
use crate::{
    disk::blocking,
    media::{self, Unviewable},
    model::{Digest, File, FileEntry},
    packs::{self, Content},
};

const CACHE_BYTES: u64 = 64 << 20;
/// An erasure on another server reaches this one's memory within this time.
const CACHED_FOR: Duration = Duration::from_hours(1);
const MAX_WORKERS: usize = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const MAX_PICTURE_BYTES: u64 = 128 << 20;
/// A video's index is at one end and its first frames are at the start, so ffmpeg gets the two ends alone.
const VIDEO_END_BYTES: u64 = 32 << 20;

/// The batch, the file's hash, the size and the page.
type Key = (Address, Digest, u32, u32);
/// A failure is kept too, since finding it out can cost as much.
type Made = std::result::Result<Bytes, Unviewable>;

#[derive(Clone)]
struct Footprint;

impl Weighter<Key, (Instant, Made)> for Footprint {
    fn weight(&self, _: &Key, (_, made): &(Instant, Made)) -> u64 {
        1024 + made.as_ref().map_or(0, |jpeg| jpeg.len() as u64)
    }
}

pub struct Thumbnails {
    cache: Cache<Key, (Instant, Made), Footprint>,
    workers: Arc<Semaphore>,
}

impl Thumbnails {
    pub fn new() -> Self {
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        Self { cache: Cache::with_weighter(256, CACHE_BYTES, Footprint), workers: Arc::new(Semaphore::new(workers)) }
    }

    pub fn forget(&self, address: &Address) {
        self.cache.retain(|key, _| key.0 != *address);
    }

    pub fn forget_old(&self) {
        self.cache.retain(|_, (made_at, _)| made_at.elapsed() < CACHED_FOR);
    }
}

impl Vault {
    /// A JPEG of the reading's one file. Pages count from 1.
    pub async fn thumbnail(self: &Arc<Self>, reading: &Reading, side: u32, page: u32) -> Result<Bytes> {
        let FileEntry { name, file, .. } = &reading.files.entries[0];
        let refuse = |cause: &str| Refusal::NoThumbnail.because(format!("{name} has no thumbnail: {cause}"));
        let pages = file.media.as_ref().and_then(|media| media.pages).unwrap_or(1);
        if !(1..=pages).contains(&page) {
            return Err(Refusal::NoPage.because(format!("{name} has pages 1 to {pages}")));
        } else if media::can_decode(&file.content_type) && file.blob.size > MAX_PICTURE_BYTES {
            return Err(refuse("it is larger than 128 MiB"));
        } else if !media::can_decode(&file.content_type) && media::demuxer(&file.content_type).is_none() {
            return Err(refuse(&format!("its type is {}", file.content_type)));
        }
        let key =
            (Address::new(reading.batch.collection.clone(), reading.batch.batch.clone()), file.blob.blake3, side, page);
        let make = async { Result::Ok((Instant::now(), self.make_thumbnail(reading, file, side, page).await?)) };
        let (_, made) = self.thumbnails.cache.get_or_insert_async(&key, make).await?;
        made.map_err(|Unviewable(cause)| refuse(&cause))
    }

    pub fn thumbnail_cache_bytes(&self) -> u64 {
        self.thumbnails.cache.weight()
    }

    async fn make_thumbnail(self: &Arc<Self>, reading: &Reading, file: &File, side: u32, page: u32) -> Result<Made> {
        let worker = tokio::time::timeout(LONGEST_WAIT, self.thumbnails.workers.clone().acquire_owned()).await;
        let worker = worker.map_err(|_| Refusal::Busy.because("too many thumbnails are being made"))?;
        let (size, content) = (file.blob.size, Arc::new(Content::of(file.blob, file.location)));
        let read = async |range: Range<u64>| {
            let whole = Vec::with_capacity((range.end - range.start) as usize);
            let pieces = self.stream(vec![reading.clone()], content.clone(), range);
            pieces
                .try_fold(whole, async |mut whole, piece| {
                    whole.extend_from_slice(&piece);
                    Ok(whole)
                })
                .await
        };
        let (content_type, picture) = match media::demuxer(&file.content_type) {
            None => (file.content_type.clone(), read(0..size).await?),
            Some(demuxer) => {
                self.spool.check_room(2 * VIDEO_END_BYTES.min(size))?;
                let (mut ends, head) = (self.spool.create()?.into_file(), VIDEO_END_BYTES.min(size));
                for range in [0..head, size.saturating_sub(VIDEO_END_BYTES).max(head)..size] {
                    let (start, bytes) = (range.start, read(range).await?);
                    ends = blocking(move || ends.write_all_at(&bytes, start).map(|()| ends))
                        .await
                        .map_err(packs::Error::from)?;
                }
                match media::poster(demuxer, ends, &file.media.clone().unwrap_or_default()).await {
                    Ok(frame) => ("image/bmp".into(), frame),
                    Err(cause) => return Ok(Err(cause)),
                }
            }
        };
        // The worker's place goes with the work, which carries on if the client leaves.
        Ok(blocking(move || (media::thumbnail(&content_type, picture, side, page), worker)).await.0.map(Bytes::from))
    }
}
