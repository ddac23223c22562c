//! What an edit does to a batch, worked out in memory.

use std::collections::{BTreeMap, HashMap};

use super::{Edit, Mode, load::Loaded, retention};
use crate::{
    batches::Mutation,
    blobs::Staged,
    error::{Error, Missing, Refusal, Result},
    model::{Actor, Attributes, BatchId, Blob, Change, Digest, File, FileEntry, FileName, Location, limits},
    schema::{Cause, Contents},
};

/// A lineage is the version that began it, then this many bits that number that version's files.
const LINEAGE_BITS: u32 = 17;

pub type Files = BTreeMap<FileName, File>;

/// The files whose bytes an edit brings.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub staged: &'a BTreeMap<FileName, Staged>,
    /// Those of them that are taken from other batches, as they are there.
    pub originals: &'a Files,
    /// The edit's attributes of the batch, in the types that the policy declares.
    pub attributes: Option<&'a Attributes>,
}

impl Incoming<'_> {
    pub const NONE: Incoming<'static> =
        Incoming { staged: &BTreeMap::new(), originals: &BTreeMap::new(), attributes: None };
}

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
pub fn plan(
    actor: &Actor,
    edit: &Edit,
    incoming: Incoming,
    loaded: &mut Loaded,
    mutation: &mut Mutation,
) -> Result<Changes> {
    let Incoming { staged, originals, attributes } = incoming;
    let Edit { change, mode, .. } = edit;
    let batch = mutation.address.batch.clone();
    let mut files: Files = loaded.files.iter().map(|(name, entry)| (name.clone(), entry.file.clone())).collect();
    if let Some(restored) = loaded.restored.take() {
        mutation.attributes = restored.attributes;
        if mutation.life().surplus.is_some() {
            // The new version may need what only the surplus did, so that is counted again.
            mutation.schedule_erasure(Cause::Prune, mutation.now);
        }
        for (name, file) in restored.files {
            match file {
                Some(file) => files.insert(name, file),
                None => files.remove(&name),
            };
        }
    }
    let known = files.values().chain(loaded.files.values().map(|entry| &entry.file));
    let stored = known.filter(|_| !staged.is_empty()).map(|file| (file.blob.blake3, file.location)).collect();

    require(&batch, &files, &change.remove)?;
    change.remove.iter().for_each(|name| drop(files.remove(name)));
    require(&batch, &files, change.rename.keys())?;
    let aliases = rename(&mut files, change)?;
    upload(&mut files, staged, &stored, mutation);
    inherit(&mut files, originals);
    require(&batch, &files, change.files.keys())?;
    let to_check = describe(&mut files, change, staged)?;
    if *mode == Mode::Replace {
        let named = edit.named(staged);
        files.retain(|name, _| named.contains(name));
    }

    let files = differences(&loaded.files, files);
    let uploaded = staged.keys().filter_map(|name| {
        let file = files.get(name).map_or_else(|| loaded.files.get(name).map(|entry| &entry.file), Option::as_ref)?;
        Some((file.location?, (name.clone(), file.blob)))
    });
    let reused = uploaded.collect();
    update_contents(&mut mutation.life_mut().contents, loaded, &files)?;
    attributes.inspect(|sent| mutation.attributes.merge(sent));
    check_attribute_bytes(format_args!("a batch"), mutation.attributes.bytes(), limits::BATCH_ATTRIBUTE_BYTES)?;
    retention::update(mutation, change, actor)?;
    Ok(Changes { files, to_check, reused, aliases })
}

fn require<'a>(batch: &BatchId, files: &Files, names: impl IntoIterator<Item = &'a FileName>) -> Result<()> {
    let absent = names.into_iter().filter(|name| !files.contains_key(*name));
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

fn upload(
    files: &mut Files,
    staged: &BTreeMap<FileName, Staged>,
    stored: &HashMap<Digest, Option<Location>>,
    mutation: &Mutation,
) {
    for ((name, staged), ordinal) in staged.iter().zip(0..) {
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

fn inherit(files: &mut Files, originals: &Files) {
    for (name, original) in originals {
        let Some(file) = files.get_mut(name) else { continue };
        file.attributes = original.attributes.clone();
        file.modified_at = original.modified_at;
    }
}

/// Returns the stored files whose checksums are to be checked.
fn describe(files: &mut Files, change: &Change, staged: &BTreeMap<FileName, Staged>) -> Result<Vec<(FileName, File)>> {
    let mut to_check = Vec::new();
    for (name, description) in &change.files {
        let Some(file) = files.get_mut(name) else { continue };
        file.attributes.merge(&description.attributes);
        file.modified_at = description.modified_at.unwrap_or(file.modified_at);
        check_attribute_bytes(format_args!("the file {name}"), file.attributes.bytes(), limits::FILE_ATTRIBUTE_BYTES)?;
        if description.blake3.or(description.sha256).is_some() && !staged.contains_key(name) {
            to_check.push((name.clone(), file.clone()));
        }
    }
    Ok(to_check)
}

fn differences(before: &BTreeMap<FileName, FileEntry>, after: Files) -> BTreeMap<FileName, Option<File>> {
    let removed: Vec<_> =
        before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name.clone(), None)).collect();
    let is_written =
        |(name, file): &(FileName, File)| before.get(name).is_none_or(|old| !file.is_unchanged_from(&old.file));
    after.into_iter().filter(is_written).map(|(name, file)| (name, Some(file))).chain(removed).collect()
}

fn update_contents(contents: &mut Contents, before: &Loaded, changes: &BTreeMap<FileName, Option<File>>) -> Result<()> {
    for (name, new) in changes {
        before.files.get(name).inspect(|old| contents.remove(name, &old.file));
        before
            .redacted_bytes
            .get(name)
            .inspect(|bytes| contents.attribute_bytes = contents.attribute_bytes.saturating_sub(**bytes));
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

fn check_attribute_bytes(owner: std::fmt::Arguments, bytes: usize, max_bytes: usize) -> Result<()> {
    if bytes > max_bytes {
        let limit = format!("the attributes of {owner} may take {max_bytes} bytes");
        return Err(Refusal::TooLarge.discreetly(limit.clone(), format!("{limit}, and these would take {bytes}")));
    }
    Ok(())
}
