//! Writing a version: load the rows that it touches, plan, publish the new bytes, and commit in one write.
//! After a lost race the same steps run again on the same spool.

mod annotations;
mod append;
mod checksums;
mod edit;
mod folders;
mod healing;
mod load;
mod pack;
mod plan;
mod record;
mod retention;
mod sources;

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::Arc,
};

use async_trait::async_trait;
use itertools::Itertools;
use tokio::sync::Mutex;

pub use self::edit::{Committed, Edit, Mode, check_batch_tag, check_file_tag};
use self::{
    load::Loaded,
    plan::{Changes, Incoming},
    sources::{Source, Taking},
};
use super::{Annotations, Damage, Downloads, Heads, Mutation, Reader, Remover, Turn, no_batch};
use crate::{
    blobs::{Blobs, Published, Staging},
    collections::{self, Collections, trash_delay_of},
    db::{Db, Plan, Seen, Write},
    error::{Refusal, Result},
    index::Durability,
    media::Decoders,
    memory::Reserved,
    model::{Address, BatchId, Clock, Digest, FileEntry, FileName, Invalid, Location, Origin, Policy, Version},
    packs,
    receipts::{Once, Receipt, Receipts},
    schema::{COLLECTIONS, CollectionRow, FILES, LAST_SERIAL, NAMES},
    uploads::{Attached, Uploads},
};

pub struct Committer {
    pub db: Db,
    pub clock: Clock,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
    pub collections: Arc<Collections>,
    pub uploads: Arc<Uploads>,
    pub reader: Arc<Reader>,
    pub downloads: Arc<Downloads>,
    pub remover: Arc<Remover>,
    pub damage: Arc<Damage>,
    pub annotations: Annotations,
    pub receipts: Receipts,
    pub decoders: Arc<Decoders>,
    pub screen: Arc<dyn Screen>,
}

/// Sees the bytes of every commit, however they have come, before any is stored.
#[async_trait]
pub trait Screen: Send + Sync {
    async fn check(&self, origin: &Origin, edit: &Edit, staging: &mut Staging) -> Result<()>;
}

/// What stays the same in all attempts at a commit.
struct Commit<'a> {
    origin: &'a Origin,
    edit: &'a Edit,
    receipt: &'a Receipt<'a>,
    attached: Vec<Attached>,
    sources: Vec<Source>,
    /// The files that the new version has because the edit names them.
    named: Vec<FileName>,
    /// Those, and the others whose present state matters.
    touched: Vec<FileName>,
}

/// What one attempt leaves for the next.
struct Progress {
    staging: Staging,
    attempts: u64,
    pack: Option<Published>,
    /// The spool has become a pack, and another pack needs a copy.
    is_sealed: bool,
    /// The stored blobs that this commit has read back, and so may stand in for uploaded ones.
    checked: HashSet<Location>,
    healings: u32,
    healed: HashSet<Digest>,
    serial: Option<BatchId>,
    /// The memory that it has reserved for the annotations of copied files.
    annotation_bytes: u64,
}

enum Step {
    Committed(Box<Committed>),
    /// Someone has used the serial number as an id of their own.
    SerialIsTaken,
    /// The upload may heal the batch. These of its files were found damaged just now.
    Heal(Vec<(FileName, Location, packs::Error)>),
}

impl Committer {
    /// Refuses what can be refused before the body is read, and returns the policy to read it under.
    pub async fn admit(&self, origin: &Origin, edit: &Edit) -> Result<Policy> {
        let collection = self.db.get(COLLECTIONS.rows().at(&edit.collection).watched()).await?;
        let policy = collections::policy_for_write(&edit.collection, &collection, origin)?;
        let Some(batch) = edit.batch.clone().filter(|_| !edit.precondition.is_empty()) else { return Ok(policy) };

        let address = Address::new(edit.collection.clone(), batch);
        let name = |_, life| edit.subject.as_ref().map(|name| NAMES.of_life(&address, life).at(name));
        let ((), mut heads) = self.heads.get_with((), std::slice::from_ref(&address), name).await?;
        let (head, version) = heads.remove(0);
        let head = head.value.unwrap_or_default();
        let life = head.visible(self.clock.now());
        let slot = life.and(version.flatten()).zip(edit.subject.clone()).map(|key| FILES.of(&address).at(&key));
        let file = self.db.get(slot).await?.flatten().map(Into::into);
        match edit.check_precondition(&address, life, file.as_ref()) {
            // A repeat no longer meets the precondition that its original met.
            Err(refusal) if !self.receipts.has_any(origin, &edit.collection).await? => Err(refusal),
            _ => Ok(policy),
        }
    }

