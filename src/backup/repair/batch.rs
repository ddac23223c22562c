//! One batch whose rows disagree. Its intact files become a new version, and the older ones, which can no longer be
//! trusted, are pruned.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Loss, Repairer};
use crate::{
    backup::batch_rows::{BatchRows, LifeRows, contradiction},
    batches::{Mutation, Usage},
    db::Plan,
    error::Result,
    model::{Action, Actor, Attributes, File, FileName, Summary, Version},
    schema::{
        ANNOTATION_PARTS, ANNOTATIONS, AnnotationRow, Cause, Contents, EndedLifeRow, FILES, FileRow, HEADS, HISTORY,
        Life, NAMES, REPLACED, ROW_BYTES,
    },
};

impl Repairer {
    pub(super) async fn repair_batch(&self, rows: BatchRows) -> Result<Option<Loss>> {
        let Some(cause) = rows.contradiction() else { return Ok(None) };
        let used =
            rows.lives.values().flat_map(|life| life.files.values()).filter_map(|file| Some(file.location?.pack));
        let owned = rows.lives.values().flat_map(|life| life.packs.keys().copied());
        self.set_aside(used.chain(owned).unique().collect()).await?;
        let plan = || async {
            let head = self.db.get(HEADS.of(&rows.address).only().watched()).await?;
            Ok(plan(Mutation::new(&rows.address, &head, Attributes::default(), self.clock.now()), &rows, &cause))
        };
        let what = self.db.transact(plan).await?;
        Ok(Some(Loss::of(&rows.address, what)))
    }
}

fn plan(mut mutation: Mutation, rows: &BatchRows, cause: &str) -> Plan<String> {
    mutation.add_ended(rows.ended.clone());
    let since = mutation.now;
    let head = &mut mutation.head;
    head.last_version = rows.lives.values().flat_map(LifeRows::version_numbers).fold(head.last_version, Ord::max);
    head.last_life = rows.lives.keys().chain(rows.ended.keys()).copied().fold(head.last_life, Ord::max);
    let mut strays = rows.stray_lives().collect_vec();
    if let Some((number, found)) = strays.pop_if(|_| rows.head.is_none()) {
        head.life = Some(Life::new(number, found.version_numbers().min().unwrap_or(1), since));
    }
    head.life.iter().for_each(|life| drop(mutation.ended.remove(&life.number)));
    for (number, _) in strays {
        mutation
            .ended
            .insert(number, EndedLifeRow::Erased { first_version: 1, last_version: head.last_version, since });
    }

    let mut what = cause.to_owned();
    for number in mutation.kept_lives().map(|life| life.number).collect_vec() {
        mutation.turn_to(number);
        let found = rows.lives.get(&number);
        let is_trashed = mutation.ended.contains_key(&number);
        if is_trashed && contradiction(mutation.life(), found).is_none() {
            continue;
        }
        let none = LifeRows::default();
        let found = found.unwrap_or(&none);
        let is_known = is_trashed || rows.head.is_some();
        let attributes = if is_known { found.attributes(mutation.life()) } else { found.last_attributes.clone() };
        keep_intact_files(&mut mutation, found, attributes);
        let Life { contents, version, .. } = mutation.life();
        let place = if is_trashed { " in the trash" } else { "" };
        what += &format!("; its {} intact files{place} are now version {version}", contents.file_count);
    }
    mutation.turn_to_head();
    mutation.record(mutation.event(Action::Damage, &Actor::server()).saying(&what));
    mutation.finish(what)
}

fn keep_intact_files(mutation: &mut Mutation, found: &LifeRows, attributes: Attributes) {
    let address = mutation.address.clone();
    let number = mutation.life().number;
    let intact = found.intact_files();
    let names = NAMES.of_life(&address, number);
    let write = &mut mutation.write;
    found.names.keys().filter(|name| !intact.contains_key(name)).for_each(|name| write.delete(names.at(name)));
    intact.iter().for_each(|(name, (version, _))| write.put(names.at(name), version));
    for (name, version) in
        found.files.keys().filter(|(name, version)| intact.get(name).is_none_or(|kept| kept.0 != *version))
    {
        write.delete(FILES.of(&address).under(version).at(name));
    }
    found.history.keys().for_each(|key| write.delete(HISTORY.of_life(&address, number).at(key)));
    found
        .replaced
        .iter()
        .for_each(|((name, _), until)| write.delete(REPLACED.of_life(&address, number).under(until).at(name)));

    let next = mutation.next_version();
    let life = mutation.life_mut();
    let attribute_bytes: u64 = found.attribute_rows.iter().map(|at| at.bytes).sum();
    life.metadata_bytes = found.versions.len() as u64 * ROW_BYTES + attribute_bytes;
    life.contents = Contents::default();
    let mut usage = Usage::default();
    for (name, (_, file)) in &intact {
        life.contents.add(name, file);
        life.metadata_bytes += FileRow::metadata_bytes(name, file);
        usage.add(file);
    }
    life.surplus = None;
    life.oldest_version = next;
    life.oldest_generation = life.generation;
    life.blob_bytes = 0;
    life.damaged_packs = 0;
    life.small_packs = 0;
    let used = intact.values().filter_map(|(_, file)| Some(file.location?.pack));
    for pack in used.chain(found.packs.keys().copied()).unique() {
        let row = found.packs.get(&pack).copied().unwrap_or(usage.row(number, pack));
        mutation.set_pack(pack, None, Some(&row));
    }
    keep_intact_annotations(mutation, found);
    mutation.add_version_with(&Actor::server(), Summary::default(), Some(attributes));
    mutation.schedule_erasure(Cause::Purge, mutation.now);
}

fn keep_intact_annotations(mutation: &mut Mutation, found: &LifeRows) {
    let mut intact = found.annotations.clone();
    let rows = ANNOTATIONS.of_life(&mutation.address, mutation.life().number);
    let parts = ANNOTATION_PARTS.of_life(&mutation.address, mutation.life().number);
    for key in found.broken_annotations() {
        intact.remove(key);
        mutation.write.delete(rows.at(key));
        let numbers = found.annotation_parts.get(key).into_iter().flatten();
        numbers.for_each(|(number, _)| mutation.write.delete(parts.under(key).at(number)));
    }
    let life = mutation.life_mut();
    life.annotation_bytes = intact.values().map(AnnotationRow::cost).sum();
    life.enriched_in = (!intact.is_empty() || life.enriched_in.is_some()).then_some(life.version);
}

impl LifeRows {
    fn version_numbers(&self) -> impl Iterator<Item = Version> {
        let of_files = self.files.keys().map(|(_, version)| version);
        self.names.values().chain(of_files).chain(self.versions.keys()).chain(self.history.values()).copied()
    }

    /// A file whose name row is lost counts too, unless history shows that something came after it.
    fn intact_files(&self) -> BTreeMap<&FileName, (Version, &File)> {
        let is_superseded =
            |key: &(FileName, Version)| self.history.range(key..).next().is_some_and(|(later, _)| later.0 == key.0);
        let unnamed = self.files.iter().filter(|(key, _)| !self.names.contains_key(&key.0) && !is_superseded(key));
        let named = self.current().filter_map(|(name, version, file)| Some((name, (version, file?))));
        unnamed.map(|((name, version), file)| (name, (*version, file))).chain(named).collect()
    }
}
