//! What keeps a batch in place, and how long the trash keeps it afterwards.

use std::{ops::RangeInclusive, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Actor, HoldName, Reason, Time};

/// Older periods are joined beyond this many, which can only keep things for longer.
const LONGER_DELAYS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Retention {
    pub expires_at: Option<Time>,
    pub retain_until: Option<Time>,
    /// It is true while any hold stands.
    pub hold: bool,
}

impl Retention {
    /// When the batch will expire, as things stand.
    pub fn due_at(&self) -> Option<Time> {
        self.expires_at.filter(|_| !self.hold).map(|expiry| expiry.max(self.retain_until.unwrap_or(expiry)))
    }

    pub fn has_expired(&self, now: Time) -> bool {
        self.due_at().is_some_and(|due| due <= now)
    }

    /// Why nothing may be erased now, if that is so.
    pub fn obstacle(&self, now: Time) -> Option<String> {
        let retained = self.retain_until.filter(|until| *until > now).map(|until| format!("retained until {until}"));
        self.hold.then(|| "on hold".into()).or(retained)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Hold {
    pub name: HoldName,
    pub reason: Option<Reason>,
    #[serde(flatten)]
    pub actor: Actor,
    pub at: Time,
}

impl HoldName {
    /// The hold that a change document's `hold` sets and releases.
    pub fn unnamed() -> Self {
        Self::stored("default")
    }
}

impl Hold {
    /// Returns about what it adds to a page.
    pub fn bytes(&self) -> usize {
        128 + self.name.as_str().len() + self.reason.as_ref().map_or(0, |reason| reason.as_str().len())
    }

    /// Stands for a hold of format 1, which was only a flag.
    pub fn unnamed(actor: Actor, at: Time) -> Self {
        Self { name: HoldName::unnamed(), reason: None, actor, at }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TrashReason {
    Deleted,
    Expired,
}

/// How long something stays recoverable: the longest `trash_seconds` that has been in force since it was given up.
#[derive(Clone, Debug, PartialEq)]
pub struct TrashDelay {
    pub seconds: u64,
    /// Each longer setting with the time that it ended. They get later and shorter.
    pub longer: Vec<(Time, u64)>,
}

impl TrashDelay {
    pub fn changed_to(mut self, seconds: u64, now: Time) -> Self {
        self.longer.push((now, self.seconds));
        self.longer.retain(|(until, longer)| *longer > seconds && until.plus(Duration::from_secs(*longer)) > now);
        if self.longer.len() > LONGER_DELAYS {
            let (until, _) = self.longer.remove(1);
            self.longer[0].0 = until;
        }
        Self { seconds, ..self }
    }

    pub fn erase_at(&self, since: Time) -> Time {
        let longer = self.longer.iter().find(|(until, _)| since <= *until);
        since.plus(Duration::from_secs(longer.map_or(self.seconds, |(_, seconds)| *seconds)))
    }

    /// Returns the stretches of time for which [`Self::erase_at`] has come.
    pub fn due(&self, now: Time) -> Vec<RangeInclusive<Time>> {
        let mut start = Time::MIN;
        let stretch = |(until, seconds): (Time, u64)| {
            let due = start..=until.min(now.minus(Duration::from_secs(seconds)));
            start = start.max(until.plus(Duration::from_micros(1)));
            due
        };
        self.longer.iter().copied().chain([(Time::MAX, self.seconds)]).map(stretch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_due_sooner_than_any_setting_since_it_was_given_up() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut delay = TrashDelay { seconds: 50, longer: Vec::new() };
        let mut settings = vec![50];
        for second in 1..150 {
            let now = Time::from_seconds(second);
            for since in 0..second {
                let given_up = Time::from_micros(since * 1_000_000 + 1);
                let is_due = delay.due(now).iter().any(|due| due.contains(&given_up));
                assert_eq!(is_due, delay.erase_at(given_up) <= now);
                // What has been due once may have gone, whatever is set afterwards.
                let was_due_at =
                    |end: i64| since + (*settings[since as usize..end as usize].iter().max().unwrap() as i64) < end;
                assert!(if is_due { (since + 1..=second).any(was_due_at) } else { !was_due_at(second) });
            }
            let seconds = if random.u8(..10) == 0 { random.u64(..60) } else { delay.seconds };
            delay = delay.changed_to(seconds, now);
            settings.push(seconds);
        }
    }
}
