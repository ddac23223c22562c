//! Several batches in one answer.

use std::{ops::Range, sync::Arc};

use axum::{
    extract::State,
    http::{HeaderMap, Method},
    response::Response,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::Binary;
use crate::{
    batches::{At, Layout, Query, Reading, Selection},
    bundle::{Format, Names},
    error::{self, Error, Missing},
    http::{
        App, Result, Shared,
        answer::{self, Rest},
        body::Body,
        caller::Authenticated,
        download::Attachment,
        params::{CollectionPath, Params, Segments},
        views::{BatchView, rendered},
    },
    memory::Reserved,
    model::{BatchId, CollectionName, ColumnName, Columns, FileName, ReadKind, Version, json, limits},
    vault::AsReader,
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"items": [{"batch": "CL-2026-0042"}, {"batch": "CL-2026-0043", "names": ["photos/front.jpg"]}]}))]
pub struct Multiget {
    #[serde(deserialize_with = "json::bounded")]
    items: Vec<MultigetItem>,
    /// Only these attributes.
    columns: Option<Vec<ColumnName>>,
    #[serde(default)]
    #[schema(inline)]
    format: MultigetFormat,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct MultigetItem {
    batch: BatchId,
    #[schema(value_type = Option<u64>)]
    version: Option<Version>,
    /// Only these files. Without it, all.
    names: Option<Vec<FileName>>,
}

#[derive(Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum MultigetFormat {
    #[default]
    Json,
    Zip,
    Tar,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MultigetParams {
    /// For an archive, as in that of one batch.
    #[param(inline)]
    names: Option<Names>,
}

/// Both lists are in the order of the request.
#[derive(Serialize, ToSchema)]
struct MultigetAnswer<'a> {
    items: Vec<BatchView<'a>>,
    missing: Vec<Missing>,
}

/// Get several batches at once
///
/// As JSON, or as an archive with a folder per batch. An archive with anything missing is a 404 that lists it.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/multiget", tag = "batches", params(CollectionPath, MultigetParams), request_body = Multiget,
    responses((status = 200, description = "The batches", content((MultigetAnswer = "application/json"), (Binary = "application/zip"), (Binary = "application/x-tar")))),
)]
pub async fn multiget(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(MultigetParams { names }): Params<MultigetParams>,
    body: Body,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let memory = app.vault.memory();
    let mut parsing = memory.for_work();
    let Multiget { items, columns, format } =
        body.document("the multiget", limits::DOCUMENT_BYTES, &mut parsing).await?;
    if columns.as_ref().is_some_and(|columns| columns.len() > limits::COLUMNS) {
        return Err(error::Refusal::TooLarge
            .because(format!("columns may name at most {} attributes", limits::COLUMNS))
            .into());
    }
    let query = |MultigetItem { batch, version, names }| Query {
        batch,
        at: version.map_or(At::Current, At::Version),
        files: names.map_or(Selection::All, Selection::named),
    };
    let queries = Query::hold(memory, items.into_iter().map(query).collect())?;
    drop(parsing);
    match format {
        MultigetFormat::Zip => as_archive(&app, &reader, &collection, queries, (Format::Zip, names)).await,
        MultigetFormat::Tar => as_archive(&app, &reader, &collection, queries, (Format::Tar, names)).await,
        MultigetFormat::Json => {
            let columns = Arc::new(columns.map(Columns::from_iter));
            let mut parts = Parts { reader, queries, columns, answered: 0..0, has_items: false, missing: Vec::new() };
            Ok(answer::json(&app.vault, parts.advance().await?, parts).await?)
        }
    }
}

async fn as_archive(
    app: &App,
    reader: &AsReader,
    collection: &CollectionName,
    queries: Reserved<Vec<Query>>,
    (format, names): (Format, Option<Names>),
) -> Result<Response> {
    let mut missing = Vec::new();
    let readings =
        reader.read_many(&queries, ReadKind::Archive).await?.map(|outcomes| found(&queries, outcomes, &mut missing));
    if !missing.is_empty() {
        return Err(Error::Missing(missing).into());
    }
    let download =
        reader.download(queries.into_value(), readings, Layout::Folders(format, names.unwrap_or_default())).await?;
    let file_name = &format!("{}.{}", collection.as_str(), format.extension());
    Attachment { content_type: format.content_type(), file_name, pinned_url: None }
        .send(app, download, &Method::POST, &HeaderMap::new())
        .await
}

/// Returns the readings that there are, and lists all that is not there.
fn found(queries: &[Query], outcomes: Vec<error::Result<Reading>>, missing: &mut Vec<Missing>) -> Vec<Reading> {
    let sort = |(Query { batch, at, .. }, outcome): (&Query, error::Result<Reading>)| {
        let version = if let At::Version(version) = at { Some(*version) } else { None };
        match &outcome {
            Ok(reading) => missing.extend(reading.missing.iter().map(|file| Missing { version, ..file.clone() })),
            Err(_) => missing.push(Missing { batch: batch.clone(), version, name: None }),
        }
        outcome.ok()
    };
    queries.iter().zip(outcomes).filter_map(sort).collect()
}

/// Renders the JSON answer a part at a time, since the attributes of many batches can outgrow any budget.
struct Parts {
    reader: AsReader,
    queries: Reserved<Vec<Query>>,
    columns: Arc<Option<Columns>>,
    /// The queries of the last part.
    answered: Range<usize>,
    has_items: bool,
    missing: Vec<Missing>,
}

impl Rest for Parts {
    fn has_more(&self) -> bool {
        self.answered.end < self.queries.len()
    }

    async fn advance(&mut self) -> error::Result<Reserved<Vec<u8>>> {
        // The first call has them all, so that their number is checked. Later ones ask for a little more than last fitted.
        let start = self.answered.end;
        let end = if start == 0 { usize::MAX } else { start + 2 * self.answered.len() }.min(self.queries.len());
        let Reserved { value: outcomes, reservation } =
            self.reader.read_many(&self.queries[start..end], ReadKind::Metadata).await?;
        self.answered = start..start + outcomes.len();
        let readings = found(&self.queries[start..], outcomes, &mut self.missing);
        let missing = (!self.has_more()).then(|| std::mem::take(&mut self.missing));
        let columns = self.columns.clone();
        let follows_items = self.has_items;
        self.has_items |= !readings.is_empty();
        let size = readings.iter().map(|reading| 1 + reading.files.entries.len()).sum();
        let render = move |text: &mut Vec<u8>| {
            text.extend_from_slice(if start == 0 { br#"{"items":["# } else { b"" });
            for (position, Reading { batch, files, .. }) in readings.iter().enumerate() {
                text.extend((follows_items || position > 0).then_some(b','));
                serde_json::to_writer(&mut *text, &BatchView::new(batch, &files.entries, Option::as_ref(&columns)))?;
            }
            if let Some(missing) = missing {
                text.extend_from_slice(br#"],"missing":"#);
                serde_json::to_writer(&mut *text, &missing)?;
                text.push(b'}');
            }
            Ok(())
        };
        Ok(reservation.holding(rendered(size, render).await))
    }
}
