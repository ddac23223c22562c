//! `batchvault import`: a tree of files and its index, as another system has exported them.

mod batch;
mod report;
mod rows;
mod spelling;
mod store;
mod table;
mod tree;
mod workbook;

use std::{
    cell::OnceCell,
    collections::HashMap,
    fs,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::task::block_in_place;

use self::{
    batch::Planned,
    report::{Counts, Outcome, Report},
    rows::{Problems, Row},
    store::{Archive, Stored},
    tree::Tree,
};
pub use self::{
    rows::{Columns, Reading},
    spelling::Spelling,
    table::read as read_table,
};
use super::{
    client::{self, Client, Server},
    output::{self, Format, count},
    send::Sending,
};
use crate::{
    http::urls,
    model::{Charset, CollectionName, ColumnName, Declared, FileName, causes, quoted},
    search::AttributeInUse,
};

#[derive(clap::Args)]
pub struct Import {
    collection: CollectionName,
    /// CSV or Excel, with a row for each file
    index: PathBuf,
    /// The folder that the paths in the index start from
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    #[command(flatten)]
    columns: Columns,
    #[command(flatten)]
    spelling: Spelling,
    /// The encoding of a CSV file that has no byte-order mark
    #[arg(long, default_value = "utf-8", value_name = "LABEL")]
    charset: Charset,
    /// [default: the one that has these columns]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Report every problem of the index and the files, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Compare the archive with the index and the files by hash, and send nothing
    #[arg(long, conflicts_with = "dry_run")]
    check: bool,
    /// Write each row's outcome and hash here, as CSV
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// How many batches to send at once
    #[arg(long, default_value = "4", value_name = "N")]
    jobs: NonZeroUsize,
    #[command(flatten)]
    sending: Sending,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

/// An index with its files found.
struct Survey {
    /// By batch, and then by number.
    rows: Vec<Row>,
    problems: Problems,
    tree: Tree,
    unnamed_files: u64,
}

fn batches(rows: &[Row]) -> impl Iterator<Item = &[Row]> {
    rows.chunk_by(|left, right| left.batch.is_some() && left.batch == right.batch)
}

fn is_same_file(left: &Path, right: &Path) -> bool {
    left.file_name() == right.file_name()
        && fs::canonicalize(left).is_ok_and(|left| fs::canonicalize(right).is_ok_and(|right| left == right))
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        // A dry run can do without a server, and then knows nothing of the policy.
        let client = if self.dry_run { self.server.client().ok() } else { Some(self.server.client()?) };
        let (declared, in_use) = match &client {
            Some(client) => self.attributes_of_collection(client).await?,
            None => Default::default(),
        };
        let survey = block_in_place(|| self.survey(declared, in_use))?;
        survey.problems.iter().for_each(|(row, problem)| output::warn(&anyhow!("row {row}: {problem}")));
        let mut report = Report::create(self.report.as_deref())?;
        let stopped = self.store_all(&survey, client.filter(|_| !self.dry_run), &mut report).await;
        let counts = Counts { unnamed_files: survey.unnamed_files, ..report.counts };
        let Counts { imported, present, ready, failed, .. } = counts;
        let summary = match (self.dry_run, self.check) {
            (true, _) => format!("{} ready to import", count(ready, "row")),
            (_, true) => format!("{} in the archive", count(present, "row")),
            _ => format!("{} imported, {present} there already", count(imported, "row")),
        };
        self.format.print(&counts, format_args!("{summary}, {failed} failed"))?;
        stopped?;
        ensure!(failed == 0, "{} of {} failed", failed, count(survey.rows.len() as u64, "row"));
        Ok(())
    }

    async fn attributes_of_collection(&self, client: &Client) -> anyhow::Result<(Declared, Vec<ColumnName>)> {
        #[derive(Deserialize)]
        struct Policy {
            attributes: Declared,
        }
        let url = urls::collection(&self.collection);
        let Policy { attributes } = match client.get(&url).await {
            Err(error) if client::status(&error) == Some(404) => return Ok(Default::default()),
            policy => policy?,
        };
        let mut in_use = Vec::new();
        let note = |_: &_, AttributeInUse { name, .. }| {
            in_use.push(name);
            Ok(())
        };
        client.each(&format!("{url}/attributes?"), note).await?;
        Ok((attributes, in_use))
    }

    fn survey(&self, declared: Declared, in_use: Vec<ColumnName>) -> anyhow::Result<Survey> {
        let Self { index, columns, .. } = self;
        let mut reading = Reading::new(columns.clone(), self.spelling.clone(), declared.clone(), in_use);
        let has_header = read_table(index, self.charset, self.sheet.as_deref(), &mut reading);
        let [batch, file] = [&columns.batch_column, &columns.file_column].map(|name| quoted(name));
        let has_header = has_header.with_context(|| format!("cannot read {index:?}"))?;
        ensure!(
            has_header,
            "{index:?} has no header with both of the columns {batch} and {file}, but {}",
            reading.fullest_outside.join(", ")
        );
        reading.weigh_hints();
        let Reading { mut rows, mut problems, outside, .. } = reading;
        ensure!(!rows.is_empty(), "{index:?} has no rows below its header");

        let mut unnamed_files = 0;
        let mut named_outside = None;
        let tree = Tree::find(&self.root, self.charset, (&mut rows, &mut problems), |path, text| {
            if outside.contains(&text.to_lowercase()) {
                named_outside.get_or_insert_with(|| quoted(text));
            }
            if !self.report.iter().chain([index]).any(|own| is_same_file(own, path)) {
                unnamed_files += 1;
                output::warn(&anyhow!("no row names {path:?}"));
            }
        })?;
        if let Some(path) = named_outside {
            bail!("{path} is named above the header, or in a sheet without one; move its row, or choose one --sheet");
        }
        for row in rows.iter().filter(|_| self.dry_run) {
            if problems.of(row).is_none()
                && let Err(error) = fs::File::open(tree.path_of(row))
            {
                problems.add(row.number, format!("cannot read {}: {error}", quoted(&row.path)));
            }
        }
        rows.sort_unstable_by(|left, right| (&left.batch, left.number).cmp(&(&right.batch, right.number)));
        for rows in batches(&rows) {
            if let Err(lack) = declared.check_complete(&Planned::of(rows, &mut problems).attributes) {
                problems.add(rows[0].number, lack.0);
            }
        }
        Ok(Survey { rows, problems, tree, unnamed_files })
    }

    /// One batch's failure stops no other, unless it would be theirs too. Every row is reported either way.
    async fn store_all<'s>(
        &self,
        survey: &'s Survey,
        client: Option<Client>,
        report: &mut Report,
    ) -> anyhow::Result<()> {
        let Survey { rows, problems, tree, .. } = survey;
        let progress = &output::progress(None);
        let sending = Some(self.sending).filter(|_| !self.check);
        let archive = &client.map(|client| Archive { client, collection: &self.collection, tree, sending, progress });
        let mut stop = OnceCell::new();
        let store = async |rows: &'s [Row]| {
            let planned = Planned::of(rows, &mut Problems::default());
            let first_bad = rows.iter().find(|row| problems.of(row).is_some());
            let stored = match (first_bad, archive.as_ref().zip(rows[0].batch.as_ref())) {
                (Some(bad), _) => Err(format!("row {} of its batch has a problem", bad.number)),
                (None, None) => Ok(None),
                _ if stop.get().is_some() => Err("the import stopped before it".into()),
                (None, Some((archive, batch))) => archive.store(batch, &planned).await.map(Some).map_err(|error| {
                    let problem = causes(error.as_ref());
                    if error.is::<reqwest::Error>() || client::refuses_all(&error) {
                        stop.get_or_init(|| error);
                    } else {
                        progress
                            .suspend(|| output::warn(&error.context(format!("row {}, batch {batch}", rows[0].number))));
                    }
                    problem
                }),
            };
            (rows, planned, stored)
        };
        let total = rows.len() as u64;
        let mut done = 0;
        let mut outcomes = stream::iter(batches(rows)).map(store).buffer_unordered(self.jobs.get());
        while let Some((rows, planned, stored)) = outcomes.next().await {
            for row in rows {
                let name = planned.name_of(row).unwrap_or_default();
                let outcome = problems.of(row).map_or_else(|| outcome(&stored, name), Outcome::Failed);
                if let (Outcome::Failed(problem), Ok(_)) = (&outcome, &stored) {
                    progress.suspend(|| output::warn(&anyhow!("row {}: {problem}", row.number)));
                }
                report.add(row, name, outcome)?;
            }
            report.flush()?;
            done += rows.len();
            progress.set_message(format!("{done} of {}", count(total, "row")));
        }
        drop(outcomes);
        stop.take().map_or(Ok(()), Err)
    }
}

fn outcome<'a>(stored: &'a Result<Option<HashMap<FileName, Stored>>, String>, name: &str) -> Outcome<'a> {
    let of_file = |files: &HashMap<FileName, Stored>| files.get(&name.parse::<FileName>().ok()?).copied();
    match stored.as_ref().map(|files| files.as_ref().map(of_file)) {
        Err(problem) => Outcome::Failed(problem),
        Ok(None) => Outcome::Ready,
        Ok(Some(Some(Stored { blake3, is_new: true }))) => Outcome::Imported(blake3),
        Ok(Some(Some(Stored { blake3, .. }))) => Outcome::Present(blake3),
        Ok(Some(None)) => Outcome::Failed("the archive lacks its file, or an attribute of that"),
    }
}
