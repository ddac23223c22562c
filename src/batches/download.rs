//! The checked bytes of a file or an archive, for a client that may take its time.
//!
//! A download outlives the packs that it began in: when one is retired, it finds its blobs again by their hashes. It
//! also outlives its own memory, which it can work out again from the versions that it is pinned to.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    os::unix::fs::FileExt,
    sync::Arc,
};

use bytes::Bytes;
use futures_util::{
    Stream, TryStreamExt,
    stream::{self, BoxStream},
};
use itertools::Itertools;

use super::{At, Damage, Files, Heads, Ownership, Query, Reader, Reading, Selection, Wanted};
use crate::{
    bundle::{Bundle, Format, Names},
    error::{Error, Refusal, Result},
    memory::{Memory, Reserved},
    model::{Address, BatchId, CollectionName, Digest, FileEntry, Location},
    packs::{self, Content, ContentBuilder, Packs, ReadShape, Spool, SpoolFile},
    schema::LifeNumber,
    threads::blocking,
};

/// Laying out more files than this takes long enough to hold up other requests.
const INLINE_LAYOUT_FILES: usize = 2000;
/// A download of so few files keeps their rows for as long as it lasts.
const KEPT_FILES: usize = 4;

const VIDEO_END_BYTES: u64 = 32 << 20;

pub struct Downloads {
    pub packs: Packs,
    pub memory: Memory,
    pub heads: Arc<Heads>,
    pub reader: Arc<Reader>,
    pub damage: Arc<Damage>,
}

#[derive(Clone, Copy)]
pub enum Layout {
    /// The one file of one reading.
    File,
    Archive(Format, Names),
    /// An archive with a folder for each reading.
    Folders(Format, Names),
    /// The files of one reading, one after another.
    Joined,
}

pub struct Download {
    parts: Arc<Downloads>,
    layout: Layout,
    origin: RowSource,
    /// It differs whenever the bytes do.
    pub digest: Digest,
    pub size: u64,
    /// What is left to send.
    pub range: Range<u64>,
    pub shape: ReadShape,
}

/// How a download gets its rows back.
enum RowSource {
    Kept(Vec<Reading>),
    Pinned(CollectionName, Reserved<Vec<Query>>),
}

/// The memory of a download, which it can do without while its client is slow.
pub struct OpenDownload {
    readings: Vec<Reading>,
    content: Arc<Content>,
    pieces: Option<BoxStream<'static, packs::Result<Bytes>>>,
    unsent: Bytes,
}

fn overtaken() -> Error {
    Refusal::Gone.because("a file of this download has been erased since it began")
}

impl Downloads {
    /// Lays out readings, which these queries gave. There is at least one, unless the layout has folders.
    pub async fn begin(
        self: &Arc<Self>,
        collection: &CollectionName,
        queries: Vec<Query>,
        readings: Reserved<Vec<Reading>>,
        layout: Layout,
    ) -> Result<(Download, Reserved<OpenDownload>)> {
        let origin = match readings.as_slice() {
            [only] if only.files.entries.len() <= KEPT_FILES => RowSource::Kept(vec![only.clone()]),
            _ => {
                let pinned = queries.into_iter().zip(readings.iter()).map(|(query, reading)| query.pinned_to(reading));
                RowSource::Pinned(collection.clone(), Query::hold(&self.memory, pinned.collect())?)
            }
        };
        let (digest, open) = open(readings, layout).await;
        let size = open.content.size();
        let shape = self.packs.storage.read_shape();
        Ok((Download { parts: self.clone(), layout, origin, digest, size, range: 0..size, shape }, open))
    }

    /// Begins the download of a reading's one file.
    pub async fn of_file(self: &Arc<Self>, reading: &Reading) -> Result<(Download, Reserved<OpenDownload>)> {
        let readings = self.memory.for_work().holding(vec![reading.clone()]);
        self.begin(&reading.batch.collection, Vec::new(), readings, Layout::File).await
    }

