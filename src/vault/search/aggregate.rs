//! Counts and bytes under a filter, in groups.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    BatchFilter, FileFilter,
    files::{Stretch, matches},
    walk::Position,
};
use crate::{
    model::{Actor, CollectionName, ColumnName, File, limits},
    vault::{Batch, Page, Paging, Result, Vault, cursor::cursor},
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
struct Groups(BTreeMap<Option<String>, (Group, Option<Position>)>);

impl Groups {
    fn add(&mut self, key: Option<String>, position: &Position, file_count: u64, size: u64) {
        let (group, last_batch) = self.0.entry(key).or_default();
        if last_batch.as_ref() != Some(position) {
            group.batch_count += 1;
            *last_batch = Some(position.clone());
        }
        group.file_count += file_count;
        group.size += size;
    }
}

impl Vault {
    pub async fn aggregate(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        (batches, files): (&BatchFilter, &FileFilter),
        group_by: &GroupBy,
        paging: &Paging,
    ) -> Result<Page<Group>> {
        self.begin_search(actor, collection, "totals").await?;
        let list = batches.list_name("groups");
        let after = paging.position(&list)?;
        let mut walk = self.walk(collection, batches, batches.facet_for_files(), after, limits::PAGE_ITEMS).await?;
        let heads_suffice =
            files.is_empty() && batches.conditions.is_empty() && matches!(group_by, GroupBy::Nothing | GroupBy::Day(_));
        let (mut groups, mut examined, mut unfinished) = (Groups::default(), 0, None);
        if matches!(group_by, GroupBy::Nothing) {
            groups.0.entry(None).or_default();
        }
        let last = 'page: loop {
            let mut stretches = Vec::new();
            if !heads_suffice {
                stretches = self.next_stretches(collection, &mut walk, &mut unfinished).await?;
            } else if let Some(step) = walk.next().await? {
                if let Some(batch) = &step.batch {
                    groups.add(group_by.key(batch, None), &step.position, batch.file_count, batch.size);
                }
                stretches.push(Stretch { position: step.position, reading: None });
            }
            if stretches.is_empty() {
                break None;
            }
            for Stretch { position, reading } in stretches {
                if let Some(reading) = &reading {
                    let (batch, entries) = (&reading.batch, &reading.files.entries);
                    for entry in entries.iter().filter(|entry| matches(batches, files, reading, entry)) {
                        groups.add(group_by.key(batch, Some(&entry.file)), &position, 1, entry.file.blob.size);
                    }
                    if batch.file_count == 0 && files.is_empty() && batches.accepts(&batch.attributes, None) {
                        groups.add(group_by.key(batch, None), &position, 0, 0);
                    }
                    examined += entries.len();
                }
                let has_its_groups = groups.0.len() >= paging.limit && !matches!(group_by, GroupBy::Nothing);
                if unfinished.is_none() && (has_its_groups || examined + walk.examined > limits::AGGREGATE_PAGE_ROWS) {
                    break 'page Some(position);
                }
            }
        };
        let items = groups.0.into_iter().map(|(key, (group, _))| Group { group: key, ..group }).collect();
        Ok(Page { items, next_cursor: last.map(|position| cursor(&list, &position)) })
    }
}
