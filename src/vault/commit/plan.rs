//! What a write does to a batch, worked out in memory.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use super::{Mode, Write, load::Loaded};
use crate::{
    model::{Change, File, FileEntry, FileName, Policy, Time, limits},
    vault::{Error, Missing, Refusal, Result, Staging, head::Head},
};

/// A lineage is the version that began it, then this many bits that number that version's files.
pub const LINEAGE_BITS: u32 = 17;

pub struct Plan {
    /// Each name that differs, with its new file. Bytes that are not stored yet have no location.
    pub changes: BTreeMap<FileName, Option<File>>,
    /// The files that the change document describes, as they will be.
    pub described: Vec<(FileName, File)>,
}

/// Also brings the mutation's head up to date, but for its version.
pub fn plan(write: &Write, staging: &Staging, loaded: &mut Loaded, policy: &Policy) -> Result<Plan> {
    let (change, batch, now) = (&write.change, &loaded.mutation.address.batch, loaded.mutation.now);
    let head = &mut loaded.mutation.head;
    let mut files: BTreeMap<FileName, File> =
        loaded.files.iter().map(|(name, entry)| (name.clone(), entry.file.clone())).collect();
    if let Some(restored) = loaded.restored.take() {
        head.attributes = restored.attributes;
        for (name, file) in restored.files {
            match file {
                Some(file) => files.insert(name, file),
                None => files.remove(&name),
            };
        }
    }
    let known = files.values().chain(loaded.files.values().map(|entry| &entry.file));
    let stored: HashMap<_, _> = known.map(|file| (file.blob.blake3, file.location)).collect();
    let require = |files: &BTreeMap<FileName, File>, names: &mut dyn Iterator<Item = &FileName>| {
        let missing: Vec<_> =
            names.filter(|name| !files.contains_key(name)).map(|name| Missing::file(batch, name)).collect();
        if missing.is_empty() { Ok(()) } else { Err(Error::Missing(missing)) }
    };

    require(&files, &mut change.remove.iter())?;
    change.remove.iter().for_each(|name| drop(files.remove(name)));
    require(&files, &mut change.rename.keys())?;
    rename(&mut files, change)?;
    for ((name, staged), ordinal) in staging.files.iter().zip(0..) {
        let earlier = files.get(name);
        if earlier.is_none_or(|earlier| earlier.blob != staged.blob) {
            let file = File {
                blob: staged.blob,
                location: stored.get(&staged.blob.blake3).copied().flatten(),
                content_type: staged.content_type.into(),
                modified_at: staged.modified_at.unwrap_or(now),
                attributes: earlier.map(|earlier| earlier.attributes.clone()).unwrap_or_default(),
                media: staged.media.clone(),
                lineage: earlier.map_or((head.version + 1) << LINEAGE_BITS | ordinal, |earlier| earlier.lineage),
            };
            files.insert(name.clone(), file);
        }
    }
    require(&files, &mut change.files.keys())?;
    let described = describe(&mut files, change)?;
    if write.mode == Mode::Replace {
        let named = write.named(staging);
        files.retain(|name, _| named.contains(name));
    }

    let changes = differences(&loaded.files, files);
    update_totals(head, &loaded.files, &changes)?;
    if !head.exists() {
        head.created_at = now;
        head.retention.expires_at = policy.ttl_seconds.map(|ttl| now.plus(Duration::from_secs(ttl.get())));
    }
    update_batch(head, change, now)?;
    Ok(Plan { changes, described })
}

/// All sources leave before any arrives, so a swap works.
fn rename(files: &mut BTreeMap<FileName, File>, change: &Change) -> Result<()> {
    let moving: Vec<_> = change.rename.iter().filter_map(|(from, to)| Some((from, to, files.remove(from)?))).collect();
    for (from, to, file) in moving {
        if files.insert(to.clone(), file).is_some() {
            return Err(Refusal::Conflict.because(format!("{from} cannot be renamed to {to}: that name is taken")));
        }
    }
    Ok(())
}

fn describe(files: &mut BTreeMap<FileName, File>, change: &Change) -> Result<Vec<(FileName, File)>> {
    let mut described = Vec::new();
    for (name, description) in &change.files {
        let Some(file) = files.get_mut(name) else { continue };
        file.attributes.merge(&description.attributes);
        file.modified_at = description.modified_at.unwrap_or(file.modified_at);
        check_attribute_bytes(&format!("the file {name}"), file.attributes.bytes(), limits::FILE_ATTRIBUTE_BYTES)?;
        described.push((name.clone(), file.clone()));
    }
    Ok(described)
}

fn differences(
    before: &BTreeMap<FileName, FileEntry>,
    after: BTreeMap<FileName, File>,
) -> BTreeMap<FileName, Option<File>> {
    let removed: Vec<_> =
        before.keys().filter(|name| !after.contains_key(name)).map(|name| (name.clone(), None)).collect();
    let written =
        after.into_iter().filter(|(name, file)| before.get(name).is_none_or(|old| !old.file.looks_like(file)));
    written.map(|(name, file)| (name, Some(file))).chain(removed).collect()
}

fn update_totals(
    head: &mut Head,
    before: &BTreeMap<FileName, FileEntry>,
    changes: &BTreeMap<FileName, Option<File>>,
) -> Result<()> {
    for (name, new) in changes {
        before.get(name).inspect(|old| head.count_out(&old.file));
        new.as_ref().inspect(|new| head.count_in(new));
    }
    if head.file_count > limits::FILES as u64 {
        return Err(Refusal::TooLarge.because(format!("a batch may hold at most {} files", limits::FILES)));
    }
    check_attribute_bytes("a batch's files", head.file_attribute_bytes as usize, limits::ALL_FILE_ATTRIBUTE_BYTES)
}

fn update_batch(head: &mut Head, change: &Change, now: Time) -> Result<()> {
    head.attributes.merge(&change.attributes);
    check_attribute_bytes("a batch", head.attributes.bytes(), limits::BATCH_ATTRIBUTE_BYTES)?;
    if let Some(created_at) = change.created_at.filter(|created_at| *created_at > now) {
        return Err(Refusal::Invalid.because(format!("created_at {created_at} is in the future")));
    }
    head.created_at = change.created_at.unwrap_or(head.created_at);
    let retention = &mut head.retention;
    let retain_until = change.retain_until.unwrap_or(retention.retain_until);
    if let Some(until) = retention.retain_until.filter(|until| retain_until < Some(*until)) {
        return Err(Refusal::Retained.because(format!("retain_until is {until}, and can only grow")));
    }
    retention.retain_until = retain_until;
    retention.expires_at = change.expires_at.unwrap_or(retention.expires_at);
    retention.hold = change.hold.unwrap_or(retention.hold);
    Ok(())
}

fn check_attribute_bytes(owner: &str, bytes: usize, max_bytes: usize) -> Result<()> {
    if bytes > max_bytes {
        let detail = format!("the attributes of {owner} may take {max_bytes} bytes, and these would take {bytes}");
        return Err(Refusal::TooLarge.because(detail));
    }
    Ok(())
}
