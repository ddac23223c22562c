//! The CCITT codings of faxes and cheques. The decoders of the libraries go blank at a run of length 0, and say nothing.

use std::{convert::Infallible, sync::LazyLock};

use fax::{
    BitReader,
    maps::{Mode, black, mode, white},
};

use crate::media::{Unviewable, Viewed, picture::Size};

/// An end of line is a 1 after this many zeros or more.
const LINE_END_ZEROS: u8 = 11;
const MODE_BITS: u8 = 7;

/// The mode that the next bits start with, and the length of its code.
type Modes = [Option<(Mode, usize)>; 1 << MODE_BITS];

static MODES: LazyLock<Modes> = LazyLock::new(|| {
    std::array::from_fn(|start| {
        let mut bits = Bits { bytes: &[(start as u8) << 1], position: 0 };
        mode::decode(&mut bits).map(|mode| (mode, bits.position))
    })
});

#[derive(Clone, Copy, PartialEq)]
pub enum Coding {
    /// Only runs, and each row starts at a multiple of this many bits.
    Runs {
        alignment: usize,
    },
    Group3 {
        is_two_dimensional: bool,
    },
    Group4 {
        alignment: usize,
    },
}

/// What was amiss in a block that could be decoded.
#[derive(Default, PartialEq)]
pub struct Flaws {
    /// As a fax machine does, the row above stands in for each.
    pub noisy_rows: u32,
    /// It has what other decoders may read in another way.
    pub is_unusual: bool,
}

struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

/// Zeros follow the end, and no code is all zeros.
impl BitReader for Bits<'_> {
    type Error = Infallible;

    fn peek(&self, bits: u8) -> Option<u16> {
        let rest = self.bytes.get(self.position / 8..).unwrap_or_default();
        let padded = || std::array::from_fn(|offset| rest.get(offset).copied().unwrap_or(0));
        let window = u32::from_be_bytes(rest.first_chunk().copied().unwrap_or_else(padded)) << (self.position % 8);
        Some((u64::from(window) >> (32 - bits)) as u16)
    }

    fn consume(&mut self, bits: u8) -> Result<(), Infallible> {
        self.position += usize::from(bits);
        Ok(())
    }

    fn bits_to_byte_boundary(&self) -> u8 {
        (self.position.next_multiple_of(8) - self.position) as u8
    }
}

impl Bits<'_> {
    fn has_ended(&self) -> bool {
        self.position >= 8 * self.bytes.len()
    }

    fn is_at_line_end(&self) -> bool {
        self.peek(LINE_END_ZEROS) == Some(0)
    }

    fn take_bit(&mut self) -> bool {
        let is_set = self.peek(1) == Some(1);
        self.position += 1;
        is_set
    }

    fn pass_line_end(&mut self) {
        while !self.is_at_line_end() {
            self.position += 1;
        }
        while !self.has_ended() && !self.take_bit() {}
    }

    /// One lookup, where the library takes several.
    fn mode(&mut self, modes: &Modes) -> Option<Mode> {
        let (mode, length) = modes[usize::from(self.peek(MODE_BITS)?)]?;
        self.position += length;
        Some(mode)
    }

    fn run(&mut self, is_white: bool) -> Option<u32> {
        let mut length = 0u32;
        loop {
            let part = if is_white { white::decode(self) } else { black::decode(self) }?;
            length = length.checked_add(part.into())?;
            if part < 64 {
                return Some(length);
            }
        }
    }

    /// Adds the columns at which the colour changes, first to black. The last is the row's width.
    fn row_of_runs(&mut self, width: u32, changes: &mut Vec<u32>) -> Option<()> {
        let mut column = 0u32;
        while column < width {
            column = column.checked_add(self.run(changes.len().is_multiple_of(2))?)?;
            changes.push(column);
        }
        (column == width).then_some(())
    }

    fn row_by_reference(&mut self, width: u32, above: &[u32], changes: &mut Vec<u32>) -> Option<()> {
        let change_above = |index: usize| above.get(index).copied().unwrap_or(width);
        // Before the first code, a change at column 0 is still ahead.
        let mut column = None;
        let mut index = 0usize;
        let modes = &*MODES;
        while column < Some(width) {
            let is_white = changes.len().is_multiple_of(2);
            index = index.saturating_sub(2) / 2 * 2 + usize::from(!is_white);
            while Some(change_above(index)) <= column {
                index += 2;
            }
            match self.mode(modes)? {
                Mode::Pass => {
                    column = Some(change_above(index + 1));
                    continue;
                }
                Mode::Vertical(distance) => {
                    changes.push(
                        change_above(index).checked_add_signed(distance.into()).filter(|next| Some(*next) >= column)?,
                    );
                }
                Mode::Horizontal => {
                    let middle = column.unwrap_or(0).checked_add(self.run(is_white)?)?;
                    changes.extend([middle, middle.checked_add(self.run(!is_white)?)?]);
                }
                Mode::Extension | Mode::EOF => return None,
            }
            column = changes.last().copied();
        }
        (column == Some(width)).then_some(())
    }
}

/// Passes the changes of each row to `paint`.
pub fn decode(coding: Coding, bytes: &[u8], (width, rows): Size, mut paint: impl FnMut(&[u32])) -> Viewed<Flaws> {
    let mut bits = Bits { bytes, position: 0 };
    let mut flaws = Flaws::default();
    let mut above = Vec::new();
    let mut changes = Vec::new();
    let has_line_ends = bits.is_at_line_end();
    for row in 1..=rows {
        let broken = || Unviewable::damaged("its fax data breaks off");
        changes.clear();
        match coding {
            Coding::Runs { alignment } => {
                bits.position = bits.position.next_multiple_of(alignment);
                bits.row_of_runs(width, &mut changes).ok_or_else(broken)?;
            }
            Coding::Group4 { alignment } => {
                bits.position = bits.position.next_multiple_of(alignment);
                bits.row_by_reference(width, &above, &mut changes).ok_or_else(broken)?;
            }
            Coding::Group3 { is_two_dimensional } => {
                if bits.is_at_line_end() || has_line_ends {
                    bits.pass_line_end();
                }
                let has_runs = !is_two_dimensional || bits.take_bit();
                if bits.has_ended() {
                    return Err(broken());
                }
                let decoded = match has_runs {
                    true => bits.row_of_runs(width, &mut changes),
                    false => bits.row_by_reference(width, &above, &mut changes),
                };
                if decoded.is_none() || has_line_ends && row < rows && !bits.is_at_line_end() {
                    flaws.noisy_rows += 1;
                    changes.clone_from(&above);
                }
                flaws.is_unusual |= !has_line_ends;
            }
        }
        flaws.is_unusual |= changes.windows(2).any(|pair| pair[0] == pair[1] && pair[0] < width);
        paint(&changes);
        std::mem::swap(&mut above, &mut changes);
    }
    Ok(flaws)
}

/// Sets the black pixels of a row to 255.
pub fn paint(changes: &[u32], row: &mut [u8]) {
    for black in changes.chunks(2) {
        let end = black.get(1).map_or(row.len(), |end| *end as usize);
        row[black[0] as usize..end].fill(255);
    }
}
