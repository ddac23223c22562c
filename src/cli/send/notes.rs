//! Notes of the resumable uploads that were begun for a batch, kept in the user's cache folder for a later run.
//!
//! Failures here are ignored. Without its note a later run starts an upload over, which is slower but still right.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::local::LocalFile;
use crate::{
    disk,
    model::{Digest, FileName, Time, UploadId},
};

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub id: UploadId,
    pub name: FileName,
    pub size: u64,
    pub blake3: Digest,
    /// An `OsString`, since a path need not be text.
    path: std::ffi::OsString,
    modified_at: Time,
}

impl Note {
    pub fn new(id: UploadId, file: &LocalFile, blake3: Digest) -> Self {
        let path = std::path::absolute(&file.path).unwrap_or_else(|_| file.path.clone()).into();
        Self { id, name: file.name.clone(), size: file.size, blake3, path, modified_at: file.modified_at }
    }

    /// Whether the file that it was begun for is still there, with the same size and time.
    pub fn has_its_file(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|found| {
            found.len() == self.size && found.modified().is_ok_and(|time| Time::from(time) == self.modified_at)
        })
    }
}

pub struct Notes {
    folder: PathBuf,
    notes: Vec<Note>,
}

impl Notes {
    pub fn load(batch_url: &str) -> Self {
        let folder = cache_folder().join("batchvault/uploads").join(Digest::of(batch_url.as_bytes()).to_string());
        let read = |path: &Path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        let notes =
            fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(|entry| read(&entry.path())).collect();
        Self { folder, notes }
    }

    pub fn ids(&self, is_chosen: impl Fn(&Note) -> bool) -> Vec<UploadId> {
        self.notes.iter().filter(|note| is_chosen(note)).map(|note| note.id).collect()
    }

    pub fn add(&mut self, note: Note) {
        let path = self.folder.join(note.id.to_string());
        let _ = disk::create_directory(&self.folder).and_then(|()| fs::write(path, serde_json::to_vec(&note)?));
        self.notes.push(note);
    }

    pub fn remove(&mut self, id: UploadId) {
        self.notes.retain(|note| note.id != id);
        let _ = fs::remove_file(self.folder.join(id.to_string())).and_then(|()| fs::remove_dir(&self.folder));
    }
}

fn cache_folder() -> PathBuf {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    chosen.or(std::env::home_dir().map(|home| home.join(".cache"))).unwrap_or_else(std::env::temp_dir)
}
