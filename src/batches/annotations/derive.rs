//! What a processor has yet to do in a batch, and the storing of its results.

use itertools::Itertools;

use super::{Annotator, check_kinds};
use crate::{
    batches::Mutation,
    collections::policy_of,
    db::Plan,
    error::{Error, Refusal, Result},
    model::{Action, Actor, Address, Annotation, AnnotationKind, FileEntry, HookName, RandomId},
    schema::{ANNOTATIONS, AnnotationKey, AnnotationRow, AnnotationState, COLLECTIONS, FILES, LifeNumber},
};

/// One run of a processor over one life.
#[derive(Clone)]
pub struct Underived {
    pub address: Address,
    pub life: LifeNumber,
    pub processor: HookName,
    pub run: RandomId,
}

pub struct Derived {
    pub entry: FileEntry,
    /// An error says why the processor has given up.
    pub outcome: std::result::Result<Annotation, String>,
}

impl Underived {
    fn key(&self, entry: &FileEntry) -> AnnotationKey {
        (entry.file.blob.blake3, AnnotationKind::stored(self.processor.as_str()))
    }

    fn is_settled_by(&self, row: Option<&AnnotationRow>) -> bool {
        row.is_some_and(|row| match row.state {
            AnnotationState::Failed { run, .. } => run == self.run,
            AnnotationState::Stored { .. } | AnnotationState::Absent => true,
        })
    }
}

impl Annotator {
    /// Returns those of a life's files that the processor has not dealt with.
    pub async fn unsettled(&self, job: &Underived, entries: Vec<FileEntry>) -> Result<Vec<FileEntry>> {
        let table = ANNOTATIONS.of_life(&job.address, job.life);
        let rows = self.db.get(entries.iter().map(|entry| table.at(&job.key(entry))).collect_vec()).await?;
        let unsettled = entries.into_iter().zip(rows).filter(|(_, row)| !job.is_settled_by(row.as_ref()));
        Ok(unsettled.map(|(entry, _)| entry).collect())
    }

    /// Stores results for files of different contents, and returns how many it has recorded as failed. It drops one
    /// whose file has gone meanwhile, or has been annotated or redacted.
    pub async fn store_derived(&self, job: &Underived, results: Vec<Derived>) -> Result<u64> {
        let is_full = |error: &Error| error.refusal() == Some(Refusal::QuotaExceeded);
        match self.try_store(job, &results).await {
            Err(error) if is_full(&error) => {}
            outcome => return outcome,
        }
        let mut failures = 0;
        for result in results {
            failures += match self.try_store(job, std::slice::from_ref(&result)).await {
                Err(error) if is_full(&error) => {
                    self.try_store(job, &[Derived { outcome: Err(error.to_string()), ..result }]).await?
                }
                outcome => outcome?,
            };
        }
        Ok(failures)
    }

    async fn try_store(&self, job @ Underived { address, .. }: &Underived, results: &[Derived]) -> Result<u64> {
        let rows = |_| {
            let file =
                |Derived { entry, .. }: &Derived| FILES.of(address).under(&entry.version).at(&entry.name).presence();
            (COLLECTIONS.rows().at(&address.collection), results.iter().map(file).collect_vec())
        };
        let plan = |mut mutation: Mutation, (collection, files): (_, Vec<Option<()>>)| async move {
            if !mutation.visible().is_ok_and(|life| life.number == job.life) {
                return Ok(Plan::Done(0));
            }
            let policy = policy_of(&address.collection, collection)?;
            mutation.quota = self.collections.quota(&address.collection, &policy).await?;
            let kept = results.iter().zip(files).filter_map(|(result, file)| file.map(|()| result)).collect_vec();
            self.plan_derived(mutation, job, kept).await
        };
        self.remover.making_room(&address.collection, || self.heads.mutate_with(address, rows, plan)).await
    }

    async fn plan_derived(&self, mut mutation: Mutation, job: &Underived, results: Vec<&Derived>) -> Result<Plan<u64>> {
        let mut stored = Vec::new();
        let mut failed = Vec::new();
        for Derived { entry, outcome } in results {
            let key = job.key(entry);
            let (before, other_kinds) = self.row_and_other_kinds(&mutation, &key).await?;
            let fitting = |annotation| check_kinds(other_kinds + 1).map(|()| annotation).map_err(|why| why.to_string());
            let outcome = outcome.as_ref().map_err(String::clone).and_then(fitting);
            match outcome {
                _ if job.is_settled_by(before.as_ref()) => {}
                Ok(annotation) => {
                    mutation.set_annotation(&key, before.as_ref(), Some(annotation));
                    stored.push(&entry.name);
                }
                Err(cause) => {
                    mutation.fail_annotation(&key, before.as_ref(), job.run, cause);
                    failed.push(&entry.name);
                }
            }
        }
        if stored.is_empty() && failed.is_empty() {
            return Ok(Plan::Done(0));
        }
        mutation.check_quota(0)?;
        for (action, names) in [(Action::Annotate, &stored), (Action::AnnotateFailed, &failed)] {
            let event = mutation.event(action, &Actor::server()).naming(names.iter().copied()).with(|facts| {
                facts.hook = Some(job.processor.clone());
                facts
                    .annotations_set
                    .extend((action == Action::Annotate).then(|| AnnotationKind::stored(job.processor.as_str())));
            });
            if !names.is_empty() {
                mutation.record(event);
            }
        }
        Ok(mutation.finish(failed.len() as u64))
    }
}
