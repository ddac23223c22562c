//! Which version a query means, and how large it is.

use bytesize::ByteSize;
use itertools::Itertools;

use super::{At, Query, Reader, Selection, Wanted, files::CacheKey, query::too_many_files};
use crate::{
    batches::heads::lost_row,
    collections::no_collection,
    db::Db,
    db::Seen,
    error::{Refusal, Result},
    model::{Address, Attributes, Batch, CollectionName, Time, Version, limits},
    schema::{
        AttributesAt, COLLECTIONS, CollectionRow, Contents, HeadRow, Life, NAMES, PURGES, PurgedFile, TIMES, VERSIONS,
        VersionRow,
    },
};

/// What a file takes in memory while its rows are read and then laid out or rendered, apart from its texts.
const BYTES_PER_FILE: u64 = 1200;
const BYTES_PER_BATCH: u64 = 2000;
/// How many copies of a name or an attribute are then held at once.
const COPIES_OF_TEXT: u64 = 4;
/// Queries for metadata are answered until they have come to this many bytes of attributes.
const ATTRIBUTE_BYTES_AT_ONCE: u64 = 1 << 20;

/// A version that a query has been found to mean.
pub struct Target {
    pub address: Address,
    pub life: Life,
    revision: u64,
    pub erasures: u64,
    pub last_version: Version,
    pub version: Version,
    updated_at: Time,
    pub contents: Contents,
    pub attributes: AttributesAt,
    /// How many of its files the query can select.
    selected: u64,
    /// For a query by name, each name's current version, as it was in one instant with the head.
    pub named_rows: Vec<Option<Version>>,
}

impl Target {
    pub fn cache_key(&self, query: &Query) -> Option<CacheKey> {
        matches!(query.files, Selection::All).then(|| (self.address.clone(), self.version, self.revision))
    }

    pub fn batch(&self, attributes: Attributes) -> Batch {
        let Self { version, updated_at, contents: Contents { file_count, size, .. }, .. } = *self;
        Batch { version, updated_at, file_count, size, ..self.life.batch(&self.address, attributes) }
    }

    /// Returns the most memory that reading and sending it is expected to take.
    pub fn footprint(&self, wanted: Wanted) -> u64 {
        let names = self.contents.name_bytes.min(self.selected * limits::FILE_NAME_BYTES as u64);
        BYTES_PER_BATCH + self.selected * BYTES_PER_FILE + COPIES_OF_TEXT * (names + self.attribute_bytes(wanted))
    }

    fn attribute_bytes(&self, wanted: Wanted) -> u64 {
        let of_files = self.contents.attribute_bytes.min(self.selected * limits::FILE_ATTRIBUTE_BYTES as u64);
        of_files + if wanted == Wanted::Metadata { self.attributes.bytes } else { 0 }
    }
}

/// Refuses a multiget that is too large, and cuts one for metadata down to what is read at once.
pub fn check_size(targets: &mut Vec<Result<Target>>, wanted: Wanted) -> Result<()> {
    if targets.len() <= 1 {
        return Ok(());
    } else if targets.iter().flatten().map(|target| target.selected).sum::<u64>() > limits::FILES as u64 {
        return Err(too_many_files());
    }
    let mut bytes = 0;
    let most_bytes = match wanted {
        Wanted::Metadata => ATTRIBUTE_BYTES_AT_ONCE,
        Wanted::Content => limits::ALL_FILE_ATTRIBUTE_BYTES as u64,
    };
    let first_beyond = targets.iter().position(|target| {
        bytes += target.as_ref().map_or(0, |target| target.attribute_bytes(wanted));
        bytes > most_bytes
    });
    match (first_beyond, wanted) {
        (None, _) => {}
        (Some(position), Wanted::Metadata) => targets.truncate(position.max(1)),
        (Some(_), Wanted::Content) => {
            let detail =
                format!("the files of one archive may have {} of attributes; ask for fewer", ByteSize(most_bytes));
            return Err(Refusal::TooLarge.because(detail));
        }
    }
    Ok(())
}

