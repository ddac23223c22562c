//! Searches a snapshot on all cores. Each filter reads one column, and only for the rows that are still in.

use std::{ops::Range, path::Path, str::FromStr, sync::Arc};

use futures_util::{Stream, StreamExt, stream};
use itertools::{Itertools, izip};
use parking_lot::Mutex;
use parquet::{
    data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type},
    errors::{ParquetError, Result},
    file::metadata::RowGroupMetaData,
};

use super::{
    Snapshot,
    tables::{BATCHES, FILES},
};
use crate::{
    backup::parquet::{Group, metadata, table_fault},
    error,
    model::{
        Actor, Attributes, Batch, BatchId, Blob, CollectionName, Columns, File, FileEntry, FileName, Hold,
        Incomparable, Invalid, Location, Media, Retention, Time,
    },
    packs::Packs,
    search::{BatchFilter, FileFilter, FoundFile},
    threads::blocking,
};

#[derive(Clone, Default)]
pub struct Search {
    pub collection: Option<CollectionName>,
    /// Batch ids from this one on.
    pub from: Option<BatchId>,
    /// Batch ids before this one.
    pub to: Option<BatchId>,
    pub batches: BatchFilter,
    /// `None` finds batches, and not files.
    pub files: Option<FileFilter>,
    pub shard: Option<Shard>,
    /// Where some are chosen, a file comes with those attributes of its batch.
    pub columns: Option<Columns>,
    pub passed_over: Arc<Mutex<Incomparable>>,
}

pub enum Found {
    Batch(Batch),
    File(CollectionName, FoundFile),
}

/// One of several equal runs of a table's rows, counted from 1.
#[derive(Clone, Copy)]
pub struct Shard(u32, u32);

impl FromStr for Shard {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let numbers = text.split_once('/').and_then(|(shard, of)| Some(Self(shard.parse().ok()?, of.parse().ok()?)));
        numbers.filter(|Self(shard, of)| (1..=*of).contains(shard)).ok_or(Invalid("write it as 1/4 up to 4/4".into()))
    }
}

impl Snapshot {
    /// `render` gets each row group's finds on the thread that found them. Results come in the table's order.
    pub async fn scan<T: Send + 'static>(
        &self,
        search: Search,
        render: impl Fn(Vec<Found>) -> T + Send + Sync + 'static,
    ) -> error::Result<impl Stream<Item = error::Result<T>> + 'static> {
        if let Some(name) = search.collection.as_ref().filter(|name| !self.manifest.collections.contains(name)) {
            return Err(error::Refusal::NoCollection.because(format!("the snapshot has no collection {name}")));
        }
        // A shard reads only its share, so it leaves the hash of the whole to others.
        let table = self.table(if search.files.is_some() { FILES } else { BATCHES }, search.shard.is_none()).await?;
        let metadata = metadata(&table.path).map_err(table_fault)?;
        let Shard(shard, of) = search.shard.unwrap_or(Shard(1, 1));
        let total = metadata.file_metadata().num_rows();
        let [start, end] = [shard - 1, shard].map(|part| (total as u128 * u128::from(part) / u128::from(of)) as usize);
        let mut first = 0;
        let mut groups = Vec::new();
        for group in metadata.row_groups() {
            let rows = start.saturating_sub(first)..end.saturating_sub(first).min(group.num_rows() as usize);
            first += group.num_rows() as usize;
            groups.extend((!rows.is_empty()).then(|| (group.clone(), rows)));
        }
        let shared = Arc::new((table, search, render));
        let searches = stream::iter(groups).map(move |(group, rows)| {
            let shared = shared.clone();
            blocking(move || shared.1.run(&shared.0.path, group, rows).map(&shared.2).map_err(table_fault))
        });
        Ok(searches.buffered(std::thread::available_parallelism().map_or(1, usize::from) + 1))
    }
}

fn damaged(error: impl ToString) -> ParquetError {
    ParquetError::General(error.to_string())
}

fn attributes(json: &ByteArray) -> Result<Attributes> {
    serde_json::from_slice(json.data()).map_err(damaged)
}

/// Names from a snapshot become paths, so they are checked like any other input.
fn parse<T: FromStr<Err = Invalid>>(text: &ByteArray) -> Result<T> {
    text.as_utf8()?.parse().map_err(damaged)
}

