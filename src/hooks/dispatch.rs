//! Starts each follower that is behind in a log, where no other server is at work on that.

use std::{collections::HashMap, sync::Arc, time::Duration};

use itertools::{Itertools, iproduct};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{Hook, HookKind, Hooks, follow::PATIENCE};
use crate::{
    db::{Plan, Write},
    error::Result,
    model::{CollectionName, RandomId, Scope},
    schema::{PositionRow, WEBHOOKS_OF_ALL},
};

pub const POLL: Duration = Duration::from_millis(200);

/// A follower's place in the list, and a collection.
type Pair = (usize, CollectionName);

#[derive(Default)]
struct Dispatch {
    running: HashMap<Pair, JoinHandle<()>>,
    /// The last sign of life of each other holder, and when it was first seen. Clocks differ, so it holds no time.
    others: HashMap<Pair, ((RandomId, u64), Instant)>,
}

impl Hooks {
    /// Gives new webhooks their positions, and returns the task that runs all followers until `stop`.
    pub async fn start(self: &Arc<Self>, stop: CancellationToken) -> Result<JoinHandle<()>> {
        for hook in self.followers.iter().map(|follower| follower.hook()).filter(|hook| hook.kind == HookKind::Webhook)
        {
            self.db.transact(|| self.plan_first_positions(hook)).await?;
        }
        for (gate, error) in self.gates.programs.iter().filter_map(|gate| Some((&gate.hook, gate.executable().err()?)))
        {
            tracing::warn!(gate = gate.name.as_str(), %error, "a gate will refuse every file");
        }
        Ok(tokio::spawn(self.clone().run(stop)))
    }

    /// A webhook starts at the end of the logs that there are. A follower without a position starts at 0.
    async fn plan_first_positions(&self, hook: &Hook) -> Result<Plan<()>> {
        let of_all = self.db.get(WEBHOOKS_OF_ALL.rows().at(&hook.name).watched()).await?;
        if of_all.value.is_some() {
            return Ok(Plan::Done(()));
        }
        self.log.catch_up_all(|log| log.collection().is_some_and(|name| hook.covers(name))).await?;
        let mut write = Write::default();
        for (collection, head) in hook.logs(&self.log.heads().await?) {
            let seen = self.db.get(hook.position(&collection).watched()).await?;
            if seen.value.is_none() {
                write.replace(&seen, PositionRow::after(head.map_or(0, |head| head.seq)));
            }
        }
        if hook.collections.contains(&Scope::ALL) {
            write.replace(&of_all, ());
        } else if !write.is_empty() {
            write.expect(&of_all);
        }
        Ok(Plan::Write(write, ()))
    }

    pub(super) async fn number_events(&self) -> Result<()> {
        let is_followed = |name: &CollectionName| self.followers.iter().any(|follower| follower.hook().covers(name));
        self.log.catch_up_all(|log| log.collection().is_some_and(is_followed)).await
    }

    async fn run(self: Arc<Self>, stop: CancellationToken) {
        let mut dispatch = Dispatch::default();
        let mut was_failing = false;
        while !self.followers.is_empty()
            && let Some(outcome) = stop.run_until_cancelled(self.step(&mut dispatch, &stop)).await
        {
            if let (Err(error), false) = (&outcome, was_failing) {
                tracing::error!(%error, "the hooks cannot look for changes, and will keep trying");
            }
            was_failing = outcome.is_err();
            stop.run_until_cancelled(sleep(POLL)).await;
        }
        futures_util::future::join_all(dispatch.running.into_values()).await;
    }

    async fn step(
        self: &Arc<Self>,
        Dispatch { running, others }: &mut Dispatch,
        stop: &CancellationToken,
    ) -> Result<()> {
        running.retain(|_, task| !task.is_finished());
        // One log that cannot be numbered must not hold up the others.
        let numbered = self.number_events().await;
        let heads = self.log.heads().await?;
        let logs = heads.iter().filter_map(|(log, head)| Some((log.collection()?, head.block.last_change)));
        let idle = iproduct!(self.followers.iter().enumerate(), logs)
            .filter(|((_, follower), (collection, _))| follower.hook().covers(collection))
            .map(|((number, _), (collection, last_change))| ((number, collection.clone()), last_change))
            .filter(|(pair, _)| !running.contains_key(pair))
            .collect_vec();
        let slots =
            idle.iter().map(|((number, collection), _)| self.followers[*number].hook().position(collection).watched());
        let positions = self.db.get(slots.collect_vec()).await?;
        for ((pair, last_change), seen) in idle.into_iter().zip(positions) {
            if seen.value.as_ref().map_or(0, |row| row.last_seq) >= last_change {
                continue;
            }
            if let Some(beat) =
                seen.value.as_ref().and_then(|row| row.holder).filter(|(holder, _)| *holder != self.holder)
            {
                let since = others
                    .get(&pair)
                    .filter(|(earlier, _)| *earlier == beat)
                    .map_or_else(Instant::now, |(_, since)| *since);
                if since.elapsed() < PATIENCE {
                    others.insert(pair, (beat, since));
                    continue;
                }
            }
            others.remove(&pair);
            let (number, collection) = pair.clone();
            let this = self.clone();
            let stop = stop.clone();
            let following = async move {
                let follower = &this.followers[number];
                if let Err(error) = this.hold_and_follow(follower, &collection, stop, seen).await {
                    tracing::error!(hook = follower.hook().name.as_str(), %error, "a hook cannot follow its log");
                    sleep(10 * POLL).await;
                }
            };
            running.insert(pair, tokio::spawn(following));
        }
        numbered
    }
}
