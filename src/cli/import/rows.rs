//! What the rows of an index say: each one's batch, file and attributes, or what is wrong with it.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, ensure};
use itertools::Itertools;
use jiff::tz::TimeZone;
use unicode_normalization::UnicodeNormalization;

use super::{
    spelling::{Hint, Spelling, check_unrounded},
    table::{Cell, Rows, likeness},
};
use crate::model::{AttributeType, Attributes, BatchId, Clock, ColumnName, Declared, Moment, Time, limits, quoted};

const KEPT_OUTSIDE_CELLS: usize = 100_000;

#[derive(Clone, clap::Args)]
pub struct Columns {
    /// The column with the batch's id
    #[arg(long, value_name = "NAME")]
    pub batch_column: String,
    /// The column with the file's path under --root
    #[arg(long, value_name = "NAME")]
    pub file_column: String,
    /// The columns that describe the file, and not its batch
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    file_attributes: Vec<String>,
    /// The column with the batch's creation time, which needs the admin right
    #[arg(long, value_name = "NAME")]
    created_column: Option<String>,
    /// The columns to store as they are, though they look like numbers or dates
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    text_columns: Vec<String>,
}

/// There may be a million, so it is kept small.
pub struct Row {
    pub number: u32,
    pub batch: Option<BatchId>,
    /// Under the root, with slashes, in NFC.
    pub path: Box<str>,
    pub batch_attributes: Attributes,
    pub file_attributes: Attributes,
    pub created_at: Option<Time>,
}

/// What is wrong with each row that cannot be imported, by its number.
#[derive(Default)]
pub struct Problems(BTreeMap<u32, String>);

impl Problems {
    pub fn add(&mut self, row: u32, problem: impl AsRef<str>) {
        self.0.entry(row).and_modify(|earlier| *earlier += "; ").or_default().push_str(problem.as_ref());
    }

    pub fn of(&self, row: &Row) -> Option<&str> {
        self.0.get(&row.number).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&u32, &String)> {
        self.0.iter()
    }
}

enum Role {
    Batch,
    File,
    Created,
    Attribute {
        name: ColumnName,
        is_of_file: bool,
        is_text: bool,
    },
    /// It has no name.
    None,
}

pub struct Reading {
    columns: Columns,
    spelling: Spelling,
    declared: Declared,
    /// The names that the collection has, whose spelling a header takes on.
    known_names: Vec<ColumnName>,
    roles: Vec<(String, Role)>,
    has_semicolons: bool,
    pub rows: Vec<Row>,
    pub problems: Problems,
    /// The rows with each hint, by their column.
    hints: BTreeMap<(usize, Hint), Vec<u32>>,
    /// The cells outside the table that could be paths, in lower case.
    pub outside: HashSet<String>,
    /// The fullest row outside the table, which is most likely the header if none was found.
    pub fullest_outside: Vec<String>,
}

fn path_in(cell: &str) -> String {
    crate::intake::tidy_path(cell).nfc().collect()
}

impl Reading {
    pub fn new(columns: Columns, spelling: Spelling, declared: Declared, in_use: Vec<ColumnName>) -> Self {
        let known_names = declared.0.keys().cloned().chain(in_use).collect();
        let problems = Problems::default();
        Self {
            columns,
            spelling,
            declared,
            known_names,
            roles: Vec::new(),
            has_semicolons: false,
            rows: Vec::new(),
            problems,
            hints: BTreeMap::new(),
            outside: HashSet::new(),
            fullest_outside: Vec::new(),
        }
    }

    /// Refuses the cells whose reading the rest of their column puts in doubt.
    pub fn weigh_hints(&mut self) {
        for ((column, hint), rows) in &self.hints {
            let shows = |other| self.hints.contains_key(&(*column, other));
            if let Some(doubt) = hint.doubt(shows, self.has_semicolons) {
                rows.iter()
                    .for_each(|row| self.problems.add(*row, format!("column {}: {doubt}", self.roles[*column].0)));
            }
        }
    }

    fn role(&self, header: &str) -> anyhow::Result<Role> {
        let Columns { batch_column, file_column, file_attributes, created_column, text_columns } = &self.columns;
        let is_this = |name: &String| likeness(name) == likeness(header);
        Ok(match header {
            "" => Role::None,
            _ if is_this(batch_column) => Role::Batch,
            _ if is_this(file_column) => Role::File,
            _ if created_column.iter().any(is_this) => Role::Created,
            _ => {
                let known = self.known_names.iter().find(|name| likeness(name.as_str()) == likeness(header));
                let name =
                    known.cloned().map_or_else(|| header.to_lowercase().split_whitespace().join("_").parse(), Ok)?;
                let is_of_file = file_attributes.iter().any(is_this);
                let is_declared_text = self.declared.0.get(&name).is_some_and(|rule| rule.kind == AttributeType::Text);
                Role::Attribute { name, is_of_file, is_text: is_declared_text || text_columns.iter().any(is_this) }
            }
        })
    }

    fn value(&self, cell: &Cell, is_text: bool, hint: &mut Option<Hint>) -> Result<String, String> {
        let text = cell.text()?;
        match cell {
            Cell::Written(_) if !is_text => self.spelling.plain(text, hint),
            _ => Ok(text.into()),
        }
    }

