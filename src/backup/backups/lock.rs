//! The right to write to the repository, which one server has at a time, and the row that keeps it.

use std::time::Duration;

use super::Backups;
use crate::{
    backup::repository::Owner,
    db::{Plan, Write},
    error::{Error, Refusal, Result},
    model::{RandomId, Time},
    packs,
    schema::{BACKUP, BackupRow},
};

/// How long a holder that has died keeps the others waiting.
const LOCK_TIME: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(200);
/// That of a repository which no backup has been begun in.
const FIRST_TURN: RandomId = RandomId([0; 16]);

#[derive(Clone, Copy)]
pub struct Lock {
    pub holder: RandomId,
    pub salt: RandomId,
}

impl Backups {
    pub(super) async fn row(&self) -> Result<BackupRow> {
        Ok(self.db.get(BACKUP.rows().only()).await?.unwrap_or_default())
    }

    /// Nothing is written where `change` returns `None`.
    pub(super) async fn change_row<T>(&self, change: impl Fn(&mut BackupRow, Time) -> Option<T>) -> Result<Option<T>> {
        let plan = || async {
            let seen = self.db.get(BACKUP.rows().only().watched()).await?;
            let mut row = seen.value.clone().unwrap_or_default();
            let Some(outcome) = change(&mut row, self.clock.now()) else { return Ok(Plan::Done(None)) };
            let mut write = Write::default();
            write.replace(&seen, row);
            Ok(Plan::Write(write, Some(outcome)))
        };
        self.db.transact(plan).await
    }

    /// Returns `None` while another holds it, or if `is_wanted` says no.
    pub(super) async fn try_lock(&self, is_wanted: impl Fn(&BackupRow, Time) -> bool) -> Result<Option<Lock>> {
        let holder = RandomId::generate();
        self.change_row(|row, now| {
            let is_free = row.holder.is_none_or(|(_, renewed_at)| renewed_at.has_lasted(LOCK_TIME, now));
            (is_free && is_wanted(row, now)).then(|| {
                row.holder = Some((holder, now));
                Lock { holder, salt: *row.salt.get_or_insert_with(RandomId::generate) }
            })
        })
        .await
    }

    pub(super) async fn lock(&self) -> Result<Lock> {
        loop {
            match self.try_lock(|_, _| true).await? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Changes the row as its holder. That it succeeds proves that nobody else has held the lock since it was taken.
    pub(super) async fn as_holder(&self, lock: Lock, change: impl Fn(&mut BackupRow)) -> Result<()> {
        let changed = self.change_row(|row, now| {
            row.holder.filter(|(holder, _)| *holder == lock.holder)?;
            row.holder = Some((lock.holder, now));
            change(row);
            Some(())
        });
        changed.await?.ok_or_else(|| Refusal::Conflict.because("the backup stalled, and another server has taken over"))
    }

    /// Runs `work` for as long as the lock is this server's, and then gives it back.
    pub(super) async fn holding<T>(&self, lock: Lock, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renew = async {
            loop {
                tokio::time::sleep(LOCK_TIME / 5).await;
                if let Err(lost @ Error::Refused { refusal: Refusal::Conflict, .. }) =
                    self.as_holder(lock, |_| {}).await
                {
                    return Err(lost);
                }
            }
        };
        let outcome = tokio::select! { outcome = work => outcome, lost = renew => lost };
        drop(self.as_holder(lock, |row| row.holder = None).await);
        outcome
    }

    /// Fails unless the repository is this store's, and this server the only one that has written to it under the lock.
    pub(super) async fn confirm(&self, lock: Lock) -> Result<Owner> {
        let repository = &self.settings.repository;
        let location = repository.location();
        match repository.owner().await? {
            Some(owner) if owner.store == self.store => {
                self.as_holder(lock, |_| {}).await?;
                let turns = self.row().await?.repositories.into_values().flatten();
                if turns.chain([FIRST_TURN]).any(|turn| turn == owner.turn) {
                    return Ok(owner);
                }
                let advice = "stop the backups of one of the two, and run batchvault backup adopt on the other";
                Err(Refusal::Conflict.because(format!("a copy of this store has backed up to {location}; {advice}")))
            }
            Some(Owner { store, .. }) => {
                let advice =
                    "if this one was restored from it, run batchvault backup adopt, and else choose another place";
                Err(Refusal::Conflict
                    .because(format!("{location} has the backups of another store, {store}; {advice}")))
            }
            None => {
                let advice = "if it is lost and not just away, batchvault backup adopt begins it anew";
                Err(packs::Error::Unavailable(format!("it has no repository.json; {advice}")).into())
            }
        }
    }

    /// Begins a repository in a place that is new to this store. A place that has been one may only be unmounted.
    pub(super) async fn enter(&self) -> Result<()> {
        let repository = &self.settings.repository;
        if !self.row().await?.repositories.contains_key(&repository.location()) && !repository.exists().await? {
            repository.set_owner(&Owner { store: self.store, former_stores: Vec::new(), turn: FIRST_TURN }).await?;
        }
        Ok(())
    }

    /// Gives the repository a new turn. Until that is known to be written, the row accepts the old one too.
    pub(super) async fn take_turn(&self, lock: Lock, owner: Owner) -> Result<()> {
        let repository = &self.settings.repository;
        let accept = |old| {
            self.as_holder(lock, move |row| _ = row.repositories.insert(repository.location(), [old, lock.holder]))
        };
        accept(owner.turn).await?;
        repository.set_owner(&Owner { turn: lock.holder, ..owner }).await?;
        accept(lock.holder).await
    }

    /// Makes the repository this store's, if it is empty or has backups of the store that this one was restored from.
    pub(super) async fn take_over(&self, lock: Lock) -> Result<()> {
        let repository = &self.settings.repository;
        let owner = match repository.owner().await {
            Err(Error::Packs(packs::Error::Unreadable(_))) => None,
            owner => owner?,
        };
        let mut stores: Vec<_> =
            owner.into_iter().flat_map(|owner| [owner.former_stores, vec![owner.store]].concat()).collect();
        stores.extend(repository.catalog().await?.backups.iter().map(|backup| backup.summary.store));
        stores.sort_unstable();
        stores.dedup();
        let restored_from = self.row().await?.restored_from;
        if !stores.is_empty() && !stores.iter().any(|store| *store == self.store || Some(*store) == restored_from) {
            let detail = "has the backups of a store that this one was not restored from; choose another place";
            return Err(Refusal::Conflict.because(format!("{} {detail}", repository.location())));
        }
        stores.retain(|store| *store != self.store);
        self.take_turn(lock, Owner { store: self.store, former_stores: stores, turn: lock.holder }).await
    }
}
