//! The one place that checks rights.
//!
//! The parts are private. A request reaches them through a handle, and gets that only here, by having the right.

mod parts;
mod read;
mod run;
mod write;

use std::sync::Arc;

use self::parts::Parts;
pub use self::{
    parts::Settings,
    read::{AsAuditor, AsReader},
    run::{AsOperator, Gauges, Readiness},
    write::{AsAdmin, AsDeleter, AsEditor, AsWriter},
};
use crate::{
    access::{Caller, LinkTarget, Sessions},
    collections::Collection,
    db::{Page, Paging},
    error::{Error, Refusal, Result},
    index::Index,
    memory::Memory,
    model::{Change, CollectionName, Grant, Origin, Right, StoreId, Time},
    packs::{Packs, Spool},
};

pub struct Vault(Arc<Parts>);

/// A caller in one collection.
#[derive(Clone)]
struct Admitted {
    parts: Arc<Parts>,
    collection: CollectionName,
    origin: Origin,
    may_read: bool,
}

impl Vault {
    /// Opens the store that the index and the packs make together, or starts one where both are empty.
    pub async fn open(index: Arc<dyn Index>, packs: Packs, spool: Spool, settings: Settings) -> Result<Arc<Self>> {
        Ok(Arc::new(Self(Arc::new(Parts::open(index, packs, spool, settings).await?))))
    }

    pub fn as_reader(&self, caller: &Caller, collection: &CollectionName) -> Result<AsReader> {
        self.admit(caller, collection, Right::Read).map(AsReader)
    }

    pub fn as_writer(&self, caller: &Caller, collection: &CollectionName) -> Result<AsWriter> {
        let admitted = self.admit(caller, collection, Right::Write)?;
        Ok(AsWriter(AsEditor { admitted, token: caller.token.clone() }))
    }

    /// What an edit needs depends on its change document, and is checked when that has been read.
    pub fn as_editor(&self, caller: &Caller, collection: &CollectionName) -> Result<AsEditor> {
        let right = if caller.token.grant.allows(Right::Delete, collection) { Right::Delete } else { Right::Write };
        Ok(AsEditor { admitted: self.admit(caller, collection, right)?, token: caller.token.clone() })
    }

    pub fn as_deleter(&self, caller: &Caller, collection: &CollectionName) -> Result<AsDeleter> {
        self.admit(caller, collection, Right::Delete).map(AsDeleter)
    }

    pub fn as_auditor(&self, caller: &Caller, collection: &CollectionName) -> Result<AsAuditor> {
        self.admit(caller, collection, Right::Admin).map(AsAuditor)
    }

    pub fn as_admin(&self, caller: &Caller, collection: &CollectionName) -> Result<AsAdmin> {
        self.admit(caller, collection, Right::Admin).map(AsAdmin)
    }

    pub fn as_operator(&self, caller: &Caller) -> Result<AsOperator<'_>> {
        let grant = &caller.token.grant;
        if !grant.is_operator() {
            return Err(Refusal::Forbidden
                .because(format!("the token {} lacks the admin right on all collections", grant.name)));
        }
        Ok(self.as_owner())
    }

    /// For the process that has opened the store, which needs no token.
    pub fn as_owner(&self) -> AsOperator<'_> {
        AsOperator(&self.0)
    }

    /// Lists the collections that the caller may read.
    pub async fn collections(&self, caller: &Caller, paging: &Paging) -> Result<Page<Collection>> {
        self.0.collections.list(|name| caller.token.grant.allows(Right::Read, name), paging).await
    }

    fn admit(&self, caller: &Caller, collection: &CollectionName, right: Right) -> Result<Admitted> {
        let grant = &caller.token.grant;
        require(grant, collection, right)?;
        let origin = Origin {
            actor: caller.actor.clone(),
            idempotency_key: caller.idempotency_key.clone(),
            may_create_collection: grant.allows(Right::Admin, collection),
        };
        let may_read = grant.allows(Right::Read, collection);
        Ok(Admitted { parts: self.0.clone(), collection: collection.clone(), origin, may_read })
    }
}

/// The refusal is the same whether or not the collection exists.
fn require(grant: &Grant, collection: &CollectionName, right: Right) -> Result<()> {
    if grant.allows(right, collection) {
        return Ok(());
    }
    let right = format!("{right:?}").to_lowercase();
    Err(Refusal::Forbidden.because(format!("the token {} lacks the {right} right on {collection}", grant.name)))
}

/// Requires the rights that the keys of a change document need. Setting `expires_at` alone needs no `write`.
fn require_for(grant: &Grant, collection: &CollectionName, change: &Change, has_files: bool) -> Result<()> {
    let Change { restore, remove, rename, files, attributes, expires_at, retain_until, hold, created_at } = change;
    let edits_nothing =
        remove.is_empty() && rename.is_empty() && files.is_empty() && attributes.is_empty() && !has_files;
    let needs = [
        (Right::Write, !edits_nothing || restore.is_some() || hold.is_some() || expires_at.is_none()),
        (Right::Delete, expires_at.is_some()),
        (Right::Admin, *hold == Some(false) || retain_until.is_some() || created_at.is_some()),
    ];
    needs.into_iter().filter(|(_, is_needed)| *is_needed).try_for_each(|(right, _)| require(grant, collection, right))
}

impl Admitted {
    /// A refusal tells what is stored only to a caller who could read that anyway.
    fn explained(&self, error: Error) -> Error {
        if self.may_read { error.revealed() } else { error }
    }
}

/// What needs no right.
impl Vault {
    pub async fn caller_by_secret(&self, secret: &str, on_behalf_of: Option<String>) -> Result<Caller> {
        self.0.tokens.caller_by_secret(secret, on_behalf_of).await
    }

    pub async fn caller_by_link(&self, signed: &str, target: &LinkTarget<'_>) -> Result<Caller> {
        self.0.tokens.caller_by_link(signed, target).await
    }

    pub fn sessions(&self) -> &Sessions {
        &self.0.sessions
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
        self.0.db.index().close().await?;
        match self.0.packs.storage.log() {
            Some(log) => Ok(log.settle().await?),
            None => Ok(()),
        }
    }
}
