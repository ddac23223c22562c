//! The one place that checks rights.
//!
//! The parts are private. A request reaches them through a handle, and gets that only here, by having the right.

mod parts;
mod read;
mod records;
mod run;
mod status;
mod write;

use std::sync::Arc;

use self::parts::Parts;
pub use self::{
    parts::Settings,
    read::AsReader,
    records::{AsAuditor, AsDeleter, AsKeeper, AsRestorer},
    run::{AsMonitor, AsOperator, Gauges, Readiness},
    status::Status,
    write::{AsAdmin, AsAnnotator, AsAppender, AsEditor, AsWriter},
};
use crate::{
    access::{Caller, Credentials, Holder},
    batches::{Committed, Edit, HoldInForce},
    collections::Collection,
    db::{Page, Paging},
    error::{Denial, Error, Result},
    index::Index,
    log::LogName,
    memory::{Memory, Reserved},
    model::{
        Action, Actor, Address, BatchId, Change, CollectionName, Event, Origin, ReadKind, Request, Right, StoreId,
        Tags, Time,
    },
    packs::{Packs, Spool},
};

pub struct Vault(Arc<Parts>);

/// A caller in one collection.
#[derive(Clone)]
struct Admitted {
    parts: Arc<Parts>,
    collection: CollectionName,
    origin: Origin,
    holder: Holder,
}

impl Vault {
    /// Opens the store that the index and the packs make together, or starts one where both are empty.
    pub async fn open(index: Arc<dyn Index>, packs: Packs, spool: Spool, settings: Settings) -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Arc::new(Parts::open(index, packs, spool, settings).await?))))
    }

    pub fn as_reader(&self, caller: &Caller, collection: &CollectionName) -> Result<AsReader> {
        self.admit(caller, collection, &[Right::Read]).map(AsReader)
    }

    pub fn as_writer(&self, caller: &Caller, collection: &CollectionName) -> Result<AsWriter> {
        Ok(AsWriter(AsEditor(self.admit(caller, collection, &[Right::Write])?)))
    }

    pub fn as_appender(&self, caller: &Caller, collection: &CollectionName) -> Result<AsAppender> {
        Ok(AsAppender(AsEditor(self.admit(caller, collection, &[Right::Write, Right::Append])?)))
    }

    /// What an edit needs depends on its change document, and is checked when that has been read.
    pub fn as_editor(&self, caller: &Caller, collection: &CollectionName) -> Result<AsEditor> {
        self.admit(caller, collection, &[Right::Write, Right::Append, Right::Delete, Right::Retain]).map(AsEditor)
    }

    pub fn as_annotator(&self, caller: &Caller, collection: &CollectionName) -> Result<AsAnnotator> {
        self.admit(caller, collection, &[Right::Annotate]).map(AsAnnotator)
    }

    pub fn as_deleter(&self, caller: &Caller, collection: &CollectionName) -> Result<AsDeleter> {
        self.admit(caller, collection, &[Right::Delete]).map(AsDeleter)
    }

    pub fn as_keeper(&self, caller: &Caller, collection: &CollectionName) -> Result<AsKeeper> {
        self.admit(caller, collection, &[Right::Retain]).map(AsKeeper)
    }

    /// Without a collection, it is for the store's own log.
    pub fn as_auditor(&self, caller: &Caller, collection: Option<&CollectionName>) -> Result<AsAuditor> {
        match collection {
            Some(collection) => require(&caller.actor, &caller.holder, collection, &[Right::Audit])?,
            None => require_everywhere(caller, Right::Audit)?,
        }
        Ok(AsAuditor { parts: self.0.clone(), log: collection.map_or_else(LogName::store, Into::into) })
    }

    pub fn as_admin(&self, caller: &Caller, collection: &CollectionName) -> Result<AsAdmin> {
        self.admit(caller, collection, &[Right::Admin]).map(AsAdmin)
    }

    pub fn as_monitor(&self, caller: &Caller) -> Result<AsMonitor<'_>> {
        require_everywhere(caller, Right::Metrics).map(|()| AsMonitor(&self.0))
    }

    pub fn as_operator(&self, caller: &Caller) -> Result<AsOperator<'_>> {
        require_everywhere(caller, Right::Admin).map(|()| AsOperator { parts: &self.0, actor: caller.actor.clone() })
    }

    /// It can bring back what was purged, from any store, so it takes the rights of an operator.
    pub fn as_restorer(&self, caller: &Caller, collection: &CollectionName) -> Result<AsRestorer> {
        require_everywhere(caller, Right::Admin)?;
        self.admit(caller, collection, &[Right::Admin]).map(AsRestorer)
    }

    /// For the process that has opened the store, which needs no token.
    pub fn as_owner(&self) -> AsOperator<'_> {
        AsOperator { parts: &self.0, actor: Actor::server() }
    }

    /// Lists the collections that the caller may read.
    pub async fn collections(&self, caller: &Caller, paging: &Paging) -> Result<Page<Collection>> {
        self.0.collections.list(|name| caller.holder.allows(Right::Read, name), paging).await
    }

    /// Names the collections that the caller may do anything in.
    pub async fn collection_names(&self, caller: &Caller, paging: &Paging) -> Result<Page<CollectionName>> {
        let rights = [Right::Read, Right::Append, Right::Annotate, Right::Delete, Right::Retain, Right::Audit];
        let has_any = |name: &_| rights.iter().any(|right| caller.holder.allows(*right, name));
        Ok(self.0.collections.list(has_any, paging).await?.map(|listed| listed.collection))
    }

    /// Names the collections whose log the caller may read. That of a new one is here once an event has its number.
    pub async fn log_names(&self, caller: &Caller, paging: &Paging) -> Result<Page<CollectionName>> {
        let last = paging.position::<CollectionName>("logs")?;
        let names = self.0.log.heads().await?.into_iter().filter_map(|(log, _)| log.collection().cloned());
        let own = names.filter(|name| Some(name) > last.as_ref() && caller.holder.allows(Right::Audit, name));
        Ok(Page::cut(own.collect(), paging, "logs", Clone::clone))
    }

    pub async fn holds(
        &self,
        caller: &Caller,
        collection: &CollectionName,
        paging: &Paging,
    ) -> Result<Page<HoldInForce>> {
        require(&caller.actor, &caller.holder, collection, &[Right::Retain, Right::Read])?;
        self.0.holds.in_force(collection, paging).await
    }

    fn admit(&self, caller: &Caller, collection: &CollectionName, any_of: &[Right]) -> Result<Admitted> {
        let Caller { actor, holder, idempotency_key, .. } = caller;
        require(actor, holder, collection, any_of)?;
        let origin = Origin {
            actor: actor.clone(),
            idempotency_key: idempotency_key.clone(),
            may_create_collection: holder.allows(Right::Admin, collection),
            token_created_at: holder.since(),
            may_overwrite: holder.allows(Right::Write, collection),
        };
        Ok(Admitted { parts: self.0.clone(), collection: collection.clone(), origin, holder: holder.clone() })
    }
}

