//! What the operator has plugged in: webhooks, processors and gates. No request can set a command or a URL.
//!
//! A gate stands in a commit's way. A webhook or a processor is a *follower*: only a position in each log, which one
//! server at a time moves on.

mod config;
mod dispatch;
mod follow;
mod gate;
mod processor;
mod program;
mod status;
mod webhook;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use self::follow::Progress;
pub use self::{
    config::HookFile,
    gate::Gates,
    processor::Processor,
    status::{HookStatus, Replay},
};
use crate::{
    db::{Db, Slot},
    log::{FeedItem, Log},
    model::{Clock, CollectionName, Digest, HookName, RandomId, Scope},
    schema::{HOOK_POSITIONS, HookKey, PositionRow},
};

pub struct Hooks {
    pub db: Db,
    pub clock: Clock,
    pub log: Log,
    pub gates: Arc<Gates>,
    pub followers: Vec<Arc<dyn Follower>>,
    /// This process's name in the positions that it holds.
    pub holder: RandomId,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum HookKind {
    Webhook,
    Processor,
    Gate,
}

/// What every hook has.
pub struct Hook {
    name: HookName,
    kind: HookKind,
    collections: Vec<Scope>,
    /// The most requests or processes that one server has going for it.
    concurrency: usize,
}

impl Hook {
    fn covers(&self, collection: &CollectionName) -> bool {
        self.collections.iter().any(|scope| scope.covers(collection))
    }

    fn position(&self, collection: &CollectionName) -> Slot<PositionRow> {
        HOOK_POSITIONS.rows().at(&(self.key(), collection.clone()))
    }

    fn key(&self) -> HookKey {
        (if self.kind == HookKind::Webhook { b'w' } else { b'p' }, self.name.clone())
    }
}

#[async_trait]
pub trait Follower: Send + Sync {
    fn hook(&self) -> &Hook;

    /// Deals with one change, whose entry has this hash. After an error it is called again, for ever.
    async fn follow(
        self: Arc<Self>,
        collection: &CollectionName,
        change: &(FeedItem, Digest),
        progress: &Progress,
    ) -> Result<(), String>;
}
