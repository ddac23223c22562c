//! What the rights to read and to audit allow.

use bytes::Bytes;

use super::Admitted;
use crate::{
    batches::{Download, FileVersion, Layout, OpenDownload, Query, Reading, VersionFilter, VersionItem, Wanted},
    collections::Collection,
    db::{Page, Paging},
    error::Result,
    log::EventFilter,
    memory::Reserved,
    model::{Batch, BatchId, ColumnName, CounterRow, Event, FileName},
    search::{BatchFilter, FileFilter, FoundFile, Group, GroupBy},
};

#[derive(Clone)]
pub struct AsReader(pub(super) Admitted);

pub struct AsAuditor(pub(super) Admitted);

impl Admitted {
    /// Waits for room for a page before it is read.
    async fn paged<T>(&self, page: impl Future<Output = Result<T>>) -> Result<Reserved<T>> {
        let reservation = self.parts.memory.reserve_page().await?;
        Ok(reservation.holding(page.await?))
    }
}

impl AsReader {
    pub async fn collection(&self) -> Result<Collection> {
        self.0.parts.collections.get(&self.0.collection).await
    }

    pub async fn read(&self, query: &Query, wanted: Wanted) -> Result<Reserved<Reading>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        parts.reader.read(&origin.actor, collection, query, wanted).await
    }

    /// Where metadata is wanted, it may answer only the first queries.
    pub async fn read_many(&self, queries: &[Query], wanted: Wanted) -> Result<Reserved<Vec<Result<Reading>>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        parts.reader.read_many(&origin.actor, collection, queries, wanted).await
    }

    pub async fn download(
        &self,
        queries: Vec<Query>,
        readings: Reserved<Vec<Reading>>,
        layout: Layout,
    ) -> Result<(Download, Reserved<OpenDownload>)> {
        self.0.parts.downloads.begin(&self.0.collection, queries, readings, layout).await
    }

    pub async fn thumbnail(&self, reading: &Reading, side: u32, page: u32) -> Result<Bytes> {
        self.0.parts.previews.thumbnail(reading, side, page).await
    }

    pub async fn versions(
        &self,
        batch: BatchId,
        filter: &VersionFilter,
        paging: &Paging,
    ) -> Result<Reserved<Page<VersionItem>>> {
        let Admitted { parts, origin, .. } = &self.0;
        self.0.paged(parts.history.versions(&origin.actor, &self.0.address(batch), filter, paging)).await
    }

    pub async fn file_history(
        &self,
        batch: BatchId,
        name: &FileName,
        paging: &Paging,
    ) -> Result<Reserved<Page<FileVersion>>> {
        let Admitted { parts, origin, .. } = &self.0;
        self.0.paged(parts.history.of_file(&origin.actor, &self.0.address(batch), name, paging)).await
    }

    pub async fn batches(&self, filter: &BatchFilter, paging: &Paging) -> Result<Reserved<Page<Batch>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        self.0.paged(parts.search.batches(&origin.actor, collection, filter, paging)).await
    }

    pub async fn files(
        &self,
        filters: (&BatchFilter, &FileFilter),
        paging: &Paging,
    ) -> Result<Reserved<Page<FoundFile>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        let room = parts.memory.reserve_search().await?;
        Ok(room.holding(parts.search.files(&origin.actor, collection, filters, paging).await?))
    }

    pub async fn aggregate(
        &self,
        filters: (&BatchFilter, &FileFilter),
        by: &GroupBy,
        paging: &Paging,
    ) -> Result<Reserved<Page<Group>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        let room = parts.memory.reserve_search().await?;
        Ok(room.holding(parts.search.aggregate(&origin.actor, collection, filters, by, paging).await?))
    }

    pub async fn counters(&self, row: &CounterRow, paging: &Paging) -> Result<Page<(ColumnName, i64)>> {
        self.0.parts.counters.page((&self.0.collection, row), paging).await
    }
}

impl AsAuditor {
    /// The trail outlives its collection.
    pub async fn events(&self, filter: &EventFilter, paging: &Paging) -> Result<Reserved<Page<Event>>> {
        let Admitted { parts, collection, .. } = &self.0;
        if parts.log.is_empty(collection).await? {
            parts.collections.policy(collection).await?;
        }
        self.0.paged(parts.log.page(collection, filter, paging)).await
    }
}