/// The denial is the same whether or not the collection exists.
fn require(actor: &Actor, holder: &Holder, collection: &CollectionName, any_of: &[Right]) -> Result<()> {
    if any_of.iter().any(|right| holder.allows(*right, collection)) {
        return Ok(());
    }
    let right = any_of[0];
    let detail = holder.lacking(right, collection);
    Err(Denial {
        actor: actor.clone(),
        right,
        collection: Some(collection.clone()),
        is_member: holder.covers(collection),
        detail,
    }
    .into())
}

fn require_everywhere(Caller { actor, holder, .. }: &Caller, right: Right) -> Result<()> {
    if holder.allows_everywhere(right) {
        return Ok(());
    }
    let detail = holder.lacking(right, "all collections");
    Err(Denial { actor: actor.clone(), right, collection: None, is_member: false, detail }.into())
}

impl Admitted {
    fn may(&self, right: Right) -> bool {
        self.holder.allows(right, &self.collection)
    }

    fn require(&self, any_of: &[Right]) -> Result<()> {
        require(&self.origin.actor, &self.holder, &self.collection, any_of)
    }

    /// Requires the rights that the keys of an edit need. Whether it only appends depends on what is stored, so the
    /// commit checks that.
    fn require_for(&self, edit: &Edit, has_files: bool) -> Result<()> {
        let Change { restore, remove, rename, files, attributes, expires_at, retain_until, hold, created_at } =
            &edit.change;
        let adds = has_files || !files.is_empty() || !attributes.is_empty();
        let only_retains = expires_at.is_some() || retain_until.is_some() || hold.is_some();
        // Whether such a condition holds would tell the file's hash.
        let tags = [&edit.precondition.must_match, &edit.precondition.must_not_match];
        let guesses = edit.subject.is_some() && tags.iter().any(|tags| matches!(tags, Some(Tags::These(_))));
        let needs: [(&[Right], bool); 6] = [
            (&[Right::Write], restore.is_some() || !remove.is_empty() || !rename.is_empty() || guesses),
            (&[Right::Write, Right::Append], adds || !only_retains),
            (&[Right::Retain, Right::Write], *hold == Some(true)),
            (&[Right::Retain], *hold == Some(false) || retain_until.is_some()),
            (&[Right::Delete], expires_at.is_some()),
            (&[Right::Admin], created_at.is_some()),
        ];
        needs.into_iter().filter(|(_, is_needed)| *is_needed).try_for_each(|(any_of, _)| self.require(any_of))?;
        edit.change.sources().try_for_each(|(_, from)| {
            let require = |right| {
                require(
                    &self.origin.actor,
                    &self.holder,
                    from.collection.as_ref().unwrap_or(&self.collection),
                    &[right],
                )
            };
            require(Right::Read).and_then(|()| if from.remove { require(Right::Write) } else { Ok(()) })
        })
    }

