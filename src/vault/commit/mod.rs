//! Writing a version: load the rows that it touches, plan, publish the new bytes, and commit in one write.
//! After a lost race the same steps run again on the same spool.

mod checksums;
mod folders;
mod load;
mod pack;
mod plan;
mod record;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use self::load::Loaded;
pub use self::plan::LINEAGE_BITS;
use super::{
    Address, At, Batch, Error, Origin, Query, Refusal, Result, Selection, Staging, Vault, collections,
    head::{Head, no_batch},
    keys,
    loose::Published,
    receipts::{self, Answer, Receipt},
    staging::check_upload_size,
    uploads::Attached,
};
use crate::model::{Attributes, BatchId, Change, CollectionName, FileEntry, FileName, Policy, Precondition};

/// A request for a new version.
#[derive(Clone, Debug, Serialize)]
pub struct Write {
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
    /// The version has only the files that the write names.
    Replace,
    /// Changes a batch that exists, unless it attaches uploads.
    Amend,
}

pub struct Committed {
    pub batch: Batch,
    /// The files that the write named.
    pub files: Vec<FileEntry>,
    /// `false` where no version was needed.
    pub changed: bool,
}

/// What a commit carries from one attempt to the next.
struct Commit<'a> {
    origin: &'a Origin,
    write: &'a Write,
    staging: Staging,
    attached: Option<Vec<Attached>>,
    pack: Option<Published>,
    /// The spool has become a pack, and another pack needs a copy.
    spool_is_sealed: bool,
}

impl Committed {
    /// A caller who may not read sees only the attributes and files that the request itself sent.
    pub(super) fn shown_to(mut self, origin: &Origin, change: &Change, staging: &Staging) -> Self {
        if origin.may_read {
            return self;
        }
        self.batch.attributes = Attributes::default();
        self.batch.attributes.merge(&change.attributes);
        self.files.retain(|entry| staging.has(&entry.name));
        for FileEntry { name, file, .. } in &mut self.files {
            file.attributes = Attributes::default();
            change.files.get(name).inspect(|description| file.attributes.merge(&description.attributes));
        }
        self
    }
}

impl Write {
    pub fn new(address: &Address, mode: Mode) -> Self {
        let (collection, batch) = (address.collection.clone(), Some(address.batch.clone()));
        let (precondition, change) = Default::default();
        Self { collection, batch, mode, precondition, subject: None, change }
    }

    /// The files that the new version has because the write names them.
    fn named<'a>(&'a self, staging: &'a Staging) -> BTreeSet<&'a FileName> {
        staging.files.keys().chain(self.change.files.keys()).chain(self.change.rename.values()).collect()
    }

    fn check_precondition(&self, address: &Address, loaded: &Loaded) -> Result<()> {
        match &self.subject {
            Some(name) => {
                let tag = loaded.files.get(name).map(|entry| entry.file.blob.blake3.to_string());
                check_tag(&self.precondition, &format!("the file {name}"), tag)
            }
            None => check_batch_tag(&self.precondition, address, &loaded.mutation.before, loaded.is_visible()),
        }
    }
}

pub fn check_batch_tag(precondition: &Precondition, address: &Address, head: &Head, is_visible: bool) -> Result<()> {
    check_tag(precondition, &format!("the batch {}", address.batch), is_visible.then(|| head.version.to_string()))
}

pub fn check_tag(precondition: &Precondition, subject: &str, tag: Option<String>) -> Result<()> {
    if precondition.holds(tag.as_deref()) {
        return Ok(());
    }
    let state = tag.map_or("does not exist".into(), |tag| format!("exists, with the ETag \"{tag}\""));
    Err(Refusal::PreconditionFailed.because(format!("the precondition failed: {subject} {state}")))
}

