//! age files: written as their pieces come, and read at any offset.

use std::{
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    sync::Arc,
};

use age::{DecryptError, Decryptor, stream::StreamReader};
use bytes::{Buf, Bytes};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{Identities, Recipients};
use crate::{
    packs::{Error, Pieces, Result, Storage},
    threads::blocking,
};

const CHUNK_BYTES: u64 = 64 << 10;
const TAG_BYTES: u64 = 16;
/// Reads start at this size, and grow while they follow each other.
const FIRST_READ_BYTES: u64 = 2 * (CHUNK_BYTES + TAG_BYTES);

/// The encryptor owns its output until the end, so what it has written so far is taken through a clone.
#[derive(Clone, Default)]
struct Output(Arc<Mutex<Vec<u8>>>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the pieces of the age file, and its largest size.
pub fn encrypt<'a>(recipients: &Recipients, most_bytes: u64, pieces: Pieces<'a>) -> Result<(u64, Pieces<'a>)> {
    let output = Output::default();
    let encryptor = recipients.encryptor().map_err(|error| Error::Unavailable(error.to_string()))?;
    let writer = encryptor.wrap_output(output.clone())?;
    let header_bytes = output.0.lock().len() as u64;
    let encrypted = stream::try_unfold((Some(writer), pieces), move |(writer, mut pieces)| {
        let output = output.clone();
        async move {
            let Some(mut writer) = writer else { return Ok(None) };
            let piece = pieces.try_next().await?;
            let step = move || {
                output.0.lock().reserve(with_tags(piece.as_ref().map_or(0, Bytes::len) as u64 + CHUNK_BYTES) as usize);
                let writer = match piece {
                    Some(piece) => writer.write_all(&piece).map(|()| Some(writer))?,
                    None => writer.finish().map(|_| None)?,
                };
                io::Result::Ok((std::mem::take(&mut *output.0.lock()).into(), writer))
            };
            let (encrypted, writer) = blocking(step).await?;
            Ok(Some((encrypted, (writer, pieces))))
        }
    });
    Ok((header_bytes + with_tags(most_bytes), encrypted.boxed()))
}

fn with_tags(bytes: u64) -> u64 {
    bytes + (bytes / CHUNK_BYTES + 1) * TAG_BYTES
}

/// An age file that is open for reading. After an error it must be opened again.
pub struct Plaintext {
    reader: StreamReader<Ciphertext>,
    location: String,
    position: u64,
    pub size: u64,
}

impl Plaintext {
    pub async fn open(storage: &Arc<dyn Storage>, path: &str, identities: &Identities) -> Result<Option<Self>> {
        let Some(size) = storage.size(path).await? else { return Ok(None) };
        let location = storage.location(path);
        let identities = identities.clone();
        let mut file = Ciphertext {
            storage: storage.clone(),
            path: path.into(),
            runtime: Handle::current(),
            size,
            position: 0,
            buffer: Bytes::new(),
            read_bytes: FIRST_READ_BYTES,
        };
        blocking(move || {
            let failed = |error| match error {
                DecryptError::Io(error) => fault(&location, error),
                error => fault(&location, io::Error::other(error)),
            };
            // The size is worked out from the header's, so that a file whose end is lost still gives the rest.
            let start = file.fill().map_err(|error| fault(&location, error)).map(|()| file.buffer.clone())?;
            Decryptor::new(&mut file).map_err(failed)?;
            let payload_bytes = size - std::mem::take(&mut file.position);
            file.buffer = start;
            let size = payload_bytes.saturating_sub(payload_bytes.div_ceil(CHUNK_BYTES + TAG_BYTES) * TAG_BYTES);
            let keys = identities.keys.iter().map(|key| &**key as _);
            let reader = Decryptor::new(file).and_then(|file| file.decrypt(keys)).map_err(failed)?;
            Ok(Some(Self { reader, location, position: 0, size }))
        })
        .await
    }

    pub async fn read(mut self, range: Range<u64>) -> Result<(Bytes, Self)> {
        if range.end > self.size {
            return Err(Error::Unreadable(format!("{} is cut short", self.location)));
        }
        blocking(move || {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let read = self.seek(range.start).and_then(|()| self.reader.read_exact(&mut bytes));
            read.map_err(|error| fault(&self.location, error))?;
            self.position = range.end;
            Ok((bytes.into(), self))
        })
        .await
    }

    fn seek(&mut self, position: u64) -> io::Result<()> {
        if position != self.position {
            // Going straight to the start of a chunk makes age check the last one, which may be the damaged one.
            self.reader.seek(SeekFrom::Start(position | 1))?;
            self.reader.seek(SeekFrom::Start(position))?;
        }
        Ok(())
    }
}

fn fault(location: &str, error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::Unreadable(format!("{location} cannot be decrypted: {error}")))
}

/// A stored file, for blocking reads.
struct Ciphertext {
    storage: Arc<dyn Storage>,
    path: String,
    runtime: Handle,
    size: u64,
    position: u64,
    /// The bytes from the position on.
    buffer: Bytes,
    read_bytes: u64,
}

impl Ciphertext {
    fn fill(&mut self) -> io::Result<()> {
        if self.buffer.is_empty() && self.position < self.size {
            let read = self.storage.read(&self.path, self.position..self.size.min(self.position + self.read_bytes));
            self.buffer = self.runtime.block_on(read).map_err(io::Error::other)?;
            self.read_bytes = (4 * self.read_bytes).min(self.storage.read_shape().span_bytes);
        }
        Ok(())
    }
}

impl Read for Ciphertext {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        self.fill()?;
        let length = output.len().min(self.buffer.len());
        // Unlike `advance`, this lets go of the allocation with its last byte.
        self.buffer.split_to(length).copy_to_slice(&mut output[..length]);
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Ciphertext {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.size.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        let position = position.ok_or(io::ErrorKind::InvalidInput)?;
        if position != self.position {
            self.position = position;
            self.buffer = Bytes::new();
            self.read_bytes = FIRST_READ_BYTES;
        }
        Ok(position)
    }
}
