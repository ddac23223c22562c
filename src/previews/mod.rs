//! Thumbnails on demand, a few at a time, and a batch as one PDF.

mod binding;
mod disk;
mod maker;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use quick_cache::{Weighter, sync::Cache};

use self::disk::Owner;
pub use self::{binding::Binding, disk::DiskCache, maker::Maker};
use crate::{
    batches::Reading,
    error::{Refusal, Result},
    maintenance::{Round, Worker},
    media::{Unviewable, Viewed},
    model::{Address, Digest, FileEntry},
};

/// It changes where the same file gets another picture, so that no cache keeps the old one.
const REVISION: u32 = 2;
/// An erasure on another server reaches this one's memory within this time.
const CACHED_FOR: Duration = Duration::from_hours(1);

type Key = (Owner, Shot);
/// A failure is kept in memory too, since finding it out can cost as much.
type Made = Viewed<Bytes>;

/// Which picture of which content.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shot {
    pub content: Digest,
    pub side: u32,
    /// Counted from 1.
    pub page: u32,
}

impl std::fmt::Display for Shot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}-{}-{REVISION}", self.content, self.side, self.page)
    }
}

#[derive(Clone)]
struct Footprint;

impl Weighter<Key, (Instant, Made)> for Footprint {
    fn weight(&self, _: &Key, (_, made): &(Instant, Made)) -> u64 {
        1024 + made.as_ref().map_or(0, |jpeg| jpeg.len() as u64)
    }
}

pub struct Previews {
    pub maker: Arc<Maker>,
    pub disk: DiskCache,
    cache: Cache<Key, (Instant, Made), Footprint>,
}

impl Previews {
    pub fn new(maker: Maker, disk: DiskCache, cache_bytes: u64) -> Self {
        Self { maker: maker.into(), disk, cache: Cache::with_weighter(256, cache_bytes, Footprint) }
    }

    pub fn forget(&self, address: &Address) {
        self.cache.retain(|(owner, _), _| owner.address != *address);
    }

    pub fn cached_bytes(&self) -> u64 {
        self.cache.weight()
    }

    /// Returns a JPEG of the reading's one file.
    pub async fn thumbnail(&self, reading: &Reading, shot: Shot) -> Result<Bytes> {
        let FileEntry { name, file, .. } = &reading.files.entries[0];
        let refuse =
            |Unviewable { cause, .. }| Refusal::NoThumbnail.because(format!("{name} has no thumbnail: {cause}"));
        if let Some(pages) = maker::page_count(file).filter(|pages| !(1..=*pages).contains(&shot.page)) {
            return Err(Refusal::NoPage.because(format!("{name} has pages 1 to {pages}")));
        } else if shot.page == 0 {
            return Err(Refusal::NoPage.because("pages count from 1"));
        }
        maker::check_viewable(file).map_err(refuse)?;
        let key = (Owner::of(reading), shot);
        let make = async { Result::Ok((Instant::now(), Box::pin(self.load_or_make(reading, &key)).await?)) };
        self.cache.get_or_insert_async(&key, make).await?.1.map_err(refuse)
    }

    async fn load_or_make(&self, reading: &Reading, (owner, shot): &Key) -> Result<Made> {
        if let Some(jpeg) = self.disk.get(owner, shot).await {
            return Ok(Ok(jpeg));
        }
        let made = self.maker.thumbnail(reading, shot.side, shot.page).await?;
        if let Ok(jpeg) = &made {
            self.disk.put(owner, shot, jpeg.clone()).await;
        }
        Ok(made)
    }
}

pub struct ForgetOldPreviews(pub Arc<Previews>);

#[async_trait]
impl Worker for ForgetOldPreviews {
    fn name(&self) -> &'static str {
        "previews"
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn step(&self, round: &Round) -> Result<()> {
        self.0.cache.retain(|_, (made_at, _)| made_at.elapsed() < CACHED_FOR);
        self.0.maker.decoders.end_idle();
        self.0.disk.sweep(round).await
    }
}
