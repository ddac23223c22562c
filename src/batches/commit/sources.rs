//! Files that a commit takes from other batches.
//!
//! Their bytes are copied into its own pack, so no two batches share any. A move also plans a version of the source,
//! and that joins the commit's write.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;

use super::{
    Commit, Committer, Edit, Mode,
    plan::{self, Files, Incoming},
    record,
};
use crate::{
    batches::{At, Layout, Mutation, Query, Selection, Turn},
    blobs::Staging,
    db::Write,
    error::{Error, Missing, Refusal, Result},
    log,
    memory::Reservation,
    model::{Action, Address, Blob, Digest, Event, FileName, OtherBatch, Precondition, Version, limits},
    schema::{FILES, HEADS, LifeNumber, NAMES},
};

/// A commit that has lost this often asks the other writers of its sources to wait.
const PATIENT_ATTEMPTS: u64 = 3;

/// One batch that files are taken from.
pub struct Source {
    pub address: Address,
    files: Vec<Taken>,
}

struct Taken {
    /// Its name in the destination.
    target: FileName,
    name: FileName,
    life: LifeNumber,
    /// The version that was read, and the one that wrote the file's row.
    version: Version,
    written_in: Version,
    blob: Blob,
    remove: bool,
}

impl Source {
    /// Returns the contents that are taken, by the life that has them.
    pub fn contents(&self) -> HashMap<LifeNumber, HashSet<Digest>> {
        self.files.iter().map(|taken| (taken.life, taken.blob.blake3)).into_grouping_map().collect()
    }

    pub fn moved_contents(&self) -> impl Iterator<Item = Digest> {
        self.files.iter().filter(|taken| taken.remove).map(|taken| taken.blob.blake3)
    }

    pub fn gives_up_any(&self) -> bool {
        self.files.iter().any(|taken| taken.remove)
    }
}

/// What one attempt has found in the sources.
#[derive(Default)]
pub struct Taking {
    /// Each file as its source has it, by its name in the destination.
    pub originals: Files,
    /// For each source, its new version if it gives files up.
    removals: Vec<Option<Mutation>>,
}

impl Taking {
    pub fn moves_any(&self) -> bool {
        self.removals.iter().any(Option::is_some)
    }
}

impl Committer {
    /// Copies the files that an edit takes from other batches into its staging.
    pub(super) async fn fetch_sources(&self, edit: &Edit, staging: &mut Staging) -> Result<Vec<Source>> {
        let mut wanted = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for (target, from) in edit.change.sources() {
            let collection = from.collection.as_ref().unwrap_or(&edit.collection);
            if staging.has(target) {
                return Err(Refusal::Invalid.because(format!("{target} is both uploaded and taken from a batch")));
            } else if from.remove && *collection == edit.collection && Some(&from.batch) == edit.batch.as_ref() {
                return Err(Refusal::Invalid.because(format!("{target} would be moved within its batch; use rename")));
            }
            let file = (from.name.as_ref().unwrap_or(target), (target, from.remove));
            wanted.entry((collection, &from.batch)).or_default().entry(from.version).or_default().push(file);
        }
        if wanted.values().map(BTreeMap::len).sum::<usize>() > limits::SOURCE_BATCHES {
            let detail = format!("a change may take files from at most {} versions of batches", limits::SOURCE_BATCHES);
            return Err(Refusal::TooLarge.because(detail));
        }
        let mut sources = Vec::new();
        for ((collection, batch), versions) in wanted {
            let mut source = Source { address: Address::new(collection.clone(), batch.clone()), files: Vec::new() };
            for (version, files) in versions {
                let at = version.map_or(At::Current, At::Version);
                self.fetch(&mut source, at, files, staging).await?;
            }
            sources.push(source);
        }
        Ok(sources)
    }

    /// `files` has each name in the source, with a name in the destination and whether it is moved there.
    async fn fetch(
        &self,
        source: &mut Source,
        at: At,
        files: Vec<(&FileName, (&FileName, bool))>,
        staging: &mut Staging,
    ) -> Result<()> {
        let Address { collection, batch, .. } = &source.address;
        let targets = files.into_iter().into_group_map();
        let query =
            Query { batch: batch.clone(), at, files: Selection::named(targets.keys().copied().cloned().collect()) };
        let reading = self.reader.look_up(collection, &query, |_| None).await?;
        let found = reading.files.clone();
        let life = reading.life;
        let version = reading.batch.version;
        let (mut download, mut open) =
            self.downloads.begin(collection, vec![query], reading.map(|reading| vec![reading]), Layout::Joined).await?;
        for entry in &found.entries {
            let blob = entry.file.blob;
            let mut rest = blob.size;
            while rest > 0
                && let Some(piece) = download.next(&mut open, rest.try_into().unwrap_or(usize::MAX)).await?
            {
                rest -= piece.len() as u64;
                staging.write(&piece).await?;
            }
            let (first, _) = targets[&entry.name][0];
            staging.end_file(first.clone(), None).await?;
            let staged = staging.files[first].clone();
            if staged.blob != blob {
                return Err(
                    Refusal::Damaged.because(format!("the file {} of {batch} is damaged; upload it again", entry.name))
                );
            }
            for &(target, remove) in &targets[&entry.name] {
                staging.add(target.clone(), staged.clone()).await?;
                let name = entry.name.clone();
                source.files.push(Taken {
                    target: target.clone(),
                    name,
                    life,
                    version,
                    written_in: entry.version,
                    blob,
                    remove,
                });
            }
        }
        Ok(())
    }

