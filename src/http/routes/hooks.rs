//! How the operator's hooks are doing.

use axum::{Json, extract::State};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    db::Page,
    hooks::{HookStatus, Replay},
    http::{
        Result, Shared,
        body::Body,
        caller::Authenticated,
        params::{Nothing, PageParams, Params, Segments},
    },
    model::HookName,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct HookPath {
    #[param(example = "ocr")]
    name: HookName,
}

/// List this server's hooks
///
/// A webhook or a processor has an item for each of its collections.
#[utoipa::path(
    get, path = "/v1/hooks", tag = "integration", params(PageParams),
    responses((status = 200, description = "By name and collection", body = Page<HookStatus>)),
)]
pub async fn list_hooks(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<HookStatus>>> {
    let operator = app.vault.as_operator(&caller)?;
    let paging = params.paging()?;
    let position = |status: &HookStatus| (status.name.clone(), status.collection.clone());
    let last = paging.position("hooks")?;
    let mut statuses = operator.hooks().statuses().await?;
    statuses.retain(|status| Some(position(status)) > last);
    Ok(Json(Page::cut(statuses, &paging, "hooks", position)))
}

/// Run a webhook or a processor again from an entry of the log
///
/// A processor tries again what has failed, and still skips what has its annotation.
#[utoipa::path(
    post, path = "/v1/hooks/{name}/replay", tag = "integration", params(HookPath), request_body = Replay,
    responses((status = 200, description = "Where it now is", body = HookStatus)),
)]
pub async fn replay_hook(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(HookPath { name }): Segments<HookPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Json<HookStatus>> {
    let operator = app.vault.as_operator(&caller)?;
    Ok(Json(operator.replay_hook(&name, body.json("the replay").await?).await?))
}
