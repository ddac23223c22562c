//! The versions of a batch, and of one file. Both run newest first.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use itertools::Itertools;

use super::{Heads, Span, attribute_slot, read::Purges};
use crate::{
    collections::policy_of,
    db::{Db, Page, PageBudget, Paging, Plan, cursor},
    error::{Error, Missing, Result},
    log::Log,
    model::{
        Actor, Address, Attributes, Clock, ColumnName, Event, File, FileEntry, FileName, ReadKind, Summary, Time,
        Version,
    },
    schema::{COLLECTIONS, FILES, HEADS, HISTORY, Life, NAMES, TIMES, VERSIONS, VersionRow},
};

pub struct History {
    pub db: Db,
    pub clock: Clock,
    pub heads: Arc<Heads>,
    pub log: Log,
}

#[derive(Clone, Debug, Default)]
pub struct VersionFilter {
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Only the versions that set or removed this attribute.
    pub changed: Option<ColumnName>,
}

pub struct VersionItem {
    pub version: Version,
    pub at: Time,
    pub actor: Actor,
    pub attributes: Attributes,
    pub file_count: u64,
    pub size: u64,
    pub changes: Summary,
}

pub struct FileVersion {
    pub version: Version,
    /// It is `None` where the version is pruned and only its file lives on.
    pub written: Option<(Time, Actor)>,
    /// It is `None` where the version removed the file.
    pub entry: Option<FileEntry>,
}

impl History {
    pub async fn versions(
        &self,
        actor: &Actor,
        address: &Address,
        filter: &VersionFilter,
        paging: &Paging,
    ) -> Result<Page<VersionItem>> {
        let page = |life: Life| async move {
            let rows = self.version_rows(address, &life, filter, paging).await?;
            self.describe(address, &life, rows).await
        };
        self.read(actor, address, None, page).await
    }

    pub async fn of_file(
        &self,
        actor: &Actor,
        address: &Address,
        name: &FileName,
        paging: &Paging,
    ) -> Result<Page<FileVersion>> {
        let page = |life| async {
            let page = self.file_versions(address, life, name, paging).await?;
            if page.items.is_empty() && paging.cursor.is_none() {
                return Err(Error::Missing(vec![Missing::file(&address.batch, name)]));
            }
            Ok(page)
        };
        self.read(actor, address, Some(name), page).await
    }

    /// Tells whether a name may have stood for another content than this entry's. What has been erased counts as such.
    pub async fn may_have_differed(&self, address: &Address, entry: &FileEntry) -> Result<bool> {
        const MOST_ROWS: usize = 64;
        let head = self.heads.get(address).await?;
        let life = head.check_visible(address, self.clock.now())?;
        let names = NAMES.of_life(address, life.number);
        let ended = HISTORY.of_life(address, life.number).under(&entry.name).all();
        let mut versions = self.db.scan(ended).take(MOST_ROWS).await?.into_iter().map(|(since, _)| since).collect_vec();
        versions.extend(self.db.get(names.at(&entry.name)).await?);
        let has_lost_rows = life.oldest_version > 1 || life.last_purge > 0 || !life.gaps.is_empty();
        if has_lost_rows && versions != [1] || versions.len() >= MOST_ROWS {
            return Ok(true);
        }
        let rows = versions.iter().map(|version| FILES.of(address).under(version).at(&entry.name));
        let rows = self.db.get(rows.collect_vec()).await?;
        Ok(rows.into_iter().any(|row| row.is_none_or(|row| File::from(row).blob != entry.file.blob)))
    }

    /// Reads a page under one state of the batch, and audits the read.
    async fn read<T, F>(
        &self,
        actor: &Actor,
        address: &Address,
        name: Option<&FileName>,
        page: impl Fn(Life) -> F,
    ) -> Result<Page<T>>
    where
        F: Future<Output = Result<Page<T>>>,
    {
        let plan = || async {
            let (collection, head) =
                self.db.get((COLLECTIONS.rows().at(&address.collection).watched(), HEADS.of(address).only())).await?;
            let policy = policy_of(&address.collection, collection.value.clone())?;
            let head = head.unwrap_or_default();
            let life = head.check_visible(address, self.clock.now())?;
            let page = page(life.clone()).await;
            if !self.heads.get(address).await?.still_has(life, life.oldest_version) {
                return Ok(Plan::Again);
            }
            let page = page?;
            let event = policy.audit_reads.then(|| {
                let event = Event::read(ReadKind::Metadata, actor, self.clock.now()).about(&address.batch, None);
                event.naming(name.filter(|_| !page.items.is_empty())).saying("history")
            });
            self.log.append_found((&address.collection, &collection), Vec::from_iter(event), page).await
        };
        self.db.transact(plan).await
    }

