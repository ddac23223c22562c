//! What the rights to append, to annotate, to write and to administer a collection allow.

use std::{collections::BTreeMap, ops::Deref};

use bytes::Bytes;
use futures_util::Stream;

use super::Admitted;
use crate::{
    batches::{Committed, Deletion, Edit},
    blobs::{Staging, check_upload_size},
    collections::{Basis, PolicySet},
    error::{Denial, Result},
    index::Durability,
    memory::Reserved,
    model::{
        Annotation, AnnotationKind, BatchId, ColumnName, CounterRow, FileName, Policy, PolicyChange, Precondition,
        Right, UploadId, limits,
    },
    uploads::Upload,
};

pub struct AsEditor(pub(super) Admitted);

pub struct AsAppender(pub(super) AsEditor);

pub struct AsWriter(pub(super) AsEditor);

pub struct AsAnnotator(pub(super) Admitted);

pub struct AsAdmin(pub(super) Admitted);

impl AsEditor {
    /// `body_bytes` is the length that the request has stated.
    pub fn staging(&self, body_bytes: Option<u64>) -> Staging {
        let parts = &self.0.parts;
        Staging::new(&parts.spool, &parts.memory, parts.settings.max_upload_bytes, body_bytes)
    }

    pub async fn commit(&self, edit: &Edit, staging: Staging) -> Result<Reserved<Committed>> {
        self.0.require_for(edit, !staging.files.is_empty())?;
        let committed = self.0.parts.committer.commit(&self.0.origin, edit, staging).await;
        let Reserved { value, reservation } = committed.map_err(|error| self.0.explained(error))?;
        Ok(reservation.holding(self.0.as_caller_sees(Ok(value), &edit.change).await?))
    }
}

impl Deref for AsAppender {
    type Target = AsEditor;

    fn deref(&self) -> &AsEditor {
        &self.0
    }
}

impl AsAppender {
    fn admitted(&self) -> &Admitted {
        &self.0.0
    }

    pub fn max_upload_bytes(&self) -> u64 {
        self.admitted().parts.settings.max_upload_bytes
    }

    /// Refuses what can be refused before the body is read, and returns the policy to read it under.
    pub async fn admit(&self, edit: &Edit, body_bytes: Option<u64>) -> Result<Policy> {
        let admitted @ Admitted { parts, origin, .. } = self.admitted();
        admitted.require_for(edit, true)?;
        check_upload_size(body_bytes.unwrap_or(0), self.max_upload_bytes())?;
        parts.spool.check_room(body_bytes.unwrap_or(0))?;
        parts.committer.admit(origin, edit).await.map_err(|error| admitted.explained(error))
    }

    pub async fn create_upload(&self, length: u64, metadata: Option<&str>) -> Result<Upload> {
        let Admitted { parts, collection, origin, .. } = self.admitted();
        check_upload_size(length, self.max_upload_bytes())?;
        parts.remover.making_room(collection, || parts.uploads.create(origin, collection, length, metadata)).await
    }

    pub async fn upload(&self, id: UploadId) -> Result<Upload> {
        let Admitted { parts, collection, origin, .. } = self.admitted();
        parts.uploads.get(&origin.actor, collection, id).await
    }

    pub async fn append(
        &self,
        id: UploadId,
        offset: u64,
        body: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<Upload> {
        self.admitted().parts.uploads.append(self.upload(id).await?, offset, body, || self.staging(None)).await
    }

    pub async fn terminate_upload(&self, id: UploadId) -> Result<()> {
        let Admitted { parts, collection, origin, .. } = self.admitted();
        parts.uploads.terminate(&origin.actor, collection, id).await
    }
}

impl AsWriter {
    pub fn editor(&self) -> &AsEditor {
        &self.0
    }

    /// Returns the new values, or none to a caller who may not read them.
    pub async fn add_to_counters(
        &self,
        row: &CounterRow,
        deltas: &BTreeMap<ColumnName, i64>,
        durability: Durability,
    ) -> Result<BTreeMap<ColumnName, i64>> {
        let admitted @ Admitted { parts, collection, origin, .. } = &self.0.0;
        let may_read = admitted.may(Right::Read);
        // Whether a huge addition overflows would tell the value.
        if !may_read && deltas.values().any(|delta| delta.unsigned_abs() > limits::BLIND_DELTA) {
            let detail = "adding more than 2^40 to a counter at once needs the read right";
            return Err(Denial::of_member(&origin.actor, Right::Read, collection, detail.into()));
        }
        let sums = parts.counters.add(origin, (collection, row), deltas, durability).await?;
        Ok(if may_read { sums } else { BTreeMap::new() })
    }
}

impl AsAnnotator {
    /// `None` deletes the annotation.
    pub async fn annotate(
        &self,
        (batch, name): (BatchId, &FileName),
        change: (&AnnotationKind, Option<&Annotation>),
        precondition: &Precondition,
    ) -> Result<()> {
        let address = &self.0.address(batch);
        let changed = self.0.parts.annotator.change(&self.0.origin, (address, name), change, precondition).await;
        changed.map_err(|error| self.0.explained(error))
    }
}

impl AsAdmin {
    pub async fn set_policy(&self, change: &PolicyChange, basis: Basis) -> Result<PolicySet> {
        self.0.parts.collections.set_policy(&self.0.origin, &self.0.collection, change, basis).await
    }

    pub async fn delete_collection(&self, deletion: Deletion) -> Result<()> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        let empty_trash = (deletion == Deletion::Purge).then_some(|| parts.trash.empty(&origin.actor, collection));
        parts.remover.making_room(collection, || parts.collections.delete(origin, collection, empty_trash)).await
    }
}
