//! The rules of the archive: commit, read, search, counters, retention and sweeping. It owns the row keys.

mod collections;
mod commit;
mod counters;
mod cursor;
mod damage;
mod erase;
mod error;
mod events;
mod head;
mod keys;
mod loose;
mod mutation;
mod read;
mod receipts;
mod relocate;
mod rows;
mod search;
mod staging;
mod store;
mod sweep;
mod thumbnails;
mod tokens;
mod totals;
mod turns;
mod uploads;
mod whole;

use std::{sync::Arc, time::Duration};

pub use collections::Collection;
pub use commit::{Committed, Mode, Write};
pub use cursor::{Page, Paging};
pub use error::{Error, Missing, Refusal, Result};
pub use events::{Action, Event, EventFilter};
pub use head::Batch;
pub use keys::Address;
pub use read::{At, Files, HistoryItem, Query, Reading, Selection, VersionFilter};
pub use receipts::Origin;
pub use rows::{Summary, VersionRow};
pub use search::{BatchFilter, FileFilter, FoundFile, Group, GroupBy, Order};
pub use staging::{Staging, check_upload_size};
pub use sweep::{Sweep, SweepReport};
pub use totals::Totals;
pub use uploads::Upload;
pub use whole::{Export, Finding, Item, LEASE, Lease, Mended, ScrubStatus, Verification};

use crate::{
    index::{Index, Metered},
    model::{Clock, StoreId, Time, limits},
    packs::{Packs, Spool},
};

pub struct Vault {
    index: Metered,
    pub packs: Packs,
    pub spool: Spool,
    pub settings: Settings,
    pub store: StoreId,
    cache: read::Cache,
    thumbnails: thumbnails::Thumbnails,
    turns: turns::Turns,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub clock: Clock,
    pub max_upload_bytes: u64,
    /// How long a replaced pack stays for downloads that are still reading it.
    pub grace: Duration,
    /// How long erased rows may wait for the compaction that takes them off the disk.
    pub compact_after: Duration,
    /// How long a resumable upload lasts after its last bytes arrived.
    pub upload_lifetime: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            max_upload_bytes: limits::DEFAULT_UPLOAD_BYTES,
            grace: Duration::from_hours(1),
            compact_after: Duration::from_hours(12),
            upload_lifetime: Duration::from_hours(24),
        }
    }
}

impl Vault {
    /// Opens the store that the index and the packs make together, or starts one where both are empty.
    pub async fn open(index: Arc<dyn Index>, packs: Packs, spool: Spool, settings: Settings) -> Result<Arc<Self>> {
        let index = Metered(index);
        let store = store::identify(&index, &packs, &spool).await?;
        Ok(Arc::new(Self::assemble(index, packs, spool, settings, store)))
    }

    fn assemble(index: Metered, packs: Packs, spool: Spool, settings: Settings, store: StoreId) -> Self {
        let (cache, thumbnails, turns) = (read::cache(), thumbnails::Thumbnails::new(), turns::Turns::new());
        Self { index, packs, spool, settings, store, cache, thumbnails, turns }
    }

    pub async fn close(&self) -> Result<()> {
        Ok(self.index.0.close().await?)
    }

    pub fn now(&self) -> Time {
        self.settings.clock.now()
    }
}
