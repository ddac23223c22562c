//! One batch's rows, from format 1 to format 2.
//!
//! The new rows are written first, then the head, and then the old rows are deleted. So a batch with an old head
//! still has all its old rows, and one with a new head needs no more than the deletes.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::{format1, output::Output};
use crate::{
    db::{Db, Owner, RowSet, Rows, Value},
    error::Result,
    model::{Action, Actor, Address, Attributes, Event, File, FileName, Hold, PackId, Time, Totals, Version},
    schema::{
        ALIASES, ATTRIBUTES, AttributesRow, Backlog, Cause, Contents, EndedLifeRow, FILES, FIRST_LIFE, FileRow,
        Garbage, Gather, HEADS, HISTORY, HeadRow, Life, Listings, NAMES, PACKS, PackRow, REPLACED, ROW_BYTES,
        StoredSummary, TIMES, UNOWNED_PACKS, UnownedPackRow, VERSIONS, VersionRow, derived_rows, ended_rows,
        file_attribute_rows, put_event,
    },
};

enum Head {
    /// Only a repair meets this. The rows are converted, and the repair makes a head from them.
    Lost,
    Old(Box<format1::Head>),
    Converted,
}

pub struct OldBatch {
    pub address: Address,
    head: Head,
    files: BTreeMap<(FileName, Version), File>,
    names: Vec<(FileName, format1::Name)>,
    history: BTreeMap<(FileName, Version), Version>,
    packs: Vec<(PackId, format1::Pack)>,
    aliases: Vec<(u64, FileName)>,
    /// The tag and the rest of the key of each row that format 2 has no table for.
    old_keys: Vec<(u8, Vec<u8>)>,
}

impl Gather for OldBatch {
    fn new(address: Address) -> Self {
        Self {
            address,
            head: Head::Lost,
            files: BTreeMap::new(),
            names: Vec::new(),
            history: BTreeMap::new(),
            packs: Vec::new(),
            aliases: Vec::new(),
            old_keys: Vec::new(),
        }
    }

    fn add(&mut self, tag: u8, rest_of_key: &[u8], value: &[u8]) {
        match self.decode(tag, rest_of_key, value) {
            Err(error) => tracing::error!(%error, "a row of {} is left as it is", self.address),
            Ok(()) if (format1::NAMES.tag..=format1::ALIASES.tag).contains(&tag) => {
                self.old_keys.push((tag, rest_of_key.into()));
            }
            Ok(()) => {}
        }
    }
}

impl OldBatch {
    fn decode(&mut self, tag: u8, rest: &[u8], value: &[u8]) -> Result<()> {
        match tag {
            _ if matches!(self.head, Head::Converted) => {}
            _ if tag == HEADS.tag && HeadRow::decode(value).is_ok() => self.head = Head::Converted,
            _ if tag == HEADS.tag => self.head = Head::Old(format1::HEADS.decode(rest, value)?.1.into()),
            _ if tag == FILES.tag => {
                let ((version, name), row) = FILES.decode(rest, value)?;
                self.files.insert((name, version), row.into());
            }
            _ if tag == format1::NAMES.tag => self.names.push(format1::NAMES.decode(rest, value)?),
            _ if tag == format1::HISTORY.tag => self.history.extend([format1::HISTORY.decode(rest, value)?]),
            _ if tag == format1::PACKS.tag => self.packs.push(format1::PACKS.decode(rest, value)?),
            _ if tag == format1::ALIASES.tag => self.aliases.push(format1::ALIASES.decode(rest, value)?.0),
            _ => {}
        }
        Ok(())
    }

    pub async fn convert(mut self, db: &Db, output: &mut Output, now: Time) -> Result<()> {
        match std::mem::replace(&mut self.head, Head::Converted) {
            Head::Converted => {}
            Head::Lost => {
                self.convert_rows(db, output, &mut Life::new(FIRST_LIFE, 1, now), None, now).await?;
            }
            Head::Old(old) => {
                let mut life =
                    Life { oldest_version: old.oldest_version, ..Life::new(FIRST_LIFE, old.first_version, now) };
                let attributes = self.convert_rows(db, output, &mut life, Some(&old), now).await?;
                self.convert_head(output, life, &attributes, &old, now);
            }
        }
        for (tag, rest) in &self.old_keys {
            let prefix = Owner::prefix(&self.address, *tag);
            output.write.delete(Rows::<(), ()>::starting([prefix.as_slice(), rest].concat()).only());
            output.flush_if_due().await?;
        }
        Ok(())
    }

    /// Writes the rows that are alive under `life`'s bounds, and adds them up in it. Returns the last attributes.
    async fn convert_rows(
        &mut self,
        db: &Db,
        output: &mut Output,
        life: &mut Life,
        old: Option<&format1::Head>,
        now: Time,
    ) -> Result<Attributes> {
        self.delete_dead_files(output, life).await?;
        self.convert_files(output, life).await?;
        self.convert_packs(output, life, old, now).await?;
        self.convert_versions(db, output, life, old.is_some_and(|old| old.erased_at.is_some()), now).await
    }

