//! Redaction: attributes and annotations out of every version of an id, and the names of erased files out of the log.
//!
//! Its write notes the attributes in each life, which hides them from every read. The erase worker rewrites the rows.

mod annotations;

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Heads, Mutation, Span, commit::check_batch_tag, no_batch, purge::remove_from_summaries};
use crate::{
    collections::trash_delay_of,
    db::{Db, Plan, Rest, Write},
    error::{Refusal, Result},
    log::{Log, Named},
    memory::Memory,
    model::{
        Action, Actor, Address, AnnotationKind, CollectionName, ColumnName, FileName, Origin, Precondition, Reason,
        Seq, Summary, Version, limits,
    },
    receipts::{Once, Receipt, Receipts, unfit_receipt},
    schema::{
        ATTRIBUTES, Answer, AttributesRow, COLLECTIONS, Cause, CollectionRow, FILES, HISTORY, Life, NAMES, VERSIONS,
    },
};

/// A life's head holds the redactions that wait for the erase worker.
const WAITING_ATTRIBUTES: usize = 2 * limits::REDACTED_NAMES;
/// How many copies of a blanked entry are held at once.
const COPIES_OF_ENTRY: u64 = 8;

pub struct Redactor {
    pub db: Db,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub log: Log,
    pub receipts: Receipts,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(example = json!({"attributes": ["ssn"], "names": ["purged.jpg"], "reason": "Entered by mistake"}))]
pub struct Redaction {
    /// They leave the batch and its files, in every version.
    pub attributes: BTreeSet<ColumnName>,
    /// Annotations of these kinds leave the files that the id has, and no processor writes them again.
    pub annotations: BTreeSet<AnnotationKind>,
    /// They leave the audit trail. `"*"` means every name that no file has any more.
    #[serde(deserialize_with = "crate::model::json::one_or_many")]
    pub names: BTreeSet<FileName>,
    pub reason: Option<Reason>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Redacted {
    /// The version that it made, or null where the id has no live batch.
    #[schema(value_type = Option<u64>, example = 4)]
    pub version: Option<Version>,
    /// How many entries of the log have lost their detail.
    pub blanked: u64,
    /// The listed attributes that nothing had, as after a typing error or an earlier redaction.
    pub unknown_attributes: Vec<ColumnName>,
}

/// What stays the same in all writes of a redaction.
struct Job<'a> {
    actor: &'a Actor,
    address: &'a Address,
    request: &'a Redaction,
    precondition: &'a Precondition,
    receipt: &'a Receipt<'a>,
    unknown_attributes: Vec<ColumnName>,
}

/// A long log, many receipts or many files take several writes. The last one makes the version.
enum Progress {
    Going(Reached),
    Done(Redacted),
}

#[derive(Default)]
struct Reached {
    entry: Seq,
    blanked: u64,
    /// The last file row whose annotations are redacted.
    file: Option<(Version, FileName)>,
}

impl Redaction {
    fn takes_all_names(&self) -> bool {
        self.names.contains("*")
    }

    fn check(&self) -> Result<()> {
        if self.attributes.is_empty() && self.annotations.is_empty() && self.names.is_empty() {
            return Err(Refusal::Invalid.because("a redaction needs attributes, annotations or names"));
        } else if self.annotations.len() > limits::ANNOTATION_KINDS {
            let detail = format!("a redaction may list at most {} kinds of annotation", limits::ANNOTATION_KINDS);
            return Err(Refusal::TooLarge.because(detail));
        } else if self.attributes.len().max(self.names.len()) > limits::REDACTED_NAMES {
            let most = limits::REDACTED_NAMES;
            return Err(
                Refusal::TooLarge.because(format!("a redaction may list at most {most} attributes and {most} names"))
            );
        }
        Ok(())
    }
}

impl Redactor {
    pub async fn redact(
        &self,
        origin: &Origin,
        address: &Address,
        request: &Redaction,
        precondition: &Precondition,
    ) -> Result<Redacted> {
        request.check()?;
        // The receipt hashes only the count of names, since a name could be guessed from a hash.
        let Redaction { attributes, annotations, names, reason } = request;
        let likeness = || ("redact", &address.batch, attributes, annotations, names.len(), reason, precondition);
        let receipt = &self.receipts.of(origin, &address.collection, likeness);
        let redacting = async {
            let unknown_attributes = self.unknown_attributes(address, attributes.clone()).await?;
            let job = &Job { actor: &origin.actor, address, request, precondition, receipt, unknown_attributes };
            let mut progress = Progress::Going(Reached::default());
            loop {
                progress = match progress {
                    Progress::Going(reached) => self.db.transact(|| self.attempt(job, &reached)).await?,
                    Progress::Done(redacted) => return Ok(redacted),
                }
            }
        };
        match receipt.once(redacting).await? {
            Once::First(redacted) => Ok(redacted),
            Once::Repeat(Answer::Redacted { version, blanked, unknown_attributes }) => {
                Ok(Redacted { version, blanked, unknown_attributes })
            }
            Once::Repeat(_) => Err(unfit_receipt()),
        }
    }

