//! Tokens. The index holds only their hashes, and every server reads them from there.

use std::sync::{Arc, OnceLock};

use super::{Caller, Proof};
use crate::{
    db::{Db, Page, Paging, Plan, Write},
    error::{Error, Refusal, Result},
    index::{Calls, Direction},
    model::{Clock, Digest, Grant, RandomId, Right, Scope, Time, TokenName},
    schema::{TOKENS, TokenRow},
};

const ADMIN: &str = "admin";
const PREFIX: &str = "bv_";

#[derive(Clone)]
pub struct Token {
    pub grant: Grant,
    pub created_at: Time,
    pub(super) hash: Digest,
    /// Signs its links, so they die with it, even if its name is used again.
    pub(super) signing_key: [u8; 32],
}

pub struct Tokens {
    db: Db,
    pub(super) clock: Clock,
    /// The admin token that this server was given. It works while the index is away, for metrics.
    own_admin: OnceLock<Arc<Token>>,
}

/// What a server does where the store has another admin token than its own.
#[derive(Clone, Copy, PartialEq)]
pub enum AdminPolicy {
    Replace,
    Keep,
}

/// A secret names its token, so one row decides.
pub fn new_secret(name: Option<&TokenName>) -> String {
    format!("{PREFIX}{}_{}{}", name.map_or(ADMIN, TokenName::as_str), RandomId::generate(), RandomId::generate())
}

impl Token {
    fn new(grant: Grant, secret: &str, created_at: Time) -> Self {
        let signing_key = Digest::of(new_secret(None).as_bytes()).0;
        Self { grant, created_at, hash: Digest::of(secret.as_bytes()), signing_key }
    }

    /// `blake3::Hash` compares in constant time.
    fn is_opened_by(&self, secret: &str) -> bool {
        blake3::hash(secret.as_bytes()) == self.hash.0
    }
}

impl From<TokenRow> for Token {
    fn from(TokenRow { name, collections, rights, expires_at, created_at, hash, signing_key }: TokenRow) -> Self {
        let collections = collections.into_iter().filter_map(|scope| scope.try_into().ok()).collect();
        let rights = rights.into_iter().map(Into::into).collect();
        Self { grant: Grant { name, collections, rights, expires_at }, created_at, hash, signing_key }
    }
}

impl From<Token> for TokenRow {
    fn from(Token { grant, created_at, hash, signing_key }: Token) -> Self {
        let Grant { name, collections, rights, expires_at } = grant;
        let collections = collections.into_iter().map(Into::into).collect();
        let rights = rights.into_iter().map(Into::into).collect();
        Self { name, collections, rights, expires_at, created_at, hash, signing_key }
    }
}

impl Tokens {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { db, clock, own_admin: OnceLock::new() }
    }

    /// Makes `secret` the admin token of every server on this store, and tells whether it now is.
    pub async fn set_admin(&self, secret: &str, policy: AdminPolicy) -> Result<bool> {
        let name = TokenName::stored(ADMIN);
        let plan = || async {
            let seen = self.db.get(TOKENS.rows().at(&name).watched()).await?;
            match seen.value.clone().map(Token::from) {
                Some(token) if token.is_opened_by(secret) => return Ok(Plan::Done(Some(token))),
                Some(_) if policy == AdminPolicy::Keep => return Ok(Plan::Done(None)),
                _ => {}
            }
            let grant = Grant {
                name: name.clone(),
                collections: [Scope::ALL].into(),
                rights: [Right::Admin].into(),
                expires_at: None,
            };
            let token = Token::new(grant, secret, self.clock.now());
            let mut write = Write::default();
            write.replace(&seen, token.clone().into());
            Ok(Plan::Write(write, Some(token)))
        };
        let token = self.db.transact(plan).await?;
        Ok(token.map(|token| self.own_admin.get_or_init(|| token.into())).is_some())
    }

    pub async fn caller_by_secret(&self, secret: &str, on_behalf_of: Option<String>) -> Result<Caller> {
        Ok(Caller::new(self.opened_by(secret).await?, on_behalf_of, Proof::Secret))
    }

    async fn opened_by(&self, secret: &str) -> Result<Arc<Token>> {
        let own_admin = self.own_admin.get().filter(|admin| admin.is_opened_by(secret)).cloned();
        let named = secret.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('_')?.0.parse().ok());
        // An operator's own admin token can have any form.
        for name in named.filter(|_| own_admin.is_none()).into_iter().chain([TokenName::stored(ADMIN)]) {
            match self.find(&name).await {
                Ok(Some(token)) if token.is_opened_by(secret) => return Ok(token),
                Ok(_) => {}
                Err(fault) => return own_admin.ok_or(fault),
            }
        }
        Err(Refusal::Unauthenticated.because("the token is unknown, revoked or expired"))
    }

    /// Finds a token that is neither revoked nor expired. Nothing is cached, since another server may have revoked it.
    pub(super) async fn find(&self, name: &TokenName) -> Result<Option<Arc<Token>>> {
        // `Server-Timing` counts the calls of a request's own work.
        let (row, _) = Calls::during(self.db.get(TOKENS.rows().at(name))).await;
        let token = row?.map(|row| Arc::new(Token::from(row)));
        Ok(token.filter(|token| token.grant.expires_at.is_none_or(|end| self.clock.now() < end)))
    }

    /// Returns the token with its secret, which is not kept.
    pub async fn create(&self, grant: Grant) -> Result<(Token, String)> {
        let now = self.clock.now();
        if grant.collections.is_empty() || grant.rights.is_empty() {
            return Err(Refusal::Invalid.because("a token needs at least one collection and one right"));
        } else if let Some(end) = grant.expires_at.filter(|end| *end <= now) {
            return Err(Refusal::Invalid.because(format!("expires_at {end} is in the past")));
        }
        let secret = new_secret(Some(&grant.name));
        let token = Token::new(grant, &secret, now);
        let name = &token.grant.name;
        let taken = || Refusal::Conflict.because(format!("there is already a token {name}; revoke it first"));
        self.replace(name, Some(&token), |exists| exists.then(taken)).await?;
        Ok((token, secret))
    }

    pub async fn list(&self, paging: &Paging) -> Result<Page<Token>> {
        let last = paging.position::<TokenName>("token names")?;
        let rows =
            self.db.scan(TOKENS.rows().all().past(last.as_ref(), Direction::Forward)).take(paging.limit + 1).await?;
        Ok(Page::cut(rows, paging, "token names", |(name, _)| name.clone()).map(|(_, row)| row.into()))
    }

    pub async fn revoke(&self, name: &TokenName) -> Result<()> {
        if name.as_str() == ADMIN {
            let detail = "the admin token cannot be revoked; replace it by restarting with BATCHVAULT_ADMIN_TOKEN";
            return Err(Refusal::Conflict.because(detail));
        }
        self.replace(name, None, |exists| {
            (!exists).then(|| Refusal::NoToken.because(format!("there is no token {name}")))
        })
        .await
    }

    /// `objection` is told whether there is a token of this name.
    async fn replace(
        &self,
        name: &TokenName,
        token: Option<&Token>,
        objection: impl Fn(bool) -> Option<Error>,
    ) -> Result<()> {
        let plan = || async {
            let seen = self.db.get(TOKENS.rows().at(name).watched()).await?;
            objection(seen.value.is_some()).map_or(Ok(()), Err)?;
            let mut write = Write::default();
            match token {
                Some(token) => drop(write.replace(&seen, token.clone().into())),
                None => write.remove(&seen),
            }
            Ok(Plan::Write(write, ()))
        };
        self.db.transact(plan).await
    }
}
