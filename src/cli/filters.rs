//! The options that choose batches and files, which `ls`, `totals` and `scan` share.

use anyhow::anyhow;

use super::{client::parameter, output};
use crate::{
    model::{Condition, Digest, Incomparable, Invalid, Moment, limits, time_zone},
    search::{BatchFilter, FileFilter},
};

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Choosing batches")]
pub struct BatchOptions {
    /// Only ids that start with this
    #[arg(long)]
    prefix: Option<String>,
    /// Only where the id or a value starts with this, ignoring case and width
    #[arg(long = "query", short, value_name = "TEXT")]
    q: Option<String>,
    /// Only where the attributes match, such as 'amount>=100'; repeat it for several
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// Ignore case and width in --where and --name
    #[arg(long, short)]
    ignore_case: bool,
    /// Only those created at or after this time
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Only those created before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Only those that are, or are not, on hold
    #[arg(long)]
    hold: Option<bool>,
    /// Where days begin, such as Asia/Shanghai [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
}

#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Choosing files")]
pub struct FileOptions {
    /// Only content types that start with this, such as image/
    #[arg(long = "type", value_name = "TYPE")]
    content_type: Option<String>,
    /// Only names that match this pattern, with * and ?
    #[arg(long, value_name = "GLOB")]
    name: Option<String>,
    /// Only files of at least this size
    #[arg(long, value_name = "BYTES")]
    min_size: Option<u64>,
    /// Only files of at most this size
    #[arg(long, value_name = "BYTES")]
    max_size: Option<u64>,
    /// Only files with this content
    #[arg(long, value_name = "HEX")]
    blake3: Option<Digest>,
}

impl BatchOptions {
    pub fn filter(&self) -> Result<BatchFilter, Invalid> {
        let zone = time_zone(self.tz.as_deref())?;
        let filter = BatchFilter {
            prefix: self.prefix.clone().unwrap_or_default(),
            text: self.q.clone().unwrap_or_default(),
            conditions: self.conditions.clone(),
            ignores_case: self.ignore_case,
            since: self.since.map(|since| since.start(&zone)),
            until: self.until.map(|until| until.start(&zone)),
            hold: self.hold,
            zone,
            ..BatchFilter::default()
        };
        filter.checked()
    }

    pub fn query(&self) -> String {
        let Self { prefix, q, conditions, ignore_case, since, until, hold, tz } = self;
        let texts = [
            parameter("prefix", prefix),
            parameter("q", q),
            parameter("where", conditions),
            parameter("tz", tz),
            parameter("ignore_case", ignore_case.then_some(true)),
        ];
        texts.concat() + &parameter("since", since) + &parameter("until", until) + &parameter("hold", hold)
    }
}

impl FileOptions {
    pub fn filter(&self, batches: &BatchFilter) -> Result<FileFilter, Invalid> {
        let Self { min_size, max_size, blake3, .. } = *self;
        FileFilter { blake3, ..FileFilter::new(self.content_type.as_deref(), self.name.as_deref())? }
            .with_case_of(batches)
            .sized(min_size, max_size)
    }

    pub fn query(&self) -> String {
        let Self { content_type, name, min_size, max_size, blake3 } = self;
        let sizes = parameter("min_size", min_size) + &parameter("max_size", max_size);
        sizes + &parameter("type", content_type) + &parameter("name", name) + &parameter("blake3", blake3)
    }
}

pub fn warn_of(incomparable: &Incomparable) {
    for (name, count) in &incomparable.0 {
        let or_more = if *count >= limits::INCOMPARABLE as u64 { " or more" } else { "" };
        output::warn(&anyhow!("passed over {count}{or_more} whose {name} is of another kind"));
    }
}