/// Neighbouring rows mostly repeat a value, so `test` runs once for each run of them.
fn narrow(group: &mut Group, column: &str, test: impl Fn(&str) -> bool) -> Result<()> {
    let values = group.bytes(column)?;
    let mut verdicts = Vec::new();
    for run in values.chunk_by(|left, right| left == right) {
        verdicts.resize(verdicts.len() + run.len(), test(run[0].as_utf8()?));
    }
    group.keep(verdicts);
    Ok(())
}

impl Search {
    fn run(&self, path: &Path, metadata: RowGroupMetaData, rows: Range<usize>) -> Result<Vec<Found>> {
        let mut group = Group::open(path, metadata)?;
        group.rows = rows.collect();
        self.filter(&mut group)?;
        if self.files.is_some() { read_files(&group, self.columns.as_ref()) } else { read_batches(&group) }
    }

    fn filter(&self, group: &mut Group) -> Result<()> {
        let Self { collection, from, to, batches, files, .. } = self;
        if let Some(wanted) = collection {
            narrow(group, "collection", |name| name == wanted.as_str())?;
        }
        if !batches.prefix.is_empty() || from.is_some() || to.is_some() {
            let from = from.as_ref().map(BatchId::as_str);
            let to = to.as_ref().map(BatchId::as_str);
            narrow(group, "batch", |id| {
                id.starts_with(&batches.prefix) && from <= Some(id) && to.is_none_or(|to| id < to)
            })?;
        }
        if batches.since.or(batches.until).is_some() {
            group.keep(group.numbers("created_at")?.into_iter().map(|time| batches.spans(Time::from_micros(time))));
        }
        if let Some(wanted) = batches.hold {
            group.keep(group.flags("hold")?.into_iter().map(|hold| hold == wanted));
        }
        let files = files.clone().unwrap_or_default();
        if files.min_size.or(files.max_size).is_some() {
            group.keep(group.numbers("size")?.into_iter().map(|size| files.accepts_size(size.cast_unsigned())));
        }
        if files.content_type.is_some() {
            narrow(group, "content_type", |content_type| files.accepts_type(content_type))?;
        }
        if let Some(wanted) = files.blake3.map(|digest| digest.to_string()) {
            narrow(group, "blake3", |digest| digest == wanted)?;
        }
        if files.name.is_some() {
            narrow(group, "name", |name| files.accepts_name(name))?;
        }
        // These come last, so that they count as passed over only what all else has let through.
        if !batches.conditions.is_empty() || !batches.text.is_empty() {
            self.filter_by_attributes(group)?;
        }
        Ok(())
    }

    fn filter_by_attributes(&self, group: &mut Group) -> Result<()> {
        let own = group.bytes("attributes")?;
        let inherited = if self.files.is_some() { group.bytes("batch_attributes")? } else { own.clone() };
        let ids = if self.batches.text.is_empty() { Vec::new() } else { group.bytes("batch")? };
        let mut verdicts = Vec::with_capacity(own.len());
        let mut incomparable = Incomparable::default();
        let rows = (0..own.len()).collect_vec();
        for same_batch in
            rows.chunk_by(|left, right| inherited[*left] == inherited[*right] && ids.get(*left) == ids.get(*right))
        {
            let batch = attributes(&inherited[same_batch[0]])?;
            let has_text = self.batches.has_text(ids.get(same_batch[0]).map_or(Ok(""), ByteArray::as_utf8)?, &batch);
            for run in same_batch.chunk_by(|left, right| own[*left] == own[*right]) {
                let file = attributes(&own[run[0]])?;
                let mut passed_over = Incomparable::default();
                let verdict = has_text && self.batches.accepts(&batch, Some(&file), &mut passed_over);
                verdicts.resize(verdicts.len() + run.len(), verdict);
                passed_over.0.keys().for_each(|name| incomparable.add(name, run.len() as u64));
            }
        }
        group.keep(verdicts);
        self.passed_over.lock().add_all(&incomparable);
        Ok(())
    }
}