    pub async fn commit(&self, origin: &Origin, edit: &Edit, staging: Staging) -> Result<Reserved<Committed>> {
        let receipt = self.receipts.of(origin, &edit.collection, || {
            let files = staging.files.iter().map(|(name, file)| (name, (file.blob.blake3, file.modified_at)));
            (edit, files.collect::<BTreeMap<_, _>>())
        });
        let progress = Mutex::new(Progress {
            staging,
            attempts: 0,
            pack: None,
            is_sealed: false,
            checked: HashSet::new(),
            healings: 0,
            healed: HashSet::new(),
            serial: None,
            annotation_bytes: 0,
        });
        // Passed by value, this large future would be held twice, and copied with every request.
        let outcome = receipt.once(pin!(self.run(origin, edit, &receipt, &progress))).await;
        let Progress { staging, pack, healed, .. } = progress.into_inner();
        let attached = edit.change.files.iter().filter(|(_, file)| file.has_content()).map(|(name, _)| name);
        let sent = staging.files.keys().merge(attached).dedup().cloned().collect();
        let is_healed = |name: &&FileName| healed.contains(&staging.files[*name].blob.blake3);
        let healed = staging.files.keys().filter(|_| !healed.is_empty()).filter(is_healed).cloned().collect();
        let committed = match outcome {
            Ok(Once::First(committed)) => staging.work.holding(committed),
            Ok(Once::Repeat(answer)) => {
                self.blobs.release(pack).await;
                let names = edit.named(&staging.files).into_iter().cloned().collect();
                drop(staging);
                Committed::repeated(&self.reader, &edit.collection, names, answer).await?
            }
            Err(error) => return self.blobs.settle(pack, Err(error)).await,
        };
        Ok(committed.map(|committed| Committed { sent, healed, ..committed }))
    }

    async fn run(
        &self,
        origin: &Origin,
        edit: &Edit,
        receipt: &Receipt<'_>,
        progress: &Mutex<Progress>,
    ) -> Result<Committed> {
        receipt.check_unused().await?;
        let commit = self.prepare(origin, edit, receipt, &mut progress.lock().await.staging).await?;
        let moved_from = commit.sources.iter().filter(|source| source.gives_up_any());
        let turns = moved_from.map(|source| self.heads.turn(&source.address)).collect_vec();
        let outcome = self.remover.making_room(&edit.collection, || self.land(&commit, &turns, progress)).await;
        for turn in turns {
            turn.end().await;
        }
        outcome
    }