    async fn delete_dead_files(&mut self, output: &mut Output, life: &Life) -> Result<()> {
        let is_pruned = |until: &Version| *until <= life.oldest_version;
        let is_dead = |key: &(FileName, Version), _: &mut File| {
            key.1 < life.first_version || self.history.get(key).is_some_and(is_pruned)
        };
        let dead: Vec<_> = self.files.extract_if(.., is_dead).map(|(key, _)| key).collect();
        self.history.retain(|_, until| !is_pruned(until));
        for (name, version) in dead {
            output.write.delete(FILES.of(&self.address).at(&(version, name)));
            output.flush_if_due().await?;
        }
        Ok(())
    }

    async fn convert_files(&self, output: &mut Output, life: &mut Life) -> Result<()> {
        let address = &self.address;
        output.marks.extend(file_attribute_rows(address, self.files.values()));
        life.metadata_bytes +=
            self.files.iter().map(|((name, _), file)| FileRow::metadata_bytes(name, file)).sum::<u64>();
        for (name, row) in self.names.iter().filter(|(_, row)| row.present && row.version >= life.first_version) {
            output.write.put(NAMES.of_life(address, FIRST_LIFE).at(name), &row.version);
            output.flush_if_due().await?;
        }
        for (key @ (name, since), until) in &self.history {
            output.write.put(HISTORY.of_life(address, FIRST_LIFE).at(key), until);
            output.write.put(REPLACED.of_life(address, FIRST_LIFE).at(&(*until, name.clone())), since);
            output.flush_if_due().await?;
        }
        let in_use: HashSet<_> = self.files.iter().map(|((name, _), file)| (file.lineage, name)).collect();
        for alias in self.aliases.iter().filter(|(lineage, name)| in_use.contains(&(*lineage, name))) {
            output.write.put(ALIASES.of_life(address, FIRST_LIFE).at(alias), &());
            output.flush_if_due().await?;
        }
        Ok(())
    }

    async fn convert_packs(
        &self,
        output: &mut Output,
        life: &mut Life,
        old: Option<&format1::Head>,
        now: Time,
    ) -> Result<()> {
        let blobs = self.files.values().filter_map(|file| file.location).unique().counts_by(|location| location.pack);
        for (pack, row) in &self.packs {
            if row.version < life.first_version {
                let garbage = Garbage { since: now, grace_seconds: 0, erased_at: Some(now) };
                output.write.put(UNOWNED_PACKS.rows().at(pack), &UnownedPackRow::Garbage(garbage));
            } else {
                let is_damaged = old.is_some_and(|old| old.damaged_packs.contains(pack));
                let row = PackRow {
                    is_damaged,
                    ..PackRow::new(FIRST_LIFE, blobs.get(pack).map_or(0, |count| *count as u64), row.bytes)
                };
                output.write.put(PACKS.of(&self.address).at(pack), &row);
                life.add_pack(&row);
            }
            output.flush_if_due().await?;
        }
        Ok(())
    }

    /// Version rows are read again here, and not gathered, since each holds all of the batch's attributes.
    async fn convert_versions(
        &self,
        db: &Db,
        output: &mut Output,
        life: &mut Life,
        was_purged: bool,
        now: Time,
    ) -> Result<Attributes> {
        let address = &self.address;
        let mut begun: Vec<_> = self.files.iter().map(|((name, since), file)| (*since, name, file)).collect();
        let ends = self.history.iter().filter_map(|(key, until)| Some((*until, &key.0, self.files.get(key)?)));
        let mut ended: Vec<_> = ends.collect();
        begun.sort_by_key(|(version, ..)| std::cmp::Reverse(*version));
        ended.sort_by_key(|(version, ..)| std::cmp::Reverse(*version));

        let mut attributes = Attributes::default();
        let mut versions = db.scan(format1::VERSIONS.of(address).all().from(&life.oldest_version));
        while let Some(entry) = versions.next().await? {
            let Ok((version, old)) = entry.decode() else { continue };
            let mut touched = HashSet::new();
            while let Some((_, name, file)) = begun.pop_if(|(since, ..)| *since <= version) {
                life.contents.add(name, file);
                touched.insert(name);
            }
            while let Some((_, name, file)) = ended.pop_if(|(until, ..)| *until <= version) {
                life.contents.remove(name, file);
                touched.insert(name);
            }
            if old.attributes != attributes {
                attributes = old.attributes;
                life.set_attributes(version, &attributes);
                life.metadata_bytes += life.attributes.bytes;
                if !attributes.is_empty() {
                    output
                        .write
                        .put(ATTRIBUTES.of_life(address, FIRST_LIFE).at(&version), &AttributesRow(attributes.clone()));
                }
            }
            // A name that a version lists and has no row for is one that was purged.
            let summary = summary(old.summary, |name| !was_purged || touched.contains(name));
            if summary.purged {
                life.last_purge = version;
            }
            let contents = Contents { file_count: old.file_count, size: old.size, ..life.contents };
            let format1::VersionRow { at, actor, generation, .. } = old;
            match summary.retention.map(|retention| retention.hold) {
                Some(true) if life.holds.is_empty() => life.holds.push(Hold::unnamed(actor.clone().into(), at).into()),
                Some(false) => life.holds.clear(),
                _ => {}
            }
            let clock = at.is_far_ahead_of(now).then_some(now);
            let row = VersionRow { at, clock, actor, contents, attributes: life.attributes, generation, summary };
            output.write.put(VERSIONS.of_life(address, FIRST_LIFE).at(&version), &row);
            output.write.put(TIMES.of_life(address, FIRST_LIFE).at(&at), &version);
            life.metadata_bytes += ROW_BYTES;
            output.flush_if_due().await?;
        }
        Ok(attributes)
    }

