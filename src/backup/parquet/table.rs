//! Writes a flat Parquet file, holding one row group in memory at a time.

use std::sync::Arc;

use bytes::Bytes;
use parquet::{
    basic::Compression,
    column::writer::ColumnWriter,
    data_type::ByteArray,
    errors::Result,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};

use crate::{model::Time, packs::SpoolFile};

const GROUP_ROWS: usize = 16 << 10;
const GROUP_BYTES: usize = 4 << 20;

/// One value of a row. `Null` fits only an optional column.
#[derive(Clone)]
pub enum Cell {
    Null,
    Flag(bool),
    Number(i64),
    Fraction(f64),
    Bytes(Bytes),
}

#[derive(Default)]
struct Column {
    /// 1 for a value and 0 for a null.
    levels: Vec<i16>,
    flags: Vec<bool>,
    numbers: Vec<i64>,
    fractions: Vec<f64>,
    bytes: Vec<ByteArray>,
}

pub struct TableWriter {
    writer: SerializedFileWriter<SpoolFile>,
    columns: Vec<Column>,
    buffered_bytes: usize,
}

impl TableWriter {
    pub fn new(file: SpoolFile, schema: &str) -> Result<Self> {
        let schema = parse_message_type(schema)?;
        let columns = schema.get_fields().iter().map(|_| Column::default()).collect();
        let mut properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        for unique in ["blake3", "key", "value"] {
            properties = properties.set_column_dictionary_enabled(unique.into(), false);
        }
        let properties = properties.set_column_compression("blake3".into(), Compression::UNCOMPRESSED).build();
        Ok(Self {
            writer: SerializedFileWriter::new(file, schema.into(), Arc::new(properties))?,
            columns,
            buffered_bytes: 0,
        })
    }

    /// The cells are in the order of the schema.
    pub fn push(&mut self, row: impl IntoIterator<Item = Cell>) -> Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(row) {
            column.levels.push(i16::from(!matches!(cell, Cell::Null)));
            match cell {
                Cell::Null => {}
                Cell::Flag(flag) => column.flags.push(flag),
                Cell::Number(number) => column.numbers.push(number),
                Cell::Fraction(fraction) => column.fractions.push(fraction),
                Cell::Bytes(bytes) => {
                    self.buffered_bytes += bytes.len();
                    column.bytes.push(bytes.into());
                }
            }
        }
        let is_full = self.columns[0].levels.len() == GROUP_ROWS || self.buffered_bytes >= GROUP_BYTES;
        if is_full { self.write_group() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<SpoolFile> {
        if !self.columns[0].levels.is_empty() {
            self.write_group()?;
        }
        self.writer.into_inner()
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for Column { levels, flags, numbers, fractions, bytes } in self.columns.iter_mut().map(std::mem::take) {
            let mut column = group.next_column()?.expect("a writer for each column");
            let levels = Some(&levels[..]);
            match column.untyped() {
                ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&flags, levels, None),
                ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&numbers, levels, None),
                ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&fractions, levels, None),
                ColumnWriter::ByteArrayColumnWriter(writer) => writer.write_batch(&bytes, levels, None),
                _ => unreachable!("no table has a column of another type"),
            }?;
            column.close()?;
        }
        self.buffered_bytes = 0;
        group.close().map(drop)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Bytes(Bytes::copy_from_slice(text.as_bytes()))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Bytes(text.into())
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Number(number.cast_signed())
    }
}

impl From<u32> for Cell {
    fn from(number: u32) -> Self {
        Self::Number(number.into())
    }
}

impl From<Time> for Cell {
    fn from(time: Time) -> Self {
        Self::Number(time.micros())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
