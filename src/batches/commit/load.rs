//! The rows that a commit touches, and no others.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Committer, Edit, Mode};
use crate::{
    batches::{Mutation, attribute_slot, heads::lost_row, read::replaced_since},
    error::Result,
    memory::Reservation,
    model::{Address, Attributes, File, FileEntry, FileName, Version, limits},
    schema::{AttributesRow, Contents, FILES, FileRow, HEADS, Life, NAMES, VERSIONS, VersionRow},
};

/// What a touched file takes in memory until its write is applied, apart from its texts.
const BYTES_PER_FILE: u64 = 2000;
/// How many copies of a name, and of an attribute, are then held at once.
const COPIES_OF_NAME: u64 = 8;
const COPIES_OF_ATTRIBUTES: u64 = 4;
const NAMES_AT_ONCE: usize = 2000;

#[derive(Default)]
pub struct Loaded {
    /// Those of the touched files that the batch has now.
    pub files: BTreeMap<FileName, FileEntry>,
    /// How much larger some of their rows are, since they still have redacted attributes.
    pub redacted_bytes: BTreeMap<FileName, u64>,
    pub restored: Option<Restored>,
}

/// How an earlier version differs from the present one.
pub struct Restored {
    pub files: BTreeMap<FileName, Option<File>>,
    pub attributes: Attributes,
}

pub fn footprint_of_names(names: &[FileName]) -> u64 {
    names.iter().map(|name| BYTES_PER_FILE + COPIES_OF_NAME * name.as_str().len() as u64).sum()
}

fn footprint_of_all(contents: &Contents) -> u64 {
    contents.file_count * BYTES_PER_FILE
        + COPIES_OF_NAME * contents.name_bytes
        + COPIES_OF_ATTRIBUTES * contents.attribute_bytes
}

impl Committer {
    /// `versions` are those of the touched names. It returns `None` if the batch changed while it was read.
    pub(super) async fn load(
        &self,
        (edit, touched): (&Edit, &[FileName]),
        memory: &mut Reservation,
        mutation: &Mutation,
        versions: Vec<Option<Version>>,
    ) -> Result<Option<Loaded>> {
        let address = &mutation.address;
        let restore = edit.change.restore;
        let life = match mutation.visible() {
            Ok(life) => life,
            Err(absent) => return restore.map_or(Ok(Some(Loaded::default())), |_| Err(absent)),
        };
        let mut current: BTreeMap<FileName, Version> =
            touched.iter().zip(versions).filter_map(|(name, version)| Some((name.clone(), version?))).collect();
        let is_whole = edit.mode == Mode::Replace || restore.is_some();
        let attribute_bytes = life.contents.attribute_bytes.min((current.len() * limits::FILE_ATTRIBUTE_BYTES) as u64);
        let stored_bytes =
            if is_whole { footprint_of_all(&life.contents) } else { COPIES_OF_ATTRIBUTES * attribute_bytes };
        let bytes = footprint_of_names(touched) + stored_bytes;

        let mut earlier = BTreeMap::new();
        let mut restored_row = None;
        if let Some(version) = restore {
            life.check_readable(address, version)?;
            restored_row = self.db.get(VERSIONS.of_life(address, life.number).at(&version)).await?;
            memory.grow_to(bytes + restored_row.as_ref().map_or(0, |row| footprint_of_all(&row.contents))).await?;
            earlier = self.differences(address, life, version, &mut current).await?;
        }
        memory.grow_to(bytes).await?;
        if edit.mode == Mode::Replace {
            current.extend(self.db.scan(NAMES.of_life(address, life.number).all()).take(limits::FILES).await?);
        }
        if current.is_empty() && !is_whole {
            return Ok(Some(Loaded::default()));
        }

        let table = FILES.of(address);
        let current_slots = current.iter().map(|(name, version)| table.under(version).at(name)).collect_vec();
        let earlier_slots =
            earlier.iter().map(|(name, version)| Some(table.under(version.as_ref()?).at(name))).collect_vec();
        let attributes = restored_row.as_ref().and_then(|row| attribute_slot(address, life, row.attributes));
        let (head, rows, earlier_rows, attributes) =
            self.db.get((HEADS.of(address).only(), current_slots, earlier_slots, attributes)).await?;
        let restored = restore.map(|_| restored(life, restored_row, attributes, earlier.into_iter().zip(earlier_rows)));
        let mut redacted_bytes = BTreeMap::new();
        let entry = |((name, version), row): ((FileName, Version), Option<FileRow>)| {
            let stored_bytes = row.as_ref()?.attributes().bytes();
            let file = life.file(version, row?);
            let hidden_bytes = (stored_bytes - file.attributes.bytes()) as u64;
            redacted_bytes.extend((hidden_bytes > 0).then(|| (name.clone(), hidden_bytes)));
            Some((name.clone(), FileEntry { name, version, file }))
        };
        let files: Option<_> = current.into_iter().zip(rows).map(entry).collect();

        let has_moved = head.is_none_or(|head| head.revision != mutation.before.revision);
        match (files, restored) {
            // Scans are not of one instant with the head, as the touched names are.
            _ if has_moved && is_whole => Ok(None),
            (Some(files), restored @ (None | Some(Some(_)))) => {
                Ok(Some(Loaded { files, redacted_bytes, restored: restored.flatten() }))
            }
            _ if has_moved => Ok(None),
            _ => Err(lost_row(address)),
        }
    }

    /// Returns each name that differs between `version` and now, with the version of its row then. It adds to
    /// `current` those that the batch has now.
    async fn differences(
        &self,
        address: &Address,
        life: &Life,
        version: Version,
        current: &mut BTreeMap<FileName, Version>,
    ) -> Result<BTreeMap<FileName, Option<Version>>> {
        let names = NAMES.of_life(address, life.number);
        let mut differing = BTreeMap::new();
        let mut written = self.db.scan(FILES.of(address).all().after(&version)).in_pages_of(NAMES_AT_ONCE);
        while !written.is_finished() {
            let keys: Vec<(Version, FileName)> = written.page().await?.iter().map(|entry| entry.key()).try_collect()?;
            let latest = self.db.get(keys.iter().map(|(_, name)| names.at(name)).collect_vec()).await?;
            for ((since, name), _) in
                keys.into_iter().zip(latest).filter(|((since, _), latest)| Some(*since) == *latest)
            {
                current.insert(name.clone(), since);
                differing.insert(name, None);
            }
        }
        differing.extend(
            replaced_since(&self.db, address, life, version)
                .await?
                .into_iter()
                .map(|(name, since)| (name, Some(since))),
        );
        Ok(differing)
    }
}

/// Returns `None` if a row is missing.
fn restored(
    life: &Life,
    row: Option<VersionRow>,
    attributes: Option<Option<AttributesRow>>,
    files: impl Iterator<Item = ((FileName, Option<Version>), Option<Option<FileRow>>)>,
) -> Option<Restored> {
    let file = |((name, version), row): ((FileName, Option<Version>), Option<Option<FileRow>>)| match version.zip(row) {
        Some((version, row)) => Some((name, Some(life.file(version, row?)))),
        None => Some((name, None)),
    };
    Some(Restored {
        files: files.map(file).collect::<Option<_>>()?,
        attributes: life.attributes_from(row?.attributes, attributes)?,
    })
}
