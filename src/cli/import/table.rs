//! An index file as rows of cells, whether it is CSV or a workbook.

use std::path::Path;

use anyhow::{bail, ensure};
use itertools::Itertools;

use super::workbook;
use crate::model::{Charset, fold};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is among so many first rows.
const TITLE_ROWS: usize = 100;

#[derive(Clone, Debug)]
pub enum Cell {
    /// As someone typed it, or a program printed it.
    Written(String),
    /// A workbook's number, which no locale has spelled.
    Number(String),
    /// It says what is wrong.
    Bad(String),
}

impl Cell {
    pub fn text(&self) -> Result<&str, String> {
        match self {
            Self::Written(text) | Self::Number(text) => Ok(text.trim()),
            Self::Bad(fault) => Err(fault.clone()),
        }
    }

    pub fn is_blank(&self) -> bool {
        self.text() == Ok("")
    }
}

/// Takes the rows of a table, with the numbers that a spreadsheet or an editor shows.
pub trait Rows {
    fn is_header(&self, cells: &[Cell]) -> bool;

    /// `has_semicolons` hints at a country where commas mark decimals.
    fn begin(&mut self, header: &[Cell], has_semicolons: bool) -> anyhow::Result<()>;

    fn add(&mut self, number: u32, cells: &[Cell]);

    /// Gets a row that is above the header, or in a sheet without one.
    fn pass_over(&mut self, cells: &[Cell]);
}

/// Headers that differ only in case, width, spaces or underscores are the same.
pub fn likeness(header: &str) -> String {
    fold(header).replace(|letter: char| letter.is_whitespace() || letter == '_', "")
}

/// Passes over titles, empty rows, and headers that are repeated on each page.
pub struct Body<'a, R> {
    pub rows: &'a mut R,
    has_semicolons: bool,
    /// The likeness of each column that has a name, with its position.
    header: Vec<(usize, String)>,
}

impl<'a, R: Rows> Body<'a, R> {
    pub fn new(rows: &'a mut R, has_semicolons: bool) -> Self {
        Self { rows, has_semicolons, header: Vec::new() }
    }

    pub fn has_begun(&self) -> bool {
        !self.header.is_empty()
    }

    pub fn push(&mut self, number: u32, cells: &[Cell]) -> anyhow::Result<()> {
        let names = || {
            cells
                .iter()
                .map(|cell| likeness(cell.text().unwrap_or_default()))
                .enumerate()
                .filter(|(_, name)| !name.is_empty())
        };
        let is_header = self.rows.is_header(cells);
        if is_header && !self.has_begun() {
            self.header = names().collect();
            self.rows.begin(cells, self.has_semicolons)?;
        } else if !self.has_begun() {
            self.rows.pass_over(cells);
        } else if is_header
            && names().next().is_some_and(|(_, first)| self.header.iter().any(|(_, name)| *name == first))
        {
            ensure!(
                names().collect_vec() == self.header,
                "row {number} is a header with other columns; import each part by itself"
            );
        } else if !cells.iter().all(Cell::is_blank) {
            self.rows.add(number, cells);
        }
        Ok(())
    }
}

/// Tells whether it has found the header.
pub fn read(path: &Path, charset: Charset, sheet: Option<&str>, rows: &mut impl Rows) -> anyhow::Result<bool> {
    let bytes = std::fs::read(path)?;
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return workbook::read(&bytes, sheet, rows);
    }
    ensure!(sheet.is_none(), "--sheet goes with a workbook, and this is text");
    let (text, is_malformed) = charset.decode_file(&bytes);
    if is_malformed || text.contains('\0') {
        let row = text.lines().position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER])).unwrap_or(0) + 1;
        bail!("row {row} is not {charset} text; pass the file's encoding, such as --charset windows-1252 or utf-16le");
    }
    read_text(&text, rows)
}

fn records(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
}

/// `="007"` is how an export keeps Excel from dropping zeros, and a space can keep quotes from counting as such.
fn cells_of(record: &csv::StringRecord) -> Vec<Cell> {
    let inside =
        |text: &str| Some(text.strip_prefix(['=', ' '])?.trim().strip_prefix('"')?.strip_suffix('"')?.to_owned());
    record.iter().map(|text| Cell::Written(inside(text).unwrap_or_else(|| text.into()))).collect()
}

/// The parser takes a stray quote in silence, and with it all rows up to the next one.
fn has_stray_quote(mut raw: &str, record: &csv::StringRecord) -> bool {
    for field in record {
        let quoted = raw.starts_with('"').then(|| format!("\"{}\"", field.replace('"', "\"\"")));
        let Some(rest) = raw.strip_prefix(quoted.as_deref().unwrap_or(field)) else { return true };
        raw = rest.get(1..).unwrap_or_default();
    }
    false
}

/// The delimiter is the one with which there is a header.
fn read_text(text: &str, rows: &mut impl Rows) -> anyhow::Result<bool> {
    let has_header = |delimiter: &u8| {
        records(text, *delimiter).records().take(TITLE_ROWS).flatten().any(|record| rows.is_header(&cells_of(&record)))
    };
    let Some(delimiter) = DELIMITERS.into_iter().find(has_header) else {
        let first_rows = |delimiter| records(text, delimiter).into_records().take(TITLE_ROWS).flatten();
        DELIMITERS.into_iter().flat_map(first_rows).for_each(|record| rows.pass_over(&cells_of(&record)));
        return Ok(false);
    };
    let mut body = Body::new(rows, delimiter == b';');
    let mut reader = records(text, delimiter);
    let mut record = csv::StringRecord::new();
    let mut number = 0;
    let mut start = 0;
    while reader.read_record(&mut record)? {
        let raw = &text[start..reader.position().byte() as usize];
        let own = raw.trim_start_matches(['\r', '\n']);
        // The parser passes over empty lines, which a spreadsheet counts.
        let breaks = raw[..raw.len() - own.len()].replace("\r\n", "\n").len() as u32;
        number += breaks + u32::from(start == 0);
        start += raw.trim_end_matches(['\r', '\n']).len();
        let is_broken = body.has_begun() && has_stray_quote(own, &record);
        ensure!(!is_broken, "row {number} has a double quote that is never closed, or closed inside its cell");
        body.push(number, &cells_of(&record))?;
    }
    Ok(true)
}
