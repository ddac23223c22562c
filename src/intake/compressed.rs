//! The compression around a tar: any number of members, and then whatever padding the writer has added.

use std::io::{self, BufRead, Chain, Cursor, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;

use super::archive::check_padding;

const SIGNATURE_BYTES: u64 = 3;
const CHECKED_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Compression {
    Gzip,
    Bzip2,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', ..] => Some(Self::Bzip2),
            _ => None,
        }
    }
}

/// An input whose first bytes have been looked at.
type Resumed<R> = Chain<Cursor<Vec<u8>>, R>;

enum Member<R> {
    Gzip(Box<GzDecoder<Resumed<R>>>),
    Bzip2(BzDecoder<Resumed<R>>),
}

pub struct Members<R>(Option<Member<R>>);

impl<R: BufRead> Member<R> {
    fn new(compression: Compression, start: Vec<u8>, rest: R) -> Self {
        let input = Cursor::new(start).chain(rest);
        match compression {
            Compression::Gzip => Self::Gzip(GzDecoder::new(input).into()),
            Compression::Bzip2 => Self::Bzip2(BzDecoder::new(input)),
        }
    }

    /// Padding is read to its end, so that a request which was cut short is never committed.
    fn next(self) -> io::Result<Option<Self>> {
        let (_, mut rest) = match self {
            Self::Gzip(decoder) => decoder.into_inner().into_inner(),
            Self::Bzip2(decoder) => decoder.into_inner().into_inner(),
        };
        while let zeros @ 1.. = rest.fill_buf()?.iter().take_while(|byte| **byte == 0).count() {
            rest.consume(zeros);
        }
        let mut start = Vec::new();
        rest.by_ref().take(SIGNATURE_BYTES).read_to_end(&mut start)?;
        match Compression::of(&start) {
            Some(compression) => Ok(Some(Self::new(compression, start, rest))),
            None => {
                rest.by_ref().take(CHECKED_BYTES).read_to_end(&mut start)?;
                check_padding(&start)?;
                io::copy(&mut rest, &mut io::sink()).map(|_| None)
            }
        }
    }
}

impl<R: BufRead> Members<R> {
    pub fn new(compression: Compression, input: R) -> Self {
        Self(Some(Member::new(compression, Vec::new(), input)))
    }
}

impl<R: BufRead> Read for Members<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.0.as_mut().filter(|_| !buffer.is_empty()) {
            let read = match member {
                Member::Gzip(decoder) => decoder.read(buffer)?,
                Member::Bzip2(decoder) => decoder.read(buffer)?,
            };
            if read > 0 {
                return Ok(read);
            }
            self.0 = self.0.take().map_or(Ok(None), Member::next)?;
        }
        Ok(0)
    }
}