    /// Returns those of the names that no stored row of the id has.
    async fn unknown_attributes(&self, address: &Address, mut names: BTreeSet<ColumnName>) -> Result<Vec<ColumnName>> {
        for life in 1..=self.heads.get(address).await?.last_life {
            let mut rows = self.db.scan(ATTRIBUTES.of_life(address, life).all());
            while !names.is_empty()
                && let Some(entry) = rows.next().await?
            {
                let AttributesRow(attributes) = entry.value()?;
                names.retain(|name| attributes.json(name.as_str()).is_none());
            }
        }
        let mut files = self.db.scan(FILES.of(address).all());
        while !names.is_empty()
            && let Some(entry) = files.next().await?
        {
            let row = entry.value()?;
            names.retain(|name| row.attributes().json(name.as_str()).is_none());
        }
        Ok(names.into_iter().collect())
    }

    /// Makes the reads that are under way look again before they put a name in the log.
    async fn fence_off_reads(&self, collection: &CollectionName) -> Result<()> {
        let plan = || async {
            let seen = self.db.get(COLLECTIONS.rows().at(collection).watched()).await?;
            let Some(row) = seen.value.clone() else { return Ok(Plan::Done(())) };
            let mut write = Write::default();
            write.replace(&seen, CollectionRow { name_redactions: row.name_redactions + 1, ..row });
            Ok(Plan::Write(write, ()))
        };
        self.db.transact(plan).await
    }

    /// The log is searched outside the batch's turn, so other writers go on meanwhile. A name can only come to qualify
    /// through an erasure, so what was found is complete if there has been none since.
    async fn attempt(&self, job: &Job<'_>, reached: &Reached) -> Result<Plan<Progress>> {
        let Job { address, request, .. } = *job;
        let head = self.heads.get(address).await?;
        let is_wanted = |name: &FileName| request.takes_all_names() || request.names.contains(name);
        let named = &if request.names.is_empty() {
            Named::default()
        } else {
            self.fence_off_reads(&address.collection).await?;
            self.log.entries_naming(address, is_wanted, reached.entry).await?
        };
        // A gate's refusal leaves a name under an id that has never had a batch.
        if head.revision == 0 && named.names().next().is_none() {
            return Err(no_batch(address));
        }
        let _memory = self.memory.reserve(COPIES_OF_ENTRY * named.bytes as u64).await?;
        let plan = |mutation: Mutation, collection| async move {
            if mutation.before.erasures != head.erasures {
                return Ok(Plan::Done(None));
            }
            Ok(self.plan(job, mutation, collection, named, reached).await?.map(Some))
        };
        let progress = self.heads.mutate_with(address, |_| COLLECTIONS.rows().at(&address.collection), plan).await?;
        Ok(progress.map_or(Plan::Again, Plan::Done))
    }

