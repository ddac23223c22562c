//! The boxes of MP4, QuickTime and HEIF.

use std::{
    io::{Read, Seek},
    ops::Range,
};

use super::headers::{Headers, big_endian};

pub const WHOLE: Range<u64> = 0..u64::MAX;
const MAX_FOUND: usize = 100_000;

impl<R: Read + Seek> Headers<R> {
    /// Returns the contents of the boxes of one kind in a range.
    pub fn boxes(&mut self, mut range: Range<u64>, kind: &[u8; 4]) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        while range.start < range.end
            && found.len() < MAX_FOUND
            && let Some(header) = self.array_at::<8>(range.start)
        {
            let (size, header_bytes) = match big_endian(&header[..4]) {
                1 => (self.array_at(range.start + 8).map_or(0, u64::from_be_bytes), 16),
                size => (size, 8),
            };
            let end = if size < header_bytes { range.end } else { range.start.saturating_add(size).min(range.end) };
            found.extend((header[4..] == *kind).then_some(range.start + header_bytes..end));
            range.start = end;
        }
        found
    }

    pub fn box_at(&mut self, range: &Range<u64>, path: &[&[u8; 4]]) -> Option<Range<u64>> {
        path.iter().try_fold(range.clone(), |outer, kind| self.boxes(outer, kind).into_iter().next())
    }

    /// Returns the content of a box that has only a few fields.
    pub fn fields_at(&mut self, range: &Range<u64>, path: &[&[u8; 4]]) -> Option<Vec<u8>> {
        let content = self.box_at(range, path)?;
        self.start_of(&content, 128)
    }
}
