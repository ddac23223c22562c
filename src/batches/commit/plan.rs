//! What an edit does to a batch, worked out in memory.

use std::collections::{BTreeMap, HashMap};

use super::{Edit, Mode, load::Loaded};
use crate::{
    batches::Mutation,
    blobs::Staging,
    error::{Error, Missing, Refusal, Result},
    model::{BatchId, Blob, Change, Digest, File, FileEntry, FileName, Location, limits},
    schema::Contents,
};

/// A lineage is the version that began it, then this many bits that number that version's files.
const LINEAGE_BITS: u32 = 17;

type Files = BTreeMap<FileName, File>;

pub struct Changes {
    /// Each name that differs, with its new file. Bytes that are not stored yet have no location.
    pub files: BTreeMap<FileName, Option<File>>,
    /// The stored files that the change document gives a checksum for.
    pub to_check: Vec<(FileName, File)>,
    /// The stored blobs that stand in for uploaded ones, each with a name that it was uploaded under.
    pub reused: HashMap<Location, (FileName, Blob)>,
    /// Both names of each renamed file, with its lineage.
    pub aliases: Vec<(u64, FileName)>,
}

/// Also brings the mutation's life and attributes up to date, but for the version.
pub fn plan(edit: &Edit, staging: &Staging, loaded: &mut Loaded, mutation: &mut Mutation) -> Result<Changes> {
    let Edit { change, mode, .. } = edit;
    let batch = mutation.address.batch.clone();
    let mut files: Files = loaded.files.iter().map(|(name, entry)| (name.clone(), entry.file.clone())).collect();
    if let Some(restored) = loaded.restored.take() {
        mutation.attributes = restored.attributes;
        for (name, file) in restored.files {
            match file {
                Some(file) => files.insert(name, file),
                None => files.remove(&name),
            };
        }
    }
    let known = files.values().chain(loaded.files.values().map(|entry| &entry.file));
    let stored = known.filter(|_| !staging.files.is_empty()).map(|file| (file.blob.blake3, file.location)).collect();

    require(&batch, &files, &change.remove)?;
    change.remove.iter().for_each(|name| drop(files.remove(name)));
    require(&batch, &files, change.rename.keys())?;
    let aliases = rename(&mut files, change)?;
    upload(&mut files, staging, &stored, mutation);
    require(&batch, &files, change.files.keys())?;
    let to_check = describe(&mut files, change, staging)?;
    if *mode == Mode::Replace {
        let named = edit.named(staging);
        files.retain(|name, _| named.contains(name));
    }

    let files = differences(&loaded.files, files);
    let uploaded = staging.files.keys().filter_map(|name| {
        let file = files.get(name).map_or_else(|| loaded.files.get(name).map(|entry| &entry.file), Option::as_ref)?;
        Some((file.location?, (name.clone(), file.blob)))
    });
    let reused = uploaded.collect();
    update_contents(&mut mutation.life_mut().contents, &loaded.files, &files)?;
    update_batch(mutation, change)?;
    Ok(Changes { files, to_check, reused, aliases })
}

fn require<'a>(batch: &BatchId, files: &Files, names: impl IntoIterator<Item = &'a FileName>) -> Result<()> {
    let absent = names.into_iter().filter(|name| !files.contains_key(name));
    let missing: Vec<_> = absent.map(|name| Missing::file(batch, name)).collect();
    if missing.is_empty() { Ok(()) } else { Err(Error::Missing(missing)) }
}

/// All sources leave before any arrives, so a swap works. It returns the aliases.
fn rename(files: &mut Files, change: &Change) -> Result<Vec<(u64, FileName)>> {
    let moving: Vec<_> = change.rename.iter().filter_map(|(from, to)| Some((from, to, files.remove(from)?))).collect();
    let mut aliases = Vec::new();
    for (from, to, file) in moving {
        aliases.extend([from, to].map(|name| (file.lineage, name.clone())).into_iter().filter(|_| from != to));
        if files.insert(to.clone(), file).is_some() {
            return Err(Refusal::Conflict.because(format!("{from} cannot be renamed to {to}: that name is taken")));
        }
    }
    Ok(aliases)
}

