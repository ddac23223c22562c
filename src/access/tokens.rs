//! Tokens. The index holds only their hashes, and every server reads them from there.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{Error, Grant, Result, Right, Scope};
use crate::{
    model::{Digest, RandomId, Time, TokenName},
    vault::{Page, Paging, Refusal, Vault},
};

const ADMIN: &str = "admin";
const PREFIX: &str = "bv_";
/// How long a server may go on accepting a token that another server has revoked.
const CACHED_FOR: Duration = Duration::from_secs(2);
const CACHED_TOKENS: usize = 4096;

#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub grant: Grant,
    pub created_at: Time,
    hash: Digest,
    /// Signs its links and sessions, so they die with it, even if its name is used again.
    pub(super) signing_key: [u8; 32],
}

pub struct Access {
    pub(super) vault: Arc<Vault>,
    cache: quick_cache::sync::Cache<TokenName, (Instant, Arc<Token>)>,
    /// The admin token that this server was given. It works while the index is away, for metrics.
    own_admin: Option<Arc<Token>>,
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

impl Access {
    pub fn new(vault: Arc<Vault>) -> Self {
        Self { vault, cache: quick_cache::sync::Cache::new(CACHED_TOKENS), own_admin: None }
    }

    /// Makes `secret` the admin token of every server on this store. Without `replace` it does so only where the
    /// store has none yet. Tells whether `secret` is now the admin token.
    pub async fn set_admin(&mut self, secret: &str, replace: bool) -> Result<bool> {
        let name = TokenName::stored(ADMIN);
        loop {
            let stored: Option<Token> = self.vault.token(&name).await?;
            match stored {
                Some(token) if token.is_opened_by(secret) => {
                    self.own_admin = Some(Arc::new(token));
                    return Ok(true);
                }
                Some(_) if !replace => return Ok(false),
                _ => {
                    let (collections, rights) = ([Scope::ALL].into(), [Right::Admin].into());
                    let grant = Grant { name: name.clone(), collections, rights, expires_at: None };
                    let token = Token::new(grant, secret, self.vault.now());
                    self.vault.replace_token(&name, stored.as_ref(), Some(&token)).await?;
                }
            }
        }
    }

    pub async fn authenticate(&self, secret: &str) -> Result<Arc<Token>> {
        let own_admin = self.own_admin.clone().filter(|admin| admin.is_opened_by(secret));
        let named = secret.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('_')?.0.parse().ok());
        // An operator's own admin token can have any form.
        for name in named.filter(|_| own_admin.is_none()).into_iter().chain([TokenName::stored(ADMIN)]) {
            match self.find(&name).await {
                Ok(Some(token)) if token.is_opened_by(secret) => return Ok(token),
                Ok(_) => {}
                Err(fault) => return own_admin.ok_or(fault),
            }
        }
        Err(Error::Unauthenticated("the token is unknown, revoked or expired"))
    }

    /// A token that is neither revoked nor expired.
    pub(super) async fn find(&self, name: &TokenName) -> Result<Option<Arc<Token>>> {
        let mut token = self.cache.get(name).filter(|(at, _)| at.elapsed() < CACHED_FOR).map(|(_, token)| token);
        if token.is_none() {
            let asked_at = Instant::now();
            token = self.vault.token(name).await?.map(Arc::new);
            token.iter().for_each(|token| self.cache.insert(name.clone(), (asked_at, token.clone())));
        }
        Ok(token.filter(|token| token.grant.expires_at.is_none_or(|end| self.vault.now() < end)))
    }

    /// Returns the token with its secret, which is not kept.
    pub async fn create(&self, grant: Grant) -> Result<(Token, String)> {
        let (name, now) = (grant.name.clone(), self.vault.now());
        if grant.collections.is_empty() || grant.rights.is_empty() {
            return Err(Refusal::Invalid.because("a token needs at least one collection and one right").into());
        } else if let Some(end) = grant.expires_at.filter(|end| *end <= now) {
            return Err(Refusal::Invalid.because(format!("expires_at {end} is in the past")).into());
        }
        let secret = new_secret(Some(&name));
        let token = Token::new(grant, &secret, now);
        if !self.vault.replace_token(&name, None, Some(&token)).await? {
            return Err(Refusal::Conflict.because(format!("there is already a token {name}; revoke it first")).into());
        }
        self.cache.remove(&name);
        Ok((token, secret))
    }

    pub async fn list(&self, paging: &Paging) -> Result<Page<Token>> {
        Ok(self.vault.tokens(paging).await?)
    }

    pub async fn revoke(&self, name: &TokenName) -> Result<()> {
        if name.as_str() == ADMIN {
            let detail = "the admin token cannot be revoked; replace it by restarting with BATCHVAULT_ADMIN_TOKEN";
            return Err(Refusal::Conflict.because(detail).into());
        }
        let token: Option<Token> = self.vault.token(name).await?;
        if token.is_none() || !self.vault.replace_token(name, token.as_ref(), None).await? {
            return Err(Error::NoToken(name.clone()));
        }
        self.cache.remove(name);
        Ok(())
    }
}
