//! Power cuts. strace records what the server asks of the disk. After each call, the disk is rebuilt from what had
//! been synced and some of what had not, and a server must find every acknowledged write on it.

use std::{collections::BTreeMap, fs, path::Path};

use fastrand::Rng;

use super::{Ledger, scale};
use crate::support::*;

const CALLS: &str =
    "openat,mkdir,rename,renameat,renameat2,unlink,unlinkat,write,pwrite64,writev,ftruncate,fsync,fdatasync,syncfs";
/// More small uploads in a row than are synced one by one.
const BURST: usize = 40;

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

/// A file or a folder.
#[derive(Default)]
struct Node {
    synced: Vec<u8>,
    unsynced: Vec<Change>,
    /// Where `write` goes on.
    position: usize,
    is_folder: bool,
}

/// Names that change together, each to a node or to nothing.
type Naming = Vec<(String, Option<usize>)>;

#[derive(Default)]
struct Disk {
    nodes: Vec<Node>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each with the folder whose sync makes it durable.
    unsynced_names: Vec<(String, Naming)>,
}

fn change(bytes: &mut Vec<u8>, change: &Change) {
    match change {
        Change::Resize(length) => bytes.resize(*length, 0),
        Change::Write(offset, written) => {
            bytes.resize(bytes.len().max(offset + written.len()), 0);
            bytes[*offset..][..written.len()].copy_from_slice(written);
        }
    }
}

fn rename(names: &mut BTreeMap<String, usize>, naming: &Naming) {
    for (name, node) in naming {
        names.remove(name);
        names.extend(node.map(|node| (name.clone(), node)));
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl Node {
    fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|unsynced| change(&mut self.synced, &unsynced));
    }
}

impl Disk {
    fn name(&mut self, naming: Naming) {
        rename(&mut self.names, &naming);
        self.unsynced_names.push((parent(&naming.last().unwrap().0).into(), naming));
    }

    /// Tells whether the call changed anything. `paths` are those inside the data directory.
    fn replay(&mut self, call: &str, arguments: &str, paths: &[String], data: &[u8], result: usize) -> bool {
        let Some(path) = paths.last().filter(|path| !path.starts_with("/index")) else { return false };
        let node = self.names.get(&paths[0]).copied();
        let last_number = || arguments.rsplit(", ").next().unwrap().parse().unwrap();
        match (call, node) {
            ("mkdir" | "openat", None) if call == "mkdir" || arguments.contains("O_CREAT") => {
                self.nodes.push(Node { is_folder: call == "mkdir", ..Node::default() });
                self.name(vec![(path.clone(), Some(self.nodes.len() - 1))]);
            }
            ("openat", Some(node)) if arguments.contains("O_TRUNC") => {
                self.nodes[node].unsynced.push(Change::Resize(0))
            }
            ("rename" | "renameat" | "renameat2", _) => self.name(vec![(paths[0].clone(), None), (path.clone(), node)]),
            ("unlink" | "unlinkat", _) => self.name(vec![(path.clone(), None)]),
            ("ftruncate", Some(node)) => self.nodes[node].unsynced.push(Change::Resize(last_number())),
            ("write" | "writev" | "pwrite64", Some(node)) => {
                let node = &mut self.nodes[node];
                let offset = if call != "pwrite64" { std::mem::replace(&mut node.position, 0) } else { last_number() };
                node.position = offset + result;
                node.unsynced.push(Change::Write(offset, data[..result].into()));
            }
            ("fsync" | "fdatasync", _) => {
                for (_, naming) in self.unsynced_names.extract_if(.., |(folder, _)| folder == path) {
                    rename(&mut self.synced_names, &naming);
                }
                node.into_iter().for_each(|node| self.nodes[node].sync());
            }
            ("syncfs", _) => {
                self.unsynced_names.drain(..).for_each(|(_, naming)| rename(&mut self.synced_names, &naming));
                self.nodes.iter_mut().for_each(Node::sync);
            }
            _ => return false,
        }
        true
    }