    async fn plan(
        &self,
        job @ &Job { actor, address, request, precondition, receipt, .. }: &Job<'_>,
        mut mutation: Mutation,
        collection: Option<CollectionRow>,
        named: &Named,
        reached: &Reached,
    ) -> Result<Plan<Progress>> {
        receipt.check_unused().await?;
        if !self.heads.read_ended(&mut mutation).await? {
            return Ok(Plan::Again);
        }
        check_batch_tag(precondition, address, mutation.visible().ok())?;
        mutation.check_all_erasable()?;
        mutation.trash_if_expired(&trash_delay_of(collection.as_ref()));
        let names = self.names_to_take(&mutation, request, named).await?;
        let has_all_receipts = self.receipts.redact(&mut mutation.write, address).await?;
        let (file, rest) = self.redact_annotations(&mut mutation, &request.annotations, reached.file.as_ref()).await?;
        let is_last = has_all_receipts && named.more_after.is_none() && rest == Rest::None;

        for life in mutation.kept_lives().map(|life| life.number).collect_vec() {
            mutation.turn_to(life);
            if !names.is_empty() {
                // Pruning leaves a name in the summary of the oldest version, and can leave it in a trailer.
                remove_from_summaries(&self.db, &mut mutation, Vec::new(), |name| names.contains(name)).await?;
                mutation.schedule_erasure(Cause::Purge, mutation.now);
            }
            if is_last && !request.attributes.is_empty() {
                hide(&mut mutation, &request.attributes)?;
            }
        }
        mutation.turn_to_head();
        if is_last && mutation.head.life.is_some() {
            mutation.attributes = mutation.attributes.without(|name| request.attributes.contains(name));
            let summary = Summary { attributes: mutation.changed_attributes(), redacted: true, ..Summary::default() };
            mutation.add_version(actor, summary);
        }

        let attributes = request.attributes.iter().filter(|_| is_last).cloned().collect();
        let event = mutation.event(Action::Redact, actor).because(request.reason.as_ref());
        let event = event.with(|facts| {
            facts.attributes_removed = attributes;
            facts.annotations_removed = request.annotations.iter().cloned().collect();
        });
        // Annotations go with the first write, so that one is logged even if no other follows.
        let has_begun_annotations = reached.file.is_none() && file.is_some();
        let events = named.blank(&mut mutation.write, &(&address.collection).into(), &names, &event);
        let blanked = reached.blanked + events.iter().map(|event| event.record.facts.blanked.len() as u64).sum::<u64>();
        events
            .into_iter()
            .filter(|event| is_last || has_begun_annotations || !event.record.facts.blanked.is_empty())
            .for_each(|event| mutation.record(event));
        mutation.head.erasures += 1;
        mutation.schedule_compaction(mutation.now);
        if !is_last {
            return Ok(mutation.finish(Progress::Going(Reached {
                entry: named.more_after.unwrap_or(0),
                blanked,
                file,
            })));
        }
        let version = mutation.head.life.as_ref().map(|life| life.version);
        let unknown_attributes = job.unknown_attributes.clone();
        let answer = Answer::Redacted { version, blanked, unknown_attributes: unknown_attributes.clone() };
        receipt.record(&mut mutation.write, answer);
        Ok(mutation.finish(Progress::Done(Redacted { version, blanked, unknown_attributes })))
    }

    async fn names_to_take(
        &self,
        mutation: &Mutation,
        request: &Redaction,
        named: &Named,
    ) -> Result<BTreeSet<FileName>> {
        let address = &mutation.address;
        let lives = mutation.kept_lives().collect_vec();
        let mut names = request.names.clone();
        if names.remove("*") {
            names.extend(named.names().cloned());
            let oldest = lives.iter().map(|life| VERSIONS.of_life(address, life.number).at(&life.oldest_version));
            for row in self.db.get(oldest.collect_vec()).await?.into_iter().flatten() {
                names.extend(row.summary.removed.into_iter().chain(row.summary.renamed.into_keys()));
            }
        }
        for life in lives {
            for name in self.still_had(address, life, &names).await? {
                if request.names.contains(&name) && name.as_str() != "*" {
                    let place = if mutation.ended.contains_key(&life.number) {
                        "the trash; erase that"
                    } else {
                        "a version; purge it"
                    };
                    return Err(Refusal::Conflict.because(format!("the file {name} is still in {place} first")));
                }
                names.remove(&name);
            }
        }
        Ok(names)
    }

    /// Returns those of the names that some kept version of a life has.
    async fn still_had(&self, address: &Address, life: &Life, names: &BTreeSet<FileName>) -> Result<Vec<FileName>> {
        let table = NAMES.of_life(address, life.number);
        let current = self.db.get(names.iter().map(|name| table.at(name)).collect_vec()).await?;
        let mut had = names
            .iter()
            .zip(current)
            .filter(|(_, version)| version.is_some())
            .map(|(name, _)| name.clone())
            .collect_vec();
        let Some((first, last)) = names.first().zip(names.last()) else { return Ok(had) };
        let mut history = self.db.scan(HISTORY.of_life(address, life.number).all().from(first).through(last));
        while let Some(entry) = history.next().await? {
            let ((name, since), until) = entry.decode()?;
            if names.contains(&name) && life.keeps(Span::ended(since, until)) && had.last() != Some(&name) {
                had.push(name);
            }
        }
        Ok(had)
    }
}

fn hide(mutation: &mut Mutation, attributes: &BTreeSet<ColumnName>) -> Result<()> {
    let life = mutation.life_mut();
    life.redacted.extend(attributes.iter().map(|name| (name.clone(), life.version)));
    if life.redacted.len() > WAITING_ATTRIBUTES {
        return Err(Refusal::Busy.because("earlier redactions of this batch wait for a sweep"));
    }
    life.copied_attributes = life.copied_attributes.take().map(|copy| life.unredacted(life.attributes.version, copy));
    mutation.schedule_erasure(Cause::Prune, mutation.now);
    Ok(())
}
