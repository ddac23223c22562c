//! Stores a batch that a command has sent. Its blobs become one pack, and all its rows go in one write.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use futures_util::TryStreamExt;
use itertools::Itertools;

use super::{HEAD_BYTES, History, Parcel, not_a_parcel};
use crate::{
    backup::{Erasers, batch_rows::BatchRows},
    batches::{Committed, Heads, Mutation, Reader, Remover, Usage},
    blobs::{Blobs, Destination, Published, check_upload_size, trailer_file},
    collections::{self, Collections, Quota, trash_delay_of},
    db::{Db, Plan, RowSet, Seen},
    error::{Refusal, Result},
    intake::Body,
    log::Log,
    maintenance::Urgency,
    memory::Memory,
    model::{Action, Address, File, Location, Origin, PackId, StoreId, Time},
    packs::Draft,
    receipts::{Receipt, Receipts},
    schema::{
        COLLECTIONS, Cause, CollectionRow, ENDED_LIVES, Gather, Life, PackRow, RowKey, content_rows,
        file_attribute_rows,
    },
    throttle::Throttle,
};

/// The parcel is in memory as bytes, as rows, and as the write.
const COPIES_OF_PARCEL: u64 = 8;

pub struct BatchRestorer {
    pub db: Db,
    pub memory: Memory,
    pub store: StoreId,
    pub log: Log,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
    pub collections: Arc<Collections>,
    pub reader: Arc<Reader>,
    pub remover: Arc<Remover>,
    pub receipts: Receipts,
    /// Those that free the keys of an erased batch.
    pub erasers: Erasers,
    pub max_bytes: u64,
}

pub struct Restored {
    pub committed: Committed,
    /// What has come back although it was erased, and what has been redacted again.
    pub warnings: Vec<String>,
}

/// What stays the same in all attempts at the write.
struct Job<'a> {
    origin: &'a Origin,
    parcel: &'a Parcel,
    pack: Option<&'a Published>,
    receipt: &'a Receipt<'a>,
}

struct Input {
    body: Body,
    rest: Bytes,
}

impl Input {
    async fn next(&mut self, most_bytes: u64) -> Result<Bytes> {
        while self.rest.is_empty() {
            self.rest = self.body.try_next().await?.ok_or_else(not_a_parcel)?;
        }
        Ok(self.rest.split_to(most_bytes.min(self.rest.len() as u64) as usize))
    }

    async fn exactly(&mut self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let left @ 1.. = length - bytes.len() as u64 {
            bytes.extend_from_slice(&self.next(left).await?);
        }
        Ok(bytes)
    }
}

impl BatchRestorer {
    pub async fn restore(&self, origin: &Origin, address: &Address, body: Body) -> Result<Restored> {
        let mut input = Input { body, rest: Bytes::new() };
        let (length, hash) = Parcel::decode_head(&input.exactly(HEAD_BYTES as u64).await?)?;
        let memory_bytes = length.saturating_mul(COPIES_OF_PARCEL);
        self.memory.check_fits("the history of this batch", memory_bytes)?;
        let _memory = self.memory.reserve(memory_bytes).await?;
        let parcel = &Parcel::decode(&input.exactly(length).await?, hash)?;
        if !parcel.history.is_plausible() {
            return Err(not_a_parcel());
        }

        let receipt = &self.receipts.of(origin, &address.collection, || ("restore", &address.batch, hash));
        let restore = async {
            if self.db.scan(ENDED_LIVES.of(address).all()).first().await?.is_some() {
                self.erasers.finish(Urgency::Background, &Throttle::default()).await;
            }
            let job = &Job { origin, parcel, pack: None, receipt };
            let collection = |_| COLLECTIONS.rows().at(&address.collection).watched();
            // A refusal should not wait for the blobs.
            let try_out = |mut mutation: Mutation, collection| async move {
                let is_current = self.prepare(job, &mut mutation, &collection).await?;
                Ok(if is_current { Plan::Done(mutation.before.erasures) } else { Plan::Again })
            };
            let erasures = self.heads.mutate_with(address, collection, try_out).await?;
            let pack = self.store_blobs(parcel, Destination::batch(address, erasures), &mut input).await?;
            let job = &Job { pack: pack.as_ref(), ..*job };
            let write = || self.heads.mutate_with(address, collection, |mutation, row| self.plan(job, mutation, row));
            let written = self.remover.making_room(&address.collection, write).await;
            self.blobs.settle(pack, written).await
        };
        let outcome = receipt.once(restore).await?;
        let committed = Committed::first_or_repeated(&self.reader, &address.collection, outcome).await?;
        Ok(Restored { committed, warnings: self.since(parcel).await?.warnings() })
    }

    async fn store_blobs(
        &self,
        parcel: &Parcel,
        destination: Destination,
        input: &mut Input,
    ) -> Result<Option<Published>> {
        let blobs = parcel.blobs()?;
        check_upload_size(blobs.iter().fold(0, |sum, blob| blob.size.saturating_add(sum)), self.max_bytes)?;
        let mut draft = Draft::new(self.blobs.spool.clone());
        for blob in &blobs {
            let mut left = blob.size;
            while left > 0 {
                let piece = input.next(left).await?;
                left -= piece.len() as u64;
                draft.write(&piece).await?;
            }
            if draft.end_blob() != *blob {
                return Err(Refusal::ChecksumMismatch.because("a file of the batch does not match its BLAKE3"));
            }
        }
        if draft.blob_bytes() == 0 {
            return Ok(None);
        }
        let history = &parcel.history;
        let sent = history.files().filter(|(_, file)| file.blob.size == 0 || draft.offset(&file.blob).is_some());
        let files = sent.map(|((version, name), file)| {
            let written_at = history.versions.get(version).map_or(Time::MIN, |row| row.at);
            trailer_file(name, file.blob, draft.offset(&file.blob), written_at)
        });
        let files = files.collect();
        self.blobs.publish(destination, &mut draft, files).await.map(Some)
    }

