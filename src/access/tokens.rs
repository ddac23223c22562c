//! Tokens. The index holds only the hashes of their secrets, and every server reads them from there.

use std::{collections::HashSet, sync::OnceLock, time::Duration};

use parking_lot::Mutex;

use super::{Caller, Holder};
use crate::{
    db::{Db, Page, Paging, Plan, Seen, Write},
    error::{Error, Refusal, Result},
    index::{Calls, Direction, Durability},
    log::{self, LogName},
    model::{Action, Actor, Clock, Digest, Event, Grant, RandomId, Request, Right, Scope, Time, TokenName, limits},
    schema::{Secret, TOKENS, TokenRow},
};

const ADMIN: &str = "admin";
const PREFIX: &str = "bv_";
/// A rotation ends the oldest secret beyond this many at once.
const SECRETS: usize = 8;

#[derive(Clone)]
pub struct Token {
    pub grant: Grant,
    pub created_at: Time,
    pub last_used_at: Option<Time>,
    secrets: Vec<Secret>,
}

type Opened = (Holder, Secret);

pub struct Tokens {
    db: Db,
    pub(super) clock: Clock,
    /// The admin token that this server was given. It works while the index is away, for metrics.
    own_admin: OnceLock<Opened>,
    /// The present hour, and the tokens whose use in it this server has tried to note.
    noted: Mutex<(Time, HashSet<Digest>)>,
}

/// What a server does where the store has another admin token than its own.
#[derive(Clone, Copy, PartialEq)]
pub enum AdminPolicy {
    Replace,
    Keep,
}

/// Which secret the admin token has.
#[derive(PartialEq)]
pub enum AdminToken {
    Given,
    Another,
}

pub(super) fn new_signing_key() -> [u8; 32] {
    let mut key = [0; 32];
    getrandom::fill(&mut key).expect("the system has randomness");
    key
}

/// A secret names its token, so one row decides.
pub fn new_secret(name: Option<&TokenName>) -> String {
    format!("{PREFIX}{}_{}{}", name.map_or(ADMIN, TokenName::as_str), RandomId::generate(), RandomId::generate())
}

fn stored(secret: &str) -> Secret {
    Secret { hash: Digest::of(secret.as_bytes()), signing_key: new_signing_key(), until: None }
}

fn secret_in_force(row: &TokenRow, now: Time, is_shown: impl Fn(&Secret) -> bool) -> Option<Secret> {
    let is_in_force = |end: Option<Time>| end.is_none_or(|end| now < end);
    row.secrets
        .iter()
        .copied()
        .find(|secret| is_in_force(row.expires_at) && is_in_force(secret.until) && is_shown(secret))
}

fn no_token(name: &TokenName) -> Error {
    Refusal::NoToken.because(format!("there is no token {name}"))
}

fn check_not_admin(name: &TokenName, verb: &str) -> Result<()> {
    if name.as_str() == ADMIN {
        let advice = "replace it by restarting with BATCHVAULT_ADMIN_TOKEN";
        return Err(Refusal::Conflict.because(format!("the admin token cannot be {verb}; {advice}")));
    }
    Ok(())
}

impl Token {
    fn new(grant: Grant, secret: &str, created_at: Time) -> Self {
        Self { grant, created_at, last_used_at: None, secrets: vec![stored(secret)] }
    }
}

impl From<TokenRow> for Token {
    fn from(TokenRow { name, collections, rights, expires_at, created_at, last_used_at, secrets }: TokenRow) -> Self {
        let collections = collections.into_iter().filter_map(|scope| scope.try_into().ok()).collect();
        let rights = rights.into_iter().map(Into::into).collect();
        Self { grant: Grant { name, collections, rights, expires_at }, created_at, last_used_at, secrets }
    }
}

impl From<Token> for TokenRow {
    fn from(Token { grant, created_at, last_used_at, secrets }: Token) -> Self {
        let Grant { name, collections, rights, expires_at } = grant;
        let collections = collections.into_iter().map(Into::into).collect();
        let rights = rights.into_iter().map(Into::into).collect();
        Self { name, collections, rights, expires_at, created_at, last_used_at, secrets }
    }
}

