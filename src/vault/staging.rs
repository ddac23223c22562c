//! The files of one upload as they arrive: spooled, hashed and typed, but not yet part of anything.

use std::collections::{BTreeMap, btree_map::Entry};

use bytesize::ByteSize;

use super::{Refusal, Result, Vault};
use crate::{
    disk::blocking,
    media,
    model::{Blob, FileName, Media, Time, limits},
    packs::Draft,
};

pub struct Staging {
    pub(super) draft: Draft,
    pub(super) files: BTreeMap<FileName, Staged>,
    /// The first bytes of the open file.
    start: Vec<u8>,
    bytes: u64,
    max_bytes: u64,
}

#[derive(Clone)]
pub struct Staged {
    pub blob: Blob,
    pub content_type: &'static str,
    pub media: Option<Media>,
    /// From an archive's entry.
    pub modified_at: Option<Time>,
}

impl Vault {
    pub fn staging(&self) -> Staging {
        let (draft, max_bytes) = (Draft::new(self.spool.clone()), self.settings.max_upload_bytes);
        Staging { draft, files: BTreeMap::new(), start: Vec::new(), bytes: 0, max_bytes }
    }
}

pub fn check_upload_size(bytes: u64, max_bytes: u64) -> Result<()> {
    if bytes > max_bytes {
        return Err(Refusal::TooLarge.because(format!("an upload may hold at most {}", ByteSize(max_bytes))));
    }
    Ok(())
}

impl Staging {
    /// Adds to the open file.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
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
        self.add(name, Staged { blob, content_type, media: None, modified_at })
    }

    /// Gives an earlier file a second name. `false` if there is no such file.
    pub fn link(&mut self, name: FileName, earlier: &FileName) -> Result<bool> {
        self.files.get(earlier).cloned().map_or(Ok(false), |staged| self.add(name, staged).map(|()| true))
    }

    /// Reads the headers of all pictures and videos, in one trip off the async threads.
    pub(super) async fn probe_media(&mut self) -> Result<()> {
        let mut files = Vec::new();
        for staged in self.files.values().filter(|staged| media::has_media(staged.content_type)) {
            files.push((staged.content_type, self.draft.read(&staged.blob).await?));
        }
        if !files.is_empty() {
            let probed: Vec<_> =
                blocking(|| files.into_iter().map(|(kind, bytes)| media::probe(kind, bytes)).collect()).await;
            let files = self.files.values_mut().filter(|staged| media::has_media(staged.content_type));
            files.zip(probed).for_each(|(staged, media)| staged.media = media);
        }
        Ok(())
    }

    pub fn has(&self, name: &FileName) -> bool {
        self.files.contains_key(name)
    }

    /// What has been written so far.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn add(&mut self, name: FileName, staged: Staged) -> Result<()> {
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
