//! The packs that the rows of one instant use, and the files in each. Backups, snapshots and restores all go by this.

use std::collections::{BTreeMap, HashMap};

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use super::{Finding, batch_rows::BatchRows};
use crate::{
    batches::Damage,
    error::{Error, Result},
    index::Row,
    model::{Address, Blob, FORMAT_VERSION, FileName, PackId, Time, Version},
    packs::{self, Condition},
    schema::{EndedLifeRow, Gatherer, RowKey, SEGMENTS},
    threads::in_bulk,
};

/// So many small packs are worked on side by side. A pack counts once for each MiB, up to a limit.
const PLACES: u32 = 48;
const MOST_PLACES_FOR_ONE: u64 = 8;

/// What a reader would have seen.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Holdings {
    pub batch_count: u64,
    pub file_count: u64,
    /// The bytes of the current files.
    pub size: u64,
}

pub struct UsedPack {
    pub id: PackId,
    /// It is `None` for a piece of a resumable upload.
    address: Option<Address>,
    pub is_marked_damaged: bool,
    /// By their offsets.
    pub blobs: BTreeMap<u64, Blob>,
    /// The file rows that some kept version shows, with their offsets.
    files: Vec<(u64, FileName, Version)>,
}

impl UsedPack {
    fn new(id: PackId, address: Option<&Address>) -> Self {
        Self { id, address: address.cloned(), is_marked_damaged: false, blobs: BTreeMap::new(), files: Vec::new() }
    }

    pub fn bytes(&self) -> u64 {
        self.blobs.values().fold(0, |sum, blob| sum.saturating_add(blob.size))
    }

    /// Returns the files that the pack lacks in this condition.
    pub fn lacking(&self, condition: &Condition) -> Vec<Finding> {
        let Some(Address { collection, batch, .. }) = &self.address else { return Vec::new() };
        let finding = |(offset, name, version): &(u64, FileName, Version)| Finding::DamagedFile {
            collection: collection.clone(),
            batch: batch.clone(),
            name: name.clone(),
            version: *version,
            blake3: self.blobs[offset].blake3,
            cause: self.cause(condition).to_string(),
        };
        self.files.iter().filter(|(offset, ..)| condition.lacks(*offset)).map(finding).collect()
    }

    /// Marks the live store's own pack, which was found in this condition, so that it is healed.
    pub async fn mark(&self, damage: &Damage, condition: &Condition) -> Result<()> {
        let lacking = self.files.iter().find(|(offset, ..)| condition.lacks(*offset));
        match self.address.as_ref().zip(lacking).filter(|_| !self.is_marked_damaged) {
            Some((address, (_, name, _))) => {
                damage.mark(address, name, self.id, &self.cause(condition)).await.map(drop)
            }
            None => Ok(()),
        }
    }

    fn cause(&self, condition: &Condition) -> packs::Error {
        let state = if *condition == Condition::Missing { "missing" } else { "damaged" };
        packs::Error::Unreadable(format!("the pack {} is {state}", self.id))
    }
}

/// Rows of one instant, in key order.
pub struct Inventory<'a> {
    pub format: u32,
    pub at: Time,
    /// It is told of rows that contradict each other.
    pub report: &'a (dyn Fn(Finding) + Sync),
}

#[derive(Default)]
struct Found {
    packs: Vec<UsedPack>,
    findings: Vec<Finding>,
}

struct PackFinder {
    format: u32,
    at: Time,
    gatherer: Gatherer<BatchRows>,
    holdings: Holdings,
}