impl Tokens {
    pub fn new(db: Db, clock: Clock) -> Self {
        Self { db, clock, own_admin: OnceLock::new(), noted: Mutex::new((Time::MIN, HashSet::new())) }
    }

    /// Makes `secret` the admin token of every server on this store.
    pub async fn set_admin(&self, secret: &str, policy: AdminPolicy) -> Result<AdminToken> {
        let name = TokenName::stored(ADMIN);
        let hash = Digest::of(secret.as_bytes());
        let plan = || async {
            let seen = self.db.get(TOKENS.rows().at(&name).watched()).await?;
            let action = match seen.value.clone().map(Token::from) {
                Some(token) if token.secrets.iter().any(|known| known.hash == hash) => {
                    return Ok(Plan::Done(Some(token)));
                }
                Some(_) if policy == AdminPolicy::Keep => return Ok(Plan::Done(None)),
                Some(_) => Action::RotateToken,
                None => Action::CreateToken,
            };
            let grant = Grant {
                name: name.clone(),
                collections: [Scope::ALL].into(),
                rights: [Right::Admin].into(),
                expires_at: None,
            };
            let token = Token::new(grant, secret, self.clock.now());
            Ok(self.plan_change(&seen, action, &Actor::server(), token).map(Some))
        };
        let Some(token) = self.db.transact(plan).await? else { return Ok(AdminToken::Another) };
        self.own_admin.get_or_init(|| (Holder::Token(token.clone().into()), token.secrets[0]));
        Ok(AdminToken::Given)
    }