    /// Reads the sources as they are now. It returns `None` if one changed while it was read.
    pub(super) async fn take(
        &self,
        commit: &Commit<'_>,
        (attempts, turns): (u64, &[Turn<'_>]),
        memory: &mut Reservation,
    ) -> Result<Option<Taking>> {
        for turn in turns.iter().filter(|_| attempts > PATIENT_ATTEMPTS) {
            turn.retry_until_done().await?;
        }
        let mut taking = Taking::default();
        for source in &commit.sources {
            self.reread_copies(source, &mut taking.originals).await?;
            let mut removal = None;
            if source.gives_up_any() {
                removal = self.plan_removal(commit, source, &mut taking.originals, memory).await?;
                if removal.is_none() {
                    return Ok(None);
                }
            }
            taking.removals.push(removal);
        }
        Ok(Some(taking))
    }

    /// What has been erased or redacted while its bytes were copied must not live on in the copy.
    async fn reread_copies(&self, Source { address, files }: &Source, originals: &mut Files) -> Result<()> {
        let copied = files.iter().filter(|taken| !taken.remove).collect_vec();
        let table = FILES.of(address);
        let slots = copied.iter().map(|taken| table.under(&taken.written_in).at(&taken.name)).collect_vec();
        let (head, rows) = self.db.get((HEADS.of(address).only(), slots)).await?;
        let head = head.unwrap_or_default();
        let life = head.check_visible(address, self.clock.now())?;
        for (taken, row) in copied.into_iter().zip(rows) {
            let row = row.filter(|_| life.number == taken.life && life.keeps_version(taken.version));
            let row = row.ok_or_else(|| Error::Missing(vec![Missing::file(&address.batch, &taken.name)]))?;
            originals.insert(taken.target.clone(), life.file(taken.written_in, row));
        }
        Ok(())
    }

    async fn plan_removal(
        &self,
        commit: &Commit<'_>,
        Source { address, files }: &Source,
        originals: &mut Files,
        memory: &mut Reservation,
    ) -> Result<Option<Mutation>> {
        let moved = files.iter().filter(|taken| taken.remove).collect_vec();
        let mut edit = Edit::new(address.clone(), Mode::Amend, Precondition::default());
        edit.change.remove = moved.iter().map(|taken| taken.name.clone()).sorted().dedup().collect();
        let names = &edit.change.remove;
        let rows = |_, life| names.iter().map(|name| NAMES.of_life(address, life).at(name)).collect_vec();
        let ((), mut heads) = self.heads.get_with((), std::slice::from_ref(address), rows).await?;
        let (head, versions) = heads.remove(0);
        let Some(mut mutation) = self.heads.begin(address, &head).await? else { return Ok(None) };
        let life = mutation.visible()?.number;
        let Some(mut loaded) = self.load((&edit, names), memory, &mutation, versions).await? else { return Ok(None) };
        for Taken { target, name, version, blob, life: read_life, .. } in moved {
            let current = loaded.files.get(name).filter(|current| current.file.blob == *blob && life == *read_life);
            let outdated = || format!("{name} is no longer in the batch {} as version {version} had it", address.batch);
            originals
                .insert(target.clone(), current.ok_or_else(|| Refusal::Conflict.because(outdated()))?.file.clone());
        }
        let actor = &commit.origin.actor;
        let changes = plan::plan(actor, &edit, Incoming::NONE, &mut loaded, &mut mutation)?;
        record::record(&mut mutation, &loaded, &changes, actor, &edit.change);
        Ok(Some(mutation))
    }
}

impl Commit<'_> {
    /// Logs the copies on both sides, and adds the sources' new versions to the destination's write.
    pub(super) fn record_taking(&self, taking: Taking, destination: &mut Mutation) {
        let actor = &self.origin.actor;
        let other = |Address { collection, batch, .. }: &Address, version, moved| {
            Some(OtherBatch { collection: collection.clone(), batch: batch.clone(), version, moved })
        };
        let mut write = Write::default();
        for (Source { address, files }, mut removal) in self.sources.iter().zip(taking.removals) {
            for ((version, moved), files) in files.iter().into_group_map_by(|taken| (taken.version, taken.remove)) {
                let from = other(address, version, moved);
                let arrival = destination.event(Action::Copy, actor).naming(files.iter().map(|taken| &taken.target));
                destination.record(arrival.with(|facts| facts.from = from));

                let departure = match &removal {
                    Some(removal) => removal.event(Action::Copy, actor),
                    None => Event::new(Action::Copy, actor, destination.now).about(&address.batch, Some(version)),
                };
                let to = other(&destination.address, destination.life().version, moved);
                let departure =
                    departure.naming(files.iter().map(|taken| &taken.name).unique()).with(|facts| facts.to = to);
                match &mut removal {
                    Some(removal) => removal.record(departure),
                    None => log::record(&mut write, &address.collection, departure),
                }
            }
            removal.into_iter().for_each(|removal| write.join(removal.into_write()));
        }
        destination.write.join(write);
    }
}
