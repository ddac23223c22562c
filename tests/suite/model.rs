//! Seeded random operations, checked after each one against a plain model in memory.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

const IDS: [&str; 3] = ["1", "10", "2"];
const NAMES: [&str; 4] = ["a", "a.b", "a/b", "b"];
const KEEP_VERSIONS: u64 = 4;

/// The step that first uploaded a file, and under what name. It follows the file through renames and overwrites.
type Identity = (usize, &'static str);

#[derive(Clone, Debug, PartialEq)]
struct File {
    content: String,
    identity: Identity,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Version {
    files: BTreeMap<&'static str, File>,
    tag: Option<u8>,
    /// How many versions up to this one overwrote or removed a file.
    losses: u64,
    /// Leaves out those where an identical file took its place, which the server may count or not.
    sure_losses: u64,
}

impl Version {
    fn has_file_as_folder(&self) -> bool {
        self.files.contains_key("a") && self.files.contains_key("a/b")
    }

    fn contents(&self) -> Files {
        files(self.files.iter().map(|(name, file)| (name, &file.content)))
    }

    fn has(&self, identity: Identity) -> bool {
        self.files.values().any(|file| file.identity == identity)
    }
}

#[derive(Default)]
struct Batch {
    /// Empty where the batch does not exist.
    versions: BTreeMap<u64, Version>,
    last_number: u64,
    hold: bool,
    expiry_hour: Option<u64>,
}

impl Batch {
    fn current(&self) -> Option<&Version> {
        self.versions.values().next_back()
    }

    /// Tells whether it made a version.
    fn commit(&mut self, mut next: Version, force: bool) -> bool {
        let before = self.current().cloned().unwrap_or_default();
        if !force && self.current().is_some() && (next.contents(), next.tag) == (before.contents(), before.tag) {
            return false;
        }
        let is_lost = |file: &File| !next.files.values().any(|kept| kept == file);
        let is_surely_lost = |file: &File| !next.files.values().any(|kept| kept.content == file.content);
        next.losses = before.losses + u64::from(before.files.values().any(is_lost));
        next.sure_losses = before.sure_losses + u64::from(before.files.values().any(is_surely_lost));
        self.last_number += 1;
        self.versions.insert(self.last_number, next);
        true
    }

    fn erase(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }

    /// Identical files that trade places change nothing that shows, so the answer says whether that made a version.
    fn commit_as_answered(&mut self, next: Version, answer: &Reply) {
        let has_moved_files = self.current().is_some_and(|current| current.files != next.files);
        self.commit(next, has_moved_files && answer.json()["version"] != self.last_number);
        assert_eq!(answer.json()["version"], self.last_number);
    }

    /// Checks a purge against what is promised, and does not work out its result. The name goes from every version, and
    /// so does the file that has it, under any name. A file that never had the name stays, and so does every other
    /// current file. About the rest, the model takes the server's word.
    fn purge(&mut self, server: &Server, id: &str, name: &str) {
        let reply = server.delete(&format!("batches/{id}/files/{name}?purge=true")).send();
        let bearers: BTreeSet<Identity> =
            self.versions.values().filter_map(|version| Some(version.files.get(name)?.identity)).collect();
        let newest = self.versions.values().rev().find_map(|version| version.files.get(name));
        let Some(newest) = newest.map(|file| file.identity) else { return drop(reply.is(404)) };
        let last_seen = self.versions.values().rfind(|version| version.has(newest)).unwrap();
        let target = last_seen.files.get(name).map(|file| file.identity).filter(|identity| *identity == newest);
        let status = match target {
            _ if self.hold => reply.is(409).status,
            Some(_) => reply.is(200).status,
            None => reply.one_of([200, 409]).status,
        };
        if status != 200 {
            return;
        }
        for (number, version) in &mut self.versions {
            let left = server.contents(&format!("{id}?version={number}")).unwrap();
            version.files.retain(|found, file| {
                let is_left = left.contains_key(*found);
                if *found == name || Some(file.identity) == target {
                    assert!(!is_left, "purging {name} left {found} in version {number}");
                } else if !bearers.contains(&file.identity) || *number == self.last_number {
                    assert!(is_left, "purging {name} took {found} from version {number}");
                }
                is_left
            });
            assert_eq!(left, version.contents());
        }
        self.commit(self.current().unwrap().clone(), true);
    }

    /// Takes the server's word for which versions are left, within what `keep_versions` allows.
    fn prune(&mut self, server: &Server, id: &str) {
        let Some(current) = self.current().cloned() else { return };
        let listed = pluck(&server.all(&format!("batches/{id}/versions?")), "version");
        self.versions.retain(|number, version| {
            let is_kept = listed.as_array().unwrap().contains(&json!(number));
            if self.hold || version.losses + KEEP_VERSIONS > current.losses {
                assert!(is_kept, "version {number} was pruned");
            } else if version.sure_losses + KEEP_VERSIONS <= current.sure_losses {
                assert!(!is_kept, "version {number} was not pruned");
            }
            is_kept
        });
    }
}

struct Run {
    server: Server,
    random: Rng,
    batches: BTreeMap<&'static str, Batch>,
    hour: u64,
    counter: i64,
}

impl Run {
    fn step(&mut self, step: usize) -> String {
        let (id, [name, other]) =
            (self.random.choice(IDS).unwrap(), [(); 2].map(|()| self.random.choice(NAMES).unwrap()));
        let server = &self.server;
        let random = &mut self.random;
        let batch = self.batches.entry(id).or_default();
        let path = format!("batches/{id}");
        let exists = batch.current().is_some();
        let mut next = batch.current().cloned().unwrap_or_default();
        let choice = random.u8(..46);
        let patch = |change| server.patch(&path, change);
        let found = |is_there: bool| if exists && is_there { 200 } else { 404 };
        match choice {
            0..14 => {
                let mut sent = BTreeMap::new();
                for name in [name, other] {
                    let file =
                        next.files.entry(name).or_insert(File { content: String::new(), identity: (step, name) });
                    if file.content.is_empty() || random.u8(..4) > 0 {
                        file.content = if random.u8(..3) > 0 { "twin".into() } else { format!("{step} {name}") };
                    }
                    sent.insert(name, file.content.clone());
                }
                next.files.retain(|name, _| choice > 1 || sent.contains_key(name));
                let status = if next.has_file_as_folder() {
                    409
                } else if batch.commit(next, false) {
                    201
                } else {
                    200
                };
                // With one time for all, files of the same content differ only in their names.
                let dated = sent.keys().map(|name| (name.to_string(), json!({"modified_at": "2020-01-01"})));
                let manifest = json!({"files": Value::Object(dated.collect())});
                server.call(if choice > 1 { "POST" } else { "PUT" }, &path).files_with(sent, manifest).is(status);
            }
            14..17 => {
                let status = found(next.files.remove(name).is_some());
                patch(json!({"remove": [name]})).is(status);
                let _ = status == 200 && batch.commit(next, false);
            }
            17..22 if name != other => {
                let moved = next.files.remove(name);
                let displaced = next.files.remove(other);
                let swaps = displaced.is_some() && random.bool();
                let is_there = moved.is_some();
                let is_taken = displaced.is_some() && !swaps;
                next.files
                    .extend(moved.map(|file| (other, file)).into_iter().chain(displaced.map(|file| (name, file))));
                let status = if is_there && (is_taken || next.has_file_as_folder()) { 409 } else { found(is_there) };
                let renames = if swaps { json!({name: other, other: name}) } else { json!({name: other}) };
                let answer = patch(json!({"rename": renames})).is(status);
                if status == 200 {
                    batch.commit_as_answered(next, &answer);
                }
            }
            22..25 if exists => {
                let (number, old) = random.choice(batch.versions.clone()).unwrap();
                batch.commit_as_answered(old, &patch(json!({"restore": number})).is(200));
            }
            40..46 if exists => {
                // One file takes the place of another in a single change, which may begin with a restore.
                let mut change = json!({});
                if random.bool() {
                    let (number, old) = random.choice(batch.versions.clone()).unwrap();
                    change["restore"] = number.into();
                    next = old;
                }
                if let [from, to] = random.choose_multiple(next.files.clone().into_keys(), 2)[..] {
                    change["remove"] = json!([to]);
                    change["rename"] = json!({from: to});
                    let moved = next.files.remove(from).unwrap();
                    next.files.insert(to, moved);
                    batch.commit_as_answered(next, &patch(change).is(200));
                    if random.bool() {
                        batch.purge(server, id, to);
                    }
                }
            }
            25..27 => {
                next.tag = random.choice([None, Some(1), Some(2)]).unwrap();
                patch(json!({"attributes": {"tag": next.tag}})).is(found(true));
                let _ = exists && batch.commit(next, false);
            }
            27..29 => batch.purge(server, id, name),
            29 => {
                server.delete(&path).is(if batch.hold {
                    409
                } else if exists {
                    204
                } else {
                    404
                });
                if !batch.hold {
                    batch.erase();
                }
            }
            30..32 if exists => {
                batch.hold = !batch.hold && random.bool();
                let was_held = server.json(&path)["hold"] == true;
                patch(json!({"hold": batch.hold})).is(200);
                batch.commit(next, was_held != batch.hold);
            }
            32 if exists => {
                patch(json!({"expires_at": server.after(3 * HOUR)})).is(200);
                batch.expiry_hour = Some(self.hour + 3);
                batch.commit(next, true);
            }
            33..35 => {
                self.hour += 1;
                server.advance(HOUR);
            }
            35..38 => {
                assert_eq!(server.sweep()["failed_batches"], 0);
                self.batches.iter_mut().for_each(|(id, batch)| batch.prune(server, id));
            }
            38 if random.u8(..4) == 0 => self.server.restart(),
            _ => {
                let delta = random.i64(-5..5);
                self.counter += delta;
                assert_eq!(
                    server.post("counters/c").json(json!({"add": {"n": delta}})).is(200).json()["values"]["n"],
                    self.counter
                );
            }
        }
        let due = self
            .batches
            .values_mut()
            .filter(|batch| !batch.hold && batch.expiry_hour.is_some_and(|hour| hour <= self.hour));
        due.for_each(Batch::erase);
        format!("step {step}: operation {choice} on {id} with {name} and {other}")
    }

    fn check(&mut self, context: &str) {
        for (id, batch) in &self.batches {
            assert_eq!(self.server.contents(id), batch.current().map(Version::contents), "{context}");
            let Some((number, old)) = self.random.choice(&batch.versions) else { continue };
            assert_eq!(self.server.contents(&format!("{id}?version={number}")), Some(old.contents()), "{context}");
            let listed = self.server.all(&format!("batches/{id}/versions?"));
            assert_eq!(pluck(&listed, "version"), json!(batch.versions.keys().rev().collect::<Vec<_>>()), "{context}");
            let counts: Vec<usize> = batch.versions.values().rev().map(|version| version.files.len()).collect();
            assert_eq!(pluck(&listed, "file_count"), json!(counts), "{context}");
        }
        let live = || self.batches.iter().filter_map(|(id, batch)| Some((id, batch.current()?)));
        let tagged: Vec<_> = live().filter(|(_, version)| version.tag == Some(1)).map(|(id, _)| id).collect();
        assert_eq!(pluck(&self.server.all("batches?where=tag=1"), "batch"), json!(tagged), "{context}");
        let sizes: Vec<usize> =
            live().flat_map(|(_, version)| version.files.values()).map(|file| file.content.len()).collect();
        let totals = self.server.json("");
        let expected = json!([live().count(), sizes.len(), sizes.iter().sum::<usize>()]);
        assert_eq!(json!([totals["batch_count"], totals["file_count"], totals["size"]]), expected, "{context}");
    }
}

#[test]
fn random_operations_agree_with_a_plain_model() {
    let seeds = std::env::var("BATCHVAULT_TEST_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut run = Run {
            server: Server::start(),
            random: Rng::with_seed(seed),
            batches: BTreeMap::new(),
            hour: 0,
            counter: 0,
        };
        run.server.put("").json(json!({"keep_versions": KEEP_VERSIONS})).is(201);
        for step in 0..250 {
            let operation = run.step(step);
            run.check(&format!("seed {seed}, {operation}"));
        }
        run.server.assert_sound();
        for id in IDS {
            run.server.patch(&format!("batches/{id}"), json!({"hold": false})).send();
            run.server.delete(&format!("batches/{id}")).send();
        }
        run.server.reclaim();
        assert_eq!((run.server.pack_count(), &run.server.json("")["stored_bytes"]), (0, &json!(0)), "seed {seed}");
    }
}
