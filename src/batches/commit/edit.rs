//! A request for a new version, and its answer.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{
    batches::{At, Query, Reader, Selection, Wanted},
    blobs::Staged,
    error::{Refusal, Result},
    memory::Reserved,
    model::{Address, Attributes, Batch, BatchId, Change, CollectionName, File, FileEntry, FileName, Precondition},
    receipts::Once,
    schema::{Answer, Life, VersionAnswer},
};

/// Receipts hold a hash of its JSON, so a repeat is only known while that stays the same.
#[derive(Clone, Debug, Serialize)]
pub struct Edit {
    pub collection: CollectionName,
    /// `None` takes the collection's next serial number.
    pub batch: Option<BatchId>,
    pub mode: Mode,
    pub precondition: Precondition,
    /// The file whose tag the precondition is about, where that is not the batch.
    pub subject: Option<FileName>,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Mode {
    /// Adds and overwrites files, in a new batch if need be.
    Add,
    /// The version has only the files that the edit names.
    Replace,
    /// Changes a batch that exists, unless it attaches uploads.
    Amend,
}

impl Edit {
    pub fn new(address: Address, mode: Mode, precondition: Precondition) -> Self {
        let Address { collection, batch, .. } = address;
        Self { collection, batch: Some(batch), mode, precondition, subject: None, change: Change::default() }
    }

    /// Returns the files that the new version has because the edit names them.
    pub(super) fn named<'a>(&'a self, staged: &'a BTreeMap<FileName, Staged>) -> BTreeSet<&'a FileName> {
        staged.keys().chain(self.change.files.keys()).chain(self.change.rename.values()).collect()
    }

    /// `subject` is the present state of the file that the precondition is about, if it is about one.
    pub(super) fn check_precondition(
        &self,
        address: &Address,
        life: Option<&Life>,
        subject: Option<&File>,
    ) -> Result<()> {
        match &self.subject {
            Some(name) => check_file_tag(&self.precondition, name, subject),
            None => check_batch_tag(&self.precondition, address, life),
        }
    }
}

pub fn check_batch_tag(precondition: &Precondition, address: &Address, life: Option<&Life>) -> Result<()> {
    let tag = life.map(|life| life.version.to_string());
    if precondition.holds(tag.as_deref()) {
        return Ok(());
    }
    Err(Refusal::PreconditionFailed.because(failure(format_args!("the batch {}", address.batch), tag)))
}

pub fn check_file_tag(precondition: &Precondition, name: &FileName, file: Option<&File>) -> Result<()> {
    let tag = || file.map(|file| file.blob.blake3.to_string());
    if precondition.is_empty() || precondition.holds(tag().as_deref()) {
        return Ok(());
    }
    let detail = format!("the precondition on the file {name} failed");
    Err(Refusal::PreconditionFailed.discreetly(detail, failure(format_args!("the file {name}"), tag())))
}

fn failure(subject: std::fmt::Arguments, tag: Option<String>) -> String {
    let state = tag.map_or("does not exist".into(), |tag| format!("exists, with the ETag \"{tag}\""));
    format!("the precondition failed: {subject} {state}")
}

pub struct Committed {
    pub batch: Batch,
    /// The files that the edit named.
    pub files: Vec<FileEntry>,
    /// It is `false` where no version was needed.
    pub changed: bool,
    /// The files whose bytes the edit sent, in name order.
    pub sent: Vec<FileName>,
    /// Those of them whose stored bytes were damaged, and have been replaced.
    pub healed: Vec<FileName>,
}

impl Committed {
    pub fn new(batch: Batch, files: Vec<FileEntry>, changed: bool) -> Self {
        Self { batch, files, changed, sent: Vec::new(), healed: Vec::new() }
    }

    pub fn answer(&self) -> Answer {
        let Batch { version, created_at, retention, .. } = self.batch;
        let batch = self.batch.batch.clone();
        let files = self.files.len() as u64;
        Answer::Version(VersionAnswer {
            batch,
            version,
            changed: self.changed,
            created_at,
            retention: retention.into(),
            holds: self.batch.holds.iter().cloned().map(Into::into).collect(),
            files,
        })
    }

    /// Gives the first answer again. The request is the same, so it names the same files.
    pub async fn repeated(
        reader: &Reader,
        collection: &CollectionName,
        names: Vec<FileName>,
        answer: Answer,
    ) -> Result<Reserved<Self>> {
        let erased = || Refusal::Gone.because("this write was applied, and what it stored has since been erased");
        let Answer::Version(VersionAnswer { batch, version, changed, created_at, retention, holds, files }) = answer
        else {
            return Err(erased());
        };
        let query = Query { batch, at: At::Version(version), files: Selection::Named(names) };
        let Reserved { mut value, reservation } = reader.resolve(collection, &[query], Wanted::Metadata).await?;
        let reading = value.readings.remove(0).ok().filter(|reading| reading.files.entries.len() as u64 == files);
        let reading = reading.ok_or_else(erased)?;
        let holds = holds.into_iter().map(Into::into).collect();
        let batch = Batch { created_at, retention: retention.into(), holds, ..reading.batch };
        Ok(reservation.holding(Self::new(batch, reading.files.entries.clone(), changed)))
    }

    /// Answers a write that names no files.
    pub async fn first_or_repeated(reader: &Reader, collection: &CollectionName, outcome: Once<Self>) -> Result<Self> {
        match outcome {
            Once::First(committed) => Ok(committed),
            Once::Repeat(answer) => Ok(Self::repeated(reader, collection, Vec::new(), answer).await?.value),
        }
    }

    /// Leaves only the attributes and files that the request itself sent.
    pub fn keep_only(&mut self, change: &Change) {
        self.batch.attributes = Attributes::default();
        self.batch.attributes.merge(&change.attributes);
        self.files.retain(|entry| self.sent.binary_search(&entry.name).is_ok());
        for FileEntry { name, file, .. } in &mut self.files {
            file.attributes = Attributes::default();
            change.files.get(name).inspect(|description| file.attributes.merge(&description.attributes));
        }
    }
}
