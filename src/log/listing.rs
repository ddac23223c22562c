//! The audit trail: a log's entries under a filter, newest first.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{Log, LogName};
use crate::{
    db::{Page, PageBudget, Paging, cursor},
    error::{Error, Result},
    model::{Action, BatchId, Detail, FileName, Record, Seq, Time, fold, identity_of},
    schema::{EntryRow, LOG, LOG_BLOCK, LOG_BLOCKS, LOG_BY_BATCH},
};

const ROWS_AT_ONCE: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct Entry {
    #[schema(value_type = u64, example = 1042)]
    pub seq: Seq,
    #[serde(flatten)]
    pub record: Record,
    #[serde(flatten)]
    pub written: Detail,
    /// The server's own words. An export has them as `note`.
    pub detail: Option<String>,
    /// A redaction has taken some of its names.
    pub redacted: bool,
}

pub(super) fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|_| Error::damaged_index("an entry of the log cannot be decoded"))
}

/// Returns as much of an entry's detail as is left.
pub(super) fn detail_of(row: &EntryRow) -> Result<Detail> {
    row.detail.as_deref().or(row.remains.as_deref()).map_or(Ok(Detail::default()), parse)
}

impl Entry {
    fn new(seq: Seq, row: &EntryRow) -> Result<Self> {
        let mut record: Record = parse(&row.record)?;
        Ok(Self {
            seq,
            detail: record.facts.note.take(),
            record,
            redacted: row.detail.is_none(),
            written: Detail { kept: Default::default(), ..detail_of(row)? },
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub batch: Option<BatchId>,
    pub name: Option<FileName>,
    /// A token's name or a person, or whom it acted for.
    pub actor: Option<String>,
    /// A part of either name, folded.
    pub who: Option<String>,
    pub action: Option<Action>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl EventFilter {
    fn accepts(&self, Entry { record, written, .. }: &Entry) -> bool {
        let is_actor = |name: &String| {
            identity_of(name) == identity_of(&record.actor) || Some(name) == record.on_behalf_of.as_ref()
        };
        let is_named = |part: &String| {
            let actor = record.facts.person.as_ref().map_or(&*record.actor, |person| &person.name);
            [actor].into_iter().chain(record.on_behalf_of.as_deref()).any(|name| fold(name).contains(part))
        };
        self.action.is_none_or(|action| action == record.action)
            && self.overlaps(record.at, record.at)
            && self.actor.as_ref().is_none_or(is_actor)
            && self.who.as_ref().is_none_or(is_named)
            && self.name.as_ref().is_none_or(|wanted| record.facts.has_more_names || written.names.contains(wanted))
    }

    fn overlaps(&self, earliest: Time, latest: Time) -> bool {
        self.since.is_none_or(|since| since <= latest) && self.until.is_none_or(|until| earliest < until)
    }
}

/// Some entries, newest first, and the number that the next ones are below.
struct Stretch {
    rows: Vec<(Seq, EntryRow)>,
    rest_before: Option<Seq>,
}

impl Log {
    /// It leaves the events that have no number yet to the caller.
    pub async fn page(&self, log: &LogName, filter: &EventFilter, paging: &Paging) -> Result<Page<Entry>> {
        let mut rest_before = Some(paging.position("log")?.unwrap_or(Seq::MAX));
        let mut budget = PageBudget::new(paging);
        let mut items = Vec::new();
        while let Some(before) = rest_before.filter(|_| !budget.is_spent()) {
            let stretch = self.stretch(log, filter, before).await?;
            rest_before = stretch.rest_before;
            budget.examine(ROWS_AT_ONCE);
            for (seq, row) in stretch.rows {
                if budget.is_full() {
                    rest_before = Some(seq + 1);
                    break;
                }
                let entry = Entry::new(seq, &row)?;
                if filter.accepts(&entry) {
                    budget.add(row.bytes());
                    items.push(entry);
                }
            }
        }
        Ok(Page { items, next_cursor: rest_before.map(|before| cursor("log", &before)) })
    }

    async fn stretch(&self, log: &LogName, filter: &EventFilter, mut before: Seq) -> Result<Stretch> {
        let is_full = |rows: usize| rows == ROWS_AT_ONCE;
        if let Some(batch) = &filter.batch {
            let listed = LOG_BY_BATCH.of(log).under(batch).all().before(&before);
            let listed = self.db.scan(listed).backward().take(ROWS_AT_ONCE).await?;
            let rest_before = listed.last().filter(|_| is_full(listed.len())).map(|(seq, ())| *seq);
            return Ok(Stretch { rows: self.entries(log, listed).await?, rest_before });
        }
        if filter.since.or(filter.until).is_some() {
            let blocks = LOG_BLOCKS.of(log).all().before(&before.div_ceil(LOG_BLOCK));
            let blocks = self.db.scan(blocks).backward().take(ROWS_AT_ONCE).await?;
            let Some((block, _)) = blocks.iter().find(|(_, row)| filter.overlaps(row.earliest, row.latest)) else {
                let rest_before = blocks.last().filter(|_| is_full(blocks.len())).map(|(block, _)| block * LOG_BLOCK);
                return Ok(Stretch { rows: Vec::new(), rest_before });
            };
            before = before.min((block + 1) * LOG_BLOCK);
        }
        let rows = self.db.scan(LOG.of(log).all().before(&before)).backward().take(ROWS_AT_ONCE).await?;
        Ok(Stretch { rest_before: rows.last().map(|(seq, _)| *seq).filter(|seq| *seq > 1), rows })
    }

    pub(super) async fn entries(&self, log: &LogName, listed: Vec<(Seq, ())>) -> Result<Vec<(Seq, EntryRow)>> {
        let table = LOG.of(log);
        let rows = self.db.get(listed.iter().map(|(seq, ())| table.at(seq)).collect::<Vec<_>>()).await?;
        let found = listed.into_iter().zip(rows).map(|((seq, ()), row)| Some((seq, row?)));
        found.collect::<Option<_>>().ok_or_else(|| Error::damaged_index(format_args!("an entry of {log} is missing")))
    }
}
