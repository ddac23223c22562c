//! Seeded random operations on two servers, and then a search of every byte that they hold.
//!
//! Every name, content and attribute value is a mark that is used nowhere else. A mark is erased once no version that
//! the servers still list has it, so this needs no rules about which files a purge or a prune takes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

const IDS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone)]
struct File {
    /// Stays the same through renames and overwrites.
    identity: usize,
    content: String,
    note: String,
}

#[derive(Clone, Default)]
struct Version {
    files: BTreeMap<String, File>,
    note: String,
}

struct Run {
    random: Rng,
    batches: BTreeMap<&'static str, BTreeMap<u64, Version>>,
    /// The time that the clock has been moved on by, and that at which each batch expires.
    hour: u32,
    expiry_hours: BTreeMap<&'static str, u32>,
    marks: Vec<String>,
    /// A name that was only removed or renamed may stay in the summary of the version that did it.
    erased_names: BTreeSet<String>,
}

impl Run {
    fn mark(&mut self, kind: &str) -> String {
        let mark = format!("{kind}-{:04}-mark", self.marks.len());
        self.marks.push(mark.clone());
        mark
    }

    fn step(&mut self, server: &Server) {
        let id = self.random.choice(IDS).unwrap();
        let path = format!("batches/{id}");
        let versions = self.batches.entry(id).or_default().clone();
        let mut next = versions.values().next_back().cloned().unwrap_or_default();
        let name = self.random.choice(next.files.keys()).cloned();
        let reply = match (self.random.u8(..24), name) {
            (0..3, Some(name)) => {
                let renamed = self.mark("name");
                let file = next.files.remove(&name).unwrap();
                next.files.insert(renamed.clone(), file);
                server.patch(&path, json!({"rename": {name: renamed}})).is(200)
            }
            (3, Some(name)) => {
                next.files.remove(&name);
                server.patch(&path, json!({"remove": [name]})).is(200)
            }
            (4..6, Some(_)) => {
                self.forget_pruned(server, id);
                let (number, old) = self.random.choice(&self.batches[id]).unwrap();
                next = old.clone();
                server.patch(&path, json!({"restore": number})).is(200)
            }
            (6..9, Some(name)) => {
                self.forget_pruned(server, id);
                let identity = next.files.remove(&name).unwrap().identity;
                for version in self.batches.get_mut(id).unwrap().values_mut() {
                    let purged = version.files.extract_if(.., |_, file| file.identity == identity);
                    self.erased_names.extend(purged.map(|(name, _)| name));
                }
                server.delete(&format!("{path}/files/{name}?purge=true")).is(200)
            }
            (9, Some(_)) => {
                server.delete(&path).is(204);
                return self.erase(id);
            }
            (10, Some(_)) => {
                self.expiry_hours.insert(id, self.hour + 2);
                server.patch(&path, json!({"expires_at": server.after(2 * HOUR)})).is(200)
            }
            (11..13, _) => return server.background_sweep(),
            (13, _) => return drop(server.sweep()),
            (14..16, _) => return self.pass_an_hour(server),
            (_, overwritten) => self.upload(server, &path, &mut next, overwritten),
        };
        // A restore that changes nothing makes no version.
        self.batches.get_mut(id).unwrap().entry(reply.json()["version"].as_u64().unwrap()).or_insert(next);
    }

    /// An overwrite, and new files among which are twins and empty ones.
    fn upload(&mut self, server: &Server, path: &str, next: &mut Version, overwritten: Option<String>) -> Reply {
        let mut names: Vec<String> = (0..self.random.u8(1..4)).map(|_| self.mark("name")).collect();
        names.extend(overwritten.filter(|_| self.random.bool()));
        next.note = self.mark("note");
        let mut manifest = json!({"attributes": {"note": next.note}});
        for name in &names {
            let twin = self.random.choice(next.files.values()).map(|file| file.content.clone());
            let content = match (self.random.u8(..6), twin) {
                (0, _) => String::new(),
                (1..3, Some(twin)) => twin,
                _ => self.mark("bytes").repeat(self.random.usize(1..200)),
            };
            let note = self.mark("note");
            let identity = next.files.get(name).map_or(self.marks.len(), |file| file.identity);
            manifest["files"][name] = json!({"attributes": {"note": note}});
            next.files.insert(name.clone(), File { identity, content, note });
        }
        let sent = names.iter().map(|name| (name, &next.files[name].content));
        server.post(path).header("idempotency-key", self.marks.len()).files_with(sent, manifest).is(201)
    }

