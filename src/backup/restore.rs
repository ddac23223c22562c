//! Loads a snapshot or a backup into an empty store of either kind. No server starts on that until it has finished.

use std::{collections::HashSet, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;

use super::{
    Healer, Source, Verification, Verifier,
    inventory::{Inventory, UsedPack},
    source::SourceKind,
};
use crate::{
    db::{Db, Write},
    error::{Refusal, Result},
    index::{Direction, KeyRange, Row},
    log::{self, LogName},
    model::{Action, Actor, Clock, Event, FORMAT_VERSION, PackId, StoreId},
    packs::{Condition, IfDamaged, Packs, Spool},
    schema::{BACKUP, BackupRow, Stage, TOKENS, collections_in_keys, set_stage, upgrade},
};

const PAGE_ROWS: usize = 500;

pub struct Restorer {
    pub db: Db,
    pub clock: Clock,
    pub packs: Packs,
    pub spool: Spool,
    pub store: StoreId,
    pub verifier: Arc<Verifier>,
    pub healer: Arc<Healer>,
}

impl Restorer {
    /// Ends by verifying the new store. A file that `source` lacks is taken from one of `others` where that can be done.
    /// Any other damage is reported and marked, and everything else is restored.
    pub async fn restore(&self, source: &Source, others: &[Source], check: &Verification<'_>) -> Result<()> {
        if let Some(name) = collections_in_keys(&self.db).await?.first() {
            return Err(Refusal::NotEmpty.because(format!("the store is not empty: it has the collection {name}")));
        }
        if source.kind == SourceKind::Backup && self.db.scan(TOKENS.rows().all()).first().await?.is_some() {
            let detail = "the store is not empty: a server has given it tokens and a log, and the backup has its own";
            return Err(Refusal::NotEmpty.because(detail));
        }
        set_stage(&self.db, self.store, Stage::Restoring).await?;
        let rows = source.checked_rows().await?;
        let load = |page: Vec<Row>| {
            let mut write = Write::default();
            page.into_iter().for_each(|row| write.put_raw(row));
            self.db.write(write)
        };
        rows.pages().try_for_each_concurrent(2, load).await?;
        if source.format < FORMAT_VERSION {
            upgrade(&self.db, &self.packs, &self.spool, &self.clock, self.store).await?;
        }

        let unsound = Mutex::default();
        let inventory = Inventory { format: FORMAT_VERSION, at: source.created_at, report: &drop };
        inventory.for_each_pack(all_rows(&self.db), |pack| self.copy_pack(source, pack, &unsound, check)).await?;
        self.packs.storage.finish_loading().await?;
        let unsound = unsound.into_inner();
        if !others.is_empty() && !unsound.is_empty() {
            let silent = Verification { report: &drop, ..check.clone() };
            self.verifier.verify_packs(&silent, &|pack| unsound.contains(&pack)).await?;
            self.healer.heal_all_from(others).await?;
        }
        self.verifier.verify_packs(check, &|pack| unsound.contains(&pack)).await?;

        let mut write = Write::default();
        write.put(BACKUP.rows().only(), &BackupRow { restored_from: Some(source.store), ..BackupRow::default() });
        let note = format!("from {} of the store {}, as of {}", source.name.as_str(), source.store, source.created_at);
        let event = Event::new(Action::Restore, &Actor::server(), self.clock.now()).saying(note);
        log::record(&mut write, LogName::store(), event);
        self.db.write(write).await?;
        set_stage(&self.db, self.store, Stage::Ready).await
    }

    /// It is a real copy, never a link: the new store must not share a bad sector with its backup.
    async fn copy_pack(
        &self,
        source: &Source,
        pack: UsedPack,
        unsound: &Mutex<HashSet<PackId>>,
        check: &Verification<'_>,
    ) -> Result<()> {
        let mut condition = Condition::Missing;
        if let Some(mut inspection) = source.packs.inspect(pack.id, &pack.blobs, &check.throttle).await? {
            let size = inspection.size;
            self.packs.storage.load(&Packs::path(pack.id), size, inspection.pieces(IfDamaged::GoOn)).await?;
            (check.progress)(size);
            condition = inspection.finish().await?;
        }
        if condition != Condition::Sound {
            unsound.lock().insert(pack.id);
        }
        Ok(())
    }
}

/// It is one instant only where nothing writes.
pub(super) fn all_rows(db: &Db) -> BoxStream<'_, Result<Vec<Row>>> {
    stream::try_unfold(KeyRange::prefix(Vec::new()), move |rest| async move {
        let page = db.index().scan(rest.clone(), Direction::Forward, PAGE_ROWS).await?;
        let rest = page.last().map(|(key, _)| rest.past(key, Direction::Forward));
        Ok(rest.map(|rest| (page, rest)))
    })
    .boxed()
}
