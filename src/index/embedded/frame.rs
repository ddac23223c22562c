//! The files of the journal: a header, then checksummed frames of records.
//!
//! A frame's header is checksummed with the file's salt and the frame's offset, so neither users' bytes nor stale
//! blocks can pass for a frame.

use std::{
    fs::{File, OpenOptions},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut, Bytes};

use crate::{
    index::{Error, Result},
    model::{Digest, FORMAT_VERSION, RandomId},
};

const FILE_MAGIC: &[u8; 8] = b"BVJOURNL";
const FRAME_MAGIC: &[u8; 4] = b"BVFR";
const COMPRESSED_FRAME_MAGIC: &[u8; 4] = b"BVFZ";
/// A smaller payload takes one block of the disk either way.
const COMPRESSED_FROM_BYTES: usize = 4 << 10;
pub const FILE_HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: usize = 16;
const RECORD_HEADER_BYTES: usize = 6;
/// A smaller payload is copied behind its header, which costs less than a second system call.
const UNCOPIED_PAYLOAD_BYTES: usize = 64 << 10;
const DELETED: u32 = u32::MAX;

/// A key and its new value. `None` deletes it.
pub type Record = (Bytes, Option<Bytes>);

pub fn record_bytes(key: &[u8], value_bytes: usize) -> usize {
    RECORD_HEADER_BYTES + key.len() + value_bytes
}

pub fn encode_record(payload: &mut Vec<u8>, key: &[u8], value: Option<&[u8]>) {
    payload.put_u16_le(key.len() as u16);
    payload.put_u32_le(value.map_or(DELETED, |value| value.len() as u32));
    payload.put_slice(key);
    payload.put_slice(value.unwrap_or_default());
}

/// Takes the first record off a payload whose checksum was right.
pub fn next_record<'a>(payload: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    let key_bytes = payload.try_get_u16_le().ok()?;
    let value_bytes = payload.try_get_u32_le().ok()?;
    let key = payload.split_off(..usize::from(key_bytes))?;
    Some((key, if value_bytes == DELETED { None } else { Some(payload.split_off(..value_bytes as usize)?) }))
}

pub fn records(mut payload: Bytes) -> impl Iterator<Item = Record> {
    std::iter::from_fn(move || {
        let mut rest = payload.as_ref();
        let (key, value) = next_record(&mut rest)?;
        let record = (payload.slice_ref(key), value.map(|value| payload.slice_ref(value)));
        payload.advance(payload.len() - rest.len());
        Some(record)
    })
}

pub struct FrameFile {
    pub file: File,
    pub path: PathBuf,
    /// `None` where the header is damaged. Frames are then known by their payload's checksum alone.
    salt: Option<[u8; 16]>,
    /// Where the next frame is read or written.
    pub offset: u64,
    /// A checksum of the headers of all frames before that.
    pub history: u32,
    /// Format 1 would take a compressed frame in one of its files for damage.
    may_compress: bool,
}

/// A payload as it is stored.
pub struct Frame {
    bytes: Vec<u8>,
    is_compressed: bool,
}

impl Frame {
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn stored_bytes(&self) -> usize {
        FRAME_HEADER_BYTES + self.bytes.len()
    }

    pub fn payload(self) -> io::Result<Bytes> {
        if !self.is_compressed {
            return Ok(self.bytes.into());
        }
        lz4_flex::block::decompress_size_prepended(&self.bytes).map(Into::into).map_err(io::Error::other)
    }
}

