//! A log from its oldest entry on, with its proof.

use super::{Broken, Chain, Line, Log, LogName};
use crate::{
    error::{Error, Result},
    index,
    model::Seq,
    schema::LOG,
    throttle::Throttle,
};

pub struct Export {
    log: Log,
    name: LogName,
    after: Seq,
    /// It has given an entry whose redaction may not have a number yet.
    owes_redaction: bool,
    is_finished: bool,
}

impl Export {
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// Returns the next lines, which may be none. It ends only after the redaction of each blank entry that it gave.
    pub async fn next(&mut self) -> Result<Vec<Line>> {
        let mut scan = self.log.db.scan(LOG.of(&self.name).all().after(&self.after));
        let mut lines = Vec::new();
        for entry in scan.page().await? {
            let (seq, row) = entry.decode()?;
            self.after = seq;
            self.owes_redaction |= row.detail.is_none();
            lines.push(Line::new(seq, row));
        }
        self.is_finished = scan.is_finished() && !self.owes_redaction;
        if scan.is_finished() && std::mem::take(&mut self.owes_redaction) {
            self.log.catch_up(&self.name).await?;
        }
        Ok(lines)
    }
}

impl Log {
    /// It leaves the events that have no number yet to the caller.
    pub fn export(&self, name: &LogName, after: Seq) -> Export {
        Export { log: self.clone(), name: name.clone(), after, owes_redaction: false, is_finished: false }
    }

    /// Returns what is wrong with a log's chain, if anything is.
    pub async fn verify(&self, name: &LogName, throttle: &Throttle) -> Result<Option<String>> {
        let check = async {
            let mut chain = Chain::new(name.collection().cloned(), vec![self.head(name).await?]);
            let mut export = self.export(name, 0);
            while !export.is_finished() {
                let lines = export.next().await?;
                throttle.pass(lines.iter().map(|line| line.record.len() as u64).sum()).await;
                if let Err(broken) = lines.iter().try_for_each(|line| chain.follow(line)) {
                    return Ok(Some(broken));
                }
            }
            Result::<Option<Broken>>::Ok(chain.finish().err())
        };
        match check.await {
            Err(Error::Index(index::Error::Damaged(_))) => Ok(Some("an entry cannot be decoded".into())),
            outcome => Ok(outcome?.map(|broken| broken.to_string())),
        }
    }
}