impl Reader {
    /// Returns `None` if an erasure has overtaken the read.
    pub(super) async fn find_targets(
        &self,
        collection: &CollectionName,
        queries: &[Query],
    ) -> Result<Option<(Seen<CollectionRow>, Vec<Result<Target>>)>> {
        let addresses = queries.iter().map(|query| Address::new(collection.clone(), query.batch.clone())).collect_vec();
        let rows = |position: usize, life| {
            let Query { at, files, .. } = &queries[position];
            let address = &addresses[position];
            let names = files.names().iter().map(|name| NAMES.of_life(address, life).at(name)).collect_vec();
            (
                names,
                if let At::Version(version) = at { Some(VERSIONS.of_life(address, life).at(version)) } else { None },
            )
        };
        let (row, heads) = self.heads.get_with(COLLECTIONS.rows().at(collection).watched(), &addresses, rows).await?;
        row.value.as_ref().ok_or_else(|| no_collection(collection))?;
        let mut targets = Vec::with_capacity(queries.len());
        for ((query, address), (head, (named_rows, row))) in queries.iter().zip(addresses).zip(heads) {
            match self.target(query, address, head.value.unwrap_or_default(), row.flatten()).await {
                Ok(Some(target)) => targets.push(Ok(Target { named_rows, ..target })),
                Ok(None) => return Ok(None),
                Err(fault) if fault.is_fault() => return Err(fault),
                Err(refusal) => targets.push(Err(refusal)),
            }
        }
        Ok(Some((row, targets)))
    }

    /// `row` is that of the version that the query names, if it names one.
    async fn target(
        &self,
        query: &Query,
        address: Address,
        head: HeadRow,
        mut row: Option<VersionRow>,
    ) -> Result<Option<Target>> {
        let life = head.check_visible(&address, self.clock.now())?.clone();
        let version = match query.at {
            At::Current => life.version,
            At::Version(version) => version,
            At::Time(time) => self.version_at(&address, &life, time).await?,
        };
        life.check_readable(&address, version)?;
        let Life { mut updated_at, mut contents, mut attributes, .. } = life;
        if version != life.version {
            if row.is_none() {
                row = self.db.get(VERSIONS.of_life(&address, life.number).at(&version)).await?;
            }
            let Some(row) = row else {
                let is_lost = self.heads.get(&address).await?.still_has(&life, version);
                return if is_lost { Err(lost_row(&address)) } else { Ok(None) };
            };
            updated_at = row.at;
            contents = Purges::after(&self.db, &address, &life, version).await?.applied_to(version, row.contents);
            attributes = row.attributes;
        }
        let selected = match &query.files {
            Selection::All => contents.file_count,
            Selection::Named(names) => names.len() as u64,
            Selection::Page { limit, .. } => contents.file_count.min(*limit as u64),
        };
        let HeadRow { revision, erasures, last_version, .. } = head;
        let named_rows = Vec::new();
        Ok(Some(Target {
            address,
            life,
            revision,
            erasures,
            last_version,
            version,
            updated_at,
            contents,
            attributes,
            selected,
            named_rows,
        }))
    }

    async fn version_at(&self, address: &Address, life: &Life, time: Time) -> Result<Version> {
        let batch = &address.batch;
        match self.db.scan(TIMES.of_life(address, life.number).all().through(&time)).backward().first().await? {
            Some(entry) => Ok(entry.value()?.min(life.version)),
            None if life.oldest_version > life.first_version && time >= life.created_at => {
                Err(Refusal::Gone.because(format!("the version of {batch} that was current at {time} was pruned")))
            }
            None => Err(Refusal::NoVersion.because(format!("the batch {batch} had no version at {time}"))),
        }
    }
}

/// What purges have taken out of versions since their rows were written.
pub struct Purges(Vec<PurgedFile>);

impl Purges {
    /// Reads those that can bear on this version and later ones.
    pub async fn after(db: &Db, address: &Address, life: &Life, version: Version) -> Result<Self> {
        if life.last_purge <= version {
            return Ok(Self(Vec::new()));
        }
        let rows =
            db.scan(PURGES.of_life(address, life.number).all().after(&version).through(&life.last_purge)).all().await?;
        Ok(Self(rows.into_iter().flat_map(|(_, row)| row.0).collect()))
    }

    pub fn applied_to(&self, version: Version, mut contents: Contents) -> Contents {
        for file in self.0.iter().filter(|file| (file.since..file.until).contains(&version)) {
            contents.file_count = contents.file_count.saturating_sub(1);
            contents.size = contents.size.saturating_sub(file.size);
        }
        contents
    }
}
