//! One atomic change to an id. It expects the head as it was read, and keeps in step every row that follows from the
//! head or from an ended life: listings, totals, the trash and the workers' queues.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    blobs::Blobs,
    collections::{Quota, add_totals},
    db::{Plan, Seen, Write},
    error::Result,
    log,
    model::{Action, Actor, Address, Attributes, Batch, ColumnName, Event, PackId, Summary, Time, Totals, Version},
    schema::{
        ATTRIBUTES, AttributesRow, Backlog, Cause, EndedLifeRow, HEADS, HeadRow, Life, LifeNumber, Listings, PackRow,
        ROW_BYTES, TIMES, TO_COMPACT, VERSIONS, VersionRow, derived_rows, ended_rows, pack_rows,
    },
};

const TICK: Duration = Duration::from_micros(1);

pub struct Mutation {
    pub address: Address,
    pub before: HeadRow,
    pub head: HeadRow,
    /// The wall clock. Retention, expiry and erasure go by this alone.
    pub now: Time,
    /// Those that the listings have.
    listed_attributes: Attributes,
    /// Those of the last version of the head's life.
    last_attributes: Attributes,
    /// Those of the head's life, as its next version will have them.
    pub attributes: Attributes,
    pub write: Write,
    /// It is set where growth counts against one.
    pub quota: Option<Quota>,
    /// The quota that attached uploads give back.
    pub released_bytes: u64,
    ended_before: BTreeMap<LifeNumber, EndedLifeRow>,
    /// The ended lives that it has read, as it will leave them.
    pub ended: BTreeMap<LifeNumber, EndedLifeRow>,
    /// The life in the trash that [`Self::life`] stands for, in the place of the head's.
    subject: Option<LifeNumber>,
    /// When the oldest of the erased values that it takes out of the index was erased.
    erased_since: Option<Time>,
}

impl Mutation {
    pub fn new(address: &Address, seen: &Seen<HeadRow>, attributes: Attributes, now: Time) -> Self {
        let before = seen.value.clone().unwrap_or_default();
        let mut write = Write::default();
        write.expect(seen);
        Self {
            address: address.clone(),
            head: HeadRow { revision: before.revision + 1, ..before.clone() },
            before,
            now,
            listed_attributes: attributes.clone(),
            last_attributes: attributes.clone(),
            attributes,
            write,
            quota: None,
            released_bytes: 0,
            ended_before: BTreeMap::new(),
            ended: BTreeMap::new(),
            subject: None,
            erased_since: None,
        }
    }

    /// Takes rows that were read with the head or after it. They cannot change unless it does.
    pub fn add_ended(&mut self, rows: impl IntoIterator<Item = (LifeNumber, EndedLifeRow)>) {
        for (number, row) in rows {
            self.ended_before.insert(number, row.clone());
            self.ended.insert(number, row);
        }
    }

    /// Returns the batch as it was read, if a reader would see it.
    pub fn visible(&self) -> Result<&Life> {
        self.before.check_visible(&self.address, self.now)
    }

    /// Returns the head's life, and those that it knows to be in the trash.
    pub fn kept_lives(&self) -> impl Iterator<Item = &Life> {
        self.head.life.iter().chain(self.ended.values().filter_map(|row| Some(&row.trashed()?.life)))
    }

    /// Makes [`Self::life`] stand for this one, and tells whether it is among the [kept lives](Self::kept_lives).
    pub fn turn_to(&mut self, number: LifeNumber) -> bool {
        let is_heads = self.head.life.as_ref().is_some_and(|life| life.number == number);
        self.subject = Some(number).filter(|_| !is_heads);
        self.find_life().is_some()
    }

    pub fn turn_to_head(&mut self) {
        self.subject = None;
    }

    fn find_life(&self) -> Option<&Life> {
        match self.subject {
            Some(number) => Some(&self.ended.get(&number)?.trashed()?.life),
            None => self.head.life.as_ref(),
        }
    }

    /// The caller has found or begun one.
    pub fn life(&self) -> &Life {
        self.find_life().expect("the batch exists")
    }

    pub fn life_mut(&mut self) -> &mut Life {
        match self.subject.and_then(|number| self.ended.get_mut(&number)) {
            Some(EndedLifeRow::Trashed(trashed)) => &mut trashed.life,
            _ => self.head.life.as_mut().expect("the batch exists"),
        }
    }

    /// Gives the head another life, or none, and returns the one that it had.
    pub(super) fn replace_life(&mut self, life: Option<Life>, attributes: Attributes) -> Option<Life> {
        self.subject = None;
        self.last_attributes = attributes.clone();
        self.attributes = attributes;
        std::mem::replace(&mut self.head.life, life)
    }

    pub fn begin_life(&mut self) {
        self.head.last_life += 1;
        self.replace_life(Some(Life::new(self.head.last_life, self.next_version(), self.now)), Attributes::default());
    }

    pub fn batch(&self) -> Batch {
        self.life().batch(&self.address, self.attributes.clone())
    }

    pub fn next_version(&self) -> Version {
        self.head.last_version + 1
    }

    /// Returns the time of the next version. It never runs backwards within a life, so `?at=` finds one version.
    pub fn ordering_time(&self) -> Time {
        self.find_life().map_or(self.now, |life| life.updated_at.plus(TICK).max(self.now))
    }

    pub fn event(&self, action: Action, actor: &Actor) -> Event {
        // The trail keeps the order of versions across servers whose clocks differ, but not a wrong clock's date.
        let ordered = self.find_life().map_or(self.now, |life| life.updated_at.max(self.now));
        let at = if ordered.is_far_ahead_of(self.now) { self.now } else { ordered };
        let version = self.find_life().map_or(self.head.last_version, |life| life.version);
        let trash = self.subject.and_then(|number| Some(self.ended.get(&number)?.trashed()?.id));
        Event::new(action, actor, at).about(&self.address.batch, Some(version)).with(|facts| facts.trash = trash)
    }

