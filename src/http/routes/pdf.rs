//! A batch as one PDF.

use axum::{
    extract::State,
    http::{HeaderValue, header},
    response::Response,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Binary, ChosenFiles};
use crate::{
    batches::{Query, Selection},
    error,
    http::{
        App, Problem, Result, Shared,
        answer::{self, Rest},
        body::Body,
        caller::Authenticated,
        download::{Showing, disposition},
        params::{self, BatchPath, Params, Segments},
    },
    media,
    memory::Reserved,
    model::{BatchId, FileName, Time, Version},
    previews::Binding,
    vault::AsReader,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PdfParams {
    #[param(value_type = Option<u64>)]
    version: Option<Version>,
    /// Picks the version that was current at this time.
    #[param(value_type = Option<String>)]
    at: Option<Time>,
    /// Only these files. One that is missing is a 404.
    #[serde(default)]
    #[param(value_type = Vec<String>)]
    name: Vec<FileName>,
}

impl Rest for Binding {
    fn has_more(&self) -> bool {
        self.has_more()
    }

    async fn advance(&mut self) -> error::Result<Reserved<Vec<u8>>> {
        Box::pin(self.advance()).await
    }
}

/// Download a batch as one PDF
///
/// In name order, with a bookmark for each file. A file that cannot be shown gets a page that says so.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/pdf", tag = "batches", params(BatchPath, PdfParams),
    responses((status = 200, description = "It is made as it is sent, so it has no length", body = Binary, content_type = "application/pdf")),
)]
pub async fn get_pdf(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(BatchPath { collection, batch }): Segments<BatchPath>,
    Params(params): Params<PdfParams>,
) -> Result<Response> {
    send(&app, &app.vault.as_reader(&caller, &collection)?, batch, params).await
}

/// Download more files as one PDF than a URL can name
#[utoipa::path(
    post, path = "/v1/collections/{collection}/batches/{batch}/pdf", tag = "batches", params(BatchPath, PdfParams),
    request_body = ChosenFiles,
    responses((status = 200, description = "As from a GET", body = Binary, content_type = "application/pdf")),
)]
pub async fn post_pdf(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(BatchPath { collection, batch }): Segments<BatchPath>,
    Params(mut params): Params<PdfParams>,
    body: Body,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    params.name.extend(ChosenFiles::read(&app, body).await?);
    send(&app, &reader, batch, params).await
}

async fn send(app: &App, reader: &AsReader, batch: BatchId, params: PdfParams) -> Result<Response> {
    let saved_as = HeaderValue::try_from(disposition(Showing::Inline, &format!("{}.pdf", batch.as_str())));
    let query = Query { batch, at: params::at(params.version, params.at)?, files: Selection::of(params.name) };
    let (binding, start) = reader.bind(&query).await?;
    let mut response = answer::texts(&app.vault, media::PDF, start, binding).await?;
    response.headers_mut().insert(header::CONTENT_DISPOSITION, saved_as.map_err(|_| Problem::internal())?);
    Ok(response)
}
