//! The one loop that reads, plans, writes and tries again.

use std::time::Duration;

use super::{Db, Write};
use crate::{
    error::{Refusal, Result},
    index::Outcome,
};

/// Most races are settled by trying again at once.
const IMMEDIATE_ATTEMPTS: u64 = 4;
const MAX_ATTEMPTS: u64 = 100;

/// What one attempt at a transaction comes to.
pub enum Plan<T> {
    /// The transaction gives this value if the write's expectations hold, and starts again if not.
    Write(Write, T),
    /// Nothing needs to be written.
    Done(T),
    /// The rows changed while they were being read.
    Again,
}

impl<T> Plan<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Plan<U> {
        match self {
            Self::Write(write, value) => Plan::Write(write, convert(value)),
            Self::Done(value) => Plan::Done(convert(value)),
            Self::Again => Plan::Again,
        }
    }
}

#[must_use]
#[derive(Clone, Debug, PartialEq)]
pub enum Attempt {
    /// The write was applied, and its additions came to these sums.
    Applied(Vec<i64>),
    /// An expectation did not hold, and nothing changed.
    Lost,
}

impl Db {
    /// Runs `plan` until it is done or its write is applied. A plan may run many times, so it must leave nothing
    /// behind that a second run cannot use or replace.
    pub async fn transact<T, F>(&self, plan: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Plan<T>>>,
    {
        Ok(self.transact_with_sums(plan).await?.0)
    }

    /// Does the same as [`Self::transact`], and also returns the sum of each addition.
    pub async fn transact_with_sums<T, F>(&self, plan: impl Fn() -> F) -> Result<(T, Vec<i64>)>
    where
        F: Future<Output = Result<Plan<T>>>,
    {
        for attempt in 1..=MAX_ATTEMPTS {
            match plan().await? {
                Plan::Done(value) => return Ok((value, Vec::new())),
                Plan::Write(write, value) => match self.attempt(write).await? {
                    Attempt::Applied(sums) => return Ok((value, sums)),
                    Attempt::Lost => {}
                },
                Plan::Again => {}
            }
            if attempt >= IMMEDIATE_ATTEMPTS {
                // A random pause parts servers that keep colliding.
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..attempt))).await;
            }
        }
        Err(Refusal::Busy.because("too many other writers are changing the same thing"))
    }

    /// Tries a write once, for work that is left to whoever came first.
    pub async fn attempt(&self, mut write: Write) -> Result<Attempt> {
        if write.is_empty() {
            return Ok(Attempt::Applied(Vec::new()));
        }
        let durability = write.durability;
        match self.0.write(std::mem::take(write.ops()), durability).await? {
            Outcome::Applied(sums) => Ok(Attempt::Applied(sums)),
            Outcome::Refused => Ok(Attempt::Lost),
            Outcome::OutOfRange(key) => Err(match write.refusals.into_iter().find(|(limited, _)| *limited == key) {
                Some((_, refusal)) => refusal,
                None => Refusal::Overflow.because("a sum would not fit in 64 bits"),
            }),
        }
    }

    /// Applies a write that expects nothing.
    pub async fn write(&self, write: Write) -> Result<()> {
        let attempt = self.attempt(write).await?;
        debug_assert_ne!(attempt, Attempt::Lost, "a write with expectations needs a transaction");
        Ok(())
    }
}
