//! Scans of batches and files, and aggregates.

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    db::{Page, Paging},
    http::{
        Problem, Result, Shared,
        caller::Authenticated,
        params::{self, CollectionPath, Params, Segments},
        views::{FileView, select},
    },
    model::{Batch, BatchId, Condition, HoldName, Time, limits, quoted},
    search::{BatchFilter, FileFilter, FoundFile, Group, GroupBy, Order},
};

/// Declares a search's parameters: those that all searches share, then its own. serde cannot refuse unknown
/// parameters in a flattened struct.
macro_rules! search_params {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Deserialize, IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        pub struct $name {
            /// Only batches whose id starts with this.
            prefix: Option<String>,
            /// Only batches created at or after this time.
            #[param(value_type = Option<String>)]
            since: Option<Time>,
            /// Only batches created before this time.
            #[param(value_type = Option<String>)]
            until: Option<Time>,
            hold: Option<bool>,
            /// Only batches under the hold of this name.
            #[param(value_type = Option<String>)]
            held_by: Option<HoldName>,
            /// `key`, or `key` with one of `= != < <= > >= ^=` and a value. All must hold.
            #[serde(default, rename = "where")]
            #[param(value_type = Vec<String>)]
            conditions: Vec<Condition>,
            /// Of the batches. `id` by default.
            #[param(inline)]
            order: Option<Order>,
            $($own)*
            #[param(minimum = 1, maximum = 1000)]
            limit: Option<usize>,
            /// The `next_cursor` of the page before.
            cursor: Option<String>,
        }

        impl $name {
            fn batches(&self) -> Result<(BatchFilter, Paging)> {
                let Self { since, until, hold, order, .. } = *self;
                let prefix = self.prefix.as_deref().unwrap_or_default();
                let conditions = self.conditions.clone();
                let held_by = self.held_by.clone();
                let order = order.unwrap_or_default();
                let filter = BatchFilter { since, until, hold, held_by, order, ..BatchFilter::new(prefix, conditions)? };
                Ok((filter, params::paging(self.limit, self.cursor.clone())?))
            }
        }
    };
}

macro_rules! file_search_params {
    ($name:ident { $($own:tt)* }) => {
        search_params!($name {
            /// The start of the content type, such as `image/`.
            #[serde(rename = "type")]
            content_type: Option<String>,
            /// A pattern for the whole name, with `*` and `?`.
            name: Option<String>,
            min_size: Option<u64>,
            max_size: Option<u64>,
            $($own)*
        });

        impl $name {
            fn files(&self) -> Result<FileFilter> {
                Ok(FileFilter::new(self.content_type.clone(), self.name.as_deref(), self.min_size, self.max_size)?)
            }
        }
    };
}

search_params!(BatchSearch {
    /// Only these attributes.
    #[serde(default)]
    columns: Vec<String>,
});

file_search_params!(FileSearch {
    /// Only these attributes.
    #[serde(default)]
    columns: Vec<String>,
});

file_search_params!(AggregateSearch {
    /// `type`, `day` or an attribute's name. Write `attribute:type` for an attribute that is called `type` or `day`.
    group_by: Option<String>,
    /// Where days begin, such as `Asia/Shanghai` or `+08:00`. UTC by default.
    tz: Option<String>,
});

/// Find batches
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches", tag = "search", params(CollectionPath, BatchSearch),
    responses((status = 200, description = "The batches, without their files", body = Page<Batch>)),
)]
pub async fn find_batches(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(search): Params<BatchSearch>,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let (filter, paging) = search.batches()?;
    let columns = params::columns(&search.columns)?;
    let page = reader.batches(&filter, &paging).await?;
    Ok(Json(page.value.map(|batch| select(batch, columns.as_ref()))).into_response())
}

#[derive(Serialize, ToSchema)]
#[schema(as = FoundFile)]
struct FoundView<'a> {
    batch: &'a BatchId,
    #[serde(flatten)]
    file: FileView<'a>,
}

/// Find current files
///
/// `where` sees a file's attributes over its batch's.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/files", tag = "search", params(CollectionPath, FileSearch),
    responses((status = 200, description = "The files, by batch and then by name", body = Page<FoundView>)),
)]
pub async fn find_files(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(search): Params<FileSearch>,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let (batches, paging) = search.batches()?;
    let columns = params::columns(&search.columns)?;
    let page = reader.files((&batches, &search.files()?), &paging).await?;
    let items = page
        .items
        .iter()
        .map(|FoundFile { batch, entry }| FoundView { batch, file: FileView::new(entry, columns.as_ref()) });
    Ok(Json(Page { items: items.collect(), next_cursor: page.next_cursor.clone() }).into_response())
}

/// Count files and bytes
///
/// A page covers about 100,000 rows. Where it has a `next_cursor`, add up the pages' figures by `group`.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/aggregate", tag = "search", params(CollectionPath, AggregateSearch),
    responses((status = 200, description = "The groups", body = Page<Group>)),
)]
pub async fn aggregate(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(search): Params<AggregateSearch>,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let (batches, paging) = search.batches()?;
    let zone = search.tz.as_deref().map_or(Ok(TimeZone::UTC), time_zone)?;
    let group_by = match search.group_by.as_deref() {
        None => GroupBy::Nothing,
        Some("type") => GroupBy::Type,
        Some("day") => GroupBy::Day(zone),
        Some(name) => GroupBy::Attribute(name.strip_prefix("attribute:").unwrap_or(name).parse()?),
    };
    let paging = Paging { limit: search.limit.unwrap_or(limits::PAGE_ITEMS), ..paging };
    let page = reader.aggregate((&batches, &search.files()?), &group_by, &paging).await?;
    Ok(Json(&*page).into_response())
}

fn time_zone(text: &str) -> Result<TimeZone> {
    // A URL turns the + of an offset into a space.
    let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text.replace(' ', "+"));
    zone.map_err(|_| {
        Problem::invalid(format!("{} is not a time zone; write UTC, Asia/Shanghai or +08:00", quoted(text)))
    })
}