fn upload(files: &mut Files, staging: &Staging, stored: &HashMap<Digest, Option<Location>>, mutation: &Mutation) {
    for ((name, staged), ordinal) in staging.files.iter().zip(0..) {
        let earlier = files.get(name);
        if earlier.is_none_or(|earlier| earlier.blob != staged.blob) {
            let file = File {
                blob: staged.blob,
                location: stored.get(&staged.blob.blake3).copied().flatten(),
                content_type: staged.content_type.into(),
                modified_at: staged.modified_at.unwrap_or(mutation.now),
                attributes: earlier.map(|earlier| earlier.attributes.clone()).unwrap_or_default(),
                media: staged.media.clone(),
                lineage: earlier.map_or(mutation.next_version() << LINEAGE_BITS | ordinal, |earlier| earlier.lineage),
            };
            files.insert(name.clone(), file);
        }
    }
}

/// Returns the stored files whose checksums are to be checked.
fn describe(files: &mut Files, change: &Change, staging: &Staging) -> Result<Vec<(FileName, File)>> {
    let mut to_check = Vec::new();
    for (name, description) in &change.files {
        let Some(file) = files.get_mut(name) else { continue };
        file.attributes.merge(&description.attributes);
        file.modified_at = description.modified_at.unwrap_or(file.modified_at);
        check_attribute_bytes(format_args!("the file {name}"), file.attributes.bytes(), limits::FILE_ATTRIBUTE_BYTES)?;
        if description.blake3.or(description.sha256).is_some() && !staging.has(name) {
            to_check.push((name.clone(), file.clone()));
        }
    }
    Ok(to_check)
}

fn differences(before: &BTreeMap<FileName, FileEntry>, after: Files) -> BTreeMap<FileName, Option<File>> {
    let removed: Vec<_> =
        before.keys().filter(|name| !after.contains_key(name)).map(|name| (name.clone(), None)).collect();
    let is_written =
        |(name, file): &(FileName, File)| before.get(name).is_none_or(|old| !file.is_unchanged_from(&old.file));
    after.into_iter().filter(is_written).map(|(name, file)| (name, Some(file))).chain(removed).collect()
}

fn update_contents(
    contents: &mut Contents,
    before: &BTreeMap<FileName, FileEntry>,
    changes: &BTreeMap<FileName, Option<File>>,
) -> Result<()> {
    for (name, new) in changes {
        before.get(name).inspect(|old| contents.remove(name, &old.file));
        new.as_ref().inspect(|new| contents.add(name, new));
    }
    if contents.file_count > limits::FILES as u64 {
        return Err(Refusal::TooLarge.because(format!("a batch may hold at most {} files", limits::FILES)));
    }
    check_attribute_bytes(
        format_args!("a batch's files"),
        contents.attribute_bytes as usize,
        limits::ALL_FILE_ATTRIBUTE_BYTES,
    )
}

fn update_batch(mutation: &mut Mutation, change: &Change) -> Result<()> {
    mutation.attributes.merge(&change.attributes);
    check_attribute_bytes(format_args!("a batch"), mutation.attributes.bytes(), limits::BATCH_ATTRIBUTE_BYTES)?;
    if let Some(created_at) = change.created_at.filter(|created_at| *created_at > mutation.now) {
        return Err(Refusal::Invalid.because(format!("created_at {created_at} is in the future")));
    }
    let life = mutation.life_mut();
    life.created_at = change.created_at.unwrap_or(life.created_at);
    let retention = &mut life.retention;
    let retain_until = change.retain_until.unwrap_or(retention.retain_until);
    if let Some(until) = retention.retain_until.filter(|until| retain_until < Some(*until)) {
        return Err(Refusal::Retained.because(format!("retain_until is {until}, and can only grow")));
    }
    retention.retain_until = retain_until;
    retention.expires_at = change.expires_at.unwrap_or(retention.expires_at);
    retention.hold = change.hold.unwrap_or(retention.hold);
    Ok(())
}

fn check_attribute_bytes(owner: std::fmt::Arguments, bytes: usize, max_bytes: usize) -> Result<()> {
    if bytes > max_bytes {
        let limit = format!("the attributes of {owner} may take {max_bytes} bytes");
        return Err(Refusal::TooLarge.discreetly(limit.clone(), format!("{limit}, and these would take {bytes}")));
    }
    Ok(())
}