    fn fill(&self, row: &mut Row, role: &Role, cell: &Cell, hint: &mut Option<Hint>) -> Result<(), String> {
        match role {
            Role::Batch | Role::File if cell.is_blank() => return Err("it is empty".into()),
            _ if cell.is_blank() => {}
            Role::Batch => {
                check_unrounded(cell.text()?)?;
                row.batch = Some(cell.text()?.parse().map_err(|error| format!("{error}"))?);
            }
            Role::File => row.path = path_in(cell.text()?).into(),
            Role::Created => {
                let text = self.value(cell, false, hint)?;
                let moment =
                    Moment::parse(&text).ok_or_else(|| format!("{} is not a date or a time", quoted(&text)))?;
                row.created_at = Some(moment.span(self.spelling.zone.as_ref().unwrap_or(&TimeZone::UTC)).0);
                if row.created_at > Some(Clock::default().now()) {
                    return Err(format!("{text} is in the future"));
                }
            }
            Role::Attribute { name, is_of_file, is_text } => {
                let mut one = Attributes::default();
                one.add_text(name.clone(), &self.value(cell, *is_text, hint)?.replace("\r\n", "\n"))
                    .map_err(|error| error.0)?;
                match is_of_file {
                    true => row.file_attributes.merge(&one),
                    false => row.batch_attributes.merge(&self.declared.convert(&one).map_err(|error| error.0)?),
                }
            }
            Role::None => return Err("it has a value but no header; a delimiter may lack its quotes".into()),
        }
        Ok(())
    }
}

impl Rows for Reading {
    fn is_header(&self, cells: &[Cell]) -> bool {
        let has =
            |name: &String| cells.iter().filter_map(|cell| cell.text().ok()).map(likeness).contains(&likeness(name));
        has(&self.columns.batch_column) && has(&self.columns.file_column)
    }

    fn begin(&mut self, header: &[Cell], has_semicolons: bool) -> anyhow::Result<()> {
        let names = header.iter().map(|cell| cell.text().unwrap_or_default()).collect_vec();
        let twice = names.iter().filter(|name| !name.is_empty()).duplicates_by(|name| likeness(name)).next();
        ensure!(twice.is_none(), "the header has the column {} twice", quoted(twice.unwrap_or(&"")));
        let Columns { file_attributes, created_column, text_columns, .. } = &self.columns;
        for wanted in file_attributes.iter().chain(created_column).chain(text_columns) {
            let is_there = names.iter().any(|name| likeness(name) == likeness(wanted));
            ensure!(is_there, "the header has no column {}, but {}", quoted(wanted), names.join(", "));
        }
        let role = |name: &&str| Ok((quoted(name), self.role(name).context("in the header")?));
        self.roles = names.iter().map(role).collect::<anyhow::Result<_>>()?;
        self.has_semicolons = has_semicolons;
        Ok(())
    }

    fn add(&mut self, number: u32, cells: &[Cell]) {
        let none = Attributes::default();
        let mut row = Row {
            number,
            batch: None,
            path: "".into(),
            batch_attributes: none.clone(),
            file_attributes: none,
            created_at: None,
        };
        let blank = Cell::Written(String::new());
        for position in 0..cells.len().max(self.roles.len()) {
            let (name, role) = match self.roles.get(position) {
                Some((_, Role::None)) | None => (None, &Role::None),
                Some((name, role)) => (Some(name), role),
            };
            let mut hint = None;
            if let Err(problem) = self.fill(&mut row, role, cells.get(position).unwrap_or(&blank), &mut hint) {
                let name = name.cloned().unwrap_or_else(|| (position + 1).to_string());
                self.problems.add(number, format!("column {name}: {problem}"));
            }
            hint.inspect(|hint| self.hints.entry((position, *hint)).or_default().push(number));
        }
        // With merged cells, only the first row of a batch has its id.
        if let Some(above) = self.rows.last().filter(|above| above.batch.is_some() && row.batch.is_none()) {
            self.problems.add(above.number, format!("row {number} has no id, and may be of this batch"));
        }
        if row.file_attributes.bytes() > limits::FILE_ATTRIBUTE_BYTES {
            self.problems.add(number, "the file's attributes take more than 8 KiB");
        }
        // The rows of a batch mostly repeat each other, and then share their memory.
        if let Some(last) = self.rows.last().filter(|last| last.batch == row.batch) {
            row.batch = last.batch.clone();
            if last.batch_attributes == row.batch_attributes {
                row.batch_attributes = last.batch_attributes.clone();
            }
        }
        self.rows.push(row);
    }

    fn pass_over(&mut self, cells: &[Cell]) {
        let texts = cells.iter().filter_map(|cell| cell.text().ok()).filter(|text| !text.is_empty()).collect_vec();
        let room = KEPT_OUTSIDE_CELLS.saturating_sub(self.outside.len());
        self.outside.extend(texts.iter().take(room).map(|text| path_in(text).to_lowercase()));
        if texts.len() > self.fullest_outside.len() {
            self.fullest_outside = texts.into_iter().map(quoted).collect();
        }
    }
}