impl Vault {
    /// Refuses what can be refused before the body is read, and returns the policy to read it under.
    pub async fn admit(&self, origin: &Origin, write: &Write, body_bytes: Option<u64>) -> Result<Policy> {
        check_upload_size(body_bytes.unwrap_or(0), self.settings.max_upload_bytes)?;
        self.spool.check_room(body_bytes.unwrap_or(0))?;
        let receipt_key = receipts::key(origin, &write.collection);
        let mut fetched =
            self.fetch([keys::collection(&write.collection)].into_iter().chain(receipt_key.clone())).await?;
        let collection = fetched.stored(keys::collection(&write.collection))?;
        let (policy, _) = collections::enter(&write.collection, &collection, origin, self.now())?;
        // A repeat no longer meets the precondition that its first try met.
        let is_repeat = receipt_key.is_some() && fetched.raw().is_some();
        let is_conditional = write.precondition.must_match.is_some() || write.precondition.must_not_match.is_some();
        if let Some(batch) = write.batch.clone().filter(|_| is_conditional && !is_repeat) {
            let address = Address::new(write.collection.clone(), batch);
            if let Some(loaded) = self.load(&address, write.subject.iter().collect(), None, false, None).await? {
                write.check_precondition(&address, &loaded)?;
            }
        }
        Ok(policy)
    }

    pub async fn commit(&self, origin: &Origin, write: &Write, staging: Staging) -> Result<Committed> {
        let uploaded: BTreeMap<_, _> =
            staging.files.iter().map(|(name, file)| (name.clone(), (file.blob.blake3, file.modified_at))).collect();
        let mut commit = Commit { origin, write, staging, attached: None, pack: None, spool_is_sealed: false };
        let result = self.run(&mut commit, &(write, uploaded)).await;
        let committed = self.settle(commit.pack.take(), result).await?;
        Ok(committed.shown_to(origin, &write.change, &commit.staging))
    }

    async fn run(&self, commit: &mut Commit<'_>, request: &(impl Serialize + Sync)) -> Result<Committed> {
        let (origin, write) = (commit.origin, commit.write);
        let mut contest = None;
        loop {
            let receipt = self.receipt(origin, &write.collection, request).await?;
            if let Some(answer) = receipt.earlier_answer()? {
                self.release(commit.pack.take()).await;
                let names = write.named(&commit.staging).into_iter().cloned().collect();
                return self.repeat(&write.collection, names, answer).await;
            }
            if commit.attached.is_none() {
                commit.attached = Some(self.attach_uploads(origin, write, &mut commit.staging).await?);
                checksums::check_uploaded(&write.change, &mut commit.staging).await?;
                commit.staging.probe_media().await?;
            }
            let (address, race) = match &mut contest {
                Some(contest) => contest,
                None => {
                    let address = self.address_for(write, &commit.staging).await?;
                    let race = self.turns.race(&address).await;
                    contest.insert((address, race))
                }
            };
            if let Some(committed) = self.attempt(commit, address, &receipt).await? {
                return Ok(committed);
            }
            if write.batch.is_none() && self.begin(address).await?.before.version > 0 {
                // Someone has used this number as an id of their own.
                self.release(commit.pack.take()).await;
                contest = None;
                continue;
            }
            race.lost().await?;
            self.check_attached(commit.attached.as_deref().unwrap_or_default()).await?;
        }
    }

    async fn address_for(&self, write: &Write, staging: &Staging) -> Result<Address> {
        if write.mode == Mode::Replace && write.named(staging).is_empty() {
            let detail = "the upload holds no files; to remove a batch's files, list them under remove in a PATCH";
            return Err(Refusal::Invalid.because(detail));
        }
        let batch = match &write.batch {
            Some(batch) => batch.clone(),
            None => self.next_serial(&write.collection).await?,
        };
        Ok(Address::new(write.collection.clone(), batch))
    }

