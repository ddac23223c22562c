//! Deletes garbage. This is the only place where a published pack is deleted.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{LONGEST_STAY, Round, Worker};
use crate::{
    batches::Heads,
    blobs::{Blobs, is_in_force},
    db::{Attempt, Db, Entry, Seen, Write},
    error::Result,
    model::{Address, Clock, PackId, Time},
    packs::Packs,
    schema::{Garbage, LEASES, UNOWNED_PACKS, UnownedPackRow},
};

/// A lost journal tail would make a committed pack look abandoned, so there is time to notice.
const ABANDONED_AFTER: Duration = Duration::from_hours(7 * 24);

pub struct Collect {
    pub db: Db,
    pub clock: Clock,
    pub heads: Arc<Heads>,
    pub blobs: Arc<Blobs>,
}

#[derive(PartialEq)]
enum Verdict {
    /// A write may still adopt it.
    Pending,
    InGrace,
    Due,
    /// What it holds was erased so long ago that it goes even from under a snapshot, which then fails.
    Overdue,
}

#[async_trait]
impl Worker for Collect {
    fn name(&self) -> &'static str {
        "collect"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let is_short = self.blobs.spool.is_short()?;
        let packs = self.db.scan(UNOWNED_PACKS.rows().all());
        round
            .for_each(
                packs,
                |pack| format!("the pack {pack}"),
                |pack, entry| self.collect(round, pack, entry, is_short),
            )
            .await
    }
}

impl Collect {
    async fn collect(
        &self,
        round: &Round,
        pack: PackId,
        entry: Entry<PackId, UnownedPackRow>,
        is_short: bool,
    ) -> Result<()> {
        let row = entry.value()?;
        let now = self.clock.now();
        let verdict = self.judge(&row, now, is_short).await?;
        if verdict == Verdict::Pending {
            return Ok(());
        }
        let claimed = match row {
            UnownedPackRow::Claimed { .. } => Some(entry.seen()?),
            _ => self.claim(round, &entry, verdict, now).await?,
        };
        let Some(claimed) = claimed else { return Ok(()) };
        let size = self.blobs.packs.storage.size(&Packs::path(pack)).await?;
        if !round.is_dry_run() {
            self.blobs.packs.delete(pack).await?;
            let mut write = Write::default();
            write.remove(&claimed);
            // A row that has changed is garbage once more, and is left for the next round.
            drop(self.db.attempt(write).await?);
        }
        round.count(|report| {
            report.deleted_packs += u64::from(size.is_some());
            report.freed_bytes += size.unwrap_or(0);
        });
        Ok(())
    }

    /// Returns `None` where the pack must wait, or its row has changed.
    async fn claim(
        &self,
        round: &Round,
        entry: &Entry<PackId, UnownedPackRow>,
        verdict: Verdict,
        now: Time,
    ) -> Result<Option<Seen<UnownedPackRow>>> {
        let leases = self.db.get((verdict != Verdict::InGrace).then(|| LEASES.rows().only().watched())).await?;
        let is_leased =
            leases.iter().flat_map(|seen| &seen.value).flat_map(|row| &row.0).any(|lease| is_in_force(lease, now));
        let Some(leases) = leases.filter(|_| !is_leased || verdict == Verdict::Overdue) else {
            round.count(|report| report.waiting_packs += 1);
            return Ok(None);
        };
        let mut claim = Write::default();
        if is_leased {
            claim.remove(&leases)
        } else {
            claim.expect(&leases)
        }
        let claimed = claim.replace(&entry.seen()?, UnownedPackRow::Claimed { erased_at: erased_at(&entry.value()?) });
        let is_lost = !round.is_dry_run() && self.db.attempt(claim).await? == Attempt::Lost;
        Ok((!is_lost).then_some(claimed))
    }

    async fn judge(&self, row: &UnownedPackRow, now: Time, is_short: bool) -> Result<Verdict> {
        if erased_at(row).is_some_and(|erased_at| erased_at.plus(LONGEST_STAY) <= now) {
            return Ok(Verdict::Overdue);
        }
        Ok(match row {
            UnownedPackRow::Claimed { .. } => Verdict::Due,
            // Downloads find moved blobs again, so on a full disk the grace only costs those of erased files.
            UnownedPackRow::Garbage(Garbage { erased_at: Some(_), .. }) if is_short => Verdict::Due,
            UnownedPackRow::Garbage(Garbage { since, grace_seconds, .. }) => {
                if since.has_lasted(Duration::from_secs(*grace_seconds), now) { Verdict::Due } else { Verdict::InGrace }
            }
            UnownedPackRow::Pending { since, .. } if since.plus(ABANDONED_AFTER) <= now => Verdict::Due,
            // What an interrupted upload or copy left must not outlast an erasure in its batch.
            UnownedPackRow::Pending { since, collection, batch: Some(batch), erasures }
                if since.has_lasted(self.blobs.grace.min(LONGEST_STAY), now) =>
            {
                let head = self.heads.get(&Address::new(collection.clone(), batch.clone())).await?;
                if head.erasures > *erasures { Verdict::Due } else { Verdict::Pending }
            }
            UnownedPackRow::Pending { .. } => Verdict::Pending,
        })
    }
}

pub fn erased_at(row: &UnownedPackRow) -> Option<Time> {
    match row {
        UnownedPackRow::Garbage(Garbage { erased_at, .. }) | UnownedPackRow::Claimed { erased_at } => *erased_at,
        UnownedPackRow::Pending { .. } => None,
    }
}
