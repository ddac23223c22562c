//! A repository of backups, in a folder or a bucket: each pack once, and a table of rows and a manifest for each backup.
//!
//! A server adds and prunes with the public keys alone. Reading takes no lock and writes nothing.

mod cipher;
mod keys;
mod manifest;
mod pack_list;
mod set;
mod verify;

use std::{path::Path, sync::Arc};

use futures_util::{StreamExt, TryStreamExt};

use self::set::Set;
pub use self::{
    keys::{Identities, Recipient, Recipients},
    manifest::Summary,
};
pub(super) use self::{
    keys::{is_set, set_folder},
    manifest::{Manifest, Owner},
    pack_list::{PackList, Unsorted},
    set::plain_path,
};
use super::{Source, source::SourceKind};
use crate::{
    error::{Refusal, Result},
    model::SnapshotName,
    packs::{self, Packs, Sealed, Spool, Storage},
};

const OWNER: &str = "repository.json";
const MANIFESTS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Repository {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) identities: Identities,
}

pub(super) struct Catalog {
    /// Newest first.
    pub backups: Vec<Manifest>,
    /// Those whose manifest is damaged, with the cause.
    pub unreadable: Vec<(SnapshotName, String)>,
}

impl Repository {
    /// `location` is a folder, or `s3://bucket/prefix`.
    pub fn at(location: &Path, identities: Identities) -> Result<Self> {
        Ok(Self { storage: Packs::at(location)?.storage, identities })
    }

    pub fn location(&self) -> String {
        self.storage.location("").trim_end_matches('/').into()
    }

    /// One that has lost only its owner's file can still be read.
    pub async fn exists(&self) -> Result<bool> {
        Ok(self.storage.size(OWNER).await?.is_some() || self.storage.list("backups").try_next().await?.is_some())
    }

    pub async fn check_exists(&self) -> Result<()> {
        let none = || Refusal::NoBackup.because(format!("{} is no repository: it has no {OWNER}", self.location()));
        self.exists().await?.then_some(()).ok_or_else(none)
    }

    pub(super) async fn owner(&self) -> Result<Option<Owner>> {
        Ok(manifest::read(&*self.storage, OWNER).await?)
    }

    pub(super) async fn set_owner(&self, owner: &Owner) -> Result<()> {
        Ok(self.storage.publish(OWNER, Sealed::Small(manifest::encode(owner))).await?)
    }

    pub(super) async fn add(&self, manifest: &Manifest) -> Result<()> {
        let path = Manifest::path(&manifest.summary.name);
        Ok(self.storage.publish(&path, Sealed::Small(manifest::encode(manifest))).await?)
    }

    pub(super) async fn catalog(&self) -> Result<Catalog> {
        let name = |path: String| path.strip_prefix("backups/")?.strip_suffix(".json")?.parse::<SnapshotName>().ok();
        let names = self.storage.list("backups").try_filter_map(|path| std::future::ready(Ok(name(path))));
        let read = names.map_ok(|name| async move {
            let manifest = manifest::read::<Manifest>(&*self.storage, &Manifest::path(&name)).await;
            Ok((name, manifest))
        });
        let mut read = read.try_buffer_unordered(MANIFESTS_AT_ONCE).boxed();
        let mut catalog = Catalog { backups: Vec::new(), unreadable: Vec::new() };
        while let Some((name, manifest)) = read.try_next().await? {
            match manifest {
                Err(packs::Error::Unreadable(cause)) => catalog.unreadable.push((name, cause)),
                manifest => catalog.backups.extend(manifest?),
            }
        }
        catalog.backups.sort_by_key(|backup| std::cmp::Reverse((backup.summary.number, backup.summary.created_at)));
        Ok(catalog)
    }

    /// Returns the backups, newest first, and what is wrong with each whose manifest cannot be read.
    pub async fn list(&self) -> Result<(Vec<Summary>, Vec<String>)> {
        let Catalog { backups, unreadable } = self.catalog().await?;
        let causes = unreadable.into_iter().map(|(_, cause)| cause).collect();
        Ok((backups.into_iter().map(|backup| backup.summary).collect(), causes))
    }

    pub(super) async fn pack_list(&self, spool: &Spool, backup: &Manifest) -> Result<PackList> {
        let path = Manifest::pack_list_path(&backup.summary.name);
        PackList::in_file(backup.pack_list.copy_out(&*self.storage, &path, spool.create()?).await?)
    }

    pub(super) fn for_writing(&self, recipients: &Recipients) -> Packs {
        Packs { storage: Arc::new(Set::for_writing(self.storage.clone(), recipients.clone())) }
    }

    /// Returns those of the backups that the identities open.
    pub(super) fn readable(&self, backups: &[Manifest]) -> Vec<Source> {
        backups.iter().filter_map(|backup| self.open(backup).ok()).collect()
    }

    pub(super) async fn sources(&self, name: Option<&SnapshotName>) -> Result<(Source, Vec<Source>)> {
        let Catalog { mut backups, unreadable } = self.catalog().await?;
        let position = backups.iter().position(|backup| name.is_none_or(|name| *name == backup.summary.name));
        let newest = backups.first().map(|backup| &backup.summary.name);
        let is_meant = |other: &SnapshotName| name.map_or(Some(other) > newest, |name| name == other);
        if let Some((_, cause)) = unreadable.iter().find(|(other, _)| is_meant(other)) {
            return Err(packs::Error::Unreadable(format!("{cause}; choose another backup with --name")).into());
        }
        let Some(position) = position else {
            let which = name.map_or("yet".into(), ToString::to_string);
            return Err(Refusal::NoBackup.because(format!("{} has no backup {which}", self.location())));
        };
        Ok((self.open(&backups.remove(position))?, self.readable(&backups)))
    }

    fn open(&self, backup: &Manifest) -> Result<Source> {
        let Summary { name, store, created_at, recipients, holdings, .. } = backup.summary.clone();
        if !self.identities.can_open(&recipients) {
            let keys = recipients.join(" or ");
            return Err(Refusal::WrongKey.because(format!("the backup {name} needs --identity with the key of {keys}")));
        }
        let stand_ins = backup.damaged_packs.iter().map(|(pack, copy)| (Packs::path(*pack), Packs::path(*copy)));
        let set = Set::for_reading(self.storage.clone(), &recipients, self.identities.clone(), stand_ins.collect());
        Ok(Source {
            kind: SourceKind::Backup,
            rows_path: Manifest::rows_path(&name),
            rows_file: backup.rows,
            rows: Default::default(),
            packs: Packs { storage: Arc::new(set) },
            name,
            format: backup.format,
            store,
            created_at,
            holdings,
        })
    }
}
