//! Seeded random operations, checked after each one against a plain model in memory.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::*;

const IDS: [&str; 3] = ["1", "10", "2"];
const NAMES: [&str; 4] = ["a", "a.b", "a/b", "b"];
const KEEP_VERSIONS: u64 = 4;

#[derive(Clone, Debug, PartialEq)]
struct File {
    content: String,
    /// The step that first gave it this name's place, and the name. It follows the file through renames.
    identity: (usize, &'static str),
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Version {
    files: BTreeMap<&'static str, File>,
    tag: Option<u8>,
    /// How many versions up to this one overwrote or removed a file.
    losses: u64,
}

impl Version {
    fn has_file_as_folder(&self) -> bool {
        self.files.contains_key("a") && self.files.contains_key("a/b")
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
        let contents = |version: &Version| {
            version.files.iter().map(|(name, file)| (*name, file.content.clone())).collect::<Vec<_>>()
        };
        if !force && self.current().is_some() && (contents(&next), next.tag) == (contents(&before), before.tag) {
            return false;
        }
        next.losses =
            before.losses + u64::from(before.files.values().any(|file| !next.files.values().any(|kept| kept == file)));
        self.last_number += 1;
        self.versions.insert(self.last_number, next);
        true
    }

    fn erase(&mut self) {
        *self = Self { last_number: self.last_number, ..Self::default() };
    }

    /// The status that the server must give.
    fn purge(&mut self, name: &str) -> u16 {
        let files = || self.versions.values().flat_map(|version| &version.files);
        let named: BTreeSet<_> = files().filter(|(found, _)| **found == name).map(|(_, file)| file.identity).collect();
        let last_names: BTreeMap<_, _> = files().map(|(name, file)| (file.identity, *name)).collect();
        if named.is_empty() {
            return 404;
        } else if self.hold || named.iter().all(|identity| last_names[identity] != name) {
            return 409;
        }
        for version in self.versions.values_mut() {
            version.files.retain(|found, file| *found != name && last_names[&file.identity] != name);
        }
        self.commit(self.current().unwrap().clone(), true);
        200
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
        let (server, random, batch, path) =
            (&self.server, &mut self.random, self.batches.entry(id).or_default(), format!("batches/{id}"));
        let (exists, mut next) = (batch.current().is_some(), batch.current().cloned().unwrap_or_default());
        let (choice, patch) = (random.u8(..40), |change| server.patch(&path, change));
        let found = |is_there: bool| if exists && is_there { 200 } else { 404 };
        match choice {
            0..14 => {
                let mut sent = BTreeMap::new();
                for name in [name, other] {
                    let file =
                        next.files.entry(name).or_insert(File { content: String::new(), identity: (step, name) });
                    if file.content.is_empty() || random.u8(..4) > 0 {
                        file.content = format!("{step} {name}");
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
                server.call(if choice > 1 { "POST" } else { "PUT" }, &path).files(sent).is(status);
            }
            14..17 => {
                let status = found(next.files.remove(name).is_some());
                patch(json!({"remove": [name]})).is(status);
                let _ = status == 200 && batch.commit(next, false);
            }
            17..22 if name != other => {
                let (moved, displaced) = (next.files.remove(name), next.files.remove(other));
                let swaps = displaced.is_some() && random.bool();
                let (is_there, is_taken) = (moved.is_some(), displaced.is_some() && !swaps);
                next.files
                    .extend(moved.map(|file| (other, file)).into_iter().chain(displaced.map(|file| (name, file))));
                let status = if is_there && (is_taken || next.has_file_as_folder()) { 409 } else { found(is_there) };
                patch(json!({"rename": if swaps { json!({name: other, other: name}) } else { json!({name: other}) }}))
                    .is(status);
                let _ = status == 200 && batch.commit(next, false);
            }
            22..25 if exists => {
                let (number, old) = random.choice(batch.versions.clone()).unwrap();
                patch(json!({"restore": number})).is(200);
                batch.commit(old, false);
            }
            25..27 => {
                next.tag = random.choice([None, Some(1), Some(2)]).unwrap();
                patch(json!({"attributes": {"tag": next.tag}})).is(found(true));
                let _ = exists && batch.commit(next, false);
            }
            27..29 => drop(server.delete(&format!("{path}/files/{name}?purge=true")).is(batch.purge(name))),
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
                for batch in self.batches.values_mut().filter(|batch| !batch.hold) {
                    let losses = batch.current().map_or(0, |version| version.losses);
                    batch.versions.retain(|_, version| version.losses + KEEP_VERSIONS > losses);
                }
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
        let expected = |version: &Version| files(version.files.iter().map(|(name, file)| (name, &file.content)));
        for (id, batch) in &self.batches {
            assert_eq!(self.server.contents(id), batch.current().map(expected), "{context}");
            let Some((number, old)) = self.random.choice(&batch.versions) else { continue };
            assert_eq!(self.server.contents(&format!("{id}?version={number}")), Some(expected(old)), "{context}");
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
