//! Scans of batches and files, and aggregates.

use axum::{
    Json,
    extract::State,
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    db::{Page, Paging},
    http::{
        Result, Shared,
        caller::Authenticated,
        params::{self, CollectionPath, PageParams, Params, Segments},
        sheets::{self, BatchSheet, ListFormat},
        views::{FoundView, select},
    },
    model::{AnnotationCondition, Batch, ColumnName, Condition, Digest, HoldName, Moment, limits, time_zone},
    search::{Aggregation, AttributeInUse, BatchFilter, FileFilter, Found, Group, GroupBy, Of, Order},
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
            /// Only batches whose id, or any attribute's value, starts with this, ignoring case and width.
            q: Option<String>,
            /// Only batches created at or after this time.
            #[param(value_type = Option<String>)]
            since: Option<Moment>,
            /// Only batches created before this time.
            #[param(value_type = Option<String>)]
            until: Option<Moment>,
            hold: Option<bool>,
            /// Only batches under the hold of this name.
            #[param(value_type = Option<String>)]
            held_by: Option<HoldName>,
            /// `key`, or `key` with one of `= != < <= > >= ^= ~=` and a value. All must hold.
            #[serde(default, rename = "where")]
            #[param(value_type = Vec<String>)]
            conditions: Vec<Condition>,
            /// Makes `=`, `!=`, `^=` and a file's `name` ignore case and width.
            ignore_case: Option<bool>,
            /// Where days begin, such as `Asia/Shanghai` or `+08:00`. UTC by default.
            tz: Option<String>,
            /// Of the batches: `id`, `newest`, or in a list of batches `attribute:NAME` or `attribute:-NAME`.
            #[param(value_type = Option<String>, example = "id")]
            order: Option<Order>,
            $($own)*
            #[param(minimum = 1, maximum = 1000)]
            limit: Option<usize>,
            /// The `next_cursor` of the page before.
            cursor: Option<String>,
        }

        impl $name {
            fn batches(&self) -> Result<(BatchFilter, Paging)> {
                let zone = time_zone(self.tz.as_deref())?;
                let filter = BatchFilter {
                    prefix: self.prefix.clone().unwrap_or_default(),
                    text: self.q.clone().unwrap_or_default(),
                    since: self.since.map(|since| since.start(&zone)),
                    until: self.until.map(|until| until.start(&zone)),
                    hold: self.hold,
                    held_by: self.held_by.clone(),
                    conditions: self.conditions.clone(),
                    ignores_case: self.ignore_case == Some(true),
                    zone,
                    order: self.order.clone().unwrap_or_default(),
                };
                Ok((filter.checked()?, params::paging(self.limit, self.cursor.clone())?))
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
            /// Only files with this content. It scans, unless the policy's `index_content` is on.
            #[param(value_type = Option<String>)]
            blake3: Option<Digest>,
            /// `kind`, or a condition on a top-level field of an annotation, such as `ocr.text~=invoice`. All must hold.
            #[serde(default)]
            #[param(value_type = Vec<String>)]
            annotation: Vec<AnnotationCondition>,
            $($own)*
        });

        impl $name {
            fn files(&self, batches: &BatchFilter) -> Result<FileFilter> {
                let Self { min_size, max_size, blake3, .. } = *self;
                let by_name = FileFilter::new(self.content_type.as_deref(), self.name.as_deref())?.with_case_of(batches);
                Ok(FileFilter { blake3, ..by_name.sized(min_size, max_size)?.annotated(self.annotation.clone())? })
            }
        }
    };
}

search_params!(BatchSearch {
    /// Only these attributes.
    #[serde(default)]
    columns: Vec<String>,
    /// `csv` gives every batch that matches in one answer, or the first `limit` of them.
    #[param(inline)]
    format: Option<ListFormat>,
});

file_search_params!(FileSearch {
    /// Only these attributes, and the same of each file's batch as `batch_attributes`.
    #[serde(default)]
    columns: Vec<String>,
});

file_search_params!(AggregateSearch {
    /// With `batches`, `where` and `group_by` see only a batch's own attributes. `files` by default.
    #[param(inline)]
    of: Option<Of>,
    /// `type`, `day`, `month` or an attribute's name. Write `attribute:type` for an attribute with one of those names.
    #[param(value_type = Option<String>)]
    group_by: Option<GroupBy>,
    /// An attribute to add up. It needs `of=batches`.
    #[param(value_type = Option<String>)]
    measure: Option<ColumnName>,
});

/// Find batches
#[utoipa::path(
    get, path = "/v1/collections/{collection}/batches", tag = "search", params(CollectionPath, BatchSearch),
    responses((status = 200, description = "The batches, without their files", content((Found<Batch> = "application/json"), (String = "text/csv")))),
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
    if search.format == Some(ListFormat::Csv) {
        let sheet = BatchSheet::new(reader, filter, columns).await?;
        let file_name = format!("{}.csv", collection.as_str());
        return Ok(sheets::send(&app.vault, &file_name, sheet, paging.cursor, search.limit).await?);
    }
    let page = reader.batches(&filter, &paging).await?;
    Ok(Json(page.value.map(|batch| select(batch.clone(), columns.as_ref()))).into_response())
}

/// Find current files
///
/// `where` sees a file's attributes over its batch's.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/files", tag = "search", params(CollectionPath, FileSearch),
    responses((status = 200, description = "The files, by batch and then by name", body = Found<FoundView>)),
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
    let page = reader.files((&batches, &search.files(&batches)?), columns.as_ref(), &paging).await?;
    Ok(Json(page.value.map(|found| FoundView::new(found, columns.as_ref()))).into_response())
}

/// Count batches, files and bytes, and add up an attribute
///
/// A page covers about 100,000 rows. Where it has a `next_cursor`, add up the pages' figures by `group`.
#[utoipa::path(
    get, path = "/v1/collections/{collection}/aggregate", tag = "search", params(CollectionPath, AggregateSearch),
    responses((status = 200, description = "The groups", body = Found<Group>)),
)]
pub async fn aggregate(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(search): Params<AggregateSearch>,
) -> Result<Response> {
    let reader = app.vault.as_reader(&caller, &collection)?;
    let (batches, paging) = search.batches()?;
    let files = search.files(&batches)?;
    let aggregation =
        Aggregation { of: search.of.unwrap_or_default(), group_by: search.group_by, measure: search.measure };
    let paging = Paging { limit: search.limit.unwrap_or(limits::PAGE_ITEMS), ..paging };
    let page = reader.aggregate((&batches, &files), &aggregation, &paging).await?;
    Ok(Json(&*page).into_response())
}

/// List the attributes that batches have
#[utoipa::path(
    get, path = "/v1/collections/{collection}/attributes", tag = "search", params(CollectionPath, PageParams),
    responses((status = 200, description = "By name", body = Page<AttributeInUse>)),
)]
pub async fn list_attributes(
    State(app): Shared,
    Authenticated(caller): Authenticated,
    Segments(CollectionPath { collection }): Segments<CollectionPath>,
    Params(params): Params<PageParams>,
) -> Result<Json<Page<AttributeInUse>>> {
    Ok(Json(app.vault.as_reader(&caller, &collection)?.attributes(&params.paging()?).await?))
}
