//! `batchvault repair`.

use anyhow::{Context, ensure};

use super::{exit::Failure, output::line};
use crate::{
    backend::{Backend, Parts},
    backup::{LOST_AND_FOUND, Loss, Repairer},
    db::Db,
    index::{EmbeddedIndex, JournalRepair},
    model::Clock,
    schema::{Stage, store_row},
};

#[derive(clap::Args)]
pub struct Repair {
    #[command(flatten)]
    backend: Backend,
}

impl Repair {
    pub async fn run(self) -> anyhow::Result<()> {
        ensure!(self.backend.index.is_none(), Failure::Usage("PostgreSQL has no journal of ours to repair".into()));
        self.backend.check_exists().await?;
        super::verify::check_owner(&self.backend.data_dir)?;
        let lock = self.backend.lock()?;
        let stamp = self.backend.packs()?.stamp().await?.context("packs/store.json is missing")?;
        let JournalRepair { kept_at, gaps } =
            EmbeddedIndex::repair(&self.backend.data_dir, store_row(stamp.store, Stage::Repairing))?;
        let has_all_writes = kept_at.is_some() && gaps.is_empty();
        match kept_at {
            Some(path) => {
                line(format_args!("the damaged journal is kept in {}; delete it once all is well", path.display()))?
            }
            None => line("the journal is sound")?,
        }
        gaps.iter().try_for_each(|gap| line(format_args!("lost: the writes in {gap}")))?;

        let parts = self.backend.parts(lock).await?;
        let Parts { index, packs, spool, .. } = &parts;
        let repairer = Repairer {
            db: Db::new(index.clone()),
            clock: Clock::default(),
            packs: packs.clone(),
            spool: spool.clone(),
            has_all_writes,
        };
        let losses = repairer.repair(stamp).await;
        index.close().await?;
        let losses = losses?;
        for Loss { collection, batch, what } in &losses {
            line(match (collection, batch) {
                (Some(collection), Some(batch)) => format!("lost: in the batch {batch} of {collection}, {what}"),
                (Some(collection), None) => format!("lost: in the log of {collection}, {what}"),
                (None, _) => format!("lost: in the store's log, {what}"),
            })?;
        }
        if losses.iter().any(|loss| loss.batch.is_some()) {
            let place = packs.storage.location(LOST_AND_FOUND);
            line(format_args!("the packs of those batches are kept in {place}, for batchvault salvage"))?;
        }
        line(match gaps.is_empty() && losses.is_empty() {
            true => "nothing was lost",
            false => {
                "the store can be served again; repeat any delete, hold or revocation that was among the lost writes"
            }
        })
    }
}
