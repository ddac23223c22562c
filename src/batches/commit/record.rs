//! Planned changes as rows: files, names, history, the version and its events.

use std::collections::{HashMap, HashSet};

use super::{load::Loaded, plan::Changes, retention::Terms};
use crate::{
    batches::Mutation,
    db::RowSet,
    model::{Action, Actor, Change, FileName, Redating, Summary, limits},
    schema::{ALIASES, FILES, FileRow, HISTORY, NAMES, REPLACED, content_rows, file_attribute_rows},
};

/// Adds the rows of a new version to the mutation, and tells whether one was needed.
pub fn record(mutation: &mut Mutation, loaded: &Loaded, changes: &Changes, actor: &Actor, change: &Change) -> bool {
    let before = mutation.visible().map(Terms::of).unwrap_or_default();
    let life = mutation.life();
    let after = Terms::of(life);
    let attributes = mutation.changed_attributes();
    if before == after && attributes.is_empty() && changes.files.is_empty() {
        return false;
    }
    let redating = Redating { before: before.created_at, after: life.created_at };
    let retention = (!after.retains_as(before)).then(|| life.retention());
    let summary = Summary { attributes, restored: change.restore, retention, ..summarise(loaded, changes) };
    let counts = summary.counts;
    let present: Vec<&str> = mutation.attributes.entries().map(|(name, _)| name).collect();
    let (set, removed) =
        summary.attributes.iter().cloned().partition(|name| present.binary_search(&name.as_str()).is_ok());
    write_files(mutation, loaded, changes);
    if has_lost_content(loaded, changes) {
        mutation.life_mut().generation += 1;
    }
    mutation.add_version(actor, summary);
    mutation.record(mutation.event(Action::Write, actor).naming(changes.files.keys()).with(|facts| {
        facts.counts = Some(counts);
        facts.attributes_set = set;
        facts.attributes_removed = removed;
        facts.created_at = (before.created_at != after.created_at).then_some(redating);
    }));
    before.record_changes(mutation, actor);
    true
}

/// Adds the rows that a search of files goes by.
pub fn list_files(mutation: &mut Mutation, changes: &Changes, indexes_content: bool) {
    let written = || changes.files.values().flatten();
    let mut rows = file_attribute_rows(&mutation.address, written());
    if indexes_content {
        rows.extend(content_rows(&mutation.address, written().map(|file| file.blob.blake3)));
    }
    mutation.write.update(RowSet::default(), rows);
}

fn write_files(mutation: &mut Mutation, loaded: &Loaded, changes: &Changes) {
    let version = mutation.next_version();
    let life = mutation.life().number;
    let Mutation { address, write, .. } = mutation;
    let files = FILES.of(address).under(&version);
    let names = NAMES.of_life(address, life);
    let history = HISTORY.of_life(address, life);
    let replaced = REPLACED.of_life(address, life).under(&version);
    let mut metadata_bytes = 0;
    for (name, file) in &changes.files {
        if let Some(old) = loaded.files.get(name) {
            write.put(history.under(name).at(&old.version), &version);
            write.put(replaced.at(name), &old.version);
        }
        match file {
            Some(file) => {
                write.put(names.at(name), &version);
                write.put(files.at(name), &FileRow::new(life, file.clone()));
                metadata_bytes += FileRow::metadata_bytes(name, file);
            }
            None => write.delete(names.at(name)),
        }
    }
    changes.aliases.iter().for_each(|alias| write.put(ALIASES.of_life(address, life).at(alias), &()));
    mutation.life_mut().metadata_bytes += metadata_bytes;
}

fn summarise(loaded: &Loaded, changes: &Changes) -> Summary {
    let replaced = changes.files.keys().filter_map(|name| loaded.files.get(name));
    let old_names: HashMap<u64, &FileName> = replaced.map(|old| (old.file.lineage, &old.name)).collect();
    let survivors: HashSet<u64> = changes
        .files
        .values()
        .flatten()
        .map(|file| file.lineage)
        .filter(|lineage| old_names.contains_key(lineage))
        .collect();
    let mut summary = Summary::default();
    let Summary { added, changed, removed, renamed, counts, .. } = &mut summary;
    for (name, file) in &changes.files {
        let old = loaded.files.get(name);
        let earlier_name = file.as_ref().and_then(|file| old_names.get(&file.lineage)).filter(|from| **from != name);
        let is_dropped = old.is_some_and(|old| !survivors.contains(&old.file.lineage));
        if is_dropped && (file.is_none() || earlier_name.is_some()) {
            list(removed, &mut counts.removed, name);
        }
        match (file, earlier_name) {
            (None, _) => {}
            (Some(_), Some(&from)) => {
                counts.renamed += 1;
                renamed.extend((renamed.len() < limits::LISTED_NAMES).then(|| (from.clone(), name.clone())));
            }
            (Some(_), None) if old.is_some() => list(changed, &mut counts.changed, name),
            (Some(_), None) => list(added, &mut counts.added, name),
        }
    }
    summary
}

fn list(names: &mut Vec<FileName>, count: &mut u64, name: &FileName) {
    *count += 1;
    names.extend((names.len() < limits::LISTED_NAMES).then(|| name.clone()));
}

/// Tells whether any file's content is overwritten or removed, as opposed to renamed or described anew.
fn has_lost_content(loaded: &Loaded, changes: &Changes) -> bool {
    let replaced = changes.files.keys().filter_map(|name| loaded.files.get(name));
    let mut lost: HashSet<_> = replaced.map(|old| (old.file.lineage, old.file.blob.blake3)).collect();
    if !lost.is_empty() {
        changes.files.values().flatten().for_each(|file| _ = lost.remove(&(file.lineage, file.blob.blake3)));
    }
    !lost.is_empty()
}
