//! The tables of format 1 that format 2 does not have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    db::{Table, record},
    model::{
        self, Action, Address, Attributes, BatchId, CollectionName, ColumnName, Digest, FileName, PackId, Time, Version,
    },
    schema::{Store, StoredActor, StoredCounts, StoredRetention},
};

pub const HEADS: Table<Address, (), Head> = Table::new(0);
pub const NAMES: Table<Address, FileName, Name> = Table::new(2);
pub const VERSIONS: Table<Address, Version, VersionRow> = Table::new(3);
/// The version that replaced each file row.
pub const HISTORY: Table<Address, (FileName, Version), Version> = Table::new(4);
// Tag 5 has the version made at each time, which the version rows give too.
pub const PACKS: Table<Address, PackId, Pack> = Table::new(6);
pub const ALIASES: Table<Address, (u64, FileName), ()> = Table::new(7);

pub const EVENTS: Table<CollectionName, (Time, u64), Event> = Table::new(b'e');
pub const EVENTS_BY_BATCH: Table<CollectionName, BatchId, Event> = Table::new(b'f');

pub const DAMAGED_BATCHES: Table<Store, Address, ()> = Table::new(b'D');
/// The expiry, and the receipt's whole key.
pub const RECEIPT_TIMERS: Table<Store, (Time, ReceiptKey), ()> = Table::new(b'R');
pub const UNTIDY: Table<Store, Address, ()> = Table::new(b'T');

type ReceiptKey = (CollectionName, (u8, Digest));

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub revision: u64,
    pub version: Version,
    /// Rows below this belong to a deleted batch of the same id. Past `version`, it makes the head a tombstone.
    pub first_version: Version,
    pub oldest_version: Version,
    pub generation: u64,
    pub oldest_generation: u64,
    pub created_at: Time,
    pub updated_at: Time,
    pub file_count: u64,
    pub size: u64,
    pub file_attribute_bytes: u64,
    pub stored_bytes: u64,
    pub retention: StoredRetention,
    /// The last delete or purge.
    pub erased_at: Option<Time>,
    /// Since when, and up to which revision, dead rows or bytes have waited.
    pub untidy: Option<(Time, u64)>,
    pub damaged_packs: Vec<PackId>,
    pub attributes: Attributes,
}
record!(Head, version 1);

#[derive(Serialize, Deserialize)]
pub struct Name {
    pub version: Version,
    /// It is `false` where that version removed the name.
    pub present: bool,
}
record!(Name, version 1);

#[derive(Serialize, Deserialize)]
pub struct Pack {
    pub bytes: u64,
    pub version: Version,
}
record!(Pack, version 1);

#[derive(Serialize, Deserialize)]
pub struct VersionRow {
    pub at: Time,
    pub actor: StoredActor,
    pub attributes: Attributes,
    pub file_count: u64,
    pub size: u64,
    pub generation: u64,
    pub summary: Summary,
}
record!(VersionRow, version 1, pages of 128);

#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub added: Vec<FileName>,
    pub changed: Vec<FileName>,
    pub removed: Vec<FileName>,
    pub renamed: BTreeMap<FileName, FileName>,
    pub counts: StoredCounts,
    pub attributes: Vec<ColumnName>,
    pub restored: Option<Version>,
    pub purged: Option<FileName>,
    pub retention: Option<StoredRetention>,
}

#[derive(Serialize, Deserialize)]
pub struct Event {
    at: Time,
    /// Its place in [`ACTIONS`].
    action: usize,
    actor: StoredActor,
    batch: Option<BatchId>,
    version: Option<Version>,
    names: Vec<FileName>,
    detail: Option<String>,
}
record!(Event, version 1, pages of 128);

const ACTIONS: [Action; 16] = {
    use Action::*;
    [
        Write,
        Read,
        Hold,
        Release,
        Retain,
        SetExpiry,
        Delete,
        Purge,
        Expire,
        Prune,
        Damage,
        Heal,
        CreateCollection,
        Policy,
        DeleteCollection,
        ClearCounters,
    ]
};

impl From<Event> for model::Event {
    fn from(Event { at, action, actor, batch, version, mut names, mut detail }: Event) -> Self {
        let action = ACTIONS.get(action).copied().unwrap_or(Action::Damage);
        // A repair quoted a file's name in its own words, where no redaction would find it.
        if let Some((before, rest)) = detail.as_ref().and_then(|text| text.split_once("the file \""))
            && let Some((name, after)) = rest.rsplit_once('"').filter(|_| action == Action::Damage)
        {
            names.extend(name.parse());
            detail = Some(format!("{before}a file{after}"));
        }
        let mut event = Self::new(action, &actor.into(), at).naming(&names).with(|facts| facts.note = detail);
        // Format 1 did not note whether it had cut the list short.
        event.record.facts.has_more_names = names.len() >= model::limits::LISTED_NAMES;
        event.record.batch = batch;
        event.record.version = version;
        event
    }
}

/// Under [`ATTRIBUTE_FACET`], these two listed batches by a hash of an attribute's text.
pub const LISTINGS: [Table<CollectionName, (u8, ()), ()>; 2] = [Table::new(b'i'), Table::new(b't')];
pub const ATTRIBUTE_FACET: u8 = 2;
