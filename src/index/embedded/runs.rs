//! Rows in sled, with neighbours that were written together stored as one entry.
//!
//! sled spends microseconds and a few hundred bytes of memory on each entry, and a batch's rows are small and
//! adjacent. A run is stored under its last key, and no two runs overlap, so the first entry at or after a key is
//! the only one that can hold it. Its value is the length of the prefix that its keys share, then journal records
//! without that prefix. Neighbours have much in common, so the records of a long run are compressed.

use std::{borrow::Cow, ops::Bound};

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use sled::IVec;

use super::{
    frame::{encode_record, next_record},
    summed::{Edits, SummedTree},
};
use crate::index::{Direction, Error, Key, KeyRange, Result, Row, Value};

/// sled reads up to 16 entries to find one, and its cache overshoots by thousands of such pages. So longer runs would
/// cost time and memory.
const RUN_BYTES: usize = 4 << 10;
const COMPRESSED_FROM_BYTES: usize = 400;
/// Set in the length of the prefix.
const IS_COMPRESSED: u16 = 1 << 15;
const PREFIX_LENGTH_BYTES: usize = 2;

pub type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// An entry of sled.
struct Stored {
    last_key: IVec,
    encoded: IVec,
}

struct Run<'a> {
    prefix: &'a [u8],
    records: Cow<'a, [u8]>,
}

impl Stored {
    fn new((last_key, encoded): (IVec, IVec)) -> Self {
        Self { last_key, encoded }
    }

    fn from(tree: &SummedTree, key: &[u8]) -> impl Iterator<Item = Result<Self>> + use<> {
        tree.range(key, Bound::Unbounded).map(|entry| Ok(Self::new(entry?)))
    }

    fn at_or_after(tree: &SummedTree, key: &[u8]) -> Result<Option<Self>> {
        Self::from(tree, key).next().transpose()
    }

    fn header(&self) -> u16 {
        u16::from_le_bytes([self.encoded[0], self.encoded[1]])
    }

    fn prefix(&self) -> &[u8] {
        &self.last_key[..(self.header() & !IS_COMPRESSED).into()]
    }

    fn open(&self) -> Result<Run<'_>> {
        let records = &self.encoded[PREFIX_LENGTH_BYTES..];
        let records = match self.header() & IS_COMPRESSED {
            0 => records.into(),
            _ => lz4_flex::block::decompress_size_prepended(records)
                .map_err(|error| Error::Unavailable(error.to_string()))?
                .into(),
        };
        Ok(Run { prefix: self.prefix(), records })
    }

    fn rows_in(&self, range: &KeyRange) -> Result<Vec<Row>> {
        if *self.prefix() >= *range.end {
            return Ok(Vec::new());
        }
        let run = self.open()?;
        let rows = run.entries().skip_while(|(key, _)| *key < range.start).take_while(|(key, _)| *key < range.end);
        Ok(rows.map(|(key, value)| (key, Bytes::copy_from_slice(value))).collect())
    }
}

impl Run<'_> {
    /// Each key without the prefix, and its value.
    fn suffixes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        changes_in(&self.records).map(|(suffix, value)| (suffix, value.unwrap_or_default()))
    }

    fn entries(&self) -> impl Iterator<Item = (Key, &[u8])> {
        self.suffixes().map(|(suffix, value)| ([self.prefix, suffix].concat(), value))
    }
}