    fn pass_an_hour(&mut self, server: &Server) {
        server.advance(HOUR);
        self.hour += 1;
        let due: Vec<_> = self.expiry_hours.iter().filter(|(_, hour)| **hour <= self.hour).map(|(id, _)| *id).collect();
        due.into_iter().for_each(|id| self.erase(id));
    }

    fn erase(&mut self, id: &str) {
        self.expiry_hours.remove(id);
        let versions = self.batches.remove(id).unwrap_or_default();
        self.erased_names.extend(versions.into_values().flat_map(|version| version.files.into_keys()));
    }

    /// Pruning takes only the oldest versions, and leaves as many as the policy says.
    fn forget_pruned(&mut self, server: &Server, id: &str) {
        let listed = pluck(&server.all(&format!("batches/{id}/versions?")), "version");
        let count = listed.as_array().unwrap().len();
        let versions = self.batches.get_mut(id).unwrap();
        assert!(count >= versions.len().min(3), "{id} was pruned too far");
        while versions.len() > count {
            versions.pop_first();
        }
        assert_eq!(listed, json!(versions.keys().rev().collect::<Vec<_>>()));
    }

    fn assert_the_rest_reads_back(&mut self, server: &Server) {
        for id in IDS {
            if self.batches.get(id).is_none_or(BTreeMap::is_empty) {
                assert_eq!(server.contents(id), None);
                continue;
            }
            self.forget_pruned(server, id);
            for (number, version) in &self.batches[id] {
                let contents = files(version.files.iter().map(|(name, file)| (name, &file.content)));
                assert!(server.contents(&format!("{id}?version={number}")) == Some(contents), "{id} {number}");
                let batch = server.json(&format!("batches/{id}?version={number}"));
                let notes: Vec<_> = version.files.values().map(|file| &file.note).collect();
                assert_eq!(pluck(&pluck(&batch["files"], "attributes"), "note"), json!(notes));
                assert_eq!(batch["attributes"]["note"], version.note);
            }
        }
    }

    fn assert_the_erased_is_nowhere(&self, dump: &Dump) {
        let mut kept = String::new();
        for version in self.batches.values().flat_map(BTreeMap::values) {
            kept += &version.note;
            for file in version.files.values() {
                kept += &file.note;
                kept.extend(file.content.chars().take(20));
            }
        }
        let erased: Vec<_> =
            self.marks.iter().filter(|mark| !mark.starts_with("name") && !kept.contains(*mark)).collect();
        assert!(erased.len() > 50 && self.erased_names.len() > 10 && !kept.is_empty(), "the run did too little");
        erased.into_iter().for_each(|mark| dump.assert_erased(mark));
        self.erased_names.iter().for_each(|name| dump.assert_name_erased(name));
    }
}

#[test]
fn a_day_after_random_work_on_two_servers_nothing_erased_is_anywhere_and_the_rest_reads_back() {
    let seeds = std::env::var("BATCHVAULT_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let server = Server::start();
        let peer = server.peer();
        let servers = [&server, &peer];
        let mut run = Run {
            random: Rng::with_seed(seed),
            batches: BTreeMap::new(),
            hour: 0,
            expiry_hours: BTreeMap::new(),
            marks: Vec::new(),
            erased_names: BTreeSet::new(),
        };
        server.put("").json(json!({"keep_versions": 3, "trash_seconds": seed % 2 * 7200})).is(201);
        for _ in 0..200 {
            let chosen = servers[run.random.usize(..2)];
            run.step(chosen);
        }
        // The day is counted from when the last expiry leaves the trash.
        while !run.expiry_hours.is_empty() {
            run.pass_an_hour(&server);
        }
        server.advance(HOUR * (seed % 2 * 2) as u32);
        for hour in 0..=24 {
            in_parallel(2, |n| servers[n].background_sweep());
            if hour < 24 {
                server.advance(HOUR);
            }
        }
        for server in servers {
            run.assert_the_rest_reads_back(server);
            run.assert_the_erased_is_nowhere(&server.dump());
        }
        server.assert_sound();
    }
}
