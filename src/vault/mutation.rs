//! One atomic change to a batch. It expects the head as it was read, and keeps in step every row that follows from
//! the head: listings, totals and the sweeper's chores.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{
    Action, Address, Event, Result, Summary, Vault, VersionRow,
    head::{Head, Untidy},
    keys::{Global, Kind, Tag},
    rows::{Stored, encode, put},
    search::{Facet, Listed},
    totals::{Quota, over_quota},
};
use crate::{
    index::{Durability, Key, Op, Outcome, Value},
    model::{Actor, Time},
};

pub struct Mutation {
    pub address: Address,
    pub before: Head,
    pub head: Head,
    pub now: Time,
    pub ops: Vec<Op>,
    /// Set where growth counts against one.
    pub quota: Option<Quota>,
    /// The quota that attached uploads give back.
    pub released_bytes: u64,
}

impl Mutation {
    pub fn new(address: &Address, stored: Stored<Head>, now: Time) -> Self {
        let ops = vec![stored.unchanged()];
        let before = stored.value.unwrap_or_default();
        let (head, now) = (Head { revision: before.revision + 1, ..before.clone() }, before.next_time(now));
        Self { address: address.clone(), before, head, now, ops, quota: None, released_bytes: 0 }
    }

    pub fn event(&self, action: Action, actor: &Actor) -> Event {
        let (batch, version) = (Some(self.address.batch.clone()), Some(self.head.version));
        Event { batch, version, ..Event::new(action, actor, self.now) }
    }

    pub fn record(&mut self, event: &Event) {
        self.ops.extend(event.rows(&self.address.collection));
    }

    /// Makes the head, as it now stands, the next version.
    pub fn add_version(&mut self, actor: &Actor, summary: Summary) {
        self.head.version += 1;
        self.head.updated_at = self.now;
        let Head { version, file_count, size, generation, .. } = self.head;
        let (at, actor, attributes) = (self.now, actor.clone(), self.head.attributes.clone());
        let row = VersionRow { at, actor, attributes, file_count, size, generation, summary };
        self.ops.push(put(self.address.version(version), &row));
        self.ops.push(put(self.address.rows(Tag::Time).time(at).0, &version));
    }

    /// Leaves dead rows or bytes for the sweeper.
    pub fn leave_untidy(&mut self) {
        let since = self.head.untidy.map_or(self.now, |untidy| untidy.since);
        self.head.untidy = Some(Untidy { since, revision: self.head.revision });
    }

    fn into_ops(self) -> Vec<Op> {
        let Self { address, before, head, mut ops, quota, released_bytes, .. } = self;
        let mut stale = derived_rows(&address, &before);
        for (key, value) in derived_rows(&address, &head) {
            if stale.remove(&key).as_ref() != Some(&value) {
                ops.push(Op::Put(key, value));
            }
        }
        ops.extend(stale.into_keys().map(Op::Delete));
        let mut growth = head.totals().minus(before.totals());
        growth.stored_bytes -= released_bytes.cast_signed();
        ops.extend(growth.additions(&address.collection, address.hash[0], quota));
        ops.push(put(address.head(), &head));
        ops
    }
}

pub fn derived_rows(address: &Address, head: &Head) -> BTreeMap<Key, Value> {
    let (collection, id, mut rows) = (&address.collection, address.batch.as_str(), BTreeMap::new());
    for (list, listed) in [(Global::Untidy, head.untidy.is_some()), (Global::Damaged, !head.damaged_packs.is_empty())] {
        rows.extend(listed.then(|| (list.path().address(address).0, Bytes::new())));
    }
    if !head.exists() {
        return rows;
    }
    let attributes = head.attributes.texts().map(|(name, value)| Facet::attribute(name, &value));
    for facet in attributes.chain([Facet::All]).chain(head.retention.hold.then_some(Facet::Held)) {
        rows.insert(facet.path(Kind::ById, collection).text(id).0, encode(&Listed::new(facet, head)));
        rows.insert(facet.path(Kind::ByTime, collection).time(head.created_at).text(id).0, Bytes::new());
    }
    if let Some(due) = head.retention.due_at() {
        rows.insert(Kind::ByExpiry.of(collection).time(due).text(id).0, encode(&head.totals()));
    }
    if head.generation > head.oldest_generation && !head.retention.hold {
        let generations = head.generation - head.oldest_generation + 1;
        rows.insert(Kind::ByGenerations.of(collection).number(generations).text(id).0, Bytes::new());
    }
    rows
}

impl Vault {
    pub(super) async fn begin(&self, address: &Address) -> Result<Mutation> {
        Ok(Mutation::new(address, self.fetch_one(address.head()).await?, self.now()))
    }

    /// `false` means that the race was lost, and nothing changed.
    pub(super) async fn apply(&self, mutation: Mutation) -> Result<bool> {
        let collection = mutation.address.collection.clone();
        if mutation.head.erased_at != mutation.before.erased_at {
            self.thumbnails.forget(&mutation.address);
        }
        match self.index.write(mutation.into_ops(), Durability::Synced).await? {
            Outcome::Applied(_) => Ok(true),
            Outcome::Refused => Ok(false),
            Outcome::OutOfRange(_) => Err(over_quota(&collection)),
        }
    }
}
