//! Keeps a name from being both a file and a folder, since no file system could unpack such a version.

use itertools::Itertools;

use super::{load::Loaded, plan::Plan};
use crate::{
    index::{Direction, Key, KeyRange},
    model::FileName,
    vault::{
        Error, Refusal, Result, Vault,
        keys::Tag,
        rows::{NameRow, decode},
    },
};

const FOLDERS_AT_ONCE: usize = 2000;
const SCAN_ROWS: std::ops::RangeInclusive<usize> = 16..=1000;

fn clash(file: &FileName, inside: &FileName) -> Error {
    Refusal::Conflict.because(format!("{file} cannot be both a file and the folder of {inside}; rename or remove one"))
}

impl Vault {
    /// Only new names can clash, so only their neighbours are read.
    pub(super) async fn check_folders(&self, loaded: &Loaded, plan: &Plan) -> Result<()> {
        let is_added = |(name, file): &(&FileName, &Option<_>)| file.is_some() && !loaded.files.contains_key(name);
        let added: Vec<&FileName> = plan.changes.iter().filter(is_added).map(|(name, _)| name).collect();
        for name in &added {
            let folder = format!("{}/", name.as_str());
            let next = added.get(added.partition_point(|other| other.as_str() < folder.as_str()));
            if let Some(inside) = next.filter(|other| other.as_str().starts_with(&folder)) {
                return Err(clash(name, inside));
            }
        }
        let (address, before) = (&loaded.mutation.address, &loaded.mutation.before);
        if before.file_count == 0 {
            return Ok(());
        }
        let stays = |name: &FileName, row: NameRow| {
            row.present && row.version >= before.first_version && !matches!(plan.changes.get(name), Some(None))
        };

        let mut folders = new_folders(&added).peekable();
        while folders.peek().is_some() {
            let chunk: Vec<_> = folders.by_ref().take(FOLDERS_AT_ONCE).collect();
            let mut fetched = self.fetch(chunk.iter().map(|(folder, _)| address.name(folder)).collect_vec()).await?;
            for (folder, inside) in chunk {
                if fetched.optional()?.is_some_and(|row| stays(&folder, row)) {
                    return Err(clash(&folder, inside));
                }
            }
        }

        // Each scan starts at the next new name that the last one did not reach.
        let path = address.rows(Tag::Name);
        let as_folder = |name: &FileName| path.clone().bytes(name.as_str().as_bytes()).bytes(b"/").range();
        let mut ranges = added.iter().map(|name| (as_folder(name), *name)).collect_vec();
        ranges.sort_unstable_by(|left, right| left.0.start.cmp(&right.0.start));
        let (mut rest, mut reached) = (ranges.as_slice(), Key::new());
        while let (Some((first, _)), Some((last, _))) = (rest.first(), rest.last()) {
            let range = KeyRange { start: first.start.clone().max(reached), end: last.end.clone() };
            let limit = rest.len().clamp(*SCAN_ROWS.start(), *SCAN_ROWS.end());
            let rows = self.index.scan(range, Direction::Forward, limit).await?;
            for (key, value) in &rows {
                rest = &rest[rest.partition_point(|(range, _)| range.end <= *key)..];
                if let Some((_, name)) = rest.first().filter(|(range, _)| range.start <= *key)
                    && let inside = path.rest(key).name()?
                    && stays(&inside, decode(value)?)
                {
                    return Err(clash(name, &inside));
                }
            }
            let Some((key, _)) = rows.get(limit - 1) else { break };
            reached = [key.as_slice(), &[0]].concat();
        }
        Ok(())
    }
}

/// Each folder of these sorted names once, with a name inside it.
fn new_folders<'a>(names: &'a [&'a FileName]) -> impl Iterator<Item = (FileName, &'a FileName)> + Send {
    let previous = std::iter::once("").chain(names.iter().map(|name| name.as_str()));
    names.iter().zip(previous).flat_map(|(name, previous)| {
        let is_new = move |folder: &&str| !previous.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
        name.folders().filter(is_new).map(|folder| (FileName::stored(folder), *name))
    })
}
