//! How each hook is doing, and setting one back.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Hook, HookKind, Hooks};
use crate::{
    db::{Plan, Write},
    error::{Refusal, Result},
    log::{self, After, LogName},
    model::{Action, Actor, CollectionName, Event, HookName, Scope, Seq, Time},
    schema::{LogHeadRow, PositionRow},
};

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct HookStatus {
    pub name: HookName,
    pub kind: HookKind,
    /// A gate has one item, for all of its collections, where this is null.
    pub collection: Option<CollectionName>,
    /// It is done with every change up to this entry. Null for a gate.
    #[schema(value_type = Option<u64>, example = 1042)]
    pub last_seq: Option<Seq>,
    /// The entries of the log from there to the last change.
    pub behind: u64,
    /// Since the last replay: a webhook's failed requests, or the files that a processor has passed over. For a gate,
    /// the checks that it could not make since this server started.
    pub failed: u64,
    pub last_error: Option<String>,
    pub last_error_at: Option<Time>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"collection": "claims", "after": 0}))]
pub struct Replay {
    pub collection: CollectionName,
    /// The hook goes on with the changes after this entry.
    #[schema(value_type = u64)]
    pub after: Seq,
}

impl Hook {
    /// Returns the collections that it names or that have a log, each with that log's head.
    pub(super) fn logs(&self, heads: &[(LogName, LogHeadRow)]) -> BTreeMap<CollectionName, Option<LogHeadRow>> {
        let named = self.collections.iter().filter_map(Scope::collection).map(|name| (name.clone(), None));
        let logged = heads.iter().filter_map(|(log, head)| Some((log.collection()?.clone(), Some(*head))));
        named.chain(logged.filter(|(name, _)| self.covers(name))).collect()
    }

    fn status(&self, failed: u64, last_error: Option<(Time, String)>) -> HookStatus {
        let (last_error_at, last_error) = last_error.unzip();
        let Self { name, kind, .. } = self;
        HookStatus {
            name: name.clone(),
            kind: *kind,
            collection: None,
            last_seq: None,
            behind: 0,
            failed,
            last_error,
            last_error_at,
        }
    }

    fn status_in(
        &self,
        collection: CollectionName,
        head: Option<LogHeadRow>,
        position: Option<PositionRow>,
    ) -> HookStatus {
        let PositionRow { last_seq, failed, last_error, .. } = position.unwrap_or_else(|| PositionRow::after(0));
        let behind = head.map_or(0, |head| head.block.last_change.saturating_sub(last_seq));
        HookStatus { collection: Some(collection), last_seq: Some(last_seq), behind, ..self.status(failed, last_error) }
    }
}

impl Hooks {
    /// They are in the order of their names and collections.
    pub async fn statuses(&self) -> Result<Vec<HookStatus>> {
        let gate = |hook: &Hook| {
            let failures = self.gates.failures.lock().get(&hook.name).cloned().unwrap_or_default();
            hook.status(failures.count, failures.last)
        };
        let mut statuses = self.gates.programs.iter().map(|program| gate(&program.hook)).collect_vec();
        if !self.followers.is_empty() {
            self.number_events().await?;
            let heads = self.log.heads().await?;
            for follower in &self.followers {
                let hook = follower.hook();
                let logs = hook.logs(&heads);
                let positions =
                    self.db.get(logs.keys().map(|collection| hook.position(collection)).collect_vec()).await?;
                statuses.extend(
                    logs.into_iter()
                        .zip(positions)
                        .map(|((name, head), position)| hook.status_in(name, head, position)),
                );
            }
        }
        statuses.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(statuses)
    }

    /// The server that is at work on the hook notices within a second.
    pub async fn replay(
        &self,
        actor: &Actor,
        name: &HookName,
        Replay { collection, after }: Replay,
    ) -> Result<HookStatus> {
        let Some(hook) = self.followers.iter().map(|follower| follower.hook()).find(|hook| hook.name == *name) else {
            return Err(Refusal::NoHook.because(format!("this server has no webhook or processor {name}")));
        };
        let log = LogName::from(&collection);
        self.log.catch_up(&log).await?;
        let Some(head) = hook.logs(&self.log.heads().await?).remove(&collection) else {
            return Err(Refusal::NoHook.because(format!("the hook {name} follows no collection {collection}")));
        };
        After::Entry(after).within(head.map_or(0, |head| head.seq))?;
        let plan = || async {
            let seen = self.db.get(hook.position(&collection).watched()).await?;
            // Its holder stays, so that no other server starts before that one has stopped.
            let position =
                PositionRow { holder: seen.value.as_ref().and_then(|row| row.holder), ..PositionRow::after(after) };
            let mut write = Write::default();
            write.replace(&seen, position.clone());
            let event =
                Event::new(Action::ReplayHook, actor, self.clock.now()).with(|facts| facts.hook = Some(name.clone()));
            log::record(&mut write, LogName::store(), event.saying(format!("{log}, after entry {after}")));
            Ok(Plan::Write(write, position))
        };
        let position = self.db.transact(plan).await?;
        Ok(hook.status_in(collection, head, Some(position)))
    }
}
