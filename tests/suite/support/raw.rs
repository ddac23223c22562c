//! A store's bytes as they lie, on either back end: searching them, damaging them, and loading those of a fixture.

use std::path::Path;

use batchvault::{
    backend::Backend,
    db::{Db, Write},
    index::{Direction, Durability, KeyRange, Op},
    model::{Address, PackId},
    packs::{Packs, Sealed},
    schema::{FIRST_LIFE, PACKS, PackRow},
};
use futures_util::TryStreamExt;
use memchr::memmem;

use super::{Files, Server, chosen, embedded, postgres, read_folder, runtime, write_folder};

type Rows = Vec<(Vec<u8>, Vec<u8>)>;

const FORMAT_1_TABLES: &str = "
    CREATE TABLE batchvault_rows (key bytea PRIMARY KEY, value bytea NOT NULL);
    CREATE TABLE batchvault_migrations (version integer PRIMARY KEY);
    INSERT INTO batchvault_migrations VALUES (1)";

/// Everything that a store holds at one moment.
pub struct Dump {
    packs: Files,
    pub rows: Rows,
    /// The rest of the data directory. An embedded index has its audit trail here, among its other rows.
    disk: Files,
}

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    FlipByte,
    CutShort,
    Remove,
}

fn files_with(files: &Files, needle: &[u8]) -> Vec<String> {
    files.iter().filter(|(_, bytes)| memmem::find(bytes, needle).is_some()).map(|(path, _)| path.clone()).collect()
}

fn is_event(key: &[u8]) -> bool {
    key.starts_with(b"\0O") || memchr::memchr(0, key).is_some_and(|end| key.get(end + 1) == Some(&b'l'))
}

impl Dump {
    pub fn packs_with(&self, needle: impl AsRef<[u8]>) -> Vec<String> {
        files_with(&self.packs, needle.as_ref())
    }

    fn keys_with(&self, needle: &[u8]) -> impl Iterator<Item = &[u8]> {
        let finder = memmem::Finder::new(needle).into_owned();
        let found = self.rows.iter().filter(move |(key, value)| finder.find(key).or(finder.find(value)).is_some());
        found.map(|(key, _)| key.as_slice())
    }

    /// For a file's bytes or an attribute's value, which nothing may keep.
    #[track_caller]
    pub fn assert_erased(&self, needle: impl AsRef<[u8]>) {
        let needle = needle.as_ref();
        let mut places = [self.packs_with(needle), files_with(&self.disk, needle)].concat();
        places.extend(self.keys_with(needle).map(|key| key.escape_ascii().to_string()));
        assert!(places.is_empty(), "{} is still in {places:#?}", needle[..needle.len().min(40)].escape_ascii());
    }

    /// For a file's name, which only the audit trail may keep.
    #[track_caller]
    pub fn assert_name_erased(&self, name: &str) {
        let mut places = self.packs_with(name);
        let keys = self.keys_with(name.as_bytes()).filter(|key| !is_event(key));
        places.extend(keys.map(|key| key.escape_ascii().to_string()));
        assert!(places.is_empty(), "the name {name} is still in {places:#?}");
    }
}

impl Server {
    pub fn dump(&self) -> Dump {
        let mut disk = read_folder(&self.folder);
        disk.retain(|path, _| !path.starts_with("packs/") && path != "reserve");
        Dump { packs: self.pack_files(), rows: self.rows(), disk }
    }

    fn pack_files(&self) -> Files {
        let storage = &self.raw_packs().storage;
        let read = async |path: String| Ok((path.clone(), storage.read_all(&path).await?.unwrap_or_default().to_vec()));
        self.runtime.block_on(async { storage.list("packs").and_then(read).try_collect().await }).unwrap()
    }

    /// On PostgreSQL, those of every table that has keys, so that one left behind by a migration is seen too.
    fn rows(&self) -> Rows {
        self.runtime.block_on(async {
            let Some(url) = &self.backend.index else {
                let rows = self.raw_index().scan(KeyRange::prefix(Vec::new()), Direction::Forward, 1 << 20).await;
                return rows.unwrap().into_iter().map(|(key, value)| (key, value.to_vec())).collect();
            };
            let client = postgres(url).await;
            let tables = "SELECT table_name::text FROM information_schema.columns
                          WHERE table_schema = current_schema() AND column_name = 'value'";
            let mut rows = Rows::new();
            for table in client.query(tables, &[]).await.unwrap() {
                let query = format!("SELECT key, value FROM {}", table.get::<_, &str>(0));
                rows.extend(client.query(&query, &[]).await.unwrap().iter().map(|row| (row.get(0), row.get(1))));
            }
            assert!(!rows.is_empty(), "the dump found no table");
            rows
        })
    }

    /// The path of the one pack that holds these bytes.
    #[track_caller]
    pub fn pack_with(&self, needle: impl AsRef<[u8]>) -> String {
        let mut found = files_with(&self.pack_files(), needle.as_ref());
        assert_eq!(found.len(), 1, "{found:?}");
        found.remove(0)
    }

