//! Named holds.

use axum::{Json, extract::State, http::HeaderMap, response::Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::WriteHeaders;
use crate::{
    batches::{Chosen, Held, HoldChange, HoldInForce},
    db::Page,
    error::{Error, Refusal},
    http::{
        Problem, Result, Shared,
        body::Body,
        caller::Authenticated,
        conditional::precondition,
        params::{self, CollectionPath, CursorParams, Nothing, PageParams, Params, Segments},
        views::{BatchView, changed},
    },
    model::{BatchId, CollectionName, Condition, HoldName, Incomparable, Reason, json, limits},
    search::BatchFilter,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct BatchHoldPath {
    #[param(example = "claims")]
    collection: CollectionName,
    #[param(example = "CL-2026-0042")]
    batch: BatchId,
    #[param(example = "smith-v-acme")]
    name: HoldName,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct HoldPath {
    #[param(example = "claims")]
    collection: CollectionName,
    #[param(example = "smith-v-acme")]
    name: HoldName,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"reason": "Case 2026-CV-0042"}))]
struct HoldRequest {
    reason: Option<Reason>,
}

/// Put a batch under a hold
///
/// Nothing of the batch is erased while any hold stands.
#[utoipa::path(
    put, path = "/v1/collections/{collection}/batches/{batch}/holds/{name}", tag = "records", params(BatchHoldPath, WriteHeaders),
    request_body = Option<HoldRequest>, responses((status = 200, description = "The batch as it now is", body = BatchView)),
)]
pub async fn set_hold(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchHoldPath>,
    _: Params<Nothing>,
    body: Body,
) -> Result<Response> {
    let keeper = app.vault.as_keeper(&caller, &path.collection)?;
    let precondition = precondition(&body.headers);
    let HoldRequest { reason } = body.json_or_default("the hold").await?;
    Ok(changed(&app.vault, keeper.change_hold(path.batch, &path.name, &HoldChange::Set(reason), &precondition).await?)
        .await)
}

/// Release one hold of a batch
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/batches/{batch}/holds/{name}", tag = "records", params(BatchHoldPath, WriteHeaders),
    responses((status = 200, description = "The batch as it now is", body = BatchView)),
)]
pub async fn release_hold(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<BatchHoldPath>,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<Response> {
    let keeper = app.vault.as_keeper(&caller, &path.collection)?;
    Ok(changed(
        &app.vault,
        keeper.change_hold(path.batch, &path.name, &HoldChange::Release, &precondition(&headers)).await?,
    )
    .await)
}

/// Give `batches`, or else `prefix`, `where` or both.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"reason": "Case 2026-CV-0042", "where": ["policy=P-1881"]}))]
struct BulkHold {
    reason: Option<Reason>,
    /// Up to 10,000 ids.
    batches: Option<Vec<BatchId>>,
    /// The start of the ids. An empty one means all.
    prefix: Option<String>,
    /// Conditions, as in a search.
    #[serde(default, rename = "where", deserialize_with = "json::one_or_many")]
    #[schema(value_type = Vec<String>)]
    conditions: Vec<Condition>,
    /// Stands for `?cursor=`.
    cursor: Option<String>,
}

impl BulkHold {
    fn chosen(&mut self) -> Result<Chosen> {
        let is_search = self.prefix.is_some() || !self.conditions.is_empty();
        match self.batches.take() {
            Some(batches) if batches.len() > limits::BATCHES_HELD_AT_ONCE => {
                let error: Error = Refusal::TooLarge
                    .because(format!("one call may list at most {} batches", limits::BATCHES_HELD_AT_ONCE));
                Err(error.into())
            }
            Some(batches) if !is_search => Ok(Chosen::Listed(batches.into_iter().collect())),
            None if is_search => {
                let conditions = std::mem::take(&mut self.conditions);
                let prefix = self.prefix.take().unwrap_or_default();
                let BatchFilter { prefix, conditions, .. } =
                    BatchFilter { prefix, conditions, ..Default::default() }.checked()?;
                Ok(Chosen::Matching { prefix, conditions })
            }
            _ => Err(Problem::invalid("say what to hold: either batches, or prefix and where")),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct HeldMany {
    /// The batches and entries of the trash that are under the hold, whether or not they were before.
    held: u64,
    /// The listed ids that have no batch, live or in the trash. The others are held.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    missing: Vec<BatchId>,
    /// The ids that could not be held, since they have 32 other holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    full: Vec<BatchId>,
    #[serde(skip_serializing_if = "Incomparable::is_empty")]
    #[schema(required = false)]
    incomparable: Incomparable,
    /// Repeat the call with this until it is null.
    next_cursor: Option<String>,
}

/// Put many batches under a hold
///
/// It reaches those in the trash too. One call looks at 10,000 batches.
#[utoipa::path(
    post, path = "/v1/collections/{collection}/holds/{name}", tag = "records", params(HoldPath, CursorParams), request_body = BulkHold,
    responses((status = 200, description = "How many are held", body = HeldMany)),
)]
pub async fn hold_many(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<HoldPath>,
    Params(params): Params<CursorParams>,
    body: Body,
) -> Result<Json<HeldMany>> {
    let keeper = app.vault.as_keeper(&caller, &path.collection)?;
    let mut memory = app.vault.memory().for_work();
    let mut request: BulkHold = body.document("the hold", 4 * limits::MIB, &mut memory).await?;
    let chosen = request.chosen()?;
    let paging = params::paging(None, params.cursor.or(request.cursor))?;
    let Held { count, missing, full, incomparable, next_cursor } =
        keeper.hold_many(&path.name, &HoldChange::Set(request.reason), &chosen, &paging).await?;
    Ok(Json(HeldMany { held: count, missing, full, incomparable, next_cursor }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReleaseParams {
    /// Only from this id, live and in the trash.
    batch: Option<BatchId>,
    /// The `next_cursor` of the answer before.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ReleasedMany {
    released: u64,
    /// Repeat the call with this until it is null.
    next_cursor: Option<String>,
}

/// Release a hold everywhere
///
/// One call releases 10,000 batches. Their other holds stand.
#[utoipa::path(
    delete, path = "/v1/collections/{collection}/holds/{name}", tag = "records", params(HoldPath, ReleaseParams),
    responses((status = 200, description = "How many were released", body = ReleasedMany)),
)]
pub async fn release_many(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<HoldPath>,
    Params(params): Params<ReleaseParams>,
) -> Result<Json<ReleasedMany>> {
    let keeper = app.vault.as_keeper(&caller, &path.collection)?;
    let chosen = match params.batch {
        Some(batch) => Chosen::Listed([batch].into()),
        None => Chosen::Matching { prefix: String::new(), conditions: Vec::new() },
    };
    let released =
        keeper.hold_many(&path.name, &HoldChange::Release, &chosen, &params::paging(None, params.cursor)?).await?;
    Ok(Json(ReleasedMany { released: released.count, next_cursor: released.next_cursor }))
}

/// List the holds in force
///
/// `?held_by=` on a search gives the batches of one.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/holds", tag = "records", params(CollectionPath, PageParams),
    responses((status = 200, description = "By name", body = Page<HoldInForce>)),
)]
pub async fn list_holds(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(path): Segments<CollectionPath>,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<HoldInForce>>> {
    Ok(Json(app.vault.holds(&caller, &path.collection, &params.paging()?).await?))
}
