//! Seeded random operations, checked after each one against a plain model in memory.

mod batch;

use std::collections::BTreeMap;

use fastrand::Rng;

use self::batch::{Batch, File, KEEP_VERSIONS, Life, TRASH_HOURS, Version};
use crate::support::*;

const IDS: [&str; 3] = ["1", "10", "2"];
const NAMES: [&str; 4] = ["a", "a.b", "a/b", "b"];
const HOLDS: [&str; 2] = ["default", "case"];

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
        let batch = self.batches.get_mut(id).unwrap();
        let path = format!("batches/{id}");
        let exists = batch.current().is_some();
        let mut next = batch.current().cloned().unwrap_or_default();
        let choice = random.u8(..62);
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
                let (number, old) = random.choice(batch.life.versions.clone()).unwrap();
                batch.commit_as_answered(old, &patch(json!({"restore": number})).is(200));
            }
            40..46 if exists => {
                // One file takes the place of another in a single change, which may begin with a restore.
                let mut change = json!({});
                if random.bool() {
                    let (number, old) = random.choice(batch.life.versions.clone()).unwrap();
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
            29 | 46..48 => {
                let status = server
                    .delete(&path)
                    .is(if batch.is_held() {
                        409
                    } else if exists {
                        204
                    } else {
                        404
                    })
                    .status;
                (status == 204).then(|| batch.delete());
            }
            48 if random.bool() => {
                let status = if batch.has_any_hold() {
                    409
                } else if exists || !batch.trash.is_empty() {
                    204
                } else {
                    404
                };
                if server.delete(&format!("{path}?purge=true")).is(status).status == 204 {
                    batch.life = Life::default();
                    batch.trash.clear();
                }
            }
            49..53 => batch.use_trash(server, id, random),
            53 => batch.redact(server, id),
            54 => {
                let hold = random.choice(HOLDS).unwrap();
                server.post(&format!("holds/{hold}")).json(json!({"batches": [id]})).is(200);
                batch.trash.iter_mut().for_each(|life| _ = life.set_hold(hold, true, self.hour));
                (exists && batch.life.set_hold(hold, true, self.hour)).then(|| batch.touch());
            }
            55..58 => {
                let hold = random.choice(HOLDS).unwrap();
                server.delete(&format!("holds/{hold}")).is(200);
                for batch in self.batches.values_mut() {
                    batch.trash.iter_mut().for_each(|life| _ = life.set_hold(hold, false, self.hour));
                    batch.life.set_hold(hold, false, self.hour).then(|| batch.touch());
                }
            }
            58..62 => self.take(step, id, [name, other]),
            30..32 if exists => {
                let is_set = random.u8(..3) == 0;
                patch(json!({"hold": is_set})).is(200);
                batch.life.set_hold("default", is_set, self.hour).then(|| batch.touch());
            }
            32 if exists => {
                patch(json!({"expires_at": server.after(3 * HOUR)})).is(200);
                batch.life.expiry_hour = Some(self.hour + 3);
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
        self.batches.values_mut().for_each(|batch| batch.pass_time_until(self.hour));
        format!("step {step}: operation {choice} on {id} with {name} and {other}")
    }

    /// Copies or moves a file from another batch.
    fn take(&mut self, step: usize, id: &'static str, [name, source_name]: [&'static str; 2]) {
        let source_id = self.random.choice(IDS.into_iter().filter(|other| *other != id).collect::<Vec<_>>()).unwrap();
        let remove = self.random.bool();
        let from = json!({"batch": source_id, "name": source_name, "remove": remove});
        let reply = self.server.patch(&format!("batches/{id}"), json!({"files": {name: {"from": from}}}));
        let mut source = self.batches[source_id].current().cloned().unwrap_or_default();
        let Some(File { content, .. }) = source.files.remove(source_name) else { return drop(reply.is(404)) };
        let mut next = self.batches[id].current().cloned().unwrap_or_default();
        next.files.entry(name).or_insert(File { content: String::new(), identity: (step, name) }).content = content;
        if reply.is(if next.has_file_as_folder() { 409 } else { 200 }).status == 200 {
            self.batches.get_mut(id).unwrap().commit(next, false);
            remove.then(|| self.batches.get_mut(source_id).unwrap().commit(source, false));
        }
    }

    fn check(&mut self, context: &str) {
        for (id, batch) in &self.batches {
            assert_eq!(self.server.contents(id), batch.current().map(Version::contents), "{context}");
            let held = |life: &Life| json!(life.holds);
            let names = |holds: &Value| pluck(holds, "name");
            let trash = self.server.all(&format!("trash?batch={id}"));
            let entries: Value = trash
                .as_array()
                .unwrap()
                .iter()
                .map(|entry| json!([entry["version"], names(&entry["holds"])]))
                .collect();
            let expected = batch.trash.iter().rev().map(|life| json!([life.versions.keys().next_back(), held(life)]));
            assert_eq!(entries, expected.collect::<Value>(), "{context}");
            let Some((number, old)) = self.random.choice(&batch.life.versions) else { continue };
            assert_eq!(self.server.contents(&format!("{id}?version={number}")), Some(old.contents()), "{context}");
            let listed = self.server.all(&format!("batches/{id}/versions?"));
            assert_eq!(
                pluck(&listed, "version"),
                json!(batch.life.versions.keys().rev().collect::<Vec<_>>()),
                "{context}"
            );
            let tags: Value = batch.life.versions.values().rev().map(|version| json!(version.tag)).collect();
            assert_eq!(pluck(&pluck(&listed, "attributes"), "tag"), tags, "{context}");
            assert_eq!(names(&self.server.json(&format!("batches/{id}"))["holds"]), held(&batch.life), "{context}");
            let counts: Vec<usize> = batch.life.versions.values().rev().map(|version| version.files.len()).collect();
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
            batches: IDS.map(|id| (id, Batch::default())).into(),
            hour: 0,
            counter: 0,
        };
        run.server.put("").json(json!({"keep_versions": KEEP_VERSIONS, "trash_seconds": TRASH_HOURS * 3600})).is(201);
        for step in 0..350 {
            let operation = run.step(step);
            run.check(&format!("seed {seed}, {operation}"));
        }
        run.server.assert_sound();
        // A restore ends by verifying what it has made.
        crate::snapshots::restored(&crate::snapshots::take(&run.server, "s"), embedded);
        run.server.delete("/v1/snapshots/s").is(204);
        HOLDS.iter().for_each(|hold| drop(run.server.delete(&format!("holds/{hold}")).is(200)));
        IDS.iter()
            .for_each(|id| drop(run.server.delete(&format!("batches/{id}?purge=true")).send().one_of([204, 404])));
        run.server.reclaim();
        assert_eq!((run.server.pack_count(), &run.server.json("")["stored_bytes"]), (0, &json!(0)), "seed {seed}");
    }
}