    /// Damages the one pack that holds these bytes, in the middle of them.
    #[track_caller]
    pub fn harm(&self, harm: Harm, needle: &[u8]) {
        let path = self.pack_with(needle);
        let packs = self.raw_packs();
        self.runtime.block_on(async {
            let mut bytes = packs.storage.read_all(&path).await.unwrap().unwrap().to_vec();
            let middle = memmem::find(&bytes, needle).unwrap() + needle.len() / 2;
            packs.storage.delete(&path).await.unwrap();
            match harm {
                Harm::FlipByte => bytes[middle] ^= 0x55,
                Harm::CutShort => bytes.truncate(middle),
                Harm::Remove => return,
            }
            publish(packs, &path, bytes).await;
        });
    }

    /// Damages a pack for as long as `meanwhile` runs.
    pub fn harm_for_a_while(&self, harm: Harm, needle: &[u8], meanwhile: impl FnOnce()) {
        let path = self.pack_with(needle);
        let bytes = self.pack_files().remove(&path).unwrap();
        self.harm(harm, needle);
        meanwhile();
        self.runtime.block_on(async {
            self.raw_packs().storage.delete(&path).await.unwrap();
            publish(self.raw_packs(), &path, bytes).await;
        });
    }

    /// Gives a batch in `claims` a second copy of the pack that holds these bytes, which no row points into.
    pub fn add_unused_pack(&self, batch: &str, needle: &[u8]) {
        let bytes = self.pack_files().remove(&self.pack_with(needle)).unwrap();
        let pack = PackId::generate();
        let address = Address::new("claims".parse().unwrap(), batch.parse().unwrap());
        let mut write = Write::default();
        write.put(PACKS.of(&address).at(&pack), &PackRow::new(FIRST_LIFE, 0, 0));
        self.runtime.block_on(async {
            publish(self.raw_packs(), &Packs::path(pack), bytes).await;
            Db::new(self.raw_index().clone()).write(write).await.unwrap();
        });
    }

    /// Edits the rows under a prefix as someone with the disk could. The two texts are of one length.
    pub fn replace_in_rows(&self, prefix: &[u8], old: &str, new: &str) {
        let edit = |(key, mut value): (Vec<u8>, Vec<u8>)| {
            let start = memmem::find(&value, old.as_bytes()).filter(|_| key.starts_with(prefix))?;
            value[start..start + old.len()].copy_from_slice(new.as_bytes());
            Some(Op::Put(key, value.into()))
        };
        let ops = self.rows().into_iter().filter_map(edit).collect();
        self.runtime.block_on(self.raw_index().write(ops, Durability::Synced)).unwrap();
    }

    pub fn remove_rows_with(&self, text: &str) {
        let ops = self.dump().keys_with(text.as_bytes()).map(|key| Op::Delete(key.into())).collect();
        self.runtime.block_on(self.raw_index().write(ops, Durability::Synced)).unwrap();
    }

    /// Overwrites the head of a batch in `claims` with bytes that no release can decode.
    pub fn spoil_head(&self, batch: &str) {
        let prefix = [b"claims\0b", &blake3::hash(batch.as_bytes()).as_bytes()[..8], &[0]].concat();
        let heads = self.rows().into_iter().filter(|(key, _)| key.starts_with(&prefix));
        let ops: Vec<Op> = heads.map(|(key, _)| Op::Put(key, vec![0xff; 3].into())).collect();
        assert!(!ops.is_empty(), "{batch} has no head");
        self.runtime.block_on(self.raw_index().write(ops, Durability::Synced)).unwrap();
    }
}

async fn publish(packs: &Packs, path: &str, bytes: Vec<u8>) {
    packs.storage.publish(path, Sealed::Small(bytes.into())).await.unwrap();
    // Else the log would put back what a test goes on to damage.
    if let Some(log) = packs.storage.log() {
        log.settle().await.unwrap();
    }
}

pub fn embedded_copy(store: &Path, folder: &Path) -> Backend {
    write_folder(folder, &read_folder(store));
    embedded(folder)
}

/// A copy of a format 1 data directory on the chosen back end, as the release that wrote it would have left it there.
pub fn format_1_copy(store: &Path, folder: &Path) -> Backend {
    let backend = chosen(folder);
    let Some(url) = &backend.index else { return embedded_copy(store, folder) };
    let mut source = Server::unopened(|folder| embedded_copy(store, folder));
    source.connect().unwrap();
    let (keys, values): (Vec<_>, Vec<_>) = source.rows().into_iter().unzip();
    let files = source.pack_files();
    runtime().block_on(async {
        let client = postgres(url).await;
        client.batch_execute(FORMAT_1_TABLES).await.unwrap();
        let insert = "INSERT INTO batchvault_rows SELECT * FROM unnest($1::bytea[], $2::bytea[])";
        client.execute(insert, &[&keys, &values]).await.unwrap();
        let packs = backend.packs().unwrap();
        futures_util::future::join_all(files.iter().map(|(path, bytes)| publish(&packs, path, bytes.clone()))).await;
    });
    backend
}
