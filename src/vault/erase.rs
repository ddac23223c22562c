//! Deleting, expiring and purging. Each makes the content unreadable at once, and leaves the bytes to the sweeper.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Action, Address, Batch, Committed, Error, Missing, Origin, Refusal, Result, Summary, Vault, VersionRow,
    commit::{check_batch_tag, check_tag},
    head::Head,
    keys::Kind,
    mutation::Mutation,
    receipts::Answer,
    rows::{NameRow, decode, put},
};
use crate::{
    index::{Key, KeyRange, Op},
    model::{Actor, Change, CollectionName, File, FileName, Precondition, Version},
};

/// A file row, and the versions that show it.
struct Span {
    name: FileName,
    since: Version,
    /// `None` while it is current.
    until: Option<Version>,
    file: File,
}

/// Keeps only what stops numbers from being used again.
fn bury(mutation: &mut Mutation, action: Action, actor: &Actor) {
    let Head { revision, version, untidy, .. } = mutation.head;
    let (first_version, oldest_version, erased_at) = (version + 1, version + 1, Some(mutation.now));
    let updated_at = mutation.now;
    mutation.head =
        Head { revision, version, first_version, oldest_version, updated_at, erased_at, untidy, ..Head::default() };
    mutation.leave_untidy();
    mutation.record(&mutation.event(action, actor));
}

impl Vault {
    pub async fn delete(&self, origin: &Origin, address: &Address, precondition: &Precondition) -> Result<()> {
        let mut race = self.turns.race(address).await;
        loop {
            let receipt = self.receipt(origin, &address.collection, &("delete", &address.batch, precondition)).await?;
            if receipt.earlier_answer()?.is_some() {
                return Ok(());
            }
            let mut mutation = self.begin(address).await?;
            mutation.before.check_visible(address, mutation.now)?;
            check_batch_tag(precondition, address, &mutation.before, true)?;
            mutation.before.check_erasable(address, mutation.now)?;
            bury(&mut mutation, Action::Delete, &origin.actor);
            mutation.ops.extend(receipt.record(Answer::Done));
            if self.apply(mutation).await? {
                return Ok(());
            }
            race.lost().await?;
        }
    }

    /// `false` if the batch is not due after all, or a race was lost.
    pub(super) async fn expire(&self, address: &Address) -> Result<bool> {
        let mut mutation = self.begin(address).await?;
        if !mutation.before.retention.has_expired(mutation.now) {
            return Ok(false);
        }
        bury(&mut mutation, Action::Expire, &Actor::server());
        self.apply(mutation).await
    }

    /// Returns how many batches expired, or would have.
    pub(super) async fn expire_due(&self, collection: &CollectionName, dry_run: bool) -> Result<u64> {
        let path = Kind::ByExpiry.of(collection);
        let (mut scan, mut expired) = (self.scan(path.up_to(self.now())).in_pages_of(super::sweep::AT_ONCE), 0);
        while let Some(rows) = scan.next().await? {
            let path = &path;
            let expiries = rows.into_iter().map(|(key, _)| async move {
                let mut fields = path.rest(&key);
                fields.time()?;
                Result::Ok(dry_run || self.expire(&Address::new(collection.clone(), fields.batch()?)).await?)
            });
            expired += futures_util::future::try_join_all(expiries).await?.into_iter().map(u64::from).sum::<u64>();
        }
        Ok(expired)
    }

    /// Erases a file from every version, under its earlier names too. That makes a new version.
    pub async fn purge(
        &self,
        origin: &Origin,
        address: &Address,
        name: &FileName,
        precondition: &Precondition,
    ) -> Result<Committed> {
        let mut race = self.turns.race(address).await;
        let committed = loop {
            let receipt =
                self.receipt(origin, &address.collection, &("purge", &address.batch, name, precondition)).await?;
            if let Some(answer) = receipt.earlier_answer()? {
                break self.repeat(&address.collection, Vec::new(), answer).await?;
            }
            let mut mutation = self.begin(address).await?;
            mutation.before.check_visible(address, mutation.now)?;
            let spans = self.spans_to_purge(address, &mutation.before, name).await;
            if self.begin(address).await?.before.revision == mutation.before.revision {
                let spans = spans?;
                let tag = spans.iter().find(|span| span.until.is_none()).map(|span| span.file.blob.blake3.to_string());
                check_tag(precondition, &format!("the file {name}"), tag)?;
                mutation.before.check_erasable(address, mutation.now)?;
                self.remove_spans(&mut mutation, &spans).await?;
                mutation.head.erased_at = Some(mutation.now);
                mutation.leave_untidy();
                mutation.add_version(&origin.actor, Summary { purged: Some(name.clone()), ..Summary::default() });
                let names: BTreeSet<&FileName> = spans.iter().map(|span| &span.name).collect();
                mutation.record(&mutation.event(Action::Purge, &origin.actor).naming(names));
                let batch = Batch::current(address, &mutation.head);
                mutation.ops.extend(receipt.record(Answer::version(&batch, 0, true)));
                if self.apply(mutation).await? {
                    break Committed { batch, files: Vec::new(), changed: true };
                }
            }
            race.lost().await?;
        };
        Ok(committed.shown_to(origin, &Change::default(), &self.staging()))
    }

