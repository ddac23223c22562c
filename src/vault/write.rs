//! What the rights to write, to delete and to administer a collection allow.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use bytes::Bytes;
use futures_util::Stream;

use super::{Admitted, require_for};
use crate::{
    access::Token,
    batches::{Committed, Edit},
    blobs::{Staging, check_upload_size},
    collections::{Basis, PolicySet},
    error::{Refusal, Result},
    index::Durability,
    memory::Reserved,
    model::{
        Address, BatchId, Change, ColumnName, CounterRow, FileName, Policy, PolicyChange, Precondition, UploadId,
        limits,
    },
    uploads::Upload,
};

pub struct AsEditor {
    pub(super) admitted: Admitted,
    pub(super) token: Arc<Token>,
}

pub struct AsWriter(pub(super) AsEditor);

pub struct AsDeleter(pub(super) Admitted);

pub struct AsAdmin(pub(super) Admitted);

impl Admitted {
    pub(super) fn address(&self, batch: BatchId) -> Address {
        Address::new(self.collection.clone(), batch)
    }
}

impl AsEditor {
    /// `body_bytes` is the length that the request has stated.
    pub fn staging(&self, body_bytes: Option<u64>) -> Staging {
        let parts = &self.admitted.parts;
        Staging::new(&parts.spool, &parts.memory, parts.settings.max_upload_bytes, body_bytes)
    }

    pub async fn commit(&self, edit: &Edit, staging: Staging) -> Result<Reserved<Committed>> {
        let admitted @ Admitted { parts, origin, may_read, .. } = &self.admitted;
        require_for(&self.token.grant, &edit.collection, &edit.change, !staging.files.is_empty())?;
        let mut committed =
            parts.committer.commit(origin, edit, staging).await.map_err(|error| admitted.explained(error))?;
        if !may_read {
            committed.keep_only(&edit.change);
        }
        Ok(committed)
    }
}

impl Deref for AsWriter {
    type Target = AsEditor;

    fn deref(&self) -> &AsEditor {
        &self.0
    }
}

impl AsWriter {
    pub fn max_upload_bytes(&self) -> u64 {
        self.admitted.parts.settings.max_upload_bytes
    }

    /// Refuses what can be refused before the body is read, and returns the policy to read it under.
    pub async fn admit(&self, edit: &Edit, body_bytes: Option<u64>) -> Result<Policy> {
        let admitted @ Admitted { parts, origin, .. } = &self.admitted;
        check_upload_size(body_bytes.unwrap_or(0), self.max_upload_bytes())?;
        parts.spool.check_room(body_bytes.unwrap_or(0))?;
        parts.committer.admit(origin, edit).await.map_err(|error| admitted.explained(error))
    }

    /// Returns the new values, or none to a caller who may not read them.
    pub async fn add_to_counters(
        &self,
        row: &CounterRow,
        deltas: &BTreeMap<ColumnName, i64>,
        durability: Durability,
    ) -> Result<BTreeMap<ColumnName, i64>> {
        let Admitted { parts, collection, origin, may_read } = &self.admitted;
        // Whether a huge addition overflows would tell the value.
        if !may_read && deltas.values().any(|delta| delta.unsigned_abs() > limits::BLIND_DELTA) {
            return Err(Refusal::Forbidden.because("adding more than 2^40 to a counter at once needs the read right"));
        }
        let sums = parts.counters.add(origin, (collection, row), deltas, durability).await?;
        Ok(if *may_read { sums } else { BTreeMap::new() })
    }

    pub async fn create_upload(&self, length: u64, metadata: Option<&str>) -> Result<Upload> {
        let Admitted { parts, collection, origin, .. } = &self.admitted;
        check_upload_size(length, self.max_upload_bytes())?;
        parts.remover.making_room(collection, || parts.uploads.create(origin, collection, length, metadata)).await
    }

    pub async fn upload(&self, id: UploadId) -> Result<Upload> {
        let Admitted { parts, collection, origin, .. } = &self.admitted;
        parts.uploads.get(&origin.actor, collection, id).await
    }

    pub async fn append(
        &self,
        id: UploadId,
        offset: u64,
        body: impl Stream<Item = Result<Bytes>> + Unpin,
    ) -> Result<Upload> {
        self.admitted.parts.uploads.append(self.upload(id).await?, offset, body, || self.staging(None)).await
    }

    pub async fn terminate_upload(&self, id: UploadId) -> Result<()> {
        let Admitted { parts, collection, origin, .. } = &self.admitted;
        parts.uploads.terminate(&origin.actor, collection, id).await
    }
}

impl AsDeleter {
    pub async fn delete(&self, batch: BatchId, precondition: &Precondition) -> Result<()> {
        let Admitted { parts, origin, .. } = &self.0;
        let address = self.0.address(batch);
        parts.remover.delete(origin, &address, precondition).await.inspect(|()| parts.previews.forget(&address))
    }

    pub async fn purge(&self, batch: BatchId, name: &FileName, precondition: &Precondition) -> Result<Committed> {
        let Admitted { parts, origin, may_read, .. } = &self.0;
        let address = self.0.address(batch);
        let purged = parts.remover.purge(&parts.reader, origin, (&address, name), precondition).await;
        let mut committed = purged.map_err(|error| self.0.explained(error))?;
        parts.previews.forget(&address);
        if !may_read {
            committed.keep_only(&Change::default());
        }
        Ok(committed)
    }

    pub async fn clear_counters(&self, row: &CounterRow) -> Result<()> {
        self.0.parts.counters.clear(&self.0.origin, (&self.0.collection, row)).await
    }
}

impl AsAdmin {
    pub async fn set_policy(&self, change: &PolicyChange, basis: Basis) -> Result<PolicySet> {
        self.0.parts.collections.set_policy(&self.0.origin, &self.0.collection, change, basis).await
    }

    pub async fn delete_collection(&self) -> Result<()> {
        let Admitted { parts, collection, origin, .. } = &self.0;
        parts.remover.making_room(collection, || parts.collections.delete(origin, collection)).await
    }
}
