//! Processors: commands that turn each new content into an annotation.

use std::{collections::HashSet, mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use itertools::{Either, Itertools};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

use super::{
    Follower, Hook, Progress,
    program::{Exit, Failure, Program, Subject, one_line},
};
use crate::{
    batches::{Annotator, Derived, Downloads, Heads, Underived},
    error::{Error, Refusal},
    log::FeedItem,
    model::{Action, Address, Annotation, Clock, CollectionName, Digest, FileEntry, json, limits},
    threads::joined,
    throttle::Traffic,
};

const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const FILES_AT_ONCE: usize = 1000;
/// Files under way for each slot, so that one which pauses before a retry leaves none idle.
const FILES_PER_SLOT: usize = 4;
/// Results wait this long for others to share their write and their event.
const GATHER_FOR: Duration = Duration::from_secs(1);

pub struct Processor {
    pub program: Arc<Program>,
    pub clock: Clock,
    pub traffic: Traffic,
    pub heads: Arc<Heads>,
    pub downloads: Arc<Downloads>,
    pub annotator: Arc<Annotator>,
}

/// What has kept a file from its annotation.
enum Setback {
    /// No kept version has it any more.
    Gone,
    /// The file is to blame. Only `cause` may be kept apart from it, since `printed` can be of its content.
    File { cause: String, printed: String },
    /// Any other file would fare the same, so none is given up for it.
    Outage(String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.refusal() {
            Some(Refusal::Damaged) => Self::File { cause: "the file is damaged".into(), printed: String::new() },
            _ if error.is_outage() => Self::Outage(error.to_string()),
            _ => Self::Gone,
        }
    }
}

#[async_trait]
impl Follower for Processor {
    fn hook(&self) -> &Hook {
        &self.program.hook
    }

    async fn follow(
        self: Arc<Self>,
        collection: &CollectionName,
        (change, _): &(FeedItem, Digest),
        progress: &Progress,
    ) -> Result<(), String> {
        let Some((batch, version)) = change.batch.clone().zip(change.version) else { return Ok(()) };
        let versions = match change.action {
            Action::Write => version..=version,
            // The batch was passed over while it was gone, a repair has lost the events of its files, or they
            // have other types now.
            Action::Undelete | Action::Restore | Action::Damage | Action::Describe => 0..=version,
            _ => return Ok(()),
        };
        let address = Address::new(collection.clone(), batch);
        let head = self.heads.get(&address).await.map_err(|error| error.to_string())?;
        let Some(life) = head.visible(self.clock.now()) else { return Ok(()) };
        let mut files = self.heads.files_within(&address, life.number, &versions);
        let job = Underived { address, life: life.number, processor: self.hook().name.clone(), run: progress.run() };
        let mut few = Vec::new();
        while let Some(entry) = files.next().await.map_err(|error| error.to_string())? {
            few.extend(self.program.takes(&entry.file.content_type).then_some(entry));
            if few.len() == FILES_AT_ONCE {
                self.settle(&job, mem::take(&mut few), progress).await?;
            }
        }
        self.settle(&job, few, progress).await
    }
}

impl Processor {
    /// Of several files with one content, the others are needed only if the first has gone.
    async fn settle(
        self: &Arc<Self>,
        job: &Underived,
        mut files: Vec<FileEntry>,
        progress: &Progress,
    ) -> Result<(), String> {
        while !files.is_empty() {
            let mut contents = HashSet::new();
            let unsettled = self.annotator.unsettled(job, files).await.map_err(|error| error.to_string())?;
            let firsts;
            (firsts, files) = unsettled.into_iter().partition_map(|entry| {
                if contents.insert(entry.file.blob.blake3) { Either::Left(entry) } else { Either::Right(entry) }
            });
            self.derive_all(job, firsts, progress).await?;
        }
        Ok(())
    }

    async fn derive_all(
        self: &Arc<Self>,
        job: &Underived,
        files: Vec<FileEntry>,
        progress: &Progress,
    ) -> Result<(), String> {
        let mut files = files.into_iter();
        let mut running = JoinSet::new();
        let mut results: Vec<Derived> = Vec::new();
        let mut due = Instant::now() + GATHER_FOR;
        loop {
            for entry in files.by_ref().take(FILES_PER_SLOT * self.hook().concurrency - running.len()) {
                let this = self.clone();
                let job = job.clone();
                running.spawn(async move { (this.derive(&job, &entry).await, entry) });
            }
            if let Ok(Some(ended)) = timeout_at(due, running.join_next()).await {
                match ended.map_err(|_| "it panicked")? {
                    (Ok(annotation), entry) => results.push(Derived { entry, outcome: Ok(annotation) }),
                    (Err(Setback::File { cause, printed }), entry) => {
                        progress.note_error(format!("a file of the batch {}: {cause}", job.address.batch));
                        results.push(Derived { entry, outcome: Err(format!("{cause}. {printed}").trim().into()) });
                    }
                    (Err(Setback::Outage(cause)), _) => {
                        return self.store(job, results, progress).await.and(Err(cause));
                    }
                    (Err(Setback::Gone), _) => {}
                }
            }
            let is_last = running.is_empty() && files.len() == 0;
            let bytes: usize = results.iter().flat_map(|result| &result.outcome).map(|text| text.as_str().len()).sum();
            if is_last
                || Instant::now() >= due
                || results.len() == limits::LISTED_NAMES
                || bytes >= limits::ANNOTATION_BYTES
            {
                self.store(job, mem::take(&mut results), progress).await?;
                due = Instant::now() + GATHER_FOR;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn store(&self, job: &Underived, results: Vec<Derived>, progress: &Progress) -> Result<(), String> {
        if results.is_empty() {
            return Ok(());
        }
        let known_failures = results.iter().filter(|result| result.outcome.is_err()).count() as u64;
        let annotator = self.annotator.clone();
        let own_job = job.clone();
        // A write that others share must not be dropped half-way with this task.
        let storing = tokio::spawn(async move { annotator.store_derived(&own_job, results).await });
        let failures = joined(storing).await.map_err(|error| error.to_string())?;
        if failures > known_failures {
            progress.note_error(format!("a result for the batch {} is past the quota or a limit", job.address.batch));
        }
        progress.count_failures(failures);
        Ok(())
    }

    async fn derive(&self, job: &Underived, entry: &FileEntry) -> Result<Annotation, Setback> {
        for _ in 1..ATTEMPTS {
            match self.attempt(job, entry).await {
                Err(Setback::File { .. }) => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
        self.attempt(job, entry).await
    }

    async fn attempt(
        &self,
        Underived { address, life, .. }: &Underived,
        entry: &FileEntry,
    ) -> Result<Annotation, Setback> {
        let FileEntry { name, file, .. } = entry;
        let Address { collection, batch, .. } = address;
        let slot = self.program.slot().await;
        // Reading the file and starting a process are the server's own work, which no low priority covers.
        self.traffic.lull().await;
        let (download, open) = self.downloads.of_row(address, *life, entry).await?;
        let subject =
            Subject { collection, batch: Some(batch), name, content_type: &file.content_type, blob: file.blob };
        let blame = |cause: String, printed: String| Setback::File { cause, printed };
        match slot.run(&subject, download.pieces(open)).await {
            Ok(Exit { status, output, .. }) if status.success() => {
                json::parse(&output, "its output").map_err(|invalid| {
                    blame("it printed no JSON object of up to 1 MiB".into(), one_line(invalid.0.as_bytes()))
                })
            }
            Ok(Exit { status, errors, .. }) => Err(blame(format!("it ended with {status}"), one_line(&errors))),
            Err(Failure::Input(error)) => Err(error.into()),
            Err(failure @ Failure::System(_)) => Err(Setback::Outage(failure.to_string())),
            Err(failure) => Err(blame(failure.to_string(), String::new())),
        }
    }
}
