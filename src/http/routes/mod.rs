//! Every route, one file a topic.

mod annotations;
mod archives;
mod backups;
mod batches;
mod changes;
mod collections;
mod counters;
mod events;
mod files;
mod history;
mod holds;
mod hooks;
mod links;
mod multiget;
mod operations;
mod pdf;
mod roles;
mod search;
mod session;
mod sessions;
mod sign_in;
mod snapshots;
mod thumbnails;
mod tokens;
mod trash;
mod tus;
mod uploads;

use std::sync::Arc;

use serde::Deserialize;
use utoipa::{IntoParams, OpenApi, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

use super::{App, Problem, Result, body::Body, openapi::Outline};
use crate::model::{FileName, json, limits};

pub fn all() -> OpenApiRouter<Arc<App>> {
    OpenApiRouter::with_openapi(Outline::openapi())
        .routes(routes!(
            uploads::add_files,
            uploads::replace_files,
            batches::get_batch,
            batches::change_batch,
            batches::delete_batch
        ))
        .routes(routes!(uploads::create_batch, search::find_batches))
        .routes(routes!(archives::get_archive, archives::post_archive))
        .routes(routes!(pdf::get_pdf, pdf::post_pdf))
        .routes(routes!(multiget::multiget))
        .routes(routes!(history::list_versions))
        .routes(routes!(history::file_history))
        .routes(routes!(files::get_file, files::put_file, files::delete_file))
        .routes(routes!(thumbnails::get_thumbnail))
        .routes(routes!(search::find_files))
        .routes(routes!(search::aggregate))
        .routes(routes!(search::list_attributes))
        .routes(routes!(history::preview_purge))
        .routes(routes!(batches::redact))
        .routes(routes!(trash::list_trash))
        .routes(routes!(trash::restore_from_trash))
        .routes(routes!(trash::erase_from_trash))
        .routes(routes!(holds::set_hold, holds::release_hold))
        .routes(routes!(holds::hold_many, holds::release_many))
        .routes(routes!(holds::list_holds))
        .routes(routes!(events::list_events))
        .routes(routes!(events::export_events))
        .routes(routes!(events::get_checkpoint))
        .routes(routes!(events::list_store_events))
        .routes(routes!(events::export_store_events))
        .routes(routes!(events::get_store_checkpoint))
        .routes(routes!(changes::list_changes))
        .routes(routes!(annotations::get_annotation, annotations::put_annotation, annotations::delete_annotation))
        .routes(routes!(hooks::list_hooks))
        .routes(routes!(hooks::replay_hook))
        .routes(routes!(counters::add_to_counters, counters::get_counters, counters::clear_counters))
        .routes(routes!(collections::list_collections))
        .routes(routes!(
            collections::get_collection,
            collections::put_collection,
            collections::change_collection,
            collections::delete_collection
        ))
        .merge(tus::routes())
        .routes(routes!(tokens::create_token, tokens::list_tokens))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(tokens::rotate_token))
        .routes(routes!(links::create_link))
        .routes(routes!(session::sign_in, session::get_session, session::sign_out))
        .routes(routes!(session::list_own_collections))
        .routes(routes!(session::list_own_logs))
        .routes(routes!(sign_in::sign_in_methods))
        .routes(routes!(sign_in::begin_sign_in))
        .routes(routes!(sign_in::finish_sign_in))
        .routes(routes!(sessions::list_sessions, sessions::end_sessions))
        .routes(routes!(sessions::end_session))
        .routes(routes!(roles::list_roles))
        .routes(routes!(roles::set_role, roles::get_role, roles::delete_role))
        .routes(routes!(snapshots::take_snapshot, snapshots::list_snapshots))
        .routes(routes!(snapshots::delete_snapshot))
        .routes(routes!(backups::take_backup, backups::list_backups))
        .routes(routes!(backups::adopt_repository))
        .routes(routes!(backups::restore_batch))
        .routes(routes!(operations::sweep))
        .routes(routes!(operations::scrub))
        .routes(routes!(operations::status))
        .routes(routes!(operations::health))
        .routes(routes!(operations::readiness))
        .routes(routes!(operations::metrics))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"names": ["photos/front.jpg"]}))]
struct ChosenFiles {
    #[serde(deserialize_with = "json::bounded")]
    #[schema(min_items = 1)]
    names: Vec<FileName>,
}

impl ChosenFiles {
    async fn read(app: &super::App, body: Body) -> Result<Vec<FileName>> {
        let memory = &mut app.vault.memory().for_work();
        let Self { names } = body.document("the list of names", limits::DOCUMENT_BYTES, memory).await?;
        if names.is_empty() { Err(Problem::invalid("names must have at least one file")) } else { Ok(names) }
    }
}

/// Describes a body of raw bytes.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "only the OpenAPI document uses it")]
struct Binary(Vec<u8>);

/// Describes the headers that every write to a batch takes.
#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "kebab-case")]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only the OpenAPI document uses it")]
struct WriteHeaders {
    /// Write only if the ETag is this one: the batch's version, or on a file's route its BLAKE3.
    if_match: Option<String>,
    /// `*` writes only if there is nothing yet.
    if_none_match: Option<String>,
    /// A repeat within 24 hours gets the first answer, and is applied once.
    idempotency_key: Option<String>,
    /// The person to record in the audit trail, beside the token's name.
    on_behalf_of: Option<String>,
}
