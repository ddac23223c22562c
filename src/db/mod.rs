//! Typed tables over the index, and the one transaction loop. It knows no table: `schema` declares them.

mod field;
mod group;
mod lookup;
mod page;
mod record;
mod scan;
mod table;
mod transaction;
mod write;

use std::sync::Arc;

use tokio::sync::futures::Notified;

pub(crate) use self::record::record;
pub use self::{
    field::{Field, read_field},
    group::Group,
    lookup::{Lookup, Seen, Watched},
    page::{Page, PageBudget, Paging, cursor},
    record::{Never, Record, Sum, Value},
    scan::{Entry, Rest, Scan},
    table::{Owner, Range, Rows, Slot, Table},
    transaction::{Attempt, Plan},
    write::{RowSet, Write},
};
use crate::index::{Index, Metered};

/// Clones share the index.
#[derive(Clone)]
pub struct Db(Metered);

impl Db {
    pub fn new(index: Arc<dyn Index>) -> Self {
        Self(Metered { index, written: Arc::default() })
    }

    /// The index itself, for the work that is about all rows as bytes: export, compaction and health.
    pub fn index(&self) -> &dyn Index {
        &*self.0.index
    }

    /// Ends when this server has next written anything.
    pub fn next_write(&self) -> Notified<'_> {
        self.0.written.notified()
    }
}
