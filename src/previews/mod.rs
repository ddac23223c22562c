//! Thumbnails on demand, a few at a time. They are cached in memory alone, so none outlives an erasure on disk.

use std::{
    os::unix::fs::FileExt,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};
use tokio::sync::Semaphore;

use crate::{
    batches::{Download, Downloads, Layout, OpenDownload, Reading},
    disk::blocking,
    error::{Refusal, Result},
    maintenance::{Round, Worker},
    media::{self, Unviewable},
    memory::Memory,
    model::{Address, Digest, File, FileEntry},
    packs::Spool,
};

/// An erasure on another server reaches this one's memory within this time.
const CACHED_FOR: Duration = Duration::from_hours(1);
const MAX_DECODERS: usize = 4;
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

pub struct Previews {
    downloads: Arc<Downloads>,
    spool: Spool,
    memory: Memory,
    cache: Cache<Key, (Instant, Made), Footprint>,
    decoders: Arc<Semaphore>,
}

impl Previews {
    pub fn new(downloads: Arc<Downloads>, spool: Spool, memory: Memory) -> Self {
        let decoders = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_DECODERS);
        let cache = Cache::with_weighter(256, memory.preview_cache_bytes(), Footprint);
        Self { downloads, spool, memory, cache, decoders: Arc::new(Semaphore::new(decoders)) }
    }

    pub fn forget(&self, address: &Address) {
        self.cache.retain(|key, _| key.0 != *address);
    }

    pub fn cached_bytes(&self) -> u64 {
        self.cache.weight()
    }

    /// Returns a JPEG of the reading's one file. Pages count from 1.
    pub async fn thumbnail(&self, reading: &Reading, side: u32, page: u32) -> Result<Bytes> {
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
        let key = (reading.batch.address(), file.blob.blake3, side, page);
        let make = async { Result::Ok((Instant::now(), self.make(reading, file, side, page).await?)) };
        let (_, made) = self.cache.get_or_insert_async(&key, make).await?;
        made.map_err(|Unviewable(cause)| refuse(&cause))
    }

    async fn make(&self, reading: &Reading, file: &File, side: u32, page: u32) -> Result<Made> {
        let decoder = tokio::time::timeout(LONGEST_WAIT, self.decoders.clone().acquire_owned()).await;
        let decoder = decoder.map_err(|_| Refusal::Busy.because("too many thumbnails are being made"))?;
        let reservation = self.memory.reserve(footprint(file)).await?;
        let readings = self.memory.for_work().holding(vec![reading.clone()]);
        let (mut download, mut open) =
            self.downloads.begin(&reading.batch.collection, Vec::new(), readings, Layout::File).await?;
        let (content_type, picture) = match media::demuxer(&file.content_type) {
            None => (file.content_type.clone(), download.collect(&mut open, 0..file.blob.size).await?),
            Some(demuxer) => {
                let ends = self.spool_ends(&mut download, &mut open).await?;
                match media::poster(demuxer, ends, &file.media.clone().unwrap_or_default()).await {
                    Ok(frame) => ("image/bmp".into(), frame),
                    Err(cause) => return Ok(Err(cause)),
                }
            }
        };
        // The decoder's place and its memory go with the work, which carries on if the client leaves.
        let decode = move || (media::thumbnail(&content_type, picture, side, page), decoder, reservation);
        Ok(blocking(decode).await.0.map(Bytes::from))
    }

    /// Writes the two ends of a video into a file with a hole between them.
    async fn spool_ends(&self, download: &mut Download, open: &mut OpenDownload) -> Result<std::fs::File> {
        let size = download.size;
        let head = VIDEO_END_BYTES.min(size);
        self.spool.check_room(2 * head)?;
        let mut ends = self.spool.create()?.into_file();
        for range in [0..head, size.saturating_sub(VIDEO_END_BYTES).max(head)..size] {
            let start = range.start;
            let bytes = download.collect(open, range).await?;
            ends = blocking(move || ends.write_all_at(&bytes, start).map(|()| ends)).await?;
        }
        Ok(ends)
    }
}

pub struct ForgetOldPreviews(pub Arc<Previews>);

#[async_trait]
impl Worker for ForgetOldPreviews {
    fn name(&self) -> &'static str {
        "previews"
    }

    async fn step(&self, _: &Round) -> Result<()> {
        self.0.cache.retain(|_, (made_at, _)| made_at.elapsed() < CACHED_FOR);
        Ok(())
    }
}

/// Returns the memory that the file and its pixels are expected to take.
fn footprint(file: &File) -> u64 {
    const BYTES_PER_PIXEL: u64 = 4;
    let encoded = if media::demuxer(&file.content_type).is_some() { VIDEO_END_BYTES } else { MAX_PICTURE_BYTES };
    let dimensions = file.media.as_ref().and_then(|media| media.dimensions);
    let pixels = dimensions.map_or(u64::MAX, |(width, height)| u64::from(width) * u64::from(height));
    file.blob.size.min(encoded) + pixels.saturating_mul(BYTES_PER_PIXEL).min(media::MAX_DECODED_BYTES)
}
