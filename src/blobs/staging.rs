//! The files of one upload as they arrive: spooled, hashed and typed, but not yet part of anything.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io::Cursor,
    time::Duration,
};

use bytesize::ByteSize;
use itertools::Itertools;
use tokio::time::{Instant, timeout_at};

use crate::{
    error::{Refusal, Result},
    media::{self, Decoders, Probe},
    memory::{Memory, Reservation},
    model::{Blob, FileName, Media, Time, limits},
    packs::{BUFFER_BYTES, Draft, FileSlice, Spool},
    threads::blocking,
    throttle::Flow,
};

/// What an upload gets when the budget has no room for large buffers.
const SMALL_BUFFER_BYTES: usize = 32 << 10;
/// What a staged file takes in memory, apart from its name.
const BYTES_PER_FILE: u64 = 320;
/// The list of files draws on the budget in steps of this size, and the first is free.
const LIST_STEP_BYTES: u64 = 64 << 10;
const LONGEST_PROBING: Duration = Duration::from_secs(5);
const PROBED_BYTES_AT_ONCE: u64 = 16 << 20;

pub struct Staging {
    pub draft: Draft,
    pub files: BTreeMap<FileName, Staged>,
    pub spool: Spool,
    pub max_bytes: u64,
    /// For the work that follows the body: parsing its change document, and the commit.
    pub work: Reservation,
    list: Reservation,
    list_bytes: u64,
    _buffers: Option<Reservation>,
    flow: Flow,
    /// The first bytes of the open file.
    start: Vec<u8>,
    bytes: u64,
}

#[derive(Clone)]
pub struct Staged {
    pub blob: Blob,
    pub content_type: &'static str,
    pub media: Option<Media>,
    pub is_probed: bool,
    /// From an archive's entry.
    pub modified_at: Option<Time>,
}

impl Staged {
    fn awaits(&self, probe: Probe) -> bool {
        !self.is_probed && Probe::of(self.content_type) == probe
    }
}

pub fn check_upload_size(bytes: u64, max_bytes: u64) -> Result<()> {
    if bytes > max_bytes {
        return Err(Refusal::TooLarge.because(format!("an upload may hold at most {}", ByteSize(max_bytes))));
    }
    Ok(())
}

impl Staging {
    /// `expected_bytes` only sizes its buffers.
    pub fn new(spool: &Spool, memory: &Memory, max_bytes: u64, expected_bytes: Option<u64>) -> Self {
        let buffer_bytes = expected_bytes.unwrap_or(u64::MAX).clamp(SMALL_BUFFER_BYTES as u64, BUFFER_BYTES as u64);
        let buffers = memory.try_buffers(2 * buffer_bytes);
        let buffer_bytes = if buffers.is_some() { buffer_bytes as usize } else { SMALL_BUFFER_BYTES };
        Self {
            draft: Draft::with_buffers_of(buffer_bytes, spool.clone()),
            files: BTreeMap::new(),
            spool: spool.clone(),
            max_bytes,
            work: memory.for_work(),
            list: memory.for_intake(),
            list_bytes: 0,
            _buffers: buffers,
            flow: spool.traffic.flow(),
            start: Vec::new(),
            bytes: 0,
        }
    }

    /// Adds to the open file.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.flow.note_bytes();
        self.bytes += bytes.len() as u64;
        check_upload_size(self.bytes, self.max_bytes)?;
        self.start.extend_from_slice(&bytes[..bytes.len().min(media::SNIFF_BYTES - self.start.len())]);
        Ok(self.draft.write(bytes).await?)
    }

    /// Ends the open file, and names it.
    pub async fn end_file(&mut self, name: FileName, modified_at: Option<Time>) -> Result<()> {
        let blob = self.draft.end_blob();
        let content_type = media::content_type(&self.start);
        self.start.clear();
        let probe = Probe::of(content_type);
        let buffered = self.draft.buffered(&blob).filter(|_| probe == Probe::InServer);
        let media = buffered.and_then(|bytes| media::probe(content_type, Cursor::new(bytes)));
        let is_probed = buffered.is_some() || probe == Probe::Nowhere;
        self.add(name, Staged { blob, content_type, media, is_probed, modified_at }).await
    }

    /// Reads the facts of the files that have none yet. What a child cannot do in time is left to a worker.
    pub async fn probe_media(&mut self, decoders: &Decoders) -> Result<()> {
        let files = self.unprobed(Probe::InServer).await?;
        if !files.is_empty() {
            let probed = blocking(|| files.into_iter().map(|(kind, bytes)| media::probe(kind, bytes)).collect()).await;
            self.note_facts(Probe::InServer, probed);
        }
        let mut files = self.unprobed(Probe::InChild).await?.into_iter().peekable();
        let deadline = Instant::now() + LONGEST_PROBING;
        while let Some(first) = files.next() {
            let mut bytes = first.1.size();
            let fits = |(_, file): &(_, FileSlice)| {
                bytes += file.size();
                bytes <= PROBED_BYTES_AT_ONCE
            };
            let few = std::iter::once(first).chain(files.peeking_take_while(fits)).collect();
            let Ok(Ok(Ok(probed))) = timeout_at(deadline, Box::pin(decoders.describe(few))).await else { break };
            self.note_facts(Probe::InChild, probed);
        }
        Ok(())
    }

    async fn unprobed(&mut self, probe: Probe) -> Result<Vec<(&'static str, FileSlice)>> {
        let mut files = Vec::new();
        for staged in self.files.values().filter(|staged| staged.awaits(probe)) {
            files.push((staged.content_type, self.draft.read(&staged.blob).await?));
        }
        Ok(files)
    }

    /// `probed` has the facts of the first files that await them.
    fn note_facts(&mut self, probe: Probe, probed: Vec<Option<Media>>) {
        for (staged, media) in self.files.values_mut().filter(|staged| staged.awaits(probe)).zip(probed) {
            *staged = Staged { media, is_probed: true, ..*staged };
        }
    }

    pub fn has(&self, name: &FileName) -> bool {
        self.files.contains_key(name)
    }

    /// Returns how much has been written so far.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Names a file whose bytes are in the draft already.
    pub async fn add(&mut self, name: FileName, staged: Staged) -> Result<()> {
        self.list_bytes += BYTES_PER_FILE + name.as_str().len() as u64;
        self.list.grow_to(self.list_bytes / LIST_STEP_BYTES * LIST_STEP_BYTES).await?;
        let is_full = self.files.len() == limits::FILES;
        match self.files.entry(name) {
            Entry::Occupied(earlier) if earlier.get().blob == staged.blob => {}
            Entry::Occupied(earlier) => {
                let detail = format!("the upload has two different files named {}; rename one", earlier.key());
                return Err(Refusal::Conflict.because(detail));
            }
            Entry::Vacant(_) if is_full => {
                return Err(Refusal::TooLarge.because(format!("an upload may hold at most {} files", limits::FILES)));
            }
            Entry::Vacant(place) => drop(place.insert(staged)),
        }
        Ok(())
    }
}
