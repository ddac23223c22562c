//! Keeps a name from being both a file and a folder, since no file system could unpack such a version.

use itertools::Itertools;

use super::{Committer, load::Loaded, plan::Changes};
use crate::{
    batches::Mutation,
    db::Rows,
    error::{Error, Refusal, Result},
    index::Direction,
    model::{FileName, Version},
    schema::NAMES,
};

const FOLDERS_AT_ONCE: usize = 2000;
const SCAN_ROWS: std::ops::RangeInclusive<usize> = 16..=1000;

/// Either name may be one that the caller did not send.
fn clash(file: &FileName, inside: &FileName) -> Error {
    Refusal::Conflict.discreetly(
        "a name in this change would be both a file and a folder; rename or remove one".into(),
        format!("{file} cannot be both a file and the folder of {inside}; rename or remove one"),
    )
}

impl Committer {
    /// Only new names can clash, so only their neighbours are read.
    pub(super) async fn check_folders(&self, mutation: &Mutation, loaded: &Loaded, changes: &Changes) -> Result<()> {
        let is_added = |(name, file): &(&FileName, &Option<_>)| file.is_some() && !loaded.files.contains_key(*name);
        let added: Vec<&FileName> = changes.files.iter().filter(is_added).map(|(name, _)| name).collect();
        if let Some((folder, inside)) = new_folders(&added).find(|(folder, _)| added.binary_search(&folder).is_ok()) {
            return Err(clash(&folder, inside));
        }
        let Some(life) = mutation.visible().ok().filter(|life| life.contents.file_count > 0) else { return Ok(()) };
        let names = NAMES.of_life(&mutation.address, life.number);
        let stays = |name: &FileName| !matches!(changes.files.get(name), Some(None));
        self.check_no_file_above(&names, &added, stays).await?;
        self.check_no_file_below(&names, &added, stays).await
    }

    /// No stored file may be a folder of a new name.
    async fn check_no_file_above(
        &self,
        names: &Rows<FileName, Version>,
        added: &[&FileName],
        stays: impl Fn(&FileName) -> bool,
    ) -> Result<()> {
        let mut folders = new_folders(added).peekable();
        while folders.peek().is_some() {
            let chunk: Vec<_> = folders.by_ref().take(FOLDERS_AT_ONCE).collect();
            let rows = self.db.get(chunk.iter().map(|(folder, _)| names.at(folder)).collect_vec()).await?;
            if let Some(((folder, inside), _)) =
                chunk.iter().zip(rows).find(|((folder, _), row)| row.is_some() && stays(folder))
            {
                return Err(clash(folder, inside));
            }
        }
        Ok(())
    }

    /// No stored file may be inside a new name. Each scan starts at the next one that the last did not reach.
    async fn check_no_file_below(
        &self,
        names: &Rows<FileName, Version>,
        added: &[&FileName],
        stays: impl Fn(&FileName) -> bool,
    ) -> Result<()> {
        let folders = added.iter().map(|name| (format!("{}/", name.as_str()), *name)).sorted_unstable().collect_vec();
        let mut rest = folders.as_slice();
        let mut reached = None;
        while let (Some((first, _)), Some((last, _))) = (rest.first(), rest.last()) {
            let range = names.starting_with(first).up_to_end_of(names.starting_with(last));
            let limit = rest.len().clamp(*SCAN_ROWS.start(), *SCAN_ROWS.end());
            let mut rows = self.db.scan(range.past(reached.as_ref(), Direction::Forward)).take(limit).await?;
            for (stored, _) in &rows {
                let is_passed = |folder: &str| folder < stored.as_str() && !stored.as_str().starts_with(folder);
                rest = &rest[rest.partition_point(|(folder, _)| is_passed(folder))..];
                if let Some((_, name)) =
                    rest.first().filter(|(folder, _)| stored.as_str().starts_with(folder) && stays(stored))
                {
                    return Err(clash(name, stored));
                }
            }
            if rows.len() < limit {
                break;
            }
            reached = rows.pop().map(|(name, _)| name);
        }
        Ok(())
    }
}

/// Returns each folder of these sorted names once, with a name inside it.
fn new_folders<'a>(names: &'a [&'a FileName]) -> impl Iterator<Item = (FileName, &'a FileName)> + Send {
    let previous = std::iter::once("").chain(names.iter().map(|name| name.as_str()));
    names.iter().zip(previous).flat_map(|(name, previous)| {
        let is_new = move |folder: &&str| !previous.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'));
        name.folders().filter(is_new).map(|folder| (FileName::stored(folder), *name))
    })
}