/// Keys in ascending order share their searches.
pub fn multi_get(tree: &SummedTree, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Value>>> {
    let mut values = Vec::with_capacity(keys.len());
    let mut keys = keys.iter().map(AsRef::as_ref).peekable();
    while let Some(mut previous) = keys.peek().copied() {
        let stored = Stored::at_or_after(tree, previous)?;
        let run = stored.as_ref().map(Stored::open).transpose()?;
        let prefix = run.as_ref().map_or(&[][..], |run| run.prefix);
        let mut rows = run.iter().flat_map(Run::suffixes).peekable();
        while let Some(key) = keys.next_if(|key| *key >= previous && stored.iter().all(|run| **key <= *run.last_key)) {
            previous = key;
            values.push(key.strip_prefix(prefix).and_then(|wanted| {
                while rows.next_if(|(suffix, _)| *suffix < wanted).is_some() {}
                rows.peek().filter(|(suffix, _)| *suffix == wanted).map(|(_, value)| Bytes::copy_from_slice(value))
            }));
        }
    }
    Ok(values)
}

pub fn scan(tree: &SummedTree, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    if range.is_empty() {
        return Ok(rows);
    }
    match direction {
        Direction::Forward => {
            for run in Stored::from(tree, &range.start) {
                let run = run?;
                rows.extend(run.rows_in(range)?);
                if rows.len() >= limit || *run.last_key >= *range.end {
                    break;
                }
            }
        }
        Direction::Backward => {
            let across_the_end = Stored::at_or_after(tree, &range.end)?.map(Ok);
            let inside = tree.range(&range.start, Bound::Excluded(&range.end));
            for run in across_the_end.into_iter().chain(inside.rev().map_ok(Stored::new)) {
                rows.extend(run?.rows_in(range)?.into_iter().rev());
                if rows.len() >= limit {
                    break;
                }
            }
        }
    }
    rows.truncate(limit);
    Ok(rows)
}

pub fn all(tree: &SummedTree) -> impl Iterator<Item = Result<Row>> + use<> {
    let everything = KeyRange::prefix(Key::new());
    Stored::from(tree, &[]).map(move |run| run?.rows_in(&everything)).flatten_ok()
}

pub fn changes_in(mut payload: &[u8]) -> impl Iterator<Item = Change<'_>> {
    std::iter::from_fn(move || next_record(&mut payload))
}

/// Returns what changes to rows do to the entries. Of the changes to one key, the last counts.
pub fn edits<'a>(tree: &SummedTree, changes: impl Iterator<Item = Change<'a>>) -> Result<Edits> {
    let mut changes = changes.collect_vec();
    changes.reverse();
    changes.sort_by_key(|(key, _)| *key);
    changes.dedup_by_key(|(key, _)| *key);
    let mut edits = Edits::default();
    let mut rest = changes.as_slice();
    while let Some((key, _)) = rest.first()
        && let Some(stored) = Stored::at_or_after(tree, key)?
    {
        let (up_to_its_end, later) = rest.split_at(rest.partition_point(|(key, _)| **key <= *stored.last_key));
        rest = later;
        if up_to_its_end.last().is_some_and(|(key, _)| *key < stored.prefix()) {
            store(&mut edits, &written(up_to_its_end));
            continue;
        }
        let run = stored.open()?;
        let first_key = run.entries().next().map(|(key, _)| key).unwrap_or_default();
        let (before, inside) = up_to_its_end.split_at(up_to_its_end.partition_point(|(key, _)| **key < *first_key));
        store(&mut edits, &written(before));
        if !inside.is_empty() {
            edits.remove(&stored.last_key, &stored.encoded);
            rewrite(&mut edits, &run, inside);
        }
    }
    store(&mut edits, &written(rest));
    Ok(edits)
}

fn written<'a>(changes: &[Change<'a>]) -> Vec<(&'a [u8], &'a [u8])> {
    changes.iter().filter_map(|(key, value)| Some((*key, (*value)?))).collect()
}

/// The changed stretch becomes a run of its own, so a busy row stops dragging its neighbours along.
fn rewrite(edits: &mut Edits, run: &Run, changes: &[Change]) {
    let (lowest, _) = &changes[0];
    let (highest, _) = &changes[changes.len() - 1];
    let entries: Vec<(Key, &[u8])> = run.entries().collect();
    let rows: Vec<(&[u8], &[u8])> = entries.iter().map(|(key, value)| (key.as_slice(), *value)).collect();
    let (before, rest) = rows.split_at(rows.partition_point(|(key, _)| key < lowest));
    let (between, after) = rest.split_at(rest.partition_point(|(key, _)| key <= highest));
    let merged =
        between.iter().merge_join_by(changes, |row, change| row.0.cmp(change.0)).filter_map(|pair| match pair {
            EitherOrBoth::Left(row) => Some(*row),
            EitherOrBoth::Right((key, value)) | EitherOrBoth::Both(_, (key, value)) => Some((*key, (*value)?)),
        });
    let merged: Vec<_> = merged.collect();
    [before, &merged, after].into_iter().for_each(|rows| store(edits, rows));
}

