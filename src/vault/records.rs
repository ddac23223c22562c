//! What the rights to delete, to retain and to audit allow.

use std::sync::Arc;

use super::{Admitted, parts::Parts};
use crate::{
    backup::Restored,
    batches::{Chosen, Committed, Deletion, Held, HoldChange, PurgePreview, Redacted, Redaction, TrashEntry},
    db::{Page, Paging},
    error::Result,
    intake::Body,
    log::{Checkpoint, Entry, EventFilter, Export, LogName},
    memory::Reserved,
    model::{BatchId, Change, CounterRow, FileName, HoldName, Precondition, Right, Seq, TrashId},
};

pub struct AsDeleter(pub(super) Admitted);

pub struct AsKeeper(pub(super) Admitted);

pub struct AsAuditor {
    pub(super) parts: Arc<Parts>,
    pub(super) log: LogName,
}

impl AsDeleter {
    pub async fn delete(&self, batch: BatchId, deletion: Deletion, precondition: &Precondition) -> Result<()> {
        let Admitted { parts, origin, .. } = &self.0;
        let address = self.0.address(batch);
        parts
            .remover
            .delete(origin, &address, deletion, precondition)
            .await
            .inspect(|()| parts.previews.forget(&address))
    }

    pub async fn purge(&self, batch: BatchId, name: &FileName, precondition: &Precondition) -> Result<Committed> {
        let Admitted { parts, origin, .. } = &self.0;
        let address = self.0.address(batch);
        let purged = parts.remover.purge(&parts.reader, origin, (&address, name), precondition).await;
        self.0.as_caller_sees(purged, &Change::default()).await.inspect(|_| parts.previews.forget(&address))
    }

    /// It tells what is stored, so it needs the right to read too, and counts as a read of the file's history.
    pub async fn preview_purge(&self, batch: BatchId, name: &FileName) -> Result<PurgePreview> {
        self.0.require(&[Right::Read])?;
        let address = self.0.address(batch);
        let preview =
            self.0.parts.remover.preview_purge(&address, name).await.map_err(|error| self.0.explained(error))?;
        self.0.audit_read(|event| event.about(&address.batch, None).saying("history")).await?;
        Ok(preview)
    }

    pub async fn redact(&self, batch: BatchId, redaction: &Redaction, precondition: &Precondition) -> Result<Redacted> {
        self.0.parts.redactor.redact(&self.0.origin, &self.0.address(batch), redaction, precondition).await
    }

    pub async fn trash(&self, batch: Option<&BatchId>, paging: &Paging) -> Result<Reserved<Page<TrashEntry>>> {
        self.0.paged(self.0.parts.trash.list(&self.0.collection, batch, paging)).await
    }

    pub async fn restore(&self, id: TrashId) -> Result<Committed> {
        self.0
            .as_caller_sees(
                self.0.parts.trash.restore(&self.0.origin, &self.0.collection, id).await,
                &Change::default(),
            )
            .await
    }

    pub async fn erase(&self, id: TrashId) -> Result<()> {
        self.0.parts.trash.erase(&self.0.origin, &self.0.collection, id).await
    }

    pub async fn clear_counters(&self, row: &CounterRow) -> Result<()> {
        self.0.parts.counters.clear(&self.0.origin, (&self.0.collection, row)).await
    }
}

impl AsKeeper {
    pub async fn change_hold(
        &self,
        batch: BatchId,
        name: &HoldName,
        change: &HoldChange,
        precondition: &Precondition,
    ) -> Result<Committed> {
        let Admitted { parts, origin, .. } = &self.0;
        let changed = parts.holds.change_one(origin, (&self.0.address(batch), name), change, precondition).await;
        self.0.as_caller_sees(changed, &Change::default()).await
    }

    /// Choosing by a search would tell what is stored, so it needs the right to read too.
    pub async fn hold_many(
        &self,
        name: &HoldName,
        change: &HoldChange,
        chosen: &Chosen,
        paging: &Paging,
    ) -> Result<Held> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        if let (HoldChange::Set(_), Chosen::Matching { conditions, .. }) = (change, chosen) {
            self.0.require(&[Right::Read])?;
            parts.search.check_conditions(collection, conditions).await?;
        }
        self.0
            .paged(parts.holds.change_many(origin, (collection, name), change, chosen, paging))
            .await
            .map(Reserved::into_value)
    }
}

impl Parts {
    /// A log outlives its collection, so only one that never was is refused.
    pub(super) async fn checkpoint(&self, log: &LogName) -> Result<Checkpoint> {
        let checkpoint = self.log.checkpoint(log).await?;
        if let Some(collection) = log.collection().filter(|_| checkpoint == Checkpoint::START) {
            self.collections.policy(collection).await?;
        }
        Ok(checkpoint)
    }
}

impl AsAuditor {
    pub async fn checkpoint(&self) -> Result<Checkpoint> {
        self.parts.checkpoint(&self.log).await
    }

    pub async fn events(&self, filter: &EventFilter, paging: &Paging) -> Result<Reserved<Page<Entry>>> {
        if paging.cursor.is_none() {
            self.checkpoint().await?;
        }
        let reservation = self.parts.memory.reserve_page().await?;
        Ok(reservation.holding(self.parts.log.page(&self.log, filter, paging).await?))
    }

    pub async fn export(&self, after: Seq) -> Result<Export> {
        self.checkpoint().await.map(|_| self.parts.log.export(&self.log, after))
    }
}

pub struct AsRestorer(pub(super) Admitted);

impl AsRestorer {
    pub async fn restore(&self, batch: BatchId, body: Body) -> Result<Restored> {
        let mut restored = self.0.parts.batch_restorer.restore(&self.0.origin, &self.0.address(batch), body).await?;
        if !self.0.may(Right::Read) {
            restored.committed.keep_only(&Change::default());
        }
        Ok(restored)
    }
}
