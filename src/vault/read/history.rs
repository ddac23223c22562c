//! The versions of a batch, and of one file. Both run newest first.

use std::collections::BTreeMap;

use crate::{
    index::{Direction, KeyRange},
    model::{Actor, ColumnName, FileEntry, FileName, Time, Version, limits},
    vault::{
        Action, Address, Error, Event, Missing, Page, Paging, Result, Vault, VersionRow,
        cursor::cursor,
        head::Head,
        keys::Tag,
        rows::{NameRow, decode},
        turns::Retries,
    },
};

#[derive(Clone, Debug, Default)]
pub struct VersionFilter {
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// Only the versions that set or removed this attribute.
    pub changed: Option<ColumnName>,
}

pub struct HistoryItem {
    pub version: Version,
    /// `None` where the version is pruned and only its file lives on.
    pub written: Option<(Time, Actor)>,
    /// `None` where the version removed the file.
    pub entry: Option<FileEntry>,
}

impl Vault {
    pub async fn versions(
        &self,
        actor: &Actor,
        address: &Address,
        filter: &VersionFilter,
        paging: &Paging,
    ) -> Result<Page<(Version, VersionRow)>> {
        let mut retries = Retries::default();
        loop {
            let head = self.visible_head(address).await?;
            let page = self.page_of_versions(address, &head, filter, paging).await?;
            if self.finish_read(actor, address, &head, None).await? {
                return Ok(page);
            }
            retries.lost().await?;
        }
    }

    pub async fn history(
        &self,
        actor: &Actor,
        address: &Address,
        name: &FileName,
        paging: &Paging,
    ) -> Result<Page<HistoryItem>> {
        let mut retries = Retries::default();
        loop {
            let head = self.visible_head(address).await?;
            let page = self.page_of_history(address, &head, name, paging).await?;
            if self.finish_read(actor, address, &head, Some(name)).await? {
                let is_unknown = page.items.is_empty() && paging.cursor.is_none();
                return if is_unknown {
                    Err(Error::Missing(vec![Missing::file(&address.batch, name)]))
                } else {
                    Ok(page)
                };
            }
            retries.lost().await?;
        }
    }

    async fn visible_head(&self, address: &Address) -> Result<Head> {
        let head: Head = self.fetch_one(address.head()).await?.value.unwrap_or_default();
        if !head.is_visible(self.now()) {
            self.collection_row(&address.collection).await?;
        }
        head.check_visible(address, self.now()).map(|()| head)
    }

    /// Whether the rows that were read under `head` still stand. If so, the read is audited.
    async fn finish_read(
        &self,
        actor: &Actor,
        address: &Address,
        head: &Head,
        name: Option<&FileName>,
    ) -> Result<bool> {
        if head.is_overtaken_by(&self.visible_head(address).await?, head.oldest_version) {
            return Ok(false);
        }
        if self.collection_row(&address.collection).await?.policy.audit_reads {
            let event = Event::new(Action::Read, actor, self.now()).naming(name).saying("history".into());
            self.write(Event { batch: Some(address.batch.clone()), ..event }.rows(&address.collection)).await?;
        }
        Ok(true)
    }

    async fn page_of_versions(
        &self,
        address: &Address,
        head: &Head,
        filter: &VersionFilter,
        paging: &Paging,
    ) -> Result<Page<(Version, VersionRow)>> {
        let mut end = paging.position("versions")?.unwrap_or(Version::MAX).min(head.version + 1);
        if filter.until.is_some() {
            let last = self.last_version_in(address.rows(Tag::Time).between(None, filter.until)).await?;
            end = end.min(last.map_or(0, |version| version + 1));
        }
        let range = KeyRange { start: address.version(head.oldest_version), end: address.version(end) };
        let mut scan = self.scan(range).backward().in_pages_of(paging.limit.max(limits::DEFAULT_PAGE_ITEMS) + 1);
        let (path, mut items, mut examined) = (address.rows(Tag::Version), Vec::new(), 0);
        while let Some(rows) = scan.next().await? {
            for (key, value) in rows {
                let (version, row) = (path.rest(&key).number()?, decode::<VersionRow>(&value)?);
                if Some(row.at) < filter.since {
                    return Ok(Page { items, next_cursor: None });
                } else if items.len() == paging.limit || examined == limits::PAGE_ROWS {
                    return Ok(Page { items, next_cursor: Some(cursor("versions", &(version + 1))) });
                } else if filter.changed.as_ref().is_none_or(|name| row.summary.attributes.contains(name)) {
                    items.push((version, row));
                }
                examined += 1;
            }
        }
        Ok(Page { items, next_cursor: None })
    }

    async fn page_of_history(
        &self,
        address: &Address,
        head: &Head,
        name: &FileName,
        paging: &Paging,
    ) -> Result<Page<HistoryItem>> {
        let end = paging.position("history")?.unwrap_or(Version::MAX).min(head.version + 1);
        let latest: Option<NameRow> = self.fetch_one(address.name(name)).await?.value;
        let path = address.history(name);
        let range = path.range().before(path.clone().number(end).0);
        // Whether each version wrote the file. One that ends a file's time and starts no other removed it.
        let mut steps = BTreeMap::new();
        steps.extend(latest.filter(|row| row.is_present_since(head.first_version)).map(|row| (row.version, true)));
        for (key, value) in self.index.scan(range, Direction::Backward, paging.limit + 1).await? {
            let until: Version = decode(&value)?;
            if until > head.oldest_version {
                steps.insert(path.rest(&key).number()?, true);
                steps.entry(until).or_insert(false);
            }
        }
        let mut steps: Vec<_> = steps.into_iter().rev().filter(|(version, _)| *version < end).collect();
        let next_cursor = (steps.len() > paging.limit).then(|| cursor("history", &steps[paging.limit - 1].0));
        steps.truncate(paging.limit);
        let keys = steps.iter().flat_map(|(version, _)| [address.version(*version), address.file(*version, name)]);
        let (mut fetched, mut items) = (self.fetch(keys.collect::<Vec<_>>()).await?, Vec::new());
        for (version, _) in steps {
            let row = fetched.optional::<VersionRow>()?.filter(|_| version >= head.oldest_version);
            let entry = fetched.optional()?.map(|file| FileEntry { name: name.clone(), version, file });
            items.push(HistoryItem { version, written: row.map(|row| (row.at, row.actor)), entry });
        }
        Ok(Page { items, next_cursor })
    }
}
