//! The values of rows. Each stored type has a version of its own, and a step from the one before.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::{Error, Result},
    index,
};

pub trait Value: Sized {
    /// How many rows a scan asks for at a time. Types that can be large ask for fewer.
    const PAGE_ROWS: usize = 2000;

    fn encode(&self) -> Bytes;

    fn decode(bytes: &[u8]) -> Result<Self>;
}

/// A value that is stored as its version, in one byte, followed by its fields in postcard.
///
/// postcard knows fields by their order alone, so a released type never changes. To add a field, keep the type under
/// a name with its version, and name it as `Previous` of the new one.
pub trait Record: Serialize + DeserializeOwned {
    const VERSION: u8;
    const PAGE_ROWS: usize = 2000;
    type Previous: Record + Into<Self>;
}

/// The `Previous` of a type that has none.
#[derive(Serialize, Deserialize)]
pub enum Never {}

impl Record for Never {
    const VERSION: u8 = 0;
    type Previous = Self;
}

/// Declares a [`Record`].
macro_rules! record {
    ($type:ty, version $version:literal $(, pages of $rows:literal)?) => {
        record!($type, version $version, after $crate::db::Never $(, pages of $rows)?);

        impl From<$crate::db::Never> for $type {
            fn from(never: $crate::db::Never) -> Self {
                match never {}
            }
        }
    };
    ($type:ty, version $version:literal, after $previous:ty $(, pages of $rows:literal)?) => {
        impl $crate::db::Record for $type {
            const VERSION: u8 = $version;
            $(const PAGE_ROWS: usize = $rows;)?
            type Previous = $previous;
        }
    };
}
pub(crate) use record;

record!(u64, version 1);

impl<R: Record> Value for R {
    const PAGE_ROWS: usize = <R as Record>::PAGE_ROWS;

    fn encode(&self) -> Bytes {
        let mut bytes = Vec::with_capacity(128);
        bytes.push(R::VERSION);
        postcard::to_extend(self, bytes).expect("rows are plain data").into()
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let record = bytes.split_first().and_then(|(version, fields)| upgraded(*version, fields));
        record.ok_or_else(|| Error::damaged_index("a row cannot be decoded"))
    }
}

fn upgraded<R: Record>(version: u8, fields: &[u8]) -> Option<R> {
    match version.cmp(&R::VERSION) {
        std::cmp::Ordering::Equal => postcard::from_bytes(fields).ok(),
        std::cmp::Ordering::Less => upgraded::<R::Previous>(version, fields).map(Into::into),
        std::cmp::Ordering::Greater => None,
    }
}

/// The value of a row whose key says everything.
impl Value for () {
    fn encode(&self) -> Bytes {
        Bytes::new()
    }

    fn decode(_: &[u8]) -> Result<Self> {
        Ok(())
    }
}

/// A number that the index itself adds to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum(pub i64);

impl Value for Sum {
    fn encode(&self) -> Bytes {
        Bytes::copy_from_slice(&self.0.to_be_bytes())
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(Self(index::number(Some(bytes))))
    }
}
