//! A file under a budget, for parsers that hop from header to header: a short seek keeps the buffer.

use std::{
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

/// The most that is read of one file, whatever its headers claim.
const BUDGET_BYTES: u64 = 32 << 20;
const BUFFER_BYTES: usize = 8 << 10;

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub struct Headers<R> {
    file: BufReader<R>,
    position: u64,
    left: u64,
}

impl<R: Read + Seek> Headers<R> {
    pub fn new(file: R) -> Self {
        Self { file: BufReader::with_capacity(BUFFER_BYTES, file), position: 0, left: BUDGET_BYTES }
    }

    pub fn size(&mut self) -> Option<u64> {
        self.seek(SeekFrom::End(0)).ok()
    }

    /// Returns the start of a range, or less where the file ends.
    pub fn start_of(&mut self, range: &Range<u64>, max_bytes: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.seek(SeekFrom::Start(range.start)).ok()?;
        self.take(range.end.saturating_sub(range.start).min(max_bytes)).read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    pub fn array_at<const N: usize>(&mut self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.seek(SeekFrom::Start(offset)).and_then(|_| self.read_exact(&mut bytes)).ok().map(|()| bytes)
    }
}

impl<R: Read> BufRead for Headers<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.file.buffer().is_empty() && self.left > 0 {
            self.left = self.left.saturating_sub(self.file.fill_buf()?.len() as u64);
        }
        Ok(self.file.buffer())
    }

    fn consume(&mut self, bytes: usize) {
        self.file.consume(bytes);
        self.position += bytes as u64;
    }
}

impl<R: Read> Read for Headers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(buffer)?;
        self.consume(read);
        Ok(read)
    }
}

impl<R: Seek> Seek for Headers<R> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(_) => None,
        };
        self.position =
            match position.and_then(|position| Some((position, position.checked_signed_diff(self.position)?))) {
                Some((position, distance)) => self.file.seek_relative(distance).map(|()| position)?,
                None => self.file.seek(target)?,
            };
        Ok(self.position)
    }
}
