//! Counts, bytes and sums under a filter, in groups.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    BatchFilter, FileFilter, Found, Measure, Search, check_plain_order, files::Stretch, files_subject,
    listing::Position, measure::Exact, plan::Subject, walk::Walk,
};
use crate::{
    db::{Paging, cursor},
    error::{Refusal, Result},
    model::{Actor, Batch, BatchId, CollectionName, ColumnName, File, Incomparable, Invalid, limits},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Of {
    #[default]
    Files,
    Batches,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum GroupBy {
    Attribute(ColumnName),
    Type,
    /// Of the batch's creation.
    Day,
    Month,
}

pub struct Aggregation {
    pub of: Of,
    pub group_by: Option<GroupBy>,
    pub measure: Option<ColumnName>,
}

/// Pages share no batch, so a group's figures add up across them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Group {
    /// Null without `group_by`, and for what lacks the attribute.
    #[schema(example = "image/jpeg")]
    pub group: Option<String>,
    /// The batches with a file in this group.
    pub batch_count: u64,
    pub file_count: u64,
    pub size: u64,
    #[serde(flatten)]
    #[schema(value_type = Measure)]
    pub measure: Option<Measure>,
}

impl TryFrom<String> for GroupBy {
    type Error = Invalid;

    fn try_from(text: String) -> std::result::Result<Self, Invalid> {
        Ok(match text.as_str() {
            "type" => Self::Type,
            "day" => Self::Day,
            "month" => Self::Month,
            name => Self::Attribute(name.strip_prefix("attribute:").unwrap_or(name).parse()?),
        })
    }
}

impl GroupBy {
    fn key(&self, batch: &Batch, file: Option<&File>, zone: &TimeZone) -> Option<String> {
        let day = || zone.to_datetime(batch.created_at.timestamp()).date();
        match self {
            Self::Attribute(name) => {
                file.and_then(|file| file.attributes.text(name)).or_else(|| batch.attributes.text(name)).map(Into::into)
            }
            Self::Type => file.map(|file| file.content_type.clone()),
            Self::Day => Some(day().to_string()),
            Self::Month => Some(day().strftime("%Y-%m").to_string()),
        }
    }
}

/// One page of groups, as it is added up.
struct Tally<'a> {
    aggregation: &'a Aggregation,
    filters: (&'a BatchFilter, &'a FileFilter),
    most_groups: usize,
    /// Each with the last batch that it has counted.
    groups: BTreeMap<Option<String>, (Group, Option<BatchId>)>,
    bytes: usize,
    examined_rows: usize,
    incomparable: Incomparable,
}

impl Tally<'_> {
    fn group(&mut self, key: Option<String>) -> &mut (Group, Option<BatchId>) {
        self.groups.entry(key).or_insert_with_key(|key| {
            self.bytes += key.as_ref().map_or(0, String::len);
            (Group { measure: self.aggregation.measure.as_ref().map(|_| Measure::default()), ..Group::default() }, None)
        })
    }

    fn count(&mut self, batch: &Batch, file: Option<&File>) -> &mut Group {
        let key = self.aggregation.group_by.as_ref().and_then(|by| by.key(batch, file, &self.filters.0.zone));
        let (group, last_batch) = self.group(key);
        if last_batch.as_ref() != Some(&batch.batch) {
            group.batch_count += 1;
            *last_batch = Some(batch.batch.clone());
        }
        group.file_count += file.map_or(batch.file_count, |_| 1);
        group.size += file.map_or(batch.size, |file| file.blob.size);
        group
    }

    fn add_batch(&mut self, batch: &Batch) {
        if !self.filters.0.finds(batch, &mut self.incomparable) {
            return;
        }
        let measured = self.aggregation.measure.as_ref().and_then(|name| Some((name, batch.attributes.text(name)?)));
        let measure = &mut self.count(batch, None).measure;
        let Some((name, text)) = measured else { return };
        match Exact::parse(&text) {
            Some(number) => measure.get_or_insert_default().add(number),
            None => self.incomparable.add(name, 1),
        }
        // A long number makes its group's figures as long.
        self.bytes += text.len().saturating_sub(100);
    }

    fn add_files(&mut self, stretch: &Stretch) {
        self.examined_rows += stretch.rows();
        let Some(reading) = &stretch.reading else { return };
        let entries: Vec<_> = stretch.matching(self.filters, &mut self.incomparable).collect();
        entries.into_iter().for_each(|entry| _ = self.count(&reading.batch, Some(&entry.file)));
        if reading.batch.file_count == 0 && self.filters.1.is_empty() {
            self.add_batch(&reading.batch);
        }
    }

    fn is_full(&self) -> bool {
        self.aggregation.group_by.is_some() && self.groups.len() >= self.most_groups
            || self.bytes > limits::PAGE_BYTES
            || self.examined_rows > limits::AGGREGATE_PAGE_ROWS
    }

    /// Returns the last position, if the page is full.
    async fn add_all_batches(&mut self, walk: &mut Walk<'_>) -> Result<Option<Position>> {
        while let Some(batches) = walk.next_batches().await? {
            for (position, batch) in batches {
                batch.iter().for_each(|batch| self.add_batch(batch));
                self.examined_rows += 1 + batch.map_or(0, |batch| batch.attributes.bytes() / super::BYTES_PER_ROW);
                if self.is_full() {
                    return Ok(Some(position));
                }
            }
        }
        Ok(None)
    }
}

