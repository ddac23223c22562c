//! What unpacking a zip and a tar have in common: names, limits, and the blocking thread that they run on.

use std::{
    collections::HashMap,
    io::{self, BufRead, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use tokio::runtime::Handle;

use super::{
    Body, Received,
    compressed::{Compression, Members},
    tar, tidy_path, zip,
};
use crate::{
    blobs::{Staging, check_upload_size},
    error::{Error, Refusal, Result},
    media,
    model::{Charset, FileName, Invalid, Time, limits, quoted},
    threads::blocking,
};

const COPY_BYTES: usize = 256 << 10;
/// The answer lists skipped paths up to about this much.
const SKIPPED_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Zip,
    /// Only its end can say that it is one.
    ZipAtEnd,
    Tar,
    Compressed(Compression),
}

impl Format {
    pub const SIGNATURE_BYTES: usize = 512;

    /// `None` is for what is no archive.
    pub fn of(start: &[u8], is_called_zip: bool) -> Result<Option<Self>> {
        let unsupported = |kind| {
            Err(Refusal::NoArchive.because(format!("the body is {kind}; send a zip, a tar, a tar.gz or a tar.bz2")))
        };
        Ok(Some(match start {
            // A tar starts with a name, which can look like any signature.
            _ if tar::is_header(start) => Self::Tar,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] | [b'P', b'K', 7, 8, ..] | [b'P', b'K', b'0', b'0', ..] => {
                Self::Zip
            }
            _ if let Some(compression) = Compression::of(start) => Self::Compressed(compression),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => return unsupported("compressed with xz"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => return unsupported("compressed with zstd"),
            [b'7', b'z', 0xbc, 0xaf, ..] => return unsupported("a 7z archive"),
            [b'R', b'a', b'r', b'!', ..] => return unsupported("a RAR archive"),
            // A self-extracting zip starts as a program does. A photo with a zip after it must not lose the photo.
            [b'M', b'Z', ..] | [0x7f, b'E', b'L', b'F', ..] | [b'#', b'!', ..] => Self::ZipAtEnd,
            _ if is_called_zip && !media::is_safe_inline(media::content_type(start)) => Self::ZipAtEnd,
            _ => return Ok(None),
        }))
    }
}

/// Refuses what follows an archive's end, if that is another archive and not padding. It would be dropped in silence.
pub fn check_padding(bytes: &[u8]) -> io::Result<()> {
    let signatures: [&[u8]; 5] = [b"PK\x03\x04", b"\x1f\x8b\x08", b"1AY&SY", b"ustar\0", b"ustar  \0"];
    match signatures.iter().any(|signature| memchr::memmem::find(bytes, signature).is_some()) {
        true => Err(io::Error::other("more entries follow its end marker")),
        false => Ok(()),
    }
}

pub fn no_archive() -> Error {
    let others = "one file goes to PUT …/files/NAME, and a change document to PATCH";
    Refusal::NoArchive
        .because(format!("the body must be multipart/form-data (curl -F), a zip, a tar or a tar.gz; {others}"))
}

pub async fn unpack(staging: Staging, format: Format, charset: Charset, body: Body) -> Result<Received> {
    let spool = staging.spool.clone();
    let max_bytes = staging.max_bytes;
    let received = Received::new(staging);
    let runtime = Handle::current();
    let packed_bytes = Arc::<AtomicU64>::default();
    let input = Input { body, chunk: Bytes::new(), runtime: runtime.clone(), bytes: packed_bytes.clone(), max_bytes };
    let buffer = vec![0; COPY_BYTES];
    let mut unpacker = Unpacker {
        received,
        charset,
        runtime,
        buffer,
        packed_bytes,
        unpacked_bytes: 0,
        entries: 0,
        skipped_bytes: 0,
        respellings: HashMap::new(),
    };
    blocking(move || {
        match format {
            Format::Zip | Format::ZipAtEnd => zip::unpack(input, format, &spool, &mut unpacker),
            Format::Tar => tar::unpack(input, &mut unpacker),
            Format::Compressed(compression) => tar::unpack(Members::new(compression, input), &mut unpacker),
        }
        .map(|()| unpacker.received)
    })
    .await
}

/// A request's body, for blocking reads.
pub struct Input {
    body: Body,
    chunk: Bytes,
    runtime: Handle,
    bytes: Arc<AtomicU64>,
    max_bytes: u64,
}

impl BufRead for Input {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.chunk.is_empty()
            && let Some(chunk) = self.runtime.block_on(self.body.try_next()).map_err(io::Error::other)?
        {
            let bytes = self.bytes.fetch_add(chunk.len() as u64, Ordering::Relaxed) + chunk.len() as u64;
            check_upload_size(bytes, self.max_bytes).map_err(io::Error::other)?;
            self.chunk = chunk;
        }
        Ok(&self.chunk)
    }

    fn consume(&mut self, bytes: usize) {
        self.chunk.advance(bytes);
    }
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}

