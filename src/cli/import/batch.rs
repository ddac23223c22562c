//! What the rows of one batch add up to.

use std::collections::BTreeMap;

use anyhow::Context;
use itertools::Itertools;

use super::{
    rows::{Problems, Row},
    tree::Tree,
};
use crate::{
    cli::send::local::LocalFile,
    model::{Attributes, Decimal, FileName, Time, limits},
};

pub struct Planned<'a> {
    pub attributes: Attributes,
    pub created_at: Option<Time>,
    /// Each file with a row that names it.
    pub files: BTreeMap<FileName, &'a Row>,
    /// The length of the folder that all its files share.
    shared_bytes: usize,
}

/// Tells whether two values, as JSON, differ at most in the zeros that end their decimals.
fn agree(left: &str, right: &str) -> bool {
    let [left, right] = [left, right].map(|json| json.trim_matches('"'));
    left == right
        || (left.contains('.') || right.contains('.'))
            && Decimal::parse(left).is_some_and(|left| Some(left) == Decimal::parse(right))
}

impl<'a> Planned<'a> {
    /// A cell that is blank in some rows has the value of the others.
    pub fn of(rows: &'a [Row], problems: &mut Problems) -> Self {
        let paths = rows.iter().map(|row| &*row.path).filter(|path| !path.is_empty());
        let shared_bytes = paths.minmax().into_option().map_or(0, |(first, last)| {
            let alike = first.bytes().zip(last.bytes()).take_while(|(ours, theirs)| ours == theirs).count();
            first.as_bytes()[..alike].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1)
        });
        let mut planned =
            Self { attributes: Attributes::default(), created_at: None, files: BTreeMap::new(), shared_bytes };
        for row in rows {
            planned.add(row, rows).into_iter().for_each(|problem| problems.add(row.number, problem));
        }
        if planned.files.len() > limits::FILES {
            problems.add(rows[0].number, format!("its batch has more than {} files", limits::FILES));
        } else if planned.attributes.bytes() > limits::BATCH_ATTRIBUTE_BYTES {
            problems.add(rows[0].number, "its batch's attributes take more than 64 KiB");
        }
        planned
    }

    /// Returns the ways in which the row contradicts earlier ones.
    fn add(&mut self, row: &'a Row, all: &[Row]) -> Vec<String> {
        let mut problems = Vec::new();
        for (name, json) in row.batch_attributes.entries() {
            if let Some(other) = self.attributes.json(name).filter(|other| !agree(other, json)) {
                let first = all.iter().find(|row| row.batch_attributes.json(name).is_some()).unwrap_or(row).number;
                let advice = "if it describes the file, list it in --file-attributes";
                problems
                    .push(format!("column {name:?}: it is {json}, and {other} in row {first} of this batch; {advice}"));
            }
        }
        let earlier = std::mem::replace(&mut self.attributes, row.batch_attributes.clone());
        self.attributes.merge(&earlier);
        if let Some(time) = row.created_at.filter(|time| *self.created_at.get_or_insert(*time) != *time) {
            problems.push(format!("its batch is created at {time}, and at another time in an earlier row"));
        }
        match self.name_of(row).filter(|name| !name.is_empty()).map(str::parse::<FileName>) {
            Some(Ok(name)) => {
                let first = *self.files.entry(name).or_insert(row);
                if first.path != row.path || first.file_attributes != row.file_attributes {
                    problems
                        .push(format!("row {} gives this batch a file of the same name, and differs", first.number));
                }
            }
            Some(Err(error)) => problems.push(error.0),
            None => {}
        }
        problems
    }

    pub fn name_of(&self, row: &'a Row) -> Option<&'a str> {
        row.path.get(self.shared_bytes..)
    }

    /// Returns a function that looks at the files, which takes the disk's time. They come in name order.
    pub fn local_files(&self, tree: &Tree) -> impl FnOnce() -> anyhow::Result<Vec<LocalFile>> + use<> {
        let paths = self.files.iter().map(|(name, row)| (name.clone(), tree.path_of(row))).collect_vec();
        let look = |(name, path): (FileName, std::path::PathBuf)| {
            let file = std::fs::metadata(&path).and_then(|metadata| LocalFile::new(name, &path, &metadata));
            file.with_context(|| format!("cannot read {path:?}"))
        };
        move || paths.into_iter().map(look).collect()
    }
}
