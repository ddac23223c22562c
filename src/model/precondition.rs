//! What a write expects to find.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Precondition {
    pub must_match: Option<Tags>,
    pub must_not_match: Option<Tags>,
}

/// A batch's tag is its version, and a file's is its BLAKE3.
#[derive(Clone, Debug, Serialize)]
pub enum Tags {
    Any,
    These(Vec<String>),
}

impl Tags {
    pub fn include(&self, tag: &str) -> bool {
        match self {
            Self::Any => true,
            Self::These(tags) => tags.iter().any(|listed| listed == tag),
        }
    }
}

impl Precondition {
    pub fn is_empty(&self) -> bool {
        self.must_match.is_none() && self.must_not_match.is_none()
    }

    /// `current` is `None` where there is nothing yet.
    pub fn holds(&self, current: Option<&str>) -> bool {
        let matches = |tags: &Tags| current.is_some_and(|tag| tags.include(tag));
        self.must_match.as_ref().is_none_or(matches) && !self.must_not_match.as_ref().is_some_and(matches)
    }
}
