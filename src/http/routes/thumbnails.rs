//! Thumbnails and screen-size previews.

use axum::{
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Binary;
use crate::{
    batches::{Query, Selection},
    http::{
        Problem, Result, Shared,
        caller::Authenticated,
        conditional::{etag, is_unmodified},
        params::{self, FilePath, Params, Segments},
    },
    model::{ReadKind, Time, Version, limits},
    previews::Shot,
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ThumbnailParams {
    /// The longer side, in pixels. 256 by default. Only a PDF is enlarged.
    #[param(minimum = 16, maximum = 4096)]
    size: Option<u32>,
    /// Of a TIFF or a PDF, counted from 1.
    #[param(minimum = 1)]
    page: Option<u32>,
    #[param(value_type = Option<u64>)]
    version: Option<Version>,
    /// Picks the version that was current at this time.
    #[param(value_type = Option<String>)]
    at: Option<Time>,
}

/// Get a picture, a page or a video's poster as a JPEG
///
/// For JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC and PDF; for video and other pictures where the server has ffmpeg or
/// vips. Anything else is a 415.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches/{batch}/thumbnails/{*name}", tag = "files", params(FilePath, ThumbnailParams),
    responses((status = 200, description = "The right way up", body = Binary, content_type = "image/jpeg"), (status = 304, description = "Not modified")),
)]
pub async fn get_thumbnail(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(FilePath { collection, batch, name }): Segments<FilePath>,
    Params(params): Params<ThumbnailParams>,
    headers: HeaderMap,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let side = params.size.unwrap_or(256);
    let page = params.page.unwrap_or(1);
    let sides = limits::THUMBNAIL_SIDES;
    if !sides.contains(&side) {
        return Err(Problem::invalid(format!("size must be from {} to {}", sides.start(), sides.end())));
    }
    let query = Query { batch, at: params::at(params.version, params.at)?, files: Selection::Named(vec![name]) };
    let reading = reader.read(&query, ReadKind::Thumbnail).await?.into_value();
    let shot = Shot { content: reading.files.entries[0].file.blob.blake3, side, page };
    let tag = shot.to_string();
    if is_unmodified(&headers, &tag)? {
        return Ok((StatusCode::NOT_MODIFIED, [etag(tag)]).into_response());
    }
    let jpeg = reader.thumbnail(&reading, shot).await?;
    Ok(([etag(tag)], [(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response())
}
