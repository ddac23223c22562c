//! `batchvault cp` and `batchvault mv`.

use reqwest::Method;

use super::{
    client::{Place, Server},
    exit::Failure,
    output::{Format, count},
};
use crate::{
    http::urls,
    model::{Change, FileChange, FileName, FileSource, Version},
};

#[derive(clap::Args)]
pub struct Copy {
    #[arg(value_name = "FROM-COLLECTION/BATCH")]
    from: Place,
    /// It is created if need be
    #[arg(value_name = "TO-COLLECTION/BATCH")]
    to: Place,
    #[arg(required = true, value_name = "NAME")]
    names: Vec<FileName>,
    /// The one file's name in the destination
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<FileName>,
    /// The files of this version
    #[arg(long, value_name = "N")]
    version: Option<Version>,
    /// Replace the destination's files of the same names; its earlier versions keep them
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Keeps,
    GivesUp,
}

impl Copy {
    pub async fn run(self, source: Source) -> anyhow::Result<()> {
        let client = self.server.client()?;
        if self.new_name.is_some() && self.names.len() > 1 {
            return Err(Failure::Usage("--as goes with one file".into()).into());
        }
        let mut change = Change::default();
        for name in self.names {
            let target = self.new_name.clone().unwrap_or(name.clone());
            if !self.overwrite && client.has(&urls::file(&self.to.collection, self.to.batch()?, &target)).await? {
                let advice = "give it another name with --as, or replace that one with --overwrite";
                return Err(Failure::Conflict(format!("the destination has a file {target}; {advice}")).into());
            }
            let from = FileSource {
                collection: Some(self.from.collection.clone()),
                batch: self.from.batch()?.clone(),
                name: Some(name),
                version: self.version,
                remove: source == Source::GivesUp,
            };
            change.files.insert(target, FileChange { from: Some(from.into()), ..FileChange::default() });
        }
        let answer = client.write(Method::PATCH, &self.to.batch_url()?, Some(&change)).await?;
        let verb = if source == Source::GivesUp { "moved" } else { "copied" };
        self.format.print_version(answer, format!("{verb} {}", count(change.files.len() as u64, "file"))).await
    }
}
