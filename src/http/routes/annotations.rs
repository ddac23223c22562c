//! One annotation of one file.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{WriteHeaders, files::VersionParams};
use crate::{
    http::{
        Result, Shared, answer,
        body::Body,
        caller::Authenticated,
        conditional::precondition,
        params::{Nothing, Params, Segments},
    },
    model::{Annotation, AnnotationKind, BatchId, CollectionName, FileName, limits},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct AnnotationPath {
    #[param(example = "claims")]
    collection: CollectionName,
    #[param(example = "CL-2026-0042")]
    batch: BatchId,
    #[param(example = "ocr")]
    kind: AnnotationKind,
    #[param(example = "photos/front.jpg")]
    name: FileName,
}

/// Get an annotation of a file
///
/// A 404 says so if its processor has failed.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/annotations/{kind}/{*name}", tag = "integration", params(AnnotationPath, VersionParams),
    responses((status = 200, description = "The object as it was stored", body = Annotation)),
)]
pub async fn get_annotation(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(AnnotationPath { collection, batch, kind, name }): Segments<AnnotationPath>,
    Params(params): Params<VersionParams>,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let annotation = reader.annotation(&params.query(batch, name)?, &kind).await?;
    Ok(answer::json(&app.vault, annotation.map(|annotation| annotation.as_str().into()), ()).await?)
}

/// Annotate a current file
///
/// It makes no version, and what it replaces is gone for good. `If-Match` takes the file's ETag, and
/// `If-None-Match: *` stores it only if the file has none of this kind.
#[utoipa::path(
    put, path = "/v1/collections/{collection}/batches/{batch}/annotations/{kind}/{*name}", tag = "integration", params(AnnotationPath, WriteHeaders),
    request_body = Annotation, responses((status = 204, description = "It is stored")),
)]
pub async fn put_annotation(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(AnnotationPath { collection, batch, kind, name }): Segments<AnnotationPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<StatusCode> {
    let annotator = app.vault.as_annotator(&caller, &collection)?;
    let precondition = precondition(&body.headers);
    let mut memory = app.vault.memory().for_work();
    let annotation = body.document("the annotation", limits::ANNOTATION_BYTES, &mut memory).await?;
    annotator.annotate((batch, &name), (&kind, Some(&annotation)), &precondition).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Delete an annotation of a current file
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/batches/{batch}/annotations/{kind}/{*name}", tag = "integration", params(AnnotationPath, WriteHeaders),
    responses((status = 204, description = "It is gone for good, even under a hold")),
)]
pub async fn delete_annotation(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(AnnotationPath { collection, batch, kind, name }): Segments<AnnotationPath>,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<StatusCode> {
    let annotator = app.vault.as_annotator(&caller, &collection)?;
    annotator.annotate((batch, &name), (&kind, None), &precondition(&headers)).await?;
    Ok(StatusCode::NO_CONTENT)
}
