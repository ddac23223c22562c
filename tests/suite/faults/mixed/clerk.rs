//! A client that uses every kind of write, repeats each until it has a clear answer, and so knows what it must find.

use std::time::Instant;

use fastrand::Rng;
use parking_lot::RwLock;

use crate::{support::*, tus};

/// Longer than any fault lasts.
const PATIENCE: Duration = Duration::from_secs(120);
const MOST_FILES: usize = 12;

pub struct Clerk<'a> {
    servers: &'a RwLock<Vec<Api>>,
    number: usize,
    random: Rng,
    writes: u64,
    /// The files of its two batches.
    batches: [Files; 2],
}

fn picture(seed: u8) -> Vec<u8> {
    let mut bytes = std::io::Cursor::new(Vec::new());
    image::GrayImage::from_fn(64, 48, |x, _| [seed ^ x as u8].into())
        .write_to(&mut bytes, image::ImageFormat::Png)
        .unwrap();
    bytes.into_inner()
}

impl<'a> Clerk<'a> {
    pub fn new(servers: &'a RwLock<Vec<Api>>, number: usize) -> Self {
        Self { servers, number, random: Rng::with_seed(number as u64), writes: 0, batches: Default::default() }
    }

    fn id(&self, side: usize) -> String {
        format!("{}-{side}", self.number)
    }

    fn path(&self, side: usize) -> String {
        format!("batches/{}", self.id(side))
    }

    /// Tries the servers at random, as a load balancer would.
    #[track_caller]
    fn ask(&self, call: impl Fn(&Api) -> Call) -> Reply {
        let started = Instant::now();
        loop {
            let api = fastrand::choice(self.servers.read().iter()).unwrap().clone();
            match call(&api).try_send() {
                Ok(reply) if reply.status != 503 => return reply,
                _ => assert!(started.elapsed() < PATIENCE, "no server has answered"),
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn write(&mut self, call: impl Fn(&Api) -> Call) -> Reply {
        self.writes += 1;
        let key = format!("{} {}", self.number, self.writes);
        self.ask(|api| call(api).header("idempotency-key", &key))
    }

    pub fn step(&mut self) {
        let side = self.random.usize(..2);
        let files = &self.batches[side];
        match (self.random.u8(..9), self.random.choice(files.keys()).cloned()) {
            _ if files.len() > MOST_FILES => self.purge_batch(side),
            (0 | 1, _) | (_, None) => self.upload(side),
            (2, _) => self.upload_resumably(side),
            (3, Some(name)) => self.move_out(side, name),
            (4, _) => self.delete_and_restore(side),
            (5, _) => self.hold_and_release(side),
            (6, Some(name)) => self.annotate_and_view(side, &name),
            (7, Some(name)) if files.len() > 1 => self.purge_file(side, &name),
            _ => self.search(side),
        }
        self.check();
    }

    pub fn check(&self) {
        for (side, files) in self.batches.iter().enumerate() {
            let reply = self.ask(|api| api.get(&format!("{}/archive?format=tar", self.path(side)))).one_of([200, 404]);
            let found = if reply.status == 200 { untar(&reply.bytes) } else { Files::new() };
            assert!(found == *files, "{} has {:?}, and not {:?}", self.id(side), found.keys(), files.keys());
        }
    }

    fn upload(&mut self, side: usize) {
        let size = [10, 3000, 300_000][self.random.usize(..3)];
        let note = noise(self.random.u64(..), size);
        let sent = files([
            (format!("{}.bin", self.writes), note),
            (format!("{}.png", self.writes), picture(self.random.u8(..))),
        ]);
        let path = format!("{}?attribute=owner={}", self.path(side), self.id(side));
        self.write(|api| api.post(&path).files(&sent)).is(201);
        self.batches[side].extend(sent);
    }

    fn upload_resumably(&mut self, side: usize) {
        let name = format!("{}.part", self.writes);
        let bytes = noise(self.random.u64(..), 50_000);
        let created = self.ask(|api| tus::tus(api, "POST", "uploads").header("upload-length", bytes.len())).is(201);
        let id = created.header("location").rsplit('/').next().unwrap();
        // A repeat finds its own bytes there, and a clock that jumps ahead can end the upload.
        self.ask(|api| tus::append(api, id, 0, &bytes)).one_of([204, 404, 409]);
        let path = self.path(side);
        let attached = self.write(|api| api.patch(&path, json!({"files": {&name: {"upload": id}}})));
        if attached.one_of([200, 404, 409]).status == 200 {
            self.batches[side].insert(name, bytes);
        }
    }

    fn move_out(&mut self, side: usize, name: String) {
        let change = json!({"files": {&name: {"from": {"batch": self.id(side), "remove": true}}}});
        let destination = self.path(1 - side);
        self.write(|api| api.patch(&destination, change.clone())).is(200);
        let moved = self.batches[side].remove_entry(&name);
        self.batches[1 - side].extend(moved);
    }

    fn delete_and_restore(&mut self, side: usize) {
        let path = self.path(side);
        self.write(|api| api.delete(&path)).is(204);
        self.ask(|api| api.get(&path)).is(404);
        let trash = self.ask(|api| api.get(&format!("trash?batch={}", self.id(side)))).is(200).json();
        let [entry] = &trash["items"].as_array().unwrap()[..] else { panic!("the trash has {trash}") };
        self.write(|api| api.post(&format!("trash/{}/restore", entry["id"].as_str().unwrap()))).is(200);
    }

    fn hold_and_release(&mut self, side: usize) {
        let path = self.path(side);
        self.write(|api| api.put(&format!("{path}/holds/case"))).is(200);
        // This one is refused, so it leaves no receipt, and a stray repeat must not find the hold released.
        let version = self.ask(|api| api.get(&path)).is(200).header("etag").to_owned();
        self.ask(|api| api.delete(&format!("{path}?purge=true")).header("if-match", &version)).is(409);
        self.write(|api| api.delete(&format!("{path}/holds/case"))).is(200);
    }

    fn annotate_and_view(&mut self, side: usize, name: &str) {
        let path = format!("{}/annotations/note/{name}", self.path(side));
        let note = json!({"write": self.writes});
        self.write(|api| api.put(&path).json(note.clone())).is(204);
        assert_eq!(self.ask(|api| api.get(&path)).is(200).json(), note);
        let thumbnail = self.ask(|api| api.get(&format!("{}/thumbnails/{name}", self.path(side))));
        thumbnail.is(if name.ends_with(".png") { 200 } else { 415 });
    }

    fn purge_file(&mut self, side: usize, name: &str) {
        let path = format!("{}/files/{name}?purge=true", self.path(side));
        self.write(|api| api.delete(&path)).is(200);
        self.batches[side].remove(name);
    }

    fn purge_batch(&mut self, side: usize) {
        let path = format!("{}?purge=true", self.path(side));
        self.write(|api| api.delete(&path)).is(204);
        self.batches[side].clear();
    }

    fn search(&self, side: usize) {
        let found = self.ask(|api| api.get(&format!("batches?q={}", self.id(side)))).is(200).json();
        assert_eq!(pluck(&found["items"], "batch"), json!([self.id(side)]));
    }
}
