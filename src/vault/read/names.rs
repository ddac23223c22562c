//! Which version a query means, and which file rows make it up.

use std::collections::HashMap;

use super::{At, Lookup, Selection, WHOLE_BATCH_ROWS};
use crate::{
    index::{Direction, KeyRange},
    model::{FileName, Time, Version},
    vault::{
        Address, Refusal, Result, Vault,
        head::Head,
        keys::Tag,
        rows::{NameRow, decode},
    },
};

impl Vault {
    pub(super) async fn pick_version(&self, address: &Address, head: &Head, at: At, now: Time) -> Result<Version> {
        head.check_visible(address, now)?;
        let version = match at {
            At::Current => head.version,
            At::Version(version) => version,
            At::Time(time) => match self.last_version_in(address.rows(Tag::Time).up_to(time)).await? {
                Some(version) if version >= head.first_version => version.min(head.version),
                _ if head.oldest_version > head.first_version && time >= head.created_at => {
                    let detail = format!("the version of {} that was current at {time} was pruned", address.batch);
                    return Err(Refusal::Gone.because(detail));
                }
                _ => {
                    return Err(
                        Refusal::NoVersion.because(format!("the batch {} had no version at {time}", address.batch))
                    );
                }
            },
        };
        head.check_readable(address, version).map(|()| version)
    }

    /// `times` is a range of a batch's time rows.
    pub(super) async fn last_version_in(&self, times: KeyRange) -> Result<Option<Version>> {
        self.scan(times).backward().first().await?.map(|(_, value)| decode(&value)).transpose()
    }

    /// Fills in `wanted`.
    pub(super) async fn list_names(&self, lookup: &mut Lookup<'_>) -> Result<()> {
        let (address, version, first_version) = (&lookup.address, lookup.version, lookup.head.first_version);
        let may_count = |row: &NameRow| row.version > version || row.is_present_since(first_version);
        let (after, limit) = match &lookup.query.files {
            Selection::Named(_) => (None, None),
            Selection::All => (None, Some(usize::MAX)),
            Selection::Page { after, limit } => (after.as_ref(), Some(*limit)),
        };
        let mut rows = std::mem::take(&mut lookup.name_rows);
        rows.retain(|(_, row)| may_count(row));
        if let Some(limit) = limit {
            let path = address.rows(Tag::Name);
            let range =
                path.range().past(&after.map(|name| address.name(name)).unwrap_or_default(), Direction::Forward);
            let mut scan = self.scan(range).in_pages_of(limit.saturating_add(1).clamp(100, WHOLE_BATCH_ROWS));
            while rows.len() <= limit
                && let Some(page) = scan.next().await?
            {
                for (key, value) in page {
                    let row = decode(&value)?;
                    if may_count(&row) {
                        rows.push((path.rest(&key).name()?, row));
                    }
                }
            }
            if rows.len() > limit {
                rows.truncate(limit);
                lookup.more_after = rows.last().map(|(name, _)| name.clone());
            }
        }

        let mut newer = rows.iter().filter(|(_, row)| row.version > version).map(|(name, _)| address.history(name));
        let mut earlier = HashMap::new();
        if let Some(first) = newer.next() {
            let end = newer.next_back().as_ref().unwrap_or(&first).range().end;
            earlier = self.superseded(address, KeyRange { start: first.0, end }, version).await?;
        }
        let resolve = |(name, row): (FileName, NameRow)| match row.version > version {
            true => earlier.remove_entry(&name),
            false => Some((name, row.version)),
        };
        lookup.wanted = rows.into_iter().filter_map(resolve).collect();
        Ok(())
    }

    /// The files of `version` that were later replaced, among a range of history rows.
    pub(in crate::vault) async fn superseded(
        &self,
        address: &Address,
        range: KeyRange,
        version: Version,
    ) -> Result<HashMap<FileName, Version>> {
        let (path, mut found) = (address.rows(Tag::History), HashMap::new());
        let mut scan = self.scan(range).in_pages_of(WHOLE_BATCH_ROWS);
        while let Some(rows) = scan.next().await? {
            for (key, value) in rows {
                let mut fields = path.rest(&key);
                let (name, since) = (fields.text()?, fields.number()?);
                if (since..decode(&value)?).contains(&version) {
                    found.insert(FileName::stored(name), since);
                }
            }
        }
        Ok(found)
    }
}
