//! Taking one backup.
//!
//! A lease stops erasure, so most packs are copied without one. Under it, the rows of one instant are read and the rest
//! of their packs copied.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::{Backups, Lock, Taken, copy::Copier};
use crate::{
    backup::{
        Finding, Findings, Holdings,
        inventory::{Inventory, UsedPack},
        parquet::{RowTable, RowWriter, TableFile, table_fault},
        repository::{Manifest, PackList, Summary, Unsorted},
    },
    error::{Error, Refusal, Result},
    maintenance::Urgency,
    model::{FORMAT_VERSION, PackId, RandomId, SnapshotName, Time},
    packs::{self, Condition, Sealed, SpoolFile, Storage},
    schema::{BACKUP, EPOCH, LEASES, RowKey, SCRUB, SESSIONS, STORE, TO_COMPACT, UNOWNED_PACKS, UPGRADE},
    threads::{blocking, in_bulk},
    throttle::Throttle,
};

/// Erasure waits no longer for one attempt. The next has less to copy under its lease.
const LONGEST_LEASE: Duration = Duration::from_hours(6);
const ATTEMPTS: usize = 3;
const MEMORY_BYTES: u64 = 32 << 20;
const MAX_LACKING_IDS: usize = 10_000;
/// These rows are about this store's own disk and servers, and mean nothing in another.
const LEFT_OUT: [u8; 9] = [
    STORE.tag,
    UPGRADE.tag,
    SESSIONS.tag,
    UNOWNED_PACKS.tag,
    EPOCH.tag,
    TO_COMPACT.tag,
    LEASES.tag,
    SCRUB.tag,
    BACKUP.tag,
];

/// One instant, all of whose packs are in the repository.
struct Instant {
    at: Time,
    rows: SpoolFile,
    holdings: Holdings,
    packs: PackList,
    damaged_packs: BTreeMap<PackId, PackId>,
    lacking: Findings,
    lacking_ids: BTreeSet<RandomId>,
}

impl Backups {
    pub(super) async fn take_one(&self, lock: Lock, throttle: &Throttle) -> Result<Taken> {
        let _memory = self.memory.charge_background(MEMORY_BYTES);
        let target = self.settings.repository.for_writing(&self.settings.recipients);
        let copier = &Copier { backups: self, target, throttle, packs: 0.into(), bytes: 0.into() };
        let lease_name = SnapshotName::stored(&format!("backup-{}", lock.holder));
        for _ in 0..ATTEMPTS {
            self.erasers.finish(Urgency::Background, throttle).await;
            let present = &copier.copy_ahead().await?;
            let warnings = self.erasers.finish(Urgency::Background, throttle).await;
            let under_lease = self.leases.holding(&lease_name, |lease| async move {
                let instant = tokio::select! {
                    instant = self.copy_instant(lock, copier, present) => instant,
                    () = self.after(LONGEST_LEASE) => return Ok(None),
                };
                // Packs may have gone once the lease had ended.
                self.leases.is_held(lease).await?.then_some(instant).transpose()
            });
            if let Some(instant) = under_lease.await? {
                return self.publish(lock, copier, instant, warnings).await;
            }
            tracing::warn!("a backup has held erasure up for too long, and starts over");
        }
        Err(Refusal::BackupFailed.because("the backup cannot keep up with the store; give it a higher rate"))
    }

