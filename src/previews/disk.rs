//! The thumbnails on this server's disk. Each batch has a folder, which goes when anything of the batch is erased.
//!
//! Nothing here is synced, and a failure only makes a thumbnail again.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Shot;
use crate::{
    batches::Reading,
    db::Db,
    disk::{create_directory, if_present},
    error::Result,
    maintenance::{Round, Urgency},
    model::{Address, BatchId, Clock, CollectionName, Epoch, Time},
    packs::Spool,
    schema::{HEADS, LifeNumber},
    threads::blocking,
};

/// The file in a folder that says whose it is.
const LABEL: &str = "batch";
const BLOCK_BYTES: u64 = 4096;
const CHECK_EVERY: Duration = Duration::from_hours(1);
const HEADS_AT_ONCE: usize = 256;

/// A batch between two erasures.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub address: Address,
    life: LifeNumber,
    erasures: u64,
}

impl Owner {
    pub fn of(reading: &Reading) -> Self {
        Self { address: reading.batch.address(), life: reading.life, erasures: reading.erasures }
    }
}

#[derive(Serialize, Deserialize)]
struct Label(Epoch, CollectionName, BatchId, LifeNumber, u64);

struct Folder {
    bytes: u64,
    used_at: SystemTime,
}

#[derive(Default)]
struct Folders {
    by_owner: HashMap<Owner, Folder>,
    bytes: u64,
}

#[derive(Clone)]
pub struct DiskCache {
    db: Db,
    clock: Clock,
    spool: Spool,
    epoch: Epoch,
    directory: Arc<Path>,
    max_bytes: u64,
    /// It is read from the disk at its first use. Whoever writes or removes a folder holds it.
    folders: Arc<Mutex<Option<Folders>>>,
    known_bytes: Arc<AtomicU64>,
    checked_at: Arc<Mutex<Option<Time>>>,
}

impl DiskCache {
    pub fn new(db: Db, clock: Clock, spool: Spool, epoch: Epoch, max_bytes: u64) -> Self {
        let directory = spool.beside("previews").into();
        Self {
            db,
            clock,
            spool,
            epoch,
            directory,
            max_bytes,
            folders: Arc::default(),
            known_bytes: Arc::default(),
            checked_at: Arc::default(),
        }
    }

    /// Returns what it took when that was last known.
    pub fn bytes(&self) -> u64 {
        self.known_bytes.load(Relaxed)
    }

    fn label(&self, Owner { address, life, erasures }: &Owner) -> Vec<u8> {
        let label = Label(self.epoch, address.collection.clone(), address.batch.clone(), *life, *erasures);
        serde_json::to_vec(&label).expect("a label is plain data")
    }

    fn path(&self, owner: &Owner) -> PathBuf {
        self.directory.join(&blake3::hash(&self.label(owner)).to_hex()[..32])
    }

    pub(super) async fn get(&self, owner: &Owner, shot: &Shot) -> Option<Bytes> {
        let this = self.clone();
        let owner = owner.clone();
        let name = shot.to_string();
        blocking(move || {
            let mut jpeg = Bytes::from(fs::read(this.path(&owner).join(name)).ok()?);
            let checksum = jpeg.split_off(jpeg.len().checked_sub(4)?);
            if let Some(mut folders) = this.folders.try_lock()
                && let Some(folder) = folders.as_mut().and_then(|folders| folders.by_owner.get_mut(&owner))
            {
                folder.used_at = SystemTime::now();
            }
            (checksum == crc32fast::hash(&jpeg).to_le_bytes().as_slice()).then_some(jpeg)
        })
        .await
    }

    pub(super) async fn put(&self, owner: &Owner, shot: &Shot, jpeg: Bytes) {
        let owner = owner.clone();
        let name = shot.to_string();
        let bytes = (jpeg.len() as u64 + 4).next_multiple_of(BLOCK_BYTES);
        let write = move |this: &Self, folders: &mut Folders| {
            if bytes + 2 * BLOCK_BYTES > this.max_bytes || this.spool.is_short()? {
                return Ok(());
            }
            this.shrink(folders, this.max_bytes - bytes - 2 * BLOCK_BYTES)?;
            let path = this.path(&owner);
            let is_new = !folders.by_owner.contains_key(&owner);
            let added = bytes + if is_new { 2 * BLOCK_BYTES } else { 0 };
            let folder =
                folders.by_owner.entry(owner.clone()).or_insert(Folder { bytes: 0, used_at: SystemTime::now() });
            *folder = Folder { bytes: folder.bytes + added, used_at: SystemTime::now() };
            folders.bytes += added;
            if is_new || !path.exists() {
                create_directory(&this.directory)?;
                fs::create_dir_all(&path)?;
                fs::write(path.join(LABEL), this.label(&owner))?;
            }
            fs::write(path.join(name), [&jpeg, crc32fast::hash(&jpeg).to_le_bytes().as_slice()].concat())
        };
        if let Err(error) = self.with_folders(write).await {
            tracing::warn!(%error, "a thumbnail cannot be kept on the disk");
        }
    }

