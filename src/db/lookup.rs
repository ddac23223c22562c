//! One multi-get, whose answer has the shape of its question.

use std::marker::PhantomData;

use bytes::Bytes;

use super::{Db, Slot, Value};
use crate::{error::Result, index::Key};

type Values = std::vec::IntoIter<Option<Bytes>>;

/// Slots, alone or in any nesting of options, lists and tuples.
pub trait Lookup: Send {
    type Found: Send;
    /// What is left of the question once its keys are taken out.
    type Shape: Send;

    fn ask(self, keys: &mut Vec<Key>) -> Self::Shape;

    fn answer(shape: Self::Shape, values: &mut Values) -> Result<Self::Found>;
}

impl Db {
    /// Reads all of the rows in one call, which sees each write whole or not at all.
    pub async fn get<L: Lookup>(&self, lookup: L) -> Result<L::Found> {
        let mut keys = Vec::new();
        let shape = lookup.ask(&mut keys);
        L::answer(shape, &mut self.read_values(keys).await?.into_iter())
    }
}

fn next(values: &mut Values) -> Option<Bytes> {
    values.next().expect("the index gives a value for every key")
}

impl<V: Value + Send> Lookup for Slot<V> {
    type Found = Option<V>;
    type Shape = PhantomData<fn() -> V>;

    fn ask(self, keys: &mut Vec<Key>) -> Self::Shape {
        keys.push(self.key);
        PhantomData
    }

    fn answer(_: Self::Shape, values: &mut Values) -> Result<Option<V>> {
        next(values).as_deref().map(V::decode).transpose()
    }
}

/// A slot that is read so that a write can expect it to be unchanged.
pub struct Watched<V>(Slot<V>);

impl<V> Slot<V> {
    pub fn watched(self) -> Watched<V> {
        Watched(self)
    }
}

/// A row as it was read. An expectation holds these very bytes, since an older version would encode differently.
#[derive(Clone)]
pub struct Seen<V> {
    pub slot: Slot<V>,
    pub(super) bytes: Option<Bytes>,
    pub value: Option<V>,
}

impl<V: Value> Seen<V> {
    pub(super) fn new(slot: Slot<V>, bytes: Option<Bytes>) -> Result<Self> {
        Ok(Self { slot, value: bytes.as_deref().map(V::decode).transpose()?, bytes })
    }

    pub fn absent(slot: Slot<V>) -> Self {
        Self { slot, bytes: None, value: None }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

impl<V: Value + Send> Lookup for Watched<V> {
    type Found = Seen<V>;
    type Shape = Slot<V>;

    fn ask(self, keys: &mut Vec<Key>) -> Slot<V> {
        keys.push(self.0.key.clone());
        self.0
    }

    fn answer(slot: Slot<V>, values: &mut Values) -> Result<Seen<V>> {
        Seen::new(slot, next(values))
    }
}

impl<L: Lookup> Lookup for Option<L> {
    type Found = Option<L::Found>;
    type Shape = Option<L::Shape>;

    fn ask(self, keys: &mut Vec<Key>) -> Self::Shape {
        self.map(|lookup| lookup.ask(keys))
    }

    fn answer(shape: Self::Shape, values: &mut Values) -> Result<Self::Found> {
        shape.map(|shape| L::answer(shape, values)).transpose()
    }
}

impl<L: Lookup> Lookup for Vec<L> {
    type Found = Vec<L::Found>;
    type Shape = Vec<L::Shape>;

    fn ask(self, keys: &mut Vec<Key>) -> Self::Shape {
        keys.reserve(self.len());
        self.into_iter().map(|lookup| lookup.ask(keys)).collect()
    }

    fn answer(shapes: Self::Shape, values: &mut Values) -> Result<Self::Found> {
        let mut found = Vec::with_capacity(shapes.len());
        for shape in shapes {
            found.push(L::answer(shape, values)?);
        }
        Ok(found)
    }
}

impl Lookup for () {
    type Found = ();
    type Shape = ();

    fn ask(self, _: &mut Vec<Key>) {}

    fn answer((): (), _: &mut Values) -> Result<()> {
        Ok(())
    }
}

macro_rules! tuple_lookup {
    ($($part:ident $position:tt),*) => {
        impl<$($part: Lookup),*> Lookup for ($($part,)*) {
            type Found = ($($part::Found,)*);
            type Shape = ($($part::Shape,)*);

            fn ask(self, keys: &mut Vec<Key>) -> Self::Shape {
                ($(self.$position.ask(keys),)*)
            }

            fn answer(shape: Self::Shape, values: &mut Values) -> Result<Self::Found> {
                Ok(($($part::answer(shape.$position, values)?,)*))
            }
        }
    };
}

tuple_lookup!(A 0, B 1);
tuple_lookup!(A 0, B 1, C 2);
tuple_lookup!(A 0, B 1, C 2, D 3);
