//! A pack being written. Blobs are hashed as they arrive, while the buffer before them goes to the disk.

use std::{collections::HashMap, mem, sync::Arc};

use bytes::Bytes;
use tokio::task::JoinHandle;

use super::{
    FileSlice, Result, Sealed, Spool, SpoolFile, Trailer,
    buffer::{PAGE_BYTES, WriteBuffer},
    format::{BlobHasher, stored_bytes},
};
use crate::{
    model::{Blob, Digest},
    threads::{blocking, joined},
};

/// A draft has two buffers: one is filled while the other goes to the disk.
pub const BUFFER_BYTES: usize = 1 << 20;
/// A pack of up to this size gets no file in the spool.
pub(super) const SMALL_PACK_BYTES: usize = 512 << 10;

pub struct Draft {
    spool: Spool,
    /// Made by the first flush.
    file: Option<Arc<SpoolFile>>,
    flushing: Option<JoinHandle<Result<Flushed>>>,
    buffer: WriteBuffer,
    buffer_limit: usize,
    open_blob: BlobHasher,
    offsets: HashMap<Digest, u64>,
    blob_bytes: u64,
}

/// The file, and the buffer to use again.
type Flushed = (Arc<SpoolFile>, WriteBuffer);

impl Draft {
    pub fn new(spool: Spool) -> Self {
        Self::with_buffers_of(BUFFER_BYTES, spool)
    }

    pub fn with_buffers_of(buffer_limit: usize, spool: Spool) -> Self {
        Self {
            spool,
            file: None,
            flushing: None,
            buffer: WriteBuffer::default(),
            buffer_limit: buffer_limit.next_multiple_of(PAGE_BYTES),
            open_blob: BlobHasher::default(),
            offsets: HashMap::new(),
            blob_bytes: 0,
        }
    }

