//! `batchvault status`.

use std::fmt::Display;

use bytesize::ByteSize;
use itertools::Itertools;
use jiff::SignedDuration;

use super::{
    client::Server,
    output::{Format, count, to_the_second},
};
use crate::vault;

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

fn known(figure: Option<impl Display>) -> String {
    figure.map_or("unknown".into(), |figure| figure.to_string())
}

fn age(seconds: u64) -> String {
    format!("{:#}", SignedDuration::from_secs(seconds.cast_signed()))
}

fn lines(status: &vault::Status) -> String {
    let backup = match status.has_repository {
        true if status.backup_age_seconds.is_some() && status.last_backup_at.is_none() => "none yet".into(),
        true => known(status.backup_age_seconds.zip(status.backup_lacking_files).map(|(seconds, lacking)| {
            let lacks =
                if lacking > 0 { format!("; the last lacks {}", count(lacking, "file")) } else { String::new() };
            format!("up to {} behind{lacks}", age(seconds))
        })),
        false => "none; start the server with --backup-to".into(),
    };
    let scrub = status.scrub_findings.map(|findings| match status.scrub_finished_at {
        Some(at) => format!("finished at {} with {}", to_the_second(at), count(findings, "finding")),
        None => "none has finished yet".into(),
    });
    let erasure = status.oldest_erasure_seconds.map(|seconds| match seconds {
        0 => "nothing waits".into(),
        _ => format!("the oldest has waited {}", age(seconds)),
    });
    let hooks =
        status.hook_behind.zip(status.hook_failed).map(|(behind, failed)| format!("{behind} behind, {failed} failed"));
    let short = if status.disk_is_short == Some(true) { ", which is short" } else { "" };
    let failing = status.workers.iter().filter(|worker| worker.failing_steps > 0).map(|worker| &worker.name).join(", ");
    let rows = [
        ("backups", backup),
        ("scrub", known(scrub)),
        ("damaged", known(status.damaged_batches.map(|batches| count(batches, "batch")))),
        ("erasure", known(erasure)),
        ("hooks", known(hooks)),
        ("disk", known(status.disk_free_bytes.map(|bytes| format!("{} free{short}", ByteSize(bytes))))),
        ("workers", if failing.is_empty() { "none is failing".into() } else { format!("failing: {failing}") }),
    ];
    rows.iter().map(|(name, text)| format!("{name:<8} {text}")).join("\n")
}

impl Status {
    pub async fn run(self) -> anyhow::Result<()> {
        let status = self.server.client()?.get("/v1/status").await?;
        self.format.print(&status, lines(&status))
    }
}
