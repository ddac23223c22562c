//! The rows that a write touches, and no others.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    index::Key,
    model::{Attributes, File, FileEntry, FileName, Version},
    vault::{
        Address, Result, Vault, VersionRow,
        collections::CollectionRow,
        head::Head,
        keys::{self, Tag},
        loose::{self, Published},
        mutation::Mutation,
        read::WHOLE_BATCH_ROWS,
        rows::{NameRow, Stored, damaged, decode},
        turns::Turn,
    },
};

pub struct Loaded {
    pub collection: Stored<CollectionRow>,
    pub mutation: Mutation,
    /// Those of the touched files that the batch has now.
    pub files: BTreeMap<FileName, FileEntry>,
    pub restored: Option<Restored>,
    pub pack_was_claimed: bool,
    _turn: Turn,
}

/// How an earlier version differs from the present one.
pub struct Restored {
    pub files: BTreeMap<FileName, Option<File>>,
    pub attributes: Attributes,
}

impl Loaded {
    pub fn is_visible(&self) -> bool {
        self.mutation.before.is_visible(self.mutation.now)
    }
}

impl Vault {
    /// `None` if the batch changed meanwhile.
    pub(super) async fn load(
        &self,
        address: &Address,
        touched: BTreeSet<&FileName>,
        restore: Option<Version>,
        all_files: bool,
        pack: Option<&Published>,
    ) -> Result<Option<Loaded>> {
        let collection_key = keys::collection(&address.collection);
        let mut keys = vec![collection_key.clone(), address.head()];
        keys.extend(pack.map(|pack| loose::key(pack.id)));
        keys.extend(touched.iter().map(|name| address.name(name)));
        let mut fetched = self.fetch(keys).await?;
        let collection = fetched.stored(collection_key)?;
        let mutation = Mutation::new(address, fetched.stored(address.head())?, self.now());
        let pack_was_claimed = pack.is_some_and(|pack| fetched.raw().as_ref() != Some(&pack.pending));
        let (head, mut names) = (&mutation.before, BTreeMap::<FileName, NameRow>::new());
        for name in touched {
            names.extend(fetched.optional()?.map(|row| (name.clone(), row)));
        }
        let is_visible = head.is_visible(mutation.now);
        let turn = self.turns.for_files(if all_files { head.file_count } else { names.len() as u64 }).await?;
        let mut earlier = BTreeMap::new();
        if let Some(version) = restore {
            head.check_visible(address, mutation.now)?;
            head.check_readable(address, version)?;
            earlier = self.changed_since(address, version).await?;
            let keys: Vec<Key> = earlier.keys().map(|name| address.name(name)).collect();
            let mut fetched = self.fetch(keys).await?;
            for name in earlier.keys() {
                names.extend(fetched.optional()?.map(|row| (name.clone(), row)));
            }
        }
        if all_files && is_visible {
            let path = address.rows(Tag::Name);
            for (key, value) in self.scan(path.range()).in_pages_of(WHOLE_BATCH_ROWS).all().await? {
                names.insert(path.rest(&key).name()?, decode(&value)?);
            }
        }
        names.retain(|_, row| is_visible && row.is_present_since(head.first_version));

        let mut keys: Vec<Key> = names.iter().map(|(name, row)| address.file(row.version, name)).collect();
        keys.extend(earlier.iter().filter_map(|(name, version)| Some(address.file((*version)?, name))));
        keys.extend(restore.map(|version| address.version(version)));
        let (mut files, mut restored) = (BTreeMap::new(), None);
        if !keys.is_empty() {
            let mut fetched = self.fetch([address.head()].into_iter().chain(keys)).await?;
            if fetched.optional::<Head>()?.is_none_or(|now| now.revision != head.revision) {
                return Ok(None);
            }
            let lost = || damaged(&format!("a row of the batch {} is missing", address.batch));
            for (name, NameRow { version, .. }) in names {
                files.insert(name.clone(), FileEntry { name, version, file: fetched.optional()?.ok_or_else(lost)? });
            }
            let mut earlier_files = BTreeMap::new();
            for (name, version) in earlier {
                earlier_files.insert(name, version.map(|_| fetched.optional()?.ok_or_else(lost)).transpose()?);
            }
            if restore.is_some() {
                let VersionRow { attributes, .. } = fetched.optional()?.ok_or_else(lost)?;
                restored = Some(Restored { files: earlier_files, attributes });
            }
        }
        Ok(Some(Loaded { collection, mutation, files, restored, pack_was_claimed, _turn: turn }))
    }

    /// The names written or removed after `version`, each with the version of its file row at that time.
    async fn changed_since(&self, address: &Address, version: Version) -> Result<BTreeMap<FileName, Option<Version>>> {
        let (files, mut names) = (address.rows(Tag::File), BTreeMap::new());
        let mut later = self.scan(files.range().from(files.clone().number(version + 1).0));
        while let Some(rows) = later.next().await? {
            for (key, _) in rows {
                let mut fields = files.rest(&key);
                fields.number()?;
                names.insert(fields.name()?, None);
            }
        }
        let superseded = self.superseded(address, address.rows(Tag::History).range(), version).await?;
        names.extend(superseded.into_iter().map(|(name, version)| (name, Some(version))));
        Ok(names)
    }
}