fn read_batches(group: &Group) -> Result<Vec<Found>> {
    let [collections, ids, texts] = ["collection", "batch", "attributes"].map(|name| group.bytes(name));
    let [versions, created, updated, counts, sizes] =
        ["version", "created_at", "updated_at", "file_count", "size"].map(|name| group.numbers(name));
    let [expiries, retained] = ["expires_at", "retain_until"].map(|name| group.optional::<Int64Type>(name));
    let retentions = izip!(expiries?, retained?, group.flags("hold")?).map(|(expiry, until, hold)| Retention {
        expires_at: expiry.map(Time::from_micros),
        retain_until: until.map(Time::from_micros),
        hold,
    });
    // In format 1 a hold was only the flag.
    let mut holds = if group.has("holds") { group.bytes("holds")? } else { Vec::new() }.into_iter();
    let rows = izip!(collections?, ids?, texts?, versions?, created?, updated?, counts?, sizes?, retentions);
    rows.map(|(collection, id, text, version, created, updated, count, size, retention)| {
        Ok(Found::Batch(Batch {
            collection: parse(&collection)?,
            batch: parse(&id)?,
            version: version.cast_unsigned(),
            created_at: Time::from_micros(created),
            updated_at: Time::from_micros(updated),
            attributes: attributes(&text)?,
            file_count: count.cast_unsigned(),
            size: size.cast_unsigned(),
            retention,
            holds: match holds.next() {
                Some(json) => serde_json::from_slice(json.data()).map_err(damaged)?,
                None => {
                    Vec::from_iter(retention.hold.then(|| Hold::unnamed(Actor::server(), Time::from_micros(updated))))
                }
            },
        }))
    })
    .collect()
}

fn read_files(group: &Group, columns: Option<&Columns>) -> Result<Vec<Found>> {
    let [collections, ids, names, hashes, types, texts] =
        ["collection", "batch", "name", "blake3", "content_type", "attributes"].map(|name| group.bytes(name));
    let [versions, sizes, checksums, times] =
        ["version", "size", "crc32", "modified_at"].map(|name| group.numbers(name));
    let places = izip!(group.optional::<ByteArrayType>("pack")?, group.optional::<Int64Type>("offset")?);
    let blobs = izip!(sizes?, hashes?, checksums?, places);
    let mut inherited = columns.map_or(Ok(Vec::new()), |_| group.bytes("batch_attributes"))?.into_iter();
    let rows = izip!(collections?, ids?, names?, versions?, blobs, types?, times?, texts?, read_media(group)?);
    rows.map(|(collection, id, name, version, (size, hash, crc32, (pack, offset)), content_type, time, text, media)| {
        let pack = pack.and_then(|path| Packs::id_at(path.as_utf8().ok()?));
        let file = File {
            blob: Blob { size: size.cast_unsigned(), blake3: parse(&hash)?, crc32: crc32 as u32 },
            location: pack.zip(offset).map(|(pack, offset)| Location { pack, offset: offset.cast_unsigned() }),
            content_type: content_type.as_utf8()?.into(),
            modified_at: Time::from_micros(time),
            attributes: attributes(&text)?,
            media,
            lineage: 0,
        };
        let entry = FileEntry { name: parse::<FileName>(&name)?, version: version.cast_unsigned(), file };
        let batch_attributes =
            inherited.next().map(|json| attributes(&json)).transpose()?.map(|all| all.select(columns));
        Ok(Found::File(parse(&collection)?, FoundFile { batch: parse(&id)?, entry, batch_attributes }))
    })
    .collect()
}

fn read_media(group: &Group) -> Result<impl Iterator<Item = Option<Media>>> {
    let [widths, heights, pages] = ["width", "height", "pages"].map(|name| group.optional::<Int64Type>(name));
    let captured = group.optional::<ByteArrayType>("captured_at")?;
    let durations = group.optional::<DoubleType>("duration_seconds")?;
    Ok(izip!(widths?, heights?, pages?, captured, durations).map(|(width, height, pages, captured, seconds)| {
        let media = Media {
            dimensions: width.zip(height).map(|(width, height)| (width as u32, height as u32)),
            pages: pages.map(|pages| pages as u32),
            captured_at: captured.and_then(|text| text.as_utf8().ok().map(String::from)),
            duration_millis: seconds.map(|seconds| (seconds * 1000.0).round() as u64),
        };
        (media != Media::default()).then_some(media)
    }))
}
