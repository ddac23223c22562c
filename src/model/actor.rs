//! Who did something.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Actor {
    /// The token's name.
    #[serde(rename = "actor")]
    #[schema(example = "claims-system")]
    pub name: String,
    /// The request's `On-Behalf-Of` header.
    pub on_behalf_of: Option<String>,
}

impl Actor {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), on_behalf_of: None }
    }

    /// The server acting by itself. No token can have this name.
    pub fn server() -> Self {
        Self::named("(server)")
    }
}

/// Who sends a write, and how.
#[derive(Clone, Debug)]
pub struct Origin {
    pub actor: Actor,
    pub idempotency_key: Option<String>,
    pub may_create_collection: bool,
}