    fn convert_head(
        &self,
        output: &mut Output,
        counted: Life,
        attributes: &Attributes,
        old: &format1::Head,
        now: Time,
    ) {
        let address = &self.address;
        let used: HashSet<PackId> = self.files.values().filter_map(|file| Some(file.location?.pack)).collect();
        let has_unused_pack = self.packs.iter().any(|(pack, _)| !used.contains(pack));
        // Format 1 left purged names in trailers, so a batch that ever had an erasure is looked at again.
        let needs_erasing = old.erased_at.is_some() || old.untidy.is_some() || has_unused_pack;
        let since = old.untidy.map_or(now, |(since, _)| since.min(now));
        let cause = if old.erased_at.is_some() { Cause::Purge } else { Cause::Prune };
        // The version that set the hold may have been pruned.
        let hold = counted.holds.first().cloned().unwrap_or(Hold::unnamed(Actor::server(), old.updated_at).into());
        let life = Life {
            version: old.version,
            generation: old.generation,
            oldest_generation: old.oldest_generation,
            created_at: old.created_at,
            updated_at: old.updated_at,
            contents: Contents { file_count: old.file_count, size: old.size, ..counted.contents },
            expires_at: old.retention.expires_at,
            retain_until: old.retention.retain_until,
            holds: Vec::from_iter(old.retention.hold.then_some(hold)),
            to_erase: needs_erasing.then_some(Backlog { since, revision: old.revision, cause }),
            described_to: Some(0),
            ..counted
        };
        let mut head = HeadRow {
            revision: old.revision,
            last_version: old.version,
            last_life: FIRST_LIFE,
            erasures: old.erased_at.is_some().into(),
            last_event: None,
            life: (old.version >= old.first_version).then_some(life),
        };
        let mut stale = RowSet::default();
        if !old.damaged_packs.is_empty() {
            stale.insert(format1::DAMAGED_BATCHES.rows().at(address), &());
        }
        let totals_before = Totals { stored_bytes: old.stored_bytes.cast_signed(), ..head.totals() };
        let mut rows = derived_rows(address, &head, Listings::All(attributes));
        // Format 1 has promised to erase what has expired, so that does not enter the trash.
        if let Some(due) = head.life.as_ref().and_then(|life| life.retention().due_at()).filter(|due| *due <= now) {
            let since = since.min(due.max(old.updated_at));
            let erased = EndedLifeRow::Erased { first_version: old.first_version, last_version: old.version, since };
            stale.extend(std::mem::replace(&mut rows, ended_rows(address, FIRST_LIFE, &erased)));
            head.life = None;
            head.erasures += 1;
            let event = Event::new(Action::Expire, &Actor::server(), now).about(&address.batch, Some(old.version));
            let position = (now.max(old.updated_at), u64::from_be_bytes(address.hash()) | 1 << 63);
            put_event(&mut output.write, (&address.collection).into(), position, event);
        }
        output.write.update(stale, rows);
        output.write.put(HEADS.of(address).only(), &head);
        output.grow(address, head.totals() - totals_before);
    }
}

fn summary(old: format1::Summary, may_show: impl Fn(&FileName) -> bool) -> StoredSummary {
    let format1::Summary { added, changed, removed, mut renamed, counts, attributes, restored, purged, retention } =
        old;
    let [added, changed, removed] =
        [added, changed, removed].map(|names| names.into_iter().filter(&may_show).collect());
    renamed.retain(|from, to| may_show(from) && may_show(to));
    StoredSummary {
        added,
        changed,
        removed,
        renamed,
        counts,
        attributes,
        restored,
        purged: purged.is_some(),
        undeleted: false,
        redacted: false,
        retention,
    }
}
