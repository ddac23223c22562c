//! Holds a batch from the past against what has happened to its id since.

use itertools::Itertools;

use super::{BatchRestorer, Parcel, history::Redactions};
use crate::{
    batches::Mutation,
    db::Paging,
    error::{Refusal, Result},
    log::{EventFilter, LogName},
    model::{Action, Address, Record, limits},
    schema::EndedLifeRow,
};

const ADVICE: &str = "restore it under another id with --as";

/// What the log says has been taken from a batch since its copy was made.
#[derive(Default)]
pub struct Since {
    pub redactions: Redactions,
    pub purged_files: u64,
    pub was_erased: bool,
}

impl Since {
    pub fn warnings(&self) -> Vec<String> {
        let attributes = self.redactions.attributes.iter().map(ToString::to_string);
        let redacted = attributes.chain(self.redactions.annotations.iter().map(ToString::to_string)).join(", ");
        let warnings = [
            (self.was_erased, "the batch had been erased or purged since, and is back".to_owned()),
            (self.purged_files > 0, format!("files that were purged since may be back: {}", self.purged_files)),
            (!redacted.is_empty(), format!("it stays without what was redacted: {redacted}")),
        ];
        warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
    }
}

impl BatchRestorer {
    /// Visits the records of a batch, newest first.
    async fn for_each_record(&self, address: &Address, mut visit: impl FnMut(Record)) -> Result<()> {
        let log = LogName::from(&address.collection);
        self.log.catch_up(&log).await?;
        let filter = EventFilter { batch: Some(address.batch.clone()), ..EventFilter::default() };
        let mut paging = Paging { limit: limits::PAGE_ITEMS, cursor: None };
        loop {
            let page = self.log.page(&log, &filter, &paging).await?;
            page.items.into_iter().for_each(|entry| visit(entry.record));
            paging.cursor = page.next_cursor;
            if paging.cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// It goes by the id that the batch had. A redaction that made the copy's own last version changes nothing again.
    pub(super) async fn since(&self, parcel: &Parcel) -> Result<Since> {
        let version = Some(parcel.history.life.version);
        let made_at = parcel.history.versions.get(&parcel.history.life.version).map(|row| row.clock.unwrap_or(row.at));
        let mut since = Since::default();
        let visit = |record: Record| match record.action {
            _ if record.version < version && record.at < parcel.taken_at => {}
            Action::Redact if record.version == version && Some(record.at) == made_at => {}
            Action::Redact => {
                since.redactions.attributes.extend(record.facts.attributes_removed);
                since.redactions.annotations.extend(record.facts.annotations_removed);
            }
            Action::Purge if record.version != version => since.purged_files += 1,
            Action::Erase => since.was_erased = true,
            _ => {}
        };
        self.for_each_record(&Address::new(parcel.collection.clone(), parcel.batch.clone()), visit).await?;
        Ok(since)
    }

    /// Fails unless the id has no live batch, and none of the history's numbers stands for anything else in it.
    pub(super) async fn check_free(&self, mutation: &Mutation, parcel: &Parcel) -> Result<()> {
        let address = &mutation.address;
        let batch = &address.batch;
        let life = &parcel.history.life;
        let conflict = |what: String| Err(Refusal::Conflict.because(format!("{what}; {ADVICE}")));
        if mutation.head.life.is_some() {
            return conflict(format!("there is a batch {batch}, which a restore never replaces"));
        }
        let last_shared = life.last_version_up_to(mutation.head.last_version);
        let is_own = parcel.store == self.store && parcel.collection == address.collection && parcel.batch == *batch;
        if let Some(version) = last_shared.filter(|_| !is_own) {
            // Two histories that made one version in the same microsecond are the same up to there.
            let row = parcel.history.versions.get(&version);
            let mut is_same = false;
            let visit = |record: Record| {
                is_same |=
                    record.version == Some(version) && row.is_some_and(|row| row.clock.unwrap_or(row.at) == record.at);
            };
            self.for_each_record(address, visit).await?;
            if !is_same {
                return conflict(format!("another use of the id {batch} has taken the number of version {version}"));
            }
        }
        if mutation.kept_lives().any(|other| other.first_version == life.first_version) {
            return conflict(format!("the batch {batch} is in the trash, and batchvault trash restore brings it back"));
        } else if mutation.ended.values().any(|row| matches!(row, EndedLifeRow::Erased { .. })) {
            return Err(Refusal::Busy.because(format!("the batch {batch} is still being erased")));
        }
        Ok(())
    }
}