impl Inventory<'_> {
    /// Visits each pack once, several side by side.
    pub async fn for_each_pack<F: Future<Output = Result<()>> + Send>(
        &self,
        pages: BoxStream<'_, Result<Vec<Row>>>,
        visit: impl Fn(UsedPack) -> F + Sync,
    ) -> Result<Holdings> {
        let Self { format, at, .. } = *self;
        let finder = PackFinder { format, at, gatherer: Gatherer::default(), holdings: Holdings::default() };
        let finder = std::sync::Arc::new(Mutex::new(finder));
        let found = pages.map_ok(Some).chain(stream::iter([Ok(None)])).and_then(|page| {
            let finder = finder.clone();
            in_bulk(move || finder.lock().take(page))
        });
        let packs = found.map_ok(|found| {
            found.findings.into_iter().for_each(self.report);
            stream::iter(found.packs).map(Ok::<_, Error>)
        });
        let limiter = &PackLimiter::default();
        let visit = &visit;
        let in_turn = |pack: UsedPack| async move { limiter.admit(pack.bytes(), visit(pack)).await };
        packs.try_flatten().boxed().try_for_each_concurrent(PackLimiter::MOST, in_turn).boxed().await?;
        Ok(finder.lock().holdings)
    }
}

/// Lets many small packs be worked on at once, since they wait for syncs, and few large ones, since they take memory.
pub struct PackLimiter(Semaphore);

impl Default for PackLimiter {
    fn default() -> Self {
        Self(Semaphore::new(Self::MOST))
    }
}

impl PackLimiter {
    pub const MOST: usize = PLACES as usize;

    pub async fn admit<T>(&self, bytes: u64, work: impl Future<Output = T>) -> T {
        let _places = self.0.acquire_many((bytes >> 20).clamp(1, MOST_PLACES_FOR_ONE) as u32).await;
        work.await
    }
}

impl PackFinder {
    /// `None` stands for the end.
    fn take(&mut self, page: Option<Vec<Row>>) -> Result<Found> {
        let mut found = Found::default();
        let mut batches = if page.is_none() { self.gatherer.finish() } else { Vec::new() };
        for (key, value) in page.iter().flatten() {
            let key = RowKey::parse(key)?;
            batches.extend(self.gatherer.push(&key, value));
            if let RowKey::Collection { tag, rest, .. } = key
                && tag == SEGMENTS.tag
                && let Ok((_, segment)) = SEGMENTS.decode(rest, value)
            {
                found.packs.push(UsedPack::new(segment.location.pack, None));
            }
        }
        batches.iter().for_each(|rows| self.add_batch(rows, &mut found));
        Ok(found)
    }

    fn add_batch(&mut self, rows: &BatchRows, found: &mut Found) {
        let address @ Address { collection, batch, .. } = &rows.address;
        // Of an older format, only the file rows can be read.
        if let Some(cause) = rows.contradiction().filter(|_| self.format == FORMAT_VERSION) {
            found.findings.push(Finding::DamagedRows {
                collection: collection.clone(),
                batch: Some(batch.clone()),
                cause,
            });
        }
        if let Some(life) = rows.head.as_ref().and_then(|head| head.visible(self.at)) {
            self.holdings.batch_count += 1;
            self.holdings.file_count += life.contents.file_count;
            self.holdings.size += life.contents.size;
        }
        let mut packs = HashMap::new();
        for (number, of_life) in &rows.lives {
            if let Some(EndedLifeRow::Erased { .. }) = rows.ended.get(number) {
                continue;
            }
            for (id, row) in &of_life.packs {
                packs.insert(*id, UsedPack { is_marked_damaged: row.is_damaged, ..UsedPack::new(*id, Some(address)) });
            }
            let life = rows.kept().map(|(life, _)| life).find(|life| life.number == *number);
            for (key @ (name, version), file) in &of_life.files {
                let Some(location) = file.location.filter(|_| life.is_none_or(|life| of_life.is_live(life, key)))
                else {
                    continue;
                };
                let pack = packs.entry(location.pack).or_insert_with(|| UsedPack::new(location.pack, Some(address)));
                pack.blobs.insert(location.offset, file.blob);
                pack.files.push((location.offset, name.clone(), *version));
            }
        }
        found.packs.extend(packs.into_values());
    }
}
