//! Sweeping, health and metrics.

use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    http::{
        Problem, Result, Shared,
        caller::Caller,
        params::{Nothing, Params},
    },
    vault::{Sweep, SweepReport},
};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SweepParams {
    /// Only report what is due.
    dry_run: Option<bool>,
}

/// Expire and reclaim now
///
/// The server does the same in the background. This one is not throttled, and also compacts erased rows at once.
#[utoipa::path(
    post, path = "/v1/sweep", tag = "operations", params(SweepParams),
    responses((status = 200, description = "What was done", body = SweepReport)),
)]
pub async fn sweep(
    State(app): Shared,
    caller: Caller,
    Params(params): Params<SweepParams>,
) -> Result<Json<SweepReport>> {
    caller.require_operator()?;
    let sweep = Sweep { dry_run: params.dry_run == Some(true), erase_now: true, ..Sweep::default() };
    if !sweep.dry_run {
        crate::snapshot::clean_up(&app.vault).await?;
    }
    Ok(Json(app.vault.sweep(&sweep).await?))
}

#[derive(Serialize, ToSchema)]
pub struct Health {
    #[schema(example = "ok")]
    status: &'static str,
}

/// Ask whether the process is alive
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, description = "It is", body = Health)))]
pub async fn health(_: Params<Nothing>) -> Json<Health> {
    Json(Health { status: "ok" })
}

/// Ask whether the index and the pack store answer
///
/// A 503 says which does not.
#[utoipa::path(get, path = "/readyz", tag = "operations", security(()), responses((status = 200, description = "Both do", body = Health)))]
pub async fn readiness(State(app): Shared, _: Params<Nothing>) -> Result<Json<Health>> {
    match app.vault.probe().await {
        (Err(_), Err(_)) => {
            Err(Problem::unavailable("index_unavailable", "the index and the pack store are unavailable"))
        }
        (index, packs) => Ok(index.and(packs).map(|()| Json(Health { status: "ok" }))?),
    }
}

/// Read Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "In the OpenMetrics text format", body = String, content_type = "application/openmetrics-text", example = "batchvault_damaged_batches 0")),
)]
pub async fn metrics(State(app): Shared, caller: Caller, _: Params<Nothing>) -> Result<Response> {
    caller.require_operator()?;
    let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((kind, app.metrics.render(&app.vault).await).into_response())
}
