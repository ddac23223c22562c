//! Finds each row's file under the root. Only what a walk of the root meets can be named, so no row leads out of it.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;
use walkdir::WalkDir;

use super::rows::{Problems, Row};
use crate::{
    cli::send::local,
    intake::is_litter,
    model::{Charset, quoted},
};

pub struct Tree {
    root: PathBuf,
    /// The paths that the disk spells in another way than their rows, by the row's number.
    respelled: HashMap<u32, PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Match {
    None,
    /// As Windows would find it.
    OtherCase,
    SeveralOtherCases,
    Exact,
    SeveralExact,
}

impl Tree {
    /// Gives each row's path the letter case of its file. `unnamed` gets the files that no row names.
    pub fn find(
        root: &Path,
        charset: Charset,
        (rows, problems): (&mut [Row], &mut Problems),
        mut unnamed: impl FnMut(&Path, &str),
    ) -> anyhow::Result<Self> {
        anyhow::ensure!(root.is_dir(), "{root:?} is not a folder");
        let hasher = RandomState::new();
        let hash = |path: &str| hasher.hash_one(path.to_lowercase());
        let by_hash = rows.iter().map(|row| hash(&row.path)).zip(0u32..).sorted_unstable().collect_vec();
        let mut matches = vec![Match::None; rows.len()];
        let mut respelled = HashMap::new();
        for entry in WalkDir::new(root).min_depth(1) {
            let Ok(entry) = entry.inspect_err(|error| crate::cli::output::warn(&anyhow::anyhow!("{error}"))) else {
                continue;
            };
            if !entry.file_type().is_file() {
                continue;
            }
            let inside = entry.path().strip_prefix(root)?;
            let path = text_of(inside, charset);
            let start = by_hash.partition_point(|(found, _)| *found < hash(&path));
            let alike = by_hash[start..].iter().map(|(_, position)| *position as usize);
            let mut is_named = false;
            for position in alike.take_while(|position| rows[*position].path.to_lowercase() == path.to_lowercase()) {
                let row = &rows[position];
                is_named = true;
                matches[position] = match (matches[position], *row.path == path) {
                    (Match::Exact | Match::SeveralExact, false) => continue,
                    (Match::Exact | Match::SeveralExact, true) => Match::SeveralExact,
                    (_, true) => Match::Exact,
                    (Match::None, false) => Match::OtherCase,
                    (_, false) => Match::SeveralOtherCases,
                };
                match inside == Path::new(&*row.path) {
                    true => respelled.remove(&row.number),
                    false => respelled.insert(row.number, inside.to_owned()),
                };
            }
            if !is_named && !is_litter(&path) {
                unnamed(entry.path(), &path);
            }
        }
        for (row, found) in rows.iter_mut().zip(matches).filter(|(row, _)| !row.path.is_empty()) {
            let path = quoted(&row.path);
            match found {
                Match::Exact => {}
                Match::OtherCase => row.path = text_of(&respelled[&row.number], charset).into(),
                Match::None => problems.add(
                    row.number,
                    format!("there is no file {path} (paths start from --root, and a link or a folder does not count)"),
                ),
                _ => problems.add(row.number, format!("several files are spelled like {path}")),
            }
        }
        Ok(Self { root: root.into(), respelled })
    }

    pub fn path_of(&self, row: &Row) -> PathBuf {
        self.root.join(self.respelled.get(&row.number).map_or(Path::new(&*row.path), PathBuf::as_path))
    }
}

/// An index is often in a legacy encoding where the disk is not.
fn text_of(path: &Path, charset: Charset) -> String {
    let legacy = || local::decode(path.as_os_str(), charset).ok();
    path.to_str().map(String::from).or_else(legacy).unwrap_or_else(|| path.to_string_lossy().into()).nfc().collect()
}