    /// For background work on a file's row. It is refused where no kept version shows that any more.
    pub async fn of_row(
        self: &Arc<Self>,
        address: &Address,
        life: LifeNumber,
        FileEntry { name, version, .. }: &FileEntry,
    ) -> Result<(Download, Reserved<OpenDownload>)> {
        // A row outlives the version that wrote it, for as long as a later one shows it.
        let (_, kept) = self.heads.life(address, life).await?.ok_or_else(overtaken)?;
        let at = At::Version(kept.oldest_version.max(*version));
        let query = Query { batch: address.batch.clone(), at, files: Selection::Named(vec![name.clone()]) };
        let reading = self.reader.look_up(&address.collection, &query, |_| None).await?;
        if reading.files.entries[0].version == *version { self.of_file(&reading).await } else { Err(overtaken()) }
    }

    /// Returns the reading with each blob where its batch has it now. One that has been erased stays where it was.
    async fn relocated(&self, reading: &Reading) -> Result<Reading> {
        let wanted: HashSet<Digest> = reading.files.entries.iter().map(|entry| entry.file.blob.blake3).collect();
        let mut locations = HashMap::new();
        let mut rows = self.heads.files_after(&reading.batch.address(), reading.life, 0);
        while let Some(FileEntry { file, .. }) = rows.next().await? {
            locations
                .extend(file.location.filter(|_| wanted.contains(&file.blob.blake3)).map(|at| (file.blob.blake3, at)));
        }
        let mut entries = reading.files.entries.clone();
        for FileEntry { file, .. } in &mut entries {
            file.location = locations.get(&file.blob.blake3).copied().or(file.location);
        }
        Ok(Reading { files: Arc::new(Files::new(entries)), ..reading.clone() })
    }
}

impl Download {
    /// Gets back what [`Downloads::begin`] gave. It fails if the same bytes can no longer be had.
    pub async fn reopen(&self) -> Result<Reserved<OpenDownload>> {
        let readings = match &self.origin {
            RowSource::Kept(readings) => self.parts.memory.for_work().holding(readings.clone()),
            RowSource::Pinned(collection, queries) => {
                let Reserved { value, reservation } =
                    self.parts.reader.resolve(collection, queries, Wanted::Content).await?;
                reservation.holding(value.readings.into_iter().collect::<Result<_>>()?)
            }
        };
        let (digest, open) = open(readings, self.layout).await;
        if digest == self.digest { Ok(open) } else { Err(overtaken()) }
    }

    /// Returns up to `max_bytes` more. Damage ends the download, and is recorded.
    pub async fn next(&mut self, open: &mut OpenDownload, max_bytes: usize) -> Result<Option<Bytes>> {
        while open.unsent.is_empty() {
            let packs = &self.parts.packs;
            let pieces =
                open.pieces.get_or_insert_with(|| packs.read_in(self.shape, open.content.clone(), self.range.clone()));
            match pieces.try_next().await {
                Ok(Some(piece)) => open.unsent = piece,
                Ok(None) => return Ok(None),
                Err(error @ packs::Error::Damaged { location, .. }) => {
                    Box::pin(self.recover(open, location, error)).await?
                }
                Err(error) => return Err(error.into()),
            }
        }
        let piece = open.unsent.split_to(open.unsent.len().min(max_bytes));
        self.range.start += piece.len() as u64;
        Ok(Some(piece))
    }

    /// Carries on from the new pack if the blob that failed has only been moved.
    async fn recover(&mut self, open: &mut OpenDownload, failed: Location, error: packs::Error) -> Result<()> {
        let Some((position, entry)) = find(&open.readings, failed) else { return Err(error.into()) };
        let reading = &open.readings[position];
        if self.parts.damage.mark(&reading.batch.address(), &entry.name, failed.pack, &error).await? == Ownership::Owned
        {
            let detail = format!("the file {} of {} is damaged; upload it again", entry.name, reading.batch.batch);
            return Err(Refusal::Damaged.because(detail));
        }
        let relocated = self.parts.relocated(reading).await?;
        if find(std::slice::from_ref(&relocated), failed).is_some() {
            return Err(overtaken());
        }
        open.readings[position] = relocated;
        open.content = lay_out(open.readings.clone(), self.layout).await.content;
        open.pieces = None;
        Ok(())
    }

    /// Reads a range of it into memory, which the caller has reserved.
    pub async fn collect(&mut self, open: &mut OpenDownload, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        self.range = range;
        open.pieces = None;
        while let Some(piece) = self.next(open, usize::MAX).await? {
            bytes.extend_from_slice(&piece);
        }
        Ok(bytes)
    }

