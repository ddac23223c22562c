//! A table ties a key type to a value type.

use std::{marker::PhantomData, ops::RangeInclusive};

use super::{Field, Value, read_field};
use crate::{
    error::Result,
    index::{Direction, Key, KeyRange},
};

/// What a table's rows belong to: the store, a collection or a batch.
pub trait Owner {
    /// The start of the keys that this owner has in the table with this tag.
    fn prefix(&self, tag: u8) -> Key;
}

pub struct Table<O, K, V> {
    pub tag: u8,
    types: PhantomData<fn(O, K) -> V>,
}

impl<O: Owner, K: Field, V: Value> Table<O, K, V> {
    pub const fn new(tag: u8) -> Self {
        Self { tag, types: PhantomData }
    }

    pub fn of(&self, owner: &O) -> Rows<K, V> {
        Rows::starting(owner.prefix(self.tag))
    }

    /// Decodes a row from what follows its owner's prefix.
    pub fn decode(&self, mut rest_of_key: &[u8], value: &[u8]) -> Result<(K, V)> {
        Ok((read_field(&mut rest_of_key)?, V::decode(value)?))
    }
}

/// The rows whose keys have one prefix, and go on with a `K`.
pub struct Rows<K, V> {
    prefix: Key,
    types: PhantomData<fn(K) -> V>,
}

impl<K: Field, V> Rows<K, V> {
    pub fn starting(prefix: Key) -> Self {
        Self { prefix, types: PhantomData }
    }

    pub fn at(&self, key: &K) -> Slot<V> {
        Slot::new(joined(&self.prefix, key))
    }

    pub fn all(&self) -> Range<K, V> {
        self.starting_with("")
    }

    /// The rows whose next field is a text that starts with this one.
    pub fn starting_with(&self, text: &str) -> Range<K, V> {
        let keys = KeyRange::prefix([&self.prefix, text.as_bytes()].concat());
        Range { prefix: self.prefix.clone(), keys, types: PhantomData }
    }
}

impl<A: Field, B: Field, V> Rows<(A, B), V> {
    /// Fixes the first field.
    pub fn under(&self, first: &A) -> Rows<B, V> {
        Rows::starting(joined(&self.prefix, first))
    }
}

impl<V> Rows<(), V> {
    /// The one row of a table that has no key but its owner.
    pub fn only(self) -> Slot<V> {
        Slot::new(self.prefix)
    }
}

fn joined(prefix: &[u8], field: &impl Field) -> Key {
    let mut key = Vec::with_capacity(prefix.len() + 40);
    key.extend_from_slice(prefix);
    field.write(&mut key);
    key
}

/// The place of one row, whether or not it is there.
pub struct Slot<V> {
    pub(super) key: Key,
    value: PhantomData<fn() -> V>,
}

impl<V> Slot<V> {
    pub(super) fn new(key: Key) -> Self {
        Self { key, value: PhantomData }
    }

    /// Asks only whether the row is there, so its value is not decoded.
    pub fn presence(self) -> Slot<()> {
        Slot::new(self.key)
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

impl<V> Clone for Slot<V> {
    fn clone(&self) -> Self {
        Self::new(self.key.clone())
    }
}

/// A key of type `K`, or its first field.
pub trait Start<K>: Field {}

impl<K: Field> Start<K> for K {}

impl<A: Field, B: Field> Start<(A, B)> for A {}

/// A stretch of rows. Each bound narrows it.
pub struct Range<K, V> {
    pub(super) prefix: Key,
    pub(super) keys: KeyRange,
    types: PhantomData<fn(K) -> V>,
}

impl<K, V> Range<K, V> {
    pub fn from(self, start: &impl Start<K>) -> Self {
        Self { keys: self.keys.from(joined(&self.prefix, start)), ..self }
    }

    pub fn after(self, start: &impl Start<K>) -> Self {
        Self { keys: self.keys.from(KeyRange::prefix(joined(&self.prefix, start)).end), ..self }
    }

    pub fn before(self, end: &impl Start<K>) -> Self {
        Self { keys: self.keys.before(joined(&self.prefix, end)), ..self }
    }

    pub fn through(self, end: &impl Start<K>) -> Self {
        Self { keys: self.keys.before(KeyRange::prefix(joined(&self.prefix, end)).end), ..self }
    }

    pub fn within<S: Start<K>>(self, bounds: &RangeInclusive<S>) -> Self {
        self.from(bounds.start()).through(bounds.end())
    }

    /// Applies each bound that is given. `until` is exclusive.
    pub fn between<S: Start<K>>(self, since: Option<&S>, until: Option<&S>) -> Self {
        let range = since.into_iter().fold(self, |range, since| range.from(since));
        until.into_iter().fold(range, |range, until| range.before(until))
    }

    /// What is left for a scan in this direction that has come as far as `last`, if it has begun.
    pub fn past(self, last: Option<&impl Start<K>>, direction: Direction) -> Self {
        match (last, direction) {
            (None, _) => self,
            (Some(last), Direction::Forward) => self.after(last),
            (Some(last), Direction::Backward) => self.before(last),
        }
    }

    /// Leaves out another range, and all before it.
    pub fn after_all_of<L, W>(self, earlier: &Range<L, W>) -> Self {
        Self { keys: self.keys.from(earlier.keys.end.clone()), ..self }
    }

    /// Extends this range to the end of a later one.
    pub fn up_to_end_of(self, later: Self) -> Self {
        Self { keys: KeyRange { start: self.keys.start, end: later.keys.end }, ..self }
    }
}