    pub(super) async fn caller_by_secret(
        &self,
        secret: &str,
        on_behalf_of: Option<String>,
        request: Request,
    ) -> Result<Caller> {
        // `blake3::Hash` compares in constant time.
        let hash = blake3::hash(secret.as_bytes());
        let is_shown = |secret: &Secret| hash == secret.hash.0;
        let own_admin = self.own_admin.get().filter(|(_, secret)| is_shown(secret));
        let named = secret.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('_')?.0.parse().ok());
        // An operator's own admin token can have any form.
        for name in named.filter(|_| own_admin.is_none()).into_iter().chain([TokenName::stored(ADMIN)]) {
            let opened = self.open(&name, is_shown).await.or_else(|fault| own_admin.cloned().map(Some).ok_or(fault))?;
            if let Some(opened) = opened {
                return Ok(Caller::new(opened, on_behalf_of, request));
            }
        }
        Err(Refusal::Unauthenticated.because("the token is unknown, revoked or expired"))
    }

    /// Finds a token that is in force, by one of its secrets. Nothing is cached, since another server may have revoked it.
    pub(super) async fn open(&self, name: &TokenName, is_shown: impl Fn(&Secret) -> bool) -> Result<Option<Opened>> {
        // `Server-Timing` counts the calls of a request's own work.
        let (row, _) = Calls::during(self.db.get(TOKENS.rows().at(name))).await;
        let now = self.clock.now();
        let Some((row, secret)) = row?.and_then(|row| secret_in_force(&row, now, is_shown).map(|secret| (row, secret)))
        else {
            return Ok(None);
        };
        let mut token = Token::from(row);
        let hour = Time::from_seconds(now.seconds() - now.seconds().rem_euclid(3600));
        if token.last_used_at.replace(hour) != Some(hour) && self.is_first_use(hour, &secret) {
            // A full disk must not stop reads.
            drop(Box::pin(Calls::during(self.note_use(name, hour))).await);
        }
        Ok(Some((Holder::Token(token.into()), secret)))
    }

    /// Asking is no use of the token.
    pub(super) async fn has_secret(&self, name: &TokenName, hash: Digest) -> Result<bool> {
        let row = self.db.get(TOKENS.rows().at(name)).await?;
        Ok(row.is_some_and(|row| secret_in_force(&row, self.clock.now(), |secret| secret.hash == hash).is_some()))
    }

    fn is_first_use(&self, hour: Time, secret: &Secret) -> bool {
        let (noted_hour, noted) = &mut *self.noted.lock();
        if std::mem::replace(noted_hour, hour) != hour {
            noted.clear();
        }
        noted.insert(secret.hash)
    }

    async fn note_use(&self, name: &TokenName, hour: Time) -> Result<()> {
        let plan = || async {
            let seen = self.db.get(TOKENS.rows().at(name).watched()).await?;
            let mut write = Write::default().with(Durability::Deferred);
            seen.value
                .iter()
                .for_each(|row| _ = write.replace(&seen, TokenRow { last_used_at: Some(hour), ..row.clone() }));
            Ok(Plan::Write(write, ()))
        };
        self.db.transact(plan).await
    }

    pub async fn list(&self, paging: &Paging) -> Result<Page<Token>> {
        let last = paging.position::<TokenName>("token names")?;
        let rows =
            self.db.scan(TOKENS.rows().all().past(last.as_ref(), Direction::Forward)).take(paging.limit + 1).await?;
        Ok(Page::cut(rows, paging, "token names", |(name, _)| name.clone()).map(|(_, row)| row.into()))
    }

    /// Returns the token with its secret, which is not kept.
    pub async fn create(&self, actor: &Actor, grant: Grant) -> Result<(Token, String)> {
        let now = self.clock.now();
        if grant.collections.is_empty() || grant.rights.is_empty() {
            return Err(Refusal::Invalid.because("a token needs at least one collection and one right"));
        } else if let Some(end) = grant.expires_at.filter(|end| *end <= now) {
            return Err(Refusal::Invalid.because(format!("expires_at {end} is in the past")));
        }
        let name = &grant.name;
        let secret = new_secret(Some(name));
        let create = |existing: Option<Token>| match existing {
            Some(_) => Err(Refusal::Conflict.because(format!("there is already a token {name}; revoke it first"))),
            None => Ok(Token::new(grant.clone(), &secret, now)),
        };
        Ok((self.change(name, Action::CreateToken, actor, create).await?, secret))
    }

    /// Gives a token a new secret, and returns it. All earlier ones end with the overlap.
    pub async fn rotate(&self, actor: &Actor, name: &TokenName, overlap: Duration) -> Result<(Token, String)> {
        check_not_admin(name, "rotated")?;
        if overlap > limits::LONGEST_OVERLAP {
            let longest = limits::LONGEST_OVERLAP.as_secs();
            return Err(Refusal::Invalid.because(format!("overlap_seconds may be at most {longest}, which is 90 days")));
        }
        let secret = new_secret(Some(name));
        let rotate = |existing: Option<Token>| {
            let token = existing.ok_or_else(|| no_token(name))?;
            let now = self.clock.now();
            if token.grant.expires_at.is_some_and(|expiry| expiry <= now) {
                return Err(
                    Refusal::Conflict.because(format!("the token {name} has expired; revoke it and create it anew"))
                );
            }
            let end = now.plus(overlap);
            let ending = |old: &Secret| Secret { until: Some(old.until.unwrap_or(end).min(end)), ..*old };
            let earlier = token.secrets.iter().map(ending).filter(|old| old.until > Some(now));
            Ok(Token { secrets: std::iter::once(stored(&secret)).chain(earlier).take(SECRETS).collect(), ..token })
        };
        Ok((self.change(name, Action::RotateToken, actor, rotate).await?, secret))
    }

    pub async fn revoke(&self, actor: &Actor, name: &TokenName) -> Result<()> {
        check_not_admin(name, "revoked")?;
        self.change(name, Action::RevokeToken, actor, |existing| existing.ok_or_else(|| no_token(name))).await.map(drop)
    }

    async fn change(
        &self,
        name: &TokenName,
        action: Action,
        actor: &Actor,
        change: impl Fn(Option<Token>) -> Result<Token>,
    ) -> Result<Token> {
        let plan = || async {
            let seen = self.db.get(TOKENS.rows().at(name).watched()).await?;
            Ok(self.plan_change(&seen, action, actor, change(seen.value.clone().map(Into::into))?))
        };
        self.db.transact(plan).await
    }

    fn plan_change(&self, seen: &Seen<TokenRow>, action: Action, actor: &Actor, token: Token) -> Plan<Token> {
        let mut write = Write::default();
        match action {
            Action::RevokeToken => write.remove(seen),
            _ => drop(write.replace(seen, token.clone().into())),
        }
        let grant = serde_json::to_string(&token.grant).expect("a grant is plain data");
        log::record(&mut write, LogName::store(), Event::new(action, actor, self.clock.now()).saying(grant));
        Plan::Write(write, token)
    }
}
