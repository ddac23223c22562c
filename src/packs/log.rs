//! Lets many small packs share one sync.
//!
//! A small pack is appended to a log, which is synced once for all that wait. Its own file is written straight after,
//! so everything else finds it where it always is, but is synced with the others a moment later. Then the log goes.
//! After a crash the log gives back whatever the files lack.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs::{File, OpenOptions},
    io::{self, BufReader, IoSlice, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Weak, mpsc},
    thread,
    time::Duration,
};

use bytes::{Buf, Bytes};
use itertools::Itertools;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::{Caching, Error, Packs, Result, buffer::WriteBuffer, draft::SMALL_PACK_BYTES};
use crate::{
    disk,
    model::{PackId, RandomId},
    threads::blocking,
};

const FOLDER: &str = "pack-log";
const SETTLE_EVERY: Duration = Duration::from_millis(500);
const GROUP_PACKS: usize = 256;
/// Uploads wait once the disk is this far behind.
const MAX_SEGMENT_BYTES: u64 = 512 << 20;
/// More files than this are synced by one call for their whole file system.
const FEW_FILES: usize = 16;
const HEADER_BYTES: usize = 24;

pub struct PackLog {
    files: Arc<Files>,
    requests: mpsc::Sender<Request>,
    /// What an earlier process left. Its packs are whole again, but the index may not know them.
    recovered: Mutex<Vec<Segment>>,
}

/// Locks are taken in the order of the fields.
#[derive(Default)]
struct Files {
    root: PathBuf,
    /// The segments whose packs could not be synced. It is held while any are being synced.
    failed: Mutex<Vec<Segment>>,
    open: Mutex<Option<Open>>,
    /// The packs of all those.
    unsettled: Mutex<HashSet<PackId>>,
    pins: Mutex<HashMap<PackId, PinState>>,
    released: Condvar,
}

#[derive(PartialEq)]
enum PinState {
    Waiting,
    Abandoned,
}

/// Keeps a pack in the log. If it is dropped and not released, the pack's file goes when the log does.
pub struct Pin<'a>(&'a Files, PackId);

impl Pin<'_> {
    pub fn release(self) {
        let mut pins = self.0.pins.lock();
        if pins.get(&self.1) == Some(&PinState::Waiting) {
            pins.remove(&self.1);
        }
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.0.pins.lock().entry(self.1).and_modify(|state| *state = PinState::Abandoned);
        self.0.released.notify_all();
    }
}

struct Segment {
    path: PathBuf,
    packs: Vec<PackId>,
    bytes: u64,
}

/// The segment that packs are appended to.
struct Open {
    file: File,
    segment: Segment,
    ticket: Ticket,
    /// It is disconnected once no ticket is out.
    tickets_out: mpsc::Receiver<()>,
}

/// Keeps a segment from being settled while the file of one of its packs is being written.
type Ticket = mpsc::Sender<()>;

struct Request {
    pack: PackId,
    content: Bytes,
    reply: oneshot::Sender<Result<Ticket>>,
}

impl PackLog {
    /// The caller holds the lock on the data directory.
    pub fn open(root: &Path) -> io::Result<Self> {
        let recovered = Self::recover(root)?.into();
        let files = Arc::new(Files { root: root.into(), ..Files::default() });
        let (requests, received) = mpsc::channel();
        let shared = files.clone();
        thread::Builder::new().name("pack-log".into()).spawn(move || shared.serve(&received))?;
        let shared = Arc::downgrade(&files);
        thread::Builder::new().name("pack-sync".into()).spawn(move || keep_settling(&shared))?;
        Ok(Self { files, requests, recovered })
    }

    /// Tells whether a process has left packs here that a power cut may have torn.
    pub fn is_left_in(root: &Path) -> bool {
        disk::files_in(&root.join(FOLDER)).is_ok_and(|files| !files.is_empty())
    }

    fn recover(root: &Path) -> io::Result<Vec<Segment>> {
        disk::files_in(&root.join(FOLDER))?.into_iter().map(|path| rewrite_packs(root, path, |_| true)).collect()
    }

    /// Returns the packs that were recovered. They stay in the log until [`Self::forget_recovered`].
    pub fn recovered(&self) -> Vec<PackId> {
        self.recovered.lock().iter().flat_map(|segment| &segment.packs).copied().collect()
    }

    pub async fn forget_recovered(&self) -> Result<()> {
        let segments = std::mem::take(&mut *self.recovered.lock());
        Ok(blocking(move || segments.iter().try_for_each(|segment| disk::remove_durably(&segment.path))).await?)
    }

