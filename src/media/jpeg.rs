//! The marker segments that a JPEG is made of. Nothing is decoded.

pub const START: [u8; 2] = [0xff, 0xd8];
pub const END: [u8; 2] = [0xff, 0xd9];
pub const BASELINE_FRAME: u8 = 0xc0;
pub const HUFFMAN_TABLES: u8 = 0xc4;
pub const SCAN: u8 = 0xda;
pub const QUANTIZATION_TABLES: u8 = 0xdb;
pub const RESTART_INTERVAL: u8 = 0xdd;

/// Yields the marker and the content of each segment, up to the first scan's.
pub struct Segments<'a> {
    /// What follows the segments that have been read.
    pub rest: &'a [u8],
    has_scan: bool,
}

impl<'a> Segments<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, has_scan: false }
    }
}

impl<'a> Iterator for Segments<'a> {
    type Item = (u8, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match *self.rest {
                _ if self.has_scan => return None,
                [0xff, 0xff, ..] => self.rest = &self.rest[1..],
                [0xff, 0xd0..=0xd8, ..] => self.rest = &self.rest[2..],
                [0xff, marker @ (0xc0..=0xcf | 0xda..), high, low, ..] => {
                    let length = usize::from(u16::from_be_bytes([high, low]));
                    let content = self.rest.get(4..2 + length)?;
                    self.rest = &self.rest[2 + length..];
                    self.has_scan = marker == SCAN;
                    return Some((marker, content));
                }
                _ => return None,
            }
        }
    }
}

pub fn is_frame(marker: u8) -> bool {
    matches!(marker, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf)
}

pub fn segment(marker: u8, content: &[u8]) -> Vec<u8> {
    [&[0xff, marker], &(content.len() as u16 + 2).to_be_bytes(), content].concat()
}

/// Tells whether it has a scan, and an end after that.
pub fn is_whole(bytes: &[u8]) -> bool {
    let mut segments = Segments::new(bytes);
    segments.any(|(marker, _)| marker == SCAN) && memchr::memmem::rfind(segments.rest, &END).is_some()
}
