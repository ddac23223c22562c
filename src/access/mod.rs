//! Who is calling: tokens and people, and the signed links and page sessions that stand in for them. What a caller may do
//! is checked in `vault.rs`.

mod links;
pub mod oidc;
mod people;
mod roles;
mod sessions;
mod tokens;

use std::sync::Arc;

use itertools::Either;

use self::oidc::Provider;
pub use self::{
    links::{Link, LinkTarget, MAX_LINK_LIFETIME},
    people::{Member, People},
    roles::Roles,
    sessions::{EndOldSessions, NewSession, Session, Sessions},
    tokens::{AdminPolicy, AdminToken, Token, Tokens, new_secret},
};
use crate::{
    error::Result,
    model::{Actor, CollectionName, Permission, Request, Right, Time, Via},
    schema::Secret,
};

pub struct Caller {
    pub holder: Holder,
    pub actor: Actor,
    pub idempotency_key: Option<String>,
    /// What signs its links, and says when they must end.
    secret: Secret,
}

/// Whose rights a caller has.
#[derive(Clone)]
pub enum Holder {
    Token(Arc<Token>),
    Person(Arc<Member>),
}

impl Caller {
    fn new((holder, secret): (Holder, Secret), on_behalf_of: Option<String>, request: Request) -> Self {
        let name = match &holder {
            Holder::Token(token) => token.grant.name.clone().into(),
            Holder::Person(member) => member.person.to_string().into(),
        };
        Self { holder, actor: Actor { name, on_behalf_of, request: Some(request) }, idempotency_key: None, secret }
    }

    /// Returns when what it has shown ends, if it does.
    pub fn expires_at(&self) -> Option<Time> {
        let of_token = if let Holder::Token(token) = &self.holder { token.grant.expires_at } else { None };
        of_token.into_iter().chain(self.secret.until).min()
    }
}

impl Holder {
    /// A right that one of them gives does not reach the collections of another.
    pub fn permissions(&self) -> impl Iterator<Item = Permission<'_>> {
        match self {
            Self::Token(token) => Either::Left([token.grant.permission()].into_iter()),
            Self::Person(member) => Either::Right(member.roles.iter().map(|role| role.permission())),
        }
    }

    pub fn covers(&self, collection: &CollectionName) -> bool {
        self.permissions().any(|permission| permission.covers(collection))
    }

    pub fn allows(&self, right: Right, collection: &CollectionName) -> bool {
        self.permissions().any(|permission| permission.allows(right, collection))
    }

    pub fn allows_everywhere(&self, right: Right) -> bool {
        self.permissions().any(|permission| permission.allows_everywhere(right))
    }

    /// A person's subject is never given to another, but a token's name can be.
    pub fn since(&self) -> Time {
        if let Self::Token(token) = self { token.created_at } else { Time::MIN }
    }

    /// Says that it lacks a right somewhere.
    pub fn lacking(&self, right: Right, place: impl std::fmt::Display) -> String {
        match self {
            Self::Token(token) => format!("the token {} lacks the {right} right on {place}", token.grant.name),
            Self::Person(member) if member.roles.is_empty() => member.without_role(),
            Self::Person(member) => format!("no role of {:?} has the {right} right on {place}", member.person.name),
        }
    }
}

/// Turns each kind of credential into a caller.
pub struct Credentials {
    pub tokens: Arc<Tokens>,
    pub people: Arc<People>,
    pub sessions: Arc<Sessions>,
    pub provider: Option<Arc<Provider>>,
}

impl Credentials {
    pub async fn by_bearer(&self, secret: &str, on_behalf_of: Option<String>, request: Request) -> Result<Caller> {
        match self.provider.as_ref().filter(|_| oidc::is_jwt(secret)) {
            Some(provider) => {
                let opened = Box::pin(async { self.people.admit(&*provider.verify_bearer(secret).await?).await });
                Ok(Caller::new(opened.await?, on_behalf_of, Request { via: Via::Jwt, ..request }))
            }
            None => self.tokens.caller_by_secret(secret, on_behalf_of, request).await,
        }
    }

    pub async fn by_session(&self, secret: &str, request: Request) -> Result<Caller> {
        self.sessions.caller(secret, request).await
    }
}
