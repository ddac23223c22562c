//! The writes of an upgrade, gathered into few and each made under the upgrade's lock.

use std::time::{Duration, Instant};

use crate::{
    db::{Attempt, Db, Plan, RowSet, Seen, Write},
    error::{Error, Refusal, Result},
    model::{Address, FORMAT_VERSION, RandomId, Totals},
    schema::{STORE, StoreRow, TOTALS, UPGRADE, UpgradeRow},
};

const WRITE_BYTES: usize = 1 << 20;
/// A write also shows other servers that this one is alive.
const WRITE_EVERY: Duration = Duration::from_secs(1);

pub struct Output {
    db: Db,
    lock: Seen<UpgradeRow>,
    /// What has been added since the last flush. It is applied whole.
    pub write: Write,
    /// Rows for that write which several batches may add.
    pub marks: RowSet,
    flushed_at: Instant,
}

impl Output {
    /// Takes the lock. From this write on, format 1 refuses the store.
    pub async fn take_over(db: &Db) -> Result<Self> {
        let plan = || async {
            let seen = db.get(STORE.rows().only().watched()).await?;
            let store = seen.value.clone().ok_or_else(|| Error::damaged_index("the store's row is lost"))?;
            let mut write = Write::default();
            write.replace(&seen, StoreRow { format: FORMAT_VERSION, ..store });
            let lock = write.put_watched(UPGRADE.rows().only(), UpgradeRow { step: RandomId::generate() });
            Ok(Plan::Write(write, lock))
        };
        let lock = db.transact(plan).await?;
        Ok(Self { db: db.clone(), lock, write: Write::default(), marks: RowSet::default(), flushed_at: Instant::now() })
    }

    pub fn grow(&mut self, address: &Address, growth: Totals) {
        for (column, delta) in (0..).zip(growth.columns()) {
            self.write.add(TOTALS.of(&address.collection).at(&(address.stripe(), column)), delta);
        }
    }

    pub async fn flush_if_due(&mut self) -> Result<()> {
        if self.write.bytes() >= WRITE_BYTES || self.flushed_at.elapsed() >= WRITE_EVERY {
            self.flush().await?;
        }
        Ok(())
    }

    /// Fails with a conflict if another server has taken over.
    pub async fn flush(&mut self) -> Result<()> {
        let mut write = std::mem::take(&mut self.write);
        write.update(RowSet::default(), std::mem::take(&mut self.marks));
        self.lock = write.replace(&self.lock, UpgradeRow { step: RandomId::generate() });
        self.flushed_at = Instant::now();
        self.apply(write).await
    }

    pub async fn finish(self) -> Result<()> {
        let mut write = Write::default();
        write.remove(&self.lock);
        self.apply(write).await
    }

    async fn apply(&self, write: Write) -> Result<()> {
        match self.db.attempt(write).await? {
            Attempt::Applied(_) => Ok(()),
            Attempt::Lost => Err(Refusal::Conflict.because("another server has taken the upgrade over")),
        }
    }
}
