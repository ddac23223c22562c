//! `batchvault rm` and `batchvault redact`.

use anyhow::anyhow;
use reqwest::Method;
use serde_json::json;

use super::{
    client::{Place, Server},
    output::{self, Format, count},
};
use crate::{
    batches::{Redacted, Redaction},
    http::urls,
    model::{AnnotationKind, ColumnName, FileName, Reason},
};

#[derive(clap::Args)]
pub struct Remove {
    #[arg(value_name = "COLLECTION/BATCH")]
    place: Place,
    /// Only these files, which earlier versions keep
    #[arg(value_name = "NAME")]
    names: Vec<FileName>,
    /// Erase for good: the batch with what the trash has under its id, or the files from every version
    #[arg(long)]
    purge: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

impl Remove {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { place, names, purge, format, server } = self;
        let client = server.client()?;
        let batch = place.batch()?;
        let url = place.batch_url()?;
        if names.is_empty() {
            client.delete(&format!("{url}?purge={purge}")).await?;
            let done = if purge { "erased" } else { "deleted" };
            return format.print(&json!({done: batch}), format_args!("{done} {}", batch.as_str()));
        } else if !purge {
            let answer = client.write(Method::PATCH, &url, Some(&json!({"remove": names}))).await?;
            return format.print_version(answer, format!("removed {}", count(names.len() as u64, "file"))).await;
        }
        for name in names {
            let answer = client.delete(&(urls::file(&place.collection, batch, &name) + "?purge=true")).await?;
            format.print_version(answer, format!("erased {}", name.as_str())).await?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Redact {
    #[arg(value_name = "COLLECTION/BATCH")]
    place: Place,
    /// An attribute of the batch or of its files; repeat it for several
    #[arg(long = "attribute", group = "what", value_name = "NAME")]
    attributes: Vec<ColumnName>,
    /// A kind of annotation, which processors then do not write again; repeat it for several
    #[arg(long = "annotation", group = "what", value_name = "KIND")]
    annotations: Vec<AnnotationKind>,
    /// The name of an erased file, or '*' for all of them; repeat it for several
    #[arg(long = "name", group = "what", value_name = "NAME")]
    names: Vec<FileName>,
    /// For the audit trail, so leave out what is being redacted
    #[arg(long, value_name = "TEXT")]
    reason: Option<Reason>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    server: Server,
}

impl Redact {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { place, attributes, annotations, names, reason, format, server } = self;
        let redaction = Redaction {
            attributes: attributes.into_iter().collect(),
            annotations: annotations.into_iter().collect(),
            names: names.into_iter().collect(),
            reason,
        };
        let answer = server.client()?.write(Method::POST, &(place.batch_url()? + "/redact"), Some(&redaction)).await?;
        let redacted: Redacted = answer.json().await?;
        for name in &redacted.unknown_attributes {
            output::warn(&anyhow!("nothing in this batch has had an attribute {name}; letter case counts"));
        }
        if redacted.blanked == 0 && !redaction.names.is_empty() {
            output::warn(&anyhow!("no event of this batch has such a name; letter case counts"));
        }
        let version = redacted.version.map(|version| format!(", as version {version}")).unwrap_or_default();
        format.print(&redacted, format_args!("redacted{version}; {} blanked", count(redacted.blanked, "event")))
    }
}
