//! The keys of a change document that date a batch or keep it in place.

use std::time::Duration;

use crate::{
    batches::{HoldChange, Mutation},
    error::{Refusal, Result},
    model::{Action, Actor, Change, HoldName, Policy, Time, limits},
    schema::Life,
};

/// Gives a new batch the dates that its collection's policy asks for.
pub fn begin(mutation: &mut Mutation, policy: &Policy) {
    let now = mutation.now;
    let life = mutation.life_mut();
    [life.expires_at, life.retain_until] =
        [policy.ttl_seconds, policy.retain_seconds].map(|seconds| Some(now.plus(Duration::from_secs(seconds?.get()))));
}

/// A value that the batch has already is never refused, so a client can send back what it has read.
pub fn update(mutation: &mut Mutation, change: &Change, actor: &Actor) -> Result<()> {
    let now = mutation.now;
    let obstacle = mutation.visible().ok().and_then(|life| life.retention().obstacle(now));
    let life = mutation.life_mut();
    if let Some(created_at) = change.created_at.filter(|created_at| *created_at != life.created_at) {
        if created_at > now {
            return Err(Refusal::Invalid.because(format!("created_at {created_at} is in the future")));
        } else if let Some(obstacle) = obstacle {
            return Err(Refusal::Retained.because(format!("created_at cannot change while the batch is {obstacle}")));
        }
        life.created_at = created_at;
    }
    if let Some(expires_at) = change.expires_at.filter(|expires_at| *expires_at != life.expires_at) {
        if let Some(past) = expires_at.filter(|expires_at| *expires_at <= now) {
            return Err(Refusal::Invalid
                .because(format!("expires_at {past} is in the past; to remove the batch now, delete it")));
        }
        life.expires_at = expires_at;
    }
    if let Some(retain_until) = change.retain_until.filter(|retain_until| *retain_until != life.retain_until) {
        check_retention(life.retain_until, retain_until, now)?;
        life.retain_until = retain_until;
    }
    if let Some(hold) = change.hold {
        mutation.set_hold(&HoldName::unnamed(), &hold_change(hold), actor)?;
    }
    Ok(())
}

fn check_retention(before: Option<Time>, after: Option<Time>, now: Time) -> Result<()> {
    if let Some(until) = before.filter(|_| after < before) {
        return Err(Refusal::Retained.because(format!("retain_until is {until}, and can only grow")));
    } else if let Some(until) = after.filter(|until| *until > now.plus(limits::LONGEST_RETENTION)) {
        return Err(Refusal::Invalid.because(format!("retain_until {until} is more than 100 years ahead")));
    }
    Ok(())
}

fn hold_change(hold: bool) -> HoldChange {
    if hold { HoldChange::Set(None) } else { HoldChange::Release }
}

/// What [`update`] can change.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Terms {
    pub created_at: Option<Time>,
    expires_at: Option<Time>,
    retain_until: Option<Time>,
    holds: usize,
}

impl Terms {
    pub fn of(life: &Life) -> Self {
        let Life { created_at, expires_at, retain_until, .. } = *life;
        Self { created_at: Some(created_at), expires_at, retain_until, holds: life.holds.len() }
    }

    pub fn retains_as(self, other: Self) -> bool {
        Self { created_at: other.created_at, ..self } == other
    }

    /// Records how the life now differs from these.
    pub fn record_changes(self, mutation: &mut Mutation, actor: &Actor) {
        let after = Self::of(mutation.life());
        if after.holds != self.holds {
            mutation.record(mutation.hold_event(&HoldName::unnamed(), &hold_change(after.holds > self.holds), actor));
        }
        let times = [
            (Action::Retain, self.retain_until, after.retain_until),
            (Action::SetExpiry, self.expires_at, after.expires_at),
        ];
        for (action, _, time) in times.into_iter().filter(|(_, before, after)| before != after) {
            mutation.record(mutation.event(action, actor).saying(time.map_or("never".into(), |time| time.to_string())));
        }
    }
}
