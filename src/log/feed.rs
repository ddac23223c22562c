//! The feed: a log's changes, oldest first.

use std::{str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Log, LogName, listing::parse};
use crate::{
    error::{Refusal, Result},
    model::{Action, BatchId, Digest, Epoch, Invalid, Seq, Time, Version, quoted},
    schema::{LOG, LOG_BLOCK, LOG_BLOCKS},
};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FeedItem {
    #[schema(value_type = u64, example = 1042)]
    pub seq: Seq,
    pub at: Time,
    pub action: Action,
    /// It is null for a change of the collection itself.
    pub batch: Option<BatchId>,
    #[schema(value_type = Option<u64>, example = 2)]
    pub version: Option<Version>,
}

/// Some changes, each with its entry's hash. It has none only at the end of the log.
pub struct Changes {
    pub items: Vec<(FeedItem, Digest)>,
    /// The last entry that was looked at.
    pub last_seq: Seq,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ChangePage {
    /// It is empty only where the reader has caught up.
    pub items: Vec<FeedItem>,
    /// The next request's `after`.
    #[schema(value_type = u64, example = 1042)]
    pub last_seq: Seq,
    /// The next request's `epoch`.
    #[schema(value_type = String, example = "5f0c1d9be2a84f67a3c09e1b7d246c58")]
    pub epoch: Epoch,
}

pub struct FeedQuery {
    pub after: After,
    pub epoch: Option<Epoch>,
    pub limit: usize,
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum After {
    Entry(Seq),
    Now,
}

impl After {
    /// Returns the entry that it stands for, in a log with this last one.
    pub fn within(self, end: Seq) -> Result<Seq> {
        match self {
            Self::Now => Ok(end),
            Self::Entry(seq) if seq <= end => Ok(seq),
            Self::Entry(seq) => Err(Refusal::Rewound.because(format!(
                "the log ends at entry {end}, before {seq}; that is of another store, or this one has been restored"
            ))),
        }
    }
}

impl FromStr for After {
    type Err = Invalid;

    fn from_str(text: &str) -> std::result::Result<Self, Invalid> {
        let place = if text == "now" { Ok(Self::Now) } else { text.parse().map(Self::Entry) };
        place.map_err(|_| Invalid(format!("{} is neither an entry's number nor now", quoted(text))))
    }
}

impl TryFrom<String> for After {
    type Error = Invalid;

    fn try_from(text: String) -> std::result::Result<Self, Invalid> {
        text.parse()
    }
}

impl std::fmt::Display for After {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Self::Entry(seq) = self { seq.fmt(formatter) } else { formatter.write_str("now") }
    }
}

impl Log {
    /// It leaves the events that have no number yet to the caller.
    pub async fn changes(&self, log: &LogName, after: Seq, limit: usize) -> Result<Changes> {
        let mut changes = Changes { items: Vec::new(), last_seq: after };
        let Some(head) = self.head_row(log).await? else { return Ok(changes) };
        while changes.last_seq < head.block.last_change {
            let mut entries = self.db.scan(LOG.of(log).all().after(&changes.last_seq).through(&head.block.last_change));
            let page = entries.page().await?;
            let found_before = changes.items.len();
            for entry in page {
                let (seq, row) = entry.decode()?;
                changes.last_seq = seq;
                if row.is_change {
                    changes.items.push((parse(&row.record)?, row.hash));
                }
                if changes.items.len() == limit {
                    return Ok(changes);
                }
            }
            if entries.is_finished() {
                break;
            } else if changes.items.len() == found_before {
                changes.last_seq = self.past_blocks_without_change(log, changes.last_seq).await?;
            }
        }
        Ok(Changes { last_seq: head.seq.max(after), ..changes })
    }

    /// Under `audit_reads`, millions of reads can lie between two changes.
    async fn past_blocks_without_change(&self, log: &LogName, after: Seq) -> Result<Seq> {
        let mut blocks = self.db.scan(LOG_BLOCKS.of(log).all().from(&(after / LOG_BLOCK))).in_pages_of(64);
        while let Some(entry) = blocks.next().await? {
            let (block, row) = entry.decode()?;
            if row.last_change > after {
                return Ok(after.max((block * LOG_BLOCK).saturating_sub(1)));
            }
        }
        Ok(after)
    }
}
