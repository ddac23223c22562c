//! Sweeping, scrubbing, health and metrics.

use axum::{
    Json,
    extract::State,
    http::header,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    backup::{Scope, ScrubReport},
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Authenticated,
        params::{Nothing, Params},
    },
    maintenance::{SweepReport, Urgency},
    vault::{Readiness, Status},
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
/// The server does the same in the background. This one is not throttled, and does at once all the erasure, repacking
/// and compaction that waits. What fails is in `failures`, and stops nothing else.
#[utoipa::path(
    post, path = "/v1/sweep", tag = "operations", params(SweepParams),
    responses((status = 200, description = "What was done", body = SweepReport)),
)]
pub async fn sweep(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<SweepParams>,
) -> Result<Json<SweepReport>> {
    let urgency = if params.dry_run == Some(true) { Urgency::DryRun } else { Urgency::Now };
    Ok(Json(app.vault.as_operator(&caller)?.sweep(urgency).await?))
}

/// Scrub now, and heal from the backups
///
/// It reads every stored byte of a batch, a collection or the store, and answers when it has finished.
#[utoipa::path(
    post, path = "/v1/scrub", tag = "operations", request_body = Option<Scope>,
    responses((status = 200, description = "What it found", body = ScrubReport)),
)]
pub async fn scrub(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    body: Body,
) -> Result<Json<ScrubReport>> {
    let operator = app.vault.as_operator(&caller)?;
    Ok(Json(operator.scrub_now(body.json_or_default("the scrub").await?).await?))
}

#[derive(Serialize, ToSchema)]
pub struct Health {
    #[schema(example = "ok")]
    status: &'static str,
}

/// Ask whether the process is alive
///
/// A 503 means that its index has failed and cannot mend itself, so it should be restarted.
#[utoipa::path(get, path = "/healthz", tag = "operations", security(()), responses((status = 200, description = "It is", body = Health)))]
pub async fn health(State(app): Shared, _: Params<Nothing>) -> Result<Json<Health>> {
    match app.vault.failure() {
        Some(_) => {
            Err(Problem::unavailable("index_unavailable", "the index has failed; the server's log has the cause"))
        }
        None => Ok(Json(Health { status: "ok" })),
    }
}

/// Ask whether the index and the pack store answer, and the disk has room
///
/// A 503 says which does not.
#[utoipa::path(get, path = "/readyz", tag = "operations", security(()), responses((status = 200, description = "All is well", body = Health)))]
pub async fn readiness(State(app): Shared, _: Params<Nothing>) -> Result<Json<Health>> {
    let Readiness { index, packs, disk } = app.vault.readiness().await;
    if index.is_err() && packs.is_err() {
        return Err(Problem::unavailable("index_unavailable", "the index and the pack store are unavailable"));
    }
    index.and(packs)?;
    disk.map_err(|_| Problem::unavailable("disk_full", "the disk is too full for uploads"))?;
    Ok(Json(Health { status: "ok" }))
}

/// See how backups, scrubs, erasure, hooks and the disk are doing
#[utoipa::path(get, path = "/v1/status", tag = "operations", responses((status = 200, description = "The figures to alert on", body = Status)))]
pub async fn status(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
) -> Result<Json<Status>> {
    Ok(Json(app.vault.as_monitor(&caller)?.status().await))
}

/// Read Prometheus metrics
#[utoipa::path(
    get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "In the OpenMetrics text format", body = String, content_type = "application/openmetrics-text", example = "batchvault_damaged_batches 0")),
)]
pub async fn metrics(State(app): Shared, Authenticated(caller): Authenticated, _: Params<Nothing>) -> Result<Response> {
    let monitor = app.vault.as_monitor(&caller)?;
    let kind = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    Ok((kind, app.metrics.render(&monitor).await).into_response())
}