    /// Adds to the open blob.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.open_blob.update(bytes);
        self.append(bytes).await
    }

    /// Makes room for a blob that is copied as it is stored, with [`Self::append`], and returns its offset.
    pub(super) fn begin_copy(&mut self, blob: &Blob) -> u64 {
        self.blob_bytes += blob.size;
        self.length()
    }

    pub(super) async fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.buffer.room(self.buffer_limit) == 0 {
                self.start_flush().await?;
            }
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(self.buffer.room(self.buffer_limit)));
            self.buffer.tail(self.buffer_limit).extend_from_slice(piece);
        }
        Ok(())
    }

    /// Ends the open blob. One that the pack already has is taken back out.
    pub fn end_blob(&mut self) -> Blob {
        let (blob, table) = mem::take(&mut self.open_blob).finish();
        let size = blob.size;
        let offset = self.length() - size;
        if size == 0 || self.offsets.contains_key(&blob.blake3) {
            self.buffer.rewind_to(offset);
            return blob;
        }
        if !table.is_empty() {
            self.buffer.tail(self.buffer_limit).extend(table);
        }
        self.offsets.insert(blob.blake3, offset);
        self.blob_bytes += size;
        blob
    }

    /// `None` for an empty blob, and for one that is not here.
    pub fn offset(&self, blob: &Blob) -> Option<u64> {
        self.offsets.get(&blob.blake3).copied()
    }

    /// The size of its blobs, each counted once.
    pub fn blob_bytes(&self) -> u64 {
        self.blob_bytes
    }

    /// How many separate reads these blobs would take, in this order.
    pub fn runs(&self, blobs: &[Blob]) -> usize {
        let follows =
            |pair: &[Blob]| self.offset(&pair[0]).map(|at| at + stored_bytes(&pair[0])) == self.offset(&pair[1]);
        1 + blobs.windows(2).filter(|pair| !follows(pair)).count()
    }

    /// A finished blob, if all of it is still in memory.
    pub fn buffered(&self, blob: &Blob) -> Option<&[u8]> {
        let start = self.offset(blob)?.checked_sub(self.buffer.offset)? as usize;
        self.buffer.content().get(start..start + blob.size as usize)
    }

    /// A finished blob, for blocking reads.
    pub async fn read(&mut self, blob: &Blob) -> Result<FileSlice> {
        let offset = self.offset(blob).unwrap_or(0);
        Ok(FileSlice::new(self.flush().await?, offset..offset + blob.size))
    }

    /// A new draft with only these blobs, which are distinct and not empty, in this order.
    pub async fn select(&mut self, blobs: &[Blob]) -> Result<Self> {
        let source = self.flush().await?;
        let mut selection = Self::new(self.spool.clone());
        let mut slices = Vec::new();
        for blob in blobs {
            let offset = self.offset(blob).expect("the caller selects from this draft");
            slices.push(FileSlice::new(source.clone(), offset..offset + stored_bytes(blob)));
            selection.offsets.insert(blob.blake3, selection.buffer.offset);
            selection.buffer.offset += stored_bytes(blob);
            selection.blob_bytes += blob.size;
        }
        let spool = self.spool.clone();
        let length = selection.buffer.offset;
        let copy = move || {
            spool.check_room(length)?;
            slices.iter().for_each(FileSlice::prefetch);
            let mut output = std::io::BufWriter::with_capacity(BUFFER_BYTES, spool.create()?);
            for mut slice in slices {
                std::io::copy(&mut slice, &mut output)?;
            }
            Result::Ok(output.into_inner().map_err(|error| error.into_error())?)
        };
        selection.file = Some(Arc::new(blocking(copy).await?));
        Ok(selection)
    }

    /// Ends the pack with its trailer.
    pub async fn seal(&mut self, trailer: &Trailer) -> Result<Sealed> {
        trailer.append_to(self.buffer.tail(self.buffer_limit));
        let length = self.length();
        if self.buffer.offset == 0 && length <= SMALL_PACK_BYTES as u64 {
            self.spool.check_room(length)?;
            return Ok(Sealed::Small(Bytes::copy_from_slice(self.buffer.content())));
        }
        let write = self.take_buffer().await?;
        let seal = move || {
            let (file, _) = write()?;
            // A repeat that was taken back may have reached further.
            file.as_file().set_len(length)?;
            Result::Ok(file)
        };
        Ok(Sealed::File(self.file.insert(blocking(seal).await?).clone()))
    }

    fn length(&self) -> u64 {
        self.buffer.end()
    }

    async fn flush(&mut self) -> Result<Arc<SpoolFile>> {
        if !self.buffer.content().is_empty() || self.file.is_none() {
            self.start_flush().await?;
        }
        self.finish_flush().await?;
        Ok(self.file.clone().expect("a flush makes the file"))
    }

    async fn start_flush(&mut self) -> Result<()> {
        self.flushing = Some(tokio::task::spawn_blocking(self.take_buffer().await?));
        Ok(())
    }

    /// Returns the buffer that is free again.
    async fn finish_flush(&mut self) -> Result<WriteBuffer> {
        let Some(flushing) = self.flushing.take() else { return Ok(WriteBuffer::default()) };
        let (file, buffer) = joined(flushing).await?;
        self.file = Some(file);
        Ok(buffer)
    }

    /// Swaps the buffer for an empty one, and returns the blocking call that writes it.
    async fn take_buffer(&mut self) -> Result<impl FnOnce() -> Result<Flushed> + use<>> {
        let mut spare = self.finish_flush().await?;
        let spool = self.spool.clone();
        let file = self.file.clone();
        spare.offset = self.length();
        let mut buffer = mem::replace(&mut self.buffer, spare);
        Ok(move || {
            spool.check_room(buffer.content().len() as u64)?;
            let file = file.map_or_else(|| spool.create().map(Arc::new), Ok)?;
            buffer.write_to(file.as_file(), file.path(), spool.caching)?;
            Ok((file, buffer))
        })
    }
}
