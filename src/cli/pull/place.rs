//! Gives files their names, never one over another of the same pull, as a disk that ignores case would have it.

use std::collections::HashMap;

use anyhow::{Context, bail};
use parking_lot::Mutex;

use crate::{
    cli::{
        client::RemoteFile,
        exit::PartialFailures,
        folder::{Partial, Target},
    },
    model::FileName,
};

pub struct Wanted {
    pub file: RemoteFile,
    pub target: Target,
}

#[derive(Default)]
pub struct Placer {
    overwrite: bool,
    /// The local files that are right, each with the stored one that it is.
    owners: Mutex<HashMap<(u64, u64), FileName>>,
    pub failures: Mutex<PartialFailures>,
    /// How many files it has placed, and their size.
    pub placed: Mutex<(u64, u64)>,
}

fn check_free(owners: &HashMap<(u64, u64), FileName>, target: &Target) -> anyhow::Result<()> {
    match target.identity().and_then(|identity| owners.get(&identity)) {
        Some(owner) => bail!("this disk takes its name for {owner}; pass --portable"),
        None => Ok(()),
    }
}

impl Placer {
    pub fn new(overwrite: bool) -> Self {
        Self { overwrite, ..Self::default() }
    }

    /// Notes that a file is there already.
    pub fn keep(&self, Wanted { file, target }: &Wanted) {
        self.owners.lock().extend(target.identity().map(|identity| (identity, file.name.clone())));
    }

    pub fn check_free(&self, target: &Target) -> anyhow::Result<()> {
        check_free(&self.owners.lock(), target)
    }

    pub fn place(&self, Wanted { file, target }: &Wanted, partial: Partial) -> anyhow::Result<()> {
        let mut owners = self.owners.lock();
        check_free(&owners, target).inspect_err(|_| partial.discard())?;
        partial.finish(file.modified_at, self.overwrite)?;
        owners.extend(target.identity().map(|identity| (identity, file.name.clone())));
        let (files, bytes) = &mut *self.placed.lock();
        *files += 1;
        *bytes += file.size;
        Ok(())
    }

    pub fn note(&self, file: &RemoteFile, outcome: anyhow::Result<()>) {
        let Err(error) = outcome.with_context(|| format!("{} is left out", file.name)) else { return };
        let is_bad_name = |cause: &std::io::Error| {
            matches!(cause.kind(), std::io::ErrorKind::InvalidFilename | std::io::ErrorKind::InvalidInput)
        };
        let needs_other_name = error.downcast_ref().is_some_and(is_bad_name);
        self.failures.lock().add(if needs_other_name { anyhow::anyhow!("{error:#}; pass --portable") } else { error });
    }
}