    /// Removes the folders of batches that have had an erasure, on whichever server, or are in the trash.
    pub(super) async fn sweep(&self, round: &Round) -> Result<()> {
        let now = self.clock.now();
        if round.is_dry_run() {
            return Ok(());
        }
        let room = if self.spool.is_short()? { 0 } else { self.max_bytes };
        self.with_folders(move |this, folders| this.shrink(folders, room)).await?;
        let is_recent = self.checked_at.lock().is_some_and(|last| last <= now && !last.has_lasted(CHECK_EVERY, now));
        if is_recent && round.urgency == Urgency::Background {
            return Ok(());
        }
        let owners = self.with_folders(|_, folders| Ok(folders.by_owner.keys().cloned().collect_vec())).await?;
        for few in owners.chunks(HEADS_AT_ONCE) {
            // A head that cannot be read must not keep what may have been erased.
            let heads = match self.db.get(few.iter().map(|owner| HEADS.of(&owner.address).only()).collect_vec()).await {
                Ok(heads) => heads,
                Err(_) => vec![None; few.len()],
            };
            let outdated = few.iter().zip(heads).filter(|(owner, head)| {
                head.as_ref().is_none_or(|head| {
                    head.erasures != owner.erasures || head.visible(now).is_none_or(|life| life.number != owner.life)
                })
            });
            let outdated = outdated.map(|(owner, _)| owner.clone()).collect_vec();
            self.with_folders(move |this, folders| outdated.iter().try_for_each(|owner| this.remove(folders, owner)))
                .await?;
        }
        *self.checked_at.lock() = Some(now);
        Ok(())
    }

    async fn with_folders<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &mut Folders) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let this = self.clone();
        blocking(move || {
            let mut held = this.folders.lock();
            let folders = held.take().map_or_else(|| this.load(), Ok)?;
            let folders = held.insert(folders);
            let outcome = work(&this, folders);
            this.known_bytes.store(folders.bytes, Relaxed);
            outcome
        })
        .await
    }

    /// Removes what is not this store's, as after a restore or a crash.
    fn load(&self) -> io::Result<Folders> {
        let mut folders = Folders::default();
        if !self.directory.exists() {
            return Ok(folders);
        }
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            let label = fs::read(path.join(LABEL)).ok().and_then(|label| serde_json::from_slice(&label).ok());
            let owner = label.map(|Label(_, collection, batch, life, erasures)| Owner {
                address: Address::new(collection, batch),
                life,
                erasures,
            });
            let Some(owner) = owner.filter(|owner| self.path(owner) == path) else {
                if path.is_dir() {
                    fs::remove_dir_all(path)?
                } else {
                    fs::remove_file(path)?
                }
                continue;
            };
            let sizes = fs::read_dir(&path)?.map(|file| Ok(file?.metadata()?.len().next_multiple_of(BLOCK_BYTES)));
            let bytes = BLOCK_BYTES + sizes.sum::<io::Result<u64>>()?;
            folders.bytes += bytes;
            folders.by_owner.insert(owner, Folder { bytes, used_at: path.metadata()?.modified()? });
        }
        Ok(folders)
    }

    /// Once it must, it frees a tenth more, from the folders that have gone unused for longest.
    fn shrink(&self, folders: &mut Folders, room: u64) -> io::Result<()> {
        if folders.bytes > room {
            let by_age =
                folders.by_owner.iter().sorted_by_key(|(_, folder)| folder.used_at).map(|(owner, _)| owner.clone());
            for owner in by_age.collect_vec() {
                if folders.bytes > room - room / 10 {
                    self.remove(folders, &owner)?;
                }
            }
        }
        Ok(())
    }

    fn remove(&self, folders: &mut Folders, owner: &Owner) -> io::Result<()> {
        if_present(fs::remove_dir_all(self.path(owner)))?;
        folders.bytes -= folders.by_owner.remove(owner).map_or(0, |folder| folder.bytes);
        Ok(())
    }
}
