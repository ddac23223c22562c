//! Chains a log anew after a repair has dropped some of its rows. No entry moves, and the log says what was done.

use std::collections::BTreeSet;

use super::{
    Log, LogName,
    chain::Claims,
    listing::parse,
    sequencer::{Tail, lost},
};
use crate::{
    error::Result,
    model::{Action, Actor, Event, Record},
    schema::LOG,
    throttle::Throttle,
};

const WRITE_BYTES: usize = 1 << 20;

impl Log {
    /// Returns what it has told the log, if the chain was broken. No server may be running.
    pub async fn mend(&self, log: &LogName) -> Result<Option<String>> {
        let Some(fault) = self.verify(log, &Throttle::default()).await? else { return Ok(None) };
        let now = self.clock.now();
        let end = self.head(log).await?.seq;
        let mut tail = Tail::new(log, None);
        let mut unexplained = BTreeSet::new();
        let mut entries = self.db.scan(LOG.of(log).all());
        while let Some(entry) = entries.next().await? {
            let Ok((seq, row)) = entry.decode() else { continue };
            let (Ok(record), Ok(claims)) = (parse::<Record>(&row.record), parse::<Claims>(&row.record)) else {
                continue;
            };
            while tail.last().seq + 1 < seq {
                tail.add(lost(now).into());
            }
            claims.blanked.iter().for_each(|blanked| _ = unexplained.remove(blanked));
            unexplained.extend(row.detail.is_none().then_some(seq));
            tail.chain((record.at, record.batch.clone(), record.is_change()), row.record, row.detail);
            if tail.write.bytes() > WRITE_BYTES {
                self.db.write(tail.take_write()).await?;
            }
        }
        while tail.last().seq < end {
            tail.add(lost(now).into());
        }
        let note = format!("{fault}; the entries from there on have new hashes");
        let event = Event::new(Action::Damage, &Actor::server(), now).saying(&note);
        tail.add(event.with(|facts| facts.blanked = Vec::from_iter(unexplained)).into());
        self.db.write(tail.take_write()).await.map(|()| Some(note))
    }
}
