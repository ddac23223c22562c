//! Who is calling: tokens, and the signed links and page sessions that stand in for them. What a caller may do is
//! checked in `vault.rs`.

mod links;
mod sessions;
mod tokens;

use std::sync::Arc;

pub use self::{
    links::{Link, LinkTarget, MAX_LINK_LIFETIME},
    sessions::{EndOldSessions, SESSION_LIFETIME, Sessions},
    tokens::{AdminPolicy, Token, Tokens, new_secret},
};
use crate::{
    model::{Actor, Request},
    schema::Secret,
};

pub struct Caller {
    pub token: Arc<Token>,
    pub actor: Actor,
    pub idempotency_key: Option<String>,
    /// Which of the token's secrets it has shown, or stands in for.
    secret: Secret,
}

impl Caller {
    fn new((token, secret): (Arc<Token>, Secret), on_behalf_of: Option<String>, request: Request) -> Self {
        let actor = Actor { name: token.grant.name.clone().into(), on_behalf_of, request: Some(request) };
        Self { token, actor, idempotency_key: None, secret }
    }
}