    pub fn pieces(self, open: Reserved<OpenDownload>) -> impl Stream<Item = Result<Bytes>> {
        stream::try_unfold((self, open), |(mut download, mut open)| async move {
            Ok(download.next(&mut open, usize::MAX).await?.map(|piece| (piece, (download, open))))
        })
    }

    /// Copies it for a reader that seeks. A long video gets a hole between its ends, where its index and its first
    /// frames are.
    pub async fn spool_ends(
        &mut self,
        open: &mut OpenDownload,
        spool: &Spool,
        content_type: &str,
    ) -> Result<SpoolFile> {
        let size = self.size;
        let head = if content_type.starts_with("video/") { VIDEO_END_BYTES.min(size) } else { size };
        let tail = size.saturating_sub(VIDEO_END_BYTES).max(head);
        spool.check_room(head + size - tail)?;
        let mut file = spool.create()?;
        for range in [0..head, tail..size] {
            self.range = range;
            open.pieces = None;
            while let Some(piece) = self.next(open, usize::MAX).await? {
                let offset = self.range.start - piece.len() as u64;
                file = blocking(move || file.as_file().write_all_at(&piece, offset).map(|()| file)).await?;
            }
        }
        Ok(file)
    }
}

fn find(readings: &[Reading], location: Location) -> Option<(usize, &FileEntry)> {
    let mut entries = readings
        .iter()
        .enumerate()
        .flat_map(|(position, reading)| reading.files.entries.iter().map(move |entry| (position, entry)));
    entries.find(|(_, entry)| entry.file.location == Some(location))
}

/// The reservation shrinks from what reading the rows may take to what they and their layout do take.
async fn open(readings: Reserved<Vec<Reading>>, layout: Layout) -> (Digest, Reserved<OpenDownload>) {
    let Reserved { value: readings, mut reservation } = readings;
    let Bundle { content, digest } = lay_out(readings.clone(), layout).await;
    let rows: u64 = readings.iter().map(|reading| size_of::<Reading>() as u64 + reading.files.footprint).sum();
    reservation.shrink_to(rows + content.footprint());
    (digest, reservation.holding(OpenDownload { readings, content, pieces: None, unsent: Bytes::new() }))
}

async fn lay_out(readings: Vec<Reading>, layout: Layout) -> Bundle {
    let is_quick = readings.iter().map(|reading| reading.files.entries.len()).sum::<usize>() <= INLINE_LAYOUT_FILES;
    let work = move || match layout {
        Layout::File => {
            let file = &readings[0].files.entries[0].file;
            Bundle { content: Content::of(file.blob, file.location).into(), digest: file.blob.blake3 }
        }
        Layout::Archive(format, names) => readings[0].files.bundle(format, names),
        Layout::Folders(format, names) => in_folders(format, names, &readings),
        Layout::Joined => joined(&readings[0].files.entries),
    };
    if is_quick { work() } else { blocking(work).await }
}

fn joined(entries: &[FileEntry]) -> Bundle {
    let mut content = ContentBuilder::default();
    let mut hasher = blake3::Hasher::new();
    for FileEntry { file, .. } in entries {
        content.blob(file.blob, file.location);
        hasher.update(&file.blob.blake3.0);
    }
    Bundle { content: content.finish().into(), digest: hasher.finalize().into() }
}

/// A batch that is asked for in several versions gets a folder `id@version` for each.
fn in_folders(format: Format, names: Names, readings: &[Reading]) -> Bundle {
    let versions: HashMap<&BatchId, usize> =
        readings.iter().map(|reading| (&reading.batch.batch, reading.batch.version)).unique().counts_by(|(id, _)| id);
    let mut seen = HashSet::new();
    let entries = readings.iter().flat_map(|Reading { batch, files, .. }| {
        let suffix = if versions[&batch.batch] > 1 { format!("@{}", batch.version) } else { String::new() };
        let folder = batch.batch.folder_name() + &suffix;
        files.entries.iter().map(move |entry| (format!("{folder}/{}", entry.name.as_str()), &entry.file))
    });
    Bundle::new(
        format,
        names,
        entries.filter(|(path, _)| seen.insert(path.clone())).map(|(path, file)| (path.into(), file)),
    )
}