    /// For a pack that is about to be published, and that only the log may know of after a crash.
    pub fn pin(&self, pack: PackId) -> Pin<'_> {
        self.files.pins.lock().insert(pack, PinState::Waiting);
        Pin(&self.files, pack)
    }

    /// Returns once the pack can be read, and would survive a power cut.
    pub(super) async fn publish(&self, pack: PackId, content: Bytes) -> Result<()> {
        let stopped = || Error::Unavailable("the thread of the pack log has stopped".into());
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request { pack, content: content.clone(), reply }).map_err(|_| stopped())?;
        let ticket = outcome.await.map_err(|_| stopped())??;
        let files = self.files.clone();
        // The files of a group are written side by side, and beside the next group's sync.
        Ok(blocking(move || {
            write_pack(&files.root, pack, &content).inspect_err(|_| files.abandon([pack], Some(ticket)))
        })
        .await?)
    }

    /// Tells whether a pack is in the log. It is from before its file is begun.
    pub fn has(&self, pack: PackId) -> bool {
        self.files.unsettled.lock().contains(&pack)
    }

    /// Syncs the file of every pack that has been published, and takes those packs out of the log.
    pub async fn settle(&self) -> Result<()> {
        let files = self.files.clone();
        Ok(blocking(move || files.settle()).await?)
    }
}

impl Drop for PackLog {
    fn drop(&mut self) {
        // What this leaves, the next start recovers.
        let _ = self.files.settle();
    }
}

fn keep_settling(files: &Weak<Files>) {
    loop {
        thread::sleep(SETTLE_EVERY);
        match files.upgrade().map(|files| files.settle()) {
            None => return,
            Some(Err(error)) => tracing::error!(%error, "small packs could not be synced, and stay in their log"),
            Some(Ok(())) => {}
        }
    }
}

impl Files {
    fn serve(&self, requests: &mpsc::Receiver<Request>) {
        while let Ok(first) = requests.recv() {
            let group = std::iter::once(first).chain(requests.try_iter()).take(GROUP_PACKS).collect_vec();
            let mut open = self.open.lock();
            let logged = self.append(&mut open, &group).map_err(Error::from);
            let is_full = open.as_ref().is_some_and(|open| open.segment.bytes > MAX_SEGMENT_BYTES);
            drop(open);
            if logged.is_err() {
                self.abandon(group.iter().map(|request| request.pack), None);
            }
            group.into_iter().for_each(|request| drop(request.reply.send(logged.clone())));
            drop(logged);
            if is_full {
                // The other thread reports it if this fails.
                let _ = self.settle();
            }
        }
    }

    /// Nothing may follow a torn record, and no start should have to write a pack that could not be.
    fn abandon(&self, packs: impl IntoIterator<Item = PackId>, ticket: Option<Ticket>) {
        self.pins.lock().extend(packs.into_iter().map(|pack| (pack, PinState::Abandoned)));
        self.released.notify_all();
        drop(ticket);
        let _ = self.settle();
    }

