//! `batchvault repair`.

use anyhow::{Context, ensure};

use super::{exit::Failure, output::line};
use crate::{
    backend::{Backend, Parts},
    index::{EmbeddedIndex, JournalRepair},
    vault::{Mended, Vault},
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
        let lock = self.backend.lock()?;
        let store = self.backend.packs()?.stamp().await?.context("packs/store.json is missing")?.store;
        let JournalRepair { kept_at, gaps } =
            EmbeddedIndex::repair(&self.backend.data_dir, Vault::repair_marker(store))?;
        match kept_at {
            Some(path) => {
                line(format_args!("the damaged journal is kept in {}; delete it once all is well", path.display()))?
            }
            None => line("the journal is sound")?,
        }
        gaps.iter().try_for_each(|gap| line(format_args!("lost: the writes in {gap}")))?;

        let parts = self.backend.parts(lock).await?;
        let Parts { index, packs, spool, .. } = &parts;
        let mended = Vault::mend(index.clone(), packs.clone(), spool.clone(), store).await;
        index.close().await?;
        let mended = mended?;
        for Mended { collection, batch, loss } in &mended {
            line(format_args!("lost: in the batch {batch} of {collection}, {loss}"))?;
        }
        if !mended.is_empty() {
            let place = packs.storage.location(Vault::LOST_AND_FOUND);
            line(format_args!("the packs of those batches are kept in {place}, for batchvault salvage"))?;
        }
        line(match gaps.is_empty() && mended.is_empty() {
            true => "nothing was lost",
            false => {
                "the store can be served again; repeat any delete, hold or revocation that was among the lost writes"
            }
        })
    }
}
