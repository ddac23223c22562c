//! One instant of a store that can be read back: a snapshot, or one backup of a repository.

use std::path::Path;

use tokio::sync::OnceCell;

use super::{
    Finding, Holdings, Verification,
    inventory::{Inventory, UsedPack},
    parquet::{RowTable, TableFile},
    repository::{Identities, Repository},
    snapshot::Snapshot,
};
use crate::{
    error::{Error, Refusal, Result},
    index::Row,
    model::{Address, SnapshotName, StoreId, Time},
    packs::{self, Condition, Packs},
    schema::keys_of_batch,
};

#[derive(PartialEq)]
pub(super) enum SourceKind {
    /// It has only the rows of collections.
    Snapshot,
    Backup,
}

pub struct Source {
    pub(super) kind: SourceKind,
    pub name: SnapshotName,
    pub format: u32,
    pub store: StoreId,
    pub created_at: Time,
    pub holdings: Holdings,
    /// Its storage has the table of rows too.
    pub packs: Packs,
    pub(super) rows_path: String,
    pub(super) rows_file: TableFile,
    pub(super) rows: OnceCell<RowTable>,
}

/// What an operator has named to restore from.
pub enum Archive {
    Snapshot(Box<Snapshot>),
    Repository(Repository),
}

impl Archive {
    pub async fn open(location: &Path, identities: Identities) -> Result<Self> {
        let repository = Repository::at(location, identities)?;
        if repository.exists().await? {
            return Ok(Self::Repository(repository));
        }
        match Snapshot::open(location).await {
            Err(error) if error.refusal() == Some(Refusal::NoSnapshot) => {
                Err(Refusal::NoSnapshot.because(format!("{error}; nor is it a repository of backups")))
            }
            snapshot => Ok(Self::Snapshot(snapshot?.into())),
        }
    }

    /// Returns the one of this name or else the newest, and the others that the identities open, newest first.
    pub async fn sources(&self, name: Option<&SnapshotName>) -> Result<(Source, Vec<Source>)> {
        match self {
            Self::Snapshot(snapshot) if name.is_none_or(|name| *name == snapshot.manifest.name) => {
                Ok((snapshot.source()?, Vec::new()))
            }
            Self::Snapshot(snapshot) => Err(Refusal::NoSnapshot
                .because(format!("that is the snapshot {}; only a repository has others", snapshot.manifest.name))),
            Self::Repository(repository) => repository.sources(name).await,
        }
    }
}

impl Source {
    /// Its bytes are not checked, unless they are encrypted.
    pub(super) async fn rows(&self) -> Result<&RowTable> {
        self.rows.get_or_try_init(|| RowTable::open(self.packs.storage.clone(), &self.rows_path)).await
    }

    pub async fn check_rows(&self) -> Result<()> {
        self.checked_rows().await.map(drop)
    }

    pub(super) async fn checked_rows(&self) -> Result<&RowTable> {
        self.rows_file.check(&*self.packs.storage, &self.rows_path).await?;
        self.rows().await
    }

    /// Returns the rows of a batch, and of any other with the same hash.
    pub(super) async fn rows_of(&self, address: &Address) -> Result<Vec<Row>> {
        self.rows().await?.rows_in(&keys_of_batch(address)).await
    }

    /// Checks its rows, and reports each file that it lacks. `known` tells of packs that need not be read again, and
    /// `found` is told of the others. It returns whether the rows could be read.
    pub(super) async fn verify(
        &self,
        check: &Verification<'_>,
        known: &(dyn Fn(&UsedPack) -> Result<Option<Condition>> + Sync),
        found: &(dyn Fn(&UsedPack, &Condition) + Sync),
    ) -> Result<bool> {
        let Some(rows) = unless_damaged(self.checked_rows().await, check)? else { return Ok(false) };
        let verify = |pack: UsedPack| async move {
            let condition = match known(&pack)? {
                Some(condition) => condition,
                None => {
                    let condition = self.packs.condition(pack.id, &pack.blobs, &check.throttle).await?;
                    (check.progress)(pack.bytes());
                    found(&pack, &condition);
                    condition
                }
            };
            pack.lacking(&condition).into_iter().for_each(check.report);
            Ok(())
        };
        let inventory = Inventory { format: self.format, at: self.created_at, report: check.report };
        inventory.for_each_pack(rows.pages(), verify).await.map(|_| true)
    }

    /// Returns what to tell of a pack that is not sound.
    pub(super) fn finding(&self, pack: &UsedPack, condition: &Condition) -> Option<Finding> {
        let state = match condition {
            Condition::Sound => return None,
            Condition::Damaged(_) => "damaged",
            Condition::Missing => "missing",
        };
        Some(Finding::DamagedCopy {
            cause: format!("{} is {state}", self.packs.storage.location(&Packs::path(pack.id))),
        })
    }
}

/// Turns damage into a finding.
pub(super) fn unless_damaged<T>(result: Result<T>, check: &Verification<'_>) -> Result<Option<T>> {
    match result {
        Err(Error::Packs(packs::Error::Unreadable(cause))) => {
            (check.report)(Finding::DamagedCopy { cause });
            Ok(None)
        }
        other => other.map(Some),
    }
}
