//! The web page's own session. It is a cookie that scripts cannot read.

use std::{collections::BTreeSet, time::Duration};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    access::{Caller, Holder, NewSession},
    db::Page,
    http::{
        App, Result, Shared,
        caller::{Authenticated, COOKIE, cookie},
        params::{Nothing, PageParams, Params},
    },
    model::{CollectionName, GroupName, Person, Right, Role, Scope, Time},
};

#[derive(Serialize, ToSchema)]
#[schema(as = Caller)]
pub struct CallerView {
    /// A token's name, or a person's readable one.
    #[schema(example = "claims-system")]
    name: String,
    /// Where it has any right.
    collections: BTreeSet<Scope>,
    /// Those that it has anywhere. A person has those of each role in that role's collections alone.
    rights: BTreeSet<Right>,
    created_at: Option<Time>,
    expires_at: Option<Time>,
    last_used_at: Option<Time>,
    /// This and the next two are null for a token.
    person: Option<Person>,
    groups: Option<BTreeSet<GroupName>>,
    roles: Option<Vec<Role>>,
}

impl CallerView {
    fn new(caller: &Caller) -> Self {
        let permissions = || caller.holder.permissions();
        let view = Self {
            name: caller.actor.name.to_string(),
            collections: permissions().flat_map(|permission| permission.collections).cloned().collect(),
            rights: permissions().flat_map(|permission| permission.rights).copied().collect(),
            created_at: None,
            expires_at: caller.expires_at(),
            last_used_at: None,
            person: None,
            groups: None,
            roles: None,
        };
        match &caller.holder {
            Holder::Token(token) => {
                Self { created_at: Some(token.created_at), last_used_at: token.last_used_at, ..view }
            }
            Holder::Person(member) => Self {
                name: member.person.name.clone(),
                person: Some(member.person.clone()),
                groups: Some(member.groups.clone()),
                roles: Some(member.roles.clone()),
                ..view
            },
        }
    }
}

/// Sign the web page in with a token or a JWT
///
/// Sets an HttpOnly, SameSite cookie. The session ends after 12 hours, after an idle time, and with what began it. A write
/// made with it must carry `X-Requested-With`.
#[utoipa::path(post, path = "/v1/session", tag = "access", responses((status = 200, description = "Who is calling", body = CallerView)))]
pub async fn sign_in(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<Response> {
    let session = app.vault.credentials().sessions.begin(&caller).await?;
    Ok(([session_cookie(&app, &session, &headers)], Json(CallerView::new(&caller))).into_response())
}

/// Ask who is calling
#[utoipa::path(get, path = "/v1/session", tag = "access", responses((status = 200, description = "With their rights", body = CallerView)))]
pub async fn get_session(Authenticated(caller): Authenticated, _: Params<Nothing>) -> Json<CallerView> {
    Json(CallerView::new(&caller))
}

#[derive(Serialize, ToSchema)]
pub struct OwnCollection {
    #[schema(example = "claims")]
    collection: CollectionName,
}

/// Name the collections that the caller has a right in
///
/// It serves those who may upload or audit, but not read. The right `metrics` does not count.
#[utoipa::path(
    get, path = "/v1/session/collections", tag = "access", params(PageParams),
    responses((status = 200, description = "By name", body = Page<OwnCollection>)),
)]
pub async fn list_own_collections(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<OwnCollection>>> {
    let names = app.vault.collection_names(&caller, &params.paging()?).await?;
    Ok(Json(names.map(|collection| OwnCollection { collection })))
}

/// Name the collections whose log the caller may read
///
/// A log outlives its collection, so the deleted ones are here too.
#[utoipa::path(
    get, path = "/v1/session/logs", tag = "audit", params(PageParams),
    responses((status = 200, description = "By name", body = Page<OwnCollection>)),
)]
pub async fn list_own_logs(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<OwnCollection>>> {
    let names = app.vault.log_names(&caller, &params.paging()?).await?;
    Ok(Json(names.map(|collection| OwnCollection { collection })))
}

/// Sign the web page out
///
/// The session ends on every server, so a copy of its cookie is worth nothing.
#[utoipa::path(delete, path = "/v1/session", tag = "access", responses((status = 204, description = "The cookie is cleared")))]
pub async fn sign_out(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    _: Params<Nothing>,
    headers: HeaderMap,
) -> Result<Response> {
    if let Some(secret) = cookie(&headers, COOKIE) {
        app.vault.credentials().sessions.sign_out(&caller.actor, &secret).await?;
    }
    let cleared = session_cookie(&app, &NewSession { secret: String::new(), lifetime: Duration::ZERO }, &headers);
    Ok((StatusCode::NO_CONTENT, [cleared], [("clear-site-data", "\"cache\"")]).into_response())
}

pub fn session_cookie(app: &App, session: &NewSession, request: &HeaderMap) -> (header::HeaderName, String) {
    let is_on_secure_page = request.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let secure = if is_on_secure_page || app.options.is_https(request) { "; Secure" } else { "" };
    let NewSession { secret, lifetime } = session;
    let seconds = lifetime.as_secs();
    (header::SET_COOKIE, format!("{COOKIE}={secret}; Path=/v1; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}"))
}
