//! Rows in sled, with neighbours that were written together stored as one entry.
//!
//! sled spends microseconds and a few hundred bytes of memory on each entry, and a batch's rows are small and
//! adjacent. A run is stored under its last key, and no two runs overlap, so the first entry at or after a key is
//! the only one that can hold it. Its value is the length of the prefix that its keys share, then journal records
//! without that prefix.

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use sled::{IVec, Tree};

use super::{
    frame::{encode_record, next_record},
    summed::SummedTree,
};
use crate::index::{Direction, Key, KeyRange, Result, Row, Value};

/// sled reads up to 16 entries to find one, and its cache overshoots by thousands of such pages. So longer runs would
/// cost time and memory.
const RUN_BYTES: usize = 2 << 10;
const PREFIX_LENGTH_BYTES: usize = 2;

type Change<'a> = (&'a [u8], Option<&'a [u8]>);

struct Run {
    last_key: IVec,
    encoded: IVec,
}

impl Run {
    fn new((last_key, encoded): (IVec, IVec)) -> Self {
        Self { last_key, encoded }
    }

    fn at_or_after(tree: &Tree, key: &[u8]) -> Result<Option<Self>> {
        Ok(tree.range(key..).next().transpose()?.map(Self::new))
    }

    fn prefix(&self) -> &[u8] {
        &self.last_key[..u16::from_le_bytes([self.encoded[0], self.encoded[1]]).into()]
    }

    /// Each key without the prefix, and its value.
    fn suffixes(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut rest = &self.encoded[PREFIX_LENGTH_BYTES..];
        std::iter::from_fn(move || next_record(&mut rest)).map(|(suffix, value)| (suffix, value.unwrap_or_default()))
    }

    fn entries(&self) -> impl Iterator<Item = (Key, &[u8])> {
        self.suffixes().map(|(suffix, value)| ([self.prefix(), suffix].concat(), value))
    }

    fn rows_in(&self, range: &KeyRange) -> Vec<Row> {
        let rows = self.entries().skip_while(|(key, _)| *key < range.start).take_while(|(key, _)| *key < range.end);
        rows.map(|(key, value)| (key, Bytes::copy_from_slice(value))).collect()
    }
}

/// Keys in ascending order share their searches.
pub fn multi_get(tree: &Tree, keys: &[impl AsRef<[u8]>]) -> Result<Vec<Option<Value>>> {
    let mut values = Vec::with_capacity(keys.len());
    let mut keys = keys.iter().map(AsRef::as_ref).peekable();
    while let Some(mut previous) = keys.peek().copied() {
        let run = Run::at_or_after(tree, previous)?;
        let prefix = run.as_ref().map_or(&[][..], Run::prefix);
        let mut rows = run.iter().flat_map(Run::suffixes).peekable();
        while let Some(key) = keys.next_if(|key| *key >= previous && run.iter().all(|run| **key <= *run.last_key)) {
            previous = key;
            values.push(key.strip_prefix(prefix).and_then(|wanted| {
                while rows.next_if(|(suffix, _)| *suffix < wanted).is_some() {}
                rows.peek().filter(|(suffix, _)| *suffix == wanted).map(|(_, value)| Bytes::copy_from_slice(value))
            }));
        }
    }
    Ok(values)
}

pub fn scan(tree: &Tree, range: &KeyRange, direction: Direction, limit: usize) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    if range.is_empty() {
        return Ok(rows);
    }
    match direction {
        Direction::Forward => {
            for run in tree.range(range.start.as_slice()..).map_ok(Run::new) {
                let run = run?;
                rows.extend(run.rows_in(range));
                if rows.len() >= limit || *run.last_key >= *range.end {
                    break;
                }
            }
        }
        Direction::Backward => {
            let across_the_end = Run::at_or_after(tree, &range.end)?.map(Ok);
            for run in across_the_end.into_iter().chain(tree.range::<&[u8], _>(range.bounds()).rev().map_ok(Run::new)) {
                rows.extend(run?.rows_in(range).into_iter().rev());
                if rows.len() >= limit {
                    break;
                }
            }
        }
    }
    rows.truncate(limit);
    Ok(rows)
}

pub fn all(tree: &Tree) -> impl Iterator<Item = Result<Row>> + use<> {
    let everything = KeyRange::prefix(Key::new());
    tree.iter().map(move |entry| Ok(Run::new(entry?).rows_in(&everything))).flatten_ok()
}

/// Applies journal records, of which the last for each key counts. The caller keeps readers out meanwhile.
pub fn apply(tree: &SummedTree, mut payload: &[u8]) -> Result<()> {
    let mut changes: Vec<Change> = std::iter::from_fn(|| next_record(&mut payload)).collect();
    changes.reverse();
    changes.sort_by_key(|(key, _)| *key);
    changes.dedup_by_key(|(key, _)| *key);
    let mut rest = changes.as_slice();
    while !rest.is_empty() {
        let (before, inside);
        let Some(run) = Run::at_or_after(&tree.tree, rest[0].0)? else { return store(tree, &written(rest)) };
        let first_key = run.entries().next().map(|(key, _)| key).unwrap_or_default();
        (before, rest) = rest.split_at(rest.partition_point(|(key, _)| **key < *first_key));
        (inside, rest) = rest.split_at(rest.partition_point(|(key, _)| **key <= *run.last_key));
        store(tree, &written(before))?;
        rewrite(tree, &run, inside)?;
    }
    Ok(())
}

fn written<'a>(changes: &[Change<'a>]) -> Vec<(&'a [u8], &'a [u8])> {
    changes.iter().filter_map(|(key, value)| Some((*key, (*value)?))).collect()
}

/// The changed stretch becomes a run of its own, so a busy row stops dragging its neighbours along.
fn rewrite(tree: &SummedTree, run: &Run, changes: &[Change]) -> Result<()> {
    let Some((lowest, _)) = changes.first() else { return Ok(()) };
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
    if changes.last() == Some(&(&run.last_key, None)) {
        tree.remove(&run.last_key)?;
    }
    [before, &merged, after].into_iter().try_for_each(|rows| store(tree, rows))
}

/// Stores sorted rows that no other run lies between.
fn store(tree: &SummedTree, mut rows: &[(&[u8], &[u8])]) -> Result<()> {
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
        let mut encoded = Vec::with_capacity(bytes);
        encoded.extend((shared as u16).to_le_bytes());
        run.iter().for_each(|(key, value)| encode_record(&mut encoded, &key[shared..], Some(value)));
        tree.insert(last_key, encoded)?;
    }
    Ok(())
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
            let tree = Tree::clone(&db);
            let summed = SummedTree::new(tree.clone()).unwrap();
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
                apply(&summed, &payload).unwrap();
                assert_eq!(summed.checksum(), SummedTree::new(tree.clone()).unwrap().checksum());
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
