//! What a token may do, and where.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Result};
use crate::model::{Change, CollectionName, Invalid, Time, TokenName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    Read,
    Write,
    Delete,
    Admin,
}

/// A collection's name, or `*` for all of them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, example = "claims")]
pub struct Scope(Option<CollectionName>);

impl Scope {
    pub const ALL: Self = Self(None);
}

impl TryFrom<String> for Scope {
    type Error = Invalid;

    fn try_from(text: String) -> std::result::Result<Self, Invalid> {
        if text == "*" { Ok(Self::ALL) } else { text.parse().map(|name| Self(Some(name))) }
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.0.as_ref().map_or("*", CollectionName::as_str).into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"name": "claims-system", "collections": ["claims"], "rights": ["read", "write"]}))]
pub struct Grant {
    pub name: TokenName,
    pub collections: BTreeSet<Scope>,
    pub rights: BTreeSet<Right>,
    pub expires_at: Option<Time>,
}

impl Grant {
    pub fn covers(&self, collection: &CollectionName) -> bool {
        self.collections.contains(&Scope::ALL) || self.collections.contains(&Scope(Some(collection.clone())))
    }

    pub fn allows(&self, right: Right, collection: &CollectionName) -> bool {
        self.covers(collection) && (self.rights.contains(&right) || self.rights.contains(&Right::Admin))
    }

    /// The refusal is the same whether or not the collection exists.
    pub fn require(&self, right: Right, collection: &CollectionName) -> Result<()> {
        if self.allows(right, collection) {
            return Ok(());
        }
        let right = format!("{right:?}").to_lowercase();
        Err(Error::Forbidden(format!("the token {} lacks the {right} right on {collection}", self.name)))
    }

    /// For what concerns the whole store.
    pub fn require_operator(&self) -> Result<()> {
        if self.collections.contains(&Scope::ALL) && self.rights.contains(&Right::Admin) {
            return Ok(());
        }
        Err(Error::Forbidden(format!("the token {} lacks the admin right on all collections", self.name)))
    }

    /// The rights that the keys of a change document need. Setting `expires_at` alone needs no `write`.
    pub fn require_for(&self, change: &Change, collection: &CollectionName) -> Result<()> {
        let Change { restore, remove, rename, files, attributes, expires_at, retain_until, hold, created_at } = change;
        let edits_nothing = remove.is_empty() && rename.is_empty() && files.is_empty() && attributes.is_empty();
        let needs = [
            (Right::Write, !edits_nothing || restore.is_some() || hold.is_some() || expires_at.is_none()),
            (Right::Delete, expires_at.is_some()),
            (Right::Admin, *hold == Some(false) || retain_until.is_some() || created_at.is_some()),
        ];
        needs.into_iter().filter(|(_, needed)| *needed).try_for_each(|(right, _)| self.require(right, collection))
    }
}
