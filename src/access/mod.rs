//! Who is calling: tokens, and the signed links and page sessions that stand in for them. What a caller may do is
//! checked in `vault.rs`.

mod links;
mod sessions;
mod tokens;

use std::sync::Arc;

pub use self::{
    links::{LinkTarget, MAX_LINK_LIFETIME},
    sessions::{EndOldSessions, SESSION_LIFETIME, Sessions},
    tokens::{AdminPolicy, Token, Tokens, new_secret},
};
use crate::model::Actor;

pub struct Caller {
    pub token: Arc<Token>,
    pub actor: Actor,
    pub proof: Proof,
    pub idempotency_key: Option<String>,
}

/// How a caller has shown which token it stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    Secret,
    Link,
    Session,
}

impl Caller {
    fn new(token: Arc<Token>, on_behalf_of: Option<String>, proof: Proof) -> Self {
        let actor = Actor { name: token.grant.name.as_str().into(), on_behalf_of };
        Self { token, actor, proof, idempotency_key: None }
    }
}