    async fn version_rows(
        &self,
        address: &Address,
        life: &Life,
        filter: &VersionFilter,
        paging: &Paging,
    ) -> Result<Page<(Version, VersionRow)>> {
        let mut end = paging.position("versions")?.unwrap_or(Version::MAX).min(life.version + 1);
        if let Some(until) = &filter.until {
            let last = self.db.scan(TIMES.of_life(address, life.number).all().before(until)).backward().first().await?;
            end = end.min(last.map(|entry| entry.value()).transpose()?.map_or(0, |version| version + 1));
        }
        let range = VERSIONS.of_life(address, life.number).all().from(&life.oldest_version).before(&end);
        let mut scan = self.db.scan(range).backward();
        let mut budget = PageBudget::new(paging);
        let mut items = Vec::new();
        while let Some(entry) = scan.next().await? {
            let (version, row) = entry.decode()?;
            if Some(row.at) < filter.since {
                break;
            } else if budget.is_spent() {
                return Ok(Page { items, next_cursor: Some(cursor("versions", &(version + 1))) });
            } else if filter.changed.as_ref().is_none_or(|name| row.summary.attributes.contains(name)) {
                budget.add(entry.raw().1.len() + row.attributes.bytes as usize);
                items.push((version, row));
            }
            budget.examine(1);
        }
        Ok(Page::last(items))
    }

    async fn describe(
        &self,
        address: &Address,
        life: &Life,
        rows: Page<(Version, VersionRow)>,
    ) -> Result<Page<VersionItem>> {
        let sets = rows.items.iter().map(|(_, row)| row.attributes).dedup().collect_vec();
        let found = self.db.get(sets.iter().map(|at| attribute_slot(address, life, *at)).collect_vec()).await?;
        let mut attributes = HashMap::new();
        for (at, row) in sets.into_iter().zip(found) {
            attributes
                .insert(at.version, life.attributes_from(at, row).ok_or_else(|| super::heads::lost_row(address))?);
        }
        let oldest = rows.items.last().map_or(life.version, |(version, _)| *version);
        let purges = Purges::after(&self.db, address, life, oldest).await?;
        Ok(rows.map(|(version, row)| {
            let contents = purges.applied_to(version, row.contents);
            VersionItem {
                version,
                at: row.at,
                actor: row.actor.into(),
                attributes: attributes[&row.attributes.version].clone(),
                file_count: contents.file_count,
                size: contents.size,
                changes: row.summary.into(),
            }
        }))
    }

    async fn file_versions(
        &self,
        address: &Address,
        life: Life,
        name: &FileName,
        paging: &Paging,
    ) -> Result<Page<FileVersion>> {
        // A version's row can be large, and only its time and actor are wanted.
        const VERSIONS_AT_ONCE: usize = 64;
        let end = paging.position("history")?.unwrap_or(Version::MAX).min(life.version + 1);
        let current = self.db.get(NAMES.of_life(address, life.number).at(name)).await?;
        let earlier = HISTORY.of_life(address, life.number).under(name).all().before(&end);
        let ended = self.db.scan(earlier).backward().take(paging.limit + 1).await?;
        let spans = ended.into_iter().map(|(since, until)| Span::ended(since, until)).chain(current.map(Span::current));
        let steps = spans.filter(|span| life.keeps(*span)).flat_map(|span| [Some(span.since), span.until]).flatten();
        let steps: BTreeSet<Version> = steps.filter(|version| *version < end).collect();

        let mut budget = PageBudget::new(paging);
        let mut items = Vec::<FileVersion>::new();
        for few in steps.into_iter().rev().collect_vec().chunks(VERSIONS_AT_ONCE) {
            let slots = |version: &Version| {
                let row = life.keeps_version(*version).then(|| VERSIONS.of_life(address, life.number).at(version));
                (row, FILES.of(address).under(version).at(name))
            };
            for (&version, (row, file)) in few.iter().zip(self.db.get(few.iter().map(slots).collect_vec()).await?) {
                if budget.is_spent() {
                    let next_cursor = items.last().map(|last| cursor("history", &last.version));
                    return Ok(Page { items, next_cursor });
                }
                let entry = file.map(|file| FileEntry { name: name.clone(), version, file: life.file(version, file) });
                budget.add(name.as_str().len() + entry.as_ref().map_or(0, |entry| entry.file.attributes.bytes()));
                items.push(FileVersion {
                    version,
                    written: row.flatten().map(|row| (row.at, row.actor.into())),
                    entry,
                });
            }
        }
        Ok(Page::last(items))
    }
}