    /// Refuses what cannot be restored. It tells whether the rows that it has read are those of the mutation's head.
    async fn prepare(&self, job: &Job<'_>, mutation: &mut Mutation, collection: &Seen<CollectionRow>) -> Result<bool> {
        job.receipt.check_unused().await?;
        if !self.heads.read_ended(mutation).await? {
            return Ok(false);
        }
        mutation.trash_if_expired(&trash_delay_of(collection.value.as_ref()));
        self.check_free(mutation, job.parcel).await.map(|()| true)
    }

    async fn plan(
        &self,
        job: &Job<'_>,
        mut mutation: Mutation,
        collection: Seen<CollectionRow>,
    ) -> Result<Plan<Committed>> {
        let Job { origin, parcel, pack, receipt } = *job;
        let address = &mutation.address.clone();
        if !self.prepare(job, &mut mutation, &collection).await? {
            return Ok(Plan::Again);
        } else if let Some(pack) = pack
            && !self.blobs.is_pending(pack).await?
        {
            return Err(Refusal::Busy.because("the batch was erased again while it was being restored"));
        }
        let policy = collections::policy_for_write(&address.collection, &collection, origin)?;
        collections::enter(&mut mutation.write, &address.collection, &collection, origin, mutation.now);

        let since = self.since(parcel).await?;
        let mut history = parcel.history.clone();
        history.life.number = mutation.head.last_life + 1;
        let was_redacted = history.redact(&since.redactions, mutation.now);
        let packs = relocate(&mut history, pack);
        let mut rows = history.rows(address);
        let life = recounted(&history.life, address, &rows, &packs)?;
        let files = history.files().map(|(_, file)| file).collect_vec();
        rows.extend(file_attribute_rows(address, &files));
        if policy.index_content {
            rows.extend(content_rows(address, files.iter().map(|file| file.blob.blake3)));
        }
        mutation.write.update(RowSet::default(), rows);
        mutation.reinstate(life, history.last_attributes(), was_redacted, &origin.actor);
        packs.iter().for_each(|(id, row)| mutation.set_pack(*id, None, Some(row)));
        pack.inspect(|pack| pack.adopt(&mut mutation.write));
        if history.life.to_erase.is_some() {
            mutation.schedule_erasure(Cause::Prune, mutation.now);
        }

        let from =
            format!("from {} in {} of {}, as of {}", parcel.batch, parcel.collection, parcel.source, parcel.taken_at);
        let note = [from].into_iter().chain(since.warnings()).join("; ");
        mutation.record(mutation.event(Action::Restore, &origin.actor).saying(note));
        mutation.quota = self.collections.quota(&address.collection, &policy).await?.map(Quota::for_restoring);
        mutation.check_quota(0)?;
        let committed = Committed::new(mutation.batch(), Vec::new(), true);
        receipt.record(&mut mutation.write, committed.answer());
        Ok(mutation.finish(committed))
    }
}

/// Points the files at the new pack, and returns the packs' rows. What the source lacked is placed in a pack that is
/// marked and missing, as if a disk had lost it, so it can be healed.
fn relocate(history: &mut History, pack: Option<&Published>) -> Vec<(PackId, PackRow)> {
    let lost = PackId::generate();
    let mut lost_offsets = HashMap::new();
    let mut lost_bytes = 0;
    let mut usage = Usage::default();
    history.change_files(|_, file| {
        let location = file.location.map(|_| {
            pack.and_then(|pack| pack.location(&file.blob)).unwrap_or_else(|| Location {
                pack: lost,
                offset: *lost_offsets.entry(file.blob.blake3).or_insert(lost_bytes),
            })
        });
        let added = usage.add_blob(location, file.blob.size);
        lost_bytes += if location.is_some_and(|location| location.pack == lost) { added } else { 0 };
        File { location, ..file }
    });
    let number = history.life.number;
    let lost = (lost_bytes > 0).then(|| (lost, PackRow { is_damaged: true, ..usage.row(number, lost) }));
    pack.map(|pack| (pack.id, pack.row(number))).into_iter().chain(lost).collect()
}

/// Returns the life with the sizes of these rows and no packs yet, if the rows agree with it and with each other.
fn recounted(life: &Life, address: &Address, rows: &RowSet, packs: &[(PackId, PackRow)]) -> Result<Life> {
    let mut batch = BatchRows::new(address.clone());
    for (key, value) in rows.iter() {
        if let RowKey::Batch { tag, rest, .. } = RowKey::parse(key)? {
            batch.add(tag, rest, value);
        }
    }
    let mut rows = batch.lives.remove(&life.number).filter(|_| !batch.has_undecodable_row).ok_or_else(not_a_parcel)?;
    rows.packs = packs.iter().copied().collect();
    let counted = rows.recount(life);
    if rows.contradiction(&counted).is_some() {
        return Err(not_a_parcel());
    }
    Ok(Life { blob_bytes: 0, damaged_packs: 0, small_packs: 0, to_erase: None, ..counted })
}