    pub fn record(&mut self, event: Event) {
        let order = self.before.last_event.map_or(self.now, |last| last.plus(TICK).max(self.now));
        self.head.last_event = Some(order);
        log::record_in_order(&mut self.write, &self.address.collection, order, event);
    }

    /// Makes the head's life, as it now stands, the next version.
    pub fn add_version(&mut self, actor: &Actor, summary: Summary) {
        let attributes = (self.last_attributes != self.attributes).then(|| self.attributes.clone());
        self.add_version_with(actor, summary, attributes);
    }

    /// Gives any kept life the next version. `attributes` are given where it has other ones than the last.
    pub fn add_version_with(&mut self, actor: &Actor, summary: Summary, attributes: Option<Attributes>) {
        let version = self.next_version();
        let at = self.ordering_time();
        let clock = at.is_far_ahead_of(self.now).then_some(self.now);
        self.head.last_version = version;
        let life = self.life_mut();
        if life.version > 0 && life.version + 1 < version {
            life.gaps.push((life.version + 1, version - 1));
        }
        life.version = version;
        life.updated_at = at;
        life.metadata_bytes += ROW_BYTES;
        if let Some(attributes) = &attributes {
            life.set_attributes(version, attributes);
            life.metadata_bytes += life.attributes.bytes;
        }
        let Life { number, contents, generation, attributes: attributes_at, .. } = *life;
        if let Some(attributes) = attributes.filter(|attributes| !attributes.is_empty()) {
            self.write.put(ATTRIBUTES.of_life(&self.address, number).at(&version), &AttributesRow(attributes));
        }
        let actor = actor.clone().into();
        let row =
            VersionRow { at, clock, actor, contents, attributes: attributes_at, generation, summary: summary.into() };
        self.write.put(VERSIONS.of_life(&self.address, number).at(&version), &row);
        self.write.put(TIMES.of_life(&self.address, number).at(&at), &version);
    }

    /// Returns the names of the attributes that the head's life has gained, lost or changed.
    pub fn changed_attributes(&self) -> Vec<ColumnName> {
        self.last_attributes.differences(&self.attributes)
    }

    /// Leaves the dead rows and bytes of something that was erased at `since` to the erase worker.
    pub fn schedule_erasure(&mut self, cause: Cause, since: Time) {
        let revision = self.head.revision;
        let backlog = &mut self.life_mut().to_erase;
        let earlier = backlog.unwrap_or(Backlog { since, revision, cause });
        *backlog = Some(Backlog { since: since.min(earlier.since), revision, cause: cause.max(earlier.cause) });
    }

    /// Notes that this write deletes rows which were erased at `since`, and which the index may keep on its disk.
    pub fn schedule_compaction(&mut self, since: Time) {
        self.erased_since = Some(self.erased_since.map_or(since, |earlier| earlier.min(since)));
    }

    /// Adds, changes or removes one of the life's packs.
    pub fn set_pack(&mut self, pack: PackId, before: Option<&PackRow>, after: Option<&PackRow>) {
        self.write.update(pack_rows(&self.address, pack, before), pack_rows(&self.address, pack, after));
        let life = self.life_mut();
        after.inspect(|row| life.add_pack(row));
        before.inspect(|row| life.remove_pack(row));
    }

    /// Records that some of a pack has died. One with nothing left becomes garbage.
    pub fn shrink_pack(&mut self, blobs: &Blobs, pack: PackId, before: &PackRow, after: PackRow) {
        self.set_pack(pack, Some(before), Some(&after).filter(|after| after.live_bytes > 0));
        if after.live_bytes == 0 {
            blobs.retire(&mut self.write, pack, after.repack.map_or(self.now, |repack| repack.since));
        }
    }

    fn growth(&self) -> Totals {
        self.head.totals() - self.before.totals() - Totals::of_stored_bytes(self.released_bytes.cast_signed())
    }

    /// Refuses early what the quota would refuse in the write, once this many more bytes are added.
    pub fn check_quota(&self, more_bytes: u64) -> Result<()> {
        let growth = || self.growth().stored_bytes + more_bytes.cast_signed();
        self.quota.map_or(Ok(()), |quota| quota.check(&self.address.collection, growth()))
    }

    pub fn finish<T>(self, value: T) -> Plan<T> {
        Plan::Write(self.into_write(), value)
    }

    pub fn into_write(self) -> Write {
        let growth = self.growth();
        let Self {
            address,
            before,
            head,
            listed_attributes,
            attributes,
            mut write,
            quota,
            ended_before,
            ended,
            erased_since,
            ..
        } = self;
        let created_at = |head: &HeadRow| head.life.as_ref().map(|life| life.created_at);
        let (old, new) = match listed_attributes == attributes && created_at(&before) == created_at(&head) {
            true => (Listings::WithoutAttributes, Listings::WithoutAttributes),
            false => (Listings::All(&listed_attributes), Listings::All(&attributes)),
        };
        let [old, new] = [(&before, old, ended_before), (&head, new, ended)].map(|(head, listings, ended)| {
            let mut rows = derived_rows(&address, head, listings);
            ended.iter().for_each(|(number, row)| rows.extend(ended_rows(&address, *number, row)));
            rows
        });
        write.update(old, new);
        // The key is new each time, so a compaction that began earlier cannot take this marker for its own.
        erased_since.inspect(|since| write.put(TO_COMPACT.rows().at(&(*since, fastrand::u64(..))), &()));
        add_totals(&mut write, &address.collection, growth, address.hash()[0], quota);
        write.put(HEADS.of(&address).only(), &head);
        write
    }
}
