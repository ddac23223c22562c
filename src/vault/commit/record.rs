//! A plan as rows: files, names, history, the version and its events.

use std::collections::{HashMap, HashSet};

use super::{load::Loaded, plan::Plan};
use crate::{
    model::{Actor, Change, FileName, limits},
    vault::{
        Action, Summary,
        mutation::Mutation,
        rows::{NameRow, mark, put},
    },
};

/// Adds the rows of a new version to the mutation, and tells whether one was needed.
pub fn record(loaded: &mut Loaded, plan: &Plan, actor: &Actor, change: &Change) -> bool {
    let Loaded { mutation, files, .. } = loaded;
    let (before, head) = (&mutation.before, &mutation.head);
    let mut summary = Summary {
        attributes: before.attributes.differences(&head.attributes),
        restored: change.restore,
        retention: Some(head.retention).filter(|retention| *retention != before.retention),
        ..Summary::default()
    };
    let is_same = summary.attributes.is_empty() && summary.retention.is_none() && head.created_at == before.created_at;
    if is_same && plan.changes.is_empty() && before.exists() {
        return false;
    }

    let (address, version) = (mutation.address.clone(), head.version + 1);
    let replaced = || plan.changes.keys().filter_map(|name| files.get(name));
    let written = || plan.changes.iter().filter_map(|(name, file)| Some((name, file.as_ref()?)));
    let old_names: HashMap<u64, &FileName> = replaced().map(|old| (old.file.lineage, &old.name)).collect();
    let survivors: HashSet<_> = written().map(|(_, file)| (file.lineage, file.blob.blake3)).collect();
    let lineages: HashSet<u64> = written().map(|(_, file)| file.lineage).collect();
    let Summary { added, changed, removed, renamed, counts, .. } = &mut summary;
    let mut aliases = HashSet::new();
    for (name, file) in &plan.changes {
        let old = files.get(name);
        mutation.ops.push(put(address.name(name), &NameRow { version, present: file.is_some() }));
        mutation.ops.extend(old.map(|old| put(address.history(name).number(old.version).0, &version)));
        if old.is_some_and(|old| file.is_none() && !lineages.contains(&old.file.lineage)) {
            list(removed, &mut counts.removed, name);
        }
        let Some(file) = file else { continue };
        mutation.ops.push(put(address.file(version, name), file));
        match old_names.get(&file.lineage).filter(|from| **from != name) {
            Some(&from) => {
                aliases.extend([(file.lineage, from), (file.lineage, name)]);
                counts.renamed += 1;
                renamed.extend((renamed.len() < limits::LISTED_NAMES).then(|| (from.clone(), name.clone())));
            }
            None if old.is_some() => list(changed, &mut counts.changed, name),
            None => list(added, &mut counts.added, name),
        }
        // A file that is restored and renamed in one change was under its old name in no loaded row.
        if change.restore.is_some() && !change.rename.is_empty() {
            aliases.insert((file.lineage, name));
        }
    }
    if change.restore.is_some() {
        let moved = change.rename.iter().filter_map(|(from, to)| Some((plan.changes.get(to)?.as_ref()?.lineage, from)));
        aliases.extend(moved);
    }
    mutation
        .ops
        .extend(aliases.into_iter().map(|(lineage, name)| mark(address.aliases(lineage).text(name.as_str()).0)));
    if replaced().any(|old| !survivors.contains(&(old.file.lineage, old.file.blob.blake3))) {
        mutation.head.generation += 1;
    }
    mutation.add_version(actor, summary);
    mutation.record(&mutation.event(Action::Write, actor).naming(plan.changes.keys()));
    record_retention(mutation, actor);
    true
}

fn list(names: &mut Vec<FileName>, count: &mut u64, name: &FileName) {
    *count += 1;
    names.extend((names.len() < limits::LISTED_NAMES).then(|| name.clone()));
}

fn record_retention(mutation: &mut Mutation, actor: &Actor) {
    let (before, after) = (mutation.before.retention, mutation.head.retention);
    if after.hold != before.hold {
        mutation.record(&mutation.event(if after.hold { Action::Hold } else { Action::Release }, actor));
    }
    let times = [
        (Action::Retain, before.retain_until, after.retain_until),
        (Action::SetExpiry, before.expires_at, after.expires_at),
    ];
    for (action, _, time) in times.into_iter().filter(|(_, before, after)| before != after) {
        mutation.record(&mutation.event(action, actor).saying(time.map_or("never".into(), |time| time.to_string())));
    }
}
