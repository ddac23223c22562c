//! The web page's sessions. Each is a row that every request reads, so one that has ended is over on every server.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{Caller, Tokens};
use crate::{
    db::{Db, Write},
    error::{Refusal, Result},
    log::{self, LogName},
    maintenance::{Round, Worker},
    model::{Action, Actor, Clock, Digest, Event, RandomId, Request, Via},
    schema::{SESSIONS, SessionRow},
};

pub const SESSION_LIFETIME: Duration = Duration::from_hours(12);

pub struct Sessions {
    pub db: Db,
    pub clock: Clock,
    pub tokens: Arc<Tokens>,
}

impl Sessions {
    /// Returns the cookie's value, which is not kept.
    pub async fn begin(&self, caller: &Caller) -> Result<String> {
        if caller.actor.request.as_ref().is_none_or(|request| request.via != Via::Token) {
            return Err(Refusal::Unauthenticated.because("a session cannot renew itself; send the token"));
        }
        let secret = format!("{}{}", RandomId::generate(), RandomId::generate());
        let row = SessionRow {
            token: caller.token.grant.name.clone(),
            token_hash: caller.secret.hash,
            on_behalf_of: caller.actor.on_behalf_of.clone(),
            created_at: self.clock.now(),
        };
        let mut write = Write::default();
        write.put(SESSIONS.rows().at(&Digest::of(secret.as_bytes())), &row);
        log::record(&mut write, LogName::store(), Event::new(Action::SignIn, &caller.actor, row.created_at));
        self.db.write(write).await.map(|()| secret)
    }

    pub async fn caller(&self, secret: &str, request: Request) -> Result<Caller> {
        let refusal = || Refusal::Unauthenticated.because("the session has ended; sign in again");
        let key = Digest::of(secret.as_bytes());
        let row = self.db.get(SESSIONS.rows().at(&key)).await?.filter(|row| !self.is_over(row)).ok_or_else(refusal)?;
        let opened = self.tokens.open(&row.token, |secret| secret.hash == row.token_hash).await?.ok_or_else(refusal)?;
        Ok(Caller::new(opened, row.on_behalf_of, request))
    }

    pub async fn end(&self, actor: &Actor, secret: &str) -> Result<()> {
        let mut write = Write::default();
        write.delete(SESSIONS.rows().at(&Digest::of(secret.as_bytes())));
        log::record(&mut write, LogName::store(), Event::new(Action::SignOut, actor, self.clock.now()));
        self.db.write(write).await
    }

    fn is_over(&self, row: &SessionRow) -> bool {
        row.created_at.has_lasted(SESSION_LIFETIME, self.clock.now())
    }
}

pub struct EndOldSessions(pub Arc<Sessions>);

#[async_trait]
impl Worker for EndOldSessions {
    fn name(&self) -> &'static str {
        "sessions"
    }

    async fn step(&self, round: &Round) -> Result<()> {
        let db = &self.0.db;
        let mut scan = db.scan(SESSIONS.rows().all());
        let mut write = Write::default();
        while !round.is_dry_run()
            && let Some(entry) = scan.next().await?
        {
            if entry.value().ok().is_none_or(|row| self.0.is_over(&row)) {
                write.delete(entry.slot());
                db.write_if_large(&mut write).await?;
            }
        }
        db.write(write).await
    }
}
