//! Keeps a name from being both a file and a folder, since no file system could unpack such a version.

use itertools::Itertools;

use super::{load::Loaded, plan::Plan};
use crate::{
    index::{Direction, Key, KeyRange},
    model::FileName,
    vault::{
        Address, Error, Refusal, Result, Vault,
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
        if let Some((folder, inside)) = new_folders(&added).find(|(folder, _)| added.binary_search(&folder).is_ok()) {
            return Err(clash(&folder, inside));
        }
        let (address, before) = (&loaded.mutation.address, &loaded.mutation.before);
        if before.file_count == 0 {
            return Ok(());
        }
        let stays = |name: &FileName, row: NameRow| {
            row.is_present_since(before.first_version) && !matches!(plan.changes.get(name), Some(None))
        };
        self.check_no_file_above(address, &added, stays).await?;
        self.check_no_file_below(address, &added, stays).await
    }

    /// No stored file may be a folder of a new name.
    async fn check_no_file_above(
        &self,
        address: &Address,
        added: &[&FileName],
        stays: impl Fn(&FileName, NameRow) -> bool,
    ) -> Result<()> {
        let mut folders = new_folders(added).peekable();
        while folders.peek().is_some() {
            let chunk: Vec<_> = folders.by_ref().take(FOLDERS_AT_ONCE).collect();
            let mut fetched = self.fetch(chunk.iter().map(|(folder, _)| address.name(folder)).collect_vec()).await?;
            for (folder, inside) in chunk {
                if fetched.optional()?.is_some_and(|row| stays(&folder, row)) {
                    return Err(clash(&folder, inside));
                }
            }
        }
        Ok(())
    }

    /// No stored file may be inside a new name. Each scan starts at the next one that the last did not reach.
    async fn check_no_file_below(
        &self,
        address: &Address,
        added: &[&FileName],
        stays: impl Fn(&FileName, NameRow) -> bool,
    ) -> Result<()> {
        let path = address.rows(Tag::Name);
        let as_folder = |name: &FileName| path.clone().bytes(name.as_str().as_bytes()).bytes(b"/").range();
        let mut ranges = added.iter().map(|name| (as_folder(name), *name)).collect_vec();
        ranges.sort_unstable_by(|left, right| left.0.start.cmp(&right.0.start));
        let (mut rest, mut reached) = (ranges.as_slice(), Key::new());
        while let (Some((first, _)), Some((last, _))) = (rest.first(), rest.last()) {
            let range =
                KeyRange { start: first.start.clone(), end: last.end.clone() }.past(&reached, Direction::Forward);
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
            reached.clone_from(key);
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
