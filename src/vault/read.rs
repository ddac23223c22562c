//! What the right to read allows.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Admitted;
use crate::{
    access::Link,
    batches::{ByContent, Download, FileVersion, Layout, OpenDownload, Query, Reading, VersionFilter, VersionItem},
    collections::Collection,
    db::{Page, Paging},
    error::{Refusal, Result},
    log::{ChangePage, FeedQuery},
    memory::Reserved,
    model::{
        Action, Annotation, AnnotationKind, Batch, BatchId, ColumnName, Columns, CounterRow, Event, FileName, ReadKind,
        Version,
    },
    previews::{Binding, Shot},
    search::{Aggregation, AttributeInUse, BatchFilter, FileFilter, Found, FoundFile, Group},
};

#[derive(Clone)]
pub struct AsReader(pub(super) Admitted);

impl AsReader {
    pub async fn collection(&self) -> Result<Collection> {
        self.0.parts.collections.get(&self.0.collection).await
    }

    pub async fn read(&self, query: &Query, kind: ReadKind) -> Result<Reserved<Reading>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        parts.reader.read(&origin.actor, collection, query, kind).await
    }

    /// Where metadata is wanted, it may answer only the first queries.
    pub async fn read_many(&self, queries: &[Query], kind: ReadKind) -> Result<Reserved<Vec<Result<Reading>>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        parts.reader.read_many(&origin.actor, collection, queries, kind).await
    }

    /// Makes a link to what a query finds, and records that. `sign` gets the version to pin.
    pub async fn share(&self, query: &Query, sign: impl Fn(Version) -> Link) -> Result<(Version, Link)> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        let signed = Mutex::new(None);
        let event = |reading: &Reading| {
            let version = reading.batch.version;
            let link = sign(version);
            let event = Event::new(Action::Link, &origin.actor, parts.settings.clock.now()).with(|facts| {
                facts.link = Some(link.id.clone());
                facts.expires_at = Some(link.expires_at);
            });
            *signed.lock() = Some((version, link));
            Some(event.about(&query.batch, Some(version)).naming(query.files.names()))
        };
        parts.reader.look_up(collection, query, event).await?;
        Ok(signed.into_inner().expect("what was found has been recorded"))
    }

    pub async fn download(
        &self,
        queries: Vec<Query>,
        readings: Reserved<Vec<Reading>>,
        layout: Layout,
    ) -> Result<(Download, Reserved<OpenDownload>)> {
        self.0.parts.downloads.begin(&self.0.collection, queries, readings, layout).await
    }

    pub async fn thumbnail(&self, reading: &Reading, shot: Shot) -> Result<Bytes> {
        self.0.parts.previews.thumbnail(reading, shot).await
    }

    /// Begins a PDF of what a query finds, and returns its first bytes too.
    pub async fn bind(&self, query: &Query) -> Result<(Binding, Reserved<Vec<u8>>)> {
        Binding::begin(&self.0.parts.previews.maker, self.read(query, ReadKind::Pdf).await?)
    }

    /// Without `kinds`, it returns those of every kind. The reading's reservation grows to hold them.
    pub async fn annotations(
        &self,
        reading: &mut Reserved<Reading>,
        kinds: Option<BTreeSet<AnnotationKind>>,
    ) -> Result<ByContent> {
        let annotations = &self.0.parts.annotator.annotations;
        let kinds = match kinds {
            Some(kinds) => kinds,
            None => annotations.kinds_of(reading).await?,
        };
        annotations.of_files(reading, &kinds).await
    }

    /// The query names one file.
    pub async fn annotation(&self, query: &Query, kind: &AnnotationKind) -> Result<Reserved<Annotation>> {
        self.0.parts.annotator.annotations.of_file(self.read(query, ReadKind::Annotation).await?, kind).await
    }

    /// `stopping` ends a wait early.
    pub async fn changes(&self, query: &FeedQuery, stopping: &CancellationToken) -> Result<ChangePage> {
        let Admitted { parts, collection, .. } = &self.0;
        let log = &collection.into();
        if query.epoch.is_some_and(|epoch| epoch != parts.epoch) {
            let advice = "read what you need afresh, and go on without the old epoch";
            return Err(Refusal::Rewound
                .because(format!("the store has been restored or repaired, so its log has a new epoch; {advice}")));
        }
        let after = query.after.within(parts.checkpoint(log).await?.seq)?;
        let read = |after| self.0.paged(parts.log.changes(log, after, query.limit)).map_ok(Reserved::into_value);
        let mut changes = read(after).await?;
        if changes.items.is_empty() && !query.wait.is_zero() {
            let waiting = stopping.run_until_cancelled(parts.log.next_change(log, changes.last_seq));
            if let Ok(Some(woken)) = tokio::time::timeout(query.wait, waiting).await {
                woken?;
                changes = read(changes.last_seq).await?;
            }
        }
        let items = changes.items.into_iter().map(|(item, _)| item).collect();
        Ok(ChangePage { items, last_seq: changes.last_seq, epoch: parts.epoch })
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

    /// Tells whether the name of a reading's one file may have stood for another content.
    pub async fn may_have_differed(&self, reading: &Reading) -> Result<bool> {
        self.0.parts.history.may_have_differed(&reading.batch.address(), &reading.files.entries[0]).await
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

    pub async fn batches(&self, filter: &BatchFilter, paging: &Paging) -> Result<Reserved<Found<Batch>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        self.0.paged(parts.search.batches(&origin.actor, collection, filter, paging)).await
    }

    pub async fn files(
        &self,
        filters: (&BatchFilter, &FileFilter),
        columns: Option<&Columns>,
        paging: &Paging,
    ) -> Result<Reserved<Found<FoundFile>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        let room = parts.memory.reserve_search().await?;
        Ok(room.holding(parts.search.files(&origin.actor, collection, filters, columns, paging).await?))
    }

    pub async fn aggregate(
        &self,
        filters: (&BatchFilter, &FileFilter),
        aggregation: &Aggregation,
        paging: &Paging,
    ) -> Result<Reserved<Found<Group>>> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        let room = parts.memory.reserve_search().await?;
        Ok(room.holding(parts.search.aggregate(&origin.actor, collection, filters, aggregation, paging).await?))
    }

    pub async fn attributes(&self, paging: &Paging) -> Result<Page<AttributeInUse>> {
        self.0.parts.search.attributes(&self.0.origin.actor, &self.0.collection, paging).await
    }

    pub async fn counters(&self, row: &CounterRow, paging: &Paging) -> Result<Page<(ColumnName, i64)>> {
        self.0.parts.counters.page((&self.0.collection, row), paging).await
    }
}
