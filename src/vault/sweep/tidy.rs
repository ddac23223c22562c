//! Clears out the rows that a delete or a prune has left below a batch's bounds. Bounds only rise, so such a row
//! is dead for good, and can go without expecting the head.

use futures_util::future::join_all;

use super::{AT_ONCE, Sweep, SweepReport};
use crate::{
    index::{self, Op, Row},
    model::Version,
    vault::{
        Address, Error, Result, Vault,
        commit::LINEAGE_BITS,
        head::Head,
        keys::{Global, Tag},
        rows::{NameRow, decode, mark},
    },
};

impl Vault {
    pub(super) async fn tidy_all(&self, sweep: &Sweep, report: &mut SweepReport) -> Result<()> {
        let path = Global::Untidy.path();
        let mut scan = self.scan(path.range()).in_pages_of(AT_ONCE);
        while let Some(rows) = scan.next().await? {
            let addresses = rows.iter().map(|(key, _)| path.rest(key).address()).collect::<Result<Vec<_>>>()?;
            if sweep.dry_run {
                report.tidied_batches += addresses.len() as u64;
                continue;
            }
            let outcomes = join_all(addresses.iter().map(|address| self.tidy(address, sweep))).await;
            for (Address { collection, batch, .. }, outcome) in addresses.iter().zip(outcomes) {
                match outcome {
                    Ok(repacked) => {
                        report.tidied_batches += 1;
                        report.repacked_packs += repacked;
                    }
                    Err(error @ Error::Index(index::Error::Unavailable(_))) => return Err(error),
                    Err(error) => {
                        tracing::error!(%collection, %batch, %error, "a batch could not be tidied");
                        report.failed_batches += 1;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns how many packs were copied.
    async fn tidy(&self, address: &Address, sweep: &Sweep) -> Result<u64> {
        let head = self.begin(address).await?.before;
        let Some(untidy) = head.untidy else { return Ok(0) };
        if !self.delete_dead_rows(address, &head).await? {
            return Ok(0);
        }
        // The key is new each time, so a compaction that began earlier cannot take this marker for its own.
        self.write(vec![mark(Global::Erasure.path().time(untidy.since).number(fastrand::u64(..)).0)]).await?;
        let repacked = self.repack(address, &head, &sweep.throttle).await?;
        let mut race = self.turns.race(address).await;
        loop {
            let mut mutation = self.begin(address).await?;
            if mutation.head.untidy.take() != Some(untidy) || self.apply(mutation).await? {
                return Ok(repacked);
            }
            race.lost().await?;
        }
    }

    /// `false` if a writer took one of the names meanwhile, and some rows are left for the next sweep.
    async fn delete_dead_rows(&self, address: &Address, head: &Head) -> Result<bool> {
        let Head { first_version, oldest_version, .. } = *head;
        let below = |tag, number| address.rows(tag).range().before(address.rows(tag).number(number).0);
        let ranges = [
            (Tag::File, below(Tag::File, first_version)),
            (Tag::Version, below(Tag::Version, oldest_version)),
            (Tag::Alias, below(Tag::Alias, first_version << LINEAGE_BITS)),
            (Tag::Time, address.rows(Tag::Time).range()),
            (Tag::History, address.rows(Tag::History).range()),
            (Tag::Name, address.rows(Tag::Name).range()),
        ];
        let (mut ops, mut all_gone) = (Vec::new(), true);
        for (tag, range) in ranges {
            let mut scan = self.scan(range);
            while let Some(rows) = scan.next().await? {
                for row in rows {
                    ops.extend(removal(address, head, tag, row)?);
                }
                if !scan.is_finished() {
                    all_gone &= self.write(std::mem::take(&mut ops)).await?;
                }
            }
        }
        Ok(self.write(ops).await? && all_gone)
    }
}

/// Nothing for a row that is alive.
fn removal(address: &Address, head: &Head, tag: Tag, (key, value): Row) -> Result<Vec<Op>> {
    Ok(match tag {
        Tag::Time if decode::<Version>(&value)? >= head.oldest_version => vec![],
        Tag::History if decode::<Version>(&value)? > head.oldest_version => vec![],
        Tag::History => {
            let path = address.rows(Tag::History);
            let mut fields = path.rest(&key);
            let (name, since) = (fields.name()?, fields.number()?);
            let file = (since >= head.first_version).then(|| Op::Delete(address.file(since, &name)));
            file.into_iter().chain([Op::Delete(key)]).collect()
        }
        Tag::Name => {
            let NameRow { version, present } = decode(&value)?;
            let is_dead = version < head.first_version || !present && version <= head.oldest_version;
            // A name row is the only kind that a writer can use again.
            if is_dead { vec![Op::Expect(key.clone(), Some(value)), Op::Delete(key)] } else { vec![] }
        }
        _ => vec![Op::Delete(key)],
    })
}
