//! Storage in a folder of the local disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use tempfile::TempPath;

use super::{Error, PackLog, Packs, Pieces, ReadShape, Result, Sealed, SpoolFile, Storage};
use crate::{disk, threads::blocking, throttle::Throttle};

const SHAPE: ReadShape = ReadShape { span_bytes: 512 << 10, gap_bytes: 32 << 10, spans_ahead: 1 };
const WRITE_BYTES: usize = 2 << 20;

pub struct LocalStorage {
    root: PathBuf,
    log: Option<PackLog>,
    /// The first file that was loaded onto each device, to sync that by.
    loaded: Mutex<BTreeMap<u64, File>>,
}

impl LocalStorage {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), log: None, loaded: Mutex::default() }
    }

    pub(super) fn with_log(root: &Path) -> io::Result<Self> {
        Ok(Self { log: Some(PackLog::open(root)?), ..Self::new(root) })
    }

    /// The log must not bring back a pack that is deleted, nor a link be made to a file that is not synced.
    async fn settle(&self, mut paths: impl Iterator<Item = &str> + Send) -> Result<()> {
        let is_unsettled = |log: &&PackLog| paths.any(|path| Packs::id_at(path).is_some_and(|pack| log.has(pack)));
        match self.log.iter().find(is_unsettled) {
            Some(log) => log.settle().await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Storage for LocalStorage {
    async fn publish(&self, path: &str, content: Sealed) -> Result<()> {
        if let (Sealed::Small(bytes), Some(log), Some(pack)) = (&content, &self.log, Packs::id_at(path)) {
            return log.publish(pack, bytes.clone()).await;
        }
        let path = self.root.join(path);
        let add = move || {
            let folder = disk::parent(&path);
            disk::create_directory(folder)?;
            let file = match content {
                Sealed::File(file) => file,
                Sealed::Small(bytes) => return disk::write_atomically(&path, &bytes),
            };
            file.as_file().sync_data()?;
            // An operator can mount another disk on a part of the data directory.
            fs::rename(file.path(), &path).or_else(|error| match error.kind() {
                io::ErrorKind::CrossesDevices => copy_file(file.path(), &path, drop),
                _ => Err(error),
            })?;
            disk::sync_directory(folder)
        };
        Ok(blocking(add).await?)
    }

    async fn write(&self, path: &str, _: u64, pieces: Pieces<'_>) -> Result<()> {
        let finish = |file: SpoolFile, path: &Path| {
            file.as_file().sync_data()?;
            disk::write_behind(file.as_file());
            file.persist(path)?;
            disk::sync_directory(disk::parent(path))
        };
        write_beside(self.root.join(path), pieces, finish).await
    }

    async fn load(&self, path: &str, most_bytes: u64, pieces: Pieces<'_>) -> Result<()> {
        if !disk::can_sync_file_system() {
            return self.write(path, most_bytes, pieces).await;
        }
        let finish = |file: SpoolFile, path: &Path| {
            let file = file.persist(path)?;
            Ok((file.metadata()?.dev(), file))
        };
        let (device, file) = write_beside(self.root.join(path), pieces, finish).await?;
        self.loaded.lock().entry(device).or_insert(file);
        Ok(())
    }

    async fn finish_loading(&self) -> Result<()> {
        let loaded = std::mem::take(&mut *self.loaded.lock());
        Ok(blocking(move || loaded.values().try_for_each(disk::sync_file_system)).await?)
    }

    fn log(&self) -> Option<&PackLog> {
        self.log.as_ref()
    }

    async fn read(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        let path = self.root.join(path);
        let mut buffer = Buffer::new((range.end - range.start) as usize);
        let cached = read_cached(&path, buffer.as_mut(), range.start).unwrap_or(0);
        if cached == buffer.length {
            return Ok(Bytes::from_owner(buffer));
        }
        blocking(move || {
            let rest = &mut buffer.as_mut()[cached..];
            let offset = range.start + cached as u64;
            let read = File::open(&path).and_then(|file| file.read_exact_at(rest, offset));
            read.map(|()| Bytes::from_owner(buffer)).map_err(|error| read_error(&path, error))
        })
        .await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(disk::if_present(tokio::fs::metadata(self.root.join(path)).await)?.map(|metadata| metadata.len()))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.settle([path].into_iter()).await?;
        let path = self.root.join(path);
        let remove =
            move || disk::if_present(fs::remove_file(part_of(&path))).and_then(|_| disk::remove_durably(&path));
        Ok(blocking(remove).await?)
    }

    /// Hard links cost neither time nor space, so only real copies are throttled.
    async fn copy(&self, pairs: Vec<(String, String)>, throttle: &Throttle) -> Result<Vec<String>> {
        let sources: Vec<&str> = pairs.iter().map(|(from, _)| from.as_str()).collect();
        self.settle(sources.into_iter()).await?;
        let root = self.root.clone();
        let throttle = throttle.clone();
        let runtime = tokio::runtime::Handle::current();
        blocking(move || {
            let mut folders = BTreeSet::new();
            let mut missing = Vec::new();
            for (from, to) in pairs {
                let source = root.join(&from);
                let target = root.join(to);
                if folders.insert(disk::parent(&target).to_owned()) {
                    disk::create_directory(disk::parent(&target))?;
                }
                let copied = fs::hard_link(&source, &target)
                    .or_else(|_| copy_file(&source, &target, |bytes| runtime.block_on(throttle.pass(bytes))));
                missing.extend(disk::if_present(copied)?.is_none().then_some(from));
            }
            folders.iter().try_for_each(|folder| disk::sync_directory(folder))?;
            Ok(missing)
        })
        .await
    }

    async fn delete_folder(&self, folder: &str) -> Result<()> {
        Ok(disk::if_present(tokio::fs::remove_dir_all(self.root.join(folder)).await).map(drop)?)
    }

    async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.root.join(folder);
        blocking(move || {
            let entries =
                disk::if_present(fs::read_dir(folder))?.into_iter().flatten().collect::<io::Result<Vec<_>>>()?;
            let folders = entries.iter().filter(|entry| entry.path().is_dir());
            Ok(folders.map(|entry| entry.file_name().to_string_lossy().into()).collect())
        })
        .await
    }

    fn list(&self, folder: &str) -> BoxStream<'static, Result<String>> {
        let pages = stream::try_unfold((self.root.clone(), vec![folder.to_owned()]), |(root, mut folders)| {
            blocking(move || {
                let Some(folder) = folders.pop() else { return Result::Ok(None) };
                let mut files = Vec::new();
                for entry in disk::if_present(fs::read_dir(root.join(&folder)))?.into_iter().flatten() {
                    let entry = entry?;
                    let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
                    if entry.file_type()?.is_dir() { folders.push(path) } else { files.push(Ok(path)) }
                }
                Ok(Some((stream::iter(files), (root, folders))))
            })
        });
        pages.try_flatten().boxed()
    }

    fn read_shape(&self) -> ReadShape {
        SHAPE
    }

    fn location(&self, path: &str) -> String {
        self.root.join(path).display().to_string()
    }
}

