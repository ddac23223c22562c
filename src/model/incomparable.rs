//! What a search has to own up to.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ColumnName, Verdict, limits};

/// For each attribute, how many batches or files were passed over only because their value is of another kind.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(value_type = HashMap<String, u64>, example = json!({"amount": 3}))]
pub struct Incomparable(pub BTreeMap<ColumnName, u64>);

impl Incomparable {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, name: &ColumnName, more: u64) {
        let count = self.0.entry(name.clone()).or_default();
        *count = (*count + more).min(limits::INCOMPARABLE as u64);
    }

    pub fn add_all(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, count)| self.add(name, *count));
    }

    /// Tells whether all conditions hold, and counts a case where only values of another kind are in the way.
    pub fn sift<'a>(&mut self, verdicts: impl Iterator<Item = (&'a ColumnName, Verdict)>) -> bool {
        let mut incomparable = Vec::new();
        for (name, verdict) in verdicts {
            match verdict {
                Verdict::Holds => {}
                Verdict::Fails => return false,
                Verdict::Incomparable => incomparable.push(name),
            }
        }
        incomparable.iter().unique().for_each(|name| self.add(name, 1));
        incomparable.is_empty()
    }
}