impl Search {
    pub async fn aggregate(
        &self,
        actor: &Actor,
        collection: &CollectionName,
        filters @ (batches, files): (&BatchFilter, &FileFilter),
        aggregation @ Aggregation { of, group_by, measure }: &Aggregation,
        paging: &Paging,
    ) -> Result<Found<Group>> {
        check_plain_order(batches)?;
        let asks_for_files = !files.is_empty() || matches!(group_by, Some(GroupBy::Type));
        if *of == Of::Batches && asks_for_files {
            return Err(Refusal::Invalid.because("a count or a sum of whole batches takes no filter or group of files"));
        } else if *of == Of::Files && measure.is_some() {
            return Err(Refusal::Invalid.because("measure adds up an attribute of batches, so it needs of=batches"));
        }
        let row = self.begin(actor, collection, "totals").await?;
        let looks_at_attributes = !batches.conditions.is_empty() || matches!(group_by, Some(GroupBy::Attribute(_)));
        let reads_files = *of == Of::Files && (asks_for_files || looks_at_attributes);
        let subject = if reads_files { files_subject(files, &row) } else { Subject::Batches };
        let grouped_by = if let Some(GroupBy::Attribute(name)) = group_by { Some(name) } else { None };
        self.check_names(collection, measure.iter().chain(grouped_by).collect(), subject).await?;
        let list = batches.list_name("groups");
        let after = paging.position(&list)?;
        let mut walk = self.walk(collection, batches, subject, after.as_ref(), limits::PAGE_ITEMS).await?;
        let mut tally = Tally {
            aggregation,
            filters,
            most_groups: paging.limit,
            groups: BTreeMap::new(),
            bytes: 0,
            examined_rows: 0,
            incomparable: Incomparable::default(),
        };
        if group_by.is_none() {
            tally.group(None);
        }
        let last = match reads_files {
            true => self.add_all_files(collection, &mut walk, &mut tally).await?,
            false => tally.add_all_batches(&mut walk).await?,
        };
        let items = tally.groups.into_iter().map(|(key, (group, _))| Group { group: key, ..group }).collect();
        Ok(Found { items, next_cursor: last.map(|last| cursor(&list, &last)), incomparable: tally.incomparable })
    }

    async fn add_all_files(
        &self,
        collection: &CollectionName,
        walk: &mut Walk<'_>,
        tally: &mut Tally<'_>,
    ) -> Result<Option<Position>> {
        let mut unfinished = None;
        loop {
            let mut stretches = self.next_stretches(collection, tally.filters, walk, &mut unfinished).await?;
            if stretches.is_empty() {
                return Ok(None);
            }
            for stretch in stretches.drain(..) {
                tally.add_files(&stretch);
                if unfinished.is_none() && tally.is_full() {
                    return Ok(Some(stretch.position));
                }
            }
        }
    }
}