    /// `None` means that it must be worked out again.
    async fn attempt(
        &self,
        commit: &mut Commit<'_>,
        address: &Address,
        receipt: &Receipt,
    ) -> Result<Option<Committed>> {
        let (origin, write, change) = (commit.origin, commit.write, &commit.write.change);
        let named: Vec<FileName> = write.named(&commit.staging).into_iter().cloned().collect();
        let touched = named.iter().chain(&change.remove).chain(change.rename.keys()).chain(&write.subject).collect();
        let pack = commit.pack.as_ref();
        let Some(mut loaded) = self.load(address, touched, change.restore, write.mode == Mode::Replace, pack).await?
        else {
            return Ok(None);
        };
        if loaded.pack_was_claimed {
            self.release(commit.pack.take()).await;
        }
        if write.batch.is_none() && loaded.mutation.before.version > 0 {
            return Ok(None);
        }
        let (policy, entering) = collections::enter(&write.collection, &loaded.collection, origin, self.now())?;
        write.check_precondition(address, &loaded)?;
        if loaded.mutation.before.exists() && !loaded.is_visible() {
            self.expire(address).await?;
            return Ok(None);
        }
        if !loaded.is_visible() && commit.staging.files.is_empty() {
            if write.mode == Mode::Amend {
                return Err(no_batch(address));
            } else if change.attributes.is_empty() && change.files.is_empty() {
                let advice = "send each as a part with a file name, as curl -F file=@a.jpg does";
                return Err(Refusal::Invalid.because(format!("the upload holds no files; {advice}")));
            }
        }

        let mut plan = plan::plan(write, &commit.staging, &mut loaded, &policy)?;
        self.check_folders(&loaded, &plan).await?;
        self.check_stored(change, &commit.staging, &plan).await?;
        let quota = self.quota(&write.collection, &policy).await?;
        self.store_new_blobs(commit, &mut plan, &mut loaded.mutation, quota).await?;
        let changed = record::record(&mut loaded, &plan, &origin.actor, change);
        let Loaded { mut mutation, mut files, .. } = loaded;
        let version = mutation.head.version;
        for (name, file) in plan.changes {
            files.extend(file.map(|file| (name.clone(), FileEntry { name, version, file })));
        }
        let files: Vec<FileEntry> = named.iter().filter_map(|name| files.remove(name)).collect();
        let batch = Batch::current(address, &mutation.head);

        let mut extras = receipt.record(Answer::version(&batch, files.len(), changed));
        for upload in commit.attached.iter().flatten() {
            extras.extend(upload.consumption(self.now()));
            mutation.released_bytes += upload.length();
        }
        let needs_healing = !mutation.head.damaged_packs.is_empty() && !commit.staging.files.is_empty();
        if changed || !extras.is_empty() {
            mutation.ops.extend(entering.into_iter().chain(extras));
            if !self.apply(mutation).await? {
                return Ok(None);
            }
        }
        commit.pack = None;
        if needs_healing {
            self.heal(address, &origin.actor, &mut commit.staging.draft).await?;
        }
        Ok(Some(Committed { batch, files, changed }))
    }

    /// The first answer again. The request is the same, so it names the same files.
    pub(super) async fn repeat(
        &self,
        collection: &CollectionName,
        names: Vec<FileName>,
        answer: Answer,
    ) -> Result<Committed> {
        let erased = || Refusal::Gone.because("this write was applied, and what it stored has since been erased");
        let Answer::Version { batch, version, changed, created_at, retention, files } = answer else {
            return Err(erased());
        };
        let query = Query { batch, at: At::Version(version), files: Selection::Named(names) };
        match self.resolve(collection, &[query]).await?.readings.remove(0) {
            Ok(reading) if reading.files.entries.len() as u64 == files => {
                let batch = Batch { created_at, retention, ..reading.batch };
                Ok(Committed { batch, files: reading.files.entries.clone(), changed })
            }
            Ok(_) | Err(Error::Refused(..)) => Err(erased()),
            Err(fault) => Err(fault),
        }
    }
}
