//! The feed.

use std::time::Duration;

use axum::{
    Json,
    extract::{FromRequestParts, State},
    http::request::Parts,
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    http::{
        Problem, Result, Shared,
        caller::Authenticated,
        params::{self, CollectionPath, Params, Segments},
    },
    log::{After, ChangePage, FeedQuery},
    model::{Epoch, limits},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FeedParams {
    /// The `last_seq` of the answer before, or `now` to start at the end. 0 by default.
    #[param(value_type = Option<String>, example = "0")]
    after: Option<After>,
    /// The `epoch` of the answer before. It is a 409 if the store has been restored since.
    #[param(value_type = Option<String>)]
    epoch: Option<Epoch>,
    /// 100 by default.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
    /// Holds an empty answer for up to this many seconds, until there is a change.
    #[param(minimum = 0, maximum = 30)]
    wait: Option<f64>,
}

/// Follow a collection's changes
///
/// A reader that passes `last_seq` back as `after` gets every change once, oldest first.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/changes", tag = "integration", params(CollectionPath, FeedParams),
    responses((status = 200, description = "The next changes", body = ChangePage)),
)]
pub async fn list_changes(
    State(app): Shared,
    mut request: Parts,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(FeedParams { after, epoch, limit, wait }): Params<FeedParams>,
) -> Result<Json<ChangePage>> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let wait = Duration::try_from_secs_f64(wait.unwrap_or(0.0)).ok().filter(|wait| *wait <= limits::LONGEST_FEED_WAIT);
    let wait = wait.ok_or_else(|| {
        Problem::invalid(format!("wait must be from 0 to {} seconds", limits::LONGEST_FEED_WAIT.as_secs()))
    })?;
    let query =
        FeedQuery { after: after.unwrap_or(After::Entry(0)), epoch, limit: params::paging(limit, None)?.limit, wait };
    let page = reader.changes(&query, &app.stopping).await?;
    if !wait.is_zero() {
        // The token may have been revoked meanwhile.
        let Authenticated(caller) = Authenticated::from_request_parts(&mut request, &app).await?;
        app.vault.as_reader(&caller, &collection)?;
    }
    Ok(Json(page))
}
