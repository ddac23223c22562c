//! The fault campaign, on the real binary. `scripts/faults` runs its long form; `docs/faults.md` says what it shows.

mod connections;
mod disk;
mod kills;
mod mixed;
mod power;
mod rot;

use std::collections::BTreeMap;

use crate::support::*;

/// 1 for the short form.
fn scale() -> u64 {
    std::env::var("BATCHVAULT_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// One client's writes, and what it has been promised.
#[derive(Clone, Default)]
struct Ledger {
    acknowledged: BTreeMap<String, Option<Files>>,
    /// A write that got no clear answer. It may be there or not, but never in part.
    in_doubt: Option<(String, Option<Files>)>,
}

impl Ledger {
    /// A random write to one of the client's own batches, which stays in doubt until it is confirmed.
    fn propose(&mut self, api: &Api, client: usize, random: &mut fastrand::Rng) -> Call {
        let id = format!("{client}-{}", random.u8(..4));
        let path = format!("batches/{id}");
        let mut state = self.acknowledged.entry(id.clone()).or_default().clone();
        let call = match (random.u8(..8), &mut state) {
            (0, Some(_)) => (state = None, api.delete(&path)).1,
            (1..3, Some(files)) if files.len() > 1 => {
                api.delete(&format!("{path}/files/{}?purge=true", files.pop_first().unwrap().0))
            }
            _ => {
                let sent = pages(random.u64(..), random.usize(2..6), [10, 3000, 300_000][random.usize(..3)]);
                state.get_or_insert_default().extend(sent.clone());
                api.post(&path).files(sent)
            }
        };
        self.in_doubt = Some((id, state));
        call
    }

    fn confirm(&mut self) {
        self.acknowledged.extend(self.in_doubt.take());
    }

    /// Writes until one fails, or this many have succeeded. Returns the failure.
    fn write(
        &mut self,
        api: &Api,
        client: usize,
        random: &mut fastrand::Rng,
        count: usize,
    ) -> Option<reqwest::Result<Reply>> {
        for _ in 0..count {
            match self.propose(api, client, random).try_send() {
                Ok(reply) if reply.status < 300 => self.confirm(),
                failure => return Some(failure),
            }
        }
        None
    }

    #[track_caller]
    fn check(&mut self, api: &Api, context: &str) {
        if self.in_doubt.as_ref().is_some_and(|(id, state)| api.contents(id) == *state) {
            self.confirm();
        }
        self.in_doubt = None;
        for (id, state) in &self.acknowledged {
            assert!(api.contents(id) == *state, "{id} is not as it was acknowledged, {context}");
        }
    }
}