/// Stores sorted rows that no other run lies between.
fn store(edits: &mut Edits, mut rows: &[(&[u8], &[u8])]) {
    while let Some((first_key, _)) = rows.first() {
        let mut bytes = 0;
        let fitting = rows.iter().take_while(|(key, value)| {
            bytes += key.len() + value.len();
            bytes <= RUN_BYTES
        });
        let run;
        (run, rows) = rows.split_at(fitting.count().max(1));
        let last_key = run[run.len() - 1].0;
        let shared = first_key.iter().zip(last_key).take_while(|(left, right)| left == right).count();
        let mut records = Vec::with_capacity(bytes);
        run.iter().for_each(|(key, value)| encode_record(&mut records, &key[shared..], Some(value)));
        let compressed =
            (records.len() >= COMPRESSED_FROM_BYTES).then(|| lz4_flex::block::compress_prepend_size(&records));
        let (header, body) = match compressed.filter(|compressed| compressed.len() < records.len()) {
            Some(compressed) => (shared as u16 | IS_COMPRESSED, compressed),
            None => (shared as u16, records),
        };
        edits.insert(last_key, [&header.to_le_bytes(), body.as_slice()].concat());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn runs_answer_as_a_sorted_map_does() {
        for seed in 0..8 {
            let mut random = fastrand::Rng::with_seed(seed);
            let db = sled::Config::new().temporary(true).open().unwrap();
            let open = || SummedTree::new(sled::Tree::clone(&db)).unwrap();
            let tree = open();
            let key =
                |random: &mut fastrand::Rng| (0..random.usize(1..6)).map(|_| random.u8(..4) * 85).collect::<Key>();
            let mut model = BTreeMap::<Key, Value>::new();
            for _ in 0..150 {
                let mut payload = Vec::new();
                let most_changes = [2, 10, 200][random.usize(..3)];
                for _ in 0..random.usize(..most_changes) {
                    let key = key(&mut random);
                    let most_bytes = if random.u8(..50) == 0 { 6000 } else { 200 };
                    let value =
                        (random.u8(..3) > 0).then(|| Value::from(vec![random.u8(..); random.usize(..most_bytes)]));
                    encode_record(&mut payload, &key, value.as_deref());
                    model.remove(&key);
                    model.extend(value.map(|value| (key, value)));
                }
                let edits = edits(&tree, changes_in(&payload)).unwrap();
                if random.bool() { tree.load(edits) } else { tree.advance(edits, Default::default()) }.unwrap();
                assert_eq!(tree.checksum(), open().checksum());
                assert_eq!(all(&tree).map(Result::unwrap).collect_vec(), model.clone().into_iter().collect_vec());

                let mut keys: Vec<Key> = (0..200).map(|_| key(&mut random)).collect();
                keys[50..].sort();
                assert_eq!(
                    multi_get(&tree, &keys).unwrap(),
                    keys.iter().map(|key| model.get(key).cloned()).collect_vec()
                );
                let range = KeyRange { start: key(&mut random), end: key(&mut random) };
                let limit = random.usize(..300);
                let inside = model
                    .clone()
                    .into_iter()
                    .filter(|(key, _)| (&range.start..&range.end).contains(&key))
                    .collect_vec();
                assert_eq!(scan(&tree, &range, Direction::Forward, limit).unwrap(), inside[..limit.min(inside.len())]);
                assert_eq!(
                    scan(&tree, &range, Direction::Backward, limit).unwrap(),
                    inside.into_iter().rev().take(limit).collect_vec()
                );
            }
        }
    }
}