    async fn after(&self, duration: Duration) {
        let end = self.clock.now().plus(duration);
        while self.clock.now() < end {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn copy_instant(&self, lock: Lock, copier: &Copier<'_>, present: &PackList) -> Result<Instant> {
        let at = self.clock.now();
        let rows = self.export_rows().await?;
        let packs = &tokio::sync::Mutex::new(Unsorted::default());
        let damaged_packs = &Mutex::new(BTreeMap::new());
        let lacking = Findings::default();
        let lacking_ids = Mutex::new(BTreeSet::new());
        let report = &|finding: Finding| {
            let mut ids = lacking_ids.lock();
            if ids.len() <= MAX_LACKING_IDS {
                ids.insert(id_of(&finding, lock.salt));
            }
            lacking.add(finding);
        };
        let copy = |pack: UsedPack| async move {
            let (condition, copy) = match copier.copy(&pack, present).await {
                // The backup lacks its files, but they are not damaged.
                Err(Error::Packs(packs::Error::Archived(_))) => {
                    for mut finding in pack.lacking(&Condition::Missing) {
                        if let Finding::DamagedFile { cause, .. } = &mut finding {
                            *cause = format!("the pack {} is in an archive class of S3; restore it there", pack.id);
                        }
                        report(finding);
                    }
                    return Ok(());
                }
                copied => copied?,
            };
            pack.lacking(&condition).into_iter().for_each(report);
            pack.mark(&self.damage, &condition).await?;
            damaged_packs.lock().extend((copy != pack.id).then_some((pack.id, copy)));
            if condition == Condition::Missing { Ok(()) } else { packs.lock().await.push(&self.spool, copy).await }
        };
        let table = RowTable::in_spool(&rows).await?;
        let holdings = Inventory { format: FORMAT_VERSION, at, report }.for_each_pack(table.pages(), copy).await?;
        let packs = std::mem::take(&mut *packs.lock().await).sorted(&self.spool).await?;
        let damaged_packs = std::mem::take(&mut *damaged_packs.lock());
        Ok(Instant { at, rows, holdings, packs, damaged_packs, lacking, lacking_ids: lacking_ids.into_inner() })
    }

    async fn export_rows(&self) -> Result<SpoolFile> {
        let mut pages = self.db.index().export().await?;
        let mut table = RowWriter::new(self.spool.create()?).map_err(table_fault)?;
        while let Some(mut page) = pages.try_next().await? {
            page.retain(
                |(key, _)| !matches!(RowKey::parse(key), Ok(RowKey::Store { tag, .. }) if LEFT_OUT.contains(&tag)),
            );
            self.spool.check_room(page.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum())?;
            let add = move || page.into_iter().try_for_each(|row| table.push(row)).map(|()| table);
            table = in_bulk(add).await.map_err(table_fault)?;
        }
        in_bulk(|| table.finish()).await.map_err(table_fault)
    }

    async fn publish(&self, lock: Lock, copier: &Copier<'_>, instant: Instant, warnings: Vec<String>) -> Result<Taken> {
        let Instant { at, rows, holdings, packs, damaged_packs, lacking, lacking_ids } = instant;
        let repository = &self.settings.repository;
        self.confirm(lock).await?;
        let number = repository.catalog().await?.backups.first().map_or(1, |newest| newest.summary.number + 1);
        let name = SnapshotName::stored(&format!("{}-{number}", at.timestamp().strftime("%Y-%m-%dT%H%M%SZ")));
        let rows = put(&*copier.target.storage, &Manifest::rows_path(&name), rows.into(), copier.throttle).await?;
        let pack_list =
            put(&*repository.storage, &Manifest::pack_list_path(&name), packs.file, copier.throttle).await?;
        let (lacking_count, lacking) = lacking.into_parts();
        let summary = Summary {
            name,
            number,
            store: self.store,
            created_at: at,
            recipients: self.settings.recipients.names(),
            holdings,
            copied_packs: copier.packs.load(Relaxed),
            copied_bytes: copier.bytes.load(Relaxed) + rows.size + pack_list.size,
            lacking_count,
        };
        let ids = Some(lacking_ids).filter(|ids| ids.len() <= MAX_LACKING_IDS);
        let manifest = Manifest { format: FORMAT_VERSION, summary, rows, pack_list, damaged_packs, lacking: ids };

        self.confirm(lock).await?;
        repository.add(&manifest).await?;
        let noted = self.as_holder(lock, |row| {
            row.last_at = Some(at);
            row.good_at = if lacking_count == 0 { Some(at) } else { row.good_at };
            row.lacking_count = lacking_count;
        });
        if let Err(error) = noted.await {
            // Another server may have pruned what it needs just before the manifest arrived.
            repository.storage.delete(&Manifest::path(&manifest.summary.name)).await?;
            return Err(error);
        }
        Ok(Taken { summary: manifest.summary, lacking, warnings })
    }
}

async fn put(storage: &dyn Storage, path: &str, file: Arc<SpoolFile>, throttle: &Throttle) -> Result<TableFile> {
    let hashed = file.clone();
    let listed = blocking(move || TableFile::of(hashed.path())).await?;
    let pieces = Sealed::File(file).pieces(storage.read_shape().span_bytes)?.and_then(|piece| async {
        throttle.pass(piece.len() as u64).await;
        Ok(piece)
    });
    storage.write(path, listed.size, pieces.boxed()).await?;
    Ok(listed)
}

/// It stays the same while the file is renamed or repacked. The salt keeps a batch's id from being guessed.
fn id_of(finding: &Finding, salt: RandomId) -> RandomId {
    let subject = match finding {
        Finding::DamagedFile { collection, batch, blake3, .. } => format!("{collection}{batch}{blake3}"),
        Finding::DamagedRows { collection, batch, .. } => format!("{collection}{batch:?}"),
        other => other.to_string(),
    };
    RandomId::derived_from(&[&salt.0, subject.as_bytes()].concat())
}
