//! `batchvault totals`.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    client::{Server, parameter},
    filters::{BatchOptions, FileOptions},
    output::{Format, count},
};
use crate::{
    http::urls,
    model::{AnnotationCondition, CollectionName, HoldName},
    search::{Group, Measure},
};

#[derive(clap::Args)]
pub struct Totals {
    collection: CollectionName,
    /// type, day, month or an attribute's name
    #[arg(long, value_name = "KEY")]
    group_by: Option<String>,
    /// Add up this attribute of the batches
    #[arg(long, value_name = "NAME")]
    measure: Option<String>,
    /// Look only at the batches' own attributes, which is quicker; --measure implies it
    #[arg(long)]
    batches: bool,
    /// Only batches under this hold
    #[arg(long, value_name = "NAME")]
    held_by: Option<HoldName>,
    /// Only files with such an annotation, as 'ocr' or 'ocr.text~=invoice'; repeat it for several
    #[arg(long, value_name = "CONDITION")]
    annotation: Vec<AnnotationCondition>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    batch_options: BatchOptions,
    #[command(flatten)]
    file_options: FileOptions,
    #[command(flatten)]
    server: Server,
}

#[derive(Deserialize)]
struct Counted {
    group: Option<String>,
    batch_count: u64,
    file_count: u64,
    size: u64,
}

impl Totals {
    pub async fn run(self) -> anyhow::Result<()> {
        let query = [
            self.batch_options.query(),
            self.file_options.query(),
            parameter("annotation", &self.annotation),
            parameter("held_by", self.held_by.as_ref().map(HoldName::as_str)),
            parameter("of", (self.batches || self.measure.is_some()).then_some("batches")),
            parameter("group_by", &self.group_by),
            parameter("measure", &self.measure),
        ];
        let mut groups = BTreeMap::<Option<String>, Group>::new();
        let add = |json: &RawValue, Counted { group, batch_count, file_count, size }| {
            let total = groups.entry(group.clone()).or_insert(Group { group, ..Group::default() });
            total.batch_count += batch_count;
            total.file_count += file_count;
            total.size += size;
            if self.measure.is_some() {
                total.measure.get_or_insert_default().add_all(serde_json::from_str(json.get())?);
            }
            Ok(())
        };
        let url = format!("{}/aggregate?{}", urls::collection(&self.collection), query.concat());
        self.server.client()?.each(&url, add).await?;
        groups.values().try_for_each(|group| self.format.print(group, line(group)))
    }
}

fn line(Group { group, batch_count, file_count, size, measure }: &Group) -> String {
    let size = ByteSize(*size).to_string();
    let mut line = format!("{size:>10}  {:>15}  {:>15}", count(*batch_count, "batch"), count(*file_count, "file"));
    if let Some(Measure { sum, min: Some(min), max: Some(max), measured }) = measure {
        line += &format!("  sum {sum} of {measured}, from {min} to {max}");
    } else if measure.is_some() {
        line += "  none has a number there";
    }
    line + &group.as_ref().map(|group| format!("  {group:?}")).unwrap_or_default()
}