    /// Every row of this name, and every row of a file whose last name it is.
    async fn spans_to_purge(&self, address: &Address, head: &Head, name: &FileName) -> Result<Vec<Span>> {
        let mut spans = self.spans(address, head, name).await?;
        let lineages: BTreeSet<u64> = spans.iter().map(|span| span.file.lineage).collect();
        let mut aliases = BTreeSet::new();
        for lineage in &lineages {
            let path = address.aliases(*lineage);
            for (key, _) in self.scan(path.range()).all().await? {
                aliases.insert(path.rest(&key).name()?);
            }
        }
        aliases.remove(name);
        for alias in &aliases {
            spans.extend(self.spans(address, head, alias).await?);
        }
        spans.retain(|span| lineages.contains(&span.file.lineage));
        spans.sort_by_key(|span| span.since);
        let last_names: BTreeMap<u64, FileName> =
            spans.iter().map(|span| (span.file.lineage, span.name.clone())).collect();
        if !last_names.values().any(|last| last == name) {
            return Err(match last_names.values().next_back() {
                Some(last) => {
                    Refusal::Conflict.because(format!("{name} was renamed to {last}; purge it under that name"))
                }
                None => Error::Missing(vec![Missing::file(&address.batch, name)]),
            });
        }
        spans.retain(|span| span.name == *name || last_names[&span.file.lineage] == *name);
        Ok(spans)
    }

    /// The rows of one name that a readable version shows.
    async fn spans(&self, address: &Address, head: &Head, name: &FileName) -> Result<Vec<Span>> {
        let latest: Option<NameRow> = self.fetch_one(address.name(name)).await?.value;
        let current = latest.filter(|row| row.is_present_since(head.first_version));
        let (path, mut bounds) = (address.history(name), Vec::from_iter(current.map(|row| (row.version, None))));
        for (key, value) in self.scan(path.range()).all().await? {
            let until: Version = decode(&value)?;
            if until > head.oldest_version {
                bounds.push((path.rest(&key).number()?, Some(until)));
            }
        }
        let keys: Vec<Key> = bounds.iter().map(|(since, _)| address.file(*since, name)).collect();
        let (mut fetched, mut spans) = (self.fetch(keys).await?, Vec::new());
        for (since, until) in bounds {
            spans.extend(fetched.optional()?.map(|file| Span { name: name.clone(), since, until, file }));
        }
        Ok(spans)
    }

    /// Deletes the rows, and takes their files out of the totals of every version that showed them.
    async fn remove_spans(&self, mutation: &mut Mutation, spans: &[Span]) -> Result<()> {
        let (address, next) = (&mutation.address, mutation.head.version + 1);
        // How the lost files and bytes change from each version on.
        let mut steps = BTreeMap::<Version, (i64, i64)>::new();
        for Span { name, since, until, file } in spans {
            mutation.ops.push(Op::Delete(address.file(*since, name)));
            if until.is_some() {
                mutation.ops.push(Op::Delete(address.history(name).number(*since).0));
            } else {
                mutation.ops.push(put(address.name(name), &NameRow { version: next, present: false }));
                mutation.head.count_out(file);
            }
            for (version, sign) in [(*since, 1), (until.unwrap_or(next), -1)] {
                let step = steps.entry(version.max(mutation.head.oldest_version)).or_default();
                *step = (step.0 + sign, step.1 + sign * file.blob.size.cast_signed());
            }
        }
        let (Some(&first), Some(&end)) = (steps.keys().next(), steps.keys().next_back()) else { return Ok(()) };
        let rows = self.scan(KeyRange { start: address.version(first), end: address.version(end) }).all().await?;
        let (mut files, mut bytes) = (0, 0);
        for ((key, value), version) in rows.into_iter().zip(first..) {
            let step = steps.get(&version).copied().unwrap_or_default();
            (files, bytes) = (files + step.0, bytes + step.1);
            if files > 0 {
                let row: VersionRow = decode(&value)?;
                let (file_count, size) =
                    (row.file_count.saturating_sub_signed(files), row.size.saturating_sub_signed(bytes));
                mutation.ops.push(put(key, &VersionRow { file_count, size, ..row }));
            }
        }
        Ok(())
    }
}