    /// Each unsynced name and sector is on the disk with this chance.
    fn after_power_cut(&self, into: &Path, chance: f64, random: &mut Rng) {
        let mut names = self.synced_names.clone();
        self.unsynced_names.iter().filter(|_| random.f64() < chance).for_each(|(_, naming)| rename(&mut names, naming));
        for (name, node) in names.iter().map(|(name, node)| (name, &self.nodes[*node])) {
            let path = into.join(&name[1..]);
            let mut bytes = node.synced.clone();
            for unsynced in &node.unsynced {
                match unsynced {
                    Change::Write(offset, written) => {
                        let sectors = written.chunks(512).enumerate().filter(|_| random.f64() < chance);
                        sectors.for_each(|(n, sector)| {
                            change(&mut bytes, &Change::Write(offset + n * 512, sector.into()))
                        });
                    }
                    resize if random.f64() < chance => change(&mut bytes, resize),
                    Change::Resize(_) => {}
                }
            }
            if path.parent().unwrap().exists() {
                if node.is_folder { fs::create_dir(path) } else { fs::write(path, bytes) }.unwrap();
            }
        }
    }
}

/// With `-xx`, every string and path is a run of `\xNN` inside quotes or angle brackets.
fn strings(arguments: &str) -> Vec<Vec<u8>> {
    let runs = arguments.split(['"', '<', '>']).filter(|run| run.starts_with("\\x"));
    runs.map(|run| data_encoding::HEXLOWER.decode(run.replace("\\x", "").as_bytes()).unwrap()).collect()
}

#[test]
#[ignore = "needs strace"]
fn a_power_cut_at_any_step_of_a_commit_a_checkpoint_or_a_repack_loses_nothing_acknowledged() {
    for seed in 0..scale().div_ceil(4) {
        let folder = temp_dir();
        let mut ledger = Ledger::default();
        let mut random = Rng::with_seed(seed);
        let data = folder.path().canonicalize().unwrap().join("data");
        let trace = folder.path().join("trace");
        fs::create_dir(&data).unwrap();
        let strace = format!(
            "exec strace -D -fqq -y -xx -s 9999999 -e status=successful -e trace={CALLS} -o {}",
            trace.display()
        );
        let server = Process::serve_under(&strace, &data, "--grace-seconds 0 --log error");
        // What may be found while each request is unanswered.
        let mut promises = Vec::new();
        let mut repacked = 0;
        while promises.len() < 12 || repacked == 0 {
            let is_sweep = promises.len() % 6 == 5;
            let call = if is_sweep { server.post("/v1/sweep") } else { ledger.propose(&server, 0, &mut random) };
            promises.push(ledger.clone());
            let reply = call.send().one_of([200, 201, 204]);
            repacked += if is_sweep { reply.json()["repacked_packs"].as_u64().unwrap() } else { 0 };
            ledger.confirm();
        }
        let before_burst = promises.len();
        for n in 0..BURST {
            let stored = pages(n, 1, 100);
            ledger.in_doubt = Some((format!("burst-{n}"), Some(stored.clone())));
            promises.push(ledger.clone());
            server.store(&format!("burst-{n}"), stored);
            ledger.confirm();
        }
        promises.push(ledger);
        server.stop();

        let mut disk = Disk::default();
        let mut answered = 0;
        let mut cuts = 0;
        for line in fs::read_to_string(&trace).unwrap().lines() {
            let Some(((call, arguments), result)) =
                line.rsplit_once(") = ").and_then(|(call, result)| Some((call.split_once('(')?, result)))
            else {
                continue;
            };
            let call = call.rsplit(' ').next().unwrap();
            let strings = strings(arguments);
            let paths = strings.iter().take(if call.contains("write") { 1 } else { 9 });
            let paths: Vec<String> = paths
                .filter_map(|path| Some(str::from_utf8(path).ok()?.strip_prefix(data.to_str()?)?.into()))
                .collect();
            let written = &strings.get(1..).unwrap_or_default().concat();
            let result = result.split('<').next().unwrap().parse().unwrap();
            if written.starts_with(b"HTTP/1.1 2") {
                answered += 1;
            } else if !disk.replay(call, arguments, &paths, written, result) {
                continue;
            }
            // The uploads of the burst are all alike, so a sample of their steps will do.
            if answered >= before_burst && !["syncfs", "unlink", "unlinkat"].contains(&call) && random.u8(..8) > 0 {
                continue;
            }
            for chance in [0.0, random.f64()] {
                let server =
                    Server::on(|folder| (disk.after_power_cut(folder, chance, &mut random), embedded(folder)).1);
                promises[answered]
                    .clone()
                    .check(&server, &format!("seed {seed}, after {call} of {paths:?} with chance {chance}"));
                server.assert_sound();
                cuts += 1;
            }
        }
        println!("seed {seed}: {cuts} power cuts");
        assert!(answered == promises.len() - 1 && cuts > 200, "the trace was not understood");
    }
}