    /// Does the work that needs no head, and so is done once.
    async fn prepare<'a>(
        &self,
        origin: &'a Origin,
        edit: &'a Edit,
        receipt: &'a Receipt<'a>,
        staging: &mut Staging,
    ) -> Result<Commit<'a>> {
        let change = &edit.change;
        let attached = self.uploads.attach(&origin.actor, &edit.collection, change, staging).await?;
        let has_sources = change.sources().next().is_some();
        let sources = if has_sources { Box::pin(self.fetch_sources(edit, staging)).await? } else { Vec::new() };
        checksums::check_uploaded(change, staging).await?;
        staging.probe_media(&self.decoders).await?;
        let named = edit.named(&staging.files).into_iter().cloned().collect_vec();
        if edit.mode == Mode::Replace && named.is_empty() {
            let detail = "the upload holds no files; to remove a batch's files, list them under remove in a PATCH";
            return Err(Refusal::Invalid.because(detail));
        }
        self.screen.check(origin, edit, staging).await?;
        let touched = named.iter().chain(&change.remove).chain(change.rename.keys()).chain(&edit.subject);
        let touched = touched.sorted().dedup().cloned().collect_vec();
        staging.work.grow_to(load::footprint_of_names(&touched)).await?;
        Ok(Commit { origin, edit, receipt, attached, sources, named, touched })
    }

    /// `turns` are those of the batches that files are moved from.
    async fn land(&self, commit: &Commit<'_>, turns: &[Turn<'_>], progress: &Mutex<Progress>) -> Result<Committed> {
        loop {
            let address = self.address_for(commit.edit, &mut *progress.lock().await).await?;
            let rows = |life| {
                let names = NAMES.of_life(&address, life);
                let names = commit.touched.iter().map(|name| names.at(name)).collect_vec();
                (COLLECTIONS.rows().at(&address.collection).watched(), names)
            };
            let attempt = |mutation, (collection, names)| async move {
                self.attempt((commit, turns), &mut *progress.lock().await, mutation, collection, names).await
            };
            let step = self.heads.mutate_with(&address, rows, attempt).await?;
            let mut progress = progress.lock().await;
            match step {
                Step::Committed(committed) => return Ok(*committed),
                Step::SerialIsTaken => {
                    progress.serial = None;
                    self.blobs.release(progress.pack.take()).await;
                }
                Step::Heal(found) => Box::pin(self.heal(&address, &commit.origin.actor, &mut progress, found)).await?,
            }
        }
    }

    async fn address_for(&self, edit: &Edit, progress: &mut Progress) -> Result<Address> {
        let batch = match edit.batch.as_ref().or(progress.serial.as_ref()) {
            Some(batch) => batch.clone(),
            None => progress.serial.insert(self.next_serial(edit).await?).clone(),
        };
        Ok(Address::new(edit.collection.clone(), batch))
    }

    /// It has ten digits, so that ids sort in the order that they were given out. No number is given twice.
    async fn next_serial(&self, edit: &Edit) -> Result<BatchId> {
        let plan = || async {
            // The commit that uses the number comes later in the log, and its sync covers this write too.
            let mut write = Write::default().with(Durability::Deferred);
            write.add(LAST_SERIAL.of(&edit.collection).only(), 1);
            Ok(Plan::Write(write, ()))
        };
        let ((), sums) = self.db.transact_with_sums(plan).await?;
        Ok(BatchId::stored(&format!("{:010}", sums[0])))
    }

    async fn attempt(
        &self,
        (commit, turns): (&Commit<'_>, &[Turn<'_>]),
        progress: &mut Progress,
        mut mutation: Mutation,
        collection: Seen<CollectionRow>,
        names: Vec<Option<Version>>,
    ) -> Result<Plan<Step>> {
        let Commit { origin, edit, .. } = *commit;
        self.check_still_possible(commit, progress).await?;
        if edit.batch.is_none() && mutation.before.last_version > 0 {
            return Ok(Plan::Done(Step::SerialIsTaken));
        }
        let policy = collections::policy_for_write(&edit.collection, &collection, origin)?;
        let unfit = |Invalid(detail)| Refusal::BadAttribute.because(detail);
        let attributes = &policy.attributes.convert(&edit.change.attributes).map_err(unfit)?;
        let memory = &mut progress.staging.work;
        let Some(mut loaded) = self.load((edit, &commit.touched), memory, &mutation, names).await? else {
            return Ok(Plan::Again);
        };
        if !origin.may_overwrite {
            Box::pin(self.check_own(commit, attributes, &mutation, &loaded)).await?;
        }
        let subject = edit.subject.as_ref().and_then(|name| loaded.files.get(name));
        edit.check_precondition(&mutation.address, mutation.visible().ok(), subject.map(|entry| &entry.file))?;
        let mut taking = Taking::default();
        if !commit.sources.is_empty() {
            let Some(found) = Box::pin(self.take(commit, (progress.attempts, turns), memory)).await? else {
                return Ok(Plan::Again);
            };
            taking = found;
        }
        collections::enter(&mut mutation.write, &edit.collection, &collection, origin, mutation.now);
        if mutation.visible().is_err() {
            check_can_begin(edit, &progress.staging, &mutation.address)?;
            policy.attributes.check_complete(attributes).map_err(unfit)?;
            mutation.trash_if_expired(&trash_delay_of(collection.value.as_ref()));
            mutation.begin_life();
            retention::begin(&mut mutation, &policy);
        }

        let incoming =
            Incoming { staged: &progress.staging.files, originals: &taking.originals, attributes: Some(attributes) };
        let mut changes = plan::plan(&origin.actor, edit, incoming, &mut loaded, &mut mutation)?;
        if !origin.may_overwrite {
            commit.check_only_adds(&loaded, &changes)?;
        }
        self.check_folders(&mutation, &loaded, &changes).await?;
        if let Some(found) = self.find_damage(progress, &mutation, &changes).await? {
            return Ok(Plan::Done(Step::Heal(found)));
        }
        self.check_stored(&edit.change, &changes).await?;
        mutation.released_bytes = commit.attached.iter().map(|attached| attached.upload.length).sum();
        // What only removes, or changes retention, must work in a full collection too.
        if !progress.staging.files.is_empty() || edit.change.adds_anything() {
            mutation.quota = self.collections.quota(&edit.collection, &policy).await?;
        }
        let has_carried = !commit.sources.is_empty()
            && Box::pin(self.carry_annotations(&commit.sources, &mut mutation, progress)).await?;
        self.store_new_blobs(progress, &mut changes, &mut mutation).await?;
        if !changes.files.is_empty() && progress.staging.files.values().any(|staged| !staged.is_probed) {
            let life = mutation.life_mut();
            life.described_to = life.described_to.or(Some(life.version));
        }
        let changed = record::record(&mut mutation, &loaded, &changes, &origin.actor, &edit.change);
        record::list_files(&mut mutation, &changes, policy.index_content);
        mutation.check_quota(0)?;

        let committed = Committed::new(mutation.batch(), named_files(commit, loaded, changes, &mutation), changed);
        if changed || has_carried || taking.moves_any() {
            commit.record_taking(taking, &mut mutation);
        } else if !commit.receipt.is_wanted() && commit.attached.is_empty() {
            return Ok(Plan::Done(Step::Committed(committed.into())));
        }
        commit.receipt.record(&mut mutation.write, committed.answer());
        commit.attached.iter().for_each(|attached| self.uploads.consume(&mut mutation.write, attached));
        Ok(mutation.finish(Step::Committed(committed.into())))
    }

    /// Looks at what an earlier attempt's write expected beside the head, and may have been lost on.
    async fn check_still_possible(&self, commit: &Commit<'_>, progress: &mut Progress) -> Result<()> {
        progress.attempts += 1;
        if progress.attempts > 1 {
            commit.receipt.check_unused().await?;
            self.uploads.check_unused(&commit.attached).await?;
        }
        if let Some(pack) = &progress.pack
            && !self.blobs.is_pending(pack).await?
        {
            self.blobs.release(progress.pack.take()).await;
        }
        Ok(())
    }
}

fn check_can_begin(edit: &Edit, staging: &Staging, address: &Address) -> Result<()> {
    if staging.files.is_empty() && edit.mode == Mode::Amend {
        return Err(no_batch(address));
    } else if staging.files.is_empty() && edit.change.attributes.is_empty() && edit.change.files.is_empty() {
        let advice = "send each as a part with a file name, as curl -F file=@a.jpg does";
        return Err(Refusal::Invalid.because(format!("the upload holds no files; {advice}")));
    }
    Ok(())
}

fn named_files(commit: &Commit, loaded: Loaded, changes: Changes, mutation: &Mutation) -> Vec<FileEntry> {
    let version = mutation.life().version;
    let mut stored = loaded.files;
    let mut written = changes.files;
    let entry = |name: &FileName| match written.remove(name) {
        Some(file) => Some(FileEntry { name: name.clone(), version, file: file? }),
        None => stored.remove(name),
    };
    commit.named.iter().filter_map(entry).collect()
}
