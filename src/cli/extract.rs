//! Copies blobs out of their packs into local files. Neighbours share a read.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use itertools::Itertools;
use tokio::runtime::Handle;

use super::{
    exit::Failure,
    folder::{Existing, Target, cannot_write},
};
use crate::{
    model::{Blob, Digest, Location, Time},
    packs::{self, ContentBuilder, Packs},
    threads::blocking,
};

const RUNS_AT_ONCE: usize = 8;
const RUN_FILES: usize = 500;
const RUN_BYTES: u64 = 4 << 20;

pub struct Extraction {
    pub target: Target,
    pub blob: Blob,
    pub location: Option<Location>,
    pub modified_at: Time,
}

/// The bytes of some blobs, one after another.
struct Source {
    pieces: BoxStream<'static, packs::Result<Bytes>>,
    piece: Bytes,
}

/// Gives the size of each file that is now in place, or what went wrong. A different file that is already there stays.
pub fn extract(packs: &Packs, mut files: Vec<Extraction>) -> impl Stream<Item = anyhow::Result<u64>> {
    files.sort_by_key(|file| file.location);
    let runs = files.into_iter().peekable().batching(|files| {
        let mut bytes = 0;
        let fits = |file: &Extraction| {
            let is_first = bytes == 0;
            bytes += file.blob.size;
            is_first || bytes <= RUN_BYTES
        };
        Some(files.peeking_take_while(fits).take(RUN_FILES).collect_vec()).filter(|run| !run.is_empty())
    });
    let work = move |run| {
        let packs = packs.clone();
        blocking(move || stream::iter(extract_run(&packs, run)))
    };
    stream::iter(runs).map(work).buffered(RUNS_AT_ONCE).flatten()
}

fn extract_run(packs: &Packs, run: Vec<Extraction>) -> Vec<anyhow::Result<u64>> {
    let mut outcomes = Vec::new();
    let mut wanted = VecDeque::new();
    for file in run {
        match file.is_wanted() {
            Ok(true) => wanted.push_back(file),
            other => outcomes.push(other.map(|_| file.blob.size)),
        }
    }
    if wanted.len() > 1 {
        let mut source = Source::of(packs, &wanted);
        while let Some(file) = wanted.pop_front_if(|file| file.write(&mut source).is_ok()) {
            outcomes.push(Ok(file.blob.size));
        }
    }
    // Neighbours that share a read fail together, so the rest go one by one.
    outcomes.extend(wanted.iter().map(|file| file.write(&mut Source::of(packs, [file])).map(|()| file.blob.size)));
    outcomes
}

impl Source {
    fn of<'a>(packs: &Packs, files: impl IntoIterator<Item = &'a Extraction>) -> Self {
        let mut content = ContentBuilder::default();
        files.into_iter().for_each(|file| content.blob(file.blob, file.location));
        let size = content.size();
        Self { pieces: packs.read(Arc::new(content.finish()), 0..size), piece: Bytes::new() }
    }

    fn take(&mut self, max_bytes: u64) -> anyhow::Result<Bytes> {
        if self.piece.is_empty() {
            self.piece = Handle::current().block_on(self.pieces.try_next())?.context("it has no place in a pack")?;
        }
        Ok(self.piece.split_to(max_bytes.min(self.piece.len() as u64) as usize))
    }
}

impl Extraction {
    fn is_wanted(&self) -> anyhow::Result<bool> {
        match self.target.existing(self.blob.size, self.blob.blake3)? {
            Existing::Different => bail!("{:?} is already there, and differs", self.target.path),
            existing => Ok(existing == Existing::Nothing),
        }
    }

    fn write(&self, source: &mut Source) -> anyhow::Result<()> {
        let mut partial = self.target.open_partial(self.blob.blake3)?;
        let mut hasher = blake3::Hasher::new();
        let mut copy = || {
            partial.clear()?;
            while let left @ 1.. = self.blob.size - hasher.count() {
                let piece = source.take(left)?;
                hasher.update(&piece);
                partial.write(&piece)?;
            }
            let is_sound = Digest::from(hasher.finalize()) == self.blob.blake3;
            ensure!(is_sound, Failure::Damage("it does not match its BLAKE3".into()));
            Ok(())
        };
        copy().inspect_err(|_| partial.discard()).with_context(|| cannot_write(&self.target.path))?;
        partial.finish(self.modified_at, false)
    }
}
