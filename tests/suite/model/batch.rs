//! What one id holds, as plainly as it can be said.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

pub const KEEP_VERSIONS: u64 = 4;
pub const TRASH_HOURS: u64 = 2;

/// The step that first uploaded a file, and under what name. It follows the file through renames and overwrites.
pub type Identity = (usize, &'static str);

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub content: String,
    pub identity: Identity,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    pub files: BTreeMap<&'static str, File>,
    pub tag: Option<u8>,
    pub hour: u64,
    /// How many versions up to this one overwrote or removed a file.
    pub losses: u64,
    /// Leaves out those where an identical file took its place, which the server may count or not.
    pub sure_losses: u64,
}

impl Version {
    pub fn has_file_as_folder(&self) -> bool {
        self.files.contains_key("a") && self.files.contains_key("a/b")
    }

    pub fn contents(&self) -> Files {
        files(self.files.iter().map(|(name, file)| (name, &file.content)))
    }

    pub fn has(&self, identity: Identity) -> bool {
        self.files.values().any(|file| file.identity == identity)
    }
}

/// One use of an id. It has no versions where the id has no live batch.
#[derive(Default)]
pub struct Life {
    pub versions: BTreeMap<u64, Version>,
    pub holds: BTreeSet<&'static str>,
    pub expiry_hour: Option<u64>,
    /// When it last came free of holds or out of the trash.
    pub freed_hour: u64,
    pub deleted_hour: u64,
}

impl Life {
    pub fn has_waited(&self, since: u64, hour: u64) -> bool {
        self.holds.is_empty() && since.max(self.freed_hour) + TRASH_HOURS <= hour
    }

    /// Tells whether that changed anything.
    pub fn set_hold(&mut self, name: &'static str, is_set: bool, hour: u64) -> bool {
        let has_changed = if is_set { self.holds.insert(name) } else { self.holds.remove(name) };
        if has_changed && self.holds.is_empty() {
            self.freed_hour = hour;
        }
        has_changed
    }
}

#[derive(Default)]
pub struct Batch {
    pub life: Life,
    /// Oldest first.
    pub trash: Vec<Life>,
    pub last_number: u64,
    pub hour: u64,
}

impl Batch {
    pub fn current(&self) -> Option<&Version> {
        self.life.versions.values().next_back()
    }

    pub fn is_held(&self) -> bool {
        !self.life.holds.is_empty()
    }

    pub fn has_any_hold(&self) -> bool {
        self.is_held() || self.trash.iter().any(|life| !life.holds.is_empty())
    }

    /// Tells whether it made a version.
    pub fn commit(&mut self, mut next: Version, force: bool) -> bool {
        let before = self.current().cloned().unwrap_or_default();
        if !force && self.current().is_some() && (next.contents(), next.tag) == (before.contents(), before.tag) {
            return false;
        }
        let is_lost = |file: &File| !next.files.values().any(|kept| kept == file);
        let is_surely_lost = |file: &File| !next.files.values().any(|kept| kept.content == file.content);
        next.losses = before.losses + u64::from(before.files.values().any(is_lost));
        next.sure_losses = before.sure_losses + u64::from(before.files.values().any(is_surely_lost));
        next.hour = self.hour;
        self.last_number += 1;
        self.life.versions.insert(self.last_number, next);
        true
    }

    /// Makes a version that changes no file, if there is a live batch.
    pub fn touch(&mut self) {
        self.current().cloned().into_iter().for_each(|current| _ = self.commit(current, true));
    }

    pub fn delete(&mut self) {
        self.trash.push(Life { deleted_hour: self.hour, ..std::mem::take(&mut self.life) });
    }

    pub fn pass_time_until(&mut self, hour: u64) {
        self.hour = hour;
        if !self.is_held() && self.life.expiry_hour.is_some_and(|expiry| expiry <= hour) {
            self.delete();
        }
        self.trash.retain(|life| !life.has_waited(life.deleted_hour, hour));
    }

