//! Takes file names out of a log. An entry loses its whole detail, which the chain covers only by a salted hash, and
//! the redaction's own event keeps the rest of what that said.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{Log, LogName, listing::detail_of};
use crate::{
    db::Write,
    error::Result,
    model::{Address, Detail, Event, FileName, Seq},
    schema::{EntryRow, LOG, LOG_BY_BATCH},
};

const ROWS_AT_ONCE: usize = 128;
/// One write blanks entries of about this size in all.
const WRITE_BYTES: usize = 4 << 20;
/// One event answers for entries of about this size in all.
const EVENT_BYTES: usize = 256 << 10;

/// Some of a batch's entries that name files.
#[derive(Default)]
pub struct Named {
    entries: Vec<(Seq, EntryRow, Detail)>,
    pub bytes: usize,
    /// The last entry that was looked at, if there may be more after it.
    pub more_after: Option<Seq>,
}

impl Log {
    /// Finds the entries after this one that have a wanted name, those of the outbox included.
    pub async fn entries_naming(
        &self,
        address: &Address,
        is_wanted: impl Fn(&FileName) -> bool,
        after: Seq,
    ) -> Result<Named> {
        let log = LogName::from(&address.collection);
        let last = self.checkpoint(&log).await?.seq;
        let mut named = Named::default();
        let mut scan = self.db.scan(LOG_BY_BATCH.of(&log).under(&address.batch).all().after(&after).through(&last));
        while !scan.is_finished() && named.more_after.is_none() {
            let listed = scan.take(ROWS_AT_ONCE).await?;
            let last = listed.last().map(|(seq, ())| *seq);
            for (seq, row) in self.entries(&log, listed).await? {
                let detail = detail_of(&row)?;
                if detail.all_names().any(&is_wanted) {
                    named.bytes += row.bytes();
                    named.entries.push((seq, row, detail));
                }
            }
            named.more_after = last.filter(|_| named.bytes > WRITE_BYTES);
        }
        Ok(named)
    }
}

impl Named {
    pub fn names(&self) -> impl Iterator<Item = &FileName> {
        self.entries.iter().flat_map(|(.., detail)| detail.all_names())
    }

    /// Blanks those that have one of these names. It returns copies of `redaction` that answer for them, at least one.
    pub fn blank(&self, write: &mut Write, log: &LogName, names: &BTreeSet<FileName>, redaction: &Event) -> Vec<Event> {
        let mut events = Vec::new();
        let mut event = redaction.clone();
        let mut bytes = 0;
        for (seq, row, detail) in
            self.entries.iter().filter(|(.., detail)| detail.all_names().any(|name| names.contains(name)))
        {
            let remains = without(detail, names).map(|rest| serde_json::to_string(&rest).expect("it is plain data"));
            write.put(LOG.of(log).at(seq), &EntryRow { detail: None, remains, ..row.clone() });
            if row.detail.is_none() {
                continue;
            } else if bytes > EVENT_BYTES {
                events.push(std::mem::replace(&mut event, redaction.clone()));
                bytes = 0;
            }
            bytes += row.bytes();
            event.record.facts.blanked.push(*seq);
            let said = detail.kept.iter().chain([(seq, detail)]);
            event.detail.kept.extend(said.filter_map(|(seq, detail)| Some((*seq, without(detail, names)?))));
        }
        events.push(event);
        events
    }
}

/// Returns `None` where nothing is left.
fn without(detail: &Detail, names: &BTreeSet<FileName>) -> Option<Detail> {
    let others = detail.names.iter().filter(|name| !names.contains(*name)).cloned().collect_vec();
    let reason = detail.reason.clone();
    (!others.is_empty() || reason.is_some()).then(|| Detail { names: others, reason, ..Detail::default() })
}