    fn address(&self, batch: BatchId) -> Address {
        Address::new(self.collection.clone(), batch)
    }

    /// Waits for room for a page before it is read.
    async fn paged<T>(&self, page: impl Future<Output = Result<T>>) -> Result<Reserved<T>> {
        let reservation = self.parts.memory.reserve_page().await?;
        Ok(reservation.holding(page.await?))
    }

    /// A refusal tells what is stored only to a caller who could read that anyway.
    fn explained(&self, error: Error) -> Error {
        if self.may(Right::Read) { error.revealed() } else { error }
    }

    /// Leaves a caller who may not read only what its own change sent. For any other, a change of nothing is a read.
    async fn as_caller_sees(&self, outcome: Result<Committed>, change: &Change) -> Result<Committed> {
        let mut committed = outcome.map_err(|error| self.explained(error))?;
        if !self.may(Right::Read) {
            committed.keep_only(change);
            committed
                .batch
                .holds
                .retain(|hold| self.may(Right::Retain) || hold.actor.identity() == self.origin.actor.identity());
        } else if !committed.changed {
            self.audit_read(|event| event.about(&committed.batch.batch, Some(committed.batch.version))).await?;
        }
        Ok(committed)
    }

    /// Logs a read of metadata, if the policy asks for that.
    async fn audit_read(&self, describe: impl FnOnce(Event) -> Event) -> Result<()> {
        if self.parts.collections.policy(&self.collection).await?.audit_reads {
            let event = Event::read(ReadKind::Metadata, &self.origin.actor, self.parts.settings.clock.now());
            self.parts.log.append(&self.collection, [describe(event)]).await?;
        }
        Ok(())
    }
}

/// What needs no right.
impl Vault {
    pub fn credentials(&self) -> &Credentials {
        &self.0.credentials
    }

    /// Logs that an address has shown this many bad credentials in a row.
    pub async fn record_failures(&self, request: Request, count: u64) -> Result<()> {
        let event = Event::new(Action::FailedSignIns, &Actor { request: Some(request), ..Actor::server() }, self.now());
        self.0.log.append(LogName::store(), [event.with(|facts| facts.count = Some(count))]).await
    }

    /// A stranger's denial goes to the store's log, so that nobody can add to that of a collection without a right in it.
    pub async fn record_denial(&self, denial: &Denial, route: &str, batch: Option<&BatchId>) -> Result<()> {
        let Denial { actor, right, collection, is_member, .. } = denial;
        let mut event = Event::new(Action::Denied, actor, self.now()).with(|facts| facts.right = Some(*right));
        event.record.batch = batch.cloned();
        let mut log = LogName::store();
        match collection {
            Some(collection) if *is_member && self.0.collections.exists(collection).await? => {
                log = collection.into();
                event = event.saying(route);
            }
            Some(collection) => event = event.saying(format!("{route}, in {collection}")),
            None => event = event.saying(route),
        }
        self.0.log.append(log, [event]).await
    }

    pub fn memory(&self) -> &Memory {
        &self.0.memory
    }

    pub fn spool(&self) -> &Spool {
        &self.0.spool
    }

    pub fn store(&self) -> StoreId {
        self.0.store
    }

    pub fn now(&self) -> Time {
        self.0.settings.clock.now()
    }

    /// Returns why the index cannot serve until the process is restarted, if that is so.
    pub fn failure(&self) -> Option<String> {
        self.0.db.index().failure()
    }

    pub async fn readiness(&self) -> Readiness {
        Readiness::of(&self.0).await
    }

    pub async fn close(&self) -> Result<()> {
        if let Err(error) = self.0.log.record_repeats(Time::MAX).await {
            tracing::warn!(%error, "the last minute's repeats are not counted in the log");
        }
        self.0.db.index().close().await?;
        match self.0.packs.storage.log() {
            Some(log) => Ok(log.settle().await?),
            None => Ok(()),
        }
    }
}