impl FrameFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create(true).truncate(true).open(path)?;
        let salt = RandomId::generate().0;
        let mut header = [FILE_MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes(), &salt].concat();
        header.put_u32_le(crc32fast::hash(&header));
        file.write_all_at(&header, 0)?;
        Ok(Self::at_start(file, path, Some(salt), FORMAT_VERSION))
    }

    fn at_start(file: File, path: &Path, salt: Option<[u8; 16]>, format: u32) -> Self {
        let history = crc32fast::hash(&salt.unwrap_or_default());
        Self { file, path: path.into(), salt, offset: FILE_HEADER_BYTES, history, may_compress: format > 1 }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        let mut header = [0; FILE_HEADER_BYTES as usize];
        if !read_fully(&file, &mut header, 0)?
            || !header.starts_with(FILE_MAGIC)
            || header[28..] != crc32fast::hash(&header[..28]).to_le_bytes()
        {
            return Err(damaged(path, 0));
        }
        let format = (&header[8..]).get_u32_le();
        if format > FORMAT_VERSION {
            let path = path.display();
            return Err(Error::Unavailable(format!("{path} has format {format}, which needs a newer batchvault")));
        }
        Ok(Self::at_start(file, path, header[12..28].try_into().ok(), format))
    }

    pub fn open_damaged(path: &Path) -> Result<Self> {
        match Self::open(path) {
            Err(Error::Damaged(_)) => Ok(Self::at_start(File::open(path)?, path, None, FORMAT_VERSION)),
            other => other,
        }
    }

    /// Identifies this file at its present offset.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&[self.salt.unwrap_or_default().as_slice(), &self.offset.to_le_bytes()].concat())
    }

    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        let is_long = (COMPRESSED_FROM_BYTES..u32::MAX as usize).contains(&payload.len());
        let compressed = (self.may_compress && is_long).then(|| lz4_flex::block::compress_prepend_size(payload));
        let (magic, payload) = match compressed.as_deref().filter(|compressed| compressed.len() < payload.len()) {
            Some(compressed) => (COMPRESSED_FRAME_MAGIC, compressed),
            None => (FRAME_MAGIC, payload),
        };
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        let mut header = Vec::with_capacity(FRAME_HEADER_BYTES);
        header.put_slice(magic);
        header.put_u32_le(length);
        header.put_u32_le(crc32fast::hash(payload));
        header.put_u32_le(self.header_checksum(&header, self.offset));
        let start = self.offset + FRAME_HEADER_BYTES as u64;
        if payload.len() < UNCOPIED_PAYLOAD_BYTES {
            self.file.write_all_at(&[&header, payload].concat(), self.offset)?;
        } else {
            self.file.write_all_at(&header, self.offset)?;
            self.file.write_all_at(payload, start)?;
        }
        self.pass(&header, payload);
        Ok(())
    }

    fn pass(&mut self, header: &[u8], stored: &[u8]) {
        self.offset += (header.len() + stored.len()) as u64;
        let mut history = crc32fast::Hasher::new_with_initial(self.history);
        history.update(header);
        self.history = history.finalize();
    }

    /// The next frame. `None` at the end of the file, or where no intact frame starts.
    pub fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let mut header = [0; FRAME_HEADER_BYTES];
        if !read_fully(&self.file, &mut header, self.offset)? || !self.is_header(&header, self.offset) {
            return Ok(None);
        }
        let mut payload = vec![0; (&header[4..]).get_u32_le() as usize];
        let start = self.offset + FRAME_HEADER_BYTES as u64;
        if !read_fully(&self.file, &mut payload, start)? || header[8..12] != crc32fast::hash(&payload).to_le_bytes() {
            return Ok(None);
        }
        self.pass(&header, &payload);
        Ok(Some(Frame { bytes: payload, is_compressed: header.starts_with(COMPRESSED_FRAME_MAGIC) }))
    }

    /// The next frame, where there must be one.
    pub fn expect_frame(&mut self) -> Result<Frame> {
        self.next_frame()?.ok_or_else(|| self.damage())
    }

    /// The offset of the first frame header beyond the current offset.
    pub fn find_later_frame(&self) -> io::Result<Option<u64>> {
        let mut start = self.offset + 1;
        let end = self.file.metadata()?.len();
        while start + FRAME_HEADER_BYTES as u64 <= end {
            let mut block = vec![0; (end - start).min(1 << 20) as usize];
            self.file.read_exact_at(&mut block, start)?;
            let mut candidates = block.windows(FRAME_HEADER_BYTES).zip(start..);
            if let Some((_, offset)) = candidates.find(|(header, offset)| self.is_header(header, *offset)) {
                return Ok(Some(offset));
            }
            start += (block.len() - FRAME_HEADER_BYTES + 1) as u64;
        }
        Ok(None)
    }

    pub fn damage(&self) -> Error {
        damaged(&self.path, self.offset)
    }

    fn is_header(&self, header: &[u8], offset: u64) -> bool {
        (header.starts_with(FRAME_MAGIC) || header.starts_with(COMPRESSED_FRAME_MAGIC))
            && (self.salt.is_none() || header[12..] == self.header_checksum(&header[..12], offset).to_le_bytes())
    }

    fn header_checksum(&self, fields: &[u8], offset: u64) -> u32 {
        crc32fast::hash(&[&self.salt.unwrap_or_default(), offset.to_le_bytes().as_slice(), fields].concat())
    }
}

fn read_fully(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        other => other.map(|()| true),
    }
}

fn damaged(path: &Path, offset: u64) -> Error {
    journal_damage(&format!("{} is damaged at byte {offset}", path.display()))
}

pub fn journal_damage(finding: &str) -> Error {
    Error::Damaged(format!("{finding}. Run batchvault repair, which keeps all that is intact and says what was lost"))
}

pub fn sealed_payloads(path: &Path) -> Result<impl Iterator<Item = Result<Bytes>> + use<>> {
    Ok(sealed_frames(path)?.map(|frame| Ok(frame?.payload()?)))
}

/// The frames of a finished file. Its last frame is empty, which shows that nothing was cut off.
pub fn sealed_frames(path: &Path) -> Result<impl Iterator<Item = Result<Frame>> + use<>> {
    let mut file = FrameFile::open(path)?;
    let length = file.file.metadata()?.len();
    let mut sealed = false;
    let mut failed = false;
    Ok(std::iter::from_fn(move || {
        if failed || sealed && file.offset == length {
            return None;
        }
        let frame = file.expect_frame();
        sealed = frame.as_ref().is_ok_and(Frame::is_empty);
        failed = frame.is_err();
        Some(frame)
    }))
}
