//! A table of the index's rows, in key order. It is read a row group at a time, from any storage.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream, stream::BoxStream};
use itertools::izip;
use parquet::{
    errors::ParquetError,
    file::{
        metadata::{ParquetMetaDataReader, RowGroupMetaData},
        reader::{ChunkReader, Length},
    },
};

use super::{Cell, Group, TableWriter, differs, table_fault};
use crate::{
    disk,
    error::Result,
    index::{KeyRange, Row},
    packs::{LocalStorage, SpoolFile, Storage},
    threads::in_bulk,
};

const SCHEMA: &str = "message rows { required binary key; required binary value; }";
/// The length of the metadata, and the magic.
const FOOTER_BYTES: u64 = 8;

pub struct RowWriter(TableWriter);

impl RowWriter {
    pub fn new(file: SpoolFile) -> parquet::errors::Result<Self> {
        TableWriter::new(file, SCHEMA).map(Self)
    }

    pub fn push(&mut self, (key, value): Row) -> parquet::errors::Result<()> {
        // A value can be a slice that keeps a whole frame in memory.
        self.0.push([Cell::Bytes(key.into()), Cell::Bytes(value.to_vec().into())])
    }

    pub fn finish(self) -> parquet::errors::Result<SpoolFile> {
        self.0.finish()
    }
}

pub struct RowTable {
    storage: Arc<dyn Storage>,
    path: String,
    size: u64,
    groups: Vec<RowGroupMetaData>,
}

impl RowTable {
    pub async fn open(storage: Arc<dyn Storage>, path: &str) -> Result<Self> {
        let damaged = || differs(&*storage, path);
        let size = storage.size(path).await?.ok_or_else(damaged)?;
        let end = size.checked_sub(FOOTER_BYTES).ok_or_else(damaged)?;
        let start = end.checked_sub(storage.read(path, end..size).await?.get_u32_le().into()).ok_or_else(damaged)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&storage.read(path, start..end).await?);
        let groups = metadata.map_err(table_fault)?.row_groups().to_vec();
        Ok(Self { storage, path: path.into(), size, groups })
    }

    pub async fn in_spool(file: &SpoolFile) -> Result<Self> {
        let name = file.path().file_name().unwrap_or_default().to_string_lossy();
        Self::open(Arc::new(LocalStorage::new(disk::parent(file.path()))), &name).await
    }

    pub fn pages(&self) -> BoxStream<'_, Result<Vec<Row>>> {
        stream::iter(0..self.groups.len()).then(|position| self.read(&self.groups[position])).boxed()
    }

    /// It reads only the row groups that can have such a key.
    pub async fn rows_in(&self, range: &KeyRange) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for group in &self.groups {
            let keys = group.columns().first().and_then(|column| column.statistics());
            let is_after = keys.and_then(|keys| keys.min_bytes_opt()).is_some_and(|least| *least >= *range.end);
            let is_before = keys.and_then(|keys| keys.max_bytes_opt()).is_some_and(|most| *most < *range.start);
            if !is_after && !is_before {
                let found = self.read(group).await?.into_iter();
                rows.extend(found.filter(|(key, _)| (&range.start..&range.end).contains(&key)));
            }
        }
        Ok(rows)
    }

    async fn read(&self, group: &RowGroupMetaData) -> Result<Vec<Row>> {
        let start = group.columns().first().map(|key| key.dictionary_page_offset().unwrap_or(key.data_page_offset()));
        let range = start.and_then(|start| {
            let start = u64::try_from(start).ok()?;
            Some(start..start.checked_add(group.compressed_size().try_into().ok()?)?)
        });
        let range = range.filter(|range| range.end <= self.size).ok_or_else(|| differs(&*self.storage, &self.path))?;
        let window = Window { start: range.start, bytes: self.storage.read(&self.path, range).await? };
        let group = Group::new(window, group.clone());
        let decode = move || {
            let rows = izip!(group.bytes("key")?, group.bytes("value")?);
            Ok(rows.map(|(key, value)| (key.data().into(), Bytes::copy_from_slice(value.data()))).collect())
        };
        in_bulk(decode).await.map_err(table_fault)
    }
}

/// The bytes of one row group, at their offsets in the file.
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Window {
    fn inside(&self, offset: u64) -> parquet::errors::Result<u64> {
        offset.checked_sub(self.start).ok_or_else(|| ParquetError::General("a column is outside its group".into()))
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Window {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.bytes.get_read(self.inside(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.bytes.get_bytes(self.inside(start)?, length)
    }
}
