//! Puts rows that come in key order together into whole batches, and checks them against each other.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{
    index::{Direction, Key, KeyRange},
    model::{CollectionName, File, FileName, PackId, RandomId, Version},
    vault::{
        Address, Result, Vault,
        head::Head,
        keys::{Fields, Kind, Path, Tag},
        rows::{NameRow, PackRow, Scan, decode},
    },
};

pub struct BatchRows {
    pub address: Address,
    pub head: Option<Head>,
    pub files: BTreeMap<(FileName, Version), File>,
    pub names: BTreeMap<FileName, NameRow>,
    pub versions: Vec<Version>,
    /// Each replaced file row, and the version that replaced it.
    pub history: BTreeMap<(FileName, Version), Version>,
    pub packs: HashMap<PackId, PackRow>,
}

impl BatchRows {
    /// In name order. A file is `None` where its row is lost.
    pub fn current(&self, head: &Head) -> impl Iterator<Item = (&FileName, Version, Option<&File>)> {
        let present = self.names.iter().filter(|(_, row)| row.is_present_since(head.first_version));
        present.map(|(name, row)| (name, row.version, self.files.get(&(name.clone(), row.version))))
    }

    /// The file rows that some readable version shows.
    pub fn live(&self, head: &Head) -> impl Iterator<Item = (&(FileName, Version), &File)> {
        self.files.iter().filter(|(key, _)| {
            key.1 >= head.first_version && self.history.get(key).is_none_or(|until| *until > head.oldest_version)
        })
    }

    /// The first way in which the rows contradict each other.
    pub fn contradiction(&self) -> Option<String> {
        let Some(head) = &self.head else { return Some("its head row is lost".into()) };
        let versions: HashSet<Version> = self.versions.iter().copied().collect();
        if let Some(version) = (head.oldest_version..=head.version).find(|version| !versions.contains(version)) {
            return Some(format!("the row of version {version} is lost"));
        }
        let mut counted = Head::default();
        for (name, _, file) in self.current(head) {
            match file {
                Some(file) => counted.count_in(file),
                None => return Some(format!("the row of the file {name} is lost")),
            }
        }
        if (counted.file_count, counted.size) != (head.file_count, head.size) {
            let (Head { file_count, size, .. }, found, bytes) = (head, counted.file_count, counted.size);
            return Some(format!("it should have {file_count} files of {size} bytes, and has {found} of {bytes}"));
        }
        let mut replaced = self.history.iter().filter(|(_, until)| **until > head.oldest_version);
        if let Some(((name, version), _)) = replaced.find(|(key, _)| !self.files.contains_key(key)) {
            return Some(format!("the row of the file {name} in version {version} is lost"));
        }
        let is_foreign = |file: &File| file.location.is_some_and(|location| !self.packs.contains_key(&location.pack));
        let ((name, _), _) = self.live(head).find(|(_, file)| is_foreign(file))?;
        Some(format!("the file {name} is in a pack that the batch does not own"))
    }

    fn add(&mut self, tag: u8, mut rest: Fields, value: &[u8]) -> Result<()> {
        match tag {
            _ if tag == Tag::Head as u8 => self.head = Some(decode(value)?),
            _ if tag == Tag::File as u8 => {
                let version = rest.number()?;
                self.files.insert((rest.name()?, version), decode(value)?);
            }
            _ if tag == Tag::Name as u8 => _ = self.names.insert(rest.name()?, decode(value)?),
            _ if tag == Tag::Version as u8 => self.versions.push(rest.number()?),
            _ if tag == Tag::History as u8 => _ = self.history.insert((rest.name()?, rest.number()?), decode(value)?),
            _ if tag == Tag::Pack as u8 => _ = self.packs.insert(RandomId(rest.array()?), decode(value)?),
            _ => {}
        }
        Ok(())
    }
}

/// Holds the batches of one hash. Where two share it, their rows alternate.
#[derive(Default)]
pub struct Gatherer(Vec<BatchRows>);

impl Gatherer {
    /// Takes a row of the kind `Batch`, and returns the batches that have no more rows to come.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> Result<Vec<BatchRows>> {
        let mut fields = Fields(key);
        let (collection, [_kind], hash) = (fields.text()?, fields.array()?, fields.array()?);
        let ([tag], batch) = (fields.array()?, fields.batch()?);
        let is_same = |rows: &BatchRows| rows.address.hash == hash && rows.address.collection.as_str() == collection;
        let finished = if self.0.first().is_some_and(is_same) { Vec::new() } else { self.finish() };
        let position = self.0.iter().position(|rows| rows.address.batch == batch).unwrap_or_else(|| {
            let address = Address::new(CollectionName::stored(collection), batch);
            let (head, files, names, versions, history, packs) = Default::default();
            self.0.push(BatchRows { address, head, files, names, versions, history, packs });
            self.0.len() - 1
        });
        self.0[position].add(tag, fields, value).map(|()| finished)
    }

    pub fn finish(&mut self) -> Vec<BatchRows> {
        std::mem::take(&mut self.0)
    }
}

/// The batches of a collection, tombstones included, in the order of their keys.
pub struct Batches<'a>(Scan<'a>, Gatherer);

impl Batches<'_> {
    /// The next few. A batch that changes meanwhile can come out as a mix of two states.
    pub async fn next(&mut self) -> Result<Option<Vec<BatchRows>>> {
        let mut finished = Vec::new();
        while finished.is_empty() {
            let Some(rows) = self.0.next().await? else {
                return Ok(Some(self.1.finish()).filter(|rest| !rest.is_empty()));
            };
            for (key, value) in rows {
                finished.extend(self.1.push(&key, &value)?);
            }
        }
        Ok(Some(finished))
    }
}

impl Vault {
    pub(super) fn whole_batches(&self, collection: &CollectionName, from: Key) -> Batches<'_> {
        Batches(self.scan(Kind::Batch.of(collection).range().from(from)), Gatherer::default())
    }

    /// Every collection that has any row, even one whose own row is deleted or lost.
    pub(super) async fn collections_in_keys(&self) -> Result<Vec<CollectionName>> {
        let (mut rest, mut names) = (KeyRange::prefix(Vec::new()).from(vec![1]), Vec::new());
        while let Some((key, _)) = self.index.scan(rest.clone(), Direction::Forward, 1).await?.pop() {
            let name = Fields(&key).text()?;
            rest = rest.from(Path(Vec::new()).text(name).range().end);
            names.push(CollectionName::stored(name));
        }
        Ok(names)
    }
}
