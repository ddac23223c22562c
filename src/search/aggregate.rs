//! Counts and bytes under a filter, in groups.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    BatchFilter, FileFilter, Search,
    files::{Stretch, matching},
    walk::Position,
};
use crate::{
    batches::Reading,
    db::{Page, Paging, cursor},
    error::Result,
    model::{Actor, Attributes, Batch, CollectionName, ColumnName, File, limits},
};

#[derive(Clone, Debug)]
pub enum GroupBy {
    Nothing,
    Attribute(ColumnName),
    Type,
    /// Of the batch's creation.
    Day(TimeZone),
}

/// Pages share no batch, so a group's figures add up across them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Group {
    /// Null without `group_by`, and for files that lack the attribute.
    #[schema(example = "image/jpeg")]
    pub group: Option<String>,
    /// The batches with a file in this group.
    pub batch_count: u64,
    pub file_count: u64,
    pub size: u64,
}

impl GroupBy {
    fn key(&self, batch: &Batch, file: Option<&File>) -> Option<String> {
        match self {
            Self::Nothing => None,
            Self::Attribute(name) => {
                file.and_then(|file| file.attributes.text(name)).or_else(|| batch.attributes.text(name)).map(Into::into)
            }
            Self::Type => file.map(|file| file.content_type.clone()),
            Self::Day(zone) => Some(zone.to_datetime(batch.created_at.timestamp()).date().to_string()),
        }
    }
}

#[derive(Default)]
struct Groups {
    /// Each with the last batch that it has counted.
    by_key: BTreeMap<Option<String>, (Group, Option<Position>)>,
    key_bytes: usize,
}

impl Groups {
    fn add(&mut self, key: Option<String>, position: &Position, file_count: u64, size: u64) {
        let key_bytes = key.as_ref().map_or(0, String::len);
        let (group, last_batch) = self.by_key.entry(key).or_default();
        if last_batch.is_none() {
            self.key_bytes += key_bytes;
        }
        if last_batch.as_ref() != Some(position) {
            group.batch_count += 1;
            *last_batch = Some(position.clone());
        }
        group.file_count += file_count;
        group.size += size;
    }

    fn add_files(
        &mut self,
        filters: (&BatchFilter, &FileFilter),
        by: &GroupBy,
        position: &Position,
        reading: &Reading,
    ) {
        let batch = &reading.batch;
        for entry in matching(filters, reading) {
            self.add(by.key(batch, Some(&entry.file)), position, 1, entry.file.blob.size);
        }
        if batch.file_count == 0 && filters.1.is_empty() && filters.0.accepts(&batch.attributes, None) {
            self.add(by.key(batch, None), position, 0, 0);
        }
    }
}

impl Search {
    pub async fn aggregate(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filters @ (batches, files): (&BatchFilter, &FileFilter),
        group_by: &GroupBy,
        paging: &Paging,
    ) -> Result<Page<Group>> {
        self.begin(actor, collection, "totals").await?;
        let list = batches.list_name("groups");
        let after = paging.position(&list)?;
        let mut walk = self.walk(collection, batches, batches.facet_for_files(), after, limits::PAGE_ITEMS).await?;
        let is_grouped = !matches!(group_by, GroupBy::Nothing);
        let heads_suffice =
            files.is_empty() && batches.conditions.is_empty() && matches!(group_by, GroupBy::Nothing | GroupBy::Day(_));
        let mut groups = Groups::default();
        let mut examined = 0;
        let mut unfinished = None;
        if !is_grouped {
            groups.by_key.entry(None).or_default();
        }
        let last = 'page: loop {
            let mut stretches = self.memory.for_work().holding(Vec::new());
            if !heads_suffice {
                stretches = self.next_stretches(collection, &mut walk, &mut unfinished).await?;
            } else if let Some(step) = walk.next().await? {
                if let Some((address, life)) = &step.found {
                    let batch = life.batch(address, Attributes::default());
                    groups.add(group_by.key(&batch, None), &step.position, batch.file_count, batch.size);
                }
                stretches.push(Stretch { position: step.position, reading: None });
            }
            if stretches.is_empty() {
                break None;
            }
            for Stretch { position, reading } in stretches.drain(..) {
                reading.iter().for_each(|reading| groups.add_files(filters, group_by, &position, reading));
                examined += 1 + reading.map_or(0, |reading| reading.files.entries.len());
                let is_full =
                    is_grouped && groups.by_key.len() >= paging.limit || groups.key_bytes > limits::PAGE_BYTES;
                if unfinished.is_none() && (is_full || examined > limits::AGGREGATE_PAGE_ROWS) {
                    break 'page Some(position);
                }
            }
        };
        let items = groups.by_key.into_iter().map(|(key, (group, _))| Group { group: key, ..group }).collect();
        Ok(Page { items, next_cursor: last.map(|position| cursor(&list, &position)) })
    }
}
