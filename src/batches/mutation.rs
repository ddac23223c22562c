//! One atomic change to a batch. It expects the head as it was read, and keeps in step every row that follows from
//! the head: listings, totals and the workers' queues.

use std::time::Duration;

use crate::{
    blobs::Blobs,
    collections::{Quota, add_totals},
    db::{Plan, Seen, Write},
    error::Result,
    log,
    model::{Action, Actor, Address, Attributes, Batch, ColumnName, Event, PackId, Summary, Time, Totals, Version},
    schema::{
        ATTRIBUTES, AttributesRow, Backlog, Cause, ENDED_LIVES, EndedLifeRow, HEADS, HeadRow, Life, LifeNumber,
        Listings, PackRow, ROW_BYTES, TIMES, TO_COMPACT, TO_ERASE, VERSIONS, VersionRow, derived_rows, pack_rows,
    },
};

pub struct Mutation {
    pub address: Address,
    pub before: HeadRow,
    pub head: HeadRow,
    /// The wall clock. Retention, expiry and erasure go by this alone.
    pub now: Time,
    attributes_before: Attributes,
    /// Those of the life, as the next version will have them.
    pub attributes: Attributes,
    pub write: Write,
    /// It is set where growth counts against one.
    pub quota: Option<Quota>,
    /// The quota that attached uploads give back.
    pub released_bytes: u64,
    /// The life that it ends, and whose rows are left to be removed.
    ended: Option<LifeNumber>,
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
            attributes_before: attributes.clone(),
            attributes,
            write,
            quota: None,
            released_bytes: 0,
            ended: None,
        }
    }

    /// Returns the batch as it was read, if a reader would see it.
    pub fn visible(&self) -> Result<&Life> {
        self.before.check_visible(&self.address, self.now)
    }

    /// Tells whether this is still the life that some work was planned for.
    pub fn is_in_life(&self, number: LifeNumber) -> bool {
        self.head.life.as_ref().is_some_and(|life| life.number == number)
    }

    /// The caller has found or begun one.
    pub fn life(&self) -> &Life {
        self.head.life.as_ref().expect("the batch exists")
    }

    pub fn life_mut(&mut self) -> &mut Life {
        self.head.life.as_mut().expect("the batch exists")
    }

    pub fn batch(&self) -> Batch {
        self.life().batch(&self.address, self.attributes.clone())
    }

    pub fn next_version(&self) -> Version {
        self.head.last_version + 1
    }

    /// Returns the time of the next version. It never runs backwards within a life, so `?at=` finds one version.
    pub fn ordering_time(&self) -> Time {
        let after_last = self.head.life.as_ref().map(|life| life.updated_at.plus(Duration::from_micros(1)));
        self.now.max(after_last.unwrap_or(self.now))
    }

    pub fn event(&self, action: Action, actor: &Actor) -> Event {
        // The trail keeps the order of versions across servers whose clocks differ, but not a wrong clock's date.
        let ordered = self.head.life.as_ref().map_or(self.now, |life| life.updated_at.max(self.now));
        let at = if ordered.is_far_ahead_of(self.now) { self.now } else { ordered };
        let version = self.head.life.as_ref().map_or(self.head.last_version, |life| life.version);
        Event::new(action, actor, at).about(&self.address.batch, Some(version))
    }

    pub fn record(&mut self, event: Event) {
        log::record(&mut self.write, &self.address.collection, event);
    }

    pub fn begin_life(&mut self) {
        self.head.last_life += 1;
        self.head.life = Some(Life::new(self.head.last_life, self.next_version(), self.now));
    }

    /// Takes the batch out of every read, and leaves its rows to the erase worker.
    pub fn end_life(&mut self, action: Action, actor: &Actor) {
        self.record(self.event(action, actor));
        let life = self.head.life.take().expect("the batch exists");
        let row = EndedLifeRow::Erased { first_version: life.first_version, last_version: life.version };
        self.write.put(ENDED_LIVES.of(&self.address).at(&life.number), &row);
        self.attributes = Attributes::default();
        self.head.erasures += 1;
        self.ended = Some(life.number);
    }

    /// Makes the life, as it now stands, the next version.
    pub fn add_version(&mut self, actor: &Actor, summary: Summary) {
        let version = self.next_version();
        let at = self.ordering_time();
        let has_new_attributes = !self.changed_attributes().is_empty();
        self.head.last_version = version;
        let life = self.head.life.as_mut().expect("the batch exists");
        life.version = version;
        life.updated_at = at;
        life.metadata_bytes += ROW_BYTES;
        if has_new_attributes {
            life.set_attributes(version, &self.attributes);
            life.metadata_bytes += life.attributes.bytes;
            if !self.attributes.is_empty() {
                let slot = ATTRIBUTES.of_life(&self.address, life.number).at(&version);
                self.write.put(slot, &AttributesRow(self.attributes.clone()));
            }
        }
        let Life { contents, attributes, generation, .. } = *life;
        let row =
            VersionRow { at, actor: actor.clone().into(), contents, attributes, generation, summary: summary.into() };
        self.write.put(VERSIONS.of_life(&self.address, life.number).at(&version), &row);
        self.write.put(TIMES.of_life(&self.address, life.number).at(&at), &version);
    }

    /// Returns the names of the attributes that the life has gained, lost or changed.
    pub fn changed_attributes(&self) -> Vec<ColumnName> {
        let none = Attributes::default();
        let before = if self.ended.is_some() { &none } else { &self.attributes_before };
        before.differences(&self.attributes)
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
        // The key is new each time, so a compaction that began earlier cannot take this marker for its own.
        self.write.put(TO_COMPACT.rows().at(&(since, fastrand::u64(..))), &());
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

    pub fn growth(&self) -> Totals {
        self.head.totals() - self.before.totals() - Totals::of_stored_bytes(self.released_bytes.cast_signed())
    }

    pub fn finish<T>(self, value: T) -> Plan<T> {
        let growth = self.growth();
        let Self { address, before, head, now, attributes_before, attributes, mut write, quota, ended, .. } = self;
        let created_at = |head: &HeadRow| head.life.as_ref().map(|life| life.created_at);
        let (old, new) = match attributes_before == attributes && created_at(&before) == created_at(&head) {
            true => (Listings::WithoutAttributes, Listings::WithoutAttributes),
            false => (Listings::All(&attributes_before), Listings::All(&attributes)),
        };
        let mut rows = derived_rows(&address, &head, new);
        if let Some((number, life)) = ended.zip(before.life.as_ref()) {
            let erased_at = life.expired_at(now).unwrap_or(now);
            let since = life.to_erase.map_or(erased_at, |backlog| backlog.since.min(erased_at));
            rows.insert(TO_ERASE.rows().at(&(since, (address.clone(), number))), &());
        }
        write.update(derived_rows(&address, &before, old), rows);
        add_totals(&mut write, &address.collection, growth, address.hash()[0], quota);
        write.put(HEADS.of(&address).only(), &head);
        Plan::Write(write, value)
    }
}