    fn append(&self, open: &mut Option<Open>, group: &[Request]) -> io::Result<Ticket> {
        let Open { file, segment, ticket, .. } = match open {
            Some(open) => open,
            None => open.insert(self.create_segment()?),
        };
        segment.packs.extend(group.iter().map(|request| request.pack));
        self.unsettled.lock().extend(group.iter().map(|request| request.pack));
        let headers = group.iter().map(|request| header(request.pack, &request.content)).collect_vec();
        let records = headers.iter().zip(group).flat_map(|(header, request)| [header.as_slice(), &request.content]);
        let mut slices = records.map(IoSlice::new).collect_vec();
        let mut rest = slices.as_mut_slice();
        while !rest.is_empty() {
            let written = file.write_vectored(rest)?;
            segment.bytes += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        file.sync_data().map(|()| ticket.clone())
    }

    fn create_segment(&self) -> io::Result<Open> {
        let folder = self.root.join(FOLDER);
        disk::create_directory(&folder)?;
        let path = folder.join(RandomId::generate().to_string());
        let file = File::create_new(&path)?;
        disk::sync_directory(&folder)?;
        let (ticket, tickets_out) = mpsc::channel();
        Ok(Open { file, segment: Segment { path, packs: Vec::new(), bytes: 0 }, ticket, tickets_out })
    }

    fn settle(&self) -> io::Result<()> {
        let mut failed = self.failed.lock();
        let open = self.open.lock().take();
        if let Some(Open { file, segment, ticket, tickets_out }) = open {
            drop(ticket);
            let _ = tickets_out.recv();
            if sync_packs(&self.root, &segment.packs, &file).and_then(|()| self.forget(&segment)).is_err() {
                failed.push(segment);
            }
        }
        // After a failed sync the kernel may have dropped the pages, so only writing them again proves anything.
        let is_wanted = |pack| self.pins.lock().get(&pack) != Some(&PinState::Abandoned);
        let mut outcome = Ok(());
        failed.retain(|segment| {
            let rewritten = disk::if_present(rewrite_packs(&self.root, segment.path.clone(), is_wanted));
            rewritten.and_then(|_| self.forget(segment)).map_err(|error| outcome = Err(error)).is_err()
        });
        outcome
    }

    fn forget(&self, segment: &Segment) -> io::Result<()> {
        for pack in &segment.packs {
            let mut pins = self.pins.lock();
            self.released.wait_while(&mut pins, |pins| pins.get(pack) == Some(&PinState::Waiting));
            if pins.contains_key(pack) {
                drop(pins);
                disk::remove_durably(&self.root.join(Packs::path(*pack)))?;
            }
        }
        disk::remove_durably(&segment.path)?;
        for pack in &segment.packs {
            self.unsettled.lock().remove(pack);
            self.pins.lock().remove(pack);
        }
        Ok(())
    }
}

fn header(pack: PackId, content: &[u8]) -> Vec<u8> {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(&pack.0);
    checksum.update(content);
    [&pack.0[..], &(content.len() as u32).to_le_bytes(), &checksum.finalize().to_le_bytes()].concat()
}

/// Returns `None` at the end, and at a record that a crash has torn. No such record was acknowledged.
fn read_record(log: &mut impl Read) -> io::Result<Option<(PackId, Vec<u8>)>> {
    let mut read = |bytes: usize| {
        let mut buffer = Vec::new();
        log.by_ref().take(bytes as u64).read_to_end(&mut buffer).map(|_| buffer)
    };
    let stored = read(HEADER_BYTES)?;
    let Some((id, mut rest)) = stored.split_first_chunk().filter(|_| stored.len() == HEADER_BYTES) else {
        return Ok(None);
    };
    let pack = RandomId(*id);
    let content = read(SMALL_PACK_BYTES.min(rest.get_u32_le() as usize))?;
    Ok((header(pack, &content) == stored).then_some((pack, content)))
}

/// Writes the packs of a segment again, and syncs them.
fn rewrite_packs(root: &Path, path: PathBuf, is_wanted: impl Fn(PackId) -> bool) -> io::Result<Segment> {
    let mut log = BufReader::new(File::open(&path)?);
    let mut packs = Vec::new();
    while let Some((pack, content)) = read_record(&mut log)? {
        if is_wanted(pack) {
            write_pack(root, pack, &content)?;
            packs.push(pack);
        }
    }
    sync_packs(root, &packs, log.get_ref())?;
    Ok(Segment { path, packs, bytes: 0 })
}

/// It never truncates, so writing a pack again needs no more disk and disturbs no reader.
fn write_pack(root: &Path, pack: PackId, content: &[u8]) -> io::Result<()> {
    let path = root.join(Packs::path(pack));
    let create = || OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(&path);
    let file = match disk::if_present(create())? {
        Some(file) => file,
        None => disk::create_directory(disk::parent(&path)).and_then(|()| create())?,
    };
    let mut buffer = WriteBuffer::default();
    buffer.tail(content.len()).extend_from_slice(content);
    buffer.write_to(&file, &path, Caching::Bypass)
}

/// `segment` has been open since before the packs were written.
fn sync_packs(root: &Path, packs: &[PackId], segment: &File) -> io::Result<()> {
    let paths = packs.iter().map(|pack| root.join(Packs::path(*pack))).collect_vec();
    let folders: BTreeSet<&Path> = paths.iter().map(|path| disk::parent(path)).collect();
    let device = segment.metadata()?.dev();
    let is_beside = |folder: &&Path| folder.metadata().is_ok_and(|folder| folder.dev() == device);
    if paths.len() > FEW_FILES && folders.iter().all(is_beside) && disk::can_sync_file_system() {
        return disk::sync_file_system(segment);
    }
    // A pack whose own write failed has no file, and perhaps no folder.
    let top = root.join("packs");
    for path in paths.iter().map(PathBuf::as_path).chain(folders).chain([top.as_path()]) {
        disk::if_present(File::open(path).and_then(|file| file.sync_all()))?;
    }
    Ok(())
}