/// Our own error where one came through the reader, or else one that says where the archive is broken.
pub fn broken(place: &str, error: io::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| {
        let cause = error.to_string();
        Refusal::Invalid.because(format!("the archive is damaged or cut short {place}: {}", quoted(&cause)))
    })
}

/// What a second entry of one name does.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    /// `tar -r` adds a newer copy like this.
    Replaces,
    IsRefused,
}

pub struct Unpacker {
    received: Received,
    /// Of names that the archive does not mark as UTF-8.
    pub charset: Charset,
    runtime: Handle,
    buffer: Vec<u8>,
    packed_bytes: Arc<AtomicU64>,
    unpacked_bytes: u64,
    entries: u64,
    skipped_bytes: usize,
    /// A checksum of how the archive spells each name that is stored otherwise.
    respellings: HashMap<FileName, u32>,
}

impl Unpacker {
    pub fn count_entries(&mut self, entries: u64) -> Result<()> {
        self.entries = self.entries.saturating_add(entries);
        if self.entries > limits::ARCHIVE_ENTRIES {
            return Err(Refusal::TooLarge.because(format!("an upload may hold at most {} files", limits::FILES)));
        }
        Ok(())
    }

    /// Refuses a bomb. Skipped bytes count too, since they cost as much to get past.
    pub fn count_bytes(&mut self, bytes: u64) -> Result<()> {
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(bytes);
        self.check_growth(self.unpacked_bytes)
    }

    pub fn check_growth(&self, bytes: u64) -> Result<()> {
        let allowed = self.packed_bytes.load(Ordering::Relaxed).saturating_mul(limits::UNPACKED_RATIO);
        if bytes > allowed.max(limits::UNPACKED_FREE_BYTES) {
            let detail = "the archive unpacks to more than 1 GiB and 200 times its size; send it uncompressed";
            return Err(Refusal::TooLarge.because(detail));
        }
        Ok(())
    }

    /// The name to store an entry under, or `None` after listing it as skipped.
    pub fn admit(&mut self, path: &str, is_file: bool, repeat: Repeat) -> Result<Option<FileName>> {
        let spelled = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
        let path = tidy_path(path);
        if !is_file || super::is_litter(&path) {
            self.skipped_bytes += path.len();
            self.received.skipped.extend((self.skipped_bytes <= SKIPPED_BYTES).then_some(path));
            return Ok(None);
        }
        let name: FileName = path.parse().map_err(|Invalid(cause)| Invalid(format!("in the archive, {cause}")))?;
        // Two spellings that only become one name here are two files to the sender.
        let respelling = (name.as_str() != spelled).then(|| crc32fast::hash(spelled.as_bytes()));
        let is_same_file = repeat == Repeat::Replaces && self.respellings.get(&name).copied() == respelling;
        if self.received.staging.has(&name) && !is_same_file {
            return Err(Refusal::Conflict.because(format!("the archive has two entries named {name}")));
        }
        self.respellings.extend(respelling.map(|spelling| (name.clone(), spelling)));
        Ok(Some(name))
    }

    pub fn store(&mut self, name: FileName, modified_at: Option<Time>, size: u64, content: impl Read) -> Result<()> {
        self.copy(&name, size, content, true)?;
        self.received.staging.files.remove(&name);
        self.runtime.block_on(self.received.staging.end_file(name, modified_at))
    }

    pub fn discard(&mut self, path: &str, size: u64, content: impl Read) -> Result<()> {
        self.copy(&quoted(path), size, content, false)
    }

    pub fn link(&mut self, name: FileName, target: &str) -> Result<()> {
        let staging = &mut self.received.staging;
        let Some(earlier) =
            tidy_path(target).parse::<FileName>().ok().and_then(|earlier| staging.files.get(&earlier)).cloned()
        else {
            let target = quoted(target);
            return Err(
                Refusal::Invalid.because(format!("{name} is a hard link to {target}, which is not a file before it"))
            );
        };
        staging.files.remove(&name);
        self.runtime.block_on(staging.add(name, earlier))?;
        Ok(())
    }

    fn copy(&mut self, name: &dyn std::fmt::Display, size: u64, mut content: impl Read, keep: bool) -> Result<()> {
        let failed = |error| broken(&format!("in {name}"), error);
        let mut copied = 0;
        while let read @ 1.. = content.read(&mut self.buffer).map_err(failed)? {
            copied += read as u64;
            self.count_bytes(read as u64)?;
            if keep {
                self.runtime.block_on(self.received.staging.write(&self.buffer[..read]))?;
            }
        }
        if copied != size {
            return Err(failed(io::Error::other(format!("it has {copied} of its {size} bytes"))));
        }
        Ok(())
    }
}