/// Writes a temporary file beside a path, and leaves it to `finish`. A small one takes one trip to a blocking thread.
async fn write_beside<T: Send + 'static>(
    path: PathBuf,
    mut pieces: Pieces<'_>,
    finish: fn(SpoolFile, &Path) -> io::Result<T>,
) -> Result<T> {
    let mut file = None;
    let mut gathered = Vec::new();
    while let Some(piece) = pieces.try_next().await? {
        gathered.push(piece);
        if gathered.iter().map(Bytes::len).sum::<usize>() >= WRITE_BYTES {
            let path = path.clone();
            let full = std::mem::take(&mut gathered);
            let write = move || append(file, &path, &full).inspect(|file| disk::write_behind(file.as_file()));
            file = Some(blocking(write).await?);
        }
    }
    Ok(blocking(move || finish(append(file, &path, &gathered)?, &path)).await?)
}

fn append(file: Option<SpoolFile>, beside: &Path, pieces: &[Bytes]) -> io::Result<SpoolFile> {
    let folder = disk::parent(beside);
    let file = file.map_or_else(|| disk::create_directory(folder).and_then(|()| SpoolFile::new_in(folder)), Ok)?;
    pieces.iter().try_for_each(|piece| file.as_file().write_all(piece)).map(|()| file)
}

/// Where a copy is until it is whole. What a crash leaves there is deleted with the pack.
fn part_of(path: &Path) -> PathBuf {
    path.with_extension("part")
}

fn copy_file(source: &Path, target: &Path, mut pace: impl FnMut(u64)) -> io::Result<()> {
    let source = File::open(source)?;
    let part = part_of(target);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&part)?;
    let mut copy = SpoolFile::from_parts(file, TempPath::try_from_path(part)?);
    while let copied @ 1.. = io::copy(&mut io::Read::take(&source, 4 << 20), copy.as_file_mut())? {
        pace(copied);
    }
    copy.as_file().sync_all()?;
    copy.persist(target).map(drop).map_err(io::Error::from)
}

fn read_error(path: &Path, error: io::Error) -> Error {
    let path = path.display();
    match error.kind() {
        io::ErrorKind::NotFound => Error::Unreadable(format!("{path} is missing")),
        io::ErrorKind::UnexpectedEof => Error::Unreadable(format!("{path} is cut short")),
        _ if rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::IO) => {
            Error::Unreadable(format!("{path} cannot be read: {error}"))
        }
        _ => error.into(),
    }
}

/// Reads as much as the page cache holds. It never waits for the disk, so it needs no trip to a blocking thread.
#[cfg(target_os = "linux")]
fn read_cached(path: &Path, buffer: &mut [u8], offset: u64) -> rustix::io::Result<usize> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
    let file = rustix::fs::openat2(CWD, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::CACHED)?;
    rustix::io::preadv2(file, &mut [io::IoSliceMut::new(buffer)], offset, rustix::io::ReadWriteFlags::NOWAIT)
}

#[cfg(not(target_os = "linux"))]
fn read_cached(_: &Path, _: &mut [u8], _: u64) -> rustix::io::Result<usize> {
    Ok(0)
}

/// Buffers of about a span are used again, which spares clearing each one.
static SPARE_BUFFERS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const MAX_SPARE_BUFFERS: usize = 64;
const SPAN_BYTES: usize = SHAPE.span_bytes as usize;

struct Buffer {
    bytes: Vec<u8>,
    length: usize,
}

impl Buffer {
    fn new(length: usize) -> Self {
        let bytes = match (SPAN_BYTES / 4..=SPAN_BYTES).contains(&length) {
            true => SPARE_BUFFERS.lock().pop().unwrap_or_else(|| vec![0; SPAN_BYTES]),
            false => vec![0; length],
        };
        Self { bytes, length }
    }

    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.len() == SPAN_BYTES
            && let mut spare = SPARE_BUFFERS.lock()
            && spare.len() < MAX_SPARE_BUFFERS
        {
            spare.push(std::mem::take(&mut self.bytes));
        }
    }
}