    /// Restores or erases an entry of the trash.
    pub fn use_trash(&mut self, server: &Server, id: &str, random: &mut Rng) {
        let entries = server.all(&format!("trash?batch={id}"));
        let Some(position) = random.choice(0..self.trash.len()) else { return };
        let path = format!("trash/{}", entries[self.trash.len() - 1 - position]["id"].as_str().unwrap());
        if random.u8(..4) == 0 {
            let is_free = self.trash[position].holds.is_empty();
            server.delete(&path).is(if is_free { 204 } else { 409 });
            is_free.then(|| self.trash.remove(position));
        } else if server.post(&format!("{path}/restore")).is(if self.current().is_some() { 409 } else { 200 }).status
            == 200
        {
            self.life = Life { freed_hour: self.hour, ..self.trash.remove(position) };
            self.life.expiry_hour.take_if(|expiry| *expiry <= self.hour);
            self.touch();
        }
    }

    pub fn redact(&mut self, server: &Server, id: &str) {
        let reply = server.post(&format!("batches/{id}/redact")).json(json!({"attributes": ["tag"], "names": "*"}));
        let status = if self.last_number == 0 {
            404
        } else if self.has_any_hold() {
            409
        } else {
            200
        };
        if reply.is(status).status == 200 {
            let lives = self.trash.iter_mut().chain([&mut self.life]);
            lives.flat_map(|life| life.versions.values_mut()).for_each(|version| version.tag = None);
            self.touch();
        }
    }

    /// Identical files that trade places change nothing that shows, so the answer says whether that made a version.
    pub fn commit_as_answered(&mut self, next: Version, answer: &Reply) {
        let has_moved_files = self.current().is_some_and(|current| current.files != next.files);
        let version = |batch: &Self| batch.life.versions.keys().next_back().copied();
        self.commit(next, has_moved_files && answer.json()["version"].as_u64() != version(self));
        assert_eq!(answer.json()["version"].as_u64(), version(self));
    }

    /// Checks a purge against what is promised, and does not work out its result. The name goes from every version, and
    /// so does the file that has it, under any name. A file that never had the name stays, and so does every other
    /// current file. About the rest, the model takes the server's word.
    pub fn purge(&mut self, server: &Server, id: &str, name: &str) {
        let reply = server.delete(&format!("batches/{id}/files/{name}?purge=true")).send();
        let bearers: BTreeSet<Identity> =
            self.life.versions.values().filter_map(|version| Some(version.files.get(name)?.identity)).collect();
        let newest = self.life.versions.values().rev().find_map(|version| version.files.get(name));
        let Some(newest) = newest.map(|file| file.identity) else { return drop(reply.is(404)) };
        let last_seen = self.life.versions.values().rfind(|version| version.has(newest)).unwrap();
        let target = last_seen.files.get(name).map(|file| file.identity).filter(|identity| *identity == newest);
        let status = match target {
            _ if self.is_held() => reply.is(409).status,
            Some(_) => reply.is(200).status,
            None => reply.one_of([200, 409]).status,
        };
        if status != 200 {
            return;
        }
        let newest_number = *self.life.versions.keys().next_back().unwrap();
        for (number, version) in &mut self.life.versions {
            let left = server.contents(&format!("{id}?version={number}")).unwrap();
            version.files.retain(|found, file| {
                let is_left = left.contains_key(*found);
                if *found == name || Some(file.identity) == target {
                    assert!(!is_left, "purging {name} left {found} in version {number}");
                } else if !bearers.contains(&file.identity) || *number == newest_number {
                    assert!(is_left, "purging {name} took {found} from version {number}");
                }
                is_left
            });
            assert_eq!(left, version.contents());
        }
        self.touch();
    }

    /// Takes the server's word for which versions are left, within what `keep_versions` allows.
    pub fn prune(&mut self, server: &Server, id: &str) {
        let Some(current) = self.current().cloned() else { return };
        let listed = pluck(&server.all(&format!("batches/{id}/versions?")), "version");
        let superseded = self.life.versions.values().skip(1).map(|next| self.life.has_waited(next.hour, self.hour));
        let mut may_go = superseded.collect::<Vec<_>>().into_iter();
        self.life.versions.retain(|number, version| {
            let is_kept = listed.as_array().unwrap().contains(&json!(number));
            if may_go.next() != Some(true) || version.losses + KEEP_VERSIONS > current.losses {
                assert!(is_kept, "version {number} was pruned");
            } else if version.sure_losses + KEEP_VERSIONS <= current.sure_losses {
                assert!(!is_kept, "version {number} was not pruned");
            }
            is_kept
        });
    }
}
