//! Which file rows make up a version.
//!
//! They are the current ones that it wrote or inherited, and those that later versions have replaced. The current
//! ones are always read first, so a commit in between moves a row to where it will still be found.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use super::{Selection, target::Target};
use crate::{
    batches::Span,
    db::Db,
    error::Result,
    index::Direction,
    model::{Address, FileName, Version, limits},
    schema::{HISTORY, Life, NAMES, REPLACED},
};

/// Up to this many names are each looked up in their own history.
const FEW_NAMES: usize = 8;
/// A page reads all that was replaced since its version if that is no more than this, and else its names' history.
const FEW_CHANGES: usize = 2000;

type Names = Vec<(FileName, Version)>;

pub struct Listing {
    /// In name order, each with the version of its file row.
    pub names: Names,
    pub more_after: Option<FileName>,
}

pub async fn list(db: &Db, target: &mut Target, selection: &Selection) -> Result<Listing> {
    let names = match selection {
        Selection::All => all(db, target).await?,
        Selection::Named(names) => named(db, target, names).await?,
        Selection::Page { after, limit } => return page(db, target, after.as_ref(), *limit).await,
    };
    Ok(Listing { names, more_after: None })
}

/// Returns the files of `version` that later versions have replaced or removed.
pub async fn replaced_since(
    db: &Db,
    address: &Address,
    life: &Life,
    version: Version,
) -> Result<BTreeMap<FileName, Version>> {
    let mut scan = db.scan(REPLACED.of_life(address, life.number).all().after(&version)).in_pages_of(limits::FILES / 4);
    let mut found = BTreeMap::new();
    while let Some(entry) = scan.next().await? {
        let ((until, name), since) = entry.decode()?;
        found.extend(Span::ended(since, until).shows_in(version).then_some((name, since)));
    }
    Ok(found)
}

fn merged(current: Names, mut replaced: BTreeMap<FileName, Version>) -> Names {
    replaced.extend(current);
    replaced.into_iter().collect()
}

async fn all(db: &Db, Target { address, life, version, contents, .. }: &Target) -> Result<Names> {
    let mut names = db.scan(NAMES.of_life(address, life.number).all()).take(limits::FILES).await?;
    names.retain(|(_, since)| since <= version);
    if names.len() as u64 == contents.file_count {
        return Ok(names);
    }
    Ok(merged(names, replaced_since(db, address, life, *version).await?))
}

async fn named(db: &Db, target: &mut Target, names: &[FileName]) -> Result<Names> {
    let rows = std::mem::take(&mut target.named_rows);
    let Target { address, life, version, .. } = &*target;
    let mut current = Vec::new();
    let mut others = Vec::new();
    for (name, since) in names.iter().zip(rows) {
        match since.filter(|since| since <= version) {
            Some(since) => current.push((name.clone(), since)),
            None => others.push(name),
        }
    }
    if others.is_empty() || *version == life.version {
        return Ok(current);
    } else if others.len() > FEW_NAMES {
        let mut replaced = replaced_since(db, address, life, *version).await?;
        replaced.retain(|name, _| others.binary_search(&name).is_ok());
        return Ok(merged(current, replaced));
    }
    let history = HISTORY.of_life(address, life.number);
    let latest = others.iter().map(|name| db.scan(history.under(name).all().through(version)).backward().first());
    let latest = try_join_all(latest.collect::<Vec<_>>()).await?;
    let mut replaced = BTreeMap::new();
    for (name, entry) in others.into_iter().zip(latest) {
        let span = entry.map(|entry| entry.decode()).transpose()?.map(|(since, until)| Span::ended(since, until));
        replaced.extend(span.filter(|span| span.shows_in(*version)).map(|span| (name.clone(), span.since)));
    }
    Ok(merged(current, replaced))
}

async fn page(db: &Db, target: &Target, after: Option<&FileName>, limit: usize) -> Result<Listing> {
    let Target { address, life, version, contents, .. } = target;
    let range = NAMES.of_life(address, life.number).all().past(after, Direction::Forward);
    let mut names = db.scan(range).take(limit + 1).await?;
    let has_more = names.len() > limit;
    names.truncate(limit);
    // Nothing is known of the names beyond this one.
    let horizon = names.last().filter(|_| has_more).map(|(name, _)| name.clone());
    names.retain(|(_, since)| since <= version);
    if names.len() as u64 == contents.file_count {
        return Ok(Listing { names, more_after: None });
    }
    let mut names = merged(names, replaced_between(db, target, after, horizon.as_ref(), limit + 1).await?);
    let more_after = names.get(limit).map(|_| names[limit - 1].0.clone()).or(horizon);
    names.truncate(limit);
    Ok(Listing { names, more_after })
}

/// Returns at least the first `limit` replaced files whose names are after `after` and not after `last`.
async fn replaced_between(
    db: &Db,
    Target { address, life, version, .. }: &Target,
    after: Option<&FileName>,
    last: Option<&FileName>,
    limit: usize,
) -> Result<BTreeMap<FileName, Version>> {
    let changes = db.scan(REPLACED.of_life(address, life.number).all().after(version)).take(FEW_CHANGES + 1).await?;
    if changes.len() <= FEW_CHANGES {
        let is_inside = |name: &FileName| Some(name) > after && last.is_none_or(|last| name <= last);
        let shown = changes
            .into_iter()
            .filter(|((until, name), since)| Span::ended(*since, *until).shows_in(*version) && is_inside(name));
        return Ok(shown.map(|((_, name), since)| (name, since)).collect());
    }
    let range = HISTORY.of_life(address, life.number).all().past(after, Direction::Forward);
    let mut scan = db.scan(last.into_iter().fold(range, |range, last| range.through(last)));
    let mut found = BTreeMap::new();
    while found.len() < limit
        && let Some(entry) = scan.next().await?
    {
        let ((name, since), until) = entry.decode()?;
        found.extend(Span::ended(since, until).shows_in(*version).then_some((name, since)));
    }
    Ok(found)
}
